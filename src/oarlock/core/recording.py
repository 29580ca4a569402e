"""Recording: operators are queued instead of run, and the whole queue runs as one fused, cached plan.

The user's Python runs on every call, so no cache can go stale. Reading a value runs what is queued.
"""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from oarlock.backends import select
from oarlock.backends.allocator import ALIGNMENT, Buffer
from oarlock.backends.array import Array, Placement
from oarlock.backends.base import CheckFailed, Executable, Options
from oarlock.core import families
from oarlock.core.call import Call
from oarlock.core.state import Defaults, state
from oarlock.ir import dtypes, origins
from oarlock.ir.cache import BoundedCache
from oarlock.ir.graph import Graph
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value

_LONGEST_QUEUE = 20_000
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_plans: BoundedCache[Any, Executable] = BoundedCache(256)
_frozen: set[int] = set()
_new = object.__new__


class PendingArray(Array):
    """An array whose recording has not run. It turns into a plain Array when that does."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in ("buffer", "address"):
            raise AttributeError(name)
        self.origin.flush()
        return object.__getattribute__(self, name)


class _Abandoned:
    """The origin of results whose plan failed."""

    def __init__(self, error: BaseException) -> None:
        self.reason = f"{type(error).__name__}: {error}"

    def flush(self) -> NoReturn:
        raise RuntimeError(f"this tensor has no value, because the step that computes it failed ({self.reason})")


class _Interrupted:
    """The origin of results whose plan had begun to overwrite its inputs when Ctrl-C came. It may still be running."""

    def __init__(self, finish: Callable[[], list[Array]], wanted: list[Array]) -> None:
        self.finish, self.wanted = finish, [weakref.ref(array) for array in wanted]

    def flush(self) -> None:
        for result, wanted in zip(self.finish(), self.wanted):
            if (array := wanted()) is not None:
                _deliver([result], [array])


def user_line() -> str:
    """Return the innermost line on the stack that is not ours."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


class Recording:
    """A queue of calls. Results are numbered from 0 upwards and inputs from -1 downwards."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.last_plan: Executable | None = None
        self._start()

    def _start(self) -> None:
        # Each call, followed by the numbers of its operands.
        self.steps: list[Any] = []
        self.inputs: list[Any] = []
        self.input_numbers: dict[int, int] = {}
        self.results: list[weakref.ref[Array]] = []
        self.checked_at: list[tuple[Call, str]] = []
        self.undo: list[tuple[weakref.ref[Any], str, Any]] = []

    def add(self, call: Call, operands: Sequence[Any]) -> list[Array]:
        if len(self.results) > _LONGEST_QUEUE:
            self.flush()
        inputs, known, step = self.inputs, self.input_numbers, [call]
        for operand in operands:
            kind = operand.__class__
            if kind is PendingArray:
                if operand.origin is self:
                    step.append(operand.slot)
                    continue
                operand.origin.flush()
            number = known.get(id(operand))
            if number is None:
                inputs.append(operand)
                number = -len(inputs)
                if isinstance(operand, Array):
                    known[id(operand)] = number
            step.append(number)  # type: ignore[arg-type]
        self.steps += step
        if call.can_fail:
            self.checked_at.append((call, user_line()))
        arrays: list[Array] = []
        for spec in call.specs:
            array = _new(PendingArray)
            array.spec, array.origin, array.slot = spec, self, len(self.results)
            self.results.append(weakref.ref(array))
            arrays.append(array)
        return arrays

    def note_change(self, owner: Any, attribute: str) -> None:
        """Remember an attribute's value, to be put back if the queued calls fail."""
        old = getattr(owner, attribute)
        if getattr(old, "_array", old).__class__ is not PendingArray:
            self.undo.append((weakref.ref(owner), attribute, old))

    def flush(self, abandon_for: BaseException | None = None) -> None:
        """Run what is queued. If that fails, tensors changed in place get their earlier contents back."""
        steps, inputs, numbers, checked_at = self.steps, self.inputs, self.input_numbers, self.checked_at
        # An old array that is also an input is kept by its number, so that it can still be donated.
        undo = [
            (owner, name, numbers.get(id(old)), None if id(old) in numbers else old) for owner, name, old in self.undo
        ]
        wanted = [array for array in [result() for result in self.results] if array is not None]
        results = None
        try:
            self._start()
            if abandon_for is not None:
                raise abandon_for
            if steps:
                _deliver(results := self._run(steps, inputs, wanted), wanted)
        except BaseException as error:
            if finish := vars(error).pop("finish", None if results is None else results.copy):
                origin = _Interrupted(finish, wanted)
                for array in wanted:
                    array.origin = origin if array.__class__ is PendingArray else None
                raise
            reported = _locate(error, checked_at) if isinstance(error, CheckFailed) else error
            for array in wanted:
                array.origin = _Abandoned(reported)
            for owner, name, number, old in reversed(undo):
                if owner() is not None:
                    setattr(owner(), name, old if number is None else inputs[~number])
            if reported is error:
                raise
            raise reported from None

    def _run(self, steps: list[Any], inputs: list[Any], wanted: list[Array]) -> list[Array]:
        donated, options = _unshared(inputs), self.options
        if _frozen and (fixed := tuple([at for at, x in enumerate(inputs) if id(x) in _frozen])):
            donated, options = (
                tuple([at for at in donated if id(inputs[at]) not in _frozen]),
                options._replace(fixed=fixed),
            )
        key: Any = tuple(steps), tuple([array.slot for array in wanted]), donated, options
        key += (select.device_for(inputs),) if Placement.has_devices else ()
        witness = Defaults.witness
        if (plan := _plans.get(key)) is None:
            with _collector_paused():
                plan = _plans.remember(key, witness.plan(key, lambda: _plan(*key)) if witness else _plan(*key))
        self.last_plan = plan
        return witness.run(key, plan, inputs, state.recording is self) if witness else plan.run(inputs)


def _deliver(results: list[Array], wanted: list[Array]) -> None:
    for array, result in zip(wanted, results):
        array.buffer, array.address, array.origin = result.buffer, result.address, None
        array.__class__ = Array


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


def _locate(error: CheckFailed, checked_at: list[tuple[Call, str]]) -> Exception:
    for call, line in checked_at:
        if any(check.attrs[0] == error.failure for check in call.graph.checks):
            located = error.for_user(call.name)
            return type(located)(f"{located} It was called at {line}.")
    return error.for_user("a compiled step")


def _holders(operands: list[Any]) -> list[Any]:
    count = sys.getrefcount
    return [
        x.__class__ is Array and (count(x), count(x.buffer), x.address - x.buffer.block[1] if x.address else 0)
        for x in operands
    ]


# What `_holders` reports for an array that only the list holds. The counts differ between Python versions.
[_ALONE] = _holders([Array(Spec((), dtypes.bool_, ()), _probe := Buffer(ALIGNMENT), _probe.block[1])])
_ALONE = (_ALONE[0], _ALONE[1] - 1, 0)


def _unshared(inputs: list[Any]) -> tuple[int, ...]:
    """Return the positions of the arrays that nothing will see again, and that the plan may so overwrite."""
    return tuple([at for at, holders in enumerate(_holders(inputs)) if holders == _ALONE])


def _plan(
    steps: tuple[Any, ...], wanted: tuple[int, ...], donated: tuple[int, ...], options: Options, device: Any = None
) -> Executable:
    calls = list(dict.fromkeys([step for step in steps if step.__class__ is Call]))
    if device is not None:
        return device.compile(graph_of(steps, wanted), donated)
    places = {call: (at, call.family) for at, call in enumerate(calls)}
    outline = tuple([places.get(step, step) for step in steps]), wanted, donated, options
    family = families.family_of(outline, lambda: [flag for call in calls for flag in call.family.in_specs])

    def prepare(sizes: Iterator[Any]) -> Any:
        graphs = {call: call.signature.with_sizes(sizes).trace()[0] for call in calls}
        return select.prepare(graph_of(steps, wanted, graphs), donated, options)

    blueprint = family.answer("plan", tuple([size for call in calls for size in call.sizes]), prepare)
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

    def __init__(self, options: Options = Options()) -> None:  # noqa: B008
        self.options = options

    def __enter__(self) -> Recording:
        self.is_outermost = state.recording is None
        if self.is_outermost:
            state.recording = Recording(self.options)
        return state.recording

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.is_outermost:
            recording, state.recording = state.recording, None
            # Ctrl-C can come halfway through an optimizer's step, so then none of the queue runs.
            recording.flush(error if isinstance(error, KeyboardInterrupt | SystemExit) else None)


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
