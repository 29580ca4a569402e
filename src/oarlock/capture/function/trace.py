"""One trace of a function: its Program, the Python state that it relies on, and the Python state that it changes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from types import CellType
from typing import Any, NamedTuple

from oarlock.backends.base import Options
from oarlock.capture.convert import calls
from oarlock.capture.convert.changes import UNDEFINED, Journal, Place
from oarlock.capture.convert.converting import converting
from oarlock.capture.convert.session import Session, warn_traced_once
from oarlock.capture.convert.symbolic import is_number, raise_error
from oarlock.capture.function.guards import Guard
from oarlock.capture.function.open_sizes import OpenSizes, OpenTracer, SizedVariable
from oarlock.capture.function.runner import Runner
from oarlock.capture.function.structure import Builder, Builders, Flattened, describe, holds_tensors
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


def _run_converted(call: Invocation, tracer: Tracer, session: Session, shapes: Sequence[Any]) -> Any:
    """Return the function's result on new inputs of the Program."""
    program = tracer.program
    for name, x, shape in zip(call.names, call.flat.tensors, shapes):
        variable = program.add_input(name, shape, x.dtype, x.stop_gradient)
        variable.__class__ = SizedVariable if session.guards_sizes else variable.__class__
    args, kwargs = arguments = call.flat.substitute(call.arguments, program.inputs)
    session.journal.arguments = Flattened(arguments).containers
    try:
        with converting(session):
            return calls.call(call.function)(*args, **kwargs)
    except BaseException:
        for place, old in session.journal.frames[0].changes().items():
            place.set(old)
        raise


def _is_state(journal: Journal, place: Place, old: Any) -> bool:
    """Tell whether every run must repeat a change, and so depends on the earlier value."""
    new = place.get()
    if isinstance(old, bool | str) and isinstance(new, bool | str):
        return True
    if _are_numbers(old, new) and (id(place.container), place.key) in journal.used:
        return True
    return holds_tensors(new) or (new is not UNDEFINED and holds_tensors(old))


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(value, int | float) for value in values)


def _state_changes(journal: Journal) -> dict[Place, Any]:
    """Return the earlier value of each place that outlives the function, and whose change every run must repeat."""
    for thoroughly in (False, True):
        journal.forget_the_dead(thoroughly)
        if not any(_is_state(journal, *change) for change in journal.frames[0].changes().items()):
            return {}
    return {place: old for place, old in journal.frames[0].changes().items() if _is_state(journal, place, old)}


def _plain_stores(journal: Journal) -> list[tuple[Place, Any]]:
    """Return the numbers that the function puts in attributes without reading them, and warn of counts and logs."""

    def is_count(place: Place, old: Any) -> bool:
        is_attribute = not isinstance(place.container, dict | CellType)
        is_counted = not is_attribute or (id(place.container), place.key) in journal.counted
        return isinstance(place.container, list) or (is_counted and _are_numbers(old, place.get()))

    if any(is_count(*change) for change in journal.frames[0].changes().items()):
        journal.forget_the_dead(thoroughly=True)
    stores = []
    for place, old in journal.frames[0].changes().items():
        if is_count(place, old):
            event = "a list is changed" if isinstance(place.container, list) else "a number is changed"
            warn_traced_once(event, journal.lines[id(place.container)])
        elif _are_numbers(place.get()):
            stores.append((place, place.get()))
    return stores


def trace_standalone(call: Invocation, program: Program) -> Any:
    """Trace into a Program that needs no Python around it, and return the result. Sizes of -1 stay unknown."""
    tracer, session = Tracer(program), Session()
    with using(tracer=tracer, recording=None):
        builders = Builders(session.journal.identities)
        rebuild = builders.of(_run_converted(call, tracer, session, [x.shape for x in call.flat.tensors]))
        session.journal.arguments = []
        for place, old in _state_changes(session.journal).items():
            if isinstance(old, Tensor) and isinstance(place.get(), Tensor):
                mutation.rebind(old, place.get())
            place.set(old)
        leaves = builders.leaves
        tracer.finish([basic.full(x, shape=(), dtype=_number_type(x)) if is_number(x) else x for x in leaves])
    for op in program.global_block().walk():
        if op.action.name == raise_error.name:
            op.action = raise_error  # Without the user's code, an exception is its nearest built-in one.
    return rebuild(program.outputs, {})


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
        self._find_lasting(state)
        self._state_summary = state.outline, list(map(describe, state.tensors))
        self._runner = Runner(name, self.program, self.program.inputs + state.tensors, self.program.outputs, options)
        self._guard = Guard(self._journal, self._changed, self._runner.captured)
        del self._journal, self._changed, self._builders

    def _trace(self, call: Invocation, tracer: Tracer, shapes: Sequence[Any]) -> None:
        session = Session(guards_sizes=self.open_sizes is not None, keeps_identity=True)
        journal = self._journal = session.journal
        builders = self._builders = Builders(journal.identities)
        with using(tracer=tracer, recording=None):
            self._result = builders.of(_run_converted(call, tracer, session, shapes))
            self._argument_places = {id(container): at for at, container in enumerate(journal.arguments)}
            self._argument_writes = _take_argument_writes(journal, builders, self._argument_places)
            self._state_writes = _take_state_writes(journal, builders)
            self._stores = _plain_stores(journal)
            self._changed = [*journal.frames[0].changes(), *[place for place, _ in self._state_writes]]
            tracer.finish(builders.leaves)

    def _find_lasting(self, state: Flattened) -> None:
        """Find the containers among the results that were there before the call, and so must not be made anew."""
        met, journal = self._builders.containers, self._journal
        self._argument_places = {number: at for number, at in self._argument_places.items() if number in met}
        self._state_places = {id(x): at for at, x in enumerate(state.containers) if id(x) in met}
        if not met.isdisjoint(journal.frames[0].containers):
            journal.forget_the_dead(thoroughly=True)
        self._lasting = {number: x for number, x in journal.frames[0].containers.items() if number in met}

    def _state(self) -> Flattened:
        return Flattened(tuple([place.get() for place, _ in self._state_writes]))

    def holds(self) -> bool:
        if not self._state_writes:
            return self._guard.holds()
        state = self._state()
        return self._guard.holds() and (state.outline, list(map(describe, state.tensors))) == self._state_summary

    def run(self, flat: Flattened, key: Hashable, seal_at_once: bool) -> Any:
        state = self._state() if self._state_writes else None
        values = self._runner.run(flat.tensors + state.tensors if state else flat.tensors, key, seal_at_once)
        made = self._lasting.copy()
        for number, at in self._argument_places.items():
            made[number] = flat.containers[at]
        for number, at in self._state_places.items():
            made[number] = state.containers[at]  # type: ignore[union-attr]
        for at, item, build in self._argument_writes:
            Place(flat.containers[at], item).set(build(values, made))
        for place, build in self._state_writes:
            place.set(build(values, made))
        for place, number in self._stores:
            place.set(number)
        return self._result(values, made)


def _builder_of(place: Place, builders: Builders) -> Builder:
    # A list's contents are no container of their own.
    return builders.of(tuple(place.get()) if isinstance(place.container, list) else place.get())


def _take_argument_writes(journal: Journal, builders: Builders, positions: dict[int, int]) -> list[Any]:
    """Return how the function changed the containers that it was given, which are other ones at each call."""
    places = [place for place in journal.frames[0].changes() if id(place.container) in positions]
    writes = [(positions[id(place.container)], place.key, _builder_of(place, builders)) for place in places]
    journal.arguments = []
    for number in positions:
        journal.forget(number)
    return writes


def _take_state_writes(journal: Journal, builders: Builders) -> list[tuple[Place, Builder]]:
    """Undo the changes that every run must repeat, and return how to make them."""
    changes = _state_changes(journal)
    writes = [(id(place.container), place.key, _builder_of(place, builders)) for place in changes]
    if not writes:
        return []
    while changes:
        Place.set(*changes.popitem())
    # A container that the function made and stored is now dead. Each run makes its own.
    journal.forget_the_dead(thoroughly=True)
    alive = journal.frames[0].containers
    return [(Place(alive[number], key), build) for number, key, build in writes if number in alive]
