"""Host memory. Freed blocks are kept for the next request, since fresh pages cost more than most kernels."""

from __future__ import annotations

import contextlib
import mmap
import os
import threading
from collections import defaultdict
from types import MethodType
from typing import Any

import numpy as np

from oarlock.backends import limits

ALIGNMENT = 64
_OWN_MAPPING_FROM = 1 << 17
_HUGE_PAGE = 1 << 21
# A miss first returns idle blocks to the system, if they exceed this share of the most memory ever in use.
_IDLE_SHARE, _IDLE_FLOOR = 0.125, 16 << 20

# A block is its bytes and their address.
Block = tuple[np.ndarray, int]
# Each entry is a block and the call that puts the entry back. Lists only see `append` and `pop`, so they need no lock.
_free_lists: defaultdict[int, list[list[Any]]] = defaultdict(list)


class Usage:
    """Byte counts for blocks obtained from the system."""

    reserved = 0
    peak_in_use = 0
    lock = threading.RLock()


class Buffer:
    """A block that goes back to its free list when the last array on it dies."""

    # The finalizer is a built-in call kept in a slot. A method would be slower, and Python would discard a
    # KeyboardInterrupt that happened to be raised in it.
    __slots__ = ("block", "__del__")

    def __init__(self, size: int) -> None:
        """`size` must come from `size_class`."""
        try:
            self.block, self.__del__ = _free_lists[size].pop()
        except IndexError:
            entry: list[Any] = [_new_block(size)]
            entry.append(MethodType(_free_lists[size].append, entry))
            self.block, self.__del__ = entry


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
                    _free_lists[size].pop().clear()  # An entry refers to itself.
                    idle -= size
                    Usage.reserved -= size


def make_room(size: int) -> None:
    """Raise MemoryError unless `size` more bytes could fit. Linux would grant them, and kill the process later."""
    ceiling = limits.memory_ceiling()
    if Usage.reserved + size > ceiling:
        release_idle()
        if Usage.reserved + size > ceiling:
            raise MemoryError(
                f"cannot allocate {size / 2**30:,.1f} GiB: tensors already hold {Usage.reserved / 2**30:,.1f} of the "
                f"{ceiling / 2**30:,.1f} GiB that this process can have."
            )


def _new_block(size: int) -> Block:
    with Usage.lock:
        if size >= _OWN_MAPPING_FROM:
            make_room(size)
            in_use = Usage.reserved - idle_bytes() + size
            peak = max(Usage.peak_in_use, in_use)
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


if hasattr(os, "register_at_fork"):
    # A child forked while another thread allocates would find the lock held for ever.
    os.register_at_fork(
        before=Usage.lock.acquire, after_in_parent=Usage.lock.release, after_in_child=Usage.lock.release
    )
