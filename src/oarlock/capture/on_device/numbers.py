"""A Program's Python numbers and bools, kept on the device until Python itself needs one."""

from __future__ import annotations

import operator as python
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.backends.array import placement
from oarlock.capture.convert.symbolic import FUNCTIONS
from oarlock.core import basic
from oarlock.core.operator import operator
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes, prims
from oarlock.ir.value import Value

TYPES = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64}
_FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: getattr(python, name) for name in "add sub mul truediv floordiv mod neg abs lt le gt ge".split()},
    "eq": Value.eq,
    "ne": Value.ne,
    "not_": lambda x: x.eq(0),
    "range_length": lambda start, stop, step: prims.maximum(-((start - stop) // step), 0),
}
_CONVERSIONS = ("bool", "int", "float", "index", "item")
_DIVISIONS = ("truediv", "floordiv", "mod", "range_length")
# Adding a constant below this size at each turn cannot overflow in any loop that ends.
_SMALL = 1 << 20


class DeviceNumber(Tensor):
    """Stands for a Python bool, int or float."""

    @staticmethod
    def on(array: Any) -> DeviceNumber:
        number = object.__new__(DeviceNumber)
        number._array = array
        return number

    @staticmethod
    def of(value: Any) -> DeviceNumber:
        if isinstance(value, DeviceNumber):
            return value
        return DeviceNumber.on(basic.full.run((value,), {"shape": (), "dtype": TYPES[type(value)]})._array)


def type_of(value: Any) -> type | None:
    """Return bool, int or float for a number that a device can hold, and otherwise None."""
    if isinstance(value, DeviceNumber):
        return _element_type(value)
    fits = type(value) in TYPES and (type(value) is not int or abs(value) < 1 << 63)
    return type(value) if fits else None


def _element_type(x: Tensor) -> type:
    return bool if x.dtype is dtypes.bool_ else int if x.dtype.is_integer else float


def read(value: Any) -> Any:
    """Return the Python number that `value` stands for, or else `value`."""
    return value.item() if value.__class__ is DeviceNumber else value


def calculate(function: str, *operands: Any) -> Any:
    """Apply one of a Program's Python functions, on the device if its operands are there and it can be."""
    if placement.current is not None and any(isinstance(x, Tensor) for x in operands):
        found = _converted(function, *operands) if function in _CONVERSIONS else _calculated(function, operands)
        if found is not None:
            return DeviceNumber.on(found._array)
    return FUNCTIONS[function](*(operands if function == "is_none" else map(read, operands)))


def _converted(function: str, x: Tensor, *index: Any) -> Tensor | None:
    if index or x.size != 1 or x.dtype.is_complex:
        return None
    own = _element_type(x)
    wanted = own if function == "item" else {"bool": bool, "float": float}.get(function, int)
    # Python refuses to make an int of a NaN.
    return None if (own, wanted) == (float, int) else _as_number.run((x,), {"dtype": TYPES[wanted]})


def _calculated(function: str, operands: Sequence[Any]) -> Tensor | None:
    if function == "range_length":
        operands = (0, *operands, 1) if len(operands) == 1 else (*operands, 1)[:3]
    types = list(map(type_of, operands))
    if function not in _FORMULAS or None in types:
        return None
    if function in _DIVISIONS and (isinstance(operands[-1], Tensor) or not operands[-1]):
        return None  # Python raises if it is zero.
    is_real = float in types or function == "truediv"
    limit = {"add": _SMALL, "sub": _SMALL, "mul": 1}.get(function)
    is_safe = is_real or limit is None or any(not isinstance(x, Tensor) and abs(x) <= limit for x in operands)
    attrs = {"function": function, "dtype": TYPES[float if is_real else int], "may_overflow": not is_safe}
    return _arithmetic.run(operands, attrs)


@operator(name="as_python_number", narrow=False)
def _as_number(x: Value, *, dtype: dtypes.DType) -> Value:
    return x.reshape(()).astype(dtype).detach()


@operator(name="python_arithmetic", narrow=False)
def _arithmetic(*operands: Value, function: str, dtype: dtypes.DType, may_overflow: bool) -> Value:
    formula = _FORMULAS[function]
    result = formula(*[x.astype(dtype) for x in operands])
    if not may_overflow:
        return result
    fits = abs(formula(*[x.astype(dtypes.float64) for x in operands])) < 2.0**63
    return prims.require(result, fits, OverflowError, "a Python int in a branch or a loop outgrew a device's 64 bits.")
