"""Operators that work on each element alone."""

from __future__ import annotations

import math
from collections.abc import Callable

from oarlock.core import basic
from oarlock.core.operator import Operator, operator
from oarlock.ir import dtypes, prims
from oarlock.ir.prims import where
from oarlock.ir.value import Value, elementwise, result_type

_SAME_WIDTH = {2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}


def as_inexact(x: Value) -> Value:
    return x if x.dtype.is_inexact else x.astype(dtypes.float32)


def truth(x: Value) -> Value:
    return x if x.dtype is dtypes.bool_ else x.ne(0)


def is_nan(x: Value) -> Value:
    return x.ne(x)


def _is_inf(x: Value) -> Value:
    return abs(prims.real(x)).eq(math.inf) | abs(prims.imag(x)).eq(math.inf)


def _is_finite(x: Value) -> Value:
    return (abs(prims.real(x)) < math.inf) & (abs(prims.imag(x)) < math.inf)


def _rounding(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if x.dtype.is_inexact else x


def _sign(x: Value) -> Value:
    if x.dtype.is_complex:
        return x / where(x.eq(0), 1, abs(x))
    signs = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    # The second branch passes NaN on, and gives a gradient of zero instead of none.
    return where(is_nan(x), prims.floor(x), signs) if x.dtype.is_floating else signs


def _sign_bit(x: Value) -> Value:
    return (prims.bitcast(x, _SAME_WIDTH[x.dtype.itemsize]) if x.dtype.is_floating else x) < 0


def _sinc(x: Value) -> Value:
    angle = where(x.eq(0), 1, as_inexact(x)) * math.pi
    return where(x.eq(0), 1, prims.sin(angle) / angle)


def _flat_at_zero(x: Value) -> Value:
    """Let no gradient reach a zero, not even an infinite one, as from `abs(x) ** 0.3` of a padded spectrum."""
    return where(x.eq(0), x.detach(), x) if x.dtype.is_inexact else x


def _angle(x: Value) -> Value:
    if x.dtype.is_complex:
        x = _flat_at_zero(x)
        return prims.atan2(prims.imag(x), prims.real(x))
    return prims.floor(as_inexact(_sign(x)) * -0.5 + 0.5) * math.pi


def _divisor(x: Value, y: Value) -> Value:
    """Return `y`, checked not to be zero if the division is of integers."""
    if result_type(x, y).is_inexact:
        return y
    checked = prims.require(y.astype(dtypes.int64), y.ne(0), ZeroDivisionError, "integer division by zero.")
    return checked.astype(result_type(x, y))


def _truncated_quotient(x: Value, y: Value) -> Value:
    if result_type(x, y).is_inexact:
        return prims.trunc(x / y)
    y = _divisor(x, y)
    return x // y + ((x % y).ne(0) & (x < 0).ne(y < 0))


def _log_add_exp(x: Value, y: Value) -> Value:
    larger, smaller = where(x > y, x, y), where(x > y, y, x)
    # Two equal infinities have no difference.
    gap = where(abs(larger).eq(math.inf) & x.eq(y), 0, smaller - larger)
    return larger + prims.log1p(prims.exp(gap))


def _hypot(x: Value, y: Value) -> Value:
    # Dividing by the longer side first keeps the squares from overflowing.
    longer = as_inexact(prims.maximum(abs(x), abs(y))).detach()
    unit = where(longer.eq(0) | longer.eq(math.inf), 1, longer)
    return prims.sqrt((x / unit) ** 2 + (y / unit) ** 2) * unit


def _shift_right_logical(x: Value, y: Value) -> Value:
    if x.dtype is dtypes.uint8:
        return prims.shift_right(x, y)
    halved = prims.shift_right(x, 1) & dtypes.highest(x.dtype)
    return where(y.eq(0), x, prims.shift_right(halved, y - 1))


def _primitive(name: str) -> Callable[..., Value]:
    return lambda *operands: elementwise(name, *operands)


def _extreme(name: str) -> Callable[..., Value]:
    """The attribute `even` concerns only the gradient."""
    return lambda x, y, even=False: elementwise(name, x, y)


def _define(bodies: dict[str, Callable[..., Value]]) -> dict[str, Operator]:
    return {name: Operator(body, name=name) for name, body in bodies.items()}


_PLAIN = "neg sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf"

UNARY = _define(
    {name: _primitive(name) for name in _PLAIN.split()}
    | {
        "floor": _rounding(prims.floor),
        "ceil": _rounding(prims.ceil),
        "trunc": _rounding(prims.trunc),
        "frac": lambda x: x - _rounding(prims.trunc)(x),
        "square": lambda x: x * x,
        "rsqrt": lambda x: 1 / prims.sqrt(x),
        "reciprocal": lambda x: 1 / x,
        "sigmoid": lambda x: prims.sigmoid(as_inexact(x)),
        "sign": _sign,
        "signbit": _sign_bit,
        "sinc": _sinc,
        "deg2rad": lambda x: x * (math.pi / 180),
        "rad2deg": lambda x: x * (180 / math.pi),
        "real": prims.real,
        "imag": prims.imag,
        "conj": prims.conj,
        "abs": lambda x: abs(_flat_at_zero(x)),
        "angle": _angle,
        "isnan": is_nan,
        "isinf": _is_inf,
        "isfinite": _is_finite,
        "isposinf": lambda x: x.eq(math.inf),
        "isneginf": lambda x: x.eq(-math.inf),
        "isreal": lambda x: prims.imag(x).eq(0),
        "logical_not": lambda x: ~truth(x),
        "bitwise_not": _primitive("not"),
    }
)
# Derived from the body, this would be inf * 0 for large negative inputs.
UNARY["sigmoid"].gradient(lambda dy, y, x: dy * prims.conj(y * (1 - y)))

BINARY = {"add": basic.add} | _define(
    {
        "subtract": _primitive("sub"),
        "multiply": _primitive("mul"),
        "divide": _primitive("div"),
        "floor_divide": lambda x, y: x // _divisor(x, y),
        "trunc_divide": _truncated_quotient,
        "remainder": lambda x, y: x % _divisor(x, y),
        "pow": prims.power,
        "maximum": _extreme("maximum"),
        "minimum": _extreme("minimum"),
        "fmax": lambda x, y: where((x >= y) | is_nan(y), x, y),
        "fmin": lambda x, y: where((x <= y) | is_nan(y), x, y),
        "atan2": prims.atan2,
        "copysign": lambda x, y: prims.copysign(x, y).astype(result_type(x, y)),
        "nextafter": prims.nextafter,
        "hypot": _hypot,
        "logaddexp": _log_add_exp,
        "ldexp": lambda x, y: x * prims.power(2.0, y.astype(result_type(as_inexact(x), y))),
        "heaviside": lambda x, y: where(x.eq(0), y, prims.maximum(_sign(x), 0)),
        "complex": prims.complex_from,
        "polar": lambda size, angle: prims.complex_from(size * prims.cos(angle), size * prims.sin(angle)),
        "equal": Value.eq,
        "not_equal": Value.ne,
        "less_than": Value.__lt__,
        "less_equal": Value.__le__,
        "greater_than": Value.__gt__,
        "greater_equal": Value.__ge__,
        "logical_and": lambda x, y: truth(x) & truth(y),
        "logical_or": lambda x, y: truth(x) | truth(y),
        "logical_xor": lambda x, y: truth(x) ^ truth(y),
        "bitwise_and": _primitive("and"),
        "bitwise_or": _primitive("or"),
        "bitwise_xor": _primitive("xor"),
        "bitwise_left_shift": prims.shift_left,
        "bitwise_right_shift": prims.shift_right,
        "logical_right_shift": _shift_right_logical,
    }
)


def _to_winner(dy: Value, wins: Value, ties: Value, even: bool) -> tuple[Value, Value]:
    """In a tie the second operand gets the gradient, unless the two share it evenly."""
    first, second = where(wins, dy, 0), where(wins, 0, dy)
    return (where(ties, dy * 0.5, first), where(ties, dy * 0.5, second)) if even else (first, second)


BINARY["maximum"].gradient(lambda dy, z, x, y, even=False: _to_winner(dy, x > y, x.eq(y), even))
BINARY["minimum"].gradient(lambda dy, z, x, y, even=False: _to_winner(dy, x < y, x.eq(y), even))


@operator(name="assign")
def identity(x: Value) -> Value:
    return x


@operator
def power(x: Value, *, exponent: float) -> Value:
    """Raise to one of the few exponents that need no logarithm."""
    return x**exponent


@operator
def scale(x: Value, factor: Value, bias: Value, *, bias_after_scale: bool) -> Value:
    factor = factor.reshape(())
    return (x * factor + bias if bias_after_scale else (x + bias) * factor).astype(x.dtype)


@operator
def clip(x: Value, low: Value | None, high: Value | None, *, closed: bool = False) -> Value:
    """With `closed`, an element that is exactly at a bound gets its gradient."""

    def bound(limit: Value) -> Value:
        limit = limit.reshape(()) if not x.ndim and limit.shape == (1,) else limit
        if x.dtype.is_integer and limit.weak and limit.dtype.is_integer:
            limit = prims.clip(limit, dtypes.lowest(x.dtype), dtypes.highest(x.dtype))
        return limit.astype(x.dtype) if x.dtype.kind >= limit.dtype.kind else limit

    for limit, choose_from in ((low, prims.maximum), (high, prims.minimum)):
        if limit is not None:
            # In a tie, the gradient goes to the second operand.
            x = choose_from(bound(limit), x) if closed else choose_from(x, bound(limit))
    return x


@operator(name="where")
def choose(condition: Value, x: Value, y: Value) -> Value:
    return where(condition, x, y)


@operator
def masked_fill(x: Value, mask: Value, fill: Value) -> Value:
    return where(mask, (fill.reshape(()) if fill.shape == (1,) else fill).astype(x.dtype), x)


def _round_away(x: Value) -> Value:
    whole = prims.trunc(x)
    return where(abs(x - whole) >= 0.5, whole + _sign(x), whole)


@operator(name="round")
def round_to(x: Value, *, decimals: int, to_even: bool = True) -> Value:
    """A half goes to the even neighbour, or else away from zero."""
    nearest = prims.rint if to_even else _round_away
    if x.dtype.is_complex:
        parts = prims.real(x), prims.imag(x)
        return prims.complex_from(*[round_to(part, decimals=decimals, to_even=to_even) for part in parts])
    unit = 10.0 ** abs(decimals)
    if decimals < 0:
        return (nearest((x if x.dtype.is_floating else x.astype(dtypes.float64)) / unit) * unit).astype(x.dtype)
    return x if not x.dtype.is_floating else nearest(x * unit) / unit if decimals else nearest(x)


@operator
def lerp(x: Value, y: Value, weight: Value) -> Value:
    return where(abs(weight) < 0.5, x + weight * (y - x), y - (y - x) * (1 - weight))


@operator
def logit(x: Value, eps: Value | None) -> Value:
    x = x if eps is None else prims.clip(x, eps, 1 - eps)
    return prims.log(x / (1 - x))


@operator
def stanh(x: Value, inner: Value, outer: Value) -> Value:
    return prims.tanh(x * inner) * outer


@operator
def nan_to_num(x: Value, nan: Value, highest: Value, lowest: Value) -> Value:
    if not x.dtype.is_inexact:
        return x
    return where(is_nan(x), nan, where(x.eq(math.inf), highest, where(x.eq(-math.inf), lowest, x)))


@operator
def isclose(x: Value, y: Value, rtol: Value, atol: Value, *, equal_nan: bool) -> Value:
    wide = dtypes.complex128 if result_type(x, y).is_complex else dtypes.float64
    x, y = x.astype(wide), y.astype(wide)
    close = x.eq(y) | (_is_finite(y) & (abs(x - y) <= atol + rtol * abs(y)))
    return close | (is_nan(x) & is_nan(y)) if equal_nan else close


@operator
def add_n(first: Value, *others: Value) -> Value:
    for other in others:
        if (other.shape or (1,)) != (first.shape or (1,)):  # Detectors mix 0-D losses with ones of shape [1].
            raise ValueError(f"the shapes {list(first.shape)} and {list(other.shape)} differ.")
        first = first + other
    return first
