"""Winograd's algorithm for 3x3 filters (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks").

Tiles of the image and the filters are transformed, multiplied as 16 or 36 matrix products, and transformed back. That
takes 2.25 or 4 times fewer multiplications, for a relative error of up to about 2e-6. Where the filters are small
beside the image, each thread takes a chunk of tiles through all three steps. `OARLOCK_WINOGRAD=0` turns it off.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

from oarlock.backends.cpu import launch
from oarlock.backends.cpu.contraction import contract, strided, sum_parts
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.winograd_kernel import CHANNELS_AT_ONCE, MOST_CHANNELS, Side
from oarlock.backends.cpu.winograd_matrices import POINTS, Matrix, matrices_for, transposed
from oarlock.backends.cpu.winograd_plan import (
    Chained,
    Transform,
    by_filters,
    in_image,
    in_planes,
    padded_outputs,
    panel_width,
    planes_of,
)
from oarlock.ir import dims, dtypes, layout, prims
from oarlock.ir.dims import ceil_div
from oarlock.ir.layout import Shape, Spec
from oarlock.ir.prims import Window
from oarlock.ir.value import Value

enabled = os.environ.get("OARLOCK_WINOGRAD") != "0"
# What moving one element through the caches costs, in vector multiply-adds.
_MOVE_COST = 0.9
# Every chunk reads all the filters, or writes a whole gradient for them, so those must be no larger than this.
_MOST_CHAINED_PAIRS = 128 * 128


def tile_size(isa: Isa, x: Value, window: Window, taps: Shape, outputs: Any, sizes: Shape) -> int:
    """Return the side of the output tiles that cost least, or 0 if a direct convolution does."""
    plain = window.stride == window.dilation == (1, 1) and window.groups == 1 and taps == (3, 3)
    channels = x.shape[1]
    if not (enabled and plain and x.dtype is dtypes.float32):
        return 0
    if min(channels, outputs) < CHANNELS_AT_ONCE or max(channels, outputs) > MOST_CHANNELS:
        return 0
    by_pairs = bool(isa.bfloat16_dot) and x.prim == "widen" and x.inputs[0].dtype is dtypes.bfloat16
    return int(dims.lift(_cheapest, isa.lanes, 2 if by_pairs else 1, x.shape[0], *sizes, channels, outputs))


def _cheapest(lanes: int, direct_speed: int, batch: int, height: int, width: int, channels: int, outputs: int) -> int:
    pairs = channels * outputs
    costs = {0: 9 * pairs * (batch * height * width / lanes + _MOVE_COST) / direct_speed}
    for size in POINTS:
        tiles = batch * ceil_div(height, size) * ceil_div(width, size)
        moved = 2 * tiles * (channels + outputs) + 3 * pairs
        costs[size] = 1.1 * (size + 2) ** 2 * (tiles * pairs / lanes + _MOVE_COST * moved)
    return min(costs, key=costs.__getitem__)


def _in_memory(prim: str, inputs: tuple[Value, ...], attrs: Any, planes: Spec) -> Value:
    node = Value(prim, inputs, (attrs,), (planes.shape[0] * planes.strides[0],), planes.dtype, (1,))
    return strided(node, planes.shape, planes.strides)


def _to_planes(x: Value, matrix: Matrix, source: Side, grid: Shape, channels: Any) -> Value:
    planes = planes_of(len(matrix), math.prod(grid), channels)
    work = Transform(matrix, grid, channels, source, in_planes(planes, *grid))
    return _in_memory("transform", (x,), work, planes)


def _grid(shape: Shape, size: int) -> Shape:
    return shape[0], ceil_div(shape[2], size), ceil_div(shape[3], size)


def _in_panels(isa: Isa, filters: Value) -> Value:
    """Put `filters` in the microkernel's own order. Doing so before they are transformed moves a quarter as much."""
    channels, outputs = filters.shape[2:]
    wide, padded = panel_width(isa, outputs), padded_outputs(isa, outputs)
    filters = prims.pad(filters, ((0, 0), (0, 0), (0, 0), (0, padded - outputs)), 0)
    *taps, channel, output = filters.strides
    panels = strided(filters, (3, 3, padded // wide, channels, wide), (*taps, wide * output, channel, output))
    return panels.copy().reshape((3, 3, channels, padded))


def correlate(isa: Isa, x: Value, filters: Value, befores: Sequence[Any], shape: Shape, size: int) -> Value:
    """Return the image of `shape` that `filters` [3, 3, channel, output] make of the channels-last `x`."""
    matrices, grid, channels, outputs = matrices_for(size), _grid(shape, size), x.shape[1], shape[1]
    spec, panels = layout.dense_spec(shape, dtypes.float32, layout.channels_last(4)), _in_panels(isa, filters)
    sides, tiles, padded = (in_image(x, size, befores), in_image(spec, size)), math.prod(grid), panels.shape[3]
    u = _to_planes(panels, matrices.filter, in_planes(panels, 1, 1, channels), (1, 1, channels), padded)
    if channels * outputs <= _MOST_CHAINED_PAIRS and tiles >= 96:
        return Value("winograd", (x, u), (Chained(size, grid, sides, channels, outputs),), *spec)
    v, planes = _to_planes(x, matrices.image, sides[0], grid, channels), planes_of(size + 2, tiles, padded)
    products = _in_memory("tiles", (v, u), by_filters(isa, v.spec, planes), planes)
    gather = Transform(matrices.result, grid, outputs, in_planes(planes, *grid), sides[1])
    return Value("transform", (products,), (gather,), *spec)


def _tiles_in_part(tiles: int, channels: int, outputs: int) -> int:
    """Return enough tiles that a partial sum is small beside them, and few enough for a thread's own memory."""
    room = launch.PRIVATE_BYTES // (36 * 4 * (channels + outputs)) - 2
    most = min(max(4 * channels * outputs // (channels + outputs), 64), room)
    return ceil_div(tiles, ceil_div(tiles, 2 * most) * 2)


def weight_gradient(x: Value, dy: Value, befores: Sequence[Any], size: int) -> Value:
    """Return [3, 3, channel, output]. This is the adjoint of `correlate`, step by step."""
    matrices, grid, channels, outputs = matrices_for(size), _grid(dy.shape, size), x.shape[1], dy.shape[1]
    sides, tiles = (in_image(x, size, befores), in_image(dy, size)), math.prod(grid)
    if channels * outputs <= _MOST_CHAINED_PAIRS and tiles >= 4 * (channels + outputs):
        chunk = dims.lift(_tiles_in_part, tiles, channels, outputs)
        work = Chained(size, grid, sides, channels, outputs, chunk)
        shape = ceil_div(tiles, chunk), size + 2, size + 2, channels, outputs
        sums = sum_parts(Value("winograd", (x, dy), (work,), *layout.dense_spec(shape, dtypes.float32)), "add")
    else:
        v = _to_planes(x, matrices.image, sides[0], grid, channels)
        slopes = _to_planes(dy, transposed(matrices.result), sides[1], grid, outputs)
        sums = contract(v.unsqueeze(-1), slopes.unsqueeze(3), [2], (0, 1, 2, 3, 4)).squeeze(2)
    spec = layout.dense_spec((3, 3, channels, outputs), dtypes.float32)
    sides = in_planes(sums, 1, 1, channels), in_planes(spec, 1, 1, channels)
    return Value(
        "transform", (sums,), (Transform(transposed(matrices.filter), (1, 1, channels), outputs, *sides),), *spec
    )
