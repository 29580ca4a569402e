"""Elementwise arithmetic, comparisons and logic, and Python's operators for them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor
from oarlock.ir.dims import Dim
from oarlock.ops import elementwise, products
from oarlock.ops.elementwise import BINARY, UNARY
from oarlock.paddle.tensor._api import IS_PADDLE_3, Function, imported_on_use, into, public, tensors
from oarlock.paddle.tensor.construction import tensor_of
from oarlock.paddle.tensor.types import finfo

_SYNONYMS = {
    "lgamma": "gammaln",
    "neg": "negative",
    "sign": "sgn",
    "bitwise_not": "bitwise_invert",
    "multiply": "mul",
    "remainder": "mod floor_mod",
    "equal": "eq",
    "not_equal": "ne",
    "less_than": "less lt",
    "less_equal": "le",
    "greater_than": "greater gt",
    "greater_equal": "ge",
}
# These have more to their signatures, or are reached only through another function.
_WRITTEN_OUT = "add subtract divide trunc_divide pow complex polar bitwise_left_shift bitwise_right_shift"
_WRITTEN_OUT += " logical_right_shift maximum minimum"
# What the docstrings say where the name alone would not.
_MEANINGS = {
    "angle": "the angle of `x` in the complex plane, in radians",
    "copysign": "the size of `x` with the sign of `y`",
    "expm1": "`exp(x) - 1`, without losing digits near 0",
    "floor_divide": "`x / y` rounded down",
    "fmax": "the larger of `x` and `y`, passing over a NaN",
    "fmin": "the smaller of `x` and `y`, passing over a NaN",
    "frac": "`x` less its whole part",
    "gammainc": "the regularised lower incomplete gamma function of shape `x` at `y`",
    "gammaincc": "`1 - gammainc(x, y)`",
    "heaviside": "0 where `x` is negative, 1 where it is positive, and `y` where it is 0",
    "hypot": "`sqrt(x**2 + y**2)`, without overflow",
    "ldexp": "`x * 2**y`",
    "log1p": "`log(1 + x)`, without losing digits near 0",
    "logaddexp": "`log(exp(x) + exp(y))`, without overflow",
    "nextafter": "the float next to `x` in the direction of `y`",
    "remainder": "what `floor_divide` leaves over, which has the sign of `y`",
    "rsqrt": "`1 / sqrt(x)`",
    "sinc": "`sin(pi * x) / (pi * x)`, which is 1 at 0",
}
# These take `out` by position too.
_TAKING_OUT = ("logical_", "bitwise_")
_CHEAP_EXPONENTS = frozenset((1, 2, 3, 4, 0.5, -0.5, -1, -2))
_OPERANDS = (Tensor, float, int, complex, np.generic, np.ndarray, Dim)


def _operand(x: Any) -> Any:
    return tensor_of(x) if isinstance(x, list | tuple) else x


def publish_unary(name: str, operator: Function) -> None:
    """Give an operator on one tensor its function and its method."""

    def function(x: Tensor) -> Tensor:
        return operator(x)

    def with_output(x: Tensor, out: Tensor | None = None) -> Tensor:
        return operator(x) if out is None else into(out, operator(x))

    chosen = with_output if name.startswith(_TAKING_OUT) else function
    chosen.__doc__ = f"Return {_MEANINGS.get(name, f'`{name}(x)`')}, for each element."
    public(f"{name} {_SYNONYMS.get(name, '')}")(chosen)


def publish_binary(name: str, operator: Function) -> None:
    """Give an operator on two tensors its function and its method."""

    def function(x: Tensor, y: Any) -> Tensor:
        return operator(x, _operand(y))

    def with_output(x: Tensor, y: Any, out: Tensor | None = None) -> Tensor:
        return function(x, y) if out is None else into(out, function(x, y))

    chosen = with_output if name.startswith(_TAKING_OUT) else function
    chosen.__doc__ = f"Return {_MEANINGS.get(name, f'`{name}(x, y)`')}, for each element. The two are broadcast."
    public(f"{name} {_SYNONYMS.get(name, '')}")(chosen)


for _name, _operator in UNARY.items():
    publish_unary(_name, _operator)
for _name, _operator in BINARY.items():
    if _name not in _WRITTEN_OUT.split():
        publish_binary(_name, _operator)


@public()
def add(x: Tensor, y: Any, *, alpha: Any = 1) -> Tensor:
    """Return `x + alpha * y`."""
    return BINARY["add"](x, _operand(y) if alpha == 1 else _operand(y) * alpha)


@public("subtract sub")
def subtract(x: Tensor, y: Any, *, alpha: Any = 1) -> Tensor:
    """Return `x - alpha * y`."""
    return BINARY["subtract"](x, _operand(y) if alpha == 1 else _operand(y) * alpha)


@public("divide div true_divide")
def divide(x: Tensor, y: Any, *, rounding_mode: str | None = None) -> Tensor:
    """Return `x / y`, rounded down ("floor") or towards zero ("trunc") if asked."""
    operators = {None: "divide", "floor": "floor_divide", "trunc": "trunc_divide"}
    if rounding_mode not in operators:
        raise ValueError(f"divide: rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}.")
    return BINARY[operators[rounding_mode]](x, _operand(y))


# Paddle 3 shares the gradient of a tie evenly.
publish_binary("maximum", functools.partial(BINARY["maximum"], even=IS_PADDLE_3))
publish_binary("minimum", functools.partial(BINARY["minimum"], even=IS_PADDLE_3))


def _power(x: Any, y: Any) -> Tensor:
    if isinstance(y, int | float) and y in _CHEAP_EXPONENTS:
        return elementwise.power(x, exponent=y)
    return BINARY["pow"](x, y)


@public("pow")
def power(x: Tensor, y: Any) -> Tensor:
    """Return `x` raised to the power `y`."""
    return _power(x, _operand(y))


@public("complex", method=False)
def complex_from(real: Tensor, imag: Tensor) -> Tensor:
    """Return complex numbers with the given parts."""
    return BINARY["complex"](real, imag)


@public()
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Return complex numbers with the given sizes and angles."""
    return BINARY["polar"](abs, angle)


@public()
def bitwise_left_shift(x: Tensor, y: Any, is_arithmetic: bool = True, out: Tensor | None = None) -> Tensor:
    """Shift the bits of `x` left by `y`. Arithmetic and logical shifts are the same in this direction."""
    result = BINARY["bitwise_left_shift"](x, y)
    return result if out is None else into(out, result)


@public()
def bitwise_right_shift(x: Tensor, y: Any, is_arithmetic: bool = True, out: Tensor | None = None) -> Tensor:
    """Shift the bits of `x` right by `y`, filling with the sign bit if `is_arithmetic`, and otherwise with zeros."""
    result = BINARY["bitwise_right_shift" if is_arithmetic else "logical_right_shift"](x, y)
    return result if out is None else into(out, result)


@public(method=False)
def positive(x: Tensor) -> Tensor:
    """Return `x` itself."""
    if x.dtype.name == "bool":
        raise TypeError("positive: bool tensors have no sign.")
    return x


@public()
def scale(x: Tensor, scale: Any = 1.0, bias: Any = 0.0, bias_after_scale: bool = True, act: str | None = None) -> Any:
    """Return `x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`. `act` names an activation to follow."""
    y = elementwise.scale(x, scale, bias, bias_after_scale=bias_after_scale)
    return y if act is None else imported_on_use("nn.activation_names", "activated")(y, act)


@public()
def increment(x: Tensor, value: float = 1.0) -> Tensor:
    """Add `value` in place to a tensor of one element, and return it."""
    if x.size != 1:
        raise ValueError(f"increment: x must have one element, but has shape {x.shape}.")
    return into(x, x + (value if x.dtype.is_inexact else int(value)))


@public("clip clamp")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """Return `x` with its elements kept between `min` and `max`."""
    if isinstance(min, int | float) and isinstance(max, int | float) and min > max:
        raise ValueError(f"clip: min ({min}) is above max ({max}).")
    return elementwise.clip(x, min, max, closed=IS_PADDLE_3)


@public("round")
def round_to(x: Tensor, decimals: int = 0) -> Tensor:
    """Round to `decimals` places. A half goes to the even neighbour, or before Paddle 3 away from zero."""
    return elementwise.round_to(x, decimals=decimals, to_even=IS_PADDLE_3)


@public()
def lerp(x: Tensor, y: Tensor, weight: Any) -> Tensor:
    """Return the point that lies the fraction `weight` of the way from `x` to `y`."""
    return elementwise.lerp(x, y, weight)


@public()
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    """Return `log(x / (1 - x))`, first keeping `x` at least `eps` away from 0 and 1."""
    return elementwise.logit(x, eps or None)


@public()
def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    """Return `scale_b * tanh(scale_a * x)`."""
    return elementwise.stanh(x, scale_a, scale_b)


@public()
def nan_to_num(x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Replace NaN and the infinities. By default the infinities become the dtype's extreme values."""
    most = finfo(x.dtype).max if x.dtype.is_inexact else 0.0
    return elementwise.nan_to_num(x, nan, most if posinf is None else posinf, -most if neginf is None else neginf)


@public()
def isclose(x: Tensor, y: Tensor, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Tell for each element whether `|x - y| <= atol + rtol * |y|`."""
    return elementwise.isclose(x, y, rtol, atol, equal_nan=equal_nan)


@public()
def add_n(inputs: Any) -> Tensor:
    """Return the sum of a list of tensors of one shape."""
    return elementwise.add_n(*([inputs] if isinstance(inputs, Tensor) else tensors("add_n", inputs)))


def _define_operator(name: str, operator: Function, reflect: bool = True) -> None:
    def forward(x: Tensor, y: Any) -> Any:
        if isinstance(y, _OPERANDS):
            return operator(x, y)
        return operator(x, tensor_of(y)) if isinstance(y, list | tuple) else NotImplemented

    def reflected(x: Tensor, y: Any) -> Any:
        if isinstance(y, _OPERANDS):
            return operator(y, x)
        return operator(tensor_of(y), x) if isinstance(y, list | tuple) else NotImplemented

    setattr(Tensor, f"__{name}__", forward)
    if reflect:
        setattr(Tensor, f"__r{name}__", reflected)


for _name, _meaning in {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "div": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}.items():
    _define_operator(_name, BINARY[_meaning])
for _meaning in ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"):
    _define_operator(_SYNONYMS[_meaning].split()[-1], BINARY[_meaning], reflect=False)
_define_operator("pow", _power)
_define_operator("matmul", products.matmul)
for _name, _meaning in {"neg": "neg", "abs": "abs", "invert": "bitwise_not"}.items():
    setattr(Tensor, f"__{_name}__", getattr(Tensor, _meaning).__wrapped__)
Tensor.__pos__ = positive  # type: ignore[operator]
