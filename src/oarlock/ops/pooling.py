"""Pooling. Both directions are gathers and elementwise primitives, so neither pads a copy or scatters."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import ml_dtypes

from oarlock.core.operator import operator
from oarlock.ir import dims, dtypes, layout, prims
from oarlock.ir.prims import where
from oarlock.ir.value import Value
from oarlock.ops.checks import require_floats
from oarlock.ops.spatial import per_axis, resolve_padding, sample, to_channels_first, to_format

# Windows with more taps than a 3x3x3 one become a reduction over tap axes, which keeps the kernel's code small.
_MOST_UNROLLED = 27


class Sliding(NamedTuple):
    """Equal windows along one axis."""

    size: Any
    windows: Any
    taps: Any
    stride: Any
    before: Any = 0

    def start(self, window: Any) -> Any:
        return window * self.stride - self.before

    def end(self, window: Any) -> Any:
        return self.start(window) + self.taps

    def last_window(self, position: Value) -> Value:
        """Return the last window that starts at or before `position`, counting on beyond the real ones."""
        return (position + self.before) // self.stride

    @property
    def overlap(self) -> Any:
        """The most windows that cover one position."""
        return dims.ceil_div(self.taps, self.stride)

    @property
    def is_whole(self) -> bool:
        """Whether every tap of every window is an element."""
        return not self.before and self.end(self.windows - 1) <= self.size

    @property
    def tiles(self) -> bool:
        return self.is_whole and self.taps == self.stride and not self.size - self.windows * self.taps


class Adaptive(NamedTuple):
    """Windows that share out an axis whose size their number does not divide."""

    size: Any
    windows: Any
    is_whole: bool = False
    tiles: bool = False
    before: int = 0

    def start(self, window: Any) -> Any:
        return window * self.size // self.windows

    def end(self, window: Any) -> Any:
        return dims.ceil_div((window + 1) * self.size, self.windows)

    def last_window(self, position: Value) -> Value:
        return ((position + 1) * self.windows - 1) // self.size

    @property
    def taps(self) -> Any:
        return dims.ceil_div(self.size, self.windows) + 1

    @property
    def overlap(self) -> Any:
        return dims.ceil_div(self.windows, self.size) + 1


Axis = Sliding | Adaptive
# The rank and data format; then the output size, or the kernel size, stride, padding and whether to round up.
Geometry = tuple[Any, ...]


def _axes(x: Value, geometry: Geometry) -> tuple[Value, list[Axis]]:
    rank, data_format, *options = geometry
    x = to_channels_first(x, data_format, rank)
    require_floats(x)
    sizes = x.shape[2:]
    if 0 in sizes:
        raise ValueError(f"there is nothing to pool in a tensor of shape {list(x.shape)}.")
    if len(options) == 1:
        (wanted,) = options
        if isinstance(wanted, Sequence) and len(wanted) == rank:
            wanted = [size if count is None else count for size, count in zip(sizes, wanted)]
        return x, [
            Adaptive(size, count) if size % count else Sliding(size, count, size // count, size // count)
            for size, count in zip(sizes, per_axis(wanted, rank, "output size"))
        ]
    kernel, stride, padding, ceil_mode = options
    kernel = per_axis(kernel, rank, "kernel size")
    stride = kernel if stride is None else per_axis(stride, rank, "stride")
    axes: list[Axis] = []
    for size, taps, step, widths in zip(
        sizes, kernel, stride, resolve_padding(padding, sizes, kernel, stride, data_format)
    ):
        room = size + sum(widths) - taps + (step - 1 if ceil_mode else 0)
        if room <= -step:
            raise ValueError(f"a window of size {list(kernel)} does not fit in an input of size {list(sizes)}.")
        # Paddle's division rounds towards zero, so a window a little larger than the input still counts.
        axes.append(Sliding(size, (room // step if room > 0 else 0) + 1, taps, step, widths[0]))
    return x, axes


class _Taps:
    """The offsets within a window: one tuple of numbers for each, or a single tuple of extra axes to reduce."""

    def __init__(self, counts: Sequence[Any]) -> None:
        self.image_rank = self.rank = len(counts) + 2
        self.offsets: Iterable[Sequence[Any]]
        if math.prod(counts) <= _MOST_UNROLLED:
            self.offsets = list(itertools.product(*map(range, counts)))
        else:
            self.rank += len(counts)
            self.offsets = [[prims.iota(count, at, self.rank) for at, count in enumerate(counts, self.image_rank)]]
        self.extra_axes = tuple(range(self.image_rank, self.rank))

    def positions(self, sizes: Iterable[Any]) -> list[Value]:
        return [prims.iota(size, at, self.rank) for at, size in enumerate(sizes, 2)]

    def total(self, terms: Iterable[Value]) -> Value:
        return functools.reduce(Value.__add__, terms).sum(self.extra_axes)


def _split(x: Value, axes: Sequence[Axis]) -> Value:
    """View [N, C, H, W] as [N, C, rows, taps, columns, taps]."""
    return x.reshape((*x.shape[:2], *[size for axis in axes for size in (axis.windows, axis.taps)]))


def _tile_axes(axes: Sequence[Axis]) -> range:
    return range(3, 2 + 2 * len(axes), 2)


def _tile_taps(x: Value, axes: Sequence[Axis]) -> list[Value]:
    taps = [_split(x, axes)]
    for at, axis in enumerate(axes, 3):
        taps = [part.select(at, offset) for part in taps for offset in range(axis.taps)]
    return taps


def _join_tiles(tiles: Value, x: Value, axes: Sequence[Axis]) -> Value:
    split = _split(x, axes)
    order = None if layout.is_expanded(x.shape, x.strides) else split.order
    return tiles.broadcast_to(split.shape).copy(order).reshape(x.shape)


def _is_tiled(axes: Sequence[Axis]) -> bool:
    return all(axis.tiles for axis in axes)


def _has_tiled_maxima(axes: Sequence[Axis]) -> bool:
    """Gathering finds the same maxima, and lets one plan serve odd and even sizes alike."""
    varies = dims.is_generalising() and any(isinstance(axis.windows, dims.Symbolic) for axis in axes)
    return not varies and _is_tiled(axes)


def _all(conditions: Iterable[Value]) -> Value:
    return functools.reduce(Value.__and__, conditions)


def _tap_number(offsets: Iterable[Any], axes: Sequence[Axis]) -> Any:
    number = 0
    for offset, axis in zip(offsets, axes):
        number = number * axis.taps + offset
    return number


def _spread(x: Value, axes: Sequence[Axis], term: Callable[[Callable[[Value], Value], Value], Value]) -> Value:
    """Sum `term(read, tap)` over the windows that cover each element of `x`.

    `read` takes a pooled image at that window, and `tap` is the element's number in it, or -1 if it is not in it.
    """
    taps = _Taps([axis.overlap for axis in axes])
    positions = taps.positions(x.shape[2:])
    terms = []
    for steps_back in taps.offsets:
        windows = [axis.last_window(at) - back for axis, at, back in zip(axes, positions, steps_back)]
        inside = _all(
            (w >= 0) & (w < axis.windows) & (at < axis.end(w)) for axis, at, w in zip(axes, positions, windows)
        )
        number = _tap_number([at - axis.start(w) for axis, at, w in zip(axes, positions, windows)], axes)
        read = functools.partial(sample, indices=windows, rank=taps.rank)
        terms.append(term(read, where(inside, number, -1).astype(dtypes.int32)))
    total = taps.total(terms)
    return total if layout.is_expanded(x.shape, x.strides) else total.laid_out_like(x)


def _first_maximum(candidates: Iterable[tuple[Value, Any]]) -> tuple[Value, Value]:
    (best, winner), *others = candidates
    for value, number in others:
        best, winner = prims.maximum(value, best), where(value > best, number, winner)
    return best, winner


def _int32(number: Any) -> Value:
    return number.astype(dtypes.int32) if isinstance(number, Value) else prims.full((), number, dtypes.int32)


def _max_and_winner(x: Value, axes: Sequence[Axis]) -> tuple[Value, Value]:
    taps = _Taps([axis.taps for axis in axes])
    if _has_tiled_maxima(axes) and not taps.extra_axes:
        return _first_maximum((tap, _int32(number)) for number, tap in enumerate(_tile_taps(x, axes)))
    windows = taps.positions(axis.windows for axis in axes)
    candidates = []
    for offsets in taps.offsets:
        # A tap outside its window or the image stands for the nearest one inside, which changes no maximum.
        clamped = [
            offset
            if axis.is_whole
            else prims.clip(axis.start(w) + offset, 0, prims.minimum(axis.end(w), axis.size) - 1) - axis.start(w)
            for axis, w, offset in zip(axes, windows, offsets)
        ]
        indices = [axis.start(w) + offset for axis, w, offset in zip(axes, windows, clamped)]
        candidates.append((sample(x, indices, taps.rank), _int32(_tap_number(clamped, axes))))
    if not taps.extra_axes:
        return _first_maximum(candidates)
    [(values, numbers)] = candidates
    best = values.detach().max(taps.extra_axes, keepdim=True)
    winner = where(values < best, dtypes.highest(dtypes.int32), numbers).min(taps.extra_axes)
    return values.max(taps.extra_axes), winner


@operator(auxiliary=1)
def max_pool(x: Value, *, geometry: Geometry) -> tuple[Value, Value]:
    """Return each window's maximum, and the number of the first tap that holds it."""
    x, axes = _axes(x, geometry)
    y, winner = _max_and_winner(x, axes)
    for at, axis in enumerate(axes, 2):
        if axis.end(0) <= 0 or axis.start(axis.windows - 1) >= axis.size:
            window = prims.iota(axis.windows, at, x.ndim)
            empty = (axis.end(window) <= 0) | (axis.start(window) >= axis.size)
            y, winner = where(empty, float(ml_dtypes.finfo(x.dtype.numpy).min), y), where(empty, -2, winner)
    small = math.prod(axis.taps for axis in axes) < 254
    winner = winner.astype(dtypes.uint8 if small else dtypes.int32).broadcast_to(y.shape)
    return to_format(y, geometry[1]), winner if layout.is_expanded(y.shape, y.strides) else winner.laid_out_like(y)


@max_pool.gradient
def _(dys: tuple[Value], ys: tuple[Value, Value], x: Value, *, geometry: Geometry) -> Value:
    x, axes = _axes(x, geometry)
    dy, winner = to_channels_first(dys[0], geometry[1]), ys[1]
    if _has_tiled_maxima(axes):
        inner = _tile_axes(axes)
        number = _tap_number([prims.iota(axis.taps, at, inner.stop) for at, axis in zip(inner, axes)], axes)
        won = _int32(winner.unsqueeze(*inner)).eq(_int32(number))
        dx = _join_tiles(where(won, dy.unsqueeze(*inner), 0), x, axes)
    else:
        dx = _spread(x, axes, lambda read, tap: where(_int32(read(winner)).eq(tap), read(dy), 0))
    return to_format(dx, geometry[1])


@operator
def max_pool_indices(x: Value, winner: Value, *, geometry: Geometry) -> Value:
    """Turn the winning taps of `max_pool` into row-major positions in each channel of `x`."""
    x, axes = _axes(x, geometry)
    winner, position, step = winner.astype(dtypes.int64), 0, 1
    for at, axis in reversed(list(enumerate(axes, 2))):
        position = (winner % axis.taps + axis.start(prims.iota(axis.windows, at, x.ndim))) * step + position
        winner, step = winner // axis.taps, step * axis.size
    return to_format(_int32(position), geometry[1])


def _share(x: Value, axes: Sequence[Axis], exclusive: bool, divisor: float | None) -> Any:
    """Return the weight that each window gives to its elements."""
    if divisor is not None:
        if divisor <= 0:
            raise ValueError(f"divisor_override must be positive, not {divisor}.")
        return 1 / divisor
    count: Any = 1
    for at, axis in enumerate(axes, 2):
        window = prims.iota(axis.windows, at, x.ndim)
        if axis.is_whole:
            count = count * axis.taps
        elif exclusive:
            count = count * (prims.clip(axis.end(window), 0, axis.size) - prims.clip(axis.start(window), 0, axis.size))
        else:
            # Paddle counts no more padding at the end than there is at the start.
            count = count * (prims.minimum(axis.end(window), axis.size + axis.before) - axis.start(window))
    return 1 / prims.maximum(count, 1).astype(dtypes.compute_type(x.dtype))


@operator
def avg_pool(x: Value, *, geometry: Geometry, exclusive: bool = True, divisor: float | None = None) -> Value:
    x, axes = _axes(x, geometry)
    taps = _Taps([axis.taps for axis in axes])
    if _is_tiled(axes) and all(axis.windows == 1 for axis in axes):
        total = x.sum(range(2, x.ndim), keepdim=True)
    elif _is_tiled(axes):
        total = _split(x, axes).sum(_tile_axes(axes)) if taps.extra_axes else taps.total(_tile_taps(x, axes))
    else:
        windows = taps.positions(axis.windows for axis in axes)
        terms = []
        for offsets in taps.offsets:
            indices = [axis.start(w) + offset for axis, w, offset in zip(axes, windows, offsets)]
            inside = [
                (at >= 0) & (at < prims.minimum(axis.end(w), axis.size))
                for axis, w, at in zip(axes, windows, indices)
                if not axis.is_whole
            ]
            values = sample(x, indices, taps.rank)
            terms.append(where(_all(inside), values, 0) if inside else values)
        total = taps.total(terms)
    return to_format(total * _share(x, axes, exclusive, divisor), geometry[1])


@avg_pool.gradient
def _(
    dy: Value, y: Value, x: Value, *, geometry: Geometry, exclusive: bool = True, divisor: float | None = None
) -> Value:
    x, axes = _axes(x, geometry)
    shares = to_channels_first(dy, geometry[1]) * _share(x, axes, exclusive, divisor)
    if _is_tiled(axes):
        dx = _join_tiles(shares.unsqueeze(*_tile_axes(axes)), x, axes)
    else:
        dx = _spread(x, axes, lambda read, tap: where(tap >= 0, read(shares), 0))
    return to_format(dx, geometry[1])


@operator
def max_unpool(x: Value, indices: Value, *, geometry: Geometry, output_size: Any) -> Value:
    rank, data_format, kernel, stride, padding, _ = geometry
    if indices.shape != x.shape:
        raise ValueError(f"x has shape {list(x.shape)}, but the indices have shape {list(indices.shape)}.")
    x, indices = (to_channels_first(each, data_format, rank) for each in (x, indices))
    kernel = per_axis(kernel, rank, "kernel size")
    steps = kernel if stride is None else per_axis(stride, rank, "stride")
    widths = per_axis(padding, rank, "padding", 0)
    sizes = tuple(
        (size - 1) * step + taps - 2 * pad for size, step, taps, pad in zip(x.shape[2:], steps, kernel, widths)
    )
    sizes = sizes if output_size is None else per_axis(output_size[-rank:], rank, "output size")
    places = prims.checked_index(indices, math.prod(sizes), negatives=False)
    zeros = prims.full((*x.shape[:2], math.prod(sizes)), 0, x.dtype)
    image, channel = (prims.iota(x.shape[at], at, x.ndim) for at in (0, 1))
    y = prims.scatter(zeros, x, image, channel, places, combine="set", order=(0, 2, 1))
    return to_format(y.reshape((*x.shape[:2], *sizes)), data_format)
