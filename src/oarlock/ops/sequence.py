"""Ragged batches: rows laid end to end, and offsets that say where each sequence starts.

Which row goes where follows from the offsets alone. Host operators work that out, so they never wait for a plan, and
compiled operators then move the rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.core.operator import operator
from oarlock.ir import dtypes, prims
from oarlock.ir.prims import where
from oarlock.ir.value import Value

POOLS = ("sum", "average", "sqrt", "max", "min", "first", "last")
_LIST = (-1,), dtypes.int64


def offsets_from(lengths: Any) -> np.ndarray:
    """Return where each of the sequences with these lengths starts, and where the last one ends."""
    if (shortest := np.min(lengths, initial=0)) < 0:
        raise ValueError(f"a sequence cannot have the length {shortest}.")
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def _runs(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of runs that have these starts and lengths, and the offsets of the runs among them."""
    offsets = offsets_from(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths), offsets


def _require_count(found: int, wanted: int, what: str) -> None:
    if found != wanted:
        raise ValueError(f"there are {wanted} sequences, but {found} {what}.")


def require_offsets(offsets: np.ndarray, rows: int) -> None:
    if offsets.ndim != 1 or not offsets.size or offsets[0] or offsets[-1] != rows or (np.diff(offsets) < 0).any():
        raise ValueError(f"the offsets {np.array2string(offsets, threshold=9)} do not rise from 0 to the {rows} rows.")


@host_operator(infer=lambda offsets, rows: ((rows,), dtypes.int64))
def sequence_of_row(offsets: np.ndarray, *, rows: int) -> np.ndarray:
    require_offsets(offsets, rows)
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


@host_operator(infer=lambda offsets, length: (((offsets.shape[0] - 1, length or -1), dtypes.int64), _LIST))
def sequence_pad_rows(offsets: np.ndarray, *, length: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the row for each place in the padded batch, or -1, and the lengths."""
    lengths = np.diff(offsets)
    longest = lengths.max(initial=0)
    if length and length < longest:
        raise ValueError(f"maxlen is {length}, but a sequence has {longest} rows.")
    steps = np.arange(length or longest)
    return np.where(steps < lengths[:, None], offsets[:-1, None] + steps, -1), lengths


@host_operator(infer=lambda *_, **__: (_LIST, _LIST))
def sequence_unpad_rows(lengths: np.ndarray, *, count: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    _require_count(lengths.size, count, "lengths")
    if lengths.max(initial=0) > width:
        raise ValueError(f"a length is {lengths.max()}, but the sequences are padded to only {width}.")
    return _runs(np.arange(count) * width, lengths.ravel())


@host_operator(infer=lambda *_: (_LIST, _LIST))
def sequence_concat_rows(*levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    for offsets in levels:
        _require_count(len(offsets) - 1, len(levels[0]) - 1, "in another input")
    bases = offsets_from(np.array([offsets[-1] for offsets in levels]))
    starts = np.stack([base + offsets[:-1] for base, offsets in zip(bases, levels)], 1)
    rows, _ = _runs(starts.ravel(), np.diff(np.stack(levels, 1), axis=0).ravel())
    return rows, np.sum(levels, 0)


@host_operator(infer=lambda *_: (_LIST, _LIST))
def sequence_slice_rows(offsets: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts, lengths = starts.ravel(), lengths.ravel()
    for given in (starts, lengths):
        _require_count(given.size, len(offsets) - 1, "offsets or lengths")
    for at in np.flatnonzero((starts < 0) | (starts + lengths > np.diff(offsets))):
        raise IndexError(f"sequence {at} has no {lengths[at]} rows from position {starts[at]}.")
    return _runs(offsets[:-1] + starts, lengths)


@host_operator(infer=lambda *_, **__: (_LIST, _LIST))
def sequence_expand_rows(offsets: np.ndarray | None, like: np.ndarray, *, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Repeat each sequence, or without offsets each row, as many times as its match in `like` is long."""
    offsets = np.arange(rows + 1) if offsets is None else offsets
    _require_count(len(offsets) - 1, len(like) - 1, "to repeat")
    times = np.diff(like)
    return _runs(np.repeat(offsets[:-1], times), np.repeat(np.diff(offsets), times))


@host_operator(infer=lambda offsets, **_: (offsets.shape, dtypes.int64))
def sequence_reshape_offsets(offsets: np.ndarray, *, old: int, new: int) -> np.ndarray:
    if (offsets * old % new).any():
        raise ValueError(f"some sequence of rows of {old} elements does not divide into rows of {new}.")
    return offsets * old // new


def _per_row(values: Value, x: Value) -> Value:
    """Return one number for each row in a shape that broadcasts over the rows of `x`."""
    return values.reshape((*values.shape, *[1] * (x.ndim - 1)))


def _rows(x: Value, index: Value) -> Value:
    if x.shape[0] == 0:
        return prims.full((*index.shape, *x.shape[1:]), 0, x.dtype)
    return prims.gather(x, _per_row(index, x))


def _bounds(offsets: Value) -> tuple[Value, Value]:
    count = offsets.shape[0] - 1
    return offsets.narrow(0, 0, count), offsets.narrow(0, 1, count)


def _fold(x: Value, offsets: Value, owner: Value, combine: str, start: Any) -> Value:
    base = prims.full((offsets.shape[0] - 1, *x.shape[1:]), start, x.dtype)
    return prims.scatter(base, x, _per_row(owner, x), combine=combine)


@operator
def take_rows(x: Value, index: Value, fill: Value | None = None) -> Value:
    """Return the rows at `index`. With `fill`, an index of -1 gives that."""
    holds = (index >= (0 if fill is None else -1)) & (index < x.shape[0])
    index = prims.require(index, holds, IndexError, "row {value} is out of range for {0} rows.", x.shape[0])
    taken = _rows(x, index)
    return taken.copy() if fill is None else where(_per_row(index >= 0, x), taken, fill.astype(x.dtype))


@operator
def sequence_pool(x: Value, offsets: Value, owner: Value, empty: Value, *, kind: str) -> Value:
    if kind in ("average", "sqrt") and not x.dtype.is_inexact:
        raise TypeError(f"the pool {kind!r} needs floats, not {x.dtype.name}.")
    starts, ends = _bounds(offsets)
    lengths = _per_row(ends - starts, x)
    if kind in ("first", "last") or x.shape[0] == 0:
        pooled = _rows(x, starts if kind == "first" else ends - 1)
    elif kind in ("max", "min"):
        key = x.detach() if kind == "max" else -x.detach()
        best = _rows(_fold(key, offsets, owner, "maximum", dtypes.lowest(key.dtype)), owner)
        # Only the first of equal rows wins, and so takes the gradient.
        candidates = where(key.eq(best) | key.ne(key), _per_row(prims.iota(x.shape[0]), x), x.shape[0])
        pooled = prims.gather(x, _fold(candidates, offsets, owner, "minimum", x.shape[0]))
    else:
        pooled = _fold(x, offsets, owner, "add", 0)
        counts = prims.maximum(lengths, 1).astype(pooled.dtype)
        pooled = pooled if kind == "sum" else pooled / (counts if kind == "average" else prims.sqrt(counts))
    return where(lengths > 0, pooled, empty.astype(pooled.dtype)).copy()


@operator
def sequence_softmax(x: Value, offsets: Value, owner: Value) -> Value:
    raised = prims.exp(x - _rows(_fold(x.detach(), offsets, owner, "maximum", float("-inf")), owner))
    return raised / _rows(_fold(raised, offsets, owner, "add", 0), owner)


@operator
def sequence_reverse(x: Value, offsets: Value, owner: Value) -> Value:
    starts, ends = _bounds(offsets)
    return _rows(x, _rows(starts + ends - 1, owner) - prims.iota(x.shape[0])).copy()


@operator
def sequence_windows(x: Value, offsets: Value, owner: Value, fill: Value, *, start: int, length: int) -> Value:
    """Return [rows, length, ...]: for each row its neighbours from `start`, and `fill` beyond its sequence's ends."""
    starts, ends = (_rows(bound, owner).unsqueeze(-1) for bound in _bounds(offsets))
    index = prims.iota(x.shape[0], 0, 2) + prims.iota(length) + start
    return where(_per_row((index >= starts) & (index < ends), x), _rows(x, index), fill.astype(x.dtype)).copy()


@operator
def sequence_scatter(x: Value, index: Value, updates: Value, owner: Value) -> Value:
    if x.ndim != 2:
        raise ValueError(f"the input must have a row for each sequence, but its shape is {list(x.shape)}.")
    row, column = prims.checked_index(owner, x.shape[0], "sequence"), prims.checked_index(index, x.shape[1])
    return prims.scatter(x, updates.reshape(owner.shape), row, column.reshape(owner.shape))
