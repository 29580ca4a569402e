"""Functions that read or write elements chosen by indices or masks."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ops import elementwise, indexing
from oarlock.ops import shape as shape_ops
from oarlock.ops.attributes import one_axis
from oarlock.paddle.tensor._api import IS_PADDLE_3, attribute, public, tensors
from oarlock.paddle.tensor.construction import tensor_of, zeros
from oarlock.paddle.tensor.subscripts import positions


@public()
def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    """Return the coordinates of the elements that are not zero: one row each, or one tensor for each axis.

    Before Paddle 3 the latter were columns.
    """
    found = indexing.nonzero(x)
    if not as_tuple:
        return found
    return shape_ops.unbind(found, axis=1) if IS_PADDLE_3 else shape_ops.split(found, sections=x.ndim, axis=1)


@public()
def where(condition: Tensor, x: Any = None, y: Any = None) -> Any:
    """Take `x` where `condition` holds and `y` elsewhere. With neither, return the coordinates where it holds."""
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither.")
    return elementwise.choose(condition, x, y)


@public()
def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    """Return `x` with `value` wherever `mask` holds."""
    return elementwise.masked_fill(x, mask, value)


@public(dim_first="dim index")
def gather(x: Tensor, index: Tensor, axis: Any = None, *, dim: int | None = None) -> Tensor:
    """Return the slices of `x` along `axis` at the positions in `index`.

    PyTorch's form, `gather(x, dim, index)`, is `take_along_axis`.
    """
    if dim is not None:
        return indexing.take_along_axis(x, index, axis=dim)
    return indexing.gather(x, index, axis=0 if axis is None else axis)


@public()
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    """Return the elements or slices of `x` at the coordinates on the last axis of `index`."""
    return indexing.gather_nd(x, index)


@public("take_along_axis take_along_dim")
def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """Return, for each position of `indices`, the element of `arr` that it names along `axis`."""
    return indexing.take_along_axis(arr, indices, axis=axis, broadcast=broadcast)


@public()
def argwhere(input: Tensor) -> Tensor:
    """Return a row of coordinates for each element that is not zero."""
    return indexing.nonzero(input)


@public()
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """Return, as a vector, the elements of `x` where `mask` holds."""
    x, mask = shape_ops.broadcast_tensors(x, _mask("masked_select", mask))
    return x.flatten()[mask.flatten()]


def _mask(function: str, mask: Any) -> Tensor:
    mask = tensor_of(mask)
    if mask.dtype is not dtypes.bool_:
        raise TypeError(f"{function}: the mask must hold bools, not {mask.dtype.name}.")
    return mask


@public()
def masked_scatter(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    """Return `x` with the elements of `value`, in order, wherever `mask` holds."""
    places = indexing.nonzero(_mask("masked_scatter", mask).expand_as(x).flatten())[:, 0]
    taken = indexing.gather(value.flatten(), (places >= 0).cumsum() - 1, axis=0)
    return indexing.index_put(x.flatten(), taken, places, axes=(0,), combine="set").view_as(x)


@public(dim_first="axis index")
def index_select(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    """Return the slices of `x` along `axis` at the positions in the vector `index`."""
    return indexing.gather(x, index.atleast_1d(), axis=axis)


@public()
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """Return, for each row of `index`, the elements that it names in the same row of `x`."""
    if x.ndim != 2 or index.ndim != 2 or x._shape[0] != index._shape[0]:
        raise ValueError(f"index_sample: x {x.shape} and the index {index.shape} must be matrices with as many rows.")
    return indexing.take_along_axis(x, index, axis=1)


@public()
def take(x: Tensor, index: Tensor, mode: str = "raise") -> Tensor:
    """Return elements of the flattened `x`. An index out of range may "raise", "wrap" or "clip"."""
    return indexing.take(x, index, mode=mode)


@public()
def multiplex(inputs: Any, index: Tensor) -> Tensor:
    """Return a tensor whose row i is row i of `inputs[index[i]]`."""
    stacked = shape_ops.stack(*tensors("multiplex", inputs), axis=0)
    choices = index.reshape([1, -1] + [1] * (stacked.ndim - 2))
    return indexing.take_along_axis(stacked, choices, axis=0, broadcast=True)[0]


@public()
def shard_index(input: Tensor, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Tensor:
    """Return the indices counted from the start of shard `shard_id`, and `ignore_value` for those outside it."""
    return indexing.shard_index(input, ignore_value, count=index_num, shards=nshards, shard=shard_id)


@public("slice")
def slice_axes(input: Tensor, axes: Any, starts: Any, ends: Any) -> Tensor:
    """Return a view of the elements from `starts` up to `ends` along `axes`."""
    return indexing.slice_axes(input, axes=attribute(axes), starts=attribute(starts), ends=attribute(ends))


@public()
def strided_slice(x: Tensor, axes: Any, starts: Any, ends: Any, strides: Any) -> Tensor:
    """Return a view of the elements from `starts` up to `ends` along `axes`, `strides` apart."""
    return indexing.slice_axes(x, axes=axes, starts=starts, ends=ends, steps=strides)


@public()
def narrow(input: Tensor, dim: int, start: Any, length: int) -> Tensor:
    """Return a view of `length` elements along `dim`, from `start`."""
    return indexing.narrow(input, axis=dim, start=start, length=length)


@public(method=False)
def crop(x: Tensor, shape: Any = None, offsets: Any = None) -> Tensor:
    """Return the block of `x` that has `shape` and starts at `offsets`."""
    return indexing.crop(x, shape=attribute(shape), offsets=attribute(offsets)).clone()


@public()
def slice_scatter(x: Tensor, value: Tensor, axes: Any, starts: Any, ends: Any, strides: Any) -> Tensor:
    """Return `x` with `value` in the place of what `strided_slice` would read."""
    return indexing.slice_scatter(x, value, axes=axes, starts=starts, ends=ends, steps=strides)


@public()
def select_scatter(x: Tensor, values: Tensor, axis: int, index: int) -> Tensor:
    """Return `x` with `values` as its slice at `index` along `axis`."""
    return indexing.setitem(x, values, key=(*[indexing.WHOLE] * one_axis(axis, x.ndim), index))


@public()
def index_put(x: Tensor, indices: Any, value: Tensor, accumulate: bool = False) -> Tensor:
    """Return `x` with `value` set, or added, at `x[indices]`."""
    found, axis = {}, 0
    for index in map(tensor_of, tensors("index_put", indices)):
        found[axis] = index
        axis += index.ndim if index.dtype is dtypes.bool_ else 1
    parts, axes = positions(x, found)
    return indexing.index_put(x, value, *parts, axes=axes, combine="add" if accumulate else "set")


def _slices_put(function: str, x: Tensor, index: Any, axis: Any, value: Any, combine: str) -> Tensor:
    if index.ndim > 1:
        raise ValueError(f"{function}: the index must have one dimension, but has shape {index.shape}.")
    return indexing.index_put(x, value, index.atleast_1d(), axes=(one_axis(axis, x.ndim),), combine=combine)


@public(dim_first="axis index value")
def index_add(x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: Any = 1) -> Tensor:
    """Return `x` with the slices of `alpha * value` added to its slices at `index` along `axis`."""
    return _slices_put("index_add", x, index, axis, value if alpha == 1 else value * alpha, "add")


@public(dim_first="axis index value")
def index_fill(x: Tensor, index: Tensor, axis: int, value: Any) -> Tensor:
    """Return `x` with its slices at `index` along `axis` filled with `value`."""
    return _slices_put("index_fill", x, index, axis, value, "set")


@public()
def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Any,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """Return `arr` with `values` assigned to, or combined with, the elements that `take_along_axis` would read."""
    values = tensor_of(values) if isinstance(values, list | tuple) else values
    return indexing.put_along_axis(
        arr, indices, values, axis=axis, reduce=reduce, include_self=include_self, broadcast=broadcast
    )


@public(dim_first="dim index updates reduce")
def scatter(
    x: Tensor, index: Any, updates: Any, overwrite: Any = True, *, dim: int | None = None, reduce: str | None = None
) -> Tensor:
    """Return `x` with the rows at `index` replaced by `updates`: by the last given, or else by their sum.

    PyTorch's form, `scatter(x, dim, index, src)`, is `put_along_axis`.
    """
    if dim is None:
        return indexing.scatter(x, index, updates, overwrite=bool(overwrite))
    return put_along_axis(x, index, updates, dim, reduce or "assign", broadcast=False)


@public()
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Any, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Apply `put_along_axis` without broadcasting."""
    return put_along_axis(input, index, src, dim, reduce, include_self, broadcast=False)


@public()
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Apply `scatter_reduce` with a sum."""
    return scatter_reduce(input, dim, index, src, "add")


@public()
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """Return `x` with `updates` added at the places that `gather_nd` would read."""
    return indexing.scatter_nd_add(x, index, updates)


@public()
def scatter_nd(index: Tensor, updates: Tensor, shape: Any) -> Tensor:
    """Apply `scatter_nd_add` to zeros of `shape`."""
    return indexing.scatter_nd_add(zeros(shape, updates.dtype), index, updates)
