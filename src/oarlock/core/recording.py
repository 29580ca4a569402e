"""Recording: operators are queued instead of run, and the whole queue runs as one fused, cached plan.

The user's Python runs on every call, so no cache can go stale. Reading a value runs what is queued.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import operator
import os
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from oarlock.backends import select
from oarlock.backends.array import Array, Placement
from oarlock.backends.base import CheckFailed, Executable, Options, Partly
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.core import families, packing
from oarlock.core.call import Call
from oarlock.core.pending import Abandoned, PendingArray, Postponed, Unfinished, deliver, leave_unfinished
from oarlock.core.piecewise import Piecewise
from oarlock.core.state import Defaults, state
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes, origins
from oarlock.ir.cache import BoundedCache
from oarlock.ir.graph import Graph
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value

_LONGEST_QUEUE = 20_000
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_plans: BoundedCache[Any, Executable] = BoundedCache(256)
_frozen: set[int] = set()
_new, _reference, _slot_of = object.__new__, weakref.ref, operator.attrgetter("slot")


def user_line() -> str:
    """Return the innermost line on the stack that is not ours."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


class Recording:
    """A queue of calls. Results are numbered from 0 upwards and inputs from -1 downwards."""

    last_plan: Executable | None = None
    # Set by the `recorded` block that owns it.
    block: weakref.ref[recorded] | None = None

    def __init__(self, options: Options) -> None:
        self.options = options
        self._start()

    def _start(self) -> None:
        # Each call, followed by the numbers of its operands.
        self.steps: list[Any] = []
        self.inputs: list[Any] = []
        self.input_numbers: dict[int, int] = {}
        self.results: list[weakref.ref[Array]] = []
        self.checked_at: list[tuple[Call, str]] = []
        # The ids of the parameters that products read without a gradient.
        self.weights: set[int] = set()
        # The plans that are still computing some of the inputs.
        self.awaited: set[Unfinished] = set()
        # An owner, its attribute, and the old value: by its number if it is an input, so that it can still be donated.
        self.undo: list[tuple[weakref.ref[Any], str, int | None, Any]] = []

    def add(self, call: Call, operands: Sequence[Any], may_flush: bool = True) -> list[Array]:
        if len(self.results) > _LONGEST_QUEUE and may_flush:
            self.flush()
        inputs, known, results = self.inputs, self.input_numbers, self.results
        step: list[Any] = [call]
        for operand in operands:
            kind = operand.__class__
            if kind is PendingArray:
                if (origin := operand.origin) is self:
                    step.append(operand.slot)
                    continue
                if origin.__class__ is Postponed:
                    if origin.queued[0] is not self.steps:
                        origin.queued = self.steps, self.add(origin.call, origin.operands, False)[0].slot
                    step.append(origin.queued[1])
                    continue
                if origin.__class__ is Unfinished:
                    self.awaited.add(origin)
                else:
                    origin.flush()
            elif kind is not Array:
                step.append(~len(inputs))
                inputs.append(operand)
                continue
            number = known.get(id(operand))
            if number is None:
                number = known[id(operand)] = ~len(inputs)
                inputs.append(operand)
            step.append(number)
        self.steps += step
        if call.can_fail:
            self.checked_at.append((call, user_line()))
        arrays: list[Array] = []
        for spec in call.specs:
            array = _new(PendingArray)
            array.spec, array.origin, array.slot = spec, self, len(results)
            results.append(_reference(array))
            arrays.append(array)
        return arrays

    def note_weight(self, product: Call, array: Array) -> None:
        if packing.has_few_rows(product):
            self.weights.add(id(array))

    def note_change(self, owner: Any, attribute: str) -> None:
        """Remember an attribute's value, to be put back if the queued calls fail."""
        old = getattr(owner, attribute)
        if (number := self.input_numbers.get(id(old))) is not None:
            self.undo.append((_reference(owner), attribute, number, None))
        elif (array := getattr(old, "_array", old)).__class__ is not PendingArray or not self._computes(array):
            self.undo.append((_reference(owner), attribute, None, old))

    def _computes(self, value: Any) -> bool:
        origin = value.origin if value.__class__ is PendingArray else None
        return origin is self or (origin.__class__ is Postponed and any(map(self._computes, origin.operands)))

    def flush(self, abandon_for: BaseException | None = None, urgent: list[Array] | None = None) -> None:
        """Run what is queued. If that fails, tensors changed in place get their earlier contents back.

        If some results are `urgent`, the others may still be on their way when this returns.
        """
        steps, inputs, checked_at, undo = self.steps, self.inputs, self.checked_at, self.undo
        wanted = [array for result in self.results if (array := result()) is not None]
        awaited, weights, results = self.awaited, self.weights, None
        try:
            self._start()
            if abandon_for is not None:
                raise abandon_for
            while awaited:
                awaited.pop().flush()
            if steps:
                early = None if urgent is None else [at for at, array in enumerate(wanted) if array in urgent]
                results = self._run(steps, inputs, wanted, _fixed(inputs, weights), early)
                if isinstance(results, Partly):
                    deliver([results[at] for at in early or ()], [wanted[at] for at in early or ()])
                    leave_unfinished(results.finish, wanted)
                else:
                    deliver(results, wanted)
        except BaseException as error:
            finish = None if results is None else getattr(results, "finish", results.copy)
            if finish := vars(error).pop("finish", finish):
                leave_unfinished(finish, wanted)
                raise
            reported = _locate(error, checked_at) if isinstance(error, CheckFailed) else error
            for array in wanted:
                array.origin = Abandoned(reported)
            for owner, name, number, old in reversed(undo):
                if owner() is not None:
                    setattr(owner(), name, old if number is None else inputs[~number])
            if reported is error:
                raise
            raise reported from None

    def _run(
        self, steps: list[Any], inputs: list[Any], wanted: list[Array], fixed: tuple[int, ...], urgent: list[int] | None
    ) -> list[Array]:
        donated, options = _unshared(inputs, _ALONE), self.options
        if fixed:
            donated, options = tuple([at for at in donated if at not in fixed]), options._replace(fixed=fixed)
        key: Any = tuple(steps), tuple(map(_slot_of, wanted)), donated, options
        key += (select.device_for(inputs),) if Placement.has_devices else ()
        witness = Defaults.witness
        plan: Any = _plans.get(key)
        if plan is None or (plan.__class__ is Piecewise and plan.is_due_for_a_plan):
            make = functools.partial(_plan, *key, must_fuse=plan is not None or witness is not None)
            with _collector_paused():
                plan = _plans.remember(key, witness.plan(key, make) if witness else make())
        self.last_plan = plan
        if witness:
            return witness.run(key, plan, inputs, state.recording is self)
        if urgent is not None and isinstance(plan, CpuExecutable) and plan.may_overlap:
            return plan.run(inputs, urgent)
        return plan.run(inputs)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Planning makes objects by the hundred thousand, and would spend a quarter of its time on finding no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def freeze(array: Array) -> None:
    """Say that `array` is a weight that will serve many runs. Recorded plans then keep a packed copy of it."""
    if id(array) not in _frozen:
        _frozen.add(id(array))
        weakref.finalize(array, _frozen.discard, id(array))


def _fixed(inputs: list[Any], weights: set[int]) -> tuple[int, ...]:
    """Return the positions of the inputs that are worth keeping packed."""
    frozen = tuple([at for at, x in enumerate(inputs) if id(x) in _frozen]) if _frozen else ()
    return packing.settled_weights(inputs, weights) if weights and not frozen else frozen


def _locate(error: CheckFailed, checked_at: list[tuple[Call, str]]) -> Exception:
    for call, line in [(part, line) for whole, line in checked_at for part in whole.parts or (whole,)]:
        if any(check.attrs[0] == error.failure for check in call.graph.checks):
            located = error.for_user(call.name)
            return type(located)(f"{located} It was called at {line}.")
    return error.for_user("a compiled step")


def _unshared(inputs: list[Any], alone: int, count: Any = sys.getrefcount) -> tuple[int, ...]:
    """Return the positions of the arrays that nothing will see again, and that the plan may so overwrite."""
    found = []
    for at in range(len(inputs)):  # `enumerate` would hold references of its own.
        x = inputs[at]
        if x.__class__ is Array and count(x) + count(x.buffer) == alone:
            if x.address is not None and x.address != x.buffer.block[1]:
                continue
            found.append(at)
    return tuple(found)


def _count_alone() -> int:
    """Return the references to an array that only a list holds, and to its buffer. Python's versions differ."""
    inputs = [Array.empty(Spec((), dtypes.bool_, ()))]
    return next(alone for alone in range(16) if _unshared(inputs, alone))


_ALONE = _count_alone()


def _plan(
    steps: tuple[Any, ...],
    wanted: tuple[int, ...],
    donated: tuple[int, ...],
    options: Options,
    device: Any = None,
    *,
    must_fuse: bool,
) -> Executable:
    calls = [step for step in dict.fromkeys(steps) if step.__class__ is Call]
    if device is not None:
        return device.compile(graph_of(steps, wanted), donated)
    places = {call: (at, call.family) for at, call in enumerate(calls)}
    outline = tuple(map(places.get, steps, steps)), wanted, donated, options
    family = families.family_of(
        outline, lambda: [flag for call in calls for flag in call.family.in_specs], is_step=True
    )

    def prepare(sizes: Iterator[Any]) -> Any:
        graphs = {call: call.signature.with_sizes(sizes).trace()[0] for call in calls}
        return select.prepare(graph_of(steps, wanted, graphs), donated, options)

    sizes = tuple(itertools.chain(*[call.sizes for call in calls]))
    blueprint = family.answer("plan", sizes, None)
    if blueprint is None and family.is_restless and not must_fuse and options == Options():
        piecewise = Piecewise(steps, wanted)
        if piecewise.is_cheaper:
            return piecewise
    blueprint = blueprint or family.answer("plan", sizes, prepare)
    if blueprint is not None:
        return select.load(blueprint)
    return select.compile_graph(graph_of(steps, wanted), donated, options)


def graph_of(steps: tuple[Any, ...], wanted: tuple[int, ...], graphs: dict[Call, Graph] | None = None) -> Graph:
    inputs: dict[int, Value] = {}
    results: list[Value] = []
    checks: list[Value] = []
    numbers = iter(steps)
    for position, call in enumerate(numbers):
        graph, arguments = graphs[call] if graphs else call.graph, []
        origins.begin(position)
        for x, number in zip(graph.inputs, numbers):
            if number < 0 and number not in inputs:
                inputs[number] = x.with_inputs(())
            arguments.append(inputs[number] if number < 0 else results[number])
        copies = graph.inline(arguments)
        results += [copies[output] for output in graph.outputs]
        checks += [copies[check] for check in graph.checks]
    return Graph([inputs[~at] for at in range(len(inputs))], [results[at] for at in wanted], checks)


class recorded:
    """A block whose operators run together at its end. Inside another such block it does nothing.

    A tensor that the block changes in place is overwritten where it lies, if nothing else holds its old contents.
    """

    __slots__ = ("options", "is_outermost", "_urgent", "__weakref__")

    def __init__(self, options: Options = Options()) -> None:  # noqa: B008
        self.options = options
        self._urgent: list[Array] | None = None

    def hurry(self, results: Iterable[Any]) -> None:
        """Let the block end as soon as the tensors among `results` are ready. Reading any other then waits for it."""
        self._urgent = [x._array for x in results if isinstance(x, Tensor)]

    def __enter__(self) -> Recording:
        recording = state.recording
        if recording.__class__ is Recording and recording.block and recording.block() is None:
            # Ctrl-C came just as its block's `__exit__` was entered, where no `try` can catch it.
            recording.flush()
            recording = state.recording = None
        self.is_outermost = recording is None
        if recording is None:
            recording = Recording(self.options)
            recording.block = _reference(self)
            state.recording = recording
        return recording

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.is_outermost:
            recording, state.recording = state.recording, None
            # Ctrl-C can come halfway through an optimizer's step, so then none of the queue runs.
            recording.flush(error if kind and isinstance(error, KeyboardInterrupt | SystemExit) else None, self._urgent)


def executable_for(call: Call, operands: Sequence[Any]) -> Executable:
    device = select.device_for(operands)
    return call.executable if device is None else device.executable(call.graph)


def execute(call: Call, operands: Sequence[Any]) -> list[Array]:
    """Run `call` on arrays and numbers, or queue it if this thread is recording."""
    if Defaults.observer is not None:
        return Defaults.observer(call, operands)
    recording = state.recording
    if recording is not None:
        return recording.add(call, operands)
    try:
        return (executable_for(call, operands) if Placement.has_devices else call.executable).run(operands)
    except CheckFailed as error:
        raise error.for_user(call.name) from None
