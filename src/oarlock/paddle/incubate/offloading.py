"""Moving tensors between a device and the host. Here each move is a copy that is complete when the call returns."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor


class AsyncLoad:
    """Stands for both the loader and its finished tasks."""

    def is_completed(self) -> bool:
        """Return True."""
        return True

    def wait(self) -> None:
        """Return at once."""

    cpu_wait = cuda_wait = synchronize = wait


create_async_load = AsyncLoad


def async_offload(src_tensor: Tensor, async_load: Any) -> tuple[Tensor, AsyncLoad]:
    """Return a copy and its task."""
    return src_tensor.detach().clone(), AsyncLoad()


async_reload = async_offload


def async_offload_with_offset(
    src_tensor: Tensor, dst_tensor: Tensor, src_offset: int, dst_offset: int, offload_size: int, async_loader: Any
) -> AsyncLoad:
    """Copy a range of one vector into another, and return the task."""
    with paddle.no_grad():
        dst_tensor.narrow(0, dst_offset, offload_size)[:] = src_tensor.narrow(0, src_offset, offload_size)
    return AsyncLoad()
