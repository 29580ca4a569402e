"""Elementwise primitives, on operands that are already broadcast to one shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from oarlock.backends.reference import PHILOX_KEY_STEP, PHILOX_MULTIPLIER, PHILOX_ROUNDS
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType


def cast(x: Any, dtype: DType) -> Any:
    if dtype is dtypes.bool_:
        return x != 0
    if jnp.iscomplexobj(x) and not dtype.is_complex:
        x = lax.real(x)
    if dtype.is_integer and jnp.issubdtype(x.dtype, jnp.floating):
        x = x.astype(np.int64)  # Saturate at 64 bits, then wrap to the narrower type.
    return lax.convert_element_type(x.astype(np.float32) if dtype.is_half else x, dtype.numpy)


def _is_integer(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.integer)


def _zero_for_zero(divide: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: jnp.where(y == 0, jnp.zeros_like(x), divide(x, y)) if _is_integer(x) else divide(x, y)


def _floor_divide(x: Any, y: Any) -> Any:
    return jnp.floor_divide(x, y) if _is_integer(x) else jnp.where(y == 0, x / y, jnp.floor_divide(x, y))


def _power(x: Any, y: Any) -> Any:
    if not _is_integer(x):
        return lax.pow(x, y)

    def square(_: Any, state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        product, base, exponent = state
        return jnp.where(exponent & 1, product * base, product), base * base, exponent >> 1

    product = lax.fori_loop(0, 8 * x.dtype.itemsize, square, (jnp.ones_like(x), x, abs(y)))[0]
    return jnp.where((y < 0) & (abs(x) != 1), jnp.zeros_like(x), product)


def _shift(shift: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: shift(x, y).astype(x.dtype)


def _philox(counter: Any, key: Any) -> Any:
    def halves(x: Any) -> tuple[Any, Any]:
        return (x >> 32).astype(np.uint32), x.astype(np.uint32)

    left, right, key = halves(counter)[1], halves(counter ^ key)[0], halves(key)[1]
    for _ in range(PHILOX_ROUNDS):
        high, low = halves(left.astype(np.uint64) * np.uint64(PHILOX_MULTIPLIER))
        left, right, key = high ^ key ^ right, low, key + np.uint32(PHILOX_KEY_STEP)
    return lax.bitcast_convert_type(left, np.int32)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(lax, name) for name in "add sub mul div neg eq ne sqrt exp log tanh erf erfc".split()},
    **{name: getattr(lax, name) for name in "sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh".split()},
    **{name: getattr(lax, name) for name in "expm1 log1p nextafter floor ceil real imag conj complex".split()},
    **{name: getattr(lax, "bitwise_" + name) for name in ("and", "or", "xor", "not")},
    **{name: getattr(jnp, name) for name in "abs log2 log10 copysign fmod trunc rint".split()},
    "maximum": lax.max,
    "minimum": lax.min,
    "lt": jnp.less,
    "le": jnp.less_equal,
    "where": lax.select,
    "floordiv": _zero_for_zero(_floor_divide),
    "mod": _zero_for_zero(jnp.mod),
    "pow": _power,
    "shift_left": _shift(jnp.left_shift),
    "shift_right": _shift(jnp.right_shift),
    "fma": lambda a, b, c: lax.add(lax.mul(a, b), c),
    "copy": lambda x: x,
    "philox": _philox,
}
