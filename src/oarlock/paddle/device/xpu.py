"""What programs ask about Kunlun accelerators, answered for a process that uses none."""

from __future__ import annotations

from typing import Any


def device_count() -> int:
    """Return the number of usable XPUs."""
    return 0


def memory_allocated(device: Any = None) -> int:
    """Return the bytes held on XPUs."""
    return 0


max_memory_allocated = max_memory_reserved = memory_allocated


def synchronize(device: Any = None) -> None:
    """Do nothing, as no XPU has any work or memory."""


empty_cache = synchronize
