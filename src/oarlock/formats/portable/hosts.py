"""Counterparts of the operators that run in NumPy, made of primitives and of nodes whose sizes depend on data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.core.operator import REGISTRY
from oarlock.formats.portable.operators import node, results, rule
from oarlock.ir import dtypes, prims
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops.attributes import integer, one_axis


def number(value: Any, dtype: dtypes.DType = dtypes.int64) -> Value:
    return prims.full((), value, dtype)


def counting(length: Value) -> Value:
    """Return 0, 1, ... up to a length that depends on data."""
    return results("Range", [number(0), length.reshape(()), number(1)], [([None], dtypes.int64)])[0]


def running_total(x: Value, axis: int = 0, reverse: bool = False) -> Value:
    return node("CumSum", [x, number(axis)], x.shape, reverse=int(reverse))


def places_of(mask: Value) -> Value:
    """Return [axes, count]: where the mask holds, in row-major order."""
    return results("NonZero", [mask.astype(dtypes.bool_)], [([mask.ndim, None], dtypes.int64)])[0]


def best(x: Value, count: Any, axis: int = -1, largest: bool = True) -> list[Value]:
    """Return the best values along an axis, best first, and their positions."""
    axis %= x.ndim
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return results("TopK", [x], [(shape, x.dtype), (shape, dtypes.int64)], [count], axis=axis, largest=int(largest))


def rows_of(x: Value, index: Value) -> Value:
    return node("Gather", [x, index], (*index.shape, *x.shape[1:]))


@rule("topk")
def _topk(y: Spec, x: Value, *, k: Any, axis: Any, largest: bool) -> Value:
    return best(x, integer(k), one_axis(axis, x.ndim), largest)[1] if x.ndim else number(0)


@rule("argsort")
def _argsort(y: Spec, x: Value, *, axis: Any, descending: bool) -> Value:
    return _topk(y, x, k=(x.shape or (1,))[one_axis(axis, x.ndim)], axis=axis, largest=descending)


@rule("cumsum")
def _cumsum(y: Spec, x: Value, *, axis: Any, reverse: bool = False) -> Value:
    return running_total(x, one_axis(axis, x.ndim), reverse) if x.ndim else x


@rule("nonzero")
def _nonzero(y: Spec, x: Value) -> Value:
    return places_of(x).permute((1, 0))


@rule("searchsorted")
def _searchsorted(y: Spec, ranked: Value, values: Value, *, right: bool) -> Value:
    ranked, values = ranked if ranked.ndim == 1 else ranked.unsqueeze(-2), values.unsqueeze(-1)
    return (ranked <= values if right else ranked < values).sum(-1)


@rule("isin")
def _isin(y: Spec, x: Value, candidates: Value, *, invert: bool) -> Value:
    return x.unsqueeze(-1).eq(candidates.reshape((candidates.size,))).max(-1).ne(bool(invert))


@rule("bincount")
def _bincount(y: Spec, x: Value, weights: Value | None, *, least: Any) -> Value:
    zeros = (counting(prims.maximum(x.max().astype(dtypes.int64) + 1, integer(least))) * 0).astype(y.dtype)
    return prims.scatter(zeros, prims.full(x.shape, 1, y.dtype) if weights is None else weights, x)


@rule("repeated_positions")
def _repeated_positions(y: Spec, counts: Value, size: Value, *, total: int | None) -> Value:
    each = counting(size.astype(dtypes.int64)) * 0 + counts
    return owners(offsets_from(each), counting(each.sum()))


@rule("matrix_exp")
def _matrix_exp(y: Spec, x: Value) -> Value:
    """Halve each matrix until its norm is under 1/4, where a short series is exact in float64, and square it back."""
    x, size = x.astype(dtypes.float64), x.shape[-1]
    norm = abs(x).sum(-1, keepdim=True).max(-2, keepdim=True)
    halvings = prims.where((norm > 0.125) & (norm < math.inf), prims.ceil(prims.log2(norm)) + 3, 1)
    small, identity = x / number(2, x.dtype) ** halvings, prims.iota(size, 0, 2).eq(prims.iota(size)).astype(x.dtype)
    series = identity.broadcast_to(x.shape)
    for power in range(12, 0, -1):
        series = identity + prims.matmul(small, series) / power

    def squared(matrices: Value, turn: Value, turns: Value) -> list[Value]:
        return [prims.where(turn < turns, prims.matmul(matrices, matrices), matrices)]

    turns = counting(halvings.max().astype(dtypes.int64))
    return prims.scan(squared, [series], [turns], [halvings])[0].select(0, turns.shape[0]).astype(y.dtype)


@rule("prior_box")
def _prior_box(
    y: Spec, features: Value, image: Value, *, sizes: Any, variance: Any, steps: Any, offset: float, clip: bool
) -> tuple[Value, Value]:
    def listed(numbers: Sequence[float]) -> Value:
        return prims.concat([prims.full((1,), float(n), y.dtype) for n in numbers], 0)

    shape, edges = (*features.shape[2:], len(sizes), 4), []
    for sign in (-0.5, 0.5):
        for at, axis in enumerate((3, 2)):
            cells, extent = features.shape[axis], number(image.shape[axis], y.dtype)
            centres = prims.iota(cells, axis - 2, 3).astype(y.dtype) + offset
            centres = centres * (steps[at] if all(steps) else extent / cells)
            edge = (centres + listed([sign * size[at] for size in sizes])) / extent
            edges.append(edge.broadcast_to(shape[:3]).unsqueeze(3))
    boxes = prims.concat(edges, 3)
    return prims.clip(boxes, 0.0, 1.0) if clip else boxes, listed(variance).broadcast_to(shape)


# Ragged batches


def offsets_from(lengths: Value) -> Value:
    return prims.concat([prims.full((1,), 0, dtypes.int64), running_total(lengths.astype(dtypes.int64))], 0)


def _spans(offsets: Value) -> tuple[Value, Value]:
    """Return each sequence's start and length."""
    starts, ends = (offsets.narrow(0, first, offsets.shape[0] - 1) for first in (0, 1))
    return starts, ends - starts


def owners(offsets: Value, rows: Value) -> Value:
    return (offsets.narrow(0, 1, offsets.shape[0] - 1) <= rows.unsqueeze(1)).sum(1)


def _runs(starts: Value, lengths: Value) -> tuple[Value, Value]:
    """Return the rows of runs that have these starts and lengths, and the offsets of the runs among them."""
    offsets = offsets_from(lengths)
    rows = counting(lengths.astype(dtypes.int64).sum())
    return rows + rows_of(starts - _spans(offsets)[0], owners(offsets, rows)), offsets


@rule("sequence_of_row")
def _sequence_of_row(y: Spec, offsets: Value, *, rows: Any) -> Value:
    return owners(offsets, prims.iota(rows))


@rule("sequence_pad_rows")
def _pad_rows(y: Any, offsets: Value, *, length: int | None) -> tuple[Value, Value]:
    starts, lengths = _spans(offsets)
    steps = prims.iota(length) if length else counting(lengths.max())
    return prims.where(steps < lengths.unsqueeze(1), starts.unsqueeze(1) + steps, -1), lengths


@rule("sequence_unpad_rows")
def _unpad_rows(y: Spec, lengths: Value, *, count: Any, width: Any) -> tuple[Value, Value]:
    return _runs(prims.iota(count) * width, lengths.reshape((count,)))


@rule("sequence_concat_rows")
def _concat_rows(y: Spec, *levels: Value) -> tuple[Value, Value]:
    starts, lengths, base = [], [], number(0)
    for first, length in map(_spans, levels):
        starts.append((first + base).unsqueeze(1))
        lengths.append(length.unsqueeze(1))
        base = base + length.sum()
    rows, _ = _runs(*[prims.concat(parts, 1).reshape((-1,)) for parts in (starts, lengths)])
    return rows, sum(levels[1:], levels[0])


@rule("sequence_slice_rows")
def _slice_rows(y: Spec, offsets: Value, starts: Value, lengths: Value) -> tuple[Value, Value]:
    return _runs(_spans(offsets)[0] + starts.reshape((-1,)), lengths.reshape((-1,)))


@rule("sequence_expand_rows")
def _expand_rows(y: Spec, offsets: Value | None, like: Value, *, rows: Any) -> tuple[Value, Value]:
    repeated = owners(like, counting(like.max()))
    return _runs(*[rows_of(part, repeated) for part in _spans(prims.iota(rows + 1) if offsets is None else offsets)])


@rule("sequence_reshape_offsets")
def _reshape_offsets(y: Spec, offsets: Value, *, old: int, new: int) -> Value:
    return offsets * old // new


def run_cell(
    x: Value, offsets: Value, initial: Any, fixed: Any, *, cell: str, widths: Any, reverse: bool, options: Any
) -> list[Value]:
    """Run a recurrent cell over a padded batch, and return each state's value at every row."""
    starts, lengths = _spans(offsets)
    times, row = counting(lengths.max()).unsqueeze(1), prims.iota(x.shape[0])
    steps = rows_of(x, prims.clip(starts + (lengths - 1 - times if reverse else times), 0, x.shape[0] - 1))
    zeros = [prims.full((starts.shape[0], width), 0, x.dtype) for width in widths]
    state = [zero if given is None else given for given, zero in zip(initial, zeros)]
    owner = owners(offsets, row)
    taken = rows_of(starts + lengths, owner) - row if reverse else row - rows_of(starts, owner) + 1
    histories = REGISTRY[cell](steps, None, *state, *fixed, **options)[: len(state)]
    return [rows_of(y.reshape((-1, y.shape[2])), taken * starts.shape[0] + owner) for y in histories]


@rule("crf_decoding")
def _crf_decoding(y: Spec, emission: Value, transition: Value, extent: Value, *, padded: bool) -> Value:
    if padded:
        return _viterbi(emission, transition, extent.reshape(emission.shape[:1]))
    rows, lengths = _pad_rows(None, extent, length=None)
    tags = _viterbi(rows_of(emission, prims.maximum(rows, 0)), transition, lengths)
    row = prims.iota(emission.shape[0])
    owner = owners(extent, row)
    return prims.gather(tags, owner, row - rows_of(extent, owner)).unsqueeze(1)


def _viterbi(emission: Value, transition: Value, lengths: Value) -> Value:
    """Return the best tags of a padded batch. Beyond its end, a sequence keeps its scores and its tag."""
    batch, steps, tags = emission.shape

    def first_best(scores: Value) -> Value:
        is_best = scores.eq(scores.max(1, keepdim=True))
        return prims.where(is_best, prims.iota(tags, 1, scores.ndim), tags).min(1)

    def forward(scores: Value, row: Value, time: Value, ends: Value, weights: Value) -> list[Value]:
        routes, is_real = scores.unsqueeze(2) + weights.narrow(0, 2, tags), time < ends
        new = row + prims.where(time.eq(0), weights.select(0, 0), routes.max(1))
        return [prims.where(is_real, new, scores), prims.where(is_real, first_best(routes), prims.iota(tags))]

    def backward(tag: Value, origins: Value) -> list[Value]:
        return [prims.gather(origins, prims.iota(batch), tag)]

    start, rows = prims.full((batch, tags), 0, emission.dtype), [emission.moveaxis(1, 0), prims.iota(steps, 0, 2)]
    history, origins = prims.scan(forward, [start], rows, [lengths.unsqueeze(1), transition])
    last = first_best(history.select(0, steps) + transition.select(0, 1))
    path = prims.scan(backward, [last], [origins], reverse=True)[0].narrow(0, 1, steps).moveaxis(0, 1)
    return prims.where(prims.iota(steps) < lengths.unsqueeze(1), path, 0)


# Boxes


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
