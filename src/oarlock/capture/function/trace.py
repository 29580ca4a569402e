"""One trace of a function: its Program, the Python state that it relies on, and the Python state that it changes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from oarlock.backends.base import Options
from oarlock.capture.convert import calls
from oarlock.capture.convert.changes import UNDEFINED, Journal, Place
from oarlock.capture.convert.converting import converting
from oarlock.capture.convert.session import Session
from oarlock.capture.convert.symbolic import is_number, raise_error
from oarlock.capture.function.guards import Guard
from oarlock.capture.function.open_sizes import OpenSizes, OpenTracer, SizedVariable
from oarlock.capture.function.runner import Runner
from oarlock.capture.function.structure import Flattened, builder, describe, holds_tensors
from oarlock.capture.program import Program
from oarlock.capture.tracer import Tracer
from oarlock.core import basic, mutation
from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.ir import dims, dtypes


class Invocation(NamedTuple):
    """A function with its arguments, and a name for each distinct tensor among them."""

    function: Callable[..., Any]
    arguments: tuple[Sequence[Any], dict[str, Any]]
    flat: Flattened
    names: Sequence[str]


def _run_converted(call: Invocation, tracer: Tracer, session: Session, shapes: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Return the function's result on new inputs of the Program, and the containers among its arguments."""
    program = tracer.program
    for name, x, shape in zip(call.names, call.flat.tensors, shapes):
        variable = program.add_input(name, shape, x.dtype, x.stop_gradient)
        variable.__class__ = SizedVariable if session.guards_sizes else variable.__class__
    args, kwargs = arguments = call.flat.substitute(call.arguments, program.inputs)
    containers = Flattened(arguments).containers
    try:
        with converting(session):
            return calls.call(call.function)(*args, **kwargs), containers
    except BaseException:
        for place, old in session.journal.frames[0].changes().items():
            place.set(old)
        raise


def _is_state(place: Place, old: Any) -> bool:
    """Tell whether every run must repeat a change. Counting, logging and building layers happen only while tracing."""
    new = place.get()
    if isinstance(old, bool | str) and isinstance(new, bool | str):
        return True
    return holds_tensors(new) or (new is not UNDEFINED and holds_tensors(old))


def _state_changes(journal: Journal) -> dict[Place, Any]:
    """Return the earlier value of each place that outlives the function, and whose change every run must repeat."""
    for thoroughly in (False, True):
        journal.forget_the_dead(thoroughly)
        if not any(_is_state(*change) for change in journal.frames[0].changes().items()):
            return {}
    return {place: old for place, old in journal.frames[0].changes().items() if _is_state(place, old)}


def trace_standalone(call: Invocation, program: Program) -> Any:
    """Trace into a Program that needs no Python around it, and return the result. Sizes of -1 stay unknown."""
    tracer, session = Tracer(program), Session()
    with using(tracer=tracer, recording=None):
        result, _ = _run_converted(call, tracer, session, [x.shape for x in call.flat.tensors])
        leaves: list[Any] = []
        rebuild = builder(result, leaves)
        del result
        for place, old in _state_changes(session.journal).items():
            if isinstance(old, Tensor) and isinstance(place.get(), Tensor):
                mutation.rebind(old, place.get())
            place.set(old)
        tracer.finish([basic.full(x, shape=(), dtype=_number_type(x)) if is_number(x) else x for x in leaves])
    for op in program.global_block().walk():
        if op.action.name == raise_error.name:
            op.action = raise_error  # Without the user's code, an exception is its nearest built-in one.
    return rebuild(program.outputs)


def _number_type(number: Any) -> dtypes.DType:
    return getattr(number, "dtype", dtypes.int64)


class Trace:
    def __init__(self, name: str, call: Invocation, open_sizes: OpenSizes | None, options: Options) -> None:
        self.open_sizes, self.program = open_sizes, Program()
        if open_sizes is None:
            self._trace(call, Tracer(self.program), [x._shape for x in call.flat.tensors])
        else:
            with dims.keeping_guards() as guards:
                self._trace(call, OpenTracer(self.program), open_sizes.shapes)
            open_sizes.restrict(guards)
        state = self._state()
        self._state_summary = state.outline, list(map(describe, state.tensors))
        self._runner = Runner(name, self.program, self.program.inputs + state.tensors, self.program.outputs, options)
        self._guard = Guard(self._journal, self._changed, self._runner.captured)
        del self._journal, self._changed

    def _trace(self, call: Invocation, tracer: Tracer, shapes: Sequence[Any]) -> None:
        session = Session(guards_sizes=self.open_sizes is not None)
        journal = self._journal = session.journal
        leaves: list[Any] = []
        with using(tracer=tracer, recording=None):
            result, containers = _run_converted(call, tracer, session, shapes)
            self._result = builder(result, leaves)
            del result
            self._argument_writes = _take_argument_writes(journal, containers, leaves)
            del containers
            changes = _state_changes(journal)
            self._changed = list(journal.frames[0].changes())
            self._state_writes = [(place, builder(place.get(), leaves)) for place in changes]
            for place, old in changes.items():
                place.set(old)
            tracer.finish(leaves)

    def _state(self) -> Flattened:
        return Flattened(tuple([place.get() for place, _ in self._state_writes]))

    def holds(self) -> bool:
        if not self._state_writes:
            return self._guard.holds()
        state = self._state()
        return self._guard.holds() and (state.outline, list(map(describe, state.tensors))) == self._state_summary

    def run(self, flat: Flattened, key: Hashable, seal_at_once: bool) -> Any:
        given = flat.tensors + self._state().tensors if self._state_writes else flat.tensors
        values = self._runner.run(given, key, seal_at_once)
        for number, item, build in self._argument_writes:
            Place(flat.containers[number], item).set(build(values))
        for place, build in self._state_writes:
            place.set(build(values))
        return self._result(values)


def _take_argument_writes(journal: Journal, containers: list[Any], leaves: list[Any]) -> list[tuple[int, Any, Any]]:
    """Return how the function changed the containers that it was given, which are other ones at each call."""
    numbers = {id(container): number for number, container in enumerate(containers)}
    places = [place for place in journal.frames[0].changes() if id(place.container) in numbers]
    writes = [(numbers[id(place.container)], place.key, builder(place.get(), leaves)) for place in places]
    for number in numbers:
        journal.forget(number)
    return writes
