"""Tensors from and to other libraries' arrays. Elements are always copied."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.paddle.tensor._api import FUNCTIONS, dtype_or, public
from oarlock.paddle.tensor.construction import tensor_of, to_tensor, zeros
from oarlock.paddle.tensor.methods import extends_tensor

_DLPACK_CPU = (1, 0)


@extends_tensor
class _Protocols(Tensor):
    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        if copy is False:
            raise BufferError("a tensor's memory cannot be shared, only copied.")
        return self.numpy().__dlpack__(**{name: value for name, value in options.items() if value is not None})

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    __long__, __nonzero__ = Tensor.__int__, Tensor.__bool__


class _Capsule:
    """Offers a bare capsule through the protocol that NumPy reads."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU


@public(method=False)
def to_dlpack(x: Tensor) -> Any:
    """Return a DLPack capsule with a copy of `x`."""
    return x.__dlpack__()


@public(method=False)
def from_dlpack(dlpack: Any, *, copy: bool | None = None) -> Tensor:
    """Return a copy of a DLPack capsule, or of an array that can give one."""
    if copy is False:
        raise BufferError("from_dlpack: a tensor cannot share another library's memory, only copy it.")
    if not hasattr(dlpack, "__dlpack__") and type(dlpack).__name__ != "PyCapsule":
        raise TypeError(f"from_dlpack: expected a DLPack capsule or an array, not {type(dlpack).__name__}.")
    return tensor_of(np.from_dlpack(dlpack if hasattr(dlpack, "__dlpack__") else _Capsule(dlpack)))


@public(method=False)
def from_numpy(ndarray: np.ndarray) -> Tensor:
    """Return a copy of an array."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected an array, not {type(ndarray).__name__}.")
    return tensor_of(ndarray)


@public(method=False)
def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """Apply `to_tensor`."""
    return to_tensor(data, dtype, device)


@public(method=False)
def asarray(obj: Any, *, dtype: Any = None, copy: bool | None = None) -> Tensor:
    """Apply `to_tensor`. If `copy` is False, return a detached view of what must be a tensor of that dtype."""
    if copy is not False:
        return to_tensor(obj, dtype)
    if not isinstance(obj, Tensor) or dtype_or(dtype, obj.dtype) is not obj.dtype:
        raise ValueError("asarray: the data has to be copied, but copy is False.")
    return obj.detach()


@public(method=False)
def tolist(x: Tensor) -> Any:
    """Return the elements as nested lists of Python numbers."""
    return x.tolist()


def frombuffer(buffer: Any, dtype: Any = "float32", count: int = -1, offset: int = 0) -> Tensor:
    """Return a copy of `count` elements, or of all, that start `offset` bytes into a buffer."""
    return tensor_of(np.frombuffer(buffer, dtypes.as_dtype(dtype).numpy, count, offset))


class MmapStorage:
    """The first `nbytes` of a file, which the `safetensors` package cuts tensors from."""

    def __init__(self, filename: Any, nbytes: int) -> None:
        self._bytes = np.memmap(filename, np.uint8, "r", shape=(nbytes,))

    def get_slice(self, dtype: Any = "uint8", start: int = 0, stop: int = -1, step: int = 1) -> Tensor:
        """Return a copy of the bytes from `start` to `stop`, read as `dtype`. A `stop` of -1 is the end."""
        return frombuffer(self._bytes[start : None if stop == -1 else stop : step], dtype)


FUNCTIONS["MmapStorage"] = MmapStorage


def _typed_constructor(name: str, dtype: DType) -> type:
    class Meta(type):
        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, Tensor) and instance.dtype is dtype

        def __call__(cls, *data: Any, device: Any = None) -> Tensor:
            if len(data) == 1 and not isinstance(data[0], int):
                return to_tensor(data[0], dtype, device)
            return zeros(data or [0], dtype, device=device)

    return Meta(name, (), {"__doc__": f"Make a {dtype.name} tensor from data, or zeros from sizes."})


for _name, _dtype in {
    "Bool": dtypes.bool_,
    "Byte": dtypes.uint8,
    "Char": dtypes.int8,
    "Short": dtypes.int16,
    "Int": dtypes.int32,
    "Long": dtypes.int64,
    "Half": dtypes.float16,
    "BFloat16": dtypes.bfloat16,
    "Float": dtypes.float32,
    "Double": dtypes.float64,
}.items():
    FUNCTIONS[f"{_name}Tensor"] = _typed_constructor(f"{_name}Tensor", _dtype)
