"""Python's control flow as functions. Each is plain Python unless its course depends on what only a run can know."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, MappingView, Sequence
from types import CellType
from typing import Any

from oarlock.capture import sizes
from oarlock.capture.convert import blocks, sequences
from oarlock.capture.convert.blocks import Cells
from oarlock.capture.convert.sequences import Counted
from oarlock.capture.convert.session import current, is_converting, is_unknown_size, refuse
from oarlock.capture.convert.symbolic import Anything, Number, calculate, has_items, is_number, is_symbolic, may_be_none
from oarlock.capture.variable import NoValueError
from oarlock.core.tensor import Tensor
from oarlock.ir import dims
from oarlock.ir.dims import Dim

Thunk = Callable[[], Any]
# A Python loop that a tensor may end is unrolled. One over a longer range than this becomes a loop of the Program.
_SHORT_RANGE = 16
_MOST_UNROLLED = 2000
_END = object()


def _cells(live: Any, dead: Any) -> Cells:
    return Cells(live.__closure__ or (), dead.__closure__ or ())


def truth(value: Any) -> Any:
    """Return `bool(value)`, as a Number if only a run can tell."""
    if has_items(value):
        return sequences.length(value) > 0
    if not is_symbolic(value):
        return bool(value)
    if isinstance(value, Tensor) and any(not isinstance(size, Dim) and size != 1 for size in value._shape):
        raise ValueError(f"a tensor of shape {value.shape} is neither true nor false. Use its any() or all().")
    is_flag = isinstance(value, Number) and value.number_type is bool and not may_be_none(value)
    return value if is_flag else calculate("bool", value, gives=bool)


def not_(value: Any) -> Any:
    return calculate("not_", truth(value))


def _if(test: Any, then: Thunk, orelse: Thunk, cells: Cells) -> None:
    test = truth(test)
    if isinstance(test, Number):
        blocks.branch(test, then, orelse, cells)
    elif test:
        then()
    else:
        orelse()


def if_(test: Any, then: Thunk, orelse: Thunk, live: Any, dead: Any) -> None:
    _if(test, then, orelse, _cells(live, dead))


def select(test: Any, then: Thunk, orelse: Thunk) -> Any:
    chosen = CellType()

    def choose(arm: Thunk) -> None:
        chosen.cell_contents = arm()

    _if(test, lambda: choose(then), lambda: choose(orelse), Cells([chosen]))
    return chosen.cell_contents


def and_(first: Any, second: Thunk) -> Any:
    return select(first, second, lambda: first)


def or_(first: Any, second: Thunk) -> Any:
    return select(first, lambda: first, second)


def all_of(values: Iterable[Any]) -> Any:
    holds: Any = True
    for value in values:
        holds = and_(holds, functools.partial(truth, value))
        if holds is False:
            break
    return holds


def any_of(values: Iterable[Any]) -> Any:
    return not_(all_of(map(not_, values)))


def compare(left: Any, relations: Sequence[str], *operands: Thunk) -> Any:
    right = operands[0]()
    result = _related(relations[0], left, right)
    return and_(result, lambda: compare(right, relations[1:], *operands[1:])) if operands[1:] else result


_RELATIONS = {"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"}


def _related(relation: str, left: Any, right: Any) -> Any:
    if relation in ("IsNot", "NotIn"):
        return not_(_related(relation.replace("Not", ""), left, right))
    if relation == "Is":
        return _is(left, right)
    if relation == "In":
        is_listed = isinstance(right, list | tuple | set | frozenset | range)
        is_listed |= isinstance(left, Number) and isinstance(right, dict | MappingView)
        if is_listed and (is_number(left) or is_symbolic(left)) and any(map(is_symbolic, (left, *right))):
            if has_items(right):
                return fold(lambda found, item: any_of([found, _related("Eq", left, item)]), right, False)
            return any(item is left for item in right) or any_of(_related("Eq", left, item) for item in right)
        return left in right
    name, pair = _RELATIONS[relation], (left, right)
    if any(isinstance(x, Anything) or has_items(x) for x in pair):
        return calculate(name, left, right, gives=bool)
    are_listed = name in ("eq", "ne") and all(isinstance(x, list | tuple) for x in pair)
    if are_listed and any(is_symbolic(x) and is_number(x) for x in (*left, *right)):
        equal = len(left) == len(right) and all_of(map(functools.partial(_related, "Eq"), left, right))
        return equal if name == "eq" else not_(equal)
    if not any(map(is_unknown_size, pair)) or not all(map(is_number, pair)):
        return getattr(operator, name)(left, right)
    if all(isinstance(x, Dim) for x in pair) and dims.same(left, right):
        return getattr(operator, name)(0, 0)
    # Programs written for Paddle ask whether a size is -1, which no real one is.
    if sizes.bare_symbol(left) and isinstance(right, int) and (right < 0 or (not right and name in ("lt", "ge"))):
        return getattr(operator, name)(0, right)
    return calculate(name, left, right)


def _is(left: Any, right: Any) -> Any:
    if left is right or not is_converting():
        return left is right
    if left is None or right is None:
        other = left if right is None else right
        return calculate("is_none", other, gives=bool) if may_be_none(other) else False
    if current.session.journal.identities.may_be_one(left, right):
        refuse(f"`is` is asked of a {type(left).__name__} that a tensor chose", "Test the condition itself.")
    for one, other in ((left, right), (right, left)):
        is_chosen = isinstance(one, Tensor) and "_is_chosen" in vars(one) and isinstance(other, Tensor)
        if is_chosen or (isinstance(one, Number | Anything) and (isinstance(other, bool) or callable(other))):
            return calculate("is_", left, right, gives=bool)
    return False


def _while(test: Thunk, body: Thunk, cells: Cells) -> None:
    while (going := truth(test())) is True:
        body()
    if going is not False:
        blocks.loop(going, lambda: truth(test()), body, cells)


def while_(test: Thunk, body: Thunk, live: Any, dead: Any) -> None:
    _while(test, body, _cells(live, dead))


def for_(iterable: Any, body: Callable[[Any], Any], stop: Thunk, live: Any, dead: Any) -> None:
    _for(iterable, body, stop, _cells(live, dead))


def for_named(iterable: Any, body: Callable[[Any], Any], stop: Thunk, live: Any, dead: Any) -> None:
    """Loop over something that is used again later. If it is an iterator, each turn changes it."""
    if not (isinstance(iterable, Iterator) and is_converting()):
        return for_(iterable, body, stop, live, dead)

    def turn(item: Any) -> None:
        current.session.journal.changing(iterable)
        body(item)

    return for_(iterable, turn, stop, live, dead)


def _for(iterable: Any, body: Callable[[Any], Any], stop: Thunk, cells: Cells) -> None:
    if counted := sequences.counted(iterable):
        return _count_through(counted, body, stop, cells)
    iterator, unrolled = iter(iterable), 0
    for position in itertools.count():
        going = not_(stop())
        if going is False:
            return
        if going is not True:
            if not unrolled and _finish_in_program(iterable, position, body, stop, cells):
                return
            unrolled += 1
            if unrolled > _MOST_UNROLLED:
                refuse(f"a tensor may end a loop over more than {_MOST_UNROLLED} Python objects", "Loop over a range.")
        item = next(iterator, _END)
        if item is _END:
            return
        _if(going, functools.partial(body, item), lambda: None, cells)


def _finish_in_program(iterable: Any, position: int, body: Callable[[Any], Any], stop: Thunk, cells: Cells) -> bool:
    """Try to make one loop of the rest of a range. That fails if the body needs its number as a constant."""
    if isinstance(iterable, itertools.count):
        first, second = next(iterable), next(iterable)
        _count_through(Counted(None, lambda at: first + at * (second - first)), body, stop, cells)
        return True
    if not isinstance(iterable, range) or len(rest := iterable[position:]) <= _SHORT_RANGE:
        return False
    refusal = current.session.refusal
    try:
        _count_through(Counted(len(rest), lambda at: rest.start + at * rest.step), body, stop, cells)
    except NoValueError:
        current.session.refusal = refusal
        return False
    return True


def _count_through(items: Counted, body: Callable[[Any], Any], stop: Thunk, cells: Cells) -> None:
    position = CellType(0)

    def test() -> Any:
        return and_(not_(stop()), lambda: items.length is None or _related("Lt", position.cell_contents, items.length))

    def step() -> None:
        body(items.item(position.cell_contents))
        position.cell_contents += 1

    _while(test, step, Cells([position, *cells.live], cells.dead))


def fold(function: Callable[[Any, Any], Any], iterable: Any, start: Any) -> Any:
    total = CellType(start)

    def step(item: Any) -> None:
        total.cell_contents = function(total.cell_contents, item)

    _for(iterable, step, lambda: False, Cells([total]))
    return total.cell_contents


def collect(iterable: Any, each: Callable[[Any], list[list[Any]]]) -> list[Any]:
    """Return a list comprehension. `each(item)[0]` is the list of what one item adds to it."""
    if sequences.counted(iterable):
        return fold(lambda found, item: found + each(item)[0], iterable, [])
    return [value for item in iterable for value in each(item)[0]]


def generate(iterable: Any, each: Callable[[Any], list[list[Any]]]) -> Iterable[Any]:
    if sequences.counted(iterable):
        return collect(iterable, each)
    return (value for item in iterable for value in each(item)[0])


def known(value: Any, use: str) -> Any:
    """Return a value that Python is about to take apart, which it cannot do to what only a run knows."""
    if has_items(value):
        refuse(f"a list whose length depends on a tensor is {use}", "Use subscripts or a `for` loop.")
    if isinstance(value, Number | Anything):
        refuse(f"a value that depends on a tensor is {use}", "Use `if`.")
    return value


def raised(error: Any) -> Any:
    """Mark what a `raise` statement raises, so that a branch can leave it to the run."""
    error = error() if isinstance(error, type) and issubclass(error, BaseException) else error
    if isinstance(error, Exception) and not isinstance(error, NoValueError) and is_converting():
        error._raised_by_user = True  # type: ignore[attr-defined]
    return error


@contextlib.contextmanager
def catching() -> Iterator[None]:
    session = current.session
    if session is not None:
        session.catching += 1
    try:
        yield
    finally:
        if session is not None:
            session.catching -= 1
