"""Element types and the rules that combine them."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

BOOL, INTEGER, FLOATING, COMPLEX = range(4)


class DType:
    """An element type. There is one object for each, so compare them with `is` or `==`."""

    __slots__ = (
        "name",
        "numpy",
        "itemsize",
        "kind",
        "is_half",
        "is_floating",
        "is_complex",
        "is_integer",
        "is_inexact",
    )

    def __init__(self, numpy_type: Any, kind: int) -> None:
        self.numpy: np.dtype[Any] = np.dtype(numpy_type)
        self.name: str = self.numpy.name
        self.itemsize: int = self.numpy.itemsize
        self.kind = kind
        self.is_integer = kind == INTEGER
        self.is_floating = kind == FLOATING
        self.is_complex = kind == COMPLEX
        self.is_inexact = kind >= FLOATING
        self.is_half = self.is_floating and self.itemsize == 2

    def __repr__(self) -> str:
        return f"paddle.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


bool_ = DType(np.bool_, BOOL)
uint8 = DType(np.uint8, INTEGER)
int8 = DType(np.int8, INTEGER)
int16 = DType(np.int16, INTEGER)
int32 = DType(np.int32, INTEGER)
int64 = DType(np.int64, INTEGER)
float16 = DType(np.float16, FLOATING)
bfloat16 = DType(ml_dtypes.bfloat16, FLOATING)
float32 = DType(np.float32, FLOATING)
float64 = DType(np.float64, FLOATING)
complex64 = DType(np.complex64, COMPLEX)
complex128 = DType(np.complex128, COMPLEX)

ALL = (bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64, complex64, complex128)

_SPELLINGS: dict[Any, DType] = {key: dtype for dtype in ALL for key in (dtype, dtype.name, dtype.numpy)}
# Paddle has no uint16 and uses the name for bfloat16.
_SPELLINGS |= {"uint16": bfloat16, np.dtype(np.uint16): bfloat16}


def as_dtype(spelling: Any) -> DType:
    """Return the dtype that a name, a NumPy type or a Python type stands for."""
    try:
        return _SPELLINGS.get(spelling) or _SPELLINGS[np.dtype(spelling or "no dtype")]
    except (TypeError, KeyError):
        names = ", ".join(dtype.name for dtype in ALL)
        raise TypeError(f"{spelling!r} is not a supported dtype. Use one of {names}.") from None


def compute_type(dtype: DType) -> DType:
    """Return the type in which arithmetic on `dtype` is done: 16-bit floats are only a way to store."""
    return float32 if dtype.is_half else dtype


def real_type(dtype: DType) -> DType:
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def promote(a: DType, b: DType) -> DType:
    """Return the smallest type of the higher kind that holds both."""
    if a is b:
        return a
    if {a, b} == {complex64, float64}:
        return complex128
    if a.kind != b.kind:
        return a if a.kind > b.kind else b
    if a.itemsize == b.itemsize:
        return float32 if a.is_floating else int16
    return a if a.itemsize > b.itemsize else b


def lowest(dtype: DType) -> Any:
    """Return the value that no other value of `dtype` is below."""
    return -np.inf if dtype.is_inexact else False if dtype is bool_ else int(np.iinfo(dtype.numpy).min)


def highest(dtype: DType) -> Any:
    return np.inf if dtype.is_inexact else True if dtype is bool_ else int(np.iinfo(dtype.numpy).max)
