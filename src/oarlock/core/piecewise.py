"""Runs a queue one call at a time, for sizes that may never come again. The bits are those of a fused plan.

Each decision that depends on a size, such as whether an image's side is even, doubles the templates that a whole step
needs. Each call takes only a few of those decisions, so its own templates soon fit.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from oarlock.backends.array import Array
from oarlock.core.call import Call

# Planning takes about 2 ms for each call. Unfused calls lose as much if their results average this many bytes.
_BREAK_EVEN_BYTES = 4 << 20
# A shorter queue is planned as quickly as its calls are.
_LEAST_CALLS = 8
# Sizes that come this often are worth a plan.
_PATIENCE = 3


class Piecewise:
    def __init__(self, steps: Sequence[Any], wanted: Sequence[int]) -> None:
        self._wanted, self._runs = wanted, 0
        # Each call, its operands' numbers, its first result's number, and the results that no later call reads.
        self._pieces: list[tuple[Call, Sequence[int], int, list[int]]] = []
        starts = [at for at, step in enumerate(steps) if step.__class__ is Call]
        last_use: dict[int, list[int]] = {}
        sizes: list[int] = []
        for start, end in itertools.pairwise([*starts, len(steps)]):
            call, numbers, first = steps[start], steps[start + 1 : end], len(sizes)
            finished: list[int] = []
            self._pieces.append((call, numbers, first, finished))
            sizes += [math.prod(spec.shape) * spec.dtype.itemsize * call.copies for spec in call.specs]
            last_use.update(dict.fromkeys([*numbers, *range(first, len(sizes))], finished))
        for number in last_use.keys() - wanted:
            last_use[number].append(number)
        # At most: it counts no memory as used twice.
        self.peak_bytes = sum(sizes)
        self.is_cheaper = len(starts) >= _LEAST_CALLS and self.peak_bytes < _BREAK_EVEN_BYTES * len(starts)

    @property
    def is_due_for_a_plan(self) -> bool:
        return self._runs >= _PATIENCE

    def run(self, operands: Sequence[Any]) -> list[Array]:
        self._runs += 1
        values = {~at: operand for at, operand in enumerate(operands)}
        try:
            for call, numbers, first, finished in self._pieces:
                values.update(enumerate(call.executable.run([values[number] for number in numbers]), first))
                for number in finished:
                    del values[number]
        except BaseException as error:
            vars(error).pop("finish", None)  # No input is overwritten, so an interrupted run is simply undone.
            raise
        return [values[number] for number in self._wanted]
