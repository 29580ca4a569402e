"""Operators that read or write chosen elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.backends import allocator
from oarlock.core import mutation
from oarlock.core.host import host_operator
from oarlock.core.operator import operator
from oarlock.ir import dims, dtypes, layout, prims
from oarlock.ir.dims import Dim
from oarlock.ir.value import Value
from oarlock.ops.attributes import integer, integers, one_axis

# For each axis an integer or (start, stop, step). None adds an axis, and "..." stands for the axes left over.
Key = tuple[Any, ...]
WHOLE = (None, None, None)


@operator(view=True)
def getitem(x: Value, *, key: Key) -> Value:
    used = sum(item is not None and item != "..." for item in key)
    if used > x.ndim:
        raise IndexError(f"there are {used} indices for a tensor of shape {list(x.shape)}.")
    axis, spare = 0, x.ndim - used
    for item in key:
        if item is None:
            x, axis = x.unsqueeze(axis), axis + 1
        elif item == "...":
            axis += spare
        elif isinstance(item, tuple):
            x, axis = _slice(x, axis, *[None if part is None else integer(part) for part in item]), axis + 1
        elif isinstance(item, Dim):
            x = x.select(axis, 0)  # The position is not known yet, and has no bearing on the shape.
        elif -x.shape[axis] <= item < x.shape[axis]:
            x = x.select(axis, item + x.shape[axis] if item < 0 else item)
        else:
            raise IndexError(f"index {item} is out of range for an axis of size {x.shape[axis]}.")
    return x


def _slice(x: Value, axis: int, start: Any, stop: Any, step: Any) -> Value:
    size, step = x.shape[axis], 1 if step is None else step
    if any(isinstance(part, Dim) for part in (start, stop, step)):
        length = dims.symbol(f"slice {[dims.polynomial(part or 0) for part in (start, stop, step, size)]}")
        return x.narrow(axis, 0, 1).broadcast_to((*x.shape[:axis], length, *x.shape[axis + 1 :]))
    if not any(isinstance(part, dims.Symbolic) for part in (size, start, stop)):
        kept = range(size)[start:stop:step]
        return x.narrow(axis, kept.start if kept else 0, len(kept), step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    first, last = (0, size) if step > 0 else (size - 1, -1)

    def position(bound: Any, default: Any) -> Any:
        if bound is None or abs(bound) >= 2**31 - 1:
            return default if bound is None else max(first, last) if bound > 0 else min(first, last)
        return dims.larger(size + bound, min(first, last)) if bound < 0 else dims.smaller(bound, max(first, last))

    start, stop = position(start or None if step > 0 else start, first), position(stop, last)
    return x.narrow(axis, start, max(dims.ceil_div((stop - start) * (1 if step > 0 else -1), abs(step)), 0), step)


def _slices_key(rank: int, axes: Any, starts: Any, ends: Any, steps: Any) -> Key:
    axes, starts, ends = integers(axes), integers(starts), integers(ends)
    steps = (1,) * len(axes) if steps is None else integers(steps)
    if not len(axes) == len(starts) == len(ends) == len(steps):
        raise ValueError(f"{len(axes)} axes need as many starts, ends and strides.")
    cuts = {one_axis(axis, rank): cut for axis, *cut in zip(axes, starts, ends, steps)}
    if len(cuts) != len(axes):
        raise ValueError(f"the axes {list(axes)} name one axis twice.")
    return tuple(tuple(cuts.get(axis, WHOLE)) for axis in range(rank))


@operator(view=True, name="slice")
def slice_axes(x: Value, *, axes: Any, starts: Any, ends: Any, steps: Any = None) -> Value:
    return getitem(x, key=_slices_key(x.ndim, axes, starts, ends, steps))


@operator(view=True)
def crop(x: Value, *, shape: Any, offsets: Any) -> Value:
    """A size of -1 keeps all that follows the offset."""
    shape = (-1,) * x.ndim if shape is None else integers(shape)
    offsets = (0,) * x.ndim if offsets is None else integers(offsets)
    if not len(shape) == len(offsets) == x.ndim:
        raise ValueError(f"the shape and the offsets need an entry for each axis of the shape {list(x.shape)}.")
    for axis, (size, offset) in enumerate(zip(shape, offsets)):
        x = narrow(x, axis=axis, start=offset, length=x.shape[axis] - offset if size == -1 else size)
    return x


@operator(view=True)
def narrow(x: Value, *, axis: Any, start: Any, length: Any) -> Value:
    if not x.ndim:
        raise ValueError("a 0-D tensor has no axis to narrow.")
    axis, start, length = one_axis(axis, x.ndim), integer(start), integer(length)
    if isinstance(start, Dim) or isinstance(length, Dim):
        # Only the spec counts until the numbers are known.
        is_empty = isinstance(x.shape[axis], int) and not x.shape[axis]
        first = prims.full((), 0, x.dtype) if is_empty else x.narrow(axis, 0, 1)
        return first.broadcast_to((*x.shape[:axis], abs(length), *x.shape[axis + 1 :]))
    return x.narrow(axis, start + x.shape[axis] if start < 0 else start, length)


def _fitted(value: Value, shape: layout.Shape, dtype: dtypes.DType) -> Value:
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value.squeeze(0)
    return value.astype(dtype).broadcast_to(shape)


@operator(narrow=False)
def setitem(x: Value, value: Value, *, key: Key) -> Value:
    part = getitem(x, key=key)
    if any(isinstance(size, Dim) for size in (*part.shape, *value.shape)):
        return (x + value.sum().astype(x.dtype)).astype(x.dtype)  # Only the spec counts until the sizes are known.
    return mutation.write_back(x, _fitted(value, part.shape, x.dtype), view="getitem", attrs=(("key", key),))


@operator(narrow=False)
def slice_scatter(x: Value, value: Value, *, axes: Any, starts: Any, ends: Any, steps: Any) -> Value:
    return setitem(x, value, key=_slices_key(x.ndim, axes, starts, ends, steps))


def _emptied(index: Value) -> Value:
    for axis, size in enumerate(index.shape):
        index = index.narrow(axis, 0, 0) if isinstance(size, Dim) and 0 not in index.shape else index
    return index


def _arrange(x: Value, indices: Sequence[Value], axes: Sequence[int]) -> tuple[Value, list[Value], list[int]]:
    """Return the source and indices that `prims.gather` needs for NumPy's `x[..., index, ..., index]`.

    The source has the indexed axes first, in the order that is returned too.
    """
    if axes[-1] >= x.ndim:
        raise IndexError(f"there are too many indices for a tensor of shape {list(x.shape)}.")
    if any(not x.shape[axis] for axis in axes):
        # Only an empty index will do, so that is what an unknown size must turn out to be.
        indices = [_emptied(index) for index in indices]
    rank = len(layout.broadcast_shapes(*[index.shape for index in indices]))
    others = [axis for axis in range(x.ndim) if axis not in axes]
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    source = x.permute([*axes, *others]).unsqueeze(*range(len(axes) + before, len(axes) + before + rank))
    ones = (1,) * (len(others) - before)
    checked = [prims.checked_index(index, x.shape[axis]) for index, axis in zip(indices, axes)]
    return source, [index.reshape(index.shape + ones) for index in checked], [*axes, *others]


def pick(x: Value, indices: Sequence[Value], axes: Sequence[int]) -> Value:
    """Return `x` with each of the ascending `axes` indexed by its own tensor, as NumPy does."""
    source, indices, _ = _arrange(x, indices, axes)
    return prims.gather(source, *indices)


def put(x: Value, value: Value, indices: Sequence[Value], axes: Sequence[int], combine: str) -> Value:
    """Return `x` with `value` combined in at the places that `pick` reads."""
    source, indices, order = _arrange(x, indices, axes)
    shape = layout.broadcast_shapes(source.shape[len(axes) :], *[index.shape for index in indices])
    written = prims.scatter(source, _fitted(value, shape, x.dtype), *indices, combine=combine).astype(x.dtype)
    return written.reshape([x.shape[axis] for axis in order]).permute(layout.inverse_order(order))


@operator
def index(x: Value, *indices: Value, axes: tuple[int, ...]) -> Value:
    return pick(x, indices, axes)


@operator(narrow=False)
def index_put(x: Value, value: Value, *indices: Value, axes: tuple[int, ...], combine: str) -> Value:
    return put(x, value, indices, axes, combine)


def _flat(index: Value) -> Value:
    if index.ndim > 2 or index.shape[1:] not in ((), (1,)):
        raise ValueError(f"the index must have one dimension, but has shape {list(index.shape)}.")
    return index.squeeze(1) if index.ndim == 2 else index


@operator
def gather(x: Value, index: Value, *, axis: Any) -> Value:
    return pick(x, [_flat(index)], [one_axis(axis, x.ndim)])


@operator(narrow=False)
def scatter(x: Value, index: Value, updates: Value, *, overwrite: bool) -> Value:
    index = _flat(index)
    # An unknown size may equal any other, so equality is asked first, here and below.
    if index.ndim and updates.ndim and updates.shape[0] != index.shape[0] and updates.shape[0] > index.shape[0]:
        updates = updates.narrow(0, 0, index.shape[0])
    if overwrite:
        return put(x, updates, [index], [0], "set")
    return put(put(x, prims.full((), 0, x.dtype), [index], [0], "set"), updates, [index], [0], "add")


def _coordinates(index: Value) -> list[Value]:
    if not index.ndim:
        raise ValueError("the index needs a last axis that holds coordinates, but it is 0-D.")
    return [index.select(-1, at) for at in range(index.shape[-1])]


@operator
def gather_nd(x: Value, index: Value) -> Value:
    indices = _coordinates(index)
    return pick(x, indices, range(len(indices))) if indices else x.broadcast_to(index.shape[:-1] + x.shape)


@operator(narrow=False)
def scatter_nd_add(x: Value, index: Value, updates: Value) -> Value:
    indices = _coordinates(index)
    if updates.shape != (expected := index.shape[:-1] + x.shape[len(indices) :]):
        raise ValueError(f"the updates must have shape {list(expected)}, not {list(updates.shape)}.")
    if not indices:
        return (x + updates.sum(range(index.ndim - 1))).astype(x.dtype)
    return put(x, updates, indices, range(len(indices)), "add")


def _along(x: Value, index: Value, axis: int, broadcast: bool) -> tuple[Value, Value]:
    """Return the part of `x` that `index` covers, as a source for `prims.gather`, and the checked index."""
    if index.ndim != x.ndim:
        raise ValueError(f"x {list(x.shape)} and the index {list(index.shape)} need the same number of dimensions.")
    for other in range(x.ndim):
        if other != axis and not (broadcast and 1 in (index.shape[other], x.shape[other])):
            if index.shape[other] != x.shape[other] and index.shape[other] > x.shape[other]:
                raise ValueError(f"the index {list(index.shape)} is larger than x {list(x.shape)} on axis {other}.")
            if index.shape[other] != x.shape[other]:
                x = x.narrow(other, 0, index.shape[other])
    return x.moveaxis(axis, 0).unsqueeze(axis + 1), prims.checked_index(index, x.shape[axis])


@operator
def take_along_axis(x: Value, index: Value, *, axis: Any, broadcast: bool = False) -> Value:
    if not x.ndim:
        return take_along_axis(x.unsqueeze(0), index.reshape([1]), axis=axis).reshape(index.shape)
    return prims.gather(*_along(x, index, one_axis(axis, x.ndim), broadcast))


_COMBINE = {"assign": "set", "add": "add", "sum": "add", "mean": "add", "amax": "maximum", "amin": "minimum"}
_COMBINE |= dict.fromkeys(("mul", "multiply", "prod"), "mul")


@operator(narrow=False)
def put_along_axis(
    x: Value, index: Value, values: Value, *, axis: Any, reduce: str, include_self: bool, broadcast: bool
) -> Value:
    if reduce not in _COMBINE:
        raise ValueError(f"reduce must be one of {', '.join(_COMBINE)}, not {reduce!r}.")
    axis, combine = one_axis(axis, x.ndim), _COMBINE[reduce]
    source, index = _along(x, index, axis, broadcast)
    shape = layout.broadcast_shapes(source.shape[1:], index.shape)
    if values.ndim == x.ndim:
        for at, (given, needed) in enumerate(zip(values.shape, shape)):
            values = values.narrow(at, 0, needed) if given != needed and given > needed else values
    values, ones = _fitted(values, shape, x.dtype), prims.full(shape, 1, dtypes.int64)
    base = source
    if not include_self and combine != "set":
        neutral = {"add": 0, "mul": 1, "maximum": dtypes.lowest(x.dtype), "minimum": dtypes.highest(x.dtype)}[combine]
        base = prims.scatter(base, prims.full(shape, neutral, x.dtype), index, combine="set")
    written = prims.scatter(base, values, index, combine=combine)
    if reduce == "mean":
        counts = prims.maximum(prims.scatter(prims.full(source.shape, int(include_self), ones.dtype), ones, index), 1)
        written = written / counts if x.dtype.is_inexact else written // counts
    written = written.astype(x.dtype).squeeze(axis + 1).moveaxis(0, axis)
    return written if written.shape == x.shape else prims.place(x, written, ((0, 1),) * x.ndim)


@operator
def take(x: Value, index: Value, *, mode: str) -> Value:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    if mode != "raise" and x.size and index.dtype.is_integer:
        index = index % x.size if mode == "wrap" else prims.clip(index, 0, x.size - 1)
    return pick(x.reshape([x.size]), [index], [0])


@host_operator(infer=lambda x: ((-1, len(x.shape)), dtypes.int64))
def nonzero(x: np.ndarray) -> np.ndarray:
    # This is several times as fast as `argwhere`, which walks the axes for each element.
    flat = np.flatnonzero(x.astype(bool, copy=False))
    found = np.empty((len(flat), x.ndim), np.int64)
    for axis in reversed(range(x.ndim)):
        outer = flat // max(x.shape[axis], 1)
        found[:, axis], flat = flat - outer * x.shape[axis], outer
    return found


@host_operator(infer=lambda counts, size, total: ((-1 if total is None else total,), dtypes.int64))
def repeated_positions(counts: np.ndarray, size: int, *, total: int | None) -> np.ndarray:
    """Return each position below `size`, as many times as its count says."""
    if counts.dtype.kind not in "iu" or counts.ndim > 1 or counts.size not in (1, size) or (counts < 0).any():
        raise ValueError(f"the repeats must be 1 or {size} integers that are not negative.")
    # NumPy's positions, and their copy. A sum in floats cannot wrap round.
    allocator.make_room(2 * 8 * int(np.broadcast_to(counts, size).sum(dtype=float)))
    found = np.repeat(np.arange(size), counts)
    if total not in (None, len(found)):
        raise ValueError(f"the repeats add up to {len(found)}, but output_size is {total}.")
    return found


@operator
def shard_index(x: Value, ignored: Value, *, count: int, shards: int, shard: int) -> Value:
    if not 0 <= shard < shards or count < 1:
        raise ValueError(f"there is no shard {shard} among {shards} shards of {count} indices.")
    width = -(-count // shards)
    checked = prims.checked_index(x, count, negatives=False)
    return prims.where((checked // width).eq(shard), checked % width, ignored).astype(x.dtype)
