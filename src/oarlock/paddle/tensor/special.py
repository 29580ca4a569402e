"""Gamma and Bessel functions, and others from analysis and number theory."""

from __future__ import annotations

import math
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import activation
from oarlock.ops import special as ops
from oarlock.paddle.tensor._api import public
from oarlock.paddle.tensor.arithmetic import publish_binary, publish_unary
from oarlock.paddle.tensor.construction import arange
from oarlock.paddle.tensor.types import converted

for _operator in (ops.lgamma, ops.digamma, ops.erfinv, ops.i0, ops.i0e, ops.i1, ops.i1e):
    publish_unary(_operator.name, _operator)
for _operator in (ops.gammainc, ops.gammaincc, ops.gcd, ops.lcm):
    publish_binary(_operator.name, _operator)


@public()
def polygamma(x: Tensor, n: int) -> Tensor:
    """Return the `n`th derivative of `digamma`."""
    if not isinstance(n, int) or n < 0:
        raise ValueError(f"polygamma: n must be an integer that is not negative, not {n!r}.")
    return ops.polygamma(x, order=n)


@public()
def multigammaln(x: Tensor, p: int) -> Tensor:
    """Return the logarithm of the gamma function in `p` dimensions."""
    if p < 1:
        raise ValueError(f"multigammaln: p must be at least 1, not {p}.")
    return ops.lgamma(x.unsqueeze(-1) - arange(p, dtype=x.dtype) / 2).sum(-1) + p * (p - 1) / 4 * math.log(math.pi)


@public()
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mantissa, of size 0.5 up to 1, and the power of two that make up each element."""
    exponent = ops.binary_exponent(x)
    half = (exponent / 2).floor()  # Two steps, since a whole power of two may be out of range.
    return x.ldexp(-half).ldexp(half - exponent), exponent


@public()
def softmax(input: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    """Return exponentials that add up to 1 along `dim`. The default is PyTorch's: 0 for 0, 1 or 3 axes, or else 1."""
    return activation.softmax(converted(input, dtype), axis=int(input.ndim not in (0, 1, 3)) if dim is None else dim)
