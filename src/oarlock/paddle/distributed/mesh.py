"""Placing tensors on a mesh of processes. On a mesh of one, every placement holds the whole tensor."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.tensor import Tensor

from .groups import Group, init_parallel_env, require_one


class ProcessMesh:
    """An array of ranks with named axes."""

    def __init__(self, mesh: Any = None, dim_names: Any = None, shape: Any = None, process_ids: Any = None) -> None:
        self.mesh = np.reshape(process_ids, shape) if mesh is None else np.array(mesh)
        self.shape, self.ndim, self.process_ids = list(self.mesh.shape), self.mesh.ndim, self.mesh.ravel().tolist()
        self.dim_names = list(dim_names or [f"d{axis}" for axis in range(self.ndim)])
        if len(self.dim_names) != self.ndim:
            raise ValueError(f"ProcessMesh: there are {len(self.dim_names)} names for {self.ndim} axes.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProcessMesh) and np.array_equal(self.mesh, other.mesh)

    def __hash__(self) -> int:
        return hash(tuple(self.process_ids))

    def __repr__(self) -> str:
        return f"ProcessMesh({self.mesh.tolist()}, {self.dim_names})"

    def __getitem__(self, index: int) -> ProcessMesh:
        return ProcessMesh(np.atleast_1d(self.mesh[index]), self.dim_names[1:])

    def _axis(self, dim: int | str) -> int:
        return self.dim_names.index(dim) if isinstance(dim, str) else dim

    def get_dim_size(self, dim: int | str) -> int:
        """Return the number of ranks along an axis, given by name or position."""
        return self.shape[self._axis(dim)]

    def get_rank_by_dim_and_process_id(self, dim: int | str, process_id: int) -> int:
        """Return where a rank lies along an axis, or -1."""
        found = np.argwhere(self.mesh == process_id)
        return int(found[0][self._axis(dim)]) if len(found) else -1

    def get_mesh_with_dim(self, dim_name: str, index: int | None = None) -> ProcessMesh:
        """Return the mesh with that axis first, or its slice at `index`."""
        names = [dim_name, *[name for name in self.dim_names if name != dim_name]]
        turned = ProcessMesh(np.moveaxis(self.mesh, self._axis(dim_name), 0), names)
        return turned if index is None else turned[index]

    def get_group(self, dim_name: str | None = None) -> Group:
        """Return the group of this mesh's one rank."""
        _require_local(self)
        everyone = init_parallel_env()
        return everyone if everyone.nranks == 1 else Group(0, -1, [everyone.rank])


class ReduceType(enum.Enum):
    """How the parts of a `Partial` tensor combine."""

    kRedSum, kRedMax, kRedMin, kRedProd, kRedAvg, kRedAny, kRedAll = range(7)


class Placement:
    """How a tensor lies along one axis of a mesh."""

    def is_shard(self, dim: int | None = None) -> bool:
        """Tell whether the tensor is sliced, along `dim` if that is given."""
        return isinstance(self, Shard) and dim in (None, self.dim)

    def is_replicated(self) -> bool:
        """Tell whether each rank has the whole tensor."""
        return isinstance(self, Replicate)

    def is_partial(self) -> bool:
        """Tell whether the ranks' tensors have yet to be combined."""
        return isinstance(self, Partial)


@dataclass(frozen=True)
class Shard(Placement):
    """Each rank has a slice along the tensor's axis `dim`."""

    dim: int

    def get_dim(self) -> int:
        """Return the tensor's axis that is sliced."""
        return self.dim


@dataclass(frozen=True)
class Replicate(Placement):
    """Each rank has it all."""


@dataclass(frozen=True)
class Partial(Placement):
    """The tensor is the combination of what the ranks have."""

    kind: ReduceType = ReduceType.kRedSum

    def reduce_type(self) -> ReduceType:
        """Return how the parts combine."""
        return self.kind


_default_mesh: list[ProcessMesh | None] = [None]


def get_mesh() -> ProcessMesh | None:
    """Return the mesh that was last set."""
    return _default_mesh[0]


def set_mesh(mesh: ProcessMesh) -> None:
    """Choose what `get_mesh` returns."""
    _default_mesh[0] = mesh


def create_mesh(mesh_dims: Sequence[tuple[str, int]]) -> ProcessMesh:
    """Make a mesh from `(name, size)` pairs, and set it."""
    names, shape = zip(*mesh_dims)
    set_mesh(mesh := ProcessMesh(np.arange(np.prod(shape)).reshape(shape), names))
    return mesh


def in_auto_parallel_align_mode() -> bool:
    """Tell whether Paddle's mode for comparing parallel and serial runs is on."""
    return False


def _require_local(mesh: Any) -> None:
    for each in mesh if isinstance(mesh, list | tuple) else [mesh or get_mesh()]:
        require_one("the size of the mesh", each.mesh.size if each else 1)


def shard_tensor(
    data: Any, mesh: Any = None, placements: Any = (), dtype: Any = None, place: Any = None, stop_gradient: Any = None
) -> Tensor:
    """Return `data` as a tensor that has a `process_mesh` and `placements`."""
    _require_local(mesh)
    is_ready = isinstance(data, Tensor) and dtype is None and stop_gradient in (None, data.stop_gradient)
    tensor = data if is_ready else paddle.to_tensor(data, dtype, place, stop_gradient is not False)
    vars(tensor).update(process_mesh=mesh, placements=list(placements or ()))
    return tensor


def reshard(dist_tensor: Tensor, mesh: ProcessMesh, placements: Sequence[Placement]) -> Tensor:
    """Return the same values with other placements."""
    return shard_tensor(dist_tensor.clone(), mesh, placements)


def unshard_dtensor(dist_tensor: Tensor) -> Tensor:
    """Return the whole of a placed tensor."""
    return dist_tensor.clone()


def dtensor_from_fn(fn: Callable[..., Tensor], mesh: ProcessMesh, placements: Any, *args: Any, **kwargs: Any) -> Tensor:
    """Place the result of `fn(*args, **kwargs)`."""
    return shard_tensor(fn(*args, **kwargs), mesh, placements)


def shard_op(op: Callable[..., Any], process_mesh: Any = None, *specs: Any, **named_specs: Any) -> Callable[..., Any]:
    """Return a function that runs on a mesh."""
    _require_local(process_mesh)
    return op


def shard_layer(
    layer: Any, process_mesh: Any, shard_fn: Any = None, input_fn: Any = None, output_fn: Any = None
) -> Any:
    """Call `shard_fn(name, sublayer, mesh)` on each sublayer, and pass inputs and outputs through the other two."""
    _require_local(process_mesh)
    for name, sublayer in layer.named_sublayers(include_self=True) if shard_fn else ():
        shard_fn(name, sublayer, process_mesh)
    if input_fn:
        layer.register_forward_pre_hook(lambda _, inputs: input_fn(inputs, process_mesh))
    if output_fn:
        layer.register_forward_post_hook(lambda _, inputs, outputs: output_fn(outputs, process_mesh))
    return layer


def shard_optimizer(optimizer: Any, shard_fn: Any = None, gradient_accumulation_steps: int = 1) -> Any:
    """Return an optimizer whose state lies where its parameters do."""
    if gradient_accumulation_steps != 1:
        raise NotImplementedError("shard_optimizer: to accumulate gradients, call step once for several batches.")
    return optimizer


def shard_scaler(scaler: Any) -> Any:
    """Return a scaler that sees every rank's overflows."""
    return scaler


def shard_dataloader(dataloader: Any, meshes: Any, *args: Any, **kwargs: Any) -> Any:
    """Return a loader of this rank's share of each batch."""
    _require_local(meshes)
    return dataloader


def parallelize(model: Any, optimizer: Any = None, mesh: Any = None, config: Any = None) -> tuple[Any, Any]:
    """Return the model and the optimizer, divided over a mesh by the plans in `config`."""
    _require_local(mesh)
    return model, optimizer


@dataclass
class ColWiseParallel:
    """A plan to divide a layer's weight by columns."""

    gather_output: bool = False


@dataclass
class RowWiseParallel:
    """A plan to divide a layer's weight by rows."""

    is_input_parallel: bool = True


@dataclass
class ShardingStage1:
    """A plan to divide the optimizer's state."""

    sharding_mesh_dim: Any = None
    mesh: Any = None


class ShardingStage2(ShardingStage1):
    """A plan to divide the gradients too."""


class ShardingStage3(ShardingStage1):
    """A plan to divide the parameters too."""
