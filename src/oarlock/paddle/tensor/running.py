"""Running totals and differences along an axis."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ops import cumulative, indexing
from oarlock.ops import shape as shape_ops
from oarlock.ops.attributes import one_axis
from oarlock.paddle.tensor._api import IS_PADDLE_3, dtype_or, public
from oarlock.paddle.tensor.ordering import Selection
from oarlock.paddle.tensor.shapes import flat_unless
from oarlock.paddle.tensor.types import converted


@public()
def cumsum(x: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    """Return the running sums along `axis`, or along the flattened tensor."""
    widens = x.dtype is dtypes.bool_ or (x.dtype.is_integer and IS_PADDLE_3)
    x, axis = flat_unless(converted(x, dtype_or(dtype, dtypes.int64 if widens else x.dtype)), axis)
    return cumulative.cumsum(x, axis=axis)


@public()
def cumprod(x: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    """Return the running products along `dim`, or along the flattened tensor."""
    x, dim = flat_unless(converted(x, dtype), dim)
    return cumulative.cumprod(x, axis=dim)


@public()
def logcumsumexp(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Return the logarithms of the running sums of exponentials, without overflow."""
    x, axis = flat_unless(converted(x, dtype_or(dtype, x.dtype if x.dtype.is_inexact else None)), axis)
    return cumulative.logcumsumexp(x, axis=axis)


def _running_extreme(x: Tensor, axis: int | None, dtype: Any, largest: bool) -> Selection:
    x, axis = flat_unless(x, axis)
    indices = cumulative.running_extreme_position(x, axis=axis, largest=largest)
    return Selection(indexing.take_along_axis(x, indices, axis=axis), converted(indices, dtype))


@public()
def cummax(x: Tensor, axis: int | None = None, dtype: Any = "int64") -> Selection:
    """Return the largest element so far along `axis`, and its position."""
    return _running_extreme(x, axis, dtype, True)


@public()
def cummin(x: Tensor, axis: int | None = None, dtype: Any = "int64") -> Selection:
    """Return the smallest element so far along `axis`, and its position."""
    return _running_extreme(x, axis, dtype, False)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    before = (indexing.WHOLE,) * one_axis(axis, x.ndim)
    return indexing.getitem(x, key=(*before, (None, -1, None))), indexing.getitem(x, key=(*before, (1, None, None)))


@public()
def diff(x: Tensor, n: int = 1, axis: int = -1, prepend: Tensor | None = None, append: Tensor | None = None) -> Tensor:
    """Subtract each element from the next along `axis`, `n` times over."""
    if n < 0:
        raise ValueError(f"diff: n cannot be negative, but it is {n}.")
    if prepend is not None or append is not None:
        x = shape_ops.concat(*[part for part in (prepend, x, append) if part is not None], axis=axis)
    for _ in range(min(n, x._shape[one_axis(axis, x.ndim)] if x.ndim else 1)):
        earlier, later = _neighbours(x, axis)
        x = later - earlier
    return x


def _trapezoids(y: Tensor, x: Tensor | None, dx: Any, axis: int) -> Tensor:
    if x is not None and dx is not None:
        raise ValueError("trapezoid: give either x or dx, not both.")
    if x is not None:
        after = y.ndim - 1 - one_axis(axis, y.ndim)
        dx = diff(x).unsqueeze([-1] * after) if x.ndim == 1 else diff(x, axis=axis)
    earlier, later = _neighbours(y, axis)
    return (earlier + later) * ((1 if dx is None else dx) / 2)


@public(scalar=True)
def trapezoid(y: Tensor, x: Tensor | None = None, dx: Any = None, axis: int = -1) -> Tensor:
    """Integrate `y` along `axis` by the trapezoid rule, over the points `x` or with the spacing `dx`."""
    return _trapezoids(y, x, dx, axis).sum(axis)


@public()
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, dx: Any = None, axis: int = -1) -> Tensor:
    """Return the integral of `trapezoid` up to each point after the first."""
    return cumsum(_trapezoids(y, x, dx, axis), axis)
