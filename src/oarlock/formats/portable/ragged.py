"""Counterparts of the operators on sequences, whose offsets are values like any other."""

from __future__ import annotations

from typing import Any

from oarlock.core.operator import REGISTRY
from oarlock.formats.portable.operators import node, rule
from oarlock.formats.portable.pieces import (
    best,
    counting,
    number,
    offsets_from,
    owners,
    places_of,
    rows_of,
    running_total,
    runs,
    spans,
    stable_order,
    tally,
)
from oarlock.ir import dtypes, prims
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value


@rule("sequence_of_row")
def _sequence_of_row(y: Spec, offsets: Value, *, rows: Any) -> Value:
    return owners(offsets, prims.iota(rows))


@rule("sequence_pad_rows")
def _pad_rows(y: Any, offsets: Value, *, length: int | None) -> tuple[Value, Value]:
    starts, lengths = spans(offsets)
    steps = prims.iota(length) if length else counting(lengths.max())
    return prims.where(steps < lengths.unsqueeze(1), starts.unsqueeze(1) + steps, -1), lengths


@rule("sequence_unpad_rows")
def _unpad_rows(y: Spec, lengths: Value, *, count: Any, width: Any) -> tuple[Value, Value]:
    return runs(prims.iota(count) * width, lengths.reshape((count,)))


@rule("sequence_concat_rows")
def _concat_rows(y: Spec, *levels: Value) -> tuple[Value, Value]:
    starts, lengths, base = [], [], number(0)
    for first, length in map(spans, levels):
        starts.append((first + base).unsqueeze(1))
        lengths.append(length.unsqueeze(1))
        base = base + length.sum()
    rows, _ = runs(*[prims.concat(parts, 1).reshape((-1,)) for parts in (starts, lengths)])
    return rows, sum(levels[1:], levels[0])


@rule("sequence_slice_rows")
def _slice_rows(y: Spec, offsets: Value, starts: Value, lengths: Value) -> tuple[Value, Value]:
    return runs(spans(offsets)[0] + starts.reshape((-1,)), lengths.reshape((-1,)))


@rule("sequence_expand_rows")
def _expand_rows(y: Spec, offsets: Value | None, like: Value, *, rows: Any) -> tuple[Value, Value]:
    repeated = owners(like, counting(like.max()))
    return runs(*[rows_of(part, repeated) for part in spans(prims.iota(rows + 1) if offsets is None else offsets)])


@rule("sequence_reshape_offsets")
def _reshape_offsets(y: Spec, offsets: Value, *, old: int, new: int) -> Value:
    return offsets * old // new


def run_cell(
    x: Value, offsets: Value, initial: Any, fixed: Any, *, cell: str, widths: Any, reverse: bool, options: Any
) -> list[Value]:
    """Run a recurrent cell over a padded batch, and return each state's value at every row."""
    starts, lengths = spans(offsets)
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
        return _crf_tags(emission, transition, extent.reshape(emission.shape[:1]))
    rows, lengths = _pad_rows(None, extent, length=None)
    tags = _crf_tags(rows_of(emission, prims.maximum(rows, 0)), transition, lengths)
    row = prims.iota(emission.shape[0])
    owner = owners(extent, row)
    return prims.gather(tags, owner, row - rows_of(extent, owner)).unsqueeze(1)


def _crf_tags(emission: Value, transition: Value, lengths: Value) -> Value:
    moves = transition.narrow(0, 2, transition.shape[1])
    return _viterbi(emission, lengths, transition.select(0, 0), moves, transition.select(0, 1))[1]


@rule("viterbi_decode")
def _viterbi_decode(y: Spec, potentials: Value, transitions: Value, lengths: Value, *, ends: bool) -> list[Value]:
    tags = transitions.shape[0]
    first, last = (transitions.select(0, tags - back) if ends else number(0, y.dtype) for back in (1, 2))
    scores, path = _viterbi(potentials, lengths, first, transitions, last)
    steps = counting(lengths.max().astype(dtypes.int64))
    return [scores, node("Gather", [path, steps], (path.shape[0], steps.shape[0]), axis=1)]


def _viterbi(emission: Value, lengths: Value, first: Value, moves: Value, last: Value) -> tuple[Value, Value]:
    """Return the best scores and tags of a padded batch. Beyond its end, a sequence keeps its scores and its tag."""
    batch, steps, tags = emission.shape

    def first_best(scores: Value) -> Value:
        is_best = scores.eq(scores.max(1, keepdim=True))
        return prims.where(is_best, prims.iota(tags, 1, scores.ndim), tags).min(1)

    def forward(scores: Value, row: Value, time: Value, ends: Value, entry: Value, weights: Value) -> list[Value]:
        routes, is_real = scores.unsqueeze(2) + weights, time < ends
        new = row + prims.where(time.eq(0), entry, routes.max(1))
        return [prims.where(is_real, new, scores), prims.where(is_real, first_best(routes), prims.iota(tags))]

    def backward(tag: Value, origins: Value) -> list[Value]:
        return [prims.gather(origins, prims.iota(batch), tag)]

    start, rows = prims.full((batch, tags), 0, emission.dtype), [emission.moveaxis(1, 0), prims.iota(steps, 0, 2)]
    history, origins = prims.scan(forward, [start], rows, [lengths.unsqueeze(1), first, moves])
    final = history.select(0, steps) + last
    path = prims.scan(backward, [first_best(final)], [origins], reverse=True)[0].narrow(0, 1, steps).moveaxis(0, 1)
    return final.max(1), prims.where(prims.iota(steps) < lengths.unsqueeze(1), path, 0)


@rule("ctc_align")
def _ctc_align(y: Spec, tokens: Value, extent: Value, *, padded: bool, blank: int, fill: int) -> list[Value]:
    flat, at = tokens.reshape((tokens.size,)).astype(dtypes.int64), prims.iota(tokens.size)
    offsets = prims.iota(tokens.shape[0] + 1) * tokens.shape[1] if padded else extent
    owner = owners(offsets, at)
    time = at - rows_of(offsets, owner)
    is_kept = flat.ne(blank) & (time.eq(0) | flat.ne(rows_of(flat, prims.maximum(at - 1, 0))))
    if padded:
        is_kept = is_kept & (time < rows_of(extent.reshape((extent.size,)), owner))
    before = offsets_from(is_kept)
    starts = rows_of(before, offsets)
    if not padded:
        return [rows_of(flat, places_of(is_kept).squeeze(0)).unsqueeze(1), starts]
    places = at - time + spans(before)[0] - rows_of(starts, owner)
    table = prims.scatter(at * 0 + fill, prims.where(is_kept, flat - fill, 0), places)
    return [table.reshape(tokens.shape), spans(starts)[1].unsqueeze(1)]


@rule("beam_search")
def _beam_search(
    y: Spec,
    last_ids: Value,
    last_scores: Value,
    ids: Value | None,
    scores: Value,
    sources: Value,
    *levels: Value,
    width: int,
    end: int,
    accumulated: bool,
) -> list[Value]:
    for inner in levels:
        sources = rows_of(inner, sources)
    (prefixes, choices), count = scores.shape, scores.size
    has_ended, so_far = last_ids.reshape((prefixes, 1)).eq(end), last_scores.reshape((prefixes, 1))
    totals = prims.where(has_ended, so_far, scores if accumulated else so_far + prims.log(scores)).reshape((count,))
    words = prims.where(has_ended, end, prims.iota(choices) if ids is None else ids).reshape((count,))
    is_open = (~has_ended | prims.iota(choices).eq(0)).reshape((count,))
    # Of equal candidates, those of the later prefix come first.
    at = prims.iota(count)
    backwards = (prefixes - 1 - at // choices) * choices + at % choices
    order = rows_of(backwards, best(rows_of(totals, backwards), count)[1])
    source = owners(sources, order // choices)
    belongs = source.eq(prims.iota(sources.shape[0] - 1, 0, 2)) & rows_of(is_open, order)
    belongs = belongs & (running_total(belongs.astype(dtypes.int64), 1) <= width)
    goes_on = (belongs & ~rows_of(has_ended.squeeze(1), order // choices)).max(1, keepdim=True)
    chosen = rows_of(order, places_of((belongs & goes_on).max(0)).squeeze(0))
    chosen = rows_of(chosen, stable_order(chosen // choices))
    parents = chosen // choices
    by_prefix = (parents < prims.iota(prefixes + 1, 0, 2)).sum(1)
    return [
        *[rows_of(x, chosen).unsqueeze(1) for x in (words, totals)],
        parents.astype(dtypes.int32),
        sources,
        by_prefix,
    ]


def trace_back(ids: Value, scores: Value, by_source: Value, by_prefix: Value, *, end: int) -> list[Value]:
    """Do what `beam_search_decode` does. The steps' `by_source` are stacked, and the others laid end to end."""
    steps, count = by_source.shape[0], ids.size
    ids, scores, item = ids.reshape((count,)), scores.reshape((count,)), prims.iota(count)
    prefix_starts = offsets_from(by_source.max(1) + 1)
    item_starts = offsets_from(rows_of(by_prefix, prefix_starts.narrow(0, 1, steps) - 1))
    bounds = by_prefix + rows_of(item_starts, owners(prefix_starts, prims.iota(by_prefix.shape[0])))
    step = owners(item_starts, item)
    prefix = owners(bounds, item) - rows_of(prefix_starts, step)
    parent = rows_of(item_starts, prims.maximum(step - 1, 0)) + prefix
    source = (rows_of(by_source, step) <= prefix.unsqueeze(1)).sum(1) - 1
    sources = prims.iota(by_source.shape[1] - 1)
    last_step = prims.where(source.eq(sources.unsqueeze(1)), step, 0).max(1)
    leaves = places_of(step.eq(rows_of(last_step, source))).squeeze(0)
    leaves = rows_of(leaves, best(rows_of(scores, leaves), leaves.shape[0])[1])
    leaves = rows_of(leaves, stable_order(rows_of(source, leaves)))

    def back(place: Value, time: Value, parents: Value, last: Value) -> list[Value]:
        return [prims.where(time <= last, rows_of(parents, place), place)]

    time, last = prims.iota(steps), rows_of(step, leaves)
    paths = prims.scan(back, [leaves], [time], [parent, last], reverse=True)[0].narrow(0, 1, steps).moveaxis(0, 1)
    is_kept = time.eq(last.unsqueeze(1)) | ((time < last.unsqueeze(1)) & rows_of(ids, paths).ne(end))
    kept = rows_of(paths.reshape((paths.size,)), places_of(is_kept.reshape((paths.size,))).squeeze(0))
    levels = tally(rows_of(source, leaves), sources), is_kept.sum(1)
    return [rows_of(ids, kept), rows_of(scores, kept), *map(offsets_from, levels)]
