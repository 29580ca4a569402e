"""Counterparts of the special functions. They work in float64, with the few functions that runtimes have for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.formats.portable.operators import rule
from oarlock.formats.portable.pieces import (
    number,
    repeat,
)
from oarlock.ir import dtypes, prims
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value

_TOLERANCE = 1e-15
# From here up, the terms below bring the asymptotic series to the precision of float64.
_LARGE = 12
# The Bernoulli numbers B2, B4, ...
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6


def _in_doubles(name: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def add(function: Callable[..., Value]) -> Callable[..., Value]:
        @rule(name)
        def apply(y: Spec, *inputs: Value, **attrs: Any) -> Value:
            return function(*[x.astype(dtypes.float64).broadcast_to(y.shape) for x in inputs], **attrs).astype(y.dtype)

        return function

    return add


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = number(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _raised(x: Value, term: Callable[[Value], Value], least: int = _LARGE) -> list[Value]:
    """Step `x` up by ones until it is at least `least`. Return it, and the sum of `term` at the places left."""

    def is_small(z: Value, *_: Value) -> Value:
        return (z < least) & (z > -1e6)

    def step(z: Value, total: Value) -> list[Value]:
        return [prims.where(is_small(z), z + 1, z), prims.where(is_small(z), total + term(z), total)]

    return repeat(step, [x, prims.full(x.shape, 0, x.dtype)], is_small)


def _sine_of_turns(x: Value) -> Value:
    """Return sin(pi x) up to its sign, which is exactly 0 at the integers."""
    return prims.sin((x - prims.rint(x)) * math.pi)


@_in_doubles("lgamma")
def _lgamma(x: Value) -> Value:
    z, skipped = _raised(prims.where(x < 0, 1 - x, x), prims.log)
    series = _polynomial(z**-2, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]) / z
    found = (z - 0.5) * prims.log(z) - z + math.log(2 * math.pi) / 2 + series - skipped
    found = prims.where(x < 0, prims.log(math.pi / abs(_sine_of_turns(x))) - found, found)
    return prims.where(abs(x).eq(math.inf), x, found)


@_in_doubles("digamma")
def _digamma(x: Value) -> Value:
    z, skipped = _raised(prims.where(x < 0, 1 - x, x), lambda z: 1 / z)
    series = _polynomial(z**-2, [0, *[b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]])
    found, sine = prims.log(z) - 0.5 / z - series - skipped, _sine_of_turns(x)
    cotangent = prims.where(sine.eq(0), math.nan, prims.sin((0.5 - abs(x - prims.rint(x))) * math.pi) / sine)
    return prims.where(x < 0, found - math.pi * cotangent, found)


@_in_doubles("polygamma")
def _polygamma(x: Value, *, order: int) -> Value:
    if not order:
        return _digamma(x)
    z, skipped = _raised(x, lambda z: z ** -float(order + 1), _LARGE + order)
    terms = [b * math.perm(order + 2 * k - 1, 2 * k - 1) / math.factorial(2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    tail = z ** -float(order) * (0.5 / z + _polynomial(z**-2, [1 / order, *terms]))
    return prims.where(z > 0, skipped + tail, math.nan) * float((-1) ** (order + 1) * math.factorial(order))


def _incomplete_gamma(a: Value, x: Value) -> tuple[Value, Value]:
    """Return the lower and the upper part. A series gives the first below the peak, and a fraction the second above."""
    is_plain, is_below = (a > 0) & (a < math.inf) & (x > 0) & (x < math.inf), x < a + 1
    edge = prims.where((a >= 0) & (x >= 0) & a.ne(x), (x > a).astype(x.dtype), math.nan)
    a, x = (prims.where(is_plain, each, 1) for each in (a, x))
    small, large, one = prims.minimum(x, a + 1), prims.maximum(x, a + 1), a * 0 + 1

    def add_term(n: Value, term: Value, total: Value) -> list[Value]:
        term = term * small / (a + n)
        return [n + 1, term, total + term]

    def deepen(n: Value, ratio: Value, inverse: Value, fraction: Value) -> list[Value]:
        above, beside = n * (a - n), large + 1 - a + 2 * n
        ratio, inverse = beside + above / ratio, 1 / (beside + above * inverse)
        return [n + 1, ratio, inverse, fraction * ratio * inverse]

    first, start = number(1, x.dtype), 1 / (large + 1 - a)
    total = repeat(add_term, [first, one, one], lambda n, term, total: is_below & (term > total * _TOLERANCE))[2]
    fraction = repeat(
        deepen,
        [first, one * 1e300, start, start],
        lambda n, ratio, inverse, _: ~is_below & (abs(ratio * inverse - 1) > 10 * _TOLERANCE) & (n < 1e5),
    )[3]
    part = prims.exp(a * prims.log(x) - x - _lgamma(a)) * prims.where(is_below, total / a, fraction)
    lower, upper = prims.where(is_below, part, 1 - part), prims.where(is_below, 1 - part, part)
    return prims.where(is_plain, lower, edge), prims.where(is_plain, upper, 1 - edge)


_in_doubles("gammainc")(lambda a, x: _incomplete_gamma(a, x)[0])
_in_doubles("gammaincc")(lambda a, x: _incomplete_gamma(a, x)[1])


def _fitted(function: Callable[[np.ndarray], np.ndarray], x: Value, high: float) -> Value:
    """Evaluate a Chebyshev series that is fitted to `function` from 0 to `high`."""
    first, *others = np.polynomial.Chebyshev.interpolate(function, 48, (0, high)).coef.tolist()
    twice, near, far = x * (4 / high) - 2, number(0, x.dtype), number(0, x.dtype)
    for coefficient in reversed(others):
        near, far = twice * near - far + coefficient, near
    return twice * near / 2 - far + first


@_in_doubles("erfinv")
def _erfinv(x: Value) -> Value:
    """Over `x`, it is smooth in the root of -log(1 - x²), which stays under 6.1."""
    from scipy import special

    def over_x(root: np.ndarray) -> np.ndarray:
        at = np.sqrt(-np.expm1(-(root**2)))
        return special.erfcinv(np.exp(-(root**2)) / (1 + at)) / at

    found = x * _fitted(over_x, prims.sqrt(abs(prims.log((1 - x) * (1 + x)))), 6.1)
    return prims.where(abs(x).eq(1), x * math.inf, found)


def _scaled_bessel(x: Value, order: int) -> Value:
    """Without its growth at 0 and its decay at infinity, it is smooth in |x| / (|x| + 4)."""
    from scipy import special

    def flattened(share: np.ndarray) -> np.ndarray:
        at = 4 * share / (1 - share)
        return (special.i1e(at) / share if order else special.i0e(at)) * np.sqrt(at + 4)

    shifted = abs(x) + 4
    found = _fitted(flattened, 1 - 4 / shifted, 1) / prims.sqrt(shifted)
    return prims.where(shifted.eq(math.inf), 0, found * (x / shifted)) if order else found


for _order in (0, 1):
    _in_doubles(f"i{_order}e")(lambda x, order=_order: _scaled_bessel(x, order))
    _in_doubles(f"i{_order}")(lambda x, order=_order: _scaled_bessel(x, order) * prims.exp(abs(x)))


@_in_doubles("binary_exponent")
def _binary_exponent(x: Value) -> Value:
    guess = prims.rint(prims.log2(abs(x)))
    return prims.where(abs(guess) < math.inf, guess + (abs(x) >= number(2, x.dtype) ** guess), 0)


@rule("signbit")
def _signbit(y: Spec, x: Value) -> Value:
    return (x < 0) | (1 / x < 0) if x.dtype.is_floating else x < 0


@rule("gcd")
def _gcd(y: Spec, *inputs: Value) -> Value:
    def step(a: Value, b: Value) -> list[Value]:
        return [prims.where(b > 0, b, a), a % prims.maximum(b, 1)]

    start = [abs(x.astype(dtypes.int64)).broadcast_to(y.shape) for x in inputs]
    return repeat(step, start, lambda _, b: b > 0)[0].astype(y.dtype)


@rule("lcm")
def _lcm(y: Spec, a: Value, b: Value) -> Value:
    return (abs(a) // prims.maximum(_gcd(y, a, b), 1) * abs(b)).astype(y.dtype)
