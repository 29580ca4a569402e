"""The choice among attention kernels. There is one implementation here, so no choice changes a result."""

from __future__ import annotations

import contextlib
import enum
from typing import Any

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.IntEnum):
    """The kernels that Paddle chooses among."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2


def sdpa_kernel(backends: Any, set_priority: bool = False) -> Any:
    """Allow only these kernels for a block."""
    chosen = backends if isinstance(backends, list | tuple) else [backends]
    if not chosen or not all(isinstance(backend, SDPBackend) for backend in chosen):
        raise ValueError(f"sdpa_kernel: expected an SDPBackend or a list of them, not {backends!r}.")
    return contextlib.nullcontext()
