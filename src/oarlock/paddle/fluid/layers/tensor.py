"""Making, reshaping and indexing tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.capture.arrays import TensorArray
from oarlock.capture.variable import Variable
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ir.dtypes import as_dtype
from oarlock.ops import legacy, padding
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.activation_names import activated
from oarlock.paddle.utils import unique_name

from ._common import listed, offsets_of, scalar, stored


def create_tensor(dtype: Any, name: str | None = None, persistable: bool = False) -> Tensor:
    """Return a variable with no elements, for `assign` or an `out` argument to fill."""
    tensor = paddle.zeros([0], dtype)
    tensor.name, tensor.persistable = name or unique_name.generate("create_tensor"), persistable
    return tensor


def assign(input: Any, output: Tensor | None = None) -> Tensor:
    """Return a copy of a tensor or an array, which is written to `output` if one is given."""
    return stored(scalar(paddle.assign(input)), output)


def fill_constant(
    shape: Any, dtype: Any, value: Any, force_cpu: bool = False, out: Tensor | None = None, name: Any = None
) -> Tensor:
    """Return a tensor with `value` everywhere."""
    return stored(paddle.full(shape.flatten() if isinstance(shape, Tensor) else shape, value, dtype), out)


def fill_constant_batch_size_like(
    input: Tensor,
    shape: Any,
    dtype: Any,
    value: Any,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    force_cpu: bool = False,
) -> Tensor:
    """Return a constant with one size taken from `input`. The batch size of sequences is their number."""
    if input_dim_idx == 0 and (levels := offsets_of(input)):
        input = levels[-1][1:]
    return legacy.fill_batch_like(
        input, value, shape=shape, axes=(input_dim_idx, output_dim_idx), dtype=as_dtype(dtype)
    )


def zeros(shape: Any, dtype: Any, force_cpu: bool = False, name: Any = None) -> Tensor:
    """Return a tensor of zeros."""
    return fill_constant(shape, dtype, 0)


def ones(shape: Any, dtype: Any, force_cpu: bool = False) -> Tensor:
    """Return a tensor of ones."""
    return fill_constant(shape, dtype, 1)


def zeros_like(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Return zeros in the shape of `x`."""
    return stored(paddle.zeros_like(x), out)


def ones_like(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Return ones in the shape of `x`."""
    return stored(paddle.ones_like(x), out)


def range(start: Any, end: Any, step: Any, dtype: Any, name: Any = None) -> Tensor:
    """Return the numbers from `start` up to but not including `end`, `step` apart."""
    return paddle.arange(*[x.reshape([]) if isinstance(x, Tensor) else x for x in (start, end, step)], dtype)


def eye(
    num_rows: Any, num_columns: Any = None, batch_shape: Any = None, dtype: Any = "float32", name: Any = None
) -> Tensor:
    """Return an identity matrix, repeated over `batch_shape`."""
    matrix = paddle.eye(num_rows, num_columns, dtype)
    return paddle.tile(matrix, [*batch_shape, 1, 1]) if batch_shape else matrix


def diag(diagonal: Any) -> Tensor:
    """Return the matrix with this diagonal."""
    return paddle.diag(diagonal if isinstance(diagonal, Tensor) else paddle.assign(diagonal))


def uniform_random(
    shape: Any, dtype: Any = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0, name: Any = None
) -> Tensor:
    """Draw evenly from [min, max). A seed other than 0 gives the same numbers on every call."""
    return paddle.uniform(shape, dtype, min, max, seed)


def gaussian_random(
    shape: Any, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: Any = "float32", name: Any = None
) -> Tensor:
    """Draw from a normal distribution. A seed other than 0 gives the same numbers on every call."""
    if seed:
        return paddle.erfinv(paddle.uniform(shape, dtype, -1 + 2**-23, 1 - 2**-23, seed)) * (std * 2**0.5) + mean
    return paddle.randn(shape, dtype) * std + mean


def _batch_shape(input: Tensor, shape: Any, source: int, target: int) -> list[Any]:
    sizes = list(shape)
    sizes[target] = input._shape[source]
    return sizes


def uniform_random_batch_size_like(
    input: Tensor,
    shape: Any,
    dtype: Any = "float32",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
) -> Tensor:
    """Draw as `uniform_random` does, with one size taken from `input`."""
    return uniform_random(_batch_shape(input, shape, input_dim_idx, output_dim_idx), dtype, min, max, seed)


def gaussian_random_batch_size_like(
    input: Tensor,
    shape: Any,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: Any = "float32",
) -> Tensor:
    """Draw as `gaussian_random` does, with one size taken from `input`."""
    return gaussian_random(_batch_shape(input, shape, input_dim_idx, output_dim_idx), mean, std, seed, dtype)


def sampling_id(x: Tensor, min: float = 0.0, max: float = 1.0, seed: int = 0, dtype: Any = "float32") -> Tensor:
    """Draw a class for each row of probabilities, as an int64."""
    draws = uniform_random([x._shape[0], 1], x.dtype, min, max, seed)
    return (paddle.cumsum(x.detach()[:, :-1], 1) <= draws).sum(1)


def shape(input: Tensor) -> Tensor:
    """Return the sizes of `input` as an int32 tensor."""
    if state.tracer is None or (-1 not in input.shape and state.tracer.program.current_block().parent is None):
        return paddle.assign(np.array(input.shape, np.int32))
    return legacy.sizes_of(input)  # In a loop, `assign` may have changed even those that were known.


def rank(input: Tensor) -> Tensor:
    """Return the number of axes as an int32 tensor."""
    return paddle.full([1], input.ndim, "int32")


def size(input: Tensor) -> Tensor:
    """Return the number of elements as an int64 tensor."""
    return scalar(shape(input).prod(dtype="int64"))


def is_empty(x: Tensor, cond: Tensor | None = None, name: Any = None) -> Tensor:
    """Tell whether `x` has no elements."""
    return stored(size(x) == 0, cond)


def reshape(
    x: Tensor, shape: Any, actual_shape: Any = None, act: Any = None, inplace: bool = False, name: Any = None
) -> Tensor:
    """Return `x` in another shape. One size may be -1, and 0 keeps the size at that position."""
    if actual_shape is None:
        return activated(paddle.reshape(x, shape), act)
    y = paddle.reshape(x, actual_shape if state.tracer is None else [actual_shape[at] for at, _ in enumerate(shape)])
    if isinstance(y, Variable):
        # `actual_shape` holds at run time, and `shape` tells the next layers what to expect of each sample.
        expected = [hint if isinstance(hint, int) and hint > 0 else size for hint, size in zip(shape, y._shape)]
        y._describe([y._shape[0], *expected[1:]], y.dtype)
    return activated(y, act)


def flatten(x: Tensor, axis: int = 1, name: Any = None) -> Tensor:
    """Return a matrix whose rows are the axes before `axis`."""
    return legacy.as_matrix(x, axis=axis)


def squeeze(input: Tensor, axes: Any, name: Any = None) -> Tensor:
    """Drop those of `axes` that have size 1, or with an empty list all such axes."""
    return scalar(paddle.squeeze(input, listed(axes) or None))


def unsqueeze(input: Tensor, axes: Any, name: Any = None) -> Tensor:
    """Insert an axis of size 1 at each of `axes`."""
    return paddle.unsqueeze(input, axes)


def expand(x: Tensor, expand_times: Any, name: Any = None) -> Tensor:
    """Return copies of `x` side by side, `expand_times` along each axis."""
    return paddle.tile(x, expand_times)


def expand_as(x: Tensor, target_tensor: Tensor, name: Any = None) -> Tensor:
    """Return as many copies of `x` side by side as fill the shape of `target_tensor`."""
    return legacy.tile_as(x, target_tensor)


def concat(input: Any, axis: Any = 0, name: Any = None) -> Tensor:
    """Join a list or an array of tensors along an axis that they have."""
    if isinstance(input, TensorArray):
        return paddle.tensor.tensor_array_to_tensor(input, axis)[0]
    return paddle.concat(listed(input), axis.reshape([]) if isinstance(axis, Tensor) else axis)


def stack(x: Any, axis: int = 0, name: Any = None) -> Tensor:
    """Join a list or an array of tensors along a new axis."""
    if isinstance(x, TensorArray):
        return paddle.tensor.tensor_array_to_tensor(x, axis, use_stack=True)[0]
    return paddle.stack(listed(x), axis)


def tensor_array_to_tensor(input: Any, axis: int = 1, name: Any = None, use_stack: bool = False) -> Any:
    """Return an array's tensors joined or stacked along `axis`, and how much of that axis each one takes."""
    return paddle.tensor.tensor_array_to_tensor(input, axis, use_stack)


def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """Return the slices of `x` along `axis`."""
    return [scalar(part) for part in paddle.unstack(x, axis, num)]


def split(input: Tensor, num_or_sections: Any, dim: Any = -1, name: Any = None) -> list[Tensor]:
    """Cut `input` into a number of equal parts, or into parts of the given sizes."""
    return paddle.split(input, num_or_sections, dim.reshape([]) if isinstance(dim, Tensor) else dim)


def reverse(x: Tensor, axis: Any) -> Tensor:
    """Reverse the order of elements along `axis`."""
    return paddle.flip(x, axis)


def strided_slice(input: Tensor, axes: Any, starts: Any, ends: Any, strides: Any) -> Tensor:
    """Return `input[start:end:stride]` along each of `axes`."""
    return paddle.strided_slice(input, axes, starts, ends, strides)


def crop_tensor(x: Tensor, shape: Any = None, offsets: Any = None, name: Any = None) -> Tensor:
    """Return the part of `x` that starts at `offsets` and has this shape. A size of -1 runs to the end."""
    return paddle.crop(x, shape, offsets)


def crop(x: Tensor, shape: Any = None, offsets: Any = None, name: Any = None) -> Tensor:
    """Crop as `crop_tensor` does. A tensor for `shape` stands for its own shape."""
    return paddle.crop(x, list(shape._shape) if isinstance(shape, Tensor) else shape, offsets)


def pad(x: Tensor, paddings: Any, pad_value: float = 0.0, name: Any = None) -> Tensor:
    """Add elements before and after each axis, from the first."""
    if len(paddings) != 2 * x.ndim:
        raise ValueError(f"pad: a tensor of shape {x.shape} takes {2 * x.ndim} paddings, not {len(paddings)}.")
    return padding.pad(x, pad_value, widths=tuple(zip(paddings[::2], paddings[1::2])), mode="constant")


def pad2d(
    input: Tensor,
    paddings: Any = [0, 0, 0, 0],
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
    name: Any = None,
) -> Tensor:
    """Pad images by [top, bottom, left, right], with a constant, a reflection or their edge."""
    sides = [paddings[at] for at in (2, 3, 0, 1)]
    return F.pad(input, sides, "replicate" if mode == "edge" else mode, pad_value, data_format)


def pad_constant_like(x: Tensor, y: Tensor, pad_value: float = 0.0, name: Any = None) -> Tensor:
    """Pad `y` at the end of each axis, to the shape of `x`."""
    return legacy.pad_like(x, y, pad_value)


def gather(input: Tensor, index: Tensor, overwrite: bool = True) -> Tensor:
    """Return the rows that `index` names. The gradients of a repeated row always add up."""
    return paddle.gather(input, paddle.flatten(index))


def gather_nd(input: Tensor, index: Tensor, name: Any = None) -> Tensor:
    """Return the elements or slices at the coordinates on the last axis of `index`."""
    return scalar(paddle.gather_nd(input, index))


def scatter(input: Tensor, index: Tensor, updates: Tensor, name: Any = None, overwrite: bool = True) -> Tensor:
    """Return `input` with the rows that `index` names replaced by `updates`, or by their sums."""
    return paddle.scatter(input, paddle.flatten(index), updates, overwrite)


def scatter_nd_add(ref: Tensor, index: Tensor, updates: Tensor, name: Any = None) -> Tensor:
    """Return `ref` with `updates` added at the coordinates in `index`."""
    return paddle.scatter_nd_add(ref, index, updates)


def merge_selected_rows(x: Tensor, name: Any = None) -> Tensor:
    """Return `x`. A sparse gradient already reads as a whole tensor, with each repeated row added up."""
    return x


get_tensor_from_selected_rows = merge_selected_rows


def where(condition: Tensor) -> Tensor:
    """Return the coordinates at which `condition` holds, one row each."""
    return paddle.nonzero(condition)


def one_hot_keeping_axes(input: Tensor, depth: Any, allow_out_of_range: bool = False) -> Tensor:
    """Return float32 rows with a 1 at each class. Classes that are out of range give zeros, if that is allowed."""
    depth = depth.reshape([]) if isinstance(depth, Tensor) else depth
    if allow_out_of_range:
        return (input.unsqueeze(-1) == paddle.arange(depth, dtype=input.dtype)).cast("float32")
    return F.one_hot(input, depth)


def one_hot(input: Tensor, depth: Any, allow_out_of_range: bool = False) -> Tensor:
    """Turn classes of shape [..., 1] into float32 rows of shape [..., depth]."""
    return one_hot_keeping_axes(input.squeeze(-1) if input.ndim > 1 else input, depth, allow_out_of_range)


def argmax(x: Tensor, axis: int = 0) -> Tensor:
    """Return the position of the largest element along `axis`."""
    return scalar(paddle.argmax(x, axis))


def argmin(x: Tensor, axis: int = 0) -> Tensor:
    """Return the position of the smallest element along `axis`."""
    return scalar(paddle.argmin(x, axis))


def argsort(input: Tensor, axis: int = -1, descending: bool = False, name: Any = None) -> tuple[Tensor, Tensor]:
    """Return the sorted elements and where they were."""
    order = paddle.argsort(input, axis, descending)
    return paddle.take_along_axis(input, order, axis), order


def topk(input: Tensor, k: Any, name: Any = None) -> tuple[Tensor, Tensor]:
    """Return the `k` largest elements along the last axis, and where they were."""
    values, indices = paddle.topk(input, k.reshape([]) if isinstance(k, Tensor) else k)
    return values, indices


def unique_with_counts(x: Tensor, dtype: Any = "int32") -> tuple[Tensor, Tensor, Tensor]:
    """Return the distinct elements as they first come, each element's place among them, and their counts."""
    return legacy.unique_in_order(x, dtype=as_dtype(dtype))


def unique(x: Tensor, dtype: Any = "int32") -> tuple[Tensor, Tensor]:
    """Return the distinct elements as they first come, and each element's place among them."""
    return unique_with_counts(x, dtype)[:2]
