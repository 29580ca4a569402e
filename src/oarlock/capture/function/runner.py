"""Runs a Program in the quickest way that its instructions allow."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from oarlock.backends.base import Options
from oarlock.capture import liveness
from oarlock.capture.function.assembly import Unsealable
from oarlock.capture.function.sealed import Rehearsal, Sealed
from oarlock.capture.program import Instruction, Program
from oarlock.capture.routine import Routine
from oarlock.capture.schedule import Schedule
from oarlock.core.operator import Operator
from oarlock.core.random import default_generator
from oarlock.core.recording import recorded
from oarlock.core.state import Defaults
from oarlock.core.tensor import Tensor
from oarlock.ir.cache import BoundedCache

# Sealing plans for one set of sizes. Where those keep changing, only the sets that come back often are worth it.
PATIENCE = 32


class Runner:
    def __init__(
        self, name: str, program: Program, given: Sequence[Tensor], results: list[Any], options: Options
    ) -> None:
        self.name, self.options = name, options
        self._program, self._given, self._results = program, list(given), results
        self._schedule = Schedule(program, given, results)
        self.captured = self._schedule.captured
        self._is_straight = all(map(_is_straight, self._schedule.instructions))
        # For each key: how many more calls to wait, the sealed form, or None if there can be none.
        self._sealed: BoundedCache[Hashable, int | Sealed | None] = BoundedCache(256)

    def run(self, given: list[Tensor], key: Hashable, at_once: bool | None = None) -> list[Any]:
        """Return the results. Runs with equal keys must agree in grad mode and in every tensor's spec and flag.

        `at_once` tells whether to seal a new key's first run. By default, that holds for the first key alone.
        """
        if self._is_straight and Defaults.observer is None:
            tensors = given + self.captured
            sealed = self._sealed.get(key, 0 if (not self._sealed if at_once is None else at_once) else PATIENCE)
            if isinstance(sealed, int):
                sealed = self._sealed.remember(key, sealed - 1 if sealed else self._seal(tensors))
            if isinstance(sealed, Sealed) and sealed.fits(tensors):
                drawn = default_generator.state
                try:
                    return sealed.run(tensors)
                except (ValueError, IndexError, ArithmeticError):
                    default_generator.state = drawn  # Nothing has changed, and the plain run names the operator.
        with recorded(self.options):
            return self._schedule.run(given)

    def _seal(self, tensors: list[Tensor]) -> Sealed | None:
        schedule = Schedule(self._program, self._given + self.captured, self._results)
        key_count = sum(map(liveness.is_random, self._program.global_block().ops))
        try:
            return Sealed(self.name, Rehearsal(schedule.run, tensors, key_count), len(self._given), self.options)
        except Unsealable:
            return None


def _is_straight(op: Instruction) -> bool:
    action = op.action
    if isinstance(action, Routine):
        return not (op.blocks or action.effect or action.for_training or action.name == "stored_gradient")
    return isinstance(action, Operator)
