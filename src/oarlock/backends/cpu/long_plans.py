"""Lets Ctrl-C through while a long plan runs.

Python handles signals only in the main thread, and never during a native call, and one kernel can take minutes. So a
long plan gets a thread of its own, for which the main thread waits. If the wait is interrupted before the plan first
overwrites an input, the plan is cancelled. After that it can neither fail nor be undone, so it finishes unattended.
"""

from __future__ import annotations

import _thread
import array
import math
import os
import threading
from collections.abc import Sequence
from typing import Any

from oarlock.backends.cpu import isa, pool
from oarlock.backends.cpu.pool import Pool
from oarlock.backends.cpu.timing import Subject

# In vector multiply-adds for each thread: about 0.1 s on Zen 5, against which starting a thread costs nothing.
_LONG = 1 << 29
# What one element costs outside a product, in multiply-adds.
_ELEMENT_COST = 64
# A signal that lands on another thread does not wake a wait.
_POLL_SECONDS = 0.05
_running: set[Errand] = set()


def work_of(subjects: Sequence[Subject]) -> int:
    """Estimate the multiply-adds that would take as long as these launches."""
    costs: list[int] = []
    for kind, sizes, (launches, times), _ in subjects:
        costs.append(math.prod(sizes) * (1 if isinstance(kind, str) and kind.endswith("product") else _ELEMENT_COST))
        if launches:
            costs[-launches:] = [sum(costs[-launches:]) * times]
    return sum(costs)


def is_long(work: int) -> bool:
    return work > _LONG and work > _LONG * isa.chosen().lanes * Pool.threads


class Errand:
    """One run of a table. `slots` are those after the runner's own, and `memory` is all that they point into."""

    def __init__(self, table: array.array[int], first_overwrite: int, slots: bytes, memory: Any) -> None:
        self._harmless, self._overwriting = table[:first_overwrite], table[first_overwrite:]
        self._harmless.append(0)
        self._slots, self._memory, self._frame = slots, memory, pool.Frame()
        self.status = self._frame.status
        # Whichever thread first gives a verdict decides whether the inputs are overwritten.
        self._verdicts: list[bool] = []
        self._is_over, self._wake = False, threading.Lock()

    def run(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._wake.acquire()
            try:
                _thread.start_new_thread(self._work, ())
            except RuntimeError:  # The system refuses a thread, or Python is exiting.
                self._work()
            self.wait()
        else:
            self._work()

    def wait(self) -> None:
        while not self._is_over:
            self._wake.acquire(timeout=_POLL_SECONDS)

    def cancel(self) -> bool:
        """Stop at the end of the current kernel and return True, unless inputs are already being overwritten."""
        self._verdicts.append(False)
        if not self._verdicts[0]:
            self.status[0] = -1
        return not self._verdicts[0]

    def _work(self) -> None:
        _running.add(self)
        try:
            if not self._verdicts and not self._enter(self._harmless) and len(self._overwriting) > 1:
                self._verdicts.append(True)
                if self._verdicts[0]:
                    self._enter(self._overwriting)
        finally:
            _running.discard(self)
            self._memory, self._is_over = None, True
            if self._wake.locked():
                self._wake.release()

    def _enter(self, table: array.array[int]) -> int:
        return pool.entry()(self._frame.slots(table.buffer_info()[0], self._slots))


def _finish_all() -> None:
    for errand in list(_running):
        errand.wait()


if hasattr(os, "register_at_fork"):
    # A child would inherit weights that are half updated, and no thread to finish them.
    os.register_at_fork(before=_finish_all)
