"""The nodes of a graph, with the three kinds of primitive that most bodies need: elementwise, views and reductions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from oarlock.ir import dims, dtypes, layout
from oarlock.ir.dtypes import DType
from oarlock.ir.layout import Shape, Spec, Strides

# Views move no data. `widen` reads a 16-bit float as float32, and `strided` is for back ends that know the layout.
VIEWS = frozenset(("reshape", "permute", "broadcast", "slice", "widen", "stop_gradient", "strided"))
# Sources hold no memory: a kernel works out their elements as it goes.
SOURCES = frozenset(("constant", "scalar", "iota"))
COMPARISONS = frozenset(("eq", "ne", "lt", "le"))
BITWISE = frozenset(("and", "or", "xor", "not", "shift_left", "shift_right"))
REAL_FUNCTIONS = frozenset(
    "div sqrt exp log tanh erf sin cos tan asin acos atan sinh cosh asinh acosh atanh expm1 log1p log2 log10 erfc "
    "atan2 nextafter copysign fmod floor ceil trunc rint fma".split()
)
COMPLEX_PARTS = frozenset(("real", "imag", "conj", "complex"))
ELEMENTWISE = (
    frozenset("add sub mul neg abs maximum minimum floordiv mod pow where cast bitcast copy require philox".split())
    | COMPARISONS
    | BITWISE
    | REAL_FUNCTIONS
    | COMPLEX_PARTS
)

next_serial = itertools.count().__next__
_NUMBER_TYPES = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}
_DEFAULT_OF_KIND = (dtypes.bool_, dtypes.int64, dtypes.float32, dtypes.complex64)


class Value:
    """The result of one primitive. Arithmetic on Values builds a graph, broadcasting and promoting as Paddle does.

    Arithmetic on 16-bit floats gives float32. `==` compares identity, so use `eq` and `ne` for elements.
    A `weak` value came from a Python number and takes the type of the tensor that it meets.
    """

    __slots__ = ("prim", "inputs", "attrs", "shape", "dtype", "strides", "weak", "serial")

    def __init__(
        self,
        prim: str,
        inputs: tuple[Value, ...],
        attrs: tuple[Any, ...],
        shape: Shape,
        dtype: DType,
        strides: Strides,
        weak: bool = False,
    ) -> None:
        self.prim, self.inputs, self.attrs = prim, inputs, attrs
        self.shape, self.dtype, self.strides, self.weak = shape, dtype, strides, weak
        self.serial = next_serial()

    def with_inputs(self, inputs: tuple[Value, ...]) -> Value:
        """Return the same primitive on other inputs with the same specs."""
        return Value(self.prim, inputs, self.attrs, self.shape, self.dtype, self.strides, self.weak)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype, self.strides)

    @property
    def order(self) -> layout.Order:
        return layout.memory_order(self.strides)

    @property
    def order_to_keep(self) -> layout.Order:
        return layout.order_to_keep(self.shape, self.strides)

    def __repr__(self) -> str:
        return f"<{self.prim} {self.dtype.name}{list(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("a Value has no contents while its graph is being built. Use `where` instead of `if`.")

    def __add__(self, other: Operand) -> Value:
        return elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return elementwise("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return elementwise("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return elementwise("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return elementwise("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return elementwise("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return elementwise("div", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return elementwise("floordiv", self, other)

    def __mod__(self, other: Operand) -> Value:
        return elementwise("mod", self, other)

    def __pow__(self, exponent: Operand) -> Value:
        if not isinstance(exponent, int | float):
            return elementwise("pow", self, exponent)
        x = self.astype(dtypes.compute_type(result_type(self, exponent)))
        if exponent in (1, 2, 3, 4):
            return x if exponent == 1 else x ** (int(exponent) - 1) * x
        if x.dtype.is_inexact and exponent in (0.5, -0.5, -1, -2):
            return elementwise("sqrt", x) if exponent == 0.5 else 1 / x**-exponent
        return elementwise("pow", x, exponent)

    def __neg__(self) -> Value:
        return elementwise("neg", self)

    def __abs__(self) -> Value:
        return elementwise("abs", self)

    def __and__(self, other: Operand) -> Value:
        return elementwise("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return elementwise("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return elementwise("xor", self, other)

    def __invert__(self) -> Value:
        return elementwise("not", self)

    def __lt__(self, other: Operand) -> Value:
        return elementwise("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return elementwise("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return elementwise("lt", other, self)

    def __ge__(self, other: Operand) -> Value:
        return elementwise("le", other, self)

    def eq(self, other: Operand) -> Value:
        return elementwise("eq", self, other)

    def ne(self, other: Operand) -> Value:
        return elementwise("ne", self, other)

    def astype(self, dtype: DType) -> Value:
        if dtype is self.dtype and not self.weak:
            return self
        if self.prim == "widen" and self.inputs[0].dtype is dtype:
            return self.inputs[0]
        if self.dtype.is_half:
            return self._view("widen", (), self.shape, self.strides, dtypes.float32).astype(dtype)
        return pointwise("cast", (self,), (), dtype)

    def copy(self, order: Sequence[int] | None = None) -> Value:
        """Return the same elements, gapless in memory with axes in `order` (row-major by default)."""
        return Value("copy", (self,), (), self.shape, self.dtype, layout.dense_strides(self.shape, order))

    def laid_out_like(self, other: Value) -> Value:
        """Return this value in the layout of `other`, which has its shape."""
        strides = layout.dense_strides(self.shape, other.order)
        return self if self.strides == strides else self.copy(other.order)

    def detach(self) -> Value:
        return self._view("stop_gradient", (), self.shape, self.strides)

    def _view(self, prim: str, attrs: Any, shape: Shape, strides: Iterable[Any], dtype: DType | None = None) -> Value:
        return Value(prim, (self,), attrs, shape, dtype or self.dtype, layout.canonical(shape, strides), self.weak)

    def reshape(self, shape: Sequence[Any]) -> Value:
        """Return the elements in another shape. One size may be -1."""
        shape = asked = tuple(shape)
        if -1 in shape:
            known = -math.prod(shape)
            if known > 0 and shape.count(-1) == 1:
                shape = tuple(self.size // known if size == -1 else size for size in shape)
        if any(size < 0 for size in shape) or math.prod(shape) != self.size:
            raise ValueError(f"a tensor of shape {list(self.shape)} cannot take the shape {list(asked)}.")
        if _is_same(shape, self.shape):
            return self
        strides = layout.reshape_strides(self.shape, self.strides, shape)
        if strides is None:
            return self.copy()._view("reshape", (), shape, layout.dense_strides(shape))
        return self._view("reshape", (), shape, strides)

    def unsqueeze(self, *axes: int) -> Value:
        """Insert axes of size 1 so that they end up at the positions `axes`."""
        rank, sizes = self.ndim + len(axes), iter(self.shape)
        new = layout.normalize_axes(axes, rank)
        return self.reshape([1 if axis in new else next(sizes) for axis in range(rank)])

    def squeeze(self, *axes: int) -> Value:
        gone = layout.normalize_axes(axes, self.ndim)
        return self.reshape([size for axis, size in enumerate(self.shape) if axis not in gone])

    def permute(self, order: Sequence[int]) -> Value:
        order = tuple(layout.normalize_axis(axis, self.ndim) for axis in order)
        if sorted(order) != list(range(self.ndim)):
            raise ValueError(f"{list(order)} does not list each axis of a tensor of shape {list(self.shape)} once.")
        if order == tuple(range(self.ndim)):
            return self
        return self._view("permute", order, tuple(self.shape[a] for a in order), [self.strides[a] for a in order])

    def moveaxis(self, source: int, destination: int) -> Value:
        order = list(range(self.ndim))
        moved = order.pop(layout.normalize_axis(source, self.ndim))
        order.insert(layout.normalize_axis(destination, self.ndim), moved)
        return self.permute(order)

    def broadcast_to(self, shape: Sequence[Any]) -> Value:
        shape = tuple(shape)
        if _is_same(shape, self.shape):
            return self
        pairs = zip(reversed(self.shape), reversed(shape))
        if len(shape) < self.ndim or any(a != 1 and a != b for a, b in pairs) or any(size < 0 for size in shape):
            raise ValueError(f"a tensor of shape {list(self.shape)} cannot be broadcast to {list(shape)}.")
        return self._view("broadcast", (), shape, layout.broadcast_strides(self.strides, len(shape)))

    def narrow(self, axis: int, start: Any, length: Any, step: int = 1) -> Value:
        """Return `length` elements along `axis`, from `start` and `step` apart. The step may be negative."""
        axis = layout.normalize_axis(axis, self.ndim)
        size = self.shape[axis]
        if length < 0 or (length and not (0 <= start < size and 0 <= start + (length - 1) * step < size)):
            raise IndexError(f"{length} elements from position {start} do not fit in axis {axis}, of size {size}.")
        if step == 1 and _is_same((length,), (size,)):
            return self
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step
        return self._view("slice", (axis, start, step), tuple(shape), strides)

    def select(self, axis: int, index: Any) -> Value:
        return self.narrow(axis, index, 1).squeeze(axis)

    def sum(self, axes: Axes = None, keepdim: bool = False) -> Value:
        return reduce("add", self.astype(dtypes.int64) if self.dtype is dtypes.bool_ else self, axes, keepdim)

    def prod(self, axes: Axes = None, keepdim: bool = False) -> Value:
        return reduce("mul", self.astype(dtypes.int64) if self.dtype is dtypes.bool_ else self, axes, keepdim)

    def max(self, axes: Axes = None, keepdim: bool = False) -> Value:
        """Return the largest element. NaN wins; on bools this is `any`; of no elements it is the lowest value."""
        return reduce("maximum", self, axes, keepdim)

    def min(self, axes: Axes = None, keepdim: bool = False) -> Value:
        return reduce("minimum", self, axes, keepdim)

    def mean(self, axes: Axes = None, keepdim: bool = False) -> Value:
        count = math.prod(self.shape[axis] for axis in layout.normalize_axes(axes, self.ndim))
        return self.sum(axes, keepdim) / count


Operand = Any  # A Value, a Python number or a Dim.
Axes = int | Sequence[int] | None


def _is_same(a: Shape, b: Shape) -> bool:
    """Compare shapes without assuming that an unknown size matches a known one."""
    return len(a) == len(b) and all(x is y or dims.polynomial(x) == dims.polynomial(y) for x, y in zip(a, b))


def as_value(operand: Operand) -> Value:
    """Return a Value as it is, and a Python number as a weak constant."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, int | dims.Dim) and not isinstance(operand, bool):
        # Integers are mostly sizes, so kernels take them as arguments and serve every size.
        return Value("constant", (), (operand,), (), dtypes.int64, (), True)
    if hasattr(operand, "item"):
        return as_value(operand.item())
    if type(operand) not in _NUMBER_TYPES:
        raise TypeError(f"expected a tensor or a number, not {type(operand).__name__}.")
    return Value("constant", (), (operand, repr(operand)), (), _NUMBER_TYPES[type(operand)], (), True)


def placeholder(spec: Spec | type) -> Value:
    """Return a graph input: an array with `spec`, or a Python number of that type given at run time."""
    if isinstance(spec, Spec):
        return Value("input", (), (), *spec)
    return Value("scalar", (), (), (), _NUMBER_TYPES[spec], (), True)


def result_type(*operands: Operand) -> DType:
    """Return the type of a mixed operation. Within one kind, arrays outrank 0-D tensors, which outrank numbers."""
    values = [as_value(operand) for operand in operands]
    kind = max(value.dtype.kind for value in values)
    ranked = [value for value in values if not value.weak and value.dtype.kind >= min(kind, dtypes.FLOATING)]
    ranked = [value for value in ranked if value.shape] or ranked
    if not ranked:
        if all(value.weak for value in values):
            return next(value.dtype for value in values if value.dtype.kind == kind)
        return _DEFAULT_OF_KIND[kind]
    dtype = ranked[0].dtype
    for value in ranked:
        dtype = dtypes.promote(dtype, value.dtype)
    return dtype if dtype.kind == kind else dtypes.promote(dtype, _DEFAULT_OF_KIND[kind])


def pointwise(prim: str, inputs: tuple[Value, ...], attrs: Any, dtype: DType, weak: bool = False) -> Value:
    """Return an elementwise node on inputs that already have the right types."""
    shape = layout.broadcast_shapes(*[value.shape for value in inputs])
    return Value(prim, inputs, attrs, shape, dtype, layout.dense_strides(shape, _result_order(shape, inputs)), weak)


def _result_order(shape: Shape, inputs: tuple[Value, ...]) -> layout.Order | None:
    """Follow the first operand that has an element for each position, unless another is a channels-last image."""
    if len(shape) < 2:
        return None
    whole = [x for x in inputs if x.shape == shape and not layout.is_expanded(shape, x.strides)]
    for value in whole:
        if len(shape) > 3 and value.strides[1] == 1:
            return value.order
    return whole[0].order if whole else None


def elementwise(prim: str, *operands: Operand) -> Value:
    """Apply an elementwise primitive to operands of any types, promoting them first."""
    values = [as_value(operand) for operand in operands]
    dtype = dtypes.compute_type(result_type(*values))
    weak = all(value.weak for value in values)
    if prim in REAL_FUNCTIONS and not dtype.is_inexact:
        dtype = dtypes.float64 if weak else dtypes.float32
    if prim in BITWISE and dtype.is_inexact:
        raise TypeError(f"a bitwise operation needs integers or bools, not {dtype.name}.")
    if prim in COMPARISONS and dtype.is_integer and any(value.weak for value in values):
        dtype = dtypes.int64  # A number that the tensor's type cannot hold must not wrap round.
    if dtype is dtypes.bool_ and prim not in COMPARISONS | BITWISE:
        if prim not in _ON_BOOLS:
            raise TypeError("this operation does not take bool tensors. Cast them to a number type first.")
        prim = _ON_BOOLS[prim]
    result = dtypes.bool_ if prim in COMPARISONS else dtypes.real_type(dtype) if prim == "abs" else dtype
    return pointwise(prim, tuple(value.astype(dtype) for value in values), (), result, weak)


_ON_BOOLS = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and", "sub": "xor", "abs": "copy"}


def reduce(combine: str, x: Value, axes: Axes, keepdim: bool) -> Value:
    """Fold `axes` with an elementwise primitive.

    The loops are chosen here, once, from what the operator itself can see. Fusion must keep them, which is why a
    sum has the same bits wherever it runs.
    """
    axes = layout.normalize_axes(axes, x.ndim)
    result = x = x.astype(dtypes.compute_type(x.dtype))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if shape != x.shape:
        strides = layout.dense_strides(shape, x.order)
        loops = layout.merge_axes(x.shape, x.order, [strides, *_accesses_under(x)])
        result = Value("reduce", (x,), (combine, axes, loops), shape, x.dtype, strides)
    return result if keepdim else result.squeeze(*axes)


def _accesses_under(x: Value) -> list[Strides]:
    """Return the strides of every read that a loop over `x` would make, were it to compute `x` as it went."""
    found, seen, pending = [x.strides], {x}, [x]
    while pending:
        value = pending.pop()
        if value.shape == x.shape and (value.prim in ELEMENTWISE or value.prim in ("gather", "widen")):
            pending += [operand for operand in value.inputs if operand not in seen]
            seen.update(value.inputs)
        else:
            found.append(layout.broadcast_strides(value.strides[-x.ndim :], x.ndim))
    return found
