"""Elementwise functions that are too rare to have kernels, and so run on SciPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.core.host import HostOperator, host_operator
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes, layout
from oarlock.ir.layout import Spec
from oarlock.ops.elementwise import UNARY, choose
from oarlock.ops.reduction import reduce_as

_exp, _log, _sign = UNARY["exp"], UNARY["log"], UNARY["sign"]


def _real_result(*xs: Spec, **_: Any) -> tuple[Any, ...]:
    dtype = dtypes.promote(xs[0].dtype, xs[-1].dtype)
    if dtype.is_complex:
        raise TypeError("complex tensors are not supported.")
    return layout.broadcast_shapes(*[x.shape for x in xs]), dtype if dtype.is_floating else dtypes.float32


def _from_scipy(name: str, theirs: str, slope: Callable[..., Any] | None = None) -> HostOperator:
    """Define an operator whose derivative is `slope(y, x)`."""

    def function(*xs: np.ndarray) -> np.ndarray:
        from scipy import special

        return getattr(special, theirs)(*[x.astype(np.float64) for x in xs])

    operator = HostOperator(function, name, _real_result, checked=True)
    if slope is not None:
        operator.gradient(lambda dy, y, x: dy * slope(y, x))
    return operator


def _over(y: Tensor, x: Tensor) -> Tensor:
    """Return `y / x` for a Bessel function of order 1, which is 1/2 in the limit at 0."""
    return choose(x == 0, 0.5, y / choose(x == 0, 1, x))


@host_operator(infer=_real_result, checked=True)
def polygamma(x: np.ndarray, *, order: int) -> np.ndarray:
    from scipy import special

    return special.polygamma(order, x.astype(np.float64))


polygamma.gradient(lambda dy, y, x, order: dy * polygamma(x, order=order + 1))


lgamma = _from_scipy("lgamma", "gammaln", lambda y, x: digamma(x))
digamma: HostOperator = _from_scipy("digamma", "psi", lambda y, x: polygamma(x, order=1))
erfinv = _from_scipy("erfinv", "erfinv", lambda y, x: _exp(y * y) * (math.sqrt(math.pi) / 2))
i0: HostOperator = _from_scipy("i0", "i0", lambda y, x: i1(x))
i1: HostOperator = _from_scipy("i1", "i1", lambda y, x: i0(x) - _over(y, x))
i0e: HostOperator = _from_scipy("i0e", "i0e", lambda y, x: i1e(x) - _sign(x) * y)
i1e: HostOperator = _from_scipy("i1e", "i1e", lambda y, x: i0e(x) - _sign(x) * y - _over(y, x))
gammainc, gammaincc = _from_scipy("gammainc", "gammainc"), _from_scipy("gammaincc", "gammaincc")


@gammainc.gradient
def _gammainc_gradient(dy: Tensor, y: Tensor, a: Tensor, x: Tensor) -> list[Tensor | None]:
    """As in Paddle, the shape parameter gets none."""
    return [None, reduce_as(dy * _exp(choose(a == 1, 0, (a - 1) * _log(x)) - x - lgamma(a)), x)]


gammaincc.gradient(lambda dy, y, a, x: _gammainc_gradient(-dy, y, a, x))


def _integer_result(x: Spec, y: Spec) -> tuple[Any, ...]:
    if not (x.dtype.is_integer and y.dtype.is_integer):
        raise TypeError(f"x and y must hold integers, not {x.dtype.name} and {y.dtype.name}.")
    return layout.broadcast_shapes(x.shape, y.shape), dtypes.promote(x.dtype, y.dtype)


gcd = HostOperator(np.gcd, "gcd", _integer_result, checked=True)
lcm = HostOperator(np.lcm, "lcm", _integer_result, checked=True)


@host_operator(infer=_real_result, checked=True)
def binary_exponent(x: np.ndarray) -> np.ndarray:
    return np.frexp(x)[1]
