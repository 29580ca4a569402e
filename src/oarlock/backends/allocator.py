"""Host memory. Freed blocks are kept for the next request, since fresh pages cost more than most kernels."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from types import MethodType
from typing import Any

import numpy as np

from oarlock.backends import limits
from oarlock.backends.heap import Heap

ALIGNMENT = 64
_LARGE = 1 << 17
# The heap may exceed the most of it that was ever in use by this share. Beyond that, free pages go back to the system.
_IDLE_SHARE, _IDLE_FLOOR = 0.125, 16 << 20

# A block is its bytes and their address.
Block = tuple[np.ndarray, int]
# Each entry is a block and the call that puts the entry back. Lists only see `append` and `pop`, so they need no lock.
_free_lists: defaultdict[int, list[list[Any]]] = defaultdict(list)
# Large blocks wait in their lists only until a request finds no room. Then they all go back to the heap.
_heap, _large_sizes = Heap(), set[int]()


class Usage:
    """Byte counts for memory obtained from the system."""

    reserved = 0
    outside_heap = 0
    peak_in_use = 0
    # Set while the heap is being changed. A signal's handler or a finalizer may allocate at any moment.
    is_busy = False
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
    step = 1 << size.bit_length() - 4 if size >= 16 * ALIGNMENT else ALIGNMENT
    return -(-size // step) * step or ALIGNMENT


def idle_bytes() -> int:
    return sum(size * len(blocks) for size, blocks in list(_free_lists.items())) + _heap.touched - _heap.carved


def release_idle() -> None:
    """Return idle memory to the system."""
    with Usage.lock:
        if not Usage.is_busy:
            try:
                Usage.is_busy = True
                _empty_lists(list(_free_lists))
                _heap.shrink(0)
            finally:
                Usage.is_busy, Usage.reserved = False, Usage.outside_heap + _heap.touched


def _empty_lists(sizes: list[int]) -> None:
    for size in sizes:
        entries = _free_lists[size]
        while entries:
            try:
                entry = entries.pop()
            except IndexError:  # Another thread took it.
                break
            if not _heap.give_back(entry[0][1], size):
                Usage.outside_heap -= size
            entry.clear()  # It refers to itself.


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
        try:
            if size >= _LARGE and not Usage.is_busy:
                return _carve(size)
            memory = np.empty(size + ALIGNMENT, np.uint8)
        except (OSError, OverflowError, ValueError):
            raise MemoryError(f"cannot allocate {size / 2**30:,.1f} GiB for a tensor.") from None
        Usage.outside_heap += size
        Usage.reserved += size
    address = memory.ctypes.data
    skip = -address % ALIGNMENT
    return memory[skip : skip + size], address + skip


def _carve(size: int) -> Block:
    _large_sizes.add(size)
    try:
        Usage.is_busy = True
        if (block := _heap.take(size, may_grow=False)) is None:
            _empty_lists([size for size in _large_sizes if _free_lists[size]])
            block = _heap.take(size, may_grow=False) or _grow(size)
            Usage.peak_in_use = max(Usage.peak_in_use, Usage.outside_heap + _heap.carved)
    finally:
        Usage.is_busy = False
    return block


def _grow(size: int) -> Any:
    if Usage.reserved + size > limits.memory_ceiling():
        _heap.shrink(0)
        Usage.reserved = Usage.outside_heap + _heap.touched
        make_room(size)
    block = _heap.take(size, may_grow=True)
    peak = max(Usage.peak_in_use - Usage.outside_heap, _heap.carved)
    _heap.shrink(peak + max(_IDLE_FLOOR, _IDLE_SHARE * peak))
    Usage.reserved = Usage.outside_heap + _heap.touched
    return block


if hasattr(os, "register_at_fork"):
    # A child forked while another thread allocates would find the lock held for ever.
    os.register_at_fork(
        before=Usage.lock.acquire, after_in_parent=Usage.lock.release, after_in_child=Usage.lock.release
    )
