"""Lets Python go on while the workers finish a plan.

A training step's loss is known when a third of its plan has run. The workers do the rest, which cannot fail, while the
caller reads the next batch and queues the next step. The caller joins in when it needs another result.
"""

from __future__ import annotations

import array
import atexit
import os
from typing import Any

from oarlock.backends.cpu import pool, runner
from oarlock.backends.cpu.pool import Pool

# In multiply-adds. A shorter plan would lose more by changing hands.
LEAST_WORK = 1 << 24
_underway: set[SharedRun] = set()


class SharedRun:
    """One run of `table`, whose launches from word `split` on are left to the pool.

    `slots` are those after the runner's own, and `memory` is all that they point into.
    """

    def __init__(self, table: array.array[int], split: int, slots: bytes, memory: Any) -> None:
        frame, start = pool.Frame(), table.buffer_info()[0]
        own = array.array("q", frame.slots(start, slots))
        self._frame, self.status, self._memory = frame, frame.status, [memory, table, own]
        self._ticket = array.array("q", runner.Ticket(own.buffer_info()[0], own[1], start + 8 * split, runner.NEW))

    @property
    def has_begun(self) -> bool:
        return self._ticket[runner.STAGE] != runner.NEW

    def begin(self) -> None:
        """Run up to the split. Then `status` says whether a check failed."""
        # Otherwise runs whose results nobody reads would hold their memory for ever.
        finish_all()
        try:
            _underway.add(self)
            pool.overlap_entries().begin(self._ticket.buffer_info()[0])
        finally:
            if not self.has_begun:
                _underway.discard(self)

    def finish(self) -> None:
        """Work beside the pool until the run is over. Any thread may call this, at any time."""
        if self.has_begun:
            if self._memory:
                pool.overlap_entries().join(self._ticket.buffer_info()[0], Pool.caller.address)
            self._forget()

    def _forget(self) -> None:
        self._memory.clear()
        _underway.discard(self)


def finish_all() -> None:
    for run in list(_underway):
        run.finish()


def _forget_all() -> None:
    """Never wait in a forked child for a run that another thread of the parent had only just begun."""
    for run in list(_underway):
        run._forget()


# The workers outlive the interpreter, which frees the memory that they write to. A forked child has no workers.
atexit.register(finish_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=finish_all, after_in_child=_forget_all)
