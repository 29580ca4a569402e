"""What programs ask about Kunlun accelerators, answered for a process that uses none."""

from .cuda import device_count, empty_cache, max_memory_allocated, max_memory_reserved, memory_allocated, synchronize

__all__ = [
    "device_count",
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "synchronize",
]
