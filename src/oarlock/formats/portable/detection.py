"""Counterparts of the operators on boxes that need no node of a format's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.formats.portable.operators import node, rule
from oarlock.formats.portable.pieces import (
    best,
    counting,
    listed,
    number,
    offsets_from,
    owners,
    places_of,
    repeat,
    rows_of,
    spans,
    stable_order,
    tally,
)
from oarlock.ir import dims, dtypes, prims
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value


@rule("prior_box")
def _prior_box(
    y: Spec, features: Value, image: Value, *, sizes: Any, variance: Any, steps: Any, offset: float, clip: bool
) -> tuple[Value, Value]:
    shape, edges = (*features.shape[2:], len(sizes), 4), []
    for sign in (-0.5, 0.5):
        for at, axis in enumerate((3, 2)):
            cells, extent = features.shape[axis], number(image.shape[axis], y.dtype)
            centres = prims.iota(cells, axis - 2, 3).astype(y.dtype) + offset
            centres = centres * (steps[at] if all(steps) else extent / cells)
            edge = (centres + listed([sign * size[at] for size in sizes], y.dtype)) / extent
            edges.append(edge.broadcast_to(shape[:3]).unsqueeze(3))
    boxes = prims.concat(edges, 3)
    return prims.clip(boxes, 0.0, 1.0) if clip else boxes, listed(variance, y.dtype).broadcast_to(shape)


def suppressed(suppress: Any, boxes: Value, scores: Value | None, labels: Value | None, **attrs: Any) -> Value:
    """Do what the operator `nms` does, given a format's own way with boxes of one category that come best first."""
    order = prims.iota(boxes.shape[0]) if scores is None else best(scores, scores.shape[0])[1]
    if labels is not None and attrs["categories"] is not None:
        is_listed = sum((labels.eq(each) for each in attrs["categories"]), number(False, dtypes.bool_))
        order = rows_of(order, places_of(rows_of(is_listed, order)).squeeze(0))
    if labels is not None:
        # Each category moves to where it overlaps no other.
        boxes = boxes + (labels.astype(boxes.dtype) * (boxes.max() - boxes.min() + 1)).unsqueeze(1)
    kept = rows_of(order, suppress(rows_of(boxes, order), attrs["threshold"]))
    return kept if attrs["top_k"] is None else node("Slice", [kept], kept.shape, [0], [attrs["top_k"]], [0])


def _on_grid(features: Value, boxes: Value, steps: Value, offset: Value, variance: Any) -> tuple[Value, Value]:
    """Put the boxes, which are given about the origin, at each cell. `steps` and `offset` are across and then down."""
    height, width = features.shape[2:]
    is_down = (prims.iota(4) % 2).eq(1)
    cells = prims.where(is_down, prims.iota(height, 0, 4), prims.iota(width, 1, 4)).astype(boxes.dtype)
    placed = cells * rows_of(steps, prims.iota(4) % 2) + rows_of(offset, prims.iota(4) % 2) + boxes
    return placed, listed(variance, features.dtype).broadcast_to(placed.shape)


def _table(rows: Sequence[Sequence[Any]]) -> Value:
    return listed([float(n) for row in rows for n in row], dtypes.float64).reshape((len(rows), -1))


@rule("anchor_generator")
def _anchor_generator(
    y: Spec, features: Value, *, boxes: Any, variance: Any, stride: Any, offset: float
) -> list[Value]:
    steps = listed(stride, dtypes.float64)
    anchors, variances = _on_grid(features, _table(boxes), steps, (steps - 1) * offset, variance)
    return [anchors.astype(y.dtype), variances]


@rule("density_prior_box")
def _density_prior_box(
    y: Spec, features: Value, image: Value, *, boxes: Any, variance: Any, steps: Any, offset: float
) -> list[Value]:
    extent, cells = (listed(x.shape[:1:-1], dtypes.float64) for x in (image, features))
    steps, table = listed(steps, dtypes.float64) if all(steps) else extent / cells, _table(boxes)
    cell, halves = prims.floor(steps.mean()), table.narrow(1, 0, 2) / 2
    centres = prims.floor(cell / table.narrow(1, 2, 1)) * (table.narrow(1, 3, 2) + 0.5) - cell / 2
    around = prims.concat([centres - halves, centres + halves], 1)
    priors, variances = _on_grid(features, around, steps, steps * offset, variance)
    return [prims.clip(priors / prims.concat([extent, extent], 0), 0, 1).astype(y.dtype), variances]


def _areas(low: Value, high: Value, pixel: float) -> Value:
    sides = high - low
    return prims.where(sides.min(-1) < 0, 0, (sides + pixel).prod(-1))


def corners(boxes: Value) -> tuple[Value, Value]:
    return boxes.narrow(-1, 0, 2), boxes.narrow(-1, 2, 2)


def overlaps(a: Value, b: Value, pixel: float) -> Value:
    """Return the intersection over union of each box of `a` with each of `b`."""
    (low, high), (other_low, other_high) = corners(a.unsqueeze(1)), corners(b)
    shared = _areas(prims.maximum(low, other_low), prims.minimum(high, other_high), pixel)
    union = _areas(low, high, pixel) + _areas(other_low, other_high, pixel) - shared
    return prims.where(shared > 0, shared / union, 0)


rule("iou_similarity")(lambda y, a, b, *, pixel: overlaps(a, b, pixel))


def images_of(boxes: Value, counts: Value | None) -> Value:
    rows = prims.iota(boxes.shape[0])
    return rows * 0 if counts is None else owners(offsets_from(counts.reshape((counts.size,))), rows)


@rule("distribute_fpn_proposals")
def _distribute_proposals(
    y: Spec, boxes: Value, counts: Value | None, *, levels: Sequence[int], level: int, scale: float, pixel: int
) -> list[Value]:
    homes = prims.floor(prims.log2(prims.sqrt(_areas(*corners(boxes), pixel)) / scale + 1e-6) + level)
    homes = prims.clip(homes, levels[0], levels[-1]).astype(dtypes.int64)
    belongs = images_of(boxes, counts).eq(prims.iota(1 if counts is None else counts.size, 0, 2))
    return [
        stable_order(stable_order(homes)).astype(y.dtype).unsqueeze(1),
        *[rows_of(boxes, places_of(homes.eq(home)).squeeze(0)) for home in levels],
        *[(belongs & homes.eq(home)).sum(1).astype(dtypes.int32) for home in levels],
    ]


@rule("collect_proposals")
def _collect_proposals(y: Spec, boxes: Value, scores: Value, *levels: Value, limit: int) -> list[Value]:
    images = prims.concat([owners(level, counting(level.max())) for level in levels], 0)
    kept = best(scores.reshape((scores.size,)), dims.smaller(limit, scores.size))[1]
    images = rows_of(images, kept)
    counts = tally(images, spans(levels[0])[1])
    return [rows_of(boxes, rows_of(kept, stable_order(images))), offsets_from(counts)]


def _rounded(x: Value) -> Value:
    return prims.trunc(x + prims.where(x < 0, -0.5, 0.5))


def _over_bins(fold: Callable[..., Any], state: list[Value], x: Value, *bins: tuple[Value, Value]) -> list[Value]:
    """Call `fold(*state, pixel, is_inside)` with each place in the bins, row by row.

    `bins` has their first and last rows, and then columns, as [boxes, bins]. Pixels are numbered within one image.
    """
    (top, bottom), (left, right) = (
        [prims.clip(edge, 0, size).astype(dtypes.int64).unsqueeze(1, other) for edge in edges]
        for edges, size, other in zip(bins, x.shape[2:], (3, 2))
    )
    height, width = (prims.maximum((last - first).max(), 1) for first, last in ((top, bottom), (left, right)))

    def step(turn: Value, *values: Value) -> list[Value]:
        row, column = top + turn // width, left + turn % width
        return [turn + 1, *fold(*values, row * x.shape[3] + column, (row < bottom) & (column < right))]

    return repeat(step, [number(0), *state], lambda turn, *_: turn < height * width)[1:]


@rule("roi_argmax")
def _roi_argmax(y: Spec, x: Value, boxes: Value, counts: Value | None, *, bins: Any, scale: float) -> Value:
    def edges(axis: int, count: int) -> tuple[Value, Value]:
        low, high = (_rounded(boxes.narrow(1, at, 1) * scale) for at in (axis, axis + 2))
        step, at = prims.maximum(high - low + 1, 1) / count, prims.iota(count).astype(x.dtype)
        return prims.floor(at * step) + low, prims.ceil((at + 1) * step) + low

    image, area = images_of(boxes, counts).reshape((-1, 1, 1, 1)), x.shape[2] * x.shape[3]
    pixels = x.reshape((*x.shape[:2], area))

    def fold(largest: Value, place: Value, pixel: Value, is_inside: Value) -> list[Value]:
        value = prims.gather(pixels, image, prims.iota(x.shape[1], 1, 4), pixel)
        wins = is_inside & ((place < 0) | (value > largest))
        return [prims.where(wins, value, largest), prims.where(wins, image * area + pixel, place)]

    start = [prims.full(y.shape, 0, x.dtype), prims.full(y.shape, -1, y.dtype)]
    return _over_bins(fold, start, x, edges(1, bins[0]), edges(0, bins[1]))[1]


def position_sensitive_pool(y: Spec, x: Value, boxes: Value, counts: Value | None, bins: Any, scale: float) -> Value:
    def edges(axis: int, count: int) -> tuple[Value, Value]:
        low, high = ((_rounded(boxes.narrow(1, axis + 2 * end, 1)) + end) * scale for end in (0, 1))
        step, at = prims.maximum(high - low, 0.1) / count, prims.iota(count).astype(x.dtype)
        return prims.floor(at * step + low), prims.ceil((at + 1) * step + low)

    image, channel = images_of(boxes, counts).reshape((-1, 1, 1, 1)), prims.iota(x.shape[1]).reshape(y.shape[1:])
    pixels, zeros = x.reshape((*x.shape[:2], x.shape[2] * x.shape[3])), prims.full(y.shape, 0, x.dtype)

    def fold(total: Value, count: Value, pixel: Value, is_inside: Value) -> list[Value]:
        return [total + prims.where(is_inside, prims.gather(pixels, image, channel, pixel), 0), count + is_inside]

    total, count = _over_bins(fold, [zeros, zeros], x, edges(1, bins[0]), edges(0, bins[1]))
    return total / prims.maximum(count, 1)
