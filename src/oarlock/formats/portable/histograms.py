"""Counterparts of the operators that count."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.formats.portable.operators import rule
from oarlock.formats.portable.pieces import (
    counting,
    number,
    offsets_from,
    owners,
    repeat,
    rows_of,
    spans,
    tally,
)
from oarlock.ir import dtypes, prims
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops.attributes import integer, single


@rule("bincount")
def _bincount(y: Spec, x: Value, weights: Value | None, *, least: Any) -> Value:
    zeros = (counting(prims.maximum(x.max().astype(dtypes.int64) + 1, integer(least))) * 0).astype(y.dtype)
    return prims.scatter(zeros, prims.full(x.shape, 1, y.dtype) if weights is None else weights, x)


@rule("repeated_positions")
def _repeated_positions(y: Spec, counts: Value, size: Value, *, total: int | None) -> Value:
    each = counting(size.astype(dtypes.int64)) * 0 + counts
    return owners(offsets_from(each), counting(each.sum()))


@rule("rows_for")
def _rows_for(y: Spec, index: Value | None, count: Value | None) -> Value:
    """Only the number of its rows is read. They get a column, since Paddle fails on an empty tensor."""
    rows = count if index is None else index.max() + 1
    return counting(rows.astype(dtypes.int64)).astype(y.dtype).unsqueeze(1)  # type: ignore[union-attr]


def _even_edges(x: Value, bins: Any, limits: Sequence[Any] | None) -> Value:
    """Round as NumPy does: the data's own limits are divided in their type, and given ones in float64."""
    x = x if x.dtype.is_floating else x.astype(dtypes.float64)
    low, high = (x.min(), x.max()) if limits is None else (number(float(n), dtypes.float64) for n in limits)
    margin = low.eq(high).astype(low.dtype) / 2
    low, high, at = low - margin, high + margin, prims.iota(bins + 1)
    return prims.where(at < bins, at.astype(low.dtype) * ((high - low) / bins) + low, high).astype(x.dtype)


def _limits(limits: Sequence[Any]) -> tuple[Any, ...] | None:
    return tuple(map(single, limits)) if any(map(single, limits)) else None


def _bin_of(x: Value, edges: Value) -> Value:
    """Find the last edge but one that is not above each value, by halving."""

    def halve(low: Value, high: Value) -> list[Value]:
        middle = (low + high) // 2
        is_above = x >= rows_of(edges, middle)
        return [prims.where(is_above, middle, low), prims.where(is_above, high, middle)]

    start = [prims.full(x.shape, at, dtypes.int64) for at in (0, edges.shape[0] - 1)]
    return repeat(halve, start, lambda low, high: high - low > 1)[0]


def _counted(columns: Sequence[Value], edges: Sequence[Value], weights: Value | None, density: bool) -> Value:
    shares = number(1, dtypes.float64) if weights is None else weights.reshape(columns[0].shape).astype(dtypes.float64)
    for x, cuts in zip(columns, edges):
        shares = prims.where((x >= cuts.min()) & (x <= cuts.max()), shares, 0)
    zeros = prims.full([cuts.shape[0] - 1 for cuts in edges], 0, shares.dtype)
    counts = prims.scatter(zeros, shares, *map(_bin_of, columns, edges))
    if density:
        counts = counts / shares.sum()
        for axis, cuts in enumerate(edges):
            counts = counts / spans(cuts)[1].reshape([-1] + [1] * (len(edges) - axis - 1))
    return counts


@rule("histogram")
def _histogram(y: Spec, x: Value, weights: Value | None, *, bins: Any, limits: Any, density: bool) -> Value:
    edges = _even_edges(x, integer(bins), _limits(limits))
    return _counted([x.reshape((x.size,))], [edges], weights, density).astype(y.dtype)


@rule("histogram_bin_edges")
def _histogram_bin_edges(y: Spec, x: Value, *, bins: Any, limits: Any) -> Value:
    return _even_edges(x, integer(bins), _limits(limits)).astype(y.dtype)


@rule("histogramdd")
def _histogramdd(
    y: Spec, x: Value, weights: Value | None, *given: Value, bins: Any, ranges: Any, density: bool
) -> list[Value]:
    points = x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))
    columns = [points.select(1, axis).astype(dtypes.float64) for axis in range(x.shape[-1])]
    limits = [None] * len(columns) if ranges is None else np.reshape(ranges, (-1, 2)).tolist()
    edges = given or list(map(_even_edges, columns, y.shape, limits))
    return [part.astype(y.dtype) for part in (_counted(columns, edges, weights, density), *edges)]


@rule("mean_iou")
def _mean_iou(y: Spec, predicted: Value, label: Value, *, classes: int) -> list[Value]:
    predicted, label = (x.reshape((x.size,)) for x in (predicted, label))
    slots = prims.iota(classes).astype(dtypes.int32)
    right = prims.scatter(slots * 0, predicted.eq(label), label)
    seen = tally(predicted, slots) + tally(label, slots) - right
    total = (right.astype(y.dtype) / prims.maximum(seen, 1).astype(y.dtype)).sum(keepdim=True)
    return [total / prims.maximum((seen > 0).sum(), 1).astype(y.dtype), seen - right, right]
