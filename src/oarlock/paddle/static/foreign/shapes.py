"""Rules for operators that make, reshape and join tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.capture import arrays
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import dtypes
from oarlock.paddle.nn import functional as F

from .known import MOST_ELEMENTS, Known, as_tensor, whole_number
from .table import Anything, Dtype, Number, Numbers, Shaped, Tensors, rule


def are_plain(*lists: Any) -> bool:
    return all(isinstance(numbers, list) and all(isinstance(n, int) for n in numbers) for numbers in lists)


def _filled(shape: Any, value: Any, dtype: dtypes.DType) -> Any:
    if are_plain(shape) and isinstance(value, int | float) and 0 <= math.prod(shape) <= MOST_ELEMENTS:
        return Known.of([value] * math.prod(shape), shape, dtype)
    return paddle.full(shape, value, dtype)


@rule("fill_constant full")
def full(dtype: Dtype, shape: Numbers = [], value: Number = 0.0, str_value: str = "") -> Any:
    if str_value and isinstance(value, float):
        value = int(str_value) if str_value.removeprefix("-").isdecimal() else float(str_value)
    return _filled(shape, whole_number(value, dtype) if dtype.is_integer else value, dtype)


@rule("empty")
def empty(shape: Numbers, *, dtype: Dtype) -> Any:
    return _filled(shape, 0, dtype)


@rule("full_with_tensor")
def full_with_tensor(value: Number, shape: Numbers, dtype: Dtype) -> Any:
    return _filled(shape, value, dtype)


@rule("fill_any_like fill_zeros_like full_like empty_like fill_any 3:fill")
def full_like(x: Shaped, value: Number = 0.0, dtype: Dtype = None) -> Any:
    return _filled(list(x._shape), value, dtype or x.dtype)


@rule("fill_constant_batch_size_like full_batch_size_like")
def full_batch_size_like(
    x: Shaped,
    shape: Numbers,
    dtype: Dtype,
    value: Number = 0.0,
    str_value: str = "",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Any:
    return full(dtype, with_batch_size(shape, x, input_dim_idx, output_dim_idx), value, str_value)


def with_batch_size(shape: Any, x: Any, source: int, target: int) -> list[Any]:
    return [x._shape[source] if at == target else size for at, size in enumerate(shape)]


@rule("full_int_array")
def full_int_array(value: Numbers, dtype: Dtype) -> Known:
    return Known(value, dtype)


def listed_values(dtype: dtypes.DType, shape: Any, *lists: Any) -> Any:
    numbers: list[Any] = next((values for values in lists if values), [])
    if len(numbers) <= MOST_ELEMENTS:
        return Known.of(numbers, shape, dtype)
    return from_numpy(np.reshape(numbers, shape), dtype)


@rule("assign_value")
def assign_value(
    output: Shaped = None,
    *,
    shape: Numbers,
    dtype: Dtype,
    values: Any = None,
    fp32_values: Any = None,
    fp64_values: Any = None,
    int32_values: Any = None,
    int64_values: Any = None,
    bool_values: Any = None,
) -> Any:
    return listed_values(dtype, shape, values, fp32_values, fp64_values, int32_values, int64_values, bool_values)


@rule("range arange range_v2")
def arange(start: Number, end: Number, step: Number, dtype: Dtype = None) -> Tensor:
    is_real = any(isinstance(n, float) or getattr(n, "dtype", dtypes.int64).is_floating for n in (start, end, step))
    return paddle.arange(start, end, step, dtype or ("float32" if is_real else "int64"))


@rule("linspace")
def linspace(start: Number, stop: Number, num: Number, dtype: Dtype = dtypes.float32) -> Tensor:
    return paddle.linspace(start, stop, num, dtype)


@rule("eye")
def eye(num_rows: Number, num_columns: Number, dtype: Dtype) -> Tensor:
    counts = [int(count) if isinstance(count, float) else count for count in (num_rows, num_columns)]
    return paddle.eye(counts[0], None if are_plain(counts[1:]) and counts[1] < 0 else counts[1], dtype)


@rule("assign assign_out share_data memcpy memcpy_d2h memcpy_h2d print rnn_memory_helper shrink_rnn_memory", x="In")
def assign(x: Shaped) -> Any:
    return x


@rule("shape shape64")
def shape(x: Shaped) -> Known:
    return Known(list(x._shape), dtypes.int64)


@rule("size numel")
def numel(x: Shaped) -> Known:
    return Known([math.prod(x._shape)], dtypes.int64).reshape(())


@rule("builtin.combine")
def combine(x: Anything) -> Any:
    return list(x)


rule("builtin.split")(combine)


@rule("builtin.slice")
def element(x: Anything, index: int) -> Tensor:
    return x[index]


@rule("reshape reshape2", folds=True)
def reshape(x: Tensor, shape: Numbers) -> Tensor:
    is_foldable = are_plain(shape) and 0 not in shape
    return (x if is_foldable else as_tensor(x)).reshape(shape)


@rule("squeeze squeeze2", folds=True, axis="axes")
def squeeze(x: Tensor, axis: Numbers = None) -> Tensor:
    return x.squeeze(axis or None) if isinstance(axis, list | None) else as_tensor(x).squeeze(axis)


@rule("unsqueeze unsqueeze2", folds=True, axis="axes")
def unsqueeze(x: Tensor, axis: Numbers) -> Tensor:
    return (x if are_plain(axis) else as_tensor(x)).unsqueeze(axis)


@rule("flatten_contiguous_range 3:flatten")
def flatten(x: Tensor, start_axis: int, stop_axis: int) -> Tensor:
    return x.flatten(start_axis, stop_axis)


@rule("2:flatten flatten2")
def flatten_to_matrix(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape([math.prod(x._shape[:axis]), math.prod(x._shape[axis:])])


@rule("transpose transpose2", perm="axis")
def transpose(x: Tensor, perm: Numbers) -> Tensor:
    return x.transpose(perm)


@rule("concat", folds=True)
def concat(x: Tensors, axis: Number = 0) -> Any:
    if isinstance(x[0], arrays.TensorArray):
        return arrays.tensor_array_to_tensor(x[0], axis)[0]
    if isinstance(x[0], Known) and isinstance(axis, int):
        return Known(np.concatenate([np.atleast_1d(part.values) for part in x], axis), x[0].dtype)
    return paddle.concat(as_tensor(x), axis)


@rule("stack", folds=True)
def stack(x: Tensors, axis: int = 0) -> Any:
    if isinstance(x[0], Known):
        return Known(np.stack([part.values.reshape(x[0].shape) for part in x], axis), x[0].dtype)
    return paddle.stack(x, axis)


@rule("split")
def split(x: Tensor, sections: Numbers = None, axis: Number = 0, num: int = 0) -> Tensors:
    return list(paddle.split(x, num or sections, axis))


@rule("split_with_num")
def split_with_num(x: Tensor, axis: Number, num: int) -> Tensors:
    return list(paddle.split(x, num, axis))


@rule("unbind unstack")
def unbind(x: Tensor, axis: int = 0, num: int = 0) -> Tensors:
    before = (slice(None),) * (axis % x.ndim)
    return [x[(*before, at)] for at in range(num or x.shape[axis])]


@rule("tile 2:expand", repeat_times="expand_times")
def tile(x: Tensor, repeat_times: Numbers) -> Tensor:
    return paddle.tile(x, repeat_times)


@rule("expand_v2 3:expand", shape="expand_shapes")
def expand(x: Tensor, shape: Numbers) -> Tensor:
    return paddle.expand(x, shape)


@rule("expand_as_v2 3:expand_as", y="target_tensor")
def expand_as(x: Tensor, y: Shaped = None, target_shape: Numbers = None) -> Tensor:
    return paddle.expand(x, target_shape if y is None else list(y._shape))


@rule("2:expand_as", y="target_tensor")
def tile_as(x: Tensor, y: Shaped) -> Tensor:
    return paddle.tile(x, [wanted // size for wanted, size in zip(y._shape, x._shape)])


@rule("flip reverse", axis="dims")
def flip(x: Tensor, axis: Numbers) -> Tensor:
    return x.flip(axis)


@rule("roll", axis="dims")
def roll(x: Tensor, shifts: Numbers, axis: Numbers = None) -> Tensor:
    return paddle.roll(x, shifts, axis or None)


@rule("repeat_interleave repeat_interleave_with_tensor_index", axis="dim")
def repeat_interleave(x: Tensor, repeats: Any, axis: int = 0) -> Tensor:
    return paddle.repeat_interleave(x, as_tensor(repeats), axis)


@rule("tril_triu tril")
def tril(x: Tensor, diagonal: int = 0, lower: bool = True) -> Tensor:
    return (paddle.tril if lower else paddle.triu)(x, diagonal)


@rule("triu")
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    return paddle.triu(x, diagonal)


@rule("diag diag_v2", x="Diagonal")
def diag(x: Tensor, offset: int = 0, padding_value: float = 0.0) -> Tensor:
    return paddle.diag(x, offset, padding_value)


@rule("meshgrid")
def meshgrid(x: Tensors) -> Tensors:
    return list(paddle.meshgrid(*x))


@rule("one_hot_v2 3:one_hot", classes="depth")
def one_hot(x: Tensor, classes: Number, allow_out_of_range: bool = False) -> Tensor:
    if allow_out_of_range:
        return (x.unsqueeze(-1) == paddle.arange(classes, dtype=x.dtype)).astype("float32")
    return F.one_hot(x, classes)


@rule("2:one_hot")
def one_hot_of_column(x: Tensor, depth: Number, allow_out_of_range: bool = False) -> Tensor:
    return one_hot(x.squeeze(-1), depth, allow_out_of_range)


@rule("assert")
def check(cond: Tensor) -> None:
    paddle.static.nn.control_flow.Assert(cond)
