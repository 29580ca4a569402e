"""Data parallelism: a copy of the model on each rank."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from oarlock.capture.routine import Routine
from oarlock.core import mutation
from oarlock.core.state import state, using
from oarlock.core.tensor import Parameter, Tensor
from oarlock.paddle.nn import Layer

from .collectives import packed, unpacked
from .groups import Group, get_world_size, init_parallel_env
from .reducer import MEGABYTE, Averager, Reducer, store_gradients


class Wrapped(Layer):
    """A layer around another, whose state dict is the inner one's."""

    def __init__(self, layers: Layer) -> None:
        if not isinstance(layers, Layer):
            raise TypeError(f"{type(self).__name__} wraps a paddle.nn.Layer, not {type(layers).__name__}.")
        super().__init__()
        self._layers = layers

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._layers(*inputs, **kwargs)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._layers.set_state_dict(*args, **kwargs)

    set_dict = load_dict = set_state_dict


class DataParallel(Wrapped):
    """Starts every rank from the first one's weights, and averages the gradients during each backward pass.

    Unused parameters are always allowed. With one rank it only calls `layers`.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: Any = None,
        comm_buffer_size: int = 25,
        last_comm_buffer_size: int = 1,
        find_unused_parameters: bool = False,
        group: Any = None,
    ) -> None:
        super().__init__(layers)
        self.find_unused_parameters, self.group, self.grad_need_sync = find_unused_parameters, group, True
        self._limits = comm_buffer_size * MEGABYTE, last_comm_buffer_size * MEGABYTE
        self._reducer: Reducer | None = None
        if get_world_size(group) > 1:
            self.group = group or init_parallel_env()
            sync_params_buffers(layers, self.group, self.group.ranks[0])

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if state.grad_enabled and self.group is not None and self.group.nranks > 1:
            self._reducer = self._reducer or Reducer(self.parameters(), Averager(self.group, *self._limits))
            self._reducer.is_on = self.grad_need_sync
        return self._layers(*inputs, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Leave the gradients of a block on their ranks. The next backward pass outside one averages the sums."""
        before = self.grad_need_sync
        try:
            self._set_sync(False)
            yield
        finally:
            self._set_sync(before)

    def _set_sync(self, is_on: bool) -> None:
        self.grad_need_sync = is_on
        if self._reducer is not None:
            self._reducer.is_on = is_on

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Return the loss. Older programs call this before `backward`."""
        return loss

    def apply_collective_grads(self) -> None:
        """Do nothing, as `backward` has averaged the gradients. Older programs call this after it."""


def fused_allreduce_gradients_with_group(
    parameter_list: Sequence[Tensor], group: Any, bucket_size: int = 0, scale: float | None = None
) -> None:
    """Sum the stored gradients over a group, and multiply them by `scale`, or else average them."""
    if scale is None and get_world_size(group) == 1:
        return
    group, trainable = group or init_parallel_env(), [x for x in parameter_list if not x.stop_gradient]
    gradients = [x._grad for x in trainable]
    with using(grad_enabled=False):
        if group.nranks > 1:
            gradients = _averager_of(group).average(trainable, gradients)
        if scale is not None:
            gradients = [None if mean is None else mean * (scale * group.nranks) for mean in gradients]
        store_gradients(trainable, gradients)


_averager_of = functools.cache(Averager)


def fused_allreduce_gradients(parameter_list: Sequence[Tensor], hcg: Any) -> None:
    """Average the stored gradients over the data-parallel ranks."""
    fused_allreduce_gradients_with_group(parameter_list, hcg and hcg.get_data_parallel_group())


def sync_params_buffers(model: Layer, comm_group: Any = None, src_rank: int = 0, **_: Any) -> None:
    """Give every rank the weights of `src_rank`."""
    tensors = [*model.parameters(), *model.buffers()]
    _copy_from(tensors, group=comm_group or init_parallel_env(), source=src_rank)


def _copy_from(tensors: Sequence[Tensor], *, group: Group, source: int) -> None:
    sender, shapes = group.position_of(source), [(x.shape, x.dtype.name) for x in tensors]
    for rank, theirs in zip(group.ranks, group.gather(shapes, "the copying of weights")):
        if theirs != shapes:
            raise ValueError(f"ranks {group.ranks[group.rank]} and {rank} have models whose weights differ in shape.")
    letters = group.gather(list(map(packed, tensors)) if group.rank == sender else None, "the copying of weights")
    with using(grad_enabled=False):
        for tensor, letter in zip(tensors, letters[sender]) if group.rank != sender else ():
            mutation.set_data(tensor, unpacked(letter, tensor))


class ProgramReplicas(Averager):
    """Makes a Program data-parallel. An optimizer that has one as `_replicas` averages the gradients that it gets."""

    def add_to_startup(self, builder: Any, persistables: Sequence[Tensor]) -> None:
        """Start every rank from the first one's weights."""
        weights = [x for x in persistables if isinstance(x, Parameter) and x.name in builder.program.initialized]
        action = Routine(_copy_from, "c_broadcast", writes=(0,), effect=True)
        builder.emit(action, [weights], {"group": self.group, "source": self.group.ranks[0]})
