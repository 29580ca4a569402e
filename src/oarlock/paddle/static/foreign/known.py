"""Small tensors whose values are known while a model is translated.

Exported models work out shapes with tensor operators. Doing that on sizes instead keeps a run in one plan, since
nothing then has to read a tensor to learn a shape.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.core import basic
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import dtypes
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import DType
from oarlock.paddle import tensor as T

MOST_ELEMENTS = 64


def _arithmetic(function: Callable[[Any, Any], Any]) -> Callable[[Known, Any], Known]:
    return lambda self, other: Known(function(self.values, getattr(other, "values", other)), self.dtype)


class Known:
    """Numbers and unknown sizes, with the few methods of a tensor that shape arithmetic needs."""

    def __init__(self, values: Any, dtype: DType) -> None:
        self.values, self.dtype = np.array(values, object), dtype
        self.shape = self._shape = self.values.shape
        self.ndim, self.size = self.values.ndim, self.values.size

    @staticmethod
    def of(numbers: Any, shape: Sequence[int], dtype: DType) -> Known:
        return Known(np.array(numbers).astype(dtype.numpy).astype(object), dtype).reshape(shape)

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(value, Dim) for value in self.values.flat)

    def tolist(self) -> list[Any]:
        return self.values.ravel().tolist()

    def reshape(self, shape: Sequence[int]) -> Known:
        return Known(self.values.reshape(shape), self.dtype)

    def squeeze(self, axes: Sequence[int] | None) -> Known:
        return Known(
            self.values.squeeze(tuple(axis for axis in axes if self.shape[axis] == 1) if axes else None), self.dtype
        )

    def unsqueeze(self, axes: Sequence[int]) -> Known:
        return Known(np.expand_dims(self.values, tuple(axes)), self.dtype)

    def astype(self, dtype: DType) -> Any:
        if self.is_constant:
            return Known.of(self.tolist(), self.shape, dtype)
        return Known(self.values, dtype) if dtype.is_integer else self.tensor().astype(dtype)

    def __getitem__(self, index: Any) -> Known:
        return Known(self.values[index], self.dtype)

    __add__, __sub__, __mul__ = map(_arithmetic, (operator.add, operator.sub, operator.mul))
    __floordiv__ = _arithmetic(operator.floordiv)

    def tensor(self) -> Tensor:
        if self.is_constant:
            return from_numpy(self.values.astype(self.dtype.numpy))
        return T.concat([basic.full(value, shape=(1,), dtype=self.dtype) for value in self.tolist()]).reshape(
            self.shape
        )


def as_tensor(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(as_tensor, value))
    return value.tensor() if isinstance(value, Known) else value


def whole_number(number: Any, dtype: DType) -> Any:
    """Files hold the values of integers as floats, which may lie beyond their type's range."""
    if not isinstance(number, float):
        return number
    return int(min(max(number, dtypes.lowest(dtype)), dtypes.highest(dtype)))
