"""Python's built-in functions, for arguments that only a run can know."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import string
from collections.abc import Callable
from typing import Any

from oarlock.capture import nest
from oarlock.capture.convert import flow, sequences, symbolic
from oarlock.capture.convert.sequences import Counted, as_counted, counted
from oarlock.capture.convert.session import current
from oarlock.capture.convert.symbolic import Anything, Number, as_operand, calculate, is_symbolic
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ir.dims import Dim

Function = Callable[..., Any]
# By the id of the function that each stands in for.
REPLACEMENTS: dict[int, Function] = {}
_TEXT = "is text that depends on a tensor"


def _replaces(original: Function, when: Callable[[Any], Any] | None = None) -> Callable[[Function], Function]:
    """Use the decorated function for `original`: always, or `when` that holds for some positional argument."""

    def register(replacement: Function) -> Function:
        def either(*args: Any, **options: Any) -> Any:
            return (replacement if when is None or any(map(when, args)) else original)(*args, **options)

        REPLACEMENTS[id(original)] = either
        return replacement

    return register


def _holds_symbols(value: Any) -> bool:
    return any(map(is_symbolic, nest.leaves(value)))


_replaces(len)(sequences.length)
_replaces(bool, _holds_symbols)(flow.truth)
for _kind in (int, float):
    _replaces(_kind, is_symbolic)(functools.partial(calculate, _kind.__name__, gives=_kind))
for _name in symbolic.MATH:
    _function = getattr(math, _name)
    _replaces(_function, is_symbolic)(functools.partial(calculate, _name, gives=type(_function(2.0))))


@_replaces(math.prod, counted)
def _prod(iterable: Any, *, start: Any = 1) -> Any:
    return flow.fold(operator.mul, iterable, start)


@_replaces(sum, counted)
def _sum(iterable: Any, start: Any = 0) -> Any:
    return flow.fold(operator.add, iterable, start)


@_replaces(all)
def _all(iterable: Any) -> Any:
    if counted(iterable):
        return flow.fold(lambda holds, item: flow.all_of([holds, item]), iterable, True)
    return flow.all_of(iterable)


@_replaces(any)
def _any(iterable: Any) -> Any:
    return flow.not_(_all(flow.generate(iterable, lambda item: [[flow.not_(item)]])))


def _extreme(original: Function, relation: str, *args: Any, **options: Any) -> Any:
    if options or not args:
        return original(*args, **options)
    values = args if args[1:] else args[0] if counted(args[0]) else list(args[0])
    if not counted(values) and not any(map(is_symbolic, values)):
        return original(values)

    def better(best: Any, item: Any) -> Any:
        return flow.select(flow.compare(item, [relation], lambda: best), lambda: item, lambda: best)

    return flow.fold(better, values if counted(values) else values[1:], as_counted(values).item(0))


_replaces(min)(functools.partial(_extreme, min, "Lt"))
_replaces(max)(functools.partial(_extreme, max, "Gt"))


@_replaces(range, is_symbolic)
def _range(*bounds: Any) -> Counted:
    numbers = [calculate("index", x, gives=int) if isinstance(x, Tensor) else x for x in bounds]
    start, _, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    return Counted(calculate("range_length", *numbers, gives=int), lambda at: start + at * step)


@_replaces(enumerate, counted)
def _enumerate(iterable: Any, start: Any = 0) -> Counted:
    items = as_counted(iterable)
    return Counted(items.length, lambda at: (start + at, items.item(at)))


@_replaces(zip, counted)
def _zip(*iterables: Any, strict: bool = False) -> Counted:
    parts = list(map(as_counted, iterables))
    lengths = [part.length for part in parts]
    shortest = _extreme(min, "Lt", lengths)

    def fail() -> None:
        raise flow.raised(ValueError("zip() was given sequences of different lengths."))

    if strict:
        flow.select(flow.compare(shortest, ["Eq"], lambda: _extreme(max, "Gt", lengths)), lambda: None, fail)
    return Counted(shortest, lambda at: tuple(part.item(at) for part in parts))


@_replaces(reversed, counted)
def _reversed(iterable: Any) -> Counted:
    items = as_counted(iterable)
    return Counted(items.length, lambda at: items.item(items.length - 1 - at))


def _listed(kind: type, iterable: Any) -> Any:
    return kind(iterable if isinstance(iterable, list | tuple) else flow.collect(iterable, lambda item: [[item]]))


_replaces(list, counted)(functools.partial(_listed, list))
_replaces(tuple, counted)(functools.partial(_listed, tuple))


def _has_doubtful_type(value: Any) -> bool:
    return isinstance(value, Number | Dim) or symbolic.may_be_none(value) or bool(symbolic.varieties_of(value))


@_replaces(isinstance, _has_doubtful_type)
def _isinstance(value: Any, kinds: Any) -> Any:
    if isinstance(value, Anything):
        value.refuse_use()
    samples: dict[str, Any] = {
        kind.__name__: value if kind is Tensor else kind() for kind in symbolic.varieties_of(value)
    }
    if not samples:
        sample = symbolic.sample_of(value)
        samples = {symbolic.FUNCTIONS["variety"](sample): sample}
    if symbolic.may_be_none(value):
        samples["NoneType"] = None
    fitting = [name for name, sample in samples.items() if isinstance(sample, kinds)]
    if len(fitting) in (0, len(samples)):
        return bool(fitting)
    variety = calculate("variety", value, gives=Anything(_TEXT))
    return flow.any_of([calculate("eq", variety, name, gives=bool) for name in fitting])


@_replaces(type, lambda value: isinstance(value, Number | Dim))
def _type(value: Any) -> type:
    return type(symbolic.sample_of(value))


@_replaces(print)
def _print(*values: Any, **options: Any) -> None:
    def shown(value: Any) -> Any:
        return as_operand(value) if _holds_symbols(value) else str(value)

    state.tracer.emit(symbolic.python_print, list(map(shown, values)), options)


@_replaces(next)
def _next(iterator: Any, *default: Any) -> Any:
    current.session.journal.changing(iterator)
    return next(iterator, *default)


def formatted(value: Any, conversion: str, spec: Any) -> Any:
    """Return one field of an f-string."""
    if conversion:
        value = calculate(conversion, value, gives=Anything(_TEXT))
    return calculate("format", value, spec, gives=Anything(_TEXT))


def text(*parts: Any) -> Any:
    return calculate("text", *parts, gives=Anything(_TEXT))


def _holds_values(value: Any) -> bool:
    """Unknown sizes do not count: they are often put into names and messages."""
    return any(isinstance(leaf, Tensor) and is_symbolic(leaf) for leaf in nest.leaves(value))


def interpolated(template: str, values: Any) -> Any:
    """Return `template % values`."""
    return calculate("mod", template, values, gives=Anything(_TEXT)) if _holds_values(values) else template % values


def format_method(template: str, /, *args: Any, **options: Any) -> Any:
    """Return `template.format(*args, **options)`."""
    if not _holds_values([args, options]):
        return template.format(*args, **options)
    formatter, numbers, parts = string.Formatter(), itertools.count(), []
    for literal, field, spec, conversion in formatter.parse(template):
        parts.append(literal)
        if field is not None:
            value, _ = formatter.get_field(field if field[:1] not in ".[" else f"{next(numbers)}{field}", args, options)
            function = {None: "", "s": "str", "r": "repr", "a": "ascii"}[conversion]
            parts.append(formatted(value, function, format_method(spec or "", *args, **options)))
    return text(*parts)


_replaces(str, _holds_symbols)(lambda value: formatted(value, "str", ""))
_replaces(repr, _holds_values)(lambda value: formatted(value, "repr", ""))
_replaces(format, _holds_values)(lambda value, spec="": formatted(value, "", spec))


def tensor_method(tensor: Tensor, name: str) -> Function | None:
    """Return the stand-in for a method that reads a tensor's elements, or None for any other."""

    def item(*index: Any) -> Any:
        dtype = tensor.dtype
        kind = bool if dtype is dtypes.bool_ else int if dtype.is_integer else complex if dtype.is_complex else float
        return calculate("item", tensor, *index, gives=kind)

    def tolist(part: Tensor = tensor) -> Any:
        if not part.ndim:
            return tensor_method(part, "item")()  # type: ignore[misc]
        return flow.collect(part, lambda row: [[tolist(row)]])

    # As in Paddle, the tensor stands in for its array, which it mostly resembles.
    return {"item": item, "tolist": tolist, "numpy": lambda: tensor.detach().clone()}.get(name)
