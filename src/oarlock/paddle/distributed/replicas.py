"""Data parallelism: a copy of the model on each rank."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import Layer

from .collectives import ReduceOp, all_reduce, broadcast
from .groups import get_world_size, require_one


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
    """Averages gradients over the ranks. With one rank it only calls `layers`."""

    def __init__(
        self,
        layers: Layer,
        strategy: Any = None,
        comm_buffer_size: int = 25,
        last_comm_buffer_size: int = 1,
        find_unused_parameters: bool = False,
        group: Any = None,
    ) -> None:
        require_one("the number of ranks", get_world_size(group))
        super().__init__(layers)
        self.find_unused_parameters, self.group = find_unused_parameters, group

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        """Leave the gradients of a block unaveraged."""
        return contextlib.nullcontext()

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Return the loss. Older programs call this before `backward`."""
        return loss

    def apply_collective_grads(self) -> None:
        """Average the gradients. Older programs call this after `backward`."""
        fused_allreduce_gradients_with_group(self.parameters(), self.group)


def fused_allreduce_gradients_with_group(
    parameter_list: Sequence[Tensor], group: Any, bucket_size: int = 0, scale: float | None = None
) -> None:
    """Sum the stored gradients over a group, and multiply them by `scale`, or else average them."""
    if scale is None and get_world_size(group) == 1:
        return
    with using(grad_enabled=False):
        for gradient in [param.grad for param in parameter_list if param.grad is not None]:
            all_reduce(gradient, ReduceOp.AVG if scale is None else ReduceOp.SUM, group)
            if scale is not None:
                gradient.scale_(scale)


def fused_allreduce_gradients(parameter_list: Sequence[Tensor], hcg: Any) -> None:
    """Average the stored gradients over the data-parallel ranks."""
    fused_allreduce_gradients_with_group(parameter_list, hcg and hcg.get_data_parallel_group())


def sync_params_buffers(model: Layer, comm_group: Any = None, src_rank: int = 0, **_: Any) -> None:
    """Give every rank the weights of `src_rank`."""
    for tensor in model.state_dict().values():
        broadcast(tensor, src_rank, comm_group)


class _Finished:
    def join(self, timeout: float | None = None) -> bool:
        return True


def spawn(
    func: Callable[..., Any], args: Sequence[Any] = (), nprocs: int = -1, join: bool = True, **options: Any
) -> _Finished:
    """Run `func(*args)` as the job's only rank, in this process."""
    require_one("nprocs", nprocs)
    func(*args)
    return _Finished()
