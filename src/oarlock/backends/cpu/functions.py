"""Elementary functions. The common ones are vector code for float32; the rest call the C library in float64."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from oarlock.backends.cpu.builder import Register, Variable
from oarlock.backends.cpu.elements import bits_of, float_from, is_nan
from oarlock.backends.cpu.isa import Isa

# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375
# Adding this leaves the nearest integer in the low bits of a float32.
_ROUNDER = 1.5 * 2**23
_WIDE_ROUNDER = 1.5 * 2**52
# Pi in two parts, likewise for multiples up to 2^20. The last term is what float64 cannot hold of it.
_PI_HIGH = math.ldexp(round(math.ldexp(math.pi, 29)), -29)
_PI_LOW = math.pi - _PI_HIGH + 1.2246467991473532e-16
# Taylor's series of sin(r) / r, which is good to 1e-11 up to pi / 2.
_SIN = tuple((-1) ** at / math.factorial(2 * at + 1) for at in range(8))
# Likewise 2 atanh(r) / (r ln 2) and 2^r, for a power.
_WIDE_LOG2 = tuple(2 / math.log(2) / (2 * at + 1) for at in range(7))
_WIDE_EXP2 = tuple(math.log(2) ** at / math.factorial(at) for at in range(10))
# The other polynomials are minimax fits of the relative error, lowest power first.
# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2, and (2^r - 1) / r for |r| <= 1 / 2.
_EXP = 0.499999982, 0.166665437, 0.0416671997, 0.00836651558, 0.00138825268
_EXP2 = 0.693147188, 0.240226498, 0.0555035743, 0.00961823749, 0.00133907381, 0.000154035172
# log2(1 - erf(x)) / x on [0, 4]. Beyond 4, erf rounds to 1.
_ERF = -1.62790709, -0.918443453, -0.148329904, 0.0278755197, -2.9702397e-4, -1.805722e-3, 5.4961052e-4, -5.872152e-5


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


def _reduced(x: Register, bias: int, isa: Isa) -> tuple[Register, Register]:
    """For x = n ln 2 + r with a small r, return an integer with n + `bias` in its low bits, and exp(r) - 1."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER + bias, isa)
    whole = shifted - (_ROUNDER + bias)
    rest = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, x, isa), isa)
    return bits_of(shifted), fma(_polynomial(rest, _EXP, isa), rest * rest, rest, isa)


def exp(x: Register, isa: Isa) -> Register:
    exponent, rest = _reduced(_clamp(x, -104, 89), 2 * 127, isa)
    # Scaling in two steps reaches both infinity and zero.
    half = exponent >> 1
    first = float_from(half << 23)
    return fma(rest, first, first, isa) * float_from(exponent - half << 23)


def expm1(x: Register, isa: Isa) -> Register:
    exponent, rest = _reduced(_clamp(x, -20, 20), 127, isa)
    scale = float_from(exponent << 23)
    return (x > 20).select(exp(x, isa), fma(rest, scale, scale - 1, isa))


def _exp2m1_of_product(a: Register, b: Register | float, isa: Isa) -> Register:
    """Return 2^(a b) - 1, for a product under 127 in size."""
    shifted = fma(a, b, _ROUNDER + 127, isa)
    rest, scale = fma(a, b, _ROUNDER + 127 - shifted, isa), float_from(bits_of(shifted) << 23)
    return fma(rest * scale, _polynomial(rest, _EXP2, isa), scale - 1, isa)


def _size_up_to(x: Register, limit: float) -> Register:
    size = x.intrinsic("fabs")
    return (size > limit).select(limit, size)


def tanh(x: Register, isa: Isa) -> Register:
    grown = _exp2m1_of_product(_size_up_to(x, 10), 2 / math.log(2), isa)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def erf(x: Register, isa: Isa) -> Register:
    size = _size_up_to(x, 4)
    return _exp2m1_of_product(size, _polynomial(size, _ERF, isa), isa).intrinsic("copysign", x)


def _around_one(x: Register) -> tuple[Register, Register]:
    """For x = 2^n m with m in [sqrt(1/2), sqrt(2)), return n and m - 1."""
    exponent = (bits_of(x) - 0x3F3504F3).apply("ashr", 23)
    return exponent, float_from(bits_of(x) - (exponent << 23)) - 1


def log(x: Register, isa: Isa) -> Register:
    # The logarithm of m is 2 atanh((m - 1) / (m + 1)), whose series is short.
    exponent, near = _around_one(x)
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


def _wave(name: str, x: Register, phase: float, isa: Isa) -> Register:
    """Return sin(x + phase pi). It is worked out in float64, so that it is right near its zeros too."""
    wide = x.convert("fpext", "double")
    shifted = fma(wide, 1 / math.pi, phase, isa) + _WIDE_ROUNDER
    turns = shifted - _WIDE_ROUNDER - phase
    rest = wide - turns * _PI_HIGH - turns * _PI_LOW
    sine = (rest * _polynomial(rest * rest, _SIN, isa)).convert("fptrunc", "float")
    is_odd = shifted.convert("bitcast", "i64").convert("trunc", "i32") << 31
    result = x.code.variable(x.eq(0).select(1 if phase else x, float_from(bits_of(sine) ^ is_odd)))
    _ask_library(result, x.intrinsic("fabs") > 2.0**20, name, [x])
    return result.get()


def sin(x: Register, isa: Isa) -> Register:
    return _wave("sin", x, 0.0, isa)


def cos(x: Register, isa: Isa) -> Register:
    return _wave("cos", x, 0.5, isa)


def power(a: Register, b: Register, isa: Isa) -> Register:
    """Work in float64, since the exponent multiplies the logarithm's error. Odd cases go to the C library."""
    code, lanes = a.code, max(a.lanes, b.lanes)
    a, b = a.splat(lanes), b.splat(lanes)
    exponent, near = _around_one(a)
    near = near.convert("fpext", "double")
    ratio = near / (near + 2)
    log2 = fma(ratio, _polynomial(ratio * ratio, _WIDE_LOG2, isa), exponent.convert("sitofp", "double"), isa)
    product = _clamp(log2 * b.convert("fpext", "double"), -200, 200)
    shifted = product + (_WIDE_ROUNDER + 1023)
    scale = (shifted.convert("bitcast", "i64") << 52).convert("bitcast", "double")
    found = _polynomial(product - (shifted - (_WIDE_ROUNDER + 1023)), _WIDE_EXP2, isa) * scale
    is_zero = bits_of(a).eq(0) & (b > 0)
    result = code.variable(is_zero.select(0, found.convert("fptrunc", "float")))
    is_odd = ~(is_zero | (a >= 2.0**-126) & (a < math.inf) & (b.intrinsic("fabs") < math.inf))
    _ask_library(result, is_odd, "pow", [a, b])
    return result.get()


def _ask_library(result: Variable, lanes: Register, name: str, operands: Sequence[Register]) -> None:
    with lanes.code.when(lanes.convert("bitcast", f"i{lanes.lanes}", 1).ne(0)):
        result.set(lanes.select(from_library(name, operands), result.get()))


VECTORISED: dict[str, Callable[..., Register]] = {
    **{function.__name__: function for function in (exp, expm1, tanh, erf, log, log1p, sin, cos)},
    "pow": power,
}


def from_library(name: str, operands: Sequence[Register]) -> Register:
    code, element, lanes = operands[0].code, operands[0].element, max(x.lanes for x in operands)
    # Working in float64 gives correctly rounded float32 results, except where the answer depends on the type.
    name, working = ("nextafterf", element) if (name, element) == ("nextafter", "float") else (name, "double")
    wide = [x.convert("fpext", working) for x in operands]
    results = code.stack(working, lanes)
    with code.loop(0, lanes) as lane:
        results.at(lane, working).store(code.call(name, [x.lane(lane) for x in wide], working))
    return results.load(working, lanes).convert("fptrunc", element)
