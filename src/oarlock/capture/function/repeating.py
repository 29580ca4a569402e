"""Runs a whole Program again and again without paying for each instruction.

Its head, the forward and backward passes, is sealed into one call. Only the tail, such as an optimizer's step, is
interpreted. Both are queued in the caller's recording, so they still make one plan.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

from oarlock.backends.array import Placement
from oarlock.backends.base import Options
from oarlock.capture import liveness, routine
from oarlock.capture.function.assembly import Unsealable
from oarlock.capture.function.runner import PATIENCE
from oarlock.capture.function.sealed import Rehearsal, Sealed, are_apart
from oarlock.capture.function.structure import describe
from oarlock.capture.program import Instruction, Program
from oarlock.capture.schedule import Schedule
from oarlock.core.operator import Operator
from oarlock.core.state import Defaults, state
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir.cache import BoundedCache

_PLAIN_ROUTINES = (
    *(routine.constant, routine.blank, routine.set_stop_gradient, routine.overwrite, routine.find_gradients),
    *routine.MUTATIONS.values(),
)


def differentiates(op: Instruction) -> bool:
    inner = [step for block in op.blocks for step in block.ops]
    return op.action in (routine.find_gradients, routine.run_backward) or any(map(differentiates, inner))


class Repeater:
    """Stands in for a `whole` Schedule, which has its effects, and whose caller wants no history of the results."""

    def __init__(self, program: Program, given: Sequence[Tensor], results: Any, whole: Schedule) -> None:
        self._whole, self._parts = whole, (program, list(given), results)
        self._tail: Schedule | None = None
        # A Program that trains is sure to run again. Others must first show that they do.
        self._wait = 0 if any(map(differentiates, whole.instructions)) else PATIENCE
        # For each key: how many more runs to wait, the sealed head, or None if there can be none.
        self._sealed: BoundedCache[Hashable, Any] = BoundedCache(64)

    def _split(self, program: Program, given: list[Tensor], results: Any) -> Schedule | None:
        """Set the head apart, and return the tail."""
        wanted = set(map(id, self._whole.instructions))
        ops = [op for op in program.global_block().ops if id(op) in wanted or liveness.is_random(op)]
        head = [*itertools.takewhile(lambda op: isinstance(op.action, Operator) or op.action in _PLAIN_ROUTINES, ops)]
        tail = ops[len(head) :]
        if not head or any(map(differentiates, tail)):
            return None
        read = liveness.keys_in(results).union(*[liveness.footprint(op).reads for op in tail]) - set(map(id, given))
        self._handed_on = [y for op in head for y in op.outputs if y is not None and id(y) in read]
        self._head, self._given = _with_only(program, head), given
        try:
            self._captured = Schedule(self._head, given, self._handed_on, visible=False).captured
            return Schedule(_with_only(program, tail), [*given, *self._handed_on], results, visible=False)
        except liveness.MissingInputError:
            return None  # The tail needs a size that only the head measures.

    def run(self, given: list[Tensor]) -> Any:
        self._wait -= 1
        if self._wait == -1:
            self._tail = self._split(*self._parts)
        if self._tail is None or Defaults.observer is not None or Placement.has_devices:
            return self._whole.run(given)
        tensors = given + self._captured
        key = state.grad_enabled, *map(describe, tensors)
        found = self._sealed.get(key, PATIENCE if self._sealed else 0)
        if isinstance(found, int):
            found = self._sealed.remember(key, found - 1 if found else self._seal(tensors))
        if not isinstance(found, tuple) or not found[0].fits(tensors):
            return self._whole.run(given)
        if any(x._hooks or x._node is not None for x in tensors):
            return self._whole.run(given)
        sealed, absent = found
        values = sealed.run(tensors)
        for at in absent:
            routine.mark_absent(values[at])
        return self._tail.run(given + values)

    def _seal(self, tensors: list[Tensor]) -> tuple[Sealed, list[int]] | None:
        """Return the head as one call, and which of its results are gradients that no path led to."""
        schedule = Schedule(self._head, self._given + self._captured, self._handed_on)
        absent: list[int] = []

        def run(stand_ins: list[Tensor]) -> list[Tensor]:
            results = schedule.run(stand_ins)
            if not are_apart(results, stand_ins):
                raise Unsealable
            absent.extend([at for at, y in enumerate(results) if routine.is_absent(y)])
            return [wrap(state.recording.resolve(y._array)) for y in results]

        key_count = sum(map(liveness.is_random, self._head.global_block().ops))
        try:
            return Sealed("a Program", Rehearsal(run, tensors, key_count), len(self._given), Options()), absent
        except Unsealable:
            return None


def _with_only(program: Program, ops: list[Instruction]) -> Program:
    part = program.copy()
    part.global_block().ops = ops
    return part
