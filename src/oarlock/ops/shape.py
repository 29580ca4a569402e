"""Operators that rearrange elements without calculating."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core import mutation
from oarlock.core.host import host_operator
from oarlock.core.operator import Link, Operator, freeze, operator
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ir import dims, dtypes, layout, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.value import Value, result_type
from oarlock.ops.attributes import integer, integers, one_axis, sizes
from oarlock.ops.indexing import WHOLE, getitem


@operator(view=True)
def reshape(x: Value, *, shape: Any) -> Value:
    """A size of 0 copies the one at that position, unless `x` is empty and the shape is right as it stands."""
    shape = integers(shape)
    if 0 in shape and (x.size or -1 in shape):
        shape = [x.shape[axis] if size == 0 and axis < x.ndim else size for axis, size in enumerate(shape)]
    if -1 in shape and any(isinstance(size, dims.Dim) for size in (*shape, *x.shape)):
        return _stand_in(x, [x.size // -math.prod(shape) or dims.symbol("rest") if s == -1 else s for s in shape])
    return x.reshape(shape)


def _stand_in(x: Value, shape: Sequence[Any]) -> Value:
    """Return a value of a shape that is not fully known yet. The body is traced again once it is."""
    if dims.polynomial(math.prod(shape)) == dims.polynomial(x.size):
        return x.reshape(shape)
    return x.sum().astype(x.dtype).broadcast_to(shape).copy()


@operator(view=True)
def flatten(x: Value, *, start: Any, stop: Any) -> Value:
    start, stop = one_axis(start, x.ndim), one_axis(stop, x.ndim) + 1
    if start >= stop:
        raise ValueError(f"the first axis ({start}) comes after the last ({stop - 1}).")
    return x.reshape((*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


@operator(view=True)
def unflatten(x: Value, *, axis: Any, shape: Any) -> Value:
    axis = one_axis(axis, x.ndim)
    return x.reshape((*x.shape[:axis], *integers(shape), *x.shape[axis + 1 :]))


@operator(view=True)
def squeeze(x: Value, *, axis: Any) -> Value:
    named = range(x.ndim) if axis is None or axis == () else {one_axis(one, x.ndim) for one in integers(axis)}
    return x.reshape([size for at, size in enumerate(x.shape) if at not in named or size != 1])


@operator(view=True)
def unsqueeze(x: Value, *, axis: Any) -> Value:
    for one in integers(axis):
        x = x.unsqueeze(one)
    return x


@operator(view=True)
def transpose(x: Value, *, perm: Any) -> Value:
    return x.permute(integers(perm))


@operator(view=True)
def as_strided(x: Value, *, shape: Any, strides: Any, offset: Any) -> Value:
    """Strides and the offset count elements of `x` in row-major order."""
    shape, strides, offset = sizes(shape), integers(strides), integer(offset)
    if len(shape) != len(strides):
        raise ValueError(f"the shape {list(shape)} and the strides {list(strides)} differ in length.")
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
    lowest, highest = (offset + sum(bound(reach, 0) for reach in reaches) for bound in (min, max))
    if 0 not in shape and not 0 <= lowest <= highest < x.size:
        raise ValueError(f"the view reads elements {lowest} to {highest} of a tensor that has {x.size}.")
    position = prims.full((), offset, dtypes.int64)
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        position = position + prims.iota(size, axis, len(shape)) * stride
    return prims.gather(x.reshape([x.size]), position)


@operator(view=True)
def sliding_windows(x: Value, *, axis: Any, size: Any, step: Any) -> Value:
    """Count the windows along `axis`, and put their elements on a new last axis."""
    axis, size, step = one_axis(axis, x.ndim), integer(size), integer(step)
    if not x.ndim or step < 1 or not 0 <= size <= x.shape[axis]:
        raise ValueError(f"axis {axis} of the shape {list(x.shape)} has no windows of size {size}, {step} apart.")
    starts = prims.iota((x.shape[axis] - size) // step + 1, axis, x.ndim + 1) * step
    return prims.gather(x.moveaxis(axis, 0).unsqueeze(axis + 1, -1), starts + prims.iota(size))


@operator
def meshgrid(*xs: Value) -> list[Value]:
    if any(x.ndim > 1 for x in xs):
        raise ValueError(f"each tensor must have at most one dimension, but the shapes are {[x.shape for x in xs]}.")
    shape = [x.size for x in xs]
    return [x.reshape([x.size, *[1] * (len(xs) - at - 1)]).broadcast_to(shape) for at, x in enumerate(xs)]


@operator
def expand(x: Value, *, shape: Any) -> Value:
    """A size of -1 keeps the one that `x` has."""
    shape = integers(shape)
    own = (-1,) * (len(shape) - x.ndim) + x.shape
    return x.broadcast_to([old if new == -1 else new for new, old in zip(shape, own)])


@operator(narrow=False)
def expand_as(x: Value, other: Value) -> Value:
    return x.broadcast_to(other.shape)


@operator(narrow=False)
def broadcast_tensors(*xs: Value) -> list[Value]:
    shape = layout.broadcast_shapes(*[x.shape for x in xs])
    return [x.broadcast_to(shape) for x in xs]


@operator
def tile(x: Value, *, times: Any) -> Value:
    times = sizes(times)
    rank = max(x.ndim, len(times))
    times, shape = (1,) * (rank - len(times)) + times, (1,) * (rank - x.ndim) + x.shape
    spread = x.reshape([n for size in shape for n in (1, size)])
    spread = spread.broadcast_to([n for pair in zip(times, shape) for n in pair])
    return spread.reshape([count * size for count, size in zip(times, shape)])


@operator
def repeat_interleave(x: Value, *, times: Any, axis: Any) -> Value:
    axis, (times,) = one_axis(axis, x.ndim), sizes(times)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    spread = x.unsqueeze(axis + 1).broadcast_to((*before, x.shape[axis], times, *after))
    return spread.reshape((*before, x.shape[axis] * times, *after))


@operator
def flip(x: Value, *, axis: Any) -> Value:
    for one in layout.normalize_axes(integers(axis), x.ndim):
        x = x.narrow(one, x.shape[one] - 1, x.shape[one], -1)
    return x


@operator
def roll(x: Value, *, shifts: Any, axis: Any) -> Value:
    shifts = integers(shifts)
    if axis is None or axis == ():
        return roll(x.reshape([x.size]), shifts=shifts, axis=0).reshape(x.shape)
    if len(shifts) != len(integers(axis)):
        raise ValueError(f"there are {len(shifts)} shifts for {len(integers(axis))} axes.")
    for shift, one in zip(shifts, integers(axis)):
        one = one_axis(one, x.ndim)
        if x.ndim and x.size and (cut := -shift % x.shape[one]):
            x = prims.concat([x.narrow(one, cut, x.shape[one] - cut), x.narrow(one, 0, cut)], one)
    return x


@roll.gradient
def _roll_gradient(dy: Value, y: Value, x: Value, *, shifts: Any, axis: Any) -> Value:
    return roll(dy, shifts=tuple(-shift for shift in integers(shifts)), axis=axis)


@operator
def concat(*xs: Value, axis: Any) -> Value:
    # As in Paddle, an empty tensor of any shape can be the start of a growing one.
    pieces = [x for x in xs if x.size] or list(xs)
    return prims.concat(pieces, integer(axis)).astype(result_type(*xs))


@concat.gradient
def _concat_gradient(dy: Value, y: Value, *xs: Value, axis: Any) -> list[Value]:
    axis, start, pieces = one_axis(axis, y.ndim), 0, []
    for x in xs:
        pieces.append(dy.narrow(axis, start, x.shape[axis]) if x.size else prims.full(x.shape, 0, dy.dtype))
        start += x.shape[axis] if x.size else 0
    return pieces


@operator
def stack(*xs: Value, axis: Any) -> Value:
    for x in xs:
        if x.shape != xs[0].shape:
            raise ValueError(f"the shapes {list(xs[0].shape)} and {list(x.shape)} differ.")
    return prims.concat([x.unsqueeze(integer(axis)) for x in xs], integer(axis))


@operator
def split(x: Value, *, sections: Any, axis: Any) -> list[Value]:
    """`sections` is a number of equal parts, or their sizes, of which one may be -1."""
    if not x.ndim:
        raise ValueError("a 0-D tensor has no axis to split.")
    axis = one_axis(axis, x.ndim)
    size = x.shape[axis]
    if isinstance(sections, tuple):
        lengths = [size - sum(integers(sections)) - 1 if length == -1 else length for length in integers(sections)]
    elif integer(sections) > 0:
        lengths = [size // integer(sections)] * integer(sections)
    else:
        raise ValueError(f"the number of parts must be at least 1, not {sections}.")
    if any(isinstance(length, dims.Dim) for length in (size, *lengths)):
        return [_stand_in(x, (*x.shape[:axis], abs(length), *x.shape[axis + 1 :])) for length in lengths]
    if sum(lengths) != size or min(lengths) < 0:
        parts = f"parts of sizes {list(sections)}" if isinstance(sections, tuple) else f"{sections} equal parts"
        raise ValueError(f"axis {axis} of a tensor of shape {list(x.shape)} cannot be split into {parts}.")
    return [x.narrow(axis, sum(lengths[:at]), length) for at, length in enumerate(lengths)]


def _or_zeros(dys: Sequence[Value | None], ys: Sequence[Value]) -> list[Value]:
    return [prims.full(y.shape, 0, y.dtype) if dy is None else dy for dy, y in zip(dys, ys)]


@split.gradient
def _split_gradient(dys: Sequence[Value | None], ys: Sequence[Value], x: Value, *, sections: Any, axis: Any) -> Value:
    return prims.concat(_or_zeros(dys, ys), integer(axis))


class _Unbind(Operator):
    """Its outputs are views. They come from one operator so that their gradients are stacked, and not added up."""

    shares = True

    def run(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        outputs, (x,) = super().run(inputs, attrs), inputs
        if isinstance(x, Tensor):
            before = (WHOLE,) * one_axis(freeze(attrs["axis"]), x.ndim)
            for at, y in enumerate(outputs):
                mutation.alias(y, Link(x, getitem, {"key": (*before, at)}, state.grad_enabled))
        return outputs


@_Unbind
def unbind(x: Value, *, axis: Any) -> list[Value]:
    axis = one_axis(axis, x.ndim)
    if not x.ndim or isinstance(x.shape[axis], dims.Dim):
        raise ValueError(f"axis {axis} of a tensor of shape {list(x.shape)} has no known size.")
    return [x.select(axis, at) for at in range(x.shape[axis])]


@unbind.gradient
def _unbind_gradient(dys: Sequence[Value | None], ys: Sequence[Value], x: Value, *, axis: Any) -> Value:
    return stack(*_or_zeros(dys, ys), axis=axis) if ys else prims.full(x.shape, 0, x.dtype)


@operator(name="shape")
def shape_of(x: Value) -> Value:
    return prims.concat([prims.full((1,), size, dtypes.int64) for size in x.shape], 0)


@operator
def triangle(x: Value, *, diagonal: Any, upper: bool) -> Value:
    if x.ndim < 2:
        raise ValueError(f"x needs at least 2 dimensions, but has shape {list(x.shape)}.")
    above = prims.iota(x.shape[-1]) - prims.iota(x.shape[-2], 0, 2) - integer(diagonal)
    return prims.where(above >= 0 if upper else above <= 0, x, False)


@operator(view=True, narrow=False)
def bitcast(x: Value, *, dtype: DType) -> Value:
    return prims.bitcast(x, dtype)


def _resized_for(x: Any, dtype: DType) -> tuple[Any, ...]:
    if not x.shape or x.shape[-1] * x.dtype.itemsize % dtype.itemsize:
        raise ValueError(f"the last axis of {x.dtype.name}{list(x.shape)} is not a whole number of {dtype.name}s.")
    return (*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize), dtype


@host_operator(infer=_resized_for, raw=True)
def reinterpret(x: np.ndarray, *, dtype: DType) -> np.ndarray:
    """Read the bytes along the last axis as a type of another width."""
    if not x.ndim and x.itemsize != dtype.itemsize:
        raise ValueError(f"one {x.dtype.name} is not one {dtype.name}.")
    bits = np.array(x, order="C").view(np.uint8 if dtype is dtypes.bool_ else dtype.numpy)
    return bits.astype(dtype.numpy, copy=False)


@operator
def as_real(x: Value) -> Value:
    if not x.dtype.is_complex:
        raise TypeError(f"x must be complex, not {x.dtype.name}.")
    return stack(prims.real(x), prims.imag(x), axis=-1)


@operator
def as_complex(x: Value) -> Value:
    if x.shape[-1:] != (2,) or not x.dtype.is_floating:
        raise ValueError(f"x must hold floats and end in an axis of size 2, but is {x.dtype.name}{list(x.shape)}.")
    return prims.complex_from(x.select(-1, 0), x.select(-1, 1))
