"""Max pooling on open sizes, where a format has no node for it: with adaptive windows, or with the maxima's places."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.formats.portable.operators import node, rule
from oarlock.ir import dtypes, prims
from oarlock.ir.dims import Dim
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops.pooling import Adaptive, Geometry, _axes
from oarlock.ops.spatial import is_channels_last, to_format


def channels_first(y: Spec, data_format: str) -> tuple[Any, ...]:
    return (y.shape[0], y.shape[-1], *y.shape[1:-1]) if is_channels_last(data_format) else y.shape


def _is_open(x: Value, geometry: Geometry) -> bool:
    return any(isinstance(size, Dim) for size in channels_first(x.spec, geometry[1])[2:])


@rule("max_pool")
def _max_pool(y: Spec, x: Value, *, geometry: Geometry) -> list[Value] | None:
    """Pool one axis at a time. In place of the winning tap, it gives what `max_pool_indices` would make of that."""
    if not _is_open(x, geometry):
        return None
    x, axes = _axes(x, geometry)
    if len(geometry) == 3:
        axes = list(map(Adaptive, x.shape[2:], channels_first(y, geometry[1])[2:]))
    places = prims.iota(math.prod(x.shape[2:])).astype(dtypes.int32).reshape((1, 1, *x.shape[2:]))
    for at, axis in enumerate(axes, 2):
        window = prims.iota(axis.windows, 0, 2)
        start, end = prims.maximum(axis.start(window), 0), prims.minimum(axis.end(window), axis.size)
        taps = prims.clip(start + prims.iota(axis.taps), 0, prims.maximum(end - 1, 0))
        x, places = (_in_windows(each, at, taps) for each in (x, places))
        largest = x.max(at + 1, keepdim=True)
        places = prims.where(x < largest, dtypes.highest(places.dtype), places).min(at + 1)
        is_empty = (start >= end).reshape((axis.windows, *[1] * (len(axes) + 1 - at)))
        x = prims.where(is_empty, float(np.finfo(x.dtype.numpy).min), largest.squeeze(at + 1))
    return [to_format(x, geometry[1]), places]


def _in_windows(x: Value, axis: int, taps: Value) -> Value:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    flat = node("Gather", [x, taps.reshape((taps.size,))], (*before, taps.size, *after), axis=axis)
    return flat.reshape((*before, *taps.shape, *after))


@rule("max_pool_indices")
def _max_pool_indices(y: Spec, x: Value, winner: Value, *, geometry: Geometry) -> Value | None:
    if not _is_open(x, geometry):
        return None
    return to_format(node("Identity", [winner], winner.shape), geometry[1])
