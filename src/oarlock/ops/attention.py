"""The masks and the softmax of attention. Scores are [batch, heads, queries, keys], and a true mask lets one count."""

from __future__ import annotations

import math
from typing import Any

from oarlock.core.operator import operator
from oarlock.ir import autodiff, dims, dtypes, layout, prims
from oarlock.ir.prims import where
from oarlock.ir.value import Value
from oarlock.ops.checks import require_floats


@operator
def over_root_of_width(query: Value) -> Value:
    """This is an operator because a Program may not know the width until it runs."""
    return query * (1 / prims.sqrt(dims.larger(query.shape[-1], 1)))


@operator(narrow=False)
def attention_weights(scores: Value, mask: Value | None, *, causal: bool) -> Value:
    """Return the softmax of the scores, to which a mask of numbers is added. A query that sees nothing gets zeros."""
    require_floats(scores)
    x = scores
    if mask is not None:
        if layout.broadcast_shapes(mask.shape, scores.shape) != scores.shape:
            raise ValueError(f"a mask of shape {list(mask.shape)} does not fit scores of shape {list(scores.shape)}.")
        x = x + mask if mask.dtype.is_floating else where(mask, x, -math.inf)
    if causal:
        x = where(prims.iota(x.shape[-1]) <= prims.iota(x.shape[-2], 0, 2), x, -math.inf)
    peak = x.detach().max(-1, keepdim=True)
    powers = prims.exp(x - where(peak.eq(-math.inf), 0, peak))
    total = powers.sum(-1, keepdim=True)
    return (powers * (1 / where(total.eq(0), 1, total))).astype(scores.dtype)


@attention_weights.gradient
def _(dy: Value, y: Value, scores: Value, mask: Value | None, *, causal: bool) -> tuple[Value, Value | None]:
    dx = y * (dy - (y * dy).sum(-1, keepdim=True))
    return dx, autodiff.sum_to(dx, mask.shape) if mask is not None and mask.dtype.is_floating else None


def _within(ahead: Value, window: tuple[int, int]) -> Value:
    """Tell which keys, so far ahead of their queries, are in a window of (back, forward). -1 is no limit."""
    back, forward = window
    return ((ahead >= -back) | (back < 0)) & ((ahead <= forward) | (forward < 0))


@operator
def window_mask(bounds: Value | None, *, queries: Any, keys: Any, window: tuple[int, int], causal: bool) -> Value:
    """Return FlashMask's mask: `bounds` [batch, heads, keys, 1, 2 or 4] marks the rows that each key hides from."""
    row = prims.iota(queries, 0, 2)
    mask = _within(prims.iota(keys) - row - (keys - queries), (window[0], 0 if causal else window[1]))
    if bounds is None:
        return mask
    if bounds.ndim != 4 or bounds.shape[2] != keys or bounds.shape[3] not in ((1, 2) if causal else (2, 4)):
        raise ValueError(f"row indices of shape {list(bounds.shape)} do not fit {keys} keys with causal={causal}.")
    edges: list[Any] = [bounds.select(3, at).unsqueeze(2) for at in range(bounds.shape[3])]
    if len(edges) == 1 or (len(edges) == 2 and not causal):
        edges = [edges[0], queries, *([0, edges[1]] if edges[1:] else [])]
    for start, end in zip(edges[::2], edges[1::2]):
        mask = mask & ((row < start) | (row >= end))
    return mask


def _segments(offsets: Value, total: Any) -> tuple[Value, Value]:
    """Return each packed position's sequence, and how far it is from that sequence's end."""
    position = prims.iota(total)
    sequence = (offsets <= position.unsqueeze(1)).sum(1)
    return sequence, prims.gather(offsets, sequence) - position


@operator
def packed_mask(
    query_offsets: Value, key_offsets: Value, *, queries: Any, keys: Any, window: tuple[int, int], causal: bool
) -> Value:
    """Return the mask of sequences that lie end to end. A sequence's last query is level with its last key."""
    if query_offsets.ndim != 1 or query_offsets.shape != key_offsets.shape:
        raise ValueError(f"the offsets {list(query_offsets.shape)} and {list(key_offsets.shape)} must be equal lists.")
    (asker, asker_left), (teller, teller_left) = _segments(query_offsets, queries), _segments(key_offsets, keys)
    near = _within(asker_left.unsqueeze(1) - teller_left, (window[0], 0 if causal else window[1]))
    return asker.unsqueeze(1).eq(teller) & (teller < key_offsets.size) & near


@operator
def sparse_rows_mask(offsets: Value, columns: Value, *, keys: Any) -> Value:
    """Return the mask whose true places are given as compressed sparse rows, for each sample and head."""
    if offsets.ndim != 3 or columns.ndim != 3 or offsets.shape[:2] != columns.shape[:2]:
        raise ValueError(f"offsets {list(offsets.shape)} and columns {list(columns.shape)} must be [batch, heads, n].")
    batch, heads, rows = offsets.shape
    row = (offsets.narrow(2, 1, rows - 1).unsqueeze(2) <= prims.iota(columns.shape[2], 0, 2)).sum(3)
    places = prims.iota(batch, 0, 3), prims.iota(heads, 1, 3), row, prims.checked_index(columns, keys, "column")
    blank = prims.full((batch, heads, rows, keys), False, dtypes.bool_)
    marked = prims.scatter(blank, prims.full(row.shape, True, dtypes.bool_), *places, combine="set")
    # Columns beyond the last offset fall in a spare row.
    return marked.narrow(2, 0, rows - 1)
