"""Interpolation. Each axis is resized on its own, by a banded matrix that both directions apply as gathers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from oarlock.core.operator import operator
from oarlock.ir import dims, dtypes, layout, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.prims import where
from oarlock.ir.value import Value
from oarlock.ops.attributes import integers
from oarlock.ops.spatial import per_axis, take, to_channels_first, to_format

# How many elements each mode reads along an axis, and the number of axes that it is for.
_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "trilinear": 2, "bicubic": 4}
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MOST_UNROLLED = 9


class Band(NamedTuple):
    """Result `o` is the sum of `weights[o, k] * x[starts[o] + k]`, with positions clamped into the axis."""

    starts: Value
    weights: Value

    def apply(self, x: Value, axis: int) -> Value:
        count, taps = self.weights.shape
        along = (count,) + (1,) * (x.ndim - axis - 1)
        if taps <= _MOST_UNROLLED:
            starts = self.starts.reshape(along)
            terms = (take(x, axis, starts + k) * self.weights.select(1, k).reshape(along) for k in range(taps))
            return functools.reduce(Value.__add__, terms)
        positions = (self.starts.unsqueeze(1) + prims.iota(taps)).reshape((count, taps, *along[1:]))
        windows = take(x.unsqueeze(axis + 1), axis, positions)
        return (windows * self.weights.reshape(positions.shape)).sum(axis + 1)

    def transposed(self, size: Any, readers: Any) -> Band:
        """Return the band of the gradient, for an axis of which no element is read by more than `readers` results."""
        count, taps = self.weights.shape
        element = prims.iota(size, 0, 3)
        first = (prims.maximum(self.starts + (taps - 1), 0) < element).sum(2, keepdim=True)
        reader, tap = first + prims.iota(readers, 1, 3), prims.iota(taps)
        reads = prims.clip(prims.gather(self.starts, reader) + tap, 0, size - 1).eq(element) & (reader < count)
        return Band(first.reshape((size,)), where(reads, prims.gather(self.weights, reader), 0).sum(2))


def _cubic(distance: Value, sharpness: float) -> Value:
    near = ((distance * (sharpness + 2) - (sharpness + 3)) * distance) * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * sharpness
    return where(distance <= 1, near, where(distance < 2, far, 0))


class _Axis(NamedTuple):
    size: Any
    count: Any
    # The distance in the input between neighbouring results.
    ratio: float
    mode: str
    align_corners: bool
    centred: bool
    antialias: bool

    @property
    def reach(self) -> float:
        """The length of the stretch of input that one result reads."""
        return _TAPS[self.mode] * (max(self.ratio, 1.0) if self.antialias else 1.0)

    @property
    def readers(self) -> Any:
        if not self.ratio:
            return self.count
        # Rounding can move one more result into reach, unless the ratio is a power of two.
        slack = math.frexp(self.ratio)[0] != 0.5
        return dims.smaller(math.ceil(math.ceil(self.reach) / self.ratio) + slack, self.count)

    def band(self, dtype: DType) -> Band:
        result = prims.iota(self.count).astype(dtype)
        if self.mode == "nearest":
            source = result * self.ratio + (0.5 if self.align_corners else 0.0)
            return Band(source.astype(dtypes.int64), prims.full((self.count, 1), 1, dtype))
        source = (result + 0.5) * self.ratio - 0.5 if self.centred else result * self.ratio
        starts = prims.floor(source - self.reach / 2) + 1
        positions = starts.unsqueeze(1) + prims.iota(math.ceil(self.reach)).astype(dtype)
        distance = abs(positions - source.unsqueeze(1)) * (_TAPS[self.mode] / self.reach)
        if self.mode == "bicubic":
            weights = _cubic(distance, -0.5 if self.antialias else -0.75)
        else:
            weights = prims.maximum(1 - distance, 0)
        if self.antialias:
            weights = where((positions >= 0) & (positions < self.size), weights, 0)
            weights = weights / weights.sum(1, keepdim=True)
        return Band(starts.astype(dtypes.int64), weights)


def _factors(scale: Any, rank: int) -> Sequence[float]:
    factors = scale if isinstance(scale, tuple) else (scale,)
    factors = factors * rank if len(factors) == 1 else factors
    if len(factors) != rank or not all(isinstance(factor, int | float) and factor > 0 for factor in factors):
        raise ValueError(f"the scale factor must be one positive number or {rank} of them, not {scale!r}.")
    return factors


def _scaled(size: Any, factor: float) -> Any:
    if isinstance(size, dims.Dim):
        fraction = Fraction(factor).limit_denominator(4096)
        return size * fraction.numerator // fraction.denominator
    return int(size * factor)


def target_sizes(sizes: layout.Shape, size: Any, scale: Any) -> layout.Shape:
    """Return the spatial sizes that `size`, or else the factors `scale`, ask for."""
    if size is None:
        size = tuple(map(_scaled, sizes, _factors(scale, len(sizes))))
    else:
        # Paddle cuts off the fractions of sizes that were worked out in floating point.
        size = tuple(int(n) if isinstance(n, float) else n for n in size) if isinstance(size, tuple) else size
    return per_axis(integers(size), len(sizes), "output size")


def _axes(
    x: Value,
    size: Any,
    scale: Any,
    mode: str,
    align_corners: bool = False,
    align_mode: int = 0,
    recompute: bool = False,
    antialias: bool = False,
) -> list[tuple[int, _Axis]]:
    """Return the axes that change, innermost first."""
    sizes, rank = x.shape[2:], x.ndim - 2
    if mode not in _TAPS:
        raise ValueError(f"the mode must be 'area' or one of {', '.join(map(repr, _TAPS))}, not {mode!r}.")
    if not rank or rank != _RANKS.get(mode, rank) or 0 in sizes:
        raise ValueError(f"the mode {mode!r} cannot resize a tensor with the spatial sizes {list(sizes)}.")
    counts = target_sizes(sizes, size, scale)
    factors = (None,) * rank if size is not None or recompute else _factors(scale, rank)
    if all(dims.same(length, count) for length, count in zip(sizes, counts)):
        return []
    centred = antialias or (not align_corners and (align_mode == 0 or mode == "bicubic"))
    axes = []
    for at, (length, count, factor) in enumerate(zip(sizes, counts, factors), 2):
        if count == 1 and not antialias:
            ratio = 0.0  # Paddle takes the first element, and not the middle one.
        elif align_corners:
            ratio = (length - 1) / max(count - 1, 1)
        else:
            ratio = length / count if factor is None else 1 / factor
        if ratio != 1 or not dims.same(length, count):
            ratio = float(ratio if x.dtype is dtypes.float64 and mode != "nearest" else np.float32(ratio))
            axes.append((at, _Axis(length, count, ratio, mode, align_corners, centred, antialias)))
    return axes[::-1]


def _precision(x: Value, mode: str) -> DType:
    return dtypes.float64 if x.dtype is dtypes.float64 and mode != "nearest" else dtypes.float32


def _like(y: Value, x: Value) -> Value:
    """Lay `y` out as `x` is. An image of one pixel has no layout of its own, and counts as channels-last."""
    is_row_major = x.strides[1] != 1 and x.shape[1] != 1 and not layout.is_expanded(x.shape, x.strides)
    order = tuple(range(y.ndim)) if is_row_major else layout.channels_last(y.ndim)
    return y if y.strides == layout.dense_strides(y.shape, order) and y is not x else y.copy(order)


@operator
def interpolate(x: Value, *, data_format: str, **options: Any) -> Value:
    """Resize images. The options are those of `_axes`."""
    y = x = to_channels_first(x, data_format)
    for at, axis in _axes(x, **options):
        band = axis.band(_precision(x, axis.mode))
        if axis.mode == "nearest":
            y = take(y, at, band.starts.reshape((-1,) + (1,) * (x.ndim - at - 1)))
        else:
            y = band.apply(y, at)
    return to_format(_like(y if x.dtype.is_inexact else y.astype(x.dtype), x), data_format)


@interpolate.gradient
def _(dy: Value, y: Value, x: Value, *, data_format: str, **options: Any) -> Value:
    x, dx = to_channels_first(x, data_format), to_channels_first(dy, data_format)
    for at, axis in reversed(_axes(x, **options)):
        dx = axis.band(_precision(x, axis.mode)).transposed(axis.size, axis.readers).apply(dx, at)
    return to_format(_like(dx, x), data_format)
