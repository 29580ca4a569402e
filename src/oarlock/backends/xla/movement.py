"""Primitives that move elements: views, gathers, scatters, and arrays made of pieces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from oarlock.backends.xla.ordered import Ordered, pick
from oarlock.ir import layout
from oarlock.ir.layout import Order, Shape
from oarlock.ir.prims import Region
from oarlock.ir.value import Value

_IN_BOUNDS, _DROP = lax.GatherScatterMode.PROMISE_IN_BOUNDS, lax.GatherScatterMode.FILL_OR_DROP
_SCATTERS: dict[str, Any] = {
    "set": lax.scatter,
    "add": lax.scatter_add,
    "mul": lax.scatter_mul,
    "maximum": lax.scatter_max,
    "minimum": lax.scatter_min,
}


def spread(x: Ordered, shape: Shape, order: Order) -> Any:
    """Return `x` broadcast to `shape`, with its axes in `order`."""
    target = pick(shape, order)
    if not x.order:
        return lax.broadcast(x.array, target) if target else x.array
    array = x.along(order)
    return array if array.shape == target else lax.broadcast_in_dim(array, target, range(len(target)))


def reshape(node: Value, x: Ordered) -> Ordered:
    [source] = node.inputs
    if layout.is_expanded(source.shape, source.strides):
        return Ordered.plain(x.logical.reshape(node.shape))
    return Ordered(lax.reshape(x.along(source.order), pick(node.shape, node.order)), node.order)


def narrow(node: Value, x: Ordered, lowest: Ordered | None = None) -> Ordered:
    """`lowest` is the smallest index that is read, if that is known only at run time."""
    axis, start, step = node.attrs
    at, reach = x.order.index(axis), (node.shape[axis] - 1) * step
    if lowest is None:
        array, first = x.array, min(start, start + reach)
    else:
        array, first = (
            lax.dynamic_slice_in_dim(x.array, lowest.array, abs(reach) + 1, at, allow_negative_indices=False),
            0,
        )
    part = lax.slice_in_dim(array, first, first + abs(reach) + 1, abs(step), at)
    return Ordered(part if step > 0 else lax.rev(part, [at]), x.order)


class _Addressing:
    """The places that a gather reads or a scatter writes, in XLA's terms.

    An axis of the result that the source has and no index walks is a window, which is copied whole.
    """

    def __init__(
        self, source: Value, source_order: Order, indices: Sequence[Ordered], shape: Shape, wanted: Order
    ) -> None:
        count = len(indices)
        walked = layout.broadcast_shapes((1,) * len(shape), *[index.logical.shape for index in indices])
        own = [axis - count for axis in source_order if axis >= count and source.shape[axis] != 1]
        windows = [axis for axis in own if walked[axis] == 1]
        refill = iter(windows)
        self.order = tuple(next(refill) if axis in windows else axis for axis in wanted)
        batch = [axis for axis in self.order if axis not in windows]
        self.batch_shape = pick(shape, batch)
        self.index_type = np.int32 if max(source.size, math.prod(shape)) < 2**31 else np.int64

        columns = {}
        for axis, index in enumerate(indices):
            clamped = jnp.clip(index.along(self.order), 0, source.shape[axis] - 1).astype(self.index_type)
            columns[axis] = jnp.broadcast_to(clamped.squeeze(list(map(self.order.index, windows))), self.batch_shape)
        for axis in sorted(set(own) - set(windows)):
            columns[axis + count] = lax.broadcasted_iota(self.index_type, self.batch_shape, batch.index(axis))
        self.sizes = pick(source.shape, list(columns))
        empty = jnp.zeros((*self.batch_shape, 0), self.index_type)
        self.places = jnp.stack(list(columns.values()), -1) if columns else empty
        self.slice_sizes = tuple(source.shape[axis] if axis - count in windows else 1 for axis in source_order)
        self.numbers = (
            tuple(map(self.order.index, windows)),
            tuple(at for at, size in enumerate(self.slice_sizes) if size == 1),
            tuple(map(source_order.index, columns)),
        )

    def last_writes(self) -> Any:
        """Return the places, with every write but the last to each put out of bounds. GPUs write in any order."""
        batch = [axis for at, axis in enumerate(self.order) if at not in self.numbers[0]]
        turns = lax.iota(self.index_type, math.prod(self.batch_shape))
        turns = turns.reshape(pick(self.batch_shape, np.argsort(batch).tolist()))
        turns = turns.transpose([sorted(batch).index(axis) for axis in batch])
        where = tuple(self.places[..., at] for at in range(len(self.sizes)))
        last = jnp.zeros(self.sizes, self.index_type).at[where].max(turns)[where]
        return jnp.where((turns == last)[..., None], self.places, -1)


def gather(node: Value, source: Ordered, *indices: Ordered) -> Ordered:
    addressing = _Addressing(node.inputs[0], source.order, indices, node.shape, node.order)
    numbers = lax.GatherDimensionNumbers(*addressing.numbers)
    array = lax.gather(source.array, addressing.places, numbers, addressing.slice_sizes, mode=_IN_BOUNDS)
    return Ordered(array, addressing.order)


def scatter(node: Value, base: Ordered, updates: Ordered, *indices: Ordered) -> Ordered:
    shape, [combine] = node.inputs[1].shape, node.attrs
    if 0 in shape:
        return base
    addressing = _Addressing(node, node.order, indices, shape, updates.order)
    places, mode = (addressing.last_writes(), _DROP) if combine == "set" else (addressing.places, _IN_BOUNDS)
    if node.dtype.numpy == np.bool_:
        combine = {"add": "maximum", "mul": "minimum"}.get(combine, combine)
    numbers = lax.ScatterDimensionNumbers(*addressing.numbers)
    array = _SCATTERS[combine](base.along(node.order), places, updates.along(addressing.order), numbers, mode=mode)
    return Ordered(array, node.order)


def _overwrite(base: Any, piece: Any, region: Region) -> Any:
    if not piece.size:
        return base
    if backwards := [axis for axis, (_, step) in enumerate(region) if step < 0]:
        piece = lax.rev(piece, backwards)
    starts = [min(start, start + (size - 1) * step) for (start, step), size in zip(region, piece.shape)]
    if all(abs(step) == 1 for _, step in region):
        return lax.dynamic_update_slice(base, piece, starts, allow_negative_indices=False)
    widths = [
        (start, whole - start - (size - 1) * abs(step) - 1, abs(step) - 1)
        for start, (_, step), size, whole in zip(starts, region, piece.shape, base.shape)
    ]
    covered = lax.pad(jnp.ones(piece.shape, bool), False, widths)
    return lax.select(covered, lax.pad(piece, np.zeros((), piece.dtype), widths), base)


def place(node: Value, base: Ordered, piece: Ordered, *corner: Ordered) -> Ordered:
    """A node without a region has its `corner` as run-time arguments."""
    order = node.order
    whole, part = base.along(order), piece.along(order)
    if node.attrs:
        return Ordered(_overwrite(whole, part, pick(node.attrs[0], order)), order)
    starts = [start.array for start in pick(corner, order)]
    return Ordered(lax.dynamic_update_slice(whole, part, starts, allow_negative_indices=False), order)


def assemble(node: Value, *pieces: Ordered) -> Ordered:
    order = node.order
    shape = pick(node.shape, order)
    parts = [(x.along(order), pick(region, order)) for x, region in zip(pieces, node.attrs) if x.array.size]
    cut = {axis for x, _ in parts for axis, size in enumerate(x.shape) if size != shape[axis]}
    if len(cut) == 1 and all(step == 1 for _, region in parts for _, step in region):
        [axis] = cut
        return Ordered(lax.concatenate([x for x, _ in sorted(parts, key=lambda part: part[1][axis])], axis), order)
    array = jnp.zeros(shape, node.dtype.numpy)
    for x, region in parts:
        array = _overwrite(array, x, region)
    return Ordered(array, order)
