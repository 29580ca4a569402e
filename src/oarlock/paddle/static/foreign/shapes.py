"""Rules for operators that make, cut, join and index tensors and tensor arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.capture import arrays, control
from oarlock.core import basic
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import dtypes
from oarlock.paddle.nn import functional as F

from .known import MOST_ELEMENTS, Known, as_tensor
from .table import Anything, Dtype, Number, Numbers, Shaped, Tensors, rule

# Paddle spells "to the end" as a number at least this large.
_ENDLESS = 10**7


def _are_plain(*lists: Any) -> bool:
    return all(isinstance(numbers, list) and all(isinstance(n, int) for n in numbers) for numbers in lists)


def _filled(shape: Any, value: Any, dtype: dtypes.DType) -> Any:
    if _are_plain(shape) and isinstance(value, int | float) and 0 <= math.prod(shape) <= MOST_ELEMENTS:
        return Known.of([value] * math.prod(shape), shape, dtype)
    return paddle.full(shape, value, dtype)


@rule("fill_constant full")
def full(dtype: Dtype, shape: Numbers = [], value: Number = 0.0, str_value: str = "") -> Any:
    if str_value and isinstance(value, float):
        value = int(str_value) if str_value.removeprefix("-").isdecimal() else float(str_value)
    if dtype.is_integer and isinstance(value, float):
        value = min(max(int(value), dtypes.lowest(dtype)), dtypes.highest(dtype))
    return _filled(shape, value, dtype)


@rule("full_with_tensor")
def full_with_tensor(value: Number, shape: Numbers, dtype: Dtype) -> Any:
    return _filled(shape, value, dtype)


@rule("fill_any_like fill_zeros_like full_like")
def full_like(x: Shaped, value: Number = 0.0, dtype: Dtype = None) -> Any:
    return _filled(list(x._shape), value, dtype or x.dtype)


@rule("fill_constant_batch_size_like full_batch_size_like")
def full_batch_size_like(
    x: Shaped, shape: Numbers, dtype: Dtype, value: Number = 0.0, input_dim_idx: int = 0, output_dim_idx: int = 0
) -> Any:
    return _filled([x._shape[input_dim_idx] if at == output_dim_idx else n for at, n in enumerate(shape)], value, dtype)


@rule("full_int_array")
def full_int_array(value: Numbers, dtype: Dtype) -> Known:
    return Known(value, dtype)


def _listed_values(dtype: dtypes.DType, shape: Any, *lists: Any) -> Any:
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
    return _listed_values(dtype, shape, values, fp32_values, fp64_values, int32_values, int64_values, bool_values)


@rule("range arange")
def arange(start: Number, end: Number, step: Number, dtype: Dtype = None) -> Tensor:
    is_real = any(isinstance(n, float) or getattr(n, "dtype", dtypes.int64).is_floating for n in (start, end, step))
    return paddle.arange(start, end, step, dtype or ("float32" if is_real else "int64"))


@rule("linspace")
def linspace(start: Number, stop: Number, num: Number, dtype: Dtype = dtypes.float32) -> Tensor:
    return paddle.linspace(start, stop, num, dtype)


@rule("eye")
def eye(num_rows: Number, num_columns: Number, dtype: Dtype) -> Tensor:
    counts = [int(count) if isinstance(count, float) else count for count in (num_rows, num_columns)]
    return paddle.eye(counts[0], None if _are_plain(counts[1:]) and counts[1] < 0 else counts[1], dtype)


@rule("uniform_random uniform")
def uniform(shape: Numbers, min: Number = -1.0, max: Number = 1.0, dtype: Dtype = dtypes.float32) -> Tensor:
    return paddle.uniform(shape, dtype, min, max)


@rule("gaussian_random gaussian")
def gaussian(shape: Numbers, mean: float = 0.0, std: float = 1.0, dtype: Dtype = dtypes.float32) -> Tensor:
    return paddle.randn(shape, dtype) * std + mean


@rule("assign assign_out share_data memcpy print", x="In")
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
    is_foldable = _are_plain(shape) and 0 not in shape
    return (x if is_foldable else as_tensor(x)).reshape(shape)


@rule("squeeze squeeze2", folds=True, axis="axes")
def squeeze(x: Tensor, axis: Numbers = None) -> Tensor:
    return x.squeeze(axis or None) if isinstance(axis, list | None) else as_tensor(x).squeeze(axis)


@rule("unsqueeze unsqueeze2", folds=True, axis="axes")
def unsqueeze(x: Tensor, axis: Numbers) -> Tensor:
    return (x if _are_plain(axis) else as_tensor(x)).unsqueeze(axis)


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


@rule("slice strided_slice", folds=True)
def slice_(
    x: Tensor,
    starts: Numbers,
    ends: Numbers,
    strides: Numbers = None,
    *,
    axes: Numbers,
    release: Any,
    decrease_axis: Numbers = None,
) -> Any:
    if isinstance(x, arrays.TensorArray):
        if not decrease_axis:
            raise NotImplementedError("it takes a range of a tensor array.")
        return arrays.array_read(x, starts[0])
    steps = [1] * len(axes) if strides is None else strides
    if release < (3,) and _are_plain(ends, steps):
        # Going backwards, an end of -1 meant the place before the first element.
        ends = [-_ENDLESS if end == -1 and step < 0 else end for end, step in zip(ends, steps)]
    index = _index(x, (starts, ends, steps), axes, decrease_axis)
    return (x if _are_plain(starts, ends, steps) else as_tensor(x))[tuple(index)]


def _python_slice(start: Any, end: Any, step: Any) -> slice:
    """With no bounds, a whole axis of unknown size is known to keep that size."""
    if not _are_plain([start, end, step]):
        return slice(start, end, step)
    is_open = abs(end) >= _ENDLESS and (end < 0) == (step < 0)
    return slice(None if (start, step) == (0, 1) else start, None if is_open else end, step)


def _index(x: Tensor, bounds: Any, axes: Any, decreased: Any) -> list[Any]:
    index: list[Any] = [slice(None)] * x.ndim
    for at, axis in enumerate(axes):
        start, end, step = (n.reshape([]) if isinstance(n := each[at], Tensor) else n for each in bounds)
        index[axis] = start if axis in (decreased or ()) else _python_slice(start, end, step)
    return index


def _with_slice_set(x: Tensor, value: Any, bounds: Any, axes: Any, decreased: Any, added: Any) -> Tensor:
    index = _index(x, bounds, axes, decreased)
    for axis in added or ():
        index.insert(axis, None)
    y = x.clone()
    y[tuple(index)] = value
    return y


@rule("set_value", value="ValueTensor", values="fp32_values")
def set_value(
    x: Tensor,
    starts: Numbers,
    ends: Numbers,
    steps: Numbers,
    axes: Numbers,
    decrease_axes: Numbers = None,
    none_axes: Numbers = None,
    value: Tensor | None = None,
    shape: Numbers = None,
    values: Any = None,
    fp64_values: Any = None,
    int32_values: Any = None,
    int64_values: Any = None,
    bool_values: Any = None,
) -> Tensor:
    if value is None:
        value = as_tensor(_listed_values(x.dtype, shape, values, fp64_values, int32_values, int64_values, bool_values))
    return _with_slice_set(x, value, (starts, ends, steps), axes, decrease_axes, none_axes)


@rule("set_value_with_tensor")
def set_value_with_tensor(
    x: Tensor,
    value: Tensor,
    starts: Numbers,
    ends: Numbers,
    steps: Numbers,
    axes: Numbers,
    decrease_axes: Numbers = None,
    none_axes: Numbers = None,
) -> Tensor:
    return _with_slice_set(x, value, (starts, ends, steps), axes, decrease_axes, none_axes)


@rule("tile 2:expand", repeat_times="expand_times")
def tile(x: Tensor, repeat_times: Numbers) -> Tensor:
    return paddle.tile(x, repeat_times)


@rule("expand_v2 3:expand", shape="expand_shapes")
def expand(x: Tensor, shape: Numbers) -> Tensor:
    return paddle.expand(x, shape)


@rule("expand_as_v2 3:expand_as", y="target_tensor")
def expand_as(x: Tensor, y: Shaped = None, target_shape: Numbers = None) -> Tensor:
    return paddle.expand(x, target_shape if y is None else list(y._shape))


@rule("flip reverse")
def flip(x: Tensor, axis: Numbers) -> Tensor:
    return x.flip(axis)


@rule("roll")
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


@rule("diag_v2 3:diag")
def diag(x: Tensor, offset: int = 0, padding_value: float = 0.0) -> Tensor:
    return paddle.diag(x, offset, padding_value)


@rule("meshgrid")
def meshgrid(x: Tensors) -> Tensors:
    return list(paddle.meshgrid(*x))


@rule("one_hot_v2 3:one_hot", classes="depth")
def one_hot(x: Tensor, classes: Number) -> Tensor:
    return F.one_hot(x, classes)


@rule("2:one_hot")
def one_hot_of_column(x: Tensor, depth: Number) -> Tensor:
    return F.one_hot(x.squeeze(-1), depth)


@rule("gather")
def gather(x: Tensor, index: Tensor, axis: Number = 0) -> Tensor:
    return paddle.gather(x, index, axis)


@rule("index_select", axis="dim")
def index_select(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return paddle.index_select(x, index, axis)


def _add_lookup(name: str) -> None:
    @rule(name, index="Mask")
    def lookup(x: Tensor, index: Tensor) -> Tensor:
        return getattr(paddle, name)(x, index)


for _name in ("gather_nd", "index_sample", "masked_select"):
    _add_lookup(_name)


@rule("take_along_axis")
def take_along_axis(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return paddle.take_along_axis(x, index, axis, broadcast=False)


@rule("put_along_axis")
def put_along_axis(
    x: Tensor, index: Tensor, value: Tensor, axis: int, reduce: str = "assign", include_self: bool = True
) -> Tensor:
    return paddle.put_along_axis(x, index, value, axis, reduce, include_self, broadcast=False)


@rule("scatter", index="Ids")
def scatter(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True) -> Tensor:
    return paddle.scatter(x, index, updates, overwrite)


@rule("scatter_nd_add")
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return paddle.scatter_nd_add(x, index, updates)


@rule("index_put")
def index_put(x: Tensor, indices: Tensors, value: Tensor, accumulate: bool = False) -> Tensor:
    return paddle.index_put(x, tuple(indices), value, accumulate)


@rule("where_index nonzero")
def nonzero(condition: Tensor) -> Tensor:
    return paddle.nonzero(condition)


@rule("unique", "Out Indices Index Counts")
def unique(x: Tensor, axis: Number = None, is_sorted: bool = False) -> tuple[Tensor, ...]:
    if not is_sorted:
        raise NotImplementedError("it keeps values in the order in which they first come.")
    return tuple(paddle.unique(x, True, True, True, axis))


@rule("create_array")
def create_array(dtype: Dtype) -> Any:
    return arrays.create_array(dtype or dtypes.float32)


@rule("write_to_array array_write")
def array_write(array: Tensor, x: Tensor, i: Number) -> Any:
    return arrays.array_write(x, i, array)


@rule("array_pop")
def array_pop(x: Tensor, index: int = -1) -> tuple[Any, Tensor]:
    return x, arrays.array_pop(x, index)


@rule("read_from_array array_read slice_array_dense")
def array_read(x: Tensor, i: Number) -> Tensor:
    return arrays.array_read(x, i)


@rule("lod_array_length array_length")
def array_length(x: Tensor) -> Tensor:
    return arrays.array_length(x)


@rule("tensor_array_to_tensor array_to_tensor", "Out OutIndex")
def array_to_tensor(x: Tensor, axis: int = 0, use_stack: bool = False) -> tuple[Tensor, ...]:
    return tuple(arrays.tensor_array_to_tensor(x, axis, use_stack))


@rule("select_input")
def select_input(mask: Tensor, x: Tensors) -> Tensor:
    dtype = x[-1].dtype
    branches = [lambda y=y: y if y.dtype is dtype else basic.cast(y, dtype=dtype) for y in x]
    return control.switch_case(mask, branches)
