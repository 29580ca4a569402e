"""The thread pool. Its workers are native threads that never touch Python; they spin briefly, and then sleep."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock.backends import limits
from oarlock.backends.allocator import Buffer, size_class
from oarlock.backends.cpu import code_cache, isa, runner
from oarlock.backends.cpu.launch import SCRATCH_BYTES
from oarlock.backends.heap import Region

_MOST_THREADS = 256
_spare_regions: list[Region] = []


def default_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return min(int(asked), _MOST_THREADS)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(min(cpus, limits.cpu_quota(), _MOST_THREADS)), 1)


@functools.cache
def _code() -> tuple[int, ...]:
    return code_cache.load(runner.generate(isa.chosen()).module_text(), isa.chosen(), ("run", "work", "begin", "join"))


@functools.cache
def entry() -> Callable[[bytes], int]:
    """Return the function that runs a table, given its slots. It releases the GIL."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(_code()[0])


class OverlapEntries(NamedTuple):
    """The runner's functions for a run that the workers finish. Both release the GIL."""

    begin: Callable[[int], None]
    join: Callable[[int, int], None]


@functools.cache
def overlap_entries() -> OverlapEntries:
    address = ctypes.c_void_p
    begin, join = ctypes.CFUNCTYPE(None, address), ctypes.CFUNCTYPE(None, address, address)
    return OverlapEntries(begin(_code()[2]), join(_code()[3]))


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _for_good(memory: Any) -> Any:
    """Let memory outlive the interpreter, as workers do."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    return memory


@functools.cache
def _start(threads: int) -> int:
    """Return the address of a pool of this size. The calling thread takes the first seat."""
    memory, address = _for_good(Buffer(size_class(8 * (runner.FIRST_SEAT + threads * runner.SEAT_WORDS)))).block
    words = memory.view("int64")
    words[:] = 0
    libc, python = ctypes.CDLL(None), ctypes.pythonapi
    # Python's own locks need no GIL, and work wherever Python does.
    functions = libc.clock_gettime, python.PyThread_acquire_lock, python.PyThread_release_lock, libc.sched_yield
    words[: runner.YIELD + 1] = threads, *[ctypes.cast(function, ctypes.c_void_p).value for function in functions]
    pointer = ctypes.c_void_p
    for number in range(1, threads):
        seat = runner.FIRST_SEAT + number * runner.SEAT_WORDS
        lock = _python_function("PyThread_allocate_lock", pointer)()
        _python_function("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
        scratch = _for_good(Region(SCRATCH_BYTES))
        words[seat + runner.LOCK : seat + runner.NUMBER + 1] = lock, scratch.address, address, number
        # If the system refuses a thread, the others take its tasks.
        _python_function("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)(_code()[1], address + 8 * seat)
    return address


class _Lease:
    """A caller's scratch. Most of it is never touched, so it is kept apart from the memory counted for tensors."""

    # As for a Buffer, the finalizer is a built-in call, which cannot swallow a KeyboardInterrupt.
    __slots__ = ("region", "__del__")

    def __init__(self) -> None:
        try:
            self.region = _spare_regions.pop()
        except IndexError:
            self.region = Region(8 * runner.FRAME_WORDS + SCRATCH_BYTES)
        self.__del__ = functools.partial(_spare_regions.append, self.region)


class Frame:
    """The memory of whoever runs a plan."""

    def __init__(self) -> None:
        self._lease = _Lease()
        self.address = self._lease.region.address
        # The number of the check that failed in the last plan, or 0, and the value that it failed on.
        self.status = self._lease.region.memory.view("int64")[:2]

    def slots(self, table: int, others: bytes) -> bytes:
        """Return the runner's own slots for running the table at this address here, and the `others` after them."""
        return struct.pack("3q", table, Pool.address or Pool.start(), self.address) + others


class _Caller(Frame, threading.local):
    """Each Python thread has a frame of its own."""


class Pool:
    """The pool in use. No thread starts until a plan runs."""

    threads = default_threads()
    address = 0
    caller: _Caller

    @classmethod
    def start(cls) -> int:
        if not hasattr(cls, "caller"):
            cls.caller = _Caller()
        cls.address = _start(cls.threads)
        return cls.address


def set_threads(count: int) -> None:
    """Run plans on `count` threads from now on. This never changes a result."""
    if count < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}.")
    Pool.threads, Pool.address = min(count, _MOST_THREADS), 0


def _forget_threads() -> None:
    _start.cache_clear()
    Pool.address = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
