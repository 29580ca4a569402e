"""The functions that operator bodies are written with. Each builds primitives and returns a `Value`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.ir import dtypes, layout
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Graph
from oarlock.ir.layout import Order, Shape
from oarlock.ir.value import SOURCES, VIEWS, Operand, Value, as_value, elementwise, placeholder, pointwise, result_type


def _function(prim: str) -> Callable[..., Value]:
    return lambda *operands: elementwise(prim, *operands)


sqrt, exp, log, tanh, erf, erfc = map(_function, ("sqrt", "exp", "log", "tanh", "erf", "erfc"))
sin, cos, tan, asin, acos, atan, atan2 = map(_function, ("sin", "cos", "tan", "asin", "acos", "atan", "atan2"))
sinh, cosh, asinh, acosh, atanh = map(_function, ("sinh", "cosh", "asinh", "acosh", "atanh"))
expm1, log1p, log2, log10 = map(_function, ("expm1", "log1p", "log2", "log10"))
floor, ceil, trunc, rint = map(_function, ("floor", "ceil", "trunc", "rint"))
nextafter, copysign, fmod, power = map(_function, ("nextafter", "copysign", "fmod", "pow"))
# Both let NaN win. `fma(a, b, c)` is a * b + c, rounded once where the CPU can.
maximum, minimum, fma = map(_function, ("maximum", "minimum", "fma"))
shift_left, shift_right = map(_function, ("shift_left", "shift_right"))


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def clip(x: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    a, b = as_value(a), as_value(b)
    dtype = dtypes.compute_type(result_type(a, b))
    if a.weak and b.weak and dtype is dtypes.float64:
        dtype = dtypes.float32
    return pointwise("where", (condition.astype(dtypes.bool_), a.astype(dtype), b.astype(dtype)), (), dtype)


def bitcast(x: Value, dtype: DType) -> Value:
    """Read the bits of `x` as another type of the same width."""
    if x.dtype.itemsize != dtype.itemsize or dtypes.bool_ in (x.dtype, dtype):
        raise TypeError(f"the bits of {x.dtype.name} cannot be read as {dtype.name}.")
    return pointwise("bitcast", (x,), (), dtype)


def real(x: Value) -> Value:
    return pointwise("real", (x,), (), dtypes.real_type(x.dtype)) if x.dtype.is_complex else x


def imag(x: Value) -> Value:
    return pointwise("imag", (x,), (), dtypes.real_type(x.dtype)) if x.dtype.is_complex else full(x.shape, 0, x.dtype)


def conj(x: Value) -> Value:
    return pointwise("conj", (x,), (), x.dtype) if x.dtype.is_complex else x


def complex_from(re: Value, im: Value) -> Value:
    dtype = dtypes.promote(result_type(re, im), dtypes.complex64)
    return pointwise("complex", (re.astype(dtypes.real_type(dtype)), im.astype(dtypes.real_type(dtype))), (), dtype)


def full(shape: Sequence[Any], fill: Operand, dtype: DType) -> Value:
    """Return one element repeated. It takes no memory until it is copied."""
    return as_value(fill).astype(dtype).broadcast_to(shape)


def iota(length: Any, axis: int = 0, rank: int = 1) -> Value:
    """Return 0, 1, ... as int64 along `axis`, with size 1 on the other `rank - 1` axes."""
    counter = Value("iota", (), (), (length,), dtypes.int64, layout.dense_strides((length,)))
    return counter.reshape([length if other == axis % rank else 1 for other in range(rank)])


def random_bits(key: Value, shape: Sequence[Any], order: Order | None = None) -> Value:
    """Return int32s that depend only on the integer `key` and on their row-major position."""
    counter = iota(math.prod(shape)).reshape(shape)
    inputs = counter, key.astype(dtypes.int64)
    return Value("philox", inputs, (), tuple(shape), dtypes.int32, layout.dense_strides(shape, order))


def random_uniform(key: Value, shape: Sequence[Any], dtype: DType, order: Order | None = None) -> Value:
    """Return numbers in [0, 1): with 53 random bits for float64, and otherwise 24 in a float32."""
    high = random_bits(key, shape, order) & 0xFFFFFF
    if dtype is not dtypes.float64:
        return high.astype(dtypes.float32) * 2.0**-24
    low = random_bits(~key, shape, order) & 0x1FFFFFFF
    return high.astype(dtype) * 2.0**-24 + low.astype(dtype) * 2.0**-53


class Failure(NamedTuple):
    """What to raise when a check on data fails. `message` is formatted with `value` and the `details`."""

    error: type[Exception]
    message: str
    details: tuple[Any, ...] = ()


def require(x: Value, holds: Value, error: type[Exception], message: str, *details: Any) -> Value:
    """Return the integers `x`, and make the run raise `error` if `holds` is false anywhere."""
    return pointwise("require", (x, holds), (Failure(error, message, details),), x.dtype)


def checked_index(index: Value, size: Any, what: str = "index", negatives: bool = True) -> Value:
    """Return `index` as int64 counted from the front, raising IndexError at run time if it is out of range."""
    if not index.dtype.is_integer:
        raise TypeError(f"the {what} must hold integers, not {index.dtype.name}.")
    index = index.astype(dtypes.int64)
    holds = (index >= (-size if negatives else 0)) & (index < size)
    index = require(index, holds, IndexError, what + " {value} is out of range for size {0}.", size)
    return where(index < 0, index + size, index) if negatives else index


def _align(source: Value, indices: Sequence[Value], shape: Shape) -> tuple[Value, tuple[Value, ...]]:
    count = len(indices)
    if 0 in source.shape[:count] and 0 not in shape:
        raise IndexError("an axis of size 0 cannot be indexed.")
    ones = (1,) * (len(shape) + count - source.ndim)
    aligned = source.reshape(source.shape[:count] + ones + source.shape[count:])
    return aligned, tuple(index.astype(dtypes.int64) for index in indices)


def gather(source: Value, *indices: Value) -> Value:
    """Return `source[indices[0][s], ..., indices[k-1][s], *s]` at each position `s`.

    The first k axes of `source` are indexed; its other axes and the indices broadcast together to give the result's
    shape. Indices are clamped into range, so pass those from users through `checked_index`.
    """
    count = len(indices)
    shape = layout.broadcast_shapes(source.shape[count:], *[index.shape for index in indices])
    source, indices = _align(source, indices, shape)
    # An axis that an index walks sits in memory where the indexed axis did.
    weights = list(source.strides[count:])
    for index, stride in zip(indices, source.strides):
        for axis, size in enumerate(index.shape, len(shape) - index.ndim):
            if size != 1 and not weights[axis]:
                weights[axis] = stride
    strides = layout.dense_strides(shape, layout.memory_order(tuple(weights)))
    return Value("gather", (source, *indices), (), shape, source.dtype, strides)


def scatter(base: Value, updates: Value, *indices: Value, combine: str = "add", order: Order | None = None) -> Value:
    """Return `base` with `updates` combined in at the places that `gather(base, *indices)` reads.

    `combine` is "set", "add", "mul", "maximum" or "minimum". Updates to one place apply in row-major order.
    """
    count = len(indices)
    shape = layout.broadcast_shapes(base.shape[count:], updates.shape, *[index.shape for index in indices])
    dtype = base.dtype if combine == "set" else dtypes.compute_type(base.dtype)
    target, indices = _align(base.astype(dtype), indices, shape)
    order = base.order_to_keep if order is None else order
    strides = layout.reshape_strides(base.shape, layout.dense_strides(base.shape, order), target.shape)
    assert strides is not None
    inputs = target, updates.astype(dtype).broadcast_to(shape), *indices
    return Value("scatter", inputs, (combine,), target.shape, dtype, strides).reshape(base.shape)


# Where a piece goes: a start and a step on each axis.
Region = tuple[tuple[Any, int], ...]


def region_of(x: Value, region: Region, shape: Shape) -> Value:
    for axis, (start, step) in enumerate(region):
        x = x.narrow(axis, start, shape[axis], step)
    return x


def assemble(shape: Shape, pieces: Sequence[tuple[Value, Region]], order: Order | None = None) -> Value:
    """Return an array made of pieces of one dtype that do not overlap and together fill it."""
    values, regions = zip(*pieces)
    return Value("assemble", values, regions, tuple(shape), values[0].dtype, layout.dense_strides(shape, order))


def place(base: Value, piece: Value, region: Region, order: Order | None = None) -> Value:
    """Return `base` with `region` overwritten by `piece`, which has the same rank."""
    region_of(base, region, piece.shape)
    order = base.order_to_keep if order is None else order
    strides = layout.dense_strides(base.shape, order)
    return Value("place", (base, piece.astype(base.dtype)), (region,), base.shape, base.dtype, strides)


def concat(pieces: Sequence[Value], axis: int) -> Value:
    first, dtype = pieces[0], result_type(*pieces)
    if not first.ndim:
        raise ValueError("0-D tensors have no axis to join along. Use stack.")
    axis = layout.normalize_axis(axis, first.ndim)
    placed, end = [], 0
    for piece in pieces:
        if piece.ndim != first.ndim or any(piece.shape[a] != first.shape[a] for a in range(first.ndim) if a != axis):
            raise ValueError(f"the shapes {list(first.shape)} and {list(piece.shape)} differ outside axis {axis}.")
        placed.append((piece.astype(dtype), tuple((end if a == axis else 0, 1) for a in range(first.ndim))))
        end += piece.shape[axis]
    shape = (*first.shape[:axis], end, *first.shape[axis + 1 :])
    image = any(
        piece.ndim > 3 and piece.strides[1] == 1 and piece.size != piece.shape[0] * piece.shape[1] for piece in pieces
    )
    return assemble(shape, placed, layout.channels_last(first.ndim) if image else None)


def pad(x: Value, widths: Sequence[tuple[Any, Any]], fill: Operand = 0, order: Order | None = None) -> Value:
    """Add `(before, after)` elements on each axis. A negative width crops."""
    for axis, (before, after) in enumerate(widths):
        x = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if not any(before or after for before, after in widths):
        return x
    shape = tuple(before + size + after for size, (before, after) in zip(x.shape, widths))
    if order is None:
        image = x.ndim > 3 and x.strides[1] == 1
        order = layout.channels_last(x.ndim) if image else tuple(range(x.ndim))
    pieces = [(x, tuple((before, 1) for before, _ in widths))]
    extent, corner = list(shape), [0] * x.ndim
    for axis in order:
        before, after = widths[axis]
        for start, length in ((0, before), (before + x.shape[axis], after)):
            if length:
                extent[axis], corner[axis] = length, start
                pieces.append((full(extent, fill, x.dtype), tuple((at, 1) for at in corner)))
        extent[axis], corner[axis] = x.shape[axis], before
    return assemble(shape, pieces, order)


def product_operands(a: Value, b: Value) -> tuple[Value, Value]:
    dtype = dtypes.compute_type(result_type(a, b))
    return a.astype(dtype), b.astype(dtype)


def contract(a: Value, b: Value, axes: Sequence[int], order: Order | None = None) -> Value:
    """Return `(a * b).sum(axes, keepdim=True)` without forming the product. Every matrix product is one of these."""
    a, b = product_operands(a, b)
    joint = layout.broadcast_shapes(a.shape, b.shape)
    a, b = (x.reshape((1,) * (len(joint) - x.ndim) + x.shape) for x in (a, b))
    axes = layout.normalize_axes(axes, len(joint))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(joint))
    return Value("contract", (a, b), (axes,), shape, a.dtype, layout.dense_strides(shape, order))


def require_inner_sizes(left: Any, right: Any, a: Shape, b: Shape) -> None:
    if left != right:
        raise ValueError(
            f"the shapes {list(a)} and {list(b)} cannot be multiplied, "
            f"because the inner sizes ({left} and {right}) differ."
        )


def matmul(a: Value, b: Value) -> Value:
    """Multiply the last two axes of operands that have at least two, broadcasting the others."""
    require_inner_sizes(a.shape[-1], b.shape[-2], a.shape, b.shape)
    return contract(a.unsqueeze(-1), b.unsqueeze(-3), [-2]).squeeze(-2)


class Window(NamedTuple):
    """How a filter moves over the spatial axes. Padding is `(before, after)` for each."""

    stride: tuple[int, ...]
    padding: tuple[tuple[Any, Any], ...]
    dilation: tuple[int, ...]
    groups: int = 1

    def output_sizes(self, sizes: Shape, taps: Shape) -> Shape:
        spans = [dilation * (count - 1) + 1 for dilation, count in zip(self.dilation, taps)]
        padded = [before + size + after for size, (before, after) in zip(sizes, self.padding)]
        if any(span > size for span, size in zip(spans, padded)):
            raise ValueError(f"the filter spans {spans}, which is more than the padded input's {padded}.")
        return tuple((size - span) // stride + 1 for size, span, stride in zip(padded, spans, self.stride))


def conv(x: Value, weight: Value, window: Window) -> Value:
    """Correlate `x` [batch, channels, *sizes] with `weight` [outputs, channels / groups, *taps]."""
    if x.ndim != weight.ndim or x.ndim != len(window.stride) + 2:
        rank = len(window.stride) + 2
        raise ValueError(f"x {list(x.shape)} and the weight {list(weight.shape)} must both have {rank} dimensions.")
    if min(*window.stride, *window.dilation, window.groups) < 1 or 0 in weight.shape[2:]:
        raise ValueError("strides, dilations, groups and filter sizes must be at least 1.")
    if x.shape[1] != weight.shape[1] * window.groups or weight.shape[0] % window.groups:
        raise ValueError(
            f"x has shape {list(x.shape)}, so {x.shape[1]} channels, but a weight of shape {list(weight.shape)} "
            f"in {window.groups} group(s) takes {weight.shape[1] * window.groups}."
        )
    x, weight = product_operands(x, weight)
    shape = (x.shape[0], weight.shape[0], *window.output_sizes(x.shape[2:], weight.shape[2:]))
    return Value(
        "conv", (x, weight), (window,), shape, x.dtype, layout.dense_strides(shape, layout.channels_last(x.ndim))
    )


def conv_input_grad(dy: Value, weight: Value, sizes: Shape, window: Window) -> Value:
    """Return the gradient of `conv` for an input with spatial `sizes`. This is also the transposed convolution."""
    if dy.shape[1:] != (weight.shape[0], *window.output_sizes(sizes, weight.shape[2:])):
        raise ValueError(f"x {list(dy.shape)} and the weight {list(weight.shape)} cannot give the size {list(sizes)}.")
    dy, weight = product_operands(dy, weight)
    shape = (dy.shape[0], weight.shape[1] * window.groups, *sizes)
    strides = layout.dense_strides(shape, layout.channels_last(dy.ndim))
    return Value("conv_input_grad", (dy, weight), (window,), shape, dy.dtype, strides)


def conv_weight_grad(x: Value, dy: Value, taps: Shape, window: Window) -> Value:
    x, dy = product_operands(x, dy)
    shape = (dy.shape[1], x.shape[1] // window.groups, *taps)
    strides = layout.dense_strides(shape, layout.filter_order(x.ndim))
    return Value("conv_weight_grad", (x, dy), (window,), shape, x.dtype, strides)


def scan(
    step: Callable[..., Sequence[Value]],
    state: Sequence[Value],
    sequences: Sequence[Value],
    constants: Sequence[Value] = (),
    reverse: bool = False,
) -> list[Value]:
    """Loop over the first axis of `sequences`, calling `step(*state, *rows, *constants)` for the next state and extras.

    Each result is stacked by time. A state's stack also holds its initial value: first, or last when `reverse` is set.
    The loop has no derived gradient, so an operator that uses it writes its own.
    """
    length = sequences[0].shape[0]
    state, sequences, constants = ([concrete(x) for x in xs] for xs in (state, sequences, constants))
    specs = [layout.dense_spec(x.shape, x.dtype) for x in state]
    specs += [layout.Spec(x.shape[1:], x.dtype, x.strides[1:]) for x in sequences] + [x.spec for x in constants]
    inputs = [placeholder(spec) for spec in specs]
    outputs: list[Value] = []
    for y in step(*inputs):
        is_new = y.prim in ("assemble", "contract") and y not in outputs
        outputs.append(y if is_new and y.strides == layout.dense_strides(y.shape) else y.copy())
    assert [x.spec for x in outputs[: len(state)]] == specs[: len(state)], "a step must keep its state's specs"
    attrs = Graph(inputs, outputs), length, len(state), len(sequences), reverse
    loop = Value("scan", (*state, *sequences, *constants), attrs, (), outputs[0].dtype, ())
    shapes = [(length + (index < len(state)), *x.shape) for index, x in enumerate(outputs)]
    return [
        Value("result", (loop,), (index,), shape, x.dtype, layout.dense_strides(shape))
        for index, (shape, x) in enumerate(zip(shapes, outputs))
    ]


def _is_virtual(x: Value) -> bool:
    """Tell whether memory does not hold the elements of `x` in its own dtype."""
    while x.prim in VIEWS and x.prim != "widen":
        x = x.inputs[0]
    return x.prim == "widen" or x.prim in SOURCES


def concrete(x: Value) -> Value:
    """Return `x`, copied if no array in memory could stand for it."""
    return x.copy(x.order_to_keep) if _is_virtual(x) else x
