"""The members of `Tensor` that tell how and where its elements are stored."""

from __future__ import annotations

import hashlib
import importlib
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.core import basic, mutation
from oarlock.core.tensor import Tensor
from oarlock.ir import layout
from oarlock.ir.dtypes import DType
from oarlock.paddle.tensor._api import check_place, into
from oarlock.paddle.tensor.construction import full, tensor_of, zeros
from oarlock.paddle.tensor.methods import extends_tensor, replace_data


class DenseTensor:
    """What `get_tensor` gives: a tensor's elements, to read with `numpy.array` and to overwrite with `set`."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._tensor.__array__(dtype)

    def __str__(self) -> str:
        x = self._tensor
        fields = {
            "place": x.place,
            "shape": x.shape,
            "layout": x.layout,
            "dtype": x.dtype.name,
            "data": x.numpy().ravel(),
        }
        return "\n".join(f"  - {name}: {value}" for name, value in fields.items())

    def set(self, array: Any, place: Any = None, zero_copy: bool = False) -> None:
        """Replace the elements by those of `array`, which may have another shape and dtype."""
        check_place(place)
        replace_data(self._tensor, tensor_of(np.asarray(array)))

    def _share_data_with(self, other: DenseTensor) -> DenseTensor:
        replace_data(self._tensor, other._tensor)
        return self

    def shape(self) -> list[int]:
        """Return the sizes."""
        return list(self._tensor.shape)

    _get_dims = shape

    def _dtype(self) -> DType:
        return self._tensor.dtype

    def _place(self) -> Any:
        return self._tensor.place

    def _numel(self) -> int:
        return self._tensor._numel()

    def _is_initialized(self) -> bool:
        return self._tensor._is_initialized()

    def _clear(self) -> None:
        self._tensor._clear_data()

    def lod(self) -> list[list[int]]:
        """Return the offsets of sequences, of which a dense tensor has none."""
        return []


class _Device(str):
    """A device's name, with the fields that PyTorch's has."""

    type = property(lambda self: self.partition(":")[0])
    index = property(lambda self: int(self.partition(":")[2]) if ":" in self else None)  # type: ignore[assignment]


def _constant(value: Any) -> Any:
    def answer(self: Tensor) -> Any:
        return value

    answer.__doc__ = f"Return {value!r}, as every dense tensor does."
    return answer


# Oarlock lays out images and filters as it sees fit, but programs that read memory expect Paddle's row-major order.
_row_major_copies: weakref.WeakKeyDictionary[Array, np.ndarray] = weakref.WeakKeyDictionary()


def _owner(x: Tensor) -> Tensor | None:
    """Return the tensor that holds the elements of `x` if it is `x`, detached or not, and None for any other view."""
    while x._link is not None and x._link.operator is basic.detach:
        x = x._link.parent
    return x if x._link is None else None


def _is_row_major(x: Tensor) -> bool:
    return x._array.spec.strides == layout.dense_strides(x._shape)


def _address(x: Tensor) -> int:
    return x._array.view().ctypes.data if x.size else 0


@extends_tensor
class _Layout(Tensor):
    def dim(self) -> int:
        """Return the number of axes."""
        return self.ndim

    ndimension = dense_dim = dim

    def _numel(self) -> int:
        return math.prod(self._shape)

    def element_size(self) -> int:
        """Return the bytes that one element takes."""
        return self.dtype.itemsize

    itemsize = property(element_size)

    def stride(self, dim: int | None = None) -> Any:
        """Return how many elements apart in memory the neighbours along each axis are, or along `dim`."""
        strides, step = (
            list(layout.dense_strides(self._shape) if _owner(self) is not None else self._array.spec.strides),
            1,
        )
        for axis in reversed(range(self.ndim)):
            strides[axis] = step if self._shape[axis] <= 1 else strides[axis]
            step = strides[axis] * self._shape[axis]
        return strides if dim is None else strides[dim]

    get_strides = stride
    strides = property(stride)

    def is_contiguous(self) -> bool:
        """Tell whether `data_ptr` leads to the elements in row-major order, without gaps. Only a view's may not."""
        return _owner(self) is not None or _is_row_major(self)

    def contiguous(self) -> Tensor:
        """Return this tensor, or a row-major copy if it is a view that is not row-major."""
        if self.is_contiguous():
            return self
        return basic.lay_out(self, order=tuple(range(self.ndim)))

    def data_ptr(self) -> int:
        """Return the address of the first element, for reading. A write in place may change it."""
        owner = _owner(self)
        if owner is None or not self.size or (_is_row_major(self) and self._array.address is not None):
            return _address(self)
        if owner._array not in _row_major_copies:
            _row_major_copies[owner._array] = self._array.to_numpy()
        return _row_major_copies[owner._array].ctypes.data

    @property
    def offset(self) -> int:
        """How many bytes after the start of the tensor that it was cut from this view starts."""
        root: Tensor = self
        while root._link is not None:
            root = root._link.parent
        return _address(self) - _address(root) if self.size and self._is_shared_buffer_with(root) else 0

    def _is_shared_buffer_with(self, other: Tensor) -> bool:
        return np.may_share_memory(self._array.view(), other._array.view())

    def _is_initialized(self) -> bool:
        return not self._needs_startup and self._shape != (0,)

    def _md5sum(self) -> str:
        return hashlib.md5(self.numpy().tobytes(), usedforsecurity=False).hexdigest()

    def is_same_shape(self, y: Tensor) -> bool:
        """Tell whether `y` has this shape."""
        return self.shape == y.shape

    def to_dense(self) -> Tensor:
        """Return this tensor, which is dense already."""
        return self

    is_dense = _constant(True)
    is_dist = is_selected_rows = is_sparse = is_sparse_coo = is_sparse_csr = _constant(False)
    sparse_dim = _constant(0)
    placements = process_mesh = num_shard = property(_constant(None))
    layout = property(_constant("NCHW"))


@extends_tensor
class _Placement(Tensor):
    device = property(lambda self: _Device(self.place._name.replace("gpu", "cuda")))
    is_cuda = property(lambda self: self.place.is_gpu_place())
    _place_str = property(lambda self: str(self.place))

    def get_device(self) -> int:
        """Return the number of the GPU that holds this tensor, or -1."""
        return self.place.gpu_device_id() if self.is_cuda else -1

    def cuda(self, device_id: int | None = None, blocking: bool = True) -> Tensor:
        """Return this tensor on a GPU."""
        return self.to("gpu" if device_id is None else f"gpu:{device_id}")

    def pin_memory(self, blocking: bool = True) -> Tensor:
        """Return this tensor. Pinning only speeds up copies to a GPU."""
        return self

    def _to(self, device: Any = None, dtype: Any = None, blocking: bool | None = None) -> Tensor:
        return self.to(device=device, dtype=dtype)

    def _copy_to(self, place: Any, blocking: bool = True) -> Tensor:
        return self.to(place, copy=True)


@extends_tensor
class _Replacement(Tensor):
    def value(self) -> Tensor:
        """Return this tensor, as the first step of `value().get_tensor()`."""
        return self

    def get_tensor(self) -> DenseTensor:
        """Return a handle on the elements."""
        return DenseTensor(self)

    def apply(self, func: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `func(self)`. The tensor must not take a gradient."""
        if not self.stop_gradient:
            raise RuntimeError("apply: this tensor takes a gradient. Detach it first.")
        return func(self)

    def apply_(self, func: Callable[[Tensor], Tensor]) -> Tensor:
        """Replace the elements by `func(self)`."""
        return into(self, self.apply(func))

    def set_(self, source: Tensor | None = None, shape: Any = None, stride: Any = None, offset: int = 0) -> Tensor:
        """Take the elements of `source`, read as `as_strided` would. With no source, become empty."""
        if source is None:
            source = zeros([0], self.dtype)
        elif shape is not None or stride is not None or offset:
            shape = source.shape if shape is None else shape
            source = source.as_strided(shape, layout.dense_strides(shape) if stride is None else stride, offset)
        return mutation.rebind(self, source)

    def resize_(self, shape: Any, fill_zero: bool = False) -> Tensor:
        """Take another shape, keeping the first elements in row-major order. New elements are always zero."""
        resized = zeros(shape, self.dtype)
        kept = min(self.size, resized.size)
        resized.flatten()[:kept] = self.flatten()[:kept]
        return mutation.rebind(self, resized)

    def _clear_data(self) -> None:
        replace_data(self, zeros([0], self.dtype))

    _clear = _clear_to_zero_allocation = _clear_data

    def _share_buffer_to(self, other: Tensor) -> None:
        replace_data(other, self)

    _share_underline_tensor_to = _share_buffer_to

    def _slice(self, begin_idx: int, end_idx: int) -> Tensor:
        return self.detach()[begin_idx:end_idx]


class _Fallback:
    """An attribute that is worked out when read, unless the instance has its own, as a Program's variables do."""

    def __init__(self, module: str, find: Callable[[Any], Any]) -> None:
        self.module, self.find = module, find

    def __get__(self, tensor: Any, kind: Any = None) -> Any:
        return self if tensor is None else self.find(importlib.import_module(f"oarlock.paddle.{self.module}"))


Tensor.block = _Fallback("static", lambda static: static.default_main_program().global_block())  # type: ignore[attr-defined]
Tensor.type = _Fallback("base.core", lambda core: core.VarDesc.VarType.LOD_TENSOR)  # type: ignore[attr-defined]


def _publish_factory(name: str, fill: Any) -> None:
    def new(self: Tensor, *size: Any, **options: Any) -> Tensor:
        return self.new_full(options.pop("size", size[0] if len(size) == 1 else size), fill, **options)

    new.__name__, new.__doc__ = name, f"Return a tensor of this dtype with {fill} everywhere."
    setattr(Tensor, name, new)


@extends_tensor
class _Factories(Tensor):
    def new_full(self, size: Any, fill_value: Any, *, dtype: Any = None, **options: Any) -> Tensor:
        """Return a tensor of this dtype with `fill_value` everywhere."""
        return full(size, fill_value, dtype or self.dtype, **options)


for _name, _fill in {"new_empty": 0, "new_zeros": 0, "new_ones": 1}.items():
    _publish_factory(_name, _fill)
