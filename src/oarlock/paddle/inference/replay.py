"""Runs a model that is one plan by calling that plan, with no Python for each operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.backends.array import Array
from oarlock.backends.base import CheckFailed, Options
from oarlock.capture import liveness, routine
from oarlock.capture.program import Instruction
from oarlock.core.operator import Operator
from oarlock.core.recording import Recording
from oarlock.core.state import using
from oarlock.core.tensor import Tensor, wrap


def depends_only_on_specs(op: Instruction) -> bool:
    """Tell whether an instruction queues the same calls whenever its inputs have the same specs."""
    is_pure = op.action is routine.constant or (isinstance(op.action, Operator) and not op.action.is_random)
    return is_pure and not liveness.tensors_in(op.attrs)


class Replay(NamedTuple):
    """A plan, its operands, which of them each feed is, and which of its results each fetch is."""

    plan: Any
    operands: list[Any]
    feeds: list[int | None]
    fetches: list[int]

    def run(self, fed: Sequence[Array]) -> list[Tensor] | None:
        """Return the fetches, or None if a check on the data fails, which an ordinary run then explains."""
        operands = self.operands.copy()
        for at, array in zip(self.feeds, fed):
            if at is not None:
                operands[at] = array
        try:
            results = self.plan.run(operands)
        except CheckFailed:
            return None
        return [wrap(results[at]) for at in self.fetches]


class _Watched(Recording):
    def __init__(self) -> None:
        super().__init__(Options())
        self.runs: list[tuple[list[Any], list[Array]]] = []

    def _run(
        self, steps: list[Any], inputs: list[Any], wanted: list[Array], fixed: tuple[int, ...], urgent: list[int] | None
    ) -> list[Array]:
        # Holding the inputs also keeps the plan from overwriting any of them.
        self.runs.append((list(inputs), wanted))
        return super()._run(steps, inputs, wanted, fixed, urgent)


def watch(run: Callable[[], list[Tensor]], fed: Sequence[Array]) -> tuple[list[Tensor], Replay | None]:
    """Return what `run` returns, and a way to repeat it on other feeds with the same specs, if there is one."""
    recording = _Watched()
    with using(recording=recording):
        fetched = run()
    recording.flush()
    if len(recording.runs) != 1:
        return fetched, None
    [(operands, wanted)] = recording.runs
    places, results = ({id(x): at for at, x in enumerate(group)} for group in (operands, wanted))
    if not all(id(y._array) in results for y in fetched):
        return fetched, None
    feeds = [places.get(id(array)) for array in fed]
    operands = [None if at in feeds else operand for at, operand in enumerate(operands)]
    return fetched, Replay(recording.last_plan, operands, feeds, [results[id(y._array)] for y in fetched])
