"""Python values that only a run can know: numbers, sizes, stretches of a list, and anything else.

A run holds the very Python objects in their place, so they behave there as they would have eagerly.
"""

from __future__ import annotations

import builtins
import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.capture import nest, sizes
from oarlock.capture.convert.rewrite import RUNTIME
from oarlock.capture.convert.session import is_converting, is_unknown_size, refuse
from oarlock.capture.routine import routine
from oarlock.capture.variable import Variable
from oarlock.core.operator import REGISTRY
from oarlock.core.state import Defaults, state
from oarlock.core.tensor import Tensor
from oarlock.ir import dims, dtypes
from oarlock.ir.dims import Dim

ARITHMETIC = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift".split()
RELATIONS = "eq ne lt le gt ge".split()
MATH = "sqrt exp log log2 log10 sin cos tan tanh floor ceil trunc fabs isnan isinf isfinite".split()
# All that a Program, and so a saved file, can ask Python to calculate.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in [*ARITHMETIC, *RELATIONS, "neg", "abs", "invert", "not_", "getitem"]},
    **{name: getattr(math, name) for name in MATH},
    **{kind.__name__: kind for kind in (bool, int, float, len, round, format, str, repr, ascii)},
    "index": operator.index,
    "item": lambda x, *index: x.item(*index) if isinstance(x, Tensor) else x,
    "is_": operator.is_,
    "variety": lambda x: "Tensor" if isinstance(x, Tensor) else type(x).__name__,
    "is_none": lambda x: x is None,
    "range_length": lambda *bounds: len(range(*bounds)),
    "text": lambda *parts: "".join(parts),
}
_SAMPLES = {bool: True, int: 2, float: 0.5, complex: 1j}


@routine("python_value")
def python_value(*operands: Any, function: str) -> Any:
    return FUNCTIONS[function](*operands)


@routine("list_of", shares=True)
def list_of(*parts: Any, spliced: tuple[bool, ...], as_tuple: bool) -> Sequence[Any]:
    items = [item for part, is_spliced in zip(parts, spliced) for item in (part if is_spliced else [part])]
    return tuple(items) if as_tuple else items


@routine("list_item", shares=True)
def list_item(items: Sequence[Any], index: Any) -> Any:
    return items[index]


@routine("list_with", shares=True)
def list_with(items: Sequence[Any], index: Any, *value: Any) -> list[Any]:
    """Return the list with one item replaced or, if no value is given, deleted."""
    changed = list(items)
    if value:
        changed[index] = value[0]
    else:
        del changed[index]
    return changed


@routine("apply_to_list")
def apply_to_list(items: Sequence[Any], *, name: str, attrs: Any) -> Any:
    if name not in LIST_OPERATORS or not items:
        raise ValueError(f"{name}: expected a list of at least one tensor.")
    return REGISTRY[name].run(items, dict(attrs))


LIST_OPERATORS = ("concat", "stack", "add_n")


@routine("python_print", effect=True)
def python_print(*values: Any, **options: Any) -> None:
    print(*values, **options)


@routine("raise", effect=True)
def raise_error(*arguments: Any, kind: str) -> None:
    error = getattr(builtins, kind, None)
    raise (error if isinstance(error, type) and issubclass(error, Exception) else RuntimeError)(*arguments)


class Number(Variable):
    """A Python number."""

    def __init__(self, kind: type) -> None:
        types = {bool: dtypes.bool_, int: dtypes.int64, float: Defaults.dtype, complex: dtypes.complex64}
        super().__init__((), types[kind])
        self.number_type = kind

    def __neg__(self) -> Any:
        return calculate("neg", self)

    def __abs__(self) -> Any:
        return calculate("abs", self)

    def __invert__(self) -> Any:
        return calculate("invert", self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other  # type: ignore[operator]

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __round__(self, *digits: int) -> Any:
        return calculate("round", self, *digits)

    def __hash__(self) -> int:
        caller = sys._getframe(1)
        if RUNTIME in caller.f_code.co_freevars or caller.f_globals["__name__"] == f"{__package__}.libraries":
            refuse("a number that depends on a tensor is put in a set or used as a key", "Use a list.")
        return object.__hash__(self)


class Anything(Variable):
    """A value of no one type. It can be tested, printed and returned, but operators cannot take it."""

    def __init__(self, reason: str, callees: tuple[Any, ...] = ()) -> None:
        """With `callees`, the value is one of those functions or layers, and so can also be called."""
        super().__init__((), dtypes.bool_)
        self.reason, self.callees = reason, callees

    def refuse_use(self) -> None:
        refuse(f"a value is used that {self.reason}", "Give it one type and rank on every path.")


class Items(Variable):
    """Stands inside a list or tuple for any number of items, all of one `kind`."""

    def __init__(self, kind: Kind) -> None:
        super().__init__(
            [sizes.fresh() if sizes.is_unknown(size) else size for size in kind.shape], kind.dtype, kind.stops
        )
        self.kind = kind


class OpenSize(Dim):
    """An open size as user code sees it. Unlike a bare Dim, it never passes for its example unnoticed."""

    __slots__ = ()

    def __index__(self) -> int:
        if is_unknown_size(self):
            refuse("Python needs the value of a size that is unknown", "Give that size in the InputSpec.")
        return super().__index__()

    def __hash__(self) -> int:
        return hash(self.example if is_unknown_size(self) else super().__index__())

    def __repr__(self) -> str:
        return "-1" if is_unknown_size(self) else str(super().__index__())


def as_size(value: Any) -> Any:
    return OpenSize(value.terms, value.example) if isinstance(value, Dim) else value


def _number_method(name: str, reflected: bool) -> Callable[[Any, Any], Any]:
    inherited = f"__{'r' * reflected}{name.rstrip('_')}__"

    def method(self: Any, other: Any) -> Any:
        if not is_number(other):
            return getattr(Tensor, inherited)(self, other) if isinstance(self, Number) else NotImplemented
        operands = (other, self) if reflected else (self, other)
        if not all(isinstance(x, int | Dim) for x in operands) or name not in ("add", "sub", "mul", "floordiv", "mod"):
            return calculate(name, *operands)
        return as_size(getattr(Dim, inherited)(self, other))

    return method


for _name in ARITHMETIC + RELATIONS:
    for _owner in (Number, OpenSize) if _name in ARITHMETIC else (Number,):
        setattr(_owner, f"__{_name.rstrip('_')}__", _number_method(_name, False))
        if _name in ARITHMETIC:
            setattr(_owner, f"__r{_name.rstrip('_')}__", _number_method(_name, True))
            setattr(_owner, f"__i{_name.rstrip('_')}__", _number_method(_name, False))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex | Dim | Number)


def is_symbolic(value: Any) -> bool:
    """Tell whether only a run can know a value. That holds for real tensors too, which may change before then."""
    return is_converting() if isinstance(value, Tensor) else is_unknown_size(value)


def has_items(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Items) for item in value)


def sample_of(value: Any) -> Any:
    """Return a number of the type that `value` will have."""
    if isinstance(value, Number | Dim):
        return _SAMPLES[getattr(value, "number_type", int)]
    return value


def calculate(function: str, *operands: Any, gives: Any = None) -> Any:
    """Apply one of FUNCTIONS now, or else at each run. `gives` is a number type or a variable, if it is known."""
    if not any(map(is_symbolic, nest.leaves(operands))):
        return FUNCTIONS[function](*[int(x) if isinstance(x, Dim) else x for x in operands])
    if gives is None:
        try:
            gives = type(FUNCTIONS[function](*map(sample_of, operands)))
        except (ArithmeticError, ValueError):
            gives = float
    output = gives if isinstance(gives, Variable) else Number(gives)
    return state.tracer.emit(python_value, [as_operand(x) for x in operands], {"function": function}, output)


def as_operand(value: Any) -> Any:
    """Return a nest in which each list of unknown length has become one variable."""
    children = nest.children(value)
    if children is None:
        return value
    parts = [as_operand(child) for child in children]
    if not has_items(value):
        return nest.rebuild(value, parts)
    attrs = {"spliced": tuple(isinstance(child, Items) for child in children), "as_tuple": isinstance(value, tuple)}
    return state.tracer.emit(list_of, parts, attrs, Anything("is a list of unknown length"))


class Kind(NamedTuple):
    """What is known of a value before a run. A size of -1 may differ from one time to the next."""

    variety: type
    shape: tuple[Any, ...] = ()
    dtype: dtypes.DType = dtypes.bool_
    stops: bool = True
    may_be_none: bool = False
    reason: str = ""
    callees: tuple[Any, ...] = ()
    # If it is a tensor on one path and a number on another, or an int and a float: all that it may be.
    varieties: frozenset[type] = frozenset()

    def variable(self) -> Variable:
        if self.variety is Anything:
            return Anything(self.reason, self.callees)
        made = Variable(self.shape, self.dtype, self.stops) if self.variety is Tensor else Number(self.variety)
        made._may_be_none, made._varieties = self.may_be_none, self.varieties
        return made

    def summary(self) -> tuple[Any, ...]:
        """Return something to compare with `==`, which a Dim's own is too lenient for."""
        shape = tuple(map(dims.polynomial, self.shape))
        return self.variety, shape, self.dtype, self.stops, self.may_be_none, self.callees, self.varieties


def may_be_none(value: Any) -> bool:
    return isinstance(value, Anything) or (isinstance(value, Variable) and vars(value).get("_may_be_none", False))


def varieties_of(value: Any) -> frozenset[type]:
    """Return the types that a run may find in place of a tensor or a number, if there are several."""
    return vars(value).get("_varieties", frozenset()) if isinstance(value, Variable) else frozenset()


def kind_of(values: Sequence[Any], lasting_symbols: set[str] | None = None) -> Kind:
    """Return a kind that covers all of `values`. With `lasting_symbols`, sizes made of any others count as unknown."""
    kinds = [_own_kind(value) for value in values if value is not None]
    optional = len(kinds) < len(values) or any(kind.may_be_none for kind in kinds)
    tensors = [kind for kind in kinds if kind.variety is Tensor]
    if unlike := [kind for kind in kinds if kind.variety is Anything]:
        callees = [callee for kind in kinds for callee in kind.callees]
        is_callable = not optional and all(kind.callees for kind in kinds)
        distinct = tuple(x for at, x in enumerate(callees) if is_callable and x not in callees[:at])
        return unlike[0]._replace(callees=distinct)
    if not kinds:
        return Kind(Anything, reason="is None")
    varieties = frozenset(variety for kind in kinds for variety in kind.varieties or [kind.variety])
    varieties = varieties if len(varieties) > 1 else frozenset()
    if not tensors:
        widest = max((kind.variety for kind in kinds), key=list(_SAMPLES).index)
        return Kind(widest, may_be_none=optional, varieties=varieties)
    # One element passes for a scalar, as old programs mix the two.
    ranked = (
        [kind for kind in tensors if kind.shape] if all(set(map(dims.example, k.shape)) <= {1} for k in tensors) else []
    )
    first, *others = ranked or tensors
    shape = first.shape
    for other in tensors:
        if other.dtype is not first.dtype or (len(other.shape) != len(shape) and not ranked):
            shown = [f"{kind.dtype.name}{list(kind.shape)}" for kind in (first, other)]
            return Kind(Anything, reason=f"is {shown[0]} on one path and {shown[1]} on another")
    for other in others if not ranked else ():
        shape = sizes.common_shape(shape, other.shape)
    if lasting_symbols is not None:
        shape = tuple(size if sizes.symbols_in(size) <= lasting_symbols else -1 for size in shape)
    return Kind(Tensor, shape, first.dtype, all(kind.stops for kind in tensors), optional, varieties=varieties)


def items_kind(values: Sequence[Any]) -> Kind:
    """Return the kind of a list's items. Sizes measured inside a loop differ from item to item."""
    return kind_of(values, input_symbols())


def input_symbols() -> set[str]:
    return {name for x in state.tracer.program.inputs for size in x._shape for name in sizes.symbols_in(size)}


def _own_kind(value: Any) -> Kind:
    if isinstance(value, Items):
        return value.kind
    if isinstance(value, Anything):
        return Kind(Anything, reason=value.reason, callees=value.callees)
    if is_number(value):
        variety = next(kind for kind in _SAMPLES if isinstance(sample_of(value), kind))
        return Kind(variety, may_be_none=may_be_none(value), varieties=varieties_of(value))
    if isinstance(value, Tensor):
        described = tuple(value._shape), value.dtype, value.stop_gradient
        return Kind(Tensor, *described, may_be_none(value), varieties=varieties_of(value))
    # A lambda or a partial is another object each time that its block is traced.
    is_local = isinstance(value, functools.partial) or "<" in getattr(value, "__name__", "")
    reason = f"is a {type(value).__name__} on one path and something else on another"
    return Kind(Anything, reason=reason, callees=(value,) if callable(value) and not is_local else ())
