"""Functions that fold axes."""

from __future__ import annotations

from typing import Any

from oarlock.core.operator import Operator
from oarlock.core.tensor import Tensor
from oarlock.ir.dtypes import as_dtype
from oarlock.ops import elementwise, reduction
from oarlock.paddle.tensor._api import IS_PADDLE_3, attribute, public
from oarlock.paddle.tensor.construction import zeros
from oarlock.paddle.tensor.types import converted


def _publish_plain(operator: Operator, meaning: str, name: str | None = None) -> None:
    def function(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
        return operator(x, axis=attribute(axis), keepdim=keepdim)

    function.__doc__ = f"Return {meaning} along `axis`, or over all axes."
    public(name or operator.name, scalar=True)(function)


# Before Paddle 3, each of several ties got the whole gradient.
_publish_plain(reduction.amax if IS_PADDLE_3 else reduction.largest, "the largest element", "max")
_publish_plain(reduction.amin if IS_PADDLE_3 else reduction.smallest, "the smallest element", "min")
_publish_plain(reduction.amax, "the largest element, with its gradient shared among ties,")
_publish_plain(reduction.amin, "the smallest element, with its gradient shared among ties,")
_publish_plain(reduction.every, "whether all elements are true")
_publish_plain(reduction.some, "whether any element is true")
_publish_plain(reduction.count_nonzero, "the number of elements that are not zero")
_publish_plain(reduction.logsumexp, "the logarithm of the sum of exponentials")
_publish_plain(reduction.nanmean, "the mean of the elements that are not NaN")


@public("sum", scalar=True)
def total(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: Any = False) -> Tensor:
    """Add up along `axis`, or over all axes. Bools and integers add up as int64."""
    if dtype.__class__ is bool:  # PyTorch's order of arguments.
        dtype, keepdim = keepdim or None, dtype
    return reduction.total(x, axis=attribute(axis), keepdim=keepdim, dtype=None if dtype is None else as_dtype(dtype))


@public(scalar=True)
def nansum(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False) -> Tensor:
    """Add up the elements that are not NaN."""
    return total(elementwise.masked_fill(x, x.isnan(), 0), axis, dtype, keepdim)


@public(scalar=True)
def mean(x: Tensor, axis: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Average along `axis`, or over all axes."""
    return reduction.mean(converted(x, dtype), axis=attribute(axis), keepdim=keepdim)


@public(scalar=True)
def prod(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    """Multiply along `axis`, or over all axes."""
    return reduction.prod(converted(x, dtype), axis=attribute(axis), keepdim=keepdim)


@public(scalar=True)
def var(x: Tensor, axis: Any = None, unbiased: Any = None, keepdim: bool = False, *, correction: float = 1) -> Tensor:
    """Return the variance, dividing by the count less `correction`. `unbiased=False` means no correction."""
    if unbiased is not None and correction != 1:
        raise ValueError("var: give either unbiased or correction, not both.")
    correction = correction if unbiased is None else int(bool(unbiased))
    return reduction.var(x, axis=attribute(axis), keepdim=keepdim, correction=correction)


@public(scalar=True)
def std(x: Tensor, axis: Any = None, unbiased: Any = None, keepdim: bool = False, *, correction: float = 1) -> Tensor:
    """Return the square root of `var`."""
    return var(x, axis, unbiased, keepdim, correction=correction).sqrt()


@public(scalar=True)
def argmax(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64") -> Tensor:
    """Return the position of the first largest element along `axis`, or in the flattened tensor."""
    return reduction.argmax(x, axis=axis, keepdim=keepdim, dtype=as_dtype(dtype))


@public(scalar=True)
def argmin(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64") -> Tensor:
    """Return the position of the first smallest element along `axis`, or in the flattened tensor."""
    return reduction.argmin(x, axis=axis, keepdim=keepdim, dtype=as_dtype(dtype))


@public()
def reduce_as(x: Tensor, target: Tensor) -> Tensor:
    """Add up the axes along which `target` would be broadcast to the shape of `x`."""
    return reduction.reduce_as(x, target)


@public(scalar=True)
def allclose(x: Tensor, y: Tensor, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Tell whether `isclose` holds everywhere."""
    return elementwise.isclose(x, y, rtol, atol, equal_nan=equal_nan).all()


@public(scalar=True)
def equal_all(x: Tensor, y: Tensor) -> Tensor:
    """Tell whether `x` and `y` have the same shape and elements."""
    return (x == y).all() if x._shape == y._shape else zeros((), "bool")
