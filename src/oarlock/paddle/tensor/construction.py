"""Functions that make tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.core import basic
from oarlock.core.state import Defaults
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType, as_dtype
from oarlock.ops import creation, elementwise
from oarlock.ops import shape as shape_ops
from oarlock.paddle.device.moving import device_guard, moved
from oarlock.paddle.tensor._api import IS_PADDLE_3, SCALARS_ARE_1D, attribute, dtype_or, into, public
from oarlock.paddle.tensor.types import converted


def _holds_tensors(data: Any) -> bool:
    kinds = set(map(type, data))
    if any(issubclass(kind, Tensor) for kind in kinds):
        return True
    return (list in kinds or tuple in kinds) and any(isinstance(x, list | tuple) and _holds_tensors(x) for x in data)


def tensor_of(data: Any, dtype: DType | None = None) -> Tensor:
    """Return `data` as a tensor: the very one, if it is one of the right type already."""
    if isinstance(data, Tensor):
        return converted(data, dtype)
    if isinstance(data, list | tuple) and _holds_tensors(data):
        parts = [tensor_of(part, dtype) for part in data]
        if len({part.ndim for part in parts}) > 1 and all(part.size == 1 for part in parts):
            parts = [shape_ops.reshape(part, shape=()) for part in parts]
        return shape_ops.stack(*parts, axis=0)
    try:
        values = np.asarray(data)
    except ValueError:
        raise ValueError("to_tensor: the nested lists must all have the same lengths.") from None
    if values.dtype.kind in "OSUMm":
        raise TypeError(f"to_tensor: expected numbers, but got {type(data).__name__} data of type {values.dtype}.")
    if dtype is None and not isinstance(data, np.ndarray) and not (IS_PADDLE_3 and isinstance(data, np.generic)):
        if values.dtype == np.int32 and not isinstance(data, np.generic):
            dtype = dtypes.int64
        elif values.dtype.kind == "f":
            dtype = Defaults.dtype
        elif values.dtype.kind == "c":
            dtype = dtypes.promote(Defaults.dtype, dtypes.complex64)
    if values.dtype == np.uint16 and dtype not in (None, dtypes.bfloat16):
        values = values.astype(np.int32)  # Asked for another type, these are integers and not bfloat16 bits.
    with np.errstate(all="ignore"):
        return from_numpy(values, dtype)


@public(method=False)
def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Tensor:
    """Return a new leaf with a copy of `data`. Python floats take the default dtype, and arrays keep theirs."""
    if place is not None:
        with device_guard(place):
            tensor = moved(to_tensor(data, dtype), place)
        tensor.stop_gradient = bool(stop_gradient)
        return tensor
    if SCALARS_ARE_1D and np.isscalar(data):
        data = [data]
    tensor = tensor_of(data, None if dtype is None else as_dtype(dtype))
    if isinstance(data, Tensor) or not tensor.stop_gradient:
        tensor = elementwise.identity(basic.detach(tensor))
    tensor.stop_gradient = bool(stop_gradient)
    return tensor


@public()
def clone(x: Tensor) -> Tensor:
    """Return a copy of `x` through which gradients flow."""
    return elementwise.identity(x)


@public(method=False)
def assign(x: Any, output: Tensor | None = None) -> Tensor:
    """Return a copy of `x`, which is written into `output` if one is given."""
    copy = clone(x) if isinstance(x, Tensor) else tensor_of([x] if np.isscalar(x) else x)
    return copy if output is None else into(output, copy)


def _filled(shape: Any, fill: Any, dtype: DType) -> Tensor:
    return creation.fill(float(fill) if isinstance(fill, str) else fill, shape=attribute(shape), dtype=dtype)


@public(method=False)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """Return a tensor with `fill_value` everywhere."""
    kinds = {bool: dtypes.bool_, complex: dtypes.complex128}
    return _filled(shape, fill_value, dtype_or(dtype, kinds.get(type(fill_value))))


@public("zeros empty", method=False, spread="shape")
def zeros(shape: Any, dtype: Any = None) -> Tensor:
    """Return a tensor of zeros."""
    return _filled(shape, 0, dtype_or(dtype))


@public(method=False, spread="shape")
def ones(shape: Any, dtype: Any = None) -> Tensor:
    """Return a tensor of ones."""
    return _filled(shape, 1, dtype_or(dtype))


@public(method=False)
def full_like(x: Tensor, fill_value: Any, dtype: Any = None) -> Tensor:
    """Return a tensor with the shape of `x` and `fill_value` everywhere."""
    fill = float(fill_value) if isinstance(fill_value, str) else fill_value
    return basic.full_like(x, fill, dtype=None if dtype is None else as_dtype(dtype))


@public("zeros_like empty_like", method=False)
def zeros_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Return zeros in the shape of `x`."""
    return full_like(x, 0, dtype)


@public(method=False)
def ones_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Return ones in the shape of `x`."""
    return full_like(x, 1, dtype)


def _is_fractional(number: Any) -> bool:
    return number.dtype.is_floating if isinstance(number, Tensor) else np.asarray(number).dtype.kind == "f"


@public(method=False)
def arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """Return the numbers from `start` up to but not including `end`, `step` apart."""
    bounds = (0, start, step) if end is None else (start, end, step)
    default = None if any(map(_is_fractional, bounds)) else dtypes.int64
    return creation.arange(bounds[0], step, bounds=bounds, dtype=dtype_or(dtype, default))


@public(method=False)
def linspace(start: Any, stop: Any, num: Any, dtype: Any = None) -> Tensor:
    """Return `num` evenly spaced numbers from `start` to `stop`, both included."""
    return creation.linspace(start, stop, count=num, dtype=dtype_or(dtype))


@public(method=False)
def logspace(start: Any, stop: Any, num: Any, base: Any = 10.0, dtype: Any = None) -> Tensor:
    """Return `base` raised to `num` evenly spaced powers from `start` to `stop`."""
    return converted(base ** linspace(start, stop, num, dtypes.float64), dtype_or(dtype))


@public(method=False)
def eye(num_rows: Any, num_columns: Any = None, dtype: Any = None) -> Tensor:
    """Return a matrix with ones on its diagonal and zeros elsewhere."""
    return creation.eye(shape=(num_rows, num_rows if num_columns is None else num_columns), dtype=dtype_or(dtype))


@public("range", method=False)
def closed_range(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """Return floats from `start` to `end`, `step` apart. Unlike in `arange`, `end` is included."""
    start, end = (0, start) if end is None else (start, end)
    if not step:
        raise ValueError("range: the step cannot be 0.")
    # Rounding may leave the quotient just short of a whole number, as in 0.3 / 0.1.
    last = math.floor((end - start) / step + 1e-9)
    return arange(start, start + (last + 0.5) * step, step, dtype_or(dtype))


@public(method=False)
def fill_constant(shape: Any, dtype: Any, value: Any, force_cpu: bool = False, out: Tensor | None = None) -> Tensor:
    """Apply `full`, with fluid's order of arguments."""
    return full(shape, value, dtype, out=out)


@public(method=False)
def create_tensor(dtype: Any, name: str | None = None, persistable: bool = False) -> Tensor:
    """Return an empty tensor for `assign` to fill."""
    tensor = zeros([0], dtype)
    tensor.name, tensor.persistable = name or tensor.name, persistable
    return tensor


@public(method=False)
def check_shape(shape: Any, op_name: str = "check_shape") -> None:
    """Raise unless `shape` is an integer tensor, or a list of integers and such tensors."""
    for size in shape if isinstance(shape, list | tuple) else [shape]:
        if not (size.dtype.is_integer if isinstance(size, Tensor) else isinstance(size, int) and size is not shape):
            raise TypeError(f"{op_name}: {shape!r} is not a shape.")
