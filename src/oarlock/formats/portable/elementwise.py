"""Lowers elementwise primitives."""

from __future__ import annotations

import math
from collections.abc import Callable

from oarlock.formats.portable.scope import Scope, Unsupported
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.value import COMPARISONS, Value

_SAME_NAME = "add sub mul div neg abs pow sqrt exp log tanh erf sin cos tan asin acos atan sinh cosh asinh acosh atanh"
_NODES = {name: name.title() for name in f"{_SAME_NAME} floor ceil real imag complex".split()}
_NODES |= {"maximum": "Max", "minimum": "Min", "rint": "Round", "eq": "Equal", "lt": "Less", "le": "LessOrEqual"}
_LOGIC = ("and", "or", "xor", "not")


def widened(scope: Scope, dtype: DType, emit: Callable[..., str], *operands: str, narrows: bool = True) -> str:
    """Calculate on bools and short integers as int32, since runtimes have few kernels for them."""
    if dtype.is_inexact or dtype.itemsize >= 4:
        return emit(*operands)
    result = emit(*[scope.cast(x, dtypes.int32) for x in operands])
    return scope.cast(result, dtype) if narrows else result


def lower(scope: Scope, node: Value, *operands: str) -> str:
    prim, dtype = node.prim, node.inputs[-1].dtype
    if prim == "where":
        return widened(scope, dtype, lambda a, b: scope.op("Where", operands[0], a, b), *operands[1:])
    if prim in _LOGIC:
        return scope.op(prim.title() if dtype is dtypes.bool_ else f"Bitwise{prim.title()}", *operands)
    wide = dtype if dtype.is_inexact or dtype.itemsize >= 4 else dtypes.int32
    return widened(
        scope, dtype, lambda *xs: _arithmetic(scope, prim, wide, *xs), *operands, narrows=prim not in COMPARISONS
    )


def _arithmetic(scope: Scope, prim: str, dtype: DType, x: str, y: str = "", z: str = "") -> str:
    op = scope.op

    def number(value: float) -> str:
        return scope.constant(value, dtype)

    def is_negative(value: str) -> str:
        return op("Less", value, number(0))

    match prim:
        case _ if prim in _NODES:
            return op(_NODES[prim], *filter(None, (x, y)))
        case "ne":
            return op("Not", op("Equal", x, y))
        case "fma":
            return op("Add", op("Mul", x, y), z)
        case "erfc":
            return op("Sub", number(1), op("Erf", x))
        case "expm1":
            # 2 tanh(x/2) / (1 - tanh(x/2)) keeps the digits of small results.
            half = op("Tanh", op("Mul", x, number(0.5)))
            small = op("Div", op("Add", half, half), op("Sub", number(1), half))
            return op("Where", op("Less", x, number(1)), small, op("Sub", op("Exp", x), number(1)))
        case "log1p":
            small = op("Mul", x, op("Sub", number(1), op("Mul", x, op("Sub", number(0.5), op("Div", x, number(3))))))
            is_small = op("Less", op("Abs", x), number(1e-2 if dtype is dtypes.float32 else 1e-4))
            return op("Where", is_small, small, op("Log", op("Add", x, number(1))))
        case "log2" | "log10":
            return op("Div", op("Log", x), number(math.log(int(prim[3:]))))
        case "trunc":
            return op("Where", is_negative(x), op("Ceil", x), op("Floor", x))
        case "copysign":
            has_sign = op("Or", is_negative(y), is_negative(op("Div", number(1), y)))
            return op("Mul", op("Abs", x), op("Where", has_sign, number(-1), number(1)))
        case "fmod":
            return op("Mod", x, y, fmod=1)
        case "mod" if dtype.is_inexact:
            rest = op("Mod", x, y, fmod=1)
            return op("Where", is_negative(op("Mul", rest, op("Sign", y))), op("Add", rest, y), rest)
        case "mod":
            return op("Mod", x, y)
        case "floordiv" if dtype.is_inexact:
            return op("Round", op("Div", op("Sub", x, _arithmetic(scope, "mod", dtype, x, y)), y))
        case "floordiv":
            return scope.floor_divide(x, y)
        case "shift_left":
            return op("Mul", x, op("Pow", number(2), y))
        case "shift_right":
            # In two halves, since the largest shift's divisor would not fit.
            most = number(8 * dtype.itemsize - 1)
            count = op("Where", is_negative(y), most, op("Min", y, most))
            half = op("Div", count, number(2))
            for part in (half, op("Sub", count, half)):
                x = scope.floor_divide(x, op("Pow", number(2), part))
            return x
        case "atan2":
            turn = op("Where", is_negative(y), _arithmetic(scope, "copysign", dtype, number(math.pi), x), number(0))
            return op("Add", op("Where", op("Equal", x, number(0)), x, op("Atan", op("Div", x, y))), turn)
    raise Unsupported(f"the format has nothing like the primitive {prim}")
