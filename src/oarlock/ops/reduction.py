"""Operators that fold axes."""

from __future__ import annotations

import math
from typing import Any

from oarlock.core.operator import Operator, operator
from oarlock.ir import autodiff, dtypes, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.prims import where
from oarlock.ir.value import Value
from oarlock.ops.attributes import one_axis, reduced_axes
from oarlock.ops.checks import checked
from oarlock.ops.elementwise import as_inexact, is_nan, truth


def _count(x: Value, axes: tuple[int, ...]) -> Any:
    return math.prod(x.shape[axis] for axis in axes)


def _filled_axes(x: Value, axis: Any) -> tuple[int, ...]:
    axes = reduced_axes(axis, x.ndim)
    if not _count(x, axes):
        raise ValueError(f"there is nothing to choose from along an empty axis of a tensor of shape {list(x.shape)}.")
    return axes


def _drop(y: Value, axes: tuple[int, ...], keepdim: bool) -> Value:
    return y if keepdim else y.squeeze(*axes)


@operator(name="sum", narrow=False)
def total(x: Value, *, axis: Any, keepdim: bool, dtype: DType | None = None) -> Value:
    dtype = dtype or (x.dtype if x.dtype.is_inexact else dtypes.int64)
    return x.astype(dtype).sum(reduced_axes(axis, x.ndim), keepdim).astype(dtype)


@operator
def prod(x: Value, *, axis: Any, keepdim: bool) -> Value:
    return x.prod(reduced_axes(axis, x.ndim), keepdim)


@operator
def mean(x: Value, *, axis: Any, keepdim: bool) -> Value:
    return as_inexact(x).mean(reduced_axes(axis, x.ndim), keepdim)


def _largest(x: Value, *, axis: Any, keepdim: bool) -> Value:
    return x.max(_filled_axes(x, axis), keepdim)


def _smallest(x: Value, *, axis: Any, keepdim: bool) -> Value:
    return x.min(_filled_axes(x, axis), keepdim)


def _share_among_ties(dy: Value, y: Value, x: Value, *, axis: Any, keepdim: bool) -> Value:
    axes = reduced_axes(axis, x.ndim)
    if not keepdim:
        dy, y = dy.unsqueeze(*axes), y.unsqueeze(*axes)
    return where(x.eq(y), dy / x.eq(y).sum(axes, keepdim=True), 0)


# `max` and `min` give the whole gradient to each of several ties, while `amax` and `amin` share it out.
largest, amax = Operator(_largest, name="max"), Operator(_largest, name="amax")
smallest, amin = Operator(_smallest, name="min"), Operator(_smallest, name="amin")
amax.gradient(_share_among_ties)
amin.gradient(_share_among_ties)


@operator(name="all")
def every(x: Value, *, axis: Any, keepdim: bool) -> Value:
    return truth(x).min(reduced_axes(axis, x.ndim), keepdim)


@operator(name="any")
def some(x: Value, *, axis: Any, keepdim: bool) -> Value:
    return truth(x).max(reduced_axes(axis, x.ndim), keepdim)


@operator
def count_nonzero(x: Value, *, axis: Any, keepdim: bool) -> Value:
    return truth(x).sum(reduced_axes(axis, x.ndim), keepdim)


def _first_extreme(x: Value, extreme: Any, axis: Any, keepdim: bool, dtype: DType) -> Value:
    if not dtype.is_integer:
        raise TypeError(f"positions need an integer dtype, not {dtype.name}.")
    if axis is None or not x.ndim:
        return _first_extreme(x.reshape([x.size]), extreme, 0, False, dtype).reshape((1,) * x.ndim if keepdim else ())
    axis = one_axis(axis, x.ndim)
    found = x.eq(extreme(x, axis=axis, keepdim=True)) | is_nan(x)
    return where(found, prims.iota(x.shape[axis], axis, x.ndim), x.shape[axis]).min(axis, keepdim).astype(dtype)


@operator
def argmax(x: Value, *, axis: Any, keepdim: bool, dtype: DType) -> Value:
    return _first_extreme(x, _largest, axis, keepdim, dtype)


@operator
def argmin(x: Value, *, axis: Any, keepdim: bool, dtype: DType) -> Value:
    return _first_extreme(x, _smallest, axis, keepdim, dtype)


@operator
def logsumexp(x: Value, *, axis: Any, keepdim: bool) -> Value:
    x, axes = as_inexact(x), reduced_axes(axis, x.ndim)
    peak = x.detach().max(axes, keepdim=True)
    peak = where(abs(peak).eq(math.inf), 0, peak)
    return _drop(prims.log(prims.exp(x - peak).sum(axes, keepdim=True)) + peak, axes, keepdim)


@operator
def var(x: Value, *, axis: Any, keepdim: bool, correction: float) -> Value:
    x, axes = as_inexact(x), reduced_axes(axis, x.ndim)
    deviation = x - x.mean(axes, keepdim=True)
    squares = prims.real(deviation * prims.conj(deviation))
    return squares.sum(axes, keepdim) / max(_count(x, axes) - correction, 0)


@operator
def nanmean(x: Value, *, axis: Any, keepdim: bool) -> Value:
    axes = reduced_axes(axis, x.ndim)
    return where(is_nan(x), 0, x).sum(axes, keepdim) / (~is_nan(x)).sum(axes, keepdim)


@operator
def vector_norm(x: Value, *, p: float, axis: Any, keepdim: bool) -> Value:
    x, axes = as_inexact(x), reduced_axes(axis, x.ndim)
    if p == 0:
        return x.ne(0).sum(axes, keepdim).astype(dtypes.real_type(x.dtype))
    if math.isinf(p):
        return prims.maximum(abs(x).max(axes, keepdim), 0) if p > 0 else abs(x).min(axes, keepdim)
    powers = x * x if p == 2 and not x.dtype.is_complex else abs(x) ** p
    return powers.sum(axes, keepdim) ** (1 / p)


@vector_norm.gradient
def _vector_norm_gradient(dy: Value, y: Value, x: Value, *, p: float, axis: Any, keepdim: bool) -> Value:
    """Give zero at the origin, where the derivative of the root is infinite."""
    if p == 0:
        return prims.full(x.shape, 0, x.dtype)
    if math.isinf(p):
        slope = _share_among_ties(dy, y, abs(x), axis=axis, keepdim=keepdim)
    else:
        if not keepdim:
            dy, y = (value.unsqueeze(*reduced_axes(axis, x.ndim)) for value in (dy, y))
        y = where(y.eq(0), 1, y)
        if p == 2:
            return x * (dy / y)
        slope = dy if p == 1 else dy * (where(x.eq(0), y, abs(x)) / y) ** (p - 1)
    return slope * x / where(x.eq(0), 1, abs(x))


@operator
def distance(x: Value, y: Value, *, p: float, axis: Any) -> Value:
    """One operator, so that the broadcast differences are never stored."""
    return vector_norm(x - y, p=p, axis=axis, keepdim=False)


@distance.gradient
def _distance_gradient(dz: Value, z: Value, x: Value, y: Value, *, p: float, axis: Any) -> tuple[Value, Value]:
    slope = _vector_norm_gradient(dz, z, x - y, p=p, axis=axis, keepdim=False)
    return slope, -slope


@operator
def not_negative(x: Value, *, what: str) -> Value:
    """Return `x`, and fail if an element is below zero."""
    return checked(x, x >= 0, f"{what} is negative or NaN.").astype(x.dtype)


@operator
def reduce_as(x: Value, target: Value) -> Value:
    target.broadcast_to(x.shape)
    return autodiff.sum_to(x, target.shape)
