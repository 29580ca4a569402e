"""Operators that put elements in order. They give positions, so that gathering by those carries the gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.ir import dtypes
from oarlock.ops.attributes import integer, one_axis


def _resized(x: Any, axis: Any, size: Any) -> tuple[Any, ...]:
    return tuple(size if at == one_axis(axis, len(x.shape)) else old for at, old in enumerate(x.shape))


def _ranking(x: np.ndarray, axis: int, descending: bool) -> np.ndarray:
    """Return a stable order, in which NaN counts as the largest value."""
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


@host_operator(infer=lambda x, **_: (x.shape, dtypes.int64))
def argsort(x: np.ndarray, *, axis: Any, descending: bool) -> np.ndarray:
    return _ranking(np.atleast_1d(x), one_axis(axis, x.ndim), descending).reshape(x.shape)


@host_operator(infer=lambda x, k, axis, **_: (_resized(x, axis, integer(k)), dtypes.int64))
def topk(x: np.ndarray, *, k: Any, axis: Any, largest: bool) -> np.ndarray:
    k, axis = integer(k), one_axis(axis, x.ndim)
    rows = np.moveaxis(np.atleast_1d(x), axis, -1)
    size = rows.shape[-1]
    if not 0 <= k <= size:
        raise ValueError(f"k is {k}, but axis {axis} of a tensor of shape {list(x.shape)} has {size} elements.")
    found = _shortlist(rows, k, largest) if 0 < 8 * k < size else None
    if found is None:
        found = _ranking(rows, -1, largest)[..., :k]
    else:
        found = np.take_along_axis(found, _ranking(np.take_along_axis(rows, found, -1), -1, largest), -1)
    return np.moveaxis(found, -1, axis).reshape(_resized(x, axis, k))


def _shortlist(rows: np.ndarray, k: int, largest: bool) -> np.ndarray | None:
    """Return the ascending positions of each row's best `k` without sorting, or None if ties or NaNs prevent it."""
    at = rows.shape[-1] - k if largest else k - 1
    threshold = np.partition(rows, at, -1)[..., at, None]
    kept = ~(rows < threshold) if largest else ~(rows > threshold)
    if (kept.sum(-1) != k).any():
        return None
    return (np.flatnonzero(kept) % rows.shape[-1]).reshape(*rows.shape[:-1], k)
