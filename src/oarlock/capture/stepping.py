"""Routines for going through sequences step by step.

A loop takes its steps off a list and puts its results on another, so it counts in Python and reads no tensor.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.capture.routine import routine
from oarlock.core import basic
from oarlock.core.mutation import second_handle
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ops import beams, indexing, recurrent, sequence, shape

_CELLS = {cell.loop.name: cell for cell in (recurrent.lstm, recurrent.projected_lstm, recurrent.reset_first_gru)}


def _rows(x: Tensor, index: np.ndarray) -> Tensor:
    return indexing.gather(x, from_numpy(index.ravel()), axis=0)


def _extents(offsets: Tensor, rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return where each sequence starts, and its length."""
    bounds = offsets.numpy()
    if rows not in (None, bounds[-1]):
        raise ValueError(f"the sequences have {bounds[-1]} steps in all, but the input has {rows} rows.")
    if not bounds[-1]:
        raise ValueError("the sequences are all empty, so there is no step to take.")
    return bounds[:-1], np.diff(bounds)


def _owners_and_times(offsets: Tensor) -> tuple[np.ndarray, np.ndarray]:
    starts, lengths = _extents(offsets)
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) - starts[owners]


@routine("list_steps")
def list_steps(x: Tensor, offsets: Tensor | None) -> list[Tensor]:
    """Return the steps, last first. A sequence that has ended repeats a row, and what comes of that is dropped."""
    if offsets is not None:
        starts, lengths = _extents(offsets, x._shape[0])
        index = np.maximum(starts + np.minimum(np.arange(lengths.max())[:, None], lengths - 1), 0)
        x = shape.unflatten(_rows(x, index), axis=0, shape=index.shape)
    return [second_handle(step) for step in reversed(shape.unbind(x, axis=0))]


def _runs(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, Tensor]:
    """Return the rows of some sequences laid end to end, and their offsets there."""
    offsets = sequence.offsets_from(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1]), from_numpy(offsets)


@routine("list_nested_steps")
def list_nested_steps(x: Tensor, outer: Tensor, inner: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Do as `list_steps` does, where each step is itself a sequence. Return the steps' rows and their offsets."""
    (firsts, counts), (starts, lengths) = _extents(outer), _extents(inner, x._shape[0])
    chosen = np.maximum(firsts + np.minimum(np.arange(counts.max())[::-1, None], counts - 1), 0)
    runs = [_runs(starts[step], lengths[step]) for step in chosen]
    return [_rows(x, index) for index, _ in runs], [offsets for _, offsets in runs]


@routine("join_nested_steps")
def join_nested_steps(steps: list[Tensor], step_offsets: list[Tensor], outer: Tensor) -> tuple[Tensor, Tensor]:
    """Undo `list_nested_steps`. Return the rows and the inner offsets."""
    lengths = np.concatenate([np.diff(offsets.numpy()) for offsets in step_offsets])
    owners, times = _owners_and_times(outer)
    chosen = times * (outer.size - 1) + owners
    index, inner = _runs((np.cumsum(lengths) - lengths)[chosen], lengths[chosen])
    return _rows(shape.concat(*steps, axis=0), index), inner


@routine("has_steps")
def has_steps(*inputs: list[Tensor]) -> bool:
    if len(set(map(len, inputs))) > 1:
        raise ValueError(f"the inputs of an RNN must have as many steps each, not {[len(x) for x in inputs]}.")
    return bool(inputs[0])


@routine("take_step", writes=(0,))
def take_step(steps: list[Tensor]) -> Tensor:
    return steps.pop()


@routine("put_step", writes=(0,))
def put_step(steps: list[Tensor], x: Tensor) -> None:
    steps.append(second_handle(x))


@routine("join_steps")
def join_steps(steps: list[Tensor], offsets: Tensor | None) -> Tensor:
    """Return the steps stacked, or as the rows of sequences with these offsets."""
    if not steps:
        raise ValueError("the RNN's input has no steps.")
    if offsets is None:
        return shape.stack(*steps, axis=0)
    owners, times = _owners_and_times(offsets)
    return _rows(shape.concat(*steps, axis=0), times * (offsets.size - 1) + owners)


def _stages(lengths: np.ndarray) -> list[tuple[int, int, int]]:
    """Cut time into (start, end, batch), dropping ended sequences when they are half. `lengths` must not rise."""
    stages, start = [], 0
    while batch := int((lengths > start).sum()):
        end = int(lengths[batch // 2])
        stages.append((start, end, batch))
        start = end
    return stages


@routine("run_cell")
def run_cell(
    x: Tensor,
    offsets: Tensor,
    initial: Sequence[Tensor | None],
    fixed: Sequence[Tensor | None],
    *,
    cell: str,
    widths: Sequence[int],
    reverse: bool,
    options: dict[str, Any],
) -> tuple[Tensor, ...]:
    """Run a native loop over ragged sequences, and return each state's value at every row."""
    starts, lengths = _extents(offsets, x._shape[0])
    if any(first is not None and first._shape[0] != len(lengths) for first in initial):
        raise ValueError(f"there are {len(lengths)} sequences, so each initial state needs as many rows.")
    order = np.argsort(-lengths, kind="stable")
    stages, reads, is_real = _stages(lengths[order]), [], []
    for start, end, batch in stages:
        times, last = np.arange(start, end)[:, None], lengths[order[:batch]] - 1
        steps = np.minimum(times, last)
        reads.append((starts[order[:batch]] + (last - steps if reverse else steps)).ravel())
        is_real.append((times <= last).ravel())
    read, real = np.concatenate(reads), np.flatnonzero(np.concatenate(is_real))
    pieces = shape.split(_rows(x, read), sections=tuple(map(len, reads)), axis=0)
    state = [
        basic.full(0.0, shape=(len(order), width), dtype=x.dtype) if first is None else _rows(first, order)
        for first, width in zip(initial, widths)
    ]
    results = []
    for piece, (start, end, batch) in zip(pieces, stages):
        rows = shape.unflatten(piece, axis=0, shape=(end - start, batch))
        state = [_rows(each, np.arange(batch)) for each in state]
        histories = _CELLS[cell].loop(rows, None, *state, *fixed, **options)[: len(state)]
        results.append([shape.flatten(recurrent.rnn_outputs(each, None), start=0, stop=1) for each in histories])
        state = [recurrent.rnn_final_state(each) for each in histories]
    places = real[np.argsort(read[real])]
    return tuple(_rows(shape.concat(*parts, axis=0), places) for parts in zip(*results))


@routine("write_offsets", writes=(0,))
def write_offsets(array: list[Tensor], index: Any, levels: Sequence[Tensor]) -> None:
    """Keep the offsets of an array's element with it."""
    array[int(index)]._offsets = tuple(levels)


@routine("read_offsets")
def read_offsets(array: list[Tensor], index: Any, *, levels: int) -> tuple[Tensor, ...]:
    """Return an element's offsets. In one that was written with none, each row is a sequence."""
    element = array[int(index)]
    found = vars(element).get("_offsets", ())[-levels:]
    return (*itertools.repeat(from_numpy(np.arange(element._shape[0] + 1)), levels - len(found)), *found)


@routine("beam_search_decode")
def beam_search_decode(ids: list[Tensor], scores: list[Tensor], *, end: int) -> tuple[Tensor, ...]:
    """Return the words and scores of each source's hypotheses, best first, and both levels of their offsets."""
    if len(ids) != len(scores) or not ids or any(len(vars(step).get("_offsets", ())) != 2 for step in ids):
        raise ValueError("beam_search_decode: each step needs ids and scores, with two levels of offsets.")
    steps = [(x.numpy().ravel(), y.numpy().ravel(), *map(Tensor.numpy, x._offsets)) for x, y in zip(ids, scores)]
    return tuple(map(from_numpy, beams.trace_back(steps, end)))
