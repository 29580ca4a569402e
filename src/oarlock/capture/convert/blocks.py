"""Traces the arms of a branch and the body of a loop, and joins what they do to Python's variables and containers."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Sequence
from types import CellType
from typing import Any, NamedTuple

from oarlock.capture import nest
from oarlock.capture.convert import symbolic
from oarlock.capture.convert.changes import UNDEFINED, Place
from oarlock.capture.convert.joining import Join
from oarlock.capture.convert.session import current, refuse
from oarlock.capture.program import Block
from oarlock.capture.routine import Routine
from oarlock.core.state import state

# Each attempt makes something less certain: a constant, then its type, then its sizes.
_MOST_ATTEMPTS = 10


class Cells(NamedTuple):
    """The variables that a block assigns: those that are read afterwards, and the others."""

    live: Sequence[CellType] = ()
    dead: Sequence[CellType] = ()


class _Outcome(NamedTuple):
    block: Block
    # What the block left in each place that it changed. None if it ends by raising.
    values: dict[Place, Any] | None


def _explore(body: Callable[[], Any], cells: Cells) -> _Outcome:
    """Trace `body` into a new block, and put Python's state back as it was."""
    journal = current.session.journal
    outer = {*journal.frames[0].containers, *map(id, (*cells.live, *cells.dead))}
    dead = set(map(id, cells.dead))
    # A container that the block makes for itself is another one each time, and that is how it is told apart.
    for is_last in (False, True):
        with journal.frame() as frame, state.tracer.sub_block() as block:
            for cell in (*cells.live, *cells.dead):
                frame.containers[id(cell)], frame.before[id(cell)] = cell, {None: Place(cell).get()}
            try:
                completes = _run(body)
            except BaseException:
                _restore(frame.changes())
                raise
        changes = frame.changes()
        unfollowed = frame.unfollowed()
        touched = {id(place.container) for place in changes} | unfollowed
        if is_last or touched <= outer:
            break
        _restore(changes)
        outer |= touched
    changes = {place: old for place, old in changes.items() if id(place.container) in outer}
    values = {place: _copied(place, changes) for place in changes if id(place.container) not in dead}
    _restore(changes)
    for number in unfollowed & outer:
        kind = type(frame.containers[number]).__name__
        refuse(f"a {kind} is changed in a branch or loop that depends on a tensor", "Use a list or a tensor.")
    return _Outcome(block, values if completes else None)


def _copied(place: Place, changes: dict[Place, Any]) -> Any:
    """Return a place's value, safe from the restoring of lists and dicts inside it."""
    changed, identities = {id(other.container) for other in changes}, current.session.journal.identities

    def copy(value: Any) -> Any:
        children = nest.children(value)
        if children is None:
            return value
        copies = [copy(child) for child in children]
        is_same = id(value) not in changed and all(a is b for a, b in zip(children, copies))
        return value if is_same else identities.note_snapshot(nest.rebuild(value, copies), value)

    return copy(place.get())


def _restore(changes: dict[Place, Any]) -> None:
    for place, old in changes.items():
        place.set(old)


def _run(body: Callable[[], Any]) -> bool:
    """Call `body`. If it ends at a `raise` of its own, leave that to the run, and return False."""
    catching, grad_enabled = current.session.catching, state.grad_enabled
    try:
        body()
    except Exception as error:
        if not vars(error).pop("_raised_by_user", False):
            raise
        if catching:
            refuse("whether a `try` block raises depends on a tensor", "Test the condition with `if` instead.")
        kind = type(error)
        known = next(base.__name__ for base in kind.__mro__ if getattr(builtins, base.__name__, None) is base)
        action = symbolic.raise_error
        if known != kind.__name__:
            action = Routine(functools.partial(_raise_again, error), action.name, effect=True)
        state.tracer.emit(action, [symbolic.as_operand(x) for x in error.args], {"kind": known})
        return False
    if state.grad_enabled != grad_enabled:
        state.grad_enabled = grad_enabled
        refuse("whether gradients are on depends on a tensor", "Use `with paddle.no_grad()` inside the branch.")
    return True


def _raise_again(error: Exception, *arguments: Any, kind: str) -> None:
    error.args = arguments
    raise error.with_traceback(None)


class _Joined:
    """The patterns for every place that any of several paths changes."""

    def __init__(self, paths: Sequence[dict[Place, Any] | None]) -> None:
        self.join = Join()
        self.before = {place: place.get() for path in paths for place in path or ()}
        self.patterns = {}
        for place in self.before:
            values = [self._value(place, path) for path in paths]
            is_lacking = any(value is UNDEFINED and path is not None for value, path in zip(values, paths))
            if is_lacking and isinstance(place.container, dict):
                refuse(f"whether a dict has the key {place.key!r} depends on a tensor", "Set that key beforehand.")
            if is_lacking:
                current.session.journal.partly_set.add((id(place.container), place.key))
            self.patterns[place] = self.join.pattern(values)

    def _value(self, place: Place, path: dict[Place, Any] | None) -> Any:
        return UNDEFINED if path is None else path.get(place, self.before[place])

    def results(self, path: dict[Place, Any] | None) -> list[Any]:
        patterns = self.patterns.items()
        return [x for place, pattern in patterns for x in self.join.results(pattern, self._value(place, path))]

    def store(self) -> None:
        for place, pattern in self.patterns.items():
            current.session.journal.changing(place.container)
            place.set(self.join.fresh_copy(pattern))


def branch(predicate: Any, then: Callable[[], Any], orelse: Callable[[], Any], cells: Cells) -> None:
    tracer = state.tracer
    outcomes = [_explore(arm, cells) for arm in (then, orelse)]
    joined = _Joined([outcome.values for outcome in outcomes])
    results = []
    for block, values in outcomes:
        with tracer.sub_block(block):
            results.append(joined.results(values))
    tracer.add_cond(predicate, [outcome.block for outcome in outcomes], results, joined.join.variables)
    joined.store()


def loop(predicate: Any, test: Callable[[], Any], body: Callable[[], Any], cells: Cells) -> None:
    """Trace `while predicate: body(); predicate = test()`, again and again until what it carries is settled."""
    tracer, going = state.tracer, CellType(predicate)
    cells = Cells([going, *cells.live], cells.dead)
    paths: list[dict[Place, Any] | None] = [{}]
    joined = _Joined(paths)

    def step() -> None:
        joined.store()
        body()
        going.cell_contents = test()

    for _ in range(_MOST_ATTEMPTS):
        tracer.declare(joined.join.variables)
        block, values = _explore(step, cells)
        paths.append(values)
        wider = _Joined(paths)
        if wider.join.summary == joined.join.summary:
            break
        joined = wider
    else:
        refuse("a loop that depends on a tensor nests its values deeper at every turn")
    initial = joined.results({})
    with tracer.sub_block(block):
        results = joined.results(values)
    joined.store()
    with tracer.sub_block() as check:
        tracer.capture(going.cell_contents)
    tracer.add_while(initial, joined.join.variables, check, going.cell_contents, block, results)
