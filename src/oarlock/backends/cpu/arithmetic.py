"""Elementwise primitives as instructions. They give the same bits on any lanes, and have no undefined cases."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from oarlock.backends.cpu import elements, functions
from oarlock.backends.cpu.builder import Register
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.reference import PHILOX_KEY_STEP, PHILOX_MULTIPLIER, PHILOX_ROUNDS
from oarlock.ir.dtypes import DType

_ON_ANY_TYPE: dict[str, Callable[..., Register]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "div": operator.truediv,
    "eq": Register.eq,
    "ne": Register.ne,
    "where": Register.select,
    "copy": lambda x: x,
}
_FLOAT_INTRINSICS = {"abs": "fabs"} | {name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")}


def apply(prim: str, operands: Sequence[Register], source: DType, result: DType, isa: Isa) -> Register:
    """Emit one primitive. `source` is the type of its first operand."""
    if prim in _ON_ANY_TYPE:
        return _ON_ANY_TYPE[prim](*operands)
    if prim in ("cast", "bitcast"):
        return getattr(elements, prim)(operands[0], source, result, isa)
    if prim == "philox":
        return _philox(*operands)
    return _on_floats(prim, operands, isa) if source.is_floating else _on_integers(prim, operands, source)


def _on_floats(prim: str, operands: Sequence[Register], isa: Isa) -> Register:
    a, b = operands[0], operands[-1]
    if prim in _FLOAT_INTRINSICS:
        return a.intrinsic(_FLOAT_INTRINSICS[prim], *operands[1:])
    if prim in functions.VECTORISED and a.element == "float":
        return functions.VECTORISED[prim](*operands, isa)
    match prim:
        case "lt" | "le":
            return getattr(operator, prim)(a, b)
        case "neg":
            return a.code.emit(a.element, a.lanes, f"fneg {a}")
        case "fma":
            return functions.fma(a, operands[1], b, isa)
        case "maximum" | "minimum":
            return elements.is_nan(b).select(b, (b > a if prim == "maximum" else b < a).select(b, a))
        case "mod" | "floordiv":
            rest = functions.from_library("fmod", operands)
            wraps = rest.ne(0) & ((rest < 0) ^ (b < 0))
            if prim == "mod":
                return wraps.select(rest + b, rest.eq(0).select(rest.intrinsic("copysign", b), rest))
            quotient = ((a - rest) / b).intrinsic("rint")
            return b.eq(0).select(a / b, wraps.select(quotient - 1, quotient))
    return functions.from_library(prim, operands)


def _on_integers(prim: str, operands: Sequence[Register], dtype: DType) -> Register:
    a, b = operands[0], operands[-1]
    sign = "u" if elements.is_unsigned(dtype) else "s"
    match prim:
        case "lt" | "le":
            return a.apply(f"icmp {sign}{prim}", b, "i1")
        case "neg":
            return 0 - a
        case "abs":
            return a if sign == "u" else a.max(0 - a)
        case "maximum" | "minimum":
            return a.intrinsic(sign + prim[:3], b)
        case "shift_left" | "shift_right":
            last = int(a.element[1:]) - 1
            if prim == "shift_right" and sign == "s":
                return a.apply("ashr", b.intrinsic("umin", last))
            moved = a.apply("shl" if prim == "shift_left" else "lshr", b & last)
            return b.apply("icmp ule", last, "i1").select(moved, 0)
        case "pow":
            return _integer_power(a, b, sign == "s")
    quotient, rest = _divide(a, b, sign == "s")
    return b.eq(0).select(0, {"floordiv": quotient, "mod": rest}[prim])


def _divide(a: Register, b: Register, signed: bool) -> tuple[Register, Register]:
    """Divide, rounding down. Dividing by 0, or the lowest integer by -1, would trap."""
    if not signed:
        divisor = b.eq(0).select(1, b)
        return a // divisor, a % divisor
    divisor = (b.eq(0) | b.eq(-1)).select(1, b)
    quotient = a.apply("sdiv", divisor)
    rest = a - quotient * divisor
    wraps = rest.ne(0) & ((rest ^ b) < 0)
    return b.eq(-1).select(0 - a, wraps.select(quotient - 1, quotient)), wraps.select(rest + b, rest)


def _integer_power(a: Register, b: Register, signed: bool) -> Register:
    code, lanes = a.code, max(a.lanes, b.lanes)
    total, square = code.variable(a.splat(lanes).like(1)), code.variable(a.splat(lanes))
    remaining = code.variable(b.max(0 - b) if signed else b)
    with code.loop(0, int(a.element[1:])):
        total.set((remaining.get() & 1).eq(1).select(total.get() * square.get(), total.get()))
        square.set(square.get() * square.get())
        remaining.set(remaining.get() >> 1)
    return ((b < 0) & a.ne(1) & a.ne(-1)).select(0, total.get()) if signed else total.get()


def _philox(counter: Register, key: Register) -> Register:
    # Staying in 64-bit lanes lets each round be one widening multiply, with no shuffles.
    low = 0xFFFFFFFF
    left, right = counter, (counter ^ key) >> 32
    for _ in range(PHILOX_ROUNDS):
        product = (left & low) * PHILOX_MULTIPLIER
        left, right, key = (product >> 32) ^ key ^ right, product, key + PHILOX_KEY_STEP
    return left.convert("trunc", "i32")
