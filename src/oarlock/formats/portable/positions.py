"""The operators whose positions and sizes may be found at run time. For those, their bodies give only a shape."""

from __future__ import annotations

from typing import Any

from oarlock.capture import nest
from oarlock.formats.portable.operators import loose_node as node
from oarlock.formats.portable.operators import rule
from oarlock.formats.portable.scope import Unsupported
from oarlock.ir import dims, prims
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import DType
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops import indexing
from oarlock.ops.attributes import integer, integers, one_axis, single

_FARTHEST = 2**62


def _is_open(*sizes: Any) -> bool:
    return any(isinstance(size, Dim) for size in nest.leaves(sizes))


@rule("reshape")
def _reshape(y: Spec, x: Value, *, shape: Any) -> Value | None:
    return node("Reshape", [x], y.shape, integers(shape)) if _is_open(x.shape, shape) else None


def _indexed(x: Value, key: Any, shape: Any) -> Value:
    """Return `x[key]`, which is declared to have `shape`. So are the steps on the way, whose shapes nothing reads."""
    spare = x.ndim - sum(item is not None and not isinstance(item, str) for item in key)
    items = [part for item in key for part in ([indexing.WHOLE] * spare if isinstance(item, str) else [item])]
    if added := [axis for axis, item in enumerate(items) if item is None]:
        x = node("Unsqueeze", [x], shape, added)
    for axis, item in enumerate(items):
        if isinstance(item, int | Dim):
            x = node("Gather", [x], shape, [item], axis=axis)
        elif item is not None and any(part is not None for part in item):
            start, stop, step = (None if part is None else integer(part) for part in item)
            first, last = (-1, -_FARTHEST) if isinstance(step, int) and step < 0 else (0, _FARTHEST)
            bounds = [first if start is None else start], [last if stop is None else stop]
            x = node("Slice", [x], shape, *bounds, [axis], [1 if step is None else step])
    gone = [axis for axis, item in enumerate(items) if isinstance(item, int | Dim)]
    return node("Squeeze", [x], shape, gone) if gone else x


@rule("getitem")
def _getitem(y: Spec, x: Value, *, key: Any) -> Value | None:
    return _indexed(x, key, y.shape) if _is_open(x.shape, key) else None


@rule("slice")
def _slice(y: Spec, x: Value, *, axes: Any, starts: Any, ends: Any, steps: Any = None) -> Value | None:
    return _getitem(y, x, key=indexing._slices_key(x.ndim, axes, starts, ends, steps))


@rule("narrow")
def _narrow(y: Spec, x: Value, *, axis: Any, start: Any, length: Any) -> Value | None:
    before = (indexing.WHOLE,) * one_axis(axis, x.ndim)
    if not _is_open(start, length):
        return None
    return _indexed(_indexed(x, (*before, (start, None, None)), x.shape), (*before, (None, length, None)), y.shape)


@rule("crop")
def _crop(y: Spec, x: Value, *, shape: Any, offsets: Any) -> Value | None:
    if not _is_open(x.shape, shape, offsets):
        return None
    starts = (0,) * x.ndim if offsets is None else integers(offsets)
    return _indexed(x, [(start, start + size, None) for start, size in zip(starts, y.shape)], y.shape)


@rule("resize_axes")
def _resize_axes(y: Spec, x: Value, *, axes: Any, sizes: Any) -> Value | None:
    if not _is_open([(x.shape[axis], y.shape[axis]) for axis in axes]):
        return None
    more = [dims.larger(new - old, 0) for old, new in zip(x.shape, y.shape)]
    padded = node("Pad", [x], y.shape, [0] * x.ndim + more)
    return _indexed(padded, [(None, size, None) for size in y.shape], y.shape)


@rule("setitem")
def _setitem(y: Spec, x: Value, value: Value, *, key: Any) -> Value | None:
    if not _is_open(x.shape, value.shape, key):
        return None
    positions = _indexed(prims.iota(x.size).reshape(x.shape), key, x.shape)
    updates = node("Expand", [value.astype(x.dtype), node("Shape", [positions], x.shape)], x.shape)
    flat = [node("Reshape", [part], x.shape, [-1]) for part in (x, positions, updates)]
    return node("Reshape", [node("ScatterElements", flat, x.shape)], x.shape, x.shape)


@rule("slice_scatter")
def _slice_scatter(y: Spec, x: Value, value: Value, *, axes: Any, starts: Any, ends: Any, steps: Any) -> Value | None:
    return _setitem(y, x, value, key=indexing._slices_key(x.ndim, axes, starts, ends, steps))


@rule("split")
def _split(y: Spec, x: Value, *, sections: Any, axis: Any) -> list[Value]:
    axis = one_axis(axis, x.ndim)
    if isinstance(sections, tuple):
        rest = x.shape[axis] - sum(integers(sections)) - 1
        lengths = [rest if isinstance(length, int) and length < 0 else length for length in integers(sections)]
    else:
        lengths = [x.shape[axis] // integer(sections)] * integer(sections)
    starts = [sum(lengths[:at]) for at in range(len(lengths))]
    return [node("Slice", [x], x.shape, [start], [start + length], [axis]) for start, length in zip(starts, lengths)]


@rule("arange")
def _arange(y: Spec, start: Value, step: Value, *, bounds: Any, dtype: DType) -> Value | None:
    numbers = tuple(map(single, bounds))
    if not _is_open(numbers):
        return None
    if any(isinstance(number, float) and not number.is_integer() for number in numbers):
        raise Unsupported("it counts in fractions up to a size that is unknown")
    first, end, stride = integers(numbers)
    counter = prims.iota(dims.larger(-((first - end) // stride), 0))
    return (counter * step.reshape(()) + start.reshape(())).astype(dtype)
