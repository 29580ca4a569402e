"""Winograd's algorithm for 3x3 filters (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks").

Tiles of the image and the filters are transformed, multiplied as 16 or 36 matrix products, and transformed back. That
takes 2.25 or 4 times fewer multiplications, for a relative error of up to about 2e-6.
`OARLOCK_WINOGRAD=0` turns it off.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from oarlock.backends.cpu.contraction import contract, strided
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.launch import Launch, Operand
from oarlock.backends.cpu.winograd_kernel import CHANNELS_AT_ONCE, MOST_CHANNELS, Matrix, Side, Tiling, transform_kernel
from oarlock.ir import dims, dtypes, layout
from oarlock.ir.dims import ceil_div
from oarlock.ir.layout import Shape
from oarlock.ir.prims import Window
from oarlock.ir.value import Value
from oarlock.passes.schedule import Invocation

enabled = os.environ.get("OARLOCK_WINOGRAD") != "0"
# Where the polynomials are evaluated, besides infinity. Points near ±1 and near each other's inverse round least.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
# What moving one element through the caches costs, in vector multiply-adds.
_MOVE_COST = 0.9


class _Matrices(NamedTuple):
    image: Matrix
    filter: Matrix
    result: Matrix


def _with_roots(roots: Sequence[Fraction], length: int) -> list[Fraction]:
    """Return the coefficients, lowest first, of the monic polynomial with these roots."""
    terms = [Fraction(1)] + [Fraction(0)] * (length - 1)
    for root in roots:
        terms = [lower - root * same for lower, same in zip([Fraction(0), *terms], terms)]
    return terms


@functools.cache
def _matrices(size: int) -> _Matrices:
    points = [Fraction(point) for point in _POINTS[size]]
    others = [[other for other in points if other != point] for point in points]
    scales = [math.prod([point - other for other in rest]) for point, rest in zip(points, others)]
    image = [_with_roots(roots, size + 2) for roots in (*others, points)]
    taps = [[point**power / scale for power in range(3)] for point, scale in zip(points, scales)]
    result = [[*[point**power for point in points], power == size - 1] for power in range(size)]
    rows: Any = image, [*taps, [0, 0, 1]], result
    return _Matrices(*[tuple(tuple(map(float, row)) for row in matrix) for matrix in rows])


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
    for size in _POINTS:
        tiles = batch * ceil_div(height, size) * ceil_div(width, size)
        moved = 2 * tiles * (channels + outputs) + 3 * pairs
        costs[size] = 1.1 * (size + 2) ** 2 * (tiles * pairs / lanes + _MOVE_COST * moved)
    return min(costs, key=costs.__getitem__)


def _in_image(x: Value | layout.Spec, advance: int, befores: Sequence[Any] = (0, 0)) -> Side:
    image, _, row, column = x.strides
    return Side(
        image, advance * row, advance * column, row, column, befores[0], befores[1], x.shape[2], x.shape[3], advance
    )


def _in_planes(planes: Value | layout.Spec, down: Any, across: Any) -> Side:
    """Describe [row, column, tile, channel], with the tiles in row-major order."""
    row, column, tile, _ = planes.strides
    return Side(down * across * tile, across * tile, tile, row, column, 0, 0, planes.shape[0], planes.shape[1], 0)


def _to_planes(x: Value, matrix: Matrix, source: Side, grid: Shape, channels: Any) -> Value:
    size, tiles = len(matrix), math.prod(grid)
    # An odd number of cache lines between planes keeps them out of each other's cache sets.
    plane = ceil_div(tiles * channels, 32) * 32 + 16
    spec = layout.Spec((size, size, tiles, channels), dtypes.float32, (size * plane, plane, channels, 1))
    attrs = matrix, grid, channels, source, _in_planes(spec, *grid[1:])
    return strided(Value("transform", (x,), attrs, (size * size * plane,), spec.dtype, (1,)), spec.shape, spec.strides)


def _transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix))


def _grid(shape: Shape, size: int) -> Shape:
    return shape[0], ceil_div(shape[2], size), ceil_div(shape[3], size)


def correlate(x: Value, filters: Value, befores: Sequence[Any], shape: Shape, size: int) -> Value:
    """Return the image of `shape` that `filters` [3, 3, channel, output] make of the channels-last `x`."""
    matrices, grid = _matrices(size), _grid(shape, size)
    # The filters are transformed along whichever of their last two axes is contiguous.
    swap = (0, 1, 3, 2) if filters.strides[2] == 1 else (0, 1, 2, 3)
    filters = filters.permute(swap)
    filters = filters if filters.strides[3] == 1 else filters.copy()
    count, length = filters.shape[2:]
    u = _to_planes(filters, matrices.filter, _in_planes(filters, 1, count), (1, 1, count), length).permute(swap)
    v = _to_planes(x, matrices.image, _in_image(x, size, befores), grid, x.shape[1])
    products = contract(v.unsqueeze(-1), u.unsqueeze(2), [3], (0, 1, 2, 3, 4)).squeeze(3)
    spec = layout.dense_spec(shape, dtypes.float32, layout.channels_last(4))
    attrs = matrices.result, grid, shape[1], _in_planes(products, *grid[1:]), _in_image(spec, size)
    return Value("transform", (products,), attrs, *spec)


def weight_gradient(x: Value, dy: Value, befores: Sequence[Any], size: int) -> Value:
    """Return [3, 3, channel, output]. This is the adjoint of `correlate`, step by step."""
    matrices, grid, channels, outputs = _matrices(size), _grid(dy.shape, size), x.shape[1], dy.shape[1]
    v = _to_planes(x, matrices.image, _in_image(x, size, befores), grid, channels)
    slopes = _to_planes(dy, _transposed(matrices.result), _in_image(dy, size), grid, outputs)
    sums = contract(v.unsqueeze(-1), slopes.unsqueeze(3), [2], (0, 1, 2, 3, 4)).squeeze(2)
    spec = layout.dense_spec((3, 3, channels, outputs), dtypes.float32)
    sides = _in_planes(sums, 1, channels), _in_planes(spec, 1, channels)
    return Value("transform", (sums,), (_transposed(matrices.filter), (1, 1, channels), outputs, *sides), *spec)


def plan_transform(step: Invocation, isa: Isa, threads: int) -> Launch:
    matrix, grid, channels, source, target = step.node.attrs
    operands, tiles, block = (
        (Operand.of(step.operands[0]), Operand(step.results[0])),
        math.prod(grid),
        ceil_div(1024, channels),
    )
    words = [*Tiling(tiles, block, grid[1], grid[2], channels), *source, *target]
    subject = f"transform_{len(matrix[0])}_to_{len(matrix)}", (tiles, channels, len(matrix) ** 2 + len(matrix[0]) ** 2)
    return Launch(
        transform_kernel(isa, matrix, operands[0].storage.dtype), ceil_div(tiles, block), operands, words, subject
    )
