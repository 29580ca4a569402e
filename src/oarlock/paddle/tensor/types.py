"""Dtypes, and questions about a tensor's type."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from oarlock.core import basic
from oarlock.core.state import Defaults
from oarlock.core.tensor import Size, Tensor
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType, as_dtype
from oarlock.paddle.tensor._api import FUNCTIONS, IS_PADDLE_3, public

SHORT_NAMES = {
    "half": dtypes.float16,
    "float": dtypes.float32,
    "double": dtypes.float64,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "cfloat": dtypes.complex64,
    "cdouble": dtypes.complex128,
}


class finfo:
    """The limits of a floating dtype."""

    def __init__(self, dtype: Any) -> None:
        dtype = dtypes.real_type(as_dtype(dtype))
        if not dtype.is_floating:
            raise ValueError(f"finfo: {dtype.name} is not a floating dtype. Use iinfo.")
        limits = ml_dtypes.finfo(dtype.numpy)
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution, self.bits, self.dtype = float(limits.resolution), limits.bits, dtype.name

    def __repr__(self) -> str:
        return f"paddle.finfo({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, dtype: Any) -> None:
        dtype = as_dtype(dtype)
        if not dtype.is_integer:
            raise ValueError(f"iinfo: {dtype.name} is not an integer dtype. Use finfo.")
        limits = np.iinfo(dtype.numpy)
        self.min, self.max, self.bits, self.dtype = int(limits.min), int(limits.max), limits.bits, dtype.name

    def __repr__(self) -> str:
        return f"paddle.iinfo({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


_BY_NAME = {dtype.name: dtype for dtype in dtypes.ALL} | SHORT_NAMES
FUNCTIONS.update(_BY_NAME)
# Libraries list these in tables as they are imported. No tensor can have them.
FUNCTIONS.update({name: DType(getattr(ml_dtypes, name), dtypes.FLOATING) for name in ("float8_e4m3fn", "float8_e5m2")})
FUNCTIONS.update(Tensor=Tensor, Size=Size, dtype=DType, finfo=finfo, iinfo=iinfo)
FUNCTIONS.update(inf=math.inf, nan=math.nan, pi=math.pi, e=math.e, newaxis=None)


@public(method=False)
def get_default_dtype() -> str:
    """Return the name of the dtype that Python floats and new parameters take."""
    return Defaults.dtype.name


@public(method=False)
def set_default_dtype(d: Any) -> None:
    """Set the dtype that Python floats and new parameters take."""
    if not as_dtype(d).is_floating:
        raise TypeError(f"set_default_dtype: the dtype must be a floating one, not {as_dtype(d).name}.")
    Defaults.dtype = as_dtype(d)


@public()
def cast(x: Tensor, dtype: Any) -> Tensor:
    """Return `x` converted to `dtype`."""
    return basic.cast(x, dtype=as_dtype(dtype))


def converted(x: Tensor, dtype: Any) -> Tensor:
    """Return `x` itself unless `dtype` names a type that it does not have."""
    return x if dtype is None or as_dtype(dtype) is x.dtype else basic.cast(x, dtype=as_dtype(dtype))


@public(top=False)
def astype(x: Tensor, dtype: Any) -> Tensor:
    """Return `x` converted to `dtype`. In Paddle 3 that is `x` itself if it has the type already."""
    return converted(x, as_dtype(dtype)) if IS_PADDLE_3 else cast(x, dtype)


@public(top=False)
def type_as(x: Tensor, other: Tensor) -> Tensor:
    """Return `x` in the dtype of `other`."""
    return converted(x, _dtype_of(other))


def _publish_conversion(name: str, dtype: DType) -> None:
    def convert(x: Tensor) -> Tensor:
        return converted(x, dtype)

    convert.__doc__ = f"Return this tensor as {dtype.name}."
    public(name, top=False)(convert)


for _name, _dtype in (_BY_NAME | {"byte": dtypes.uint8, "char": dtypes.int8}).items():
    _publish_conversion(_name, _dtype)


def _dtype_of(x: Any) -> DType:
    if not isinstance(x, Tensor):
        raise TypeError(f"expected a tensor, but got {type(x).__name__}.")
    return x.dtype


@public()
def is_tensor(x: Any) -> bool:
    """Tell whether `x` is a tensor."""
    return isinstance(x, Tensor)


@public()
def is_floating_point(x: Tensor) -> bool:
    """Tell whether `x` holds real floats."""
    return _dtype_of(x).is_floating


@public()
def is_integer(x: Tensor) -> bool:
    """Tell whether `x` holds integers."""
    return _dtype_of(x).is_integer


@public()
def is_complex(x: Tensor) -> bool:
    """Tell whether `x` holds complex numbers."""
    return _dtype_of(x).is_complex
