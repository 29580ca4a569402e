"""Tensor arrays: lists of tensors that a loop can fill. Outside a Program they are plain lists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.capture import sizes
from oarlock.capture.routine import routine
from oarlock.capture.variable import NoValueError, Variable
from oarlock.core.mutation import second_handle
from oarlock.core.operator import operator
from oarlock.core.state import state
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import dims, dtypes, layout, prims
from oarlock.ir.value import Value


class TensorArray(Variable):
    """A variable that holds a list. Its shape and dtype are those of the tensors written to it so far."""

    is_written = False

    @property
    def type(self) -> str:
        return "tensor_array"

    def note_element(self, element: Tensor) -> None:
        shape = element._shape
        if self.is_written and len(shape) == self.ndim:
            shape = tuple(size if dims.same(size, old) else sizes.fresh() for size, old in zip(shape, self._shape))
        self._describe(shape, element.dtype)
        self.is_written, self._stops = True, self._stops and element.stop_gradient

    def element_shape(self) -> list[Any]:
        if not self.is_written:
            raise ValueError(f"nothing has been written to the array {self.name}, so its tensors have no shape yet.")
        return list(self.shape)

    def append(self, x: Tensor) -> None:
        array_write(x, array_length(self), self)

    def __getitem__(self, index: Any) -> Tensor:
        return array_read(self, index)

    def __setitem__(self, index: Any, x: Tensor) -> None:
        array_write(x, index, self)

    def __len__(self) -> int:
        raise NoValueError(f"the length of {self.name} is unknown until its Program runs. Use array_length.")


@routine("create_array")
def _create() -> list[Tensor]:
    return []


@routine("write_to_array", writes=(0,))
def _write(array: list[Tensor | None], x: Tensor, index: Any) -> None:
    position = int(index)
    if position < 0:
        raise IndexError(f"array_write: the index must not be negative, but it is {position}.")
    array.extend([None] * (position + 1 - len(array)))
    array[position] = second_handle(x)


@routine("read_from_array")
def _read(array: list[Tensor | None], index: Any) -> Tensor:
    position = int(index)
    found = array[position] if -len(array) <= position < len(array) else None
    if found is None:
        raise IndexError(f"array_read: nothing was written at index {position} of an array of length {len(array)}.")
    return second_handle(found)


@routine("pop_from_array", writes=(0,))
def _pop(array: list[Tensor | None], index: Any) -> Tensor:
    found = _read.function(array, index)
    del array[int(index)]
    return found


@routine("lod_array_length")
def _length(array: list[Tensor]) -> Tensor:
    return from_numpy(np.array([len(array)], np.int64))


@operator
def join_array(*items: Value, axis: int, stack: bool) -> Value:
    return prims.concat([x.unsqueeze(axis) for x in items] if stack else items, axis)


@routine("tensor_array_to_tensor")
def _join(array: list[Tensor], *, axis: int, stack: bool) -> tuple[Tensor, Tensor]:
    if not array or any(x is None for x in array):
        raise ValueError("tensor_array_to_tensor: the array is empty, or has a gap where nothing was written.")
    extents = [1 if stack else x._shape[axis] for x in array]
    return join_array.run(array, {"axis": axis, "stack": stack}), from_numpy(np.array(extents, np.int32))


def create_array(dtype: Any, initialized_list: Sequence[Tensor] | None = None) -> Any:
    """Return an array that holds the tensors of `initialized_list`."""
    if state.tracer is None:
        return list(initialized_list or ())
    array = state.tracer.emit(_create, outputs=TensorArray((), dtypes.as_dtype(dtype)))
    for index, x in enumerate(initialized_list or ()):
        array_write(x, index, array)
    return array


def array_write(x: Tensor, i: Any, array: Any = None) -> Any:
    """Put the value that `x` has now at position `i`, and return the array, which is new if none is given."""
    array = create_array(x.dtype) if array is None else array
    if isinstance(array, TensorArray):
        state.tracer.emit(_write, [array, x, i])
        array.note_element(x)
    else:
        _write.function(array, x, i)
    return array


def array_read(array: Any, i: Any) -> Tensor:
    """Return the tensor at position `i`."""
    if not isinstance(array, TensorArray):
        if not isinstance(i, Variable | dims.Dim):
            return array[int(i)] if state.tracer is not None else _read.function(array, i)
        array = create_array(array[0].dtype, array)
    return state.tracer.emit(_read, [array, i], {}, Variable(array.element_shape(), array.dtype, array.stop_gradient))


def array_pop(array: Any, i: Any = -1) -> Tensor:
    """Remove the tensor at position `i`, and return it."""
    if not isinstance(array, TensorArray):
        return _pop.function(array, i)
    return state.tracer.emit(_pop, [array, i], {}, Variable(array.element_shape(), array.dtype, array.stop_gradient))


def array_length(array: Any) -> Any:
    """Return the length: an int for a list, and an int64 tensor of shape [1] in a Program."""
    if not isinstance(array, TensorArray):
        return len(array)
    return state.tracer.emit(_length, [array], {}, Variable((1,), dtypes.int64))


def tensor_array_to_tensor(input: Any, axis: int = 1, use_stack: bool = False, name: str | None = None) -> Any:
    """Return the tensors concatenated or stacked along `axis`, and how much of that axis each one takes."""
    attrs = {"axis": axis, "stack": use_stack}
    if state.tracer is None:
        return _join.function(input, **attrs)
    array = input if isinstance(input, TensorArray) else create_array(input[0].dtype, input)
    shape = array.element_shape()
    position = layout.normalize_axis(axis, len(shape) + use_stack)
    shape[position : position + (not use_stack)] = [-1]
    outputs = Variable(shape, array.dtype, array.stop_gradient), Variable((-1,), dtypes.int32)
    return state.tracer.emit(_join, [array], attrs, outputs)
