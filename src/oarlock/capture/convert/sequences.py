"""Sequences whose length, and positions whose value, only a run can know."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from oarlock.capture import arrays, inference, nest, sizes
from oarlock.capture.convert import symbolic
from oarlock.capture.convert.session import current, is_unknown_size, refuse
from oarlock.capture.convert.symbolic import Anything, Items, as_operand, calculate, has_items, is_symbolic, items_kind
from oarlock.capture.variable import Variable
from oarlock.core.state import state
from oarlock.core.tensor import Tensor


class Counted:
    """What `range`, `zip` and the like give when their length is unknown. A length of None is endless."""

    def __init__(self, length: Any, item: Callable[[Any], Any]) -> None:
        self.length, self.item = length, item

    def __iter__(self) -> NoReturn:
        refuse("Python goes through a sequence whose length depends on a tensor", "Use a `for` loop or a list.")


def counted(iterable: Any) -> Counted | None:
    """Return `iterable` as a Counted, if Python cannot go through it while tracing."""
    if isinstance(iterable, Counted):
        return iterable
    if isinstance(iterable, Anything):
        iterable.refuse_use()
    is_open = isinstance(iterable, Variable) and iterable.ndim and is_unknown_size(iterable._shape[0])
    return as_counted(iterable) if is_open or has_items(iterable) or isinstance(iterable, arrays.TensorArray) else None


def as_counted(iterable: Any) -> Counted:
    if isinstance(iterable, Counted):
        return iterable
    if isinstance(iterable, range):
        return Counted(len(iterable), lambda at: iterable.start + at * iterable.step)
    if isinstance(iterable, Tensor):
        return Counted(length(iterable), iterable.__getitem__)
    items = list(iterable)
    return Counted(length(items), lambda at: item_of(items, at))


def length(value: Any) -> Any:
    if isinstance(value, Counted):
        return value.length
    if has_items(value) or isinstance(value, arrays.TensorArray | Anything):
        return calculate("len", value, gives=int)
    return symbolic.as_size(value._shape[0]) if isinstance(value, Variable) and value.ndim else len(value)


def needs_run(items: Sequence[Any], index: Any) -> bool:
    """Tell whether only a run can find the position `index` in a list."""
    if any(map(is_symbolic, nest.leaves(index))):
        return True
    if not has_items(items):
        return False
    passed = items if not isinstance(index, int) else items[: index + 1] if index >= 0 else items[index:]
    return has_items(passed)


def item_of(items: Sequence[Any], index: Any) -> Any:
    if not needs_run(items, index):
        return items[index]
    kind = items_kind(items)
    if not isinstance(index, slice):
        return state.tracer.emit(symbolic.list_item, [as_operand(items), index], {}, kind.variable())
    part = state.tracer.emit(symbolic.list_item, [as_operand(items), index], {}, Items(kind))
    return [part] if isinstance(items, list) else (part,)


def change_item(items: list[Any], index: Any, *value: Any) -> None:
    """Replace the item at `index` or, if no value is given, delete it."""
    current.session.journal.changing(items)
    if needs_run(items, index):
        kind = items_kind([*items, *(value[0] if value and isinstance(index, slice) else value)])
        operands = [as_operand(items), index, *map(as_operand, value)]
        items[:] = [state.tracer.emit(symbolic.list_with, operands, {}, Items(kind))]
    elif value:
        items[index] = value[0]
    else:
        del items[index]


def pop(items: list[Any], index: Any = -1) -> Any:
    item = item_of(items, index)
    change_item(items, index)
    return item


def apply_to_items(operator: Any, inputs: Sequence[Any], attrs: dict[str, Any]) -> Variable:
    """Trace an operator whose inputs are a list of unknown length."""
    if operator.name not in symbolic.LIST_OPERATORS:
        refuse(f"{operator.name} is given a list whose length depends on a tensor", "Use concat or stack on it first.")
    kind = items_kind(inputs)
    if kind.variety is Anything:
        Anything(kind.reason).refuse_use()
    sample = kind.variable()
    [[few], _], [[more], _] = (inference.infer(operator, [sample] * count, attrs) for count in (2, 3))
    assert few and more
    lasting = symbolic.input_symbols()
    shape = [size if sizes.symbols_in(size) <= lasting else -1 for size in sizes.common_shape(few.shape, more.shape)]
    output = Variable(shape, few.dtype, kind.stops or not state.grad_enabled)
    options = {"name": operator.name, "attrs": attrs}
    return state.tracer.emit(symbolic.apply_to_list, [as_operand(list(inputs))], options, output)
