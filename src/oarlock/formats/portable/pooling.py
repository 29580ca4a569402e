"""Adaptive max pooling where a size is open, so that the windows' widths are found only at run time."""

from __future__ import annotations

import math
from typing import Any

from oarlock.formats.portable.operators import node, rule
from oarlock.ir import dtypes, prims
from oarlock.ir.dims import Dim
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops.pooling import Adaptive, Geometry
from oarlock.ops.spatial import is_channels_last, to_channels_first, to_format


def channels_first(y: Spec, data_format: str) -> tuple[Any, ...]:
    return (y.shape[0], y.shape[-1], *y.shape[1:-1]) if is_channels_last(data_format) else y.shape


def _has_open_windows(x: Value, geometry: Geometry) -> bool:
    sizes = channels_first(x.spec, geometry[1])[2:]
    return len(geometry) == 3 and any(isinstance(size, Dim) for size in sizes)


@rule("max_pool")
def _max_pool(y: Spec, x: Value, *, geometry: Geometry) -> list[Value] | None:
    """Pool one axis at a time. In place of the winning tap, it gives what `max_pool_indices` would make of that."""
    if not _has_open_windows(x, geometry):
        return None
    x, counts = to_channels_first(x, geometry[1]), channels_first(y, geometry[1])
    area = math.prod(x.shape[2:])
    places = prims.iota(area).astype(dtypes.int32).reshape((1, 1, *x.shape[2:]))
    for axis in range(2, x.ndim):
        windows, window = Adaptive(x.shape[axis], counts[axis]), prims.iota(counts[axis], 0, 2)
        taps = prims.minimum(windows.start(window) + prims.iota(windows.taps), windows.end(window) - 1)
        x, places = (_in_windows(each, axis, taps) for each in (x, places))
        largest = x.max(axis + 1, keepdim=True)
        x, places = (
            largest.squeeze(axis + 1),
            prims.where(x < largest, dtypes.highest(places.dtype), places).min(axis + 1),
        )
    return [to_format(x, geometry[1]), places]


def _in_windows(x: Value, axis: int, taps: Value) -> Value:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    flat = node("Gather", [x, taps.reshape((taps.size,))], (*before, taps.size, *after), axis=axis)
    return flat.reshape((*before, *taps.shape, *after))


@rule("max_pool_indices")
def _max_pool_indices(y: Spec, x: Value, winner: Value, *, geometry: Geometry) -> Value | None:
    if not _has_open_windows(x, geometry):
        return None
    return to_format(node("Identity", [winner], winner.shape), geometry[1])
