"""Elementary functions. The common ones are vector code for float32; the rest call the C library in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock.backends.cpu.builder import Register
from oarlock.backends.cpu.elements import bits_of, float_from, is_nan
from oarlock.backends.cpu.isa import Isa

# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375
# Adding this leaves the nearest integer in the low bits of a float32.
_ROUNDER = 1.5 * 2**23
# A fit of -log(1 - erf(x)) / x on [0, 4], lowest power first. Beyond 4, erf rounds to 1.
_ERF = (
    1.12837921,
    0.636616496,
    0.102814416,
    -0.0193217323,
    0.00020573936,
    0.0012517297,
    -0.000380994672,
    4.07071179e-5,
)


def fma(a: Register, b: Register | float, c: Register | float, isa: Isa) -> Register:
    return a.intrinsic("fma", b, c) if isa.has_fma else a * b + c


def _polynomial(x: Register, coefficients: Sequence[float], isa: Isa) -> Register:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient, isa)
    return total


def _clamp(x: Register, low: float, high: float) -> Register:
    """Clamp, letting NaN through."""
    x = (x > high).select(high, x)
    return (x < low).select(low, x)


def _split_exponent(x: Register, isa: Isa) -> tuple[Register, Register]:
    """Return an integer n, and exp(r) - 1 for the small r with x = n ln 2 + r."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER, isa)
    whole = shifted - _ROUNDER
    rest = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, x, isa), isa)
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(2, 8)], isa)
    return bits_of(shifted) - bits_of(x.like(_ROUNDER)), fma(series, rest * rest, rest, isa)


def _power_of_two(exponent: Register) -> Register:
    return float_from(exponent + 127 << 23)


def exp(x: Register, isa: Isa) -> Register:
    exponent, rest = _split_exponent(_clamp(x, -104, 89), isa)
    # Scaling in two steps reaches both infinity and zero.
    half = exponent.apply("ashr", 1)
    return (rest + 1) * _power_of_two(half) * _power_of_two(exponent - half)


def _bounded_expm1(x: Register, isa: Isa) -> Register:
    exponent, rest = _split_exponent(x, isa)
    scale = _power_of_two(exponent)
    return fma(rest, scale, scale - 1, isa)


def expm1(x: Register, isa: Isa) -> Register:
    return (x > 20).select(exp(x, isa), _bounded_expm1(_clamp(x, -20, 20), isa))


def tanh(x: Register, isa: Isa) -> Register:
    size = x.intrinsic("fabs")
    grown = _bounded_expm1((size > 10).select(10, size) * 2, isa)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def erf(x: Register, isa: Isa) -> Register:
    size = x.intrinsic("fabs")
    size = (size > 4).select(4, size)
    return _bounded_expm1(size * _polynomial(size, [-c for c in _ERF], isa), isa).intrinsic("copysign", x)


def log(x: Register, isa: Isa) -> Register:
    # Split x into 2^n m with m in [sqrt(1/2), sqrt(2)), and sum the series of 2 atanh((m - 1) / (m + 1)).
    exponent = (bits_of(x) - 0x3F3504F3).apply("ashr", 23)
    near = float_from(bits_of(x) - (exponent << 23)) - 1
    ratio, whole = near / (near + 2), exponent.convert("sitofp", "float")
    square = ratio * ratio
    higher = square * _polynomial(square, [2 / 3, 2 / 5, 2 / 7, 2 / 9], isa)
    result = fma(whole, _LN2_HIGH, fma(whole, _LN2_LOW, fma(ratio, higher - near, near, isa), isa), isa)
    special = x.eq(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Register, isa: Isa) -> Register:
    total = x + 1
    lost = (x - (total - 1)) / total
    return log(total, isa) + is_nan(lost).select(0, lost)


VECTORISED = {function.__name__: function for function in (exp, expm1, tanh, erf, log, log1p)}


def from_library(name: str, operands: Sequence[Register]) -> Register:
    code, element, lanes = operands[0].code, operands[0].element, max(x.lanes for x in operands)
    # Working in float64 gives correctly rounded float32 results, except where the answer depends on the type.
    name, working = ("nextafterf", element) if (name, element) == ("nextafter", "float") else (name, "double")
    wide = [x.convert("fpext", working) for x in operands]
    results = code.stack(working, lanes)
    with code.loop(0, lanes) as lane:
        results.at(lane, working).store(code.call(name, [x.lane(lane) for x in wide], working))
    return results.load(working, lanes).convert("fptrunc", element)
