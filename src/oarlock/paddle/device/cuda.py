"""What programs ask about GPUs, answered by the accelerators that XLA finds."""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock.backends import select
from oarlock.core.random import default_generator

from . import moving
from .places import Place, as_place
from .streams import Event, Stream, current_stream, stream_guard  # noqa: F401


def _place(device: Any) -> Place:
    return as_place("gpu" if device is None else f"gpu:{device}" if isinstance(device, int) else device)


def _accelerator(device: Any) -> Any:
    return select.accelerator(_place(device).gpu_device_id())


def device_count() -> int:
    """Return the number of usable GPUs."""
    return len(select.accelerators())


def is_available() -> bool:
    """Tell whether there is a usable GPU."""
    return bool(select.accelerators())


is_initialized = is_bf16_supported = is_available


def set_device(device: Any) -> None:
    """Make new tensors on this GPU, given by its number, name or place."""
    moving.set_device(_place(device))


def current_device() -> int:
    """Return the number of the GPU that "gpu" names."""
    return _accelerator(None).index


def _statistic(name: str, device: Any) -> int:
    return (_accelerator(device).handle.memory_stats() or {}).get(name, 0) if is_available() else 0


def memory_allocated(device: Any = None) -> int:
    """Return the bytes that tensors hold on a GPU."""
    return _statistic("bytes_in_use", device)


def max_memory_allocated(device: Any = None) -> int:
    """Return the most bytes that tensors have ever held on a GPU."""
    return _statistic("peak_bytes_in_use", device)


def memory_reserved(device: Any = None) -> int:
    """Return the bytes that XLA has taken from a GPU."""
    return max(_statistic("pool_bytes", device), memory_allocated(device))


def max_memory_reserved(device: Any = None) -> int:
    """Return the most bytes that XLA has ever taken from a GPU."""
    return max(_statistic("peak_pool_bytes", device), max_memory_allocated(device))


def reset_peak_memory_stats(device: Any = None) -> None:
    """Raise if there is a GPU, since XLA cannot forget a peak."""
    if is_available():
        raise NotImplementedError("XLA cannot reset a GPU's peak memory statistics.")


reset_max_memory_allocated = reset_max_memory_reserved = reset_peak_memory_stats


def empty_cache() -> None:
    """Do nothing: XLA keeps the GPU memory that it has taken, and reuses it."""


def synchronize(device: Any = None) -> None:
    """Wait until a GPU, if there is one, has finished its work."""
    if is_available():
        _accelerator(device).synchronize()


class _Properties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: Any = None) -> _Properties:
    """Describe a GPU. `total_memory` is what XLA may use of it."""
    handle = _accelerator(device).handle
    major, _, minor = str(getattr(handle, "compute_capability", "")).partition(".")
    capability = (int(major), int(minor)) if major.isdecimal() and minor.isdecimal() else (0, 0)
    return _Properties(
        handle.device_kind, *capability, _statistic("bytes_limit", device), getattr(handle, "core_count", 0)
    )


def get_device_name(device: Any = None) -> str:
    """Return a GPU's model name."""
    return get_device_properties(device).name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """Return a GPU's CUDA compute capability, or zeros if it has none."""
    return get_device_properties(device)[1:3]


def manual_seed(seed: int) -> None:
    """Seed the generator that all devices share, if there is a GPU."""
    if is_available():
        default_generator.manual_seed(seed)


manual_seed_all = manual_seed
