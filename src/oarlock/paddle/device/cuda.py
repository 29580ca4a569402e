"""What programs ask about GPUs, answered for a process that uses none."""

from __future__ import annotations

from typing import Any, NoReturn

from .places import unavailable


def device_count() -> int:
    """Return the number of usable GPUs."""
    return 0


def memory_allocated(device: Any = None) -> int:
    """Return the bytes held on GPUs."""
    return 0


max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated


def empty_cache() -> None:
    """Release cached GPU memory, of which there is none."""


def synchronize(device: Any = None) -> None:
    """Wait for work on GPUs, of which there is none."""


def get_device_properties(device: Any = None) -> NoReturn:
    """Raise, as there is no GPU to describe."""
    raise unavailable("gpu")


get_device_name = get_device_capability = get_device_properties
current_device = get_device_properties
reset_max_memory_allocated = reset_max_memory_reserved = reset_peak_memory_stats = synchronize


def set_device(device: Any) -> NoReturn:
    """Raise, as there is no GPU to choose."""
    raise unavailable(f"gpu:{device}")


def is_available() -> bool:
    """Tell whether there is a usable GPU."""
    return False


is_initialized = is_bf16_supported = is_available


def manual_seed(seed: int) -> None:
    """Seed the GPUs' generators, of which there are none."""


manual_seed_all = manual_seed
