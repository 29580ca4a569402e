"""Host memory. Freed blocks are kept for the next request, since fresh pages cost more than most kernels."""

from __future__ import annotations

import contextlib
import mmap
import threading
from collections import defaultdict
from typing import Any

import numpy as np

ALIGNMENT = 64
_OWN_MAPPING_FROM = 1 << 17
_HUGE_PAGE = 1 << 21
# A miss first returns idle blocks to the system, if they exceed this share of the most memory ever in use.
_IDLE_SHARE, _IDLE_FLOOR = 0.125, 16 << 20

# A block is its bytes and their address. Lists only ever see `append` and `pop`, so they need no lock.
Block = tuple[np.ndarray, int]
_free_lists: defaultdict[int, list[Block]] = defaultdict(list)


class Usage:
    """Byte counts for blocks obtained from the system."""

    reserved = 0
    peak_in_use = 0
    lock = threading.RLock()


class Buffer:
    """A block that goes back to its free list when the last array on it dies."""

    __slots__ = ("block", "home")

    def __init__(self, size: int) -> None:
        """`size` must come from `size_class`."""
        self.home = home = _free_lists[size]
        try:
            self.block = home.pop()
        except IndexError:
            self.block = _new_block(size)

    def __del__(self) -> None:
        try:  # noqa: SIM105 - `suppress` would triple the cost of freeing
            self.home.append(self.block)
        except AttributeError:
            pass  # The allocation failed.


def size_class(size: Any) -> int:
    """Round a byte count up by at most an eighth, so that similar requests share blocks."""
    step = max(ALIGNMENT, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // step), 1) * step


def idle_bytes() -> int:
    return sum(size * len(blocks) for size, blocks in list(_free_lists.items()))


def release_idle(keep: float = 0) -> None:
    """Return idle blocks to the system, largest first, until at most `keep` bytes of them remain."""
    with Usage.lock:
        idle = idle_bytes()
        for size in sorted(_free_lists, reverse=True):
            with contextlib.suppress(IndexError):
                while idle > keep:
                    _free_lists[size].pop()
                    idle -= size
                    Usage.reserved -= size


def _new_block(size: int) -> Block:
    with Usage.lock:
        if size >= _OWN_MAPPING_FROM:
            peak = max(Usage.peak_in_use, Usage.reserved - idle_bytes() + size)
            in_use = Usage.reserved - idle_bytes() + size
            release_idle(keep=peak - in_use + max(_IDLE_FLOOR, _IDLE_SHARE * peak))
        try:
            memory = _map(size) if size >= _OWN_MAPPING_FROM else np.empty(size + ALIGNMENT, np.uint8)
        except (OSError, OverflowError, ValueError):
            raise MemoryError(f"cannot allocate {size / 2**30:,.1f} GiB for a tensor.") from None
        if size >= _OWN_MAPPING_FROM:
            Usage.peak_in_use = peak
        Usage.reserved += size
    address = memory.ctypes.data
    skip = -address % (_HUGE_PAGE if size >= _HUGE_PAGE else ALIGNMENT)
    return memory[skip : skip + size], address + skip


def _map(size: int) -> np.ndarray:
    """Map private pages, which go straight back to the system when dropped."""
    length = size + _HUGE_PAGE if size >= _HUGE_PAGE else size
    mapping = mmap.mmap(-1, length, access=mmap.ACCESS_COPY)
    memory = np.frombuffer(mapping, np.uint8)
    if size >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE, -memory.ctypes.data % _HUGE_PAGE, size - size % _HUGE_PAGE)
    return memory
