"""Watches a program without changing how it is fused: what ran, how long it took, and what was planned again."""

from __future__ import annotations

import collections
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oarlock.backends.array import Array
from oarlock.backends.base import CheckFailed, Executable
from oarlock.backends.cpu import timing
from oarlock.cli.report.sites import NOWHERE, Site, Sites
from oarlock.core import observers, recording
from oarlock.core.call import Call
from oarlock.core.state import Defaults, state
from oarlock.ir import origins
from oarlock.ir.layout import Spec

# Beyond this many different plans, further ones are only counted.
_MOST_STEPS = 200
_TIMES_KEPT = 31


class Use(NamedTuple):
    """One operator of a step."""

    site: Site
    name: str
    half_type: str
    with_gradients: bool


@dataclass
class Kernel:
    sample: timing.Sample
    uses: Sequence[Use]
    runs: int = 0
    latest: list[float] = field(default_factory=list)

    def add(self, sample: timing.Sample) -> None:
        self.runs += 1
        self.latest.append(sample.seconds)
        del self.latest[:-_TIMES_KEPT]

    @property
    def seconds(self) -> float:
        """The time of all its runs, at the median. One run that another process held up would swamp a mean."""
        return self.runs * statistics.median_low(self.latest)


@dataclass
class Step:
    """A plan, or with no key all the operators that ran eagerly."""

    site: Site
    key: Any = None
    # Whether a value was read, which ended the plan before its block did.
    is_cut: bool = False
    runs: int = 0
    kernels: dict[Any, Kernel] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels.values())

    @property
    def operand(self) -> str:
        """The first tensor that the plan reads, which is mostly the batch. A 0-D one counts only if all are."""
        specs = [spec for call in _calls(self.key) for spec in call.signature.specs if isinstance(spec, Spec)]
        return next(map(_described, sorted(specs, key=lambda spec: not spec.shape)), "")


class Incident(NamedTuple):
    kind: str
    site: Site
    cause: str


@dataclass
class Tally:
    count: int = 0
    seconds: float = 0.0


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _use(call: Call, site: Site) -> Use:
    halves = [
        spec.dtype.name
        for spec in (*call.signature.specs, *call.specs)
        if isinstance(spec, Spec) and spec.dtype.is_half
    ]
    return Use(site, observers.name_of(call.signature), halves[0] if halves else "", state.grad_enabled)


def _calls(key: Any) -> list[Call]:
    return [step for step in key[0] if isinstance(step, Call)]


def _described(operand: Any) -> str:
    if isinstance(operand, Spec):
        return f"{operand.dtype.name}{list(operand.shape)}"
    return getattr(operand, "__name__", "nothing")


def _difference(before: Any, after: Any) -> str:
    for old, new in zip(_calls(before), _calls(after)):
        name = observers.name_of(new.signature)
        if observers.name_of(old.signature) != name:
            return f"it ran {name} where it had run {observers.name_of(old.signature)}"
        for was, now in zip(old.signature.specs, new.signature.specs):
            if _described(was) != _described(now):
                return f"{name} got {_described(now)} and not {_described(was)}"
            if was != now:
                return f"{name} got another layout"
        if old is not new:
            return f"{name} got other options"
    counts = len(_calls(after)), len(_calls(before))
    return "it ran {} operators and not {}".format(*counts) if counts[0] != counts[1] else "other results were kept"


class Witness:
    def __init__(self) -> None:
        self.eager = Step(NOWHERE)
        self.steps: dict[Any, Step] = {}
        self.unlisted_runs = 0
        self.incidents: collections.defaultdict[Incident, Tally] = collections.defaultdict(Tally)
        self._sites, self._thread = Sites(), threading.get_ident()
        self._queued: list[Use] = []
        self._last_key: dict[Site, Any] = {}

    def start(self) -> None:
        Defaults.witness = self
        observers.run_through(self._call)

    def stop(self) -> None:
        Defaults.witness = None
        observers.run_through(None)

    def site(self) -> Site:
        """Return the line and the layer that are running. A Program keeps them, since its layers do not run again."""
        return self._sites.here()

    def note(self, kind: str, cause: str, seconds: float = 0.0) -> None:
        tally = self.incidents[Incident(kind, self._sites.here(), cause)]
        tally.count, tally.seconds = tally.count + 1, tally.seconds + seconds

    def _call(self, call: Call, operands: Sequence[Any]) -> list[Array]:
        queue, use = state.recording, _use(call, self._sites.of_operator())
        if queue is not None:
            results = queue.add(call, operands)
            if threading.get_ident() == self._thread:
                self._queued.append(use)
            return results
        plan = recording.executable_for(call, operands)
        [x.buffer for x in operands if isinstance(x, Array)]  # Whatever is pending runs first, in its own name.
        try:
            with timing.timed() as samples:
                results = plan.run(operands)
        except CheckFailed as error:
            raise error.for_user(call.name) from None
        for sample in samples:
            self.eager.kernels.setdefault((use, sample.kernel), Kernel(sample, [use])).add(sample)
        return results

    def plan(self, key: Any, make: Callable[[], Executable]) -> Executable:
        """Make a new plan, and say why it was needed."""
        origins.keep()
        site, began = self._sites.here(), time.perf_counter()
        plan = make()
        before = self._last_key.get(site)
        cause = _difference(before, key) if before else "the first run here"
        self.note("Recompile" if before else "Compile", cause, time.perf_counter() - began)
        return plan

    def run(self, key: Any, plan: Executable, inputs: list[Any], is_early: bool) -> list[Array]:
        """Run a recorded plan. It `is_early` if a value was needed before its block ended."""
        if threading.get_ident() != self._thread:
            return plan.run(inputs)
        uses, self._queued, site = self._queued[-len(_calls(key)) :], [], self._sites.here()
        self._last_key[site] = key
        if is_early:
            self.note("Capture break", f"a value was read, which ended a plan of {counted(len(uses), 'operator')}")
        with timing.timed() as samples:
            results = plan.run(inputs)
        if key not in self.steps and len(self.steps) >= _MOST_STEPS:
            self.unlisted_runs += 1
            return results
        step = self.steps.setdefault(key, Step(site, key, is_early))
        step.runs += 1
        # Counted from the end, because only the first run starts by packing its weights.
        for at, sample in enumerate(reversed(samples)):
            step.kernels.setdefault(at, Kernel(sample, [uses[i] for i in sample.origins if i < len(uses)])).add(sample)
        return results
