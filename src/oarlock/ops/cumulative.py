"""Running sums, products and extremes along one axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ops.attributes import one_axis
from oarlock.ops.elementwise import UNARY, choose

# NumPy accumulates one column at a time. From this width on, a call for each row is faster.
_LONG_ROW = 128


def _like_input(x: Any, *_: Any, axis: Any, **__: Any) -> tuple[Any, ...]:
    one_axis(axis, len(x.shape))
    return x.shape, x.dtype


def _along(x: np.ndarray, axis: Any, reverse: bool = False) -> np.ndarray:
    """Return a view whose first axis is the one to run along."""
    return np.atleast_1d(x).swapaxes(one_axis(axis, x.ndim), 0)[:: -1 if reverse else 1]


def _accumulate(function: np.ufunc, x: np.ndarray, axis: Any, reverse: bool = False) -> np.ndarray:
    y = np.empty(x.shape, x.dtype)
    rows, totals = _along(x, axis, reverse), _along(y, axis, reverse)
    if x.size and abs(totals.strides[0]) >= _LONG_ROW * x.itemsize:
        totals[0] = rows[0]
        for before, row, total in zip(totals, rows[1:], totals[1:]):
            function(before, row, total)
    else:
        function.accumulate(rows, 0, x.dtype, totals)
    return y


@host_operator(infer=_like_input)
def cumsum(x: np.ndarray, *, axis: Any, reverse: bool = False) -> np.ndarray:
    return _accumulate(np.add, x, axis, reverse)


@cumsum.gradient
def _cumsum_gradient(dy: Tensor, y: Tensor, x: Tensor, *, axis: Any, reverse: bool = False) -> Tensor:
    return cumsum(dy, axis=axis, reverse=not reverse)


@host_operator(infer=_like_input)
def cumprod(x: np.ndarray, *, axis: Any) -> np.ndarray:
    return _accumulate(np.multiply, x, axis)


@cumprod.gradient
def _cumprod_gradient(dy: Tensor, y: Tensor, x: Tensor, *, axis: Any) -> Tensor:
    """Treat the first zero apart, since dividing by it would give NaN. Nothing after it has any effect."""
    conj, zero = UNARY["conj"], x == 0
    if state.grad_enabled and state.tracer is None and zero.any():
        raise NotImplementedError("cumprod has no second derivative where an input is exactly 0.")
    zeros_so_far = cumsum(choose(zero, 1, 0), axis=axis)
    first_zero = zero & (zeros_so_far == 1)
    before = cumsum(dy * conj(y), axis=axis, reverse=True) / conj(choose(zero, 1, x))
    at_zero = cumsum(dy * conj(cumprod(choose(first_zero, 1, x), axis=axis)), axis=axis, reverse=True)
    return choose(first_zero, at_zero, before)


@host_operator(infer=_like_input)
def logcumsumexp(x: np.ndarray, *, axis: Any, reverse: bool = False) -> np.ndarray:
    return _accumulate(np.logaddexp, x, axis, reverse)


@logcumsumexp.gradient
def _logcumsumexp_gradient(dy: Tensor, y: Tensor, x: Tensor, *, axis: Any, reverse: bool = False) -> Tensor:
    """Sum the positive and the negative parts of `dy` apart, as logarithms, so that nothing overflows."""

    def share(part: Tensor) -> Tensor:
        logs = choose(part > 0, UNARY["log"](choose(part > 0, part, 1)) - y, -np.inf)
        return UNARY["exp"](logcumsumexp(logs, axis=axis, reverse=not reverse) + x)

    return share(dy) - share(-dy)


@host_operator(infer=lambda x, **attrs: (_like_input(x, **attrs)[0], dtypes.int64))
def running_extreme_position(x: np.ndarray, *, axis: Any, largest: bool) -> np.ndarray:
    """Return where the extreme so far was last seen. NaN beats every number."""
    is_record = (x == _accumulate(np.maximum if largest else np.minimum, x, axis)) | (x != x)
    positions = np.zeros(x.shape, np.int64)
    rows = _along(positions, axis)
    rows.T[...] = np.arange(len(rows))
    return _accumulate(np.maximum, np.asarray(positions * is_record), axis)
