"""Operators that put elements in order. They give positions, so that gathering by those carries the gradient."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.core.operator import operator
from oarlock.ir import dtypes, prims
from oarlock.ir.value import Value
from oarlock.ops.attributes import integer, one_axis
from oarlock.ops.elementwise import as_inexact
from oarlock.ops.indexing import take_along_axis


def _resized(x: Any, axis: Any, size: Any) -> tuple[Any, ...]:
    axis = one_axis(axis, len(x.shape))
    return tuple(size if at == axis else old for at, old in enumerate(x.shape))


def _small_keys(x: np.ndarray) -> np.ndarray | None:
    """Return 32-bit integers that order as `x` does, if there are such."""
    if x.dtype == np.float32:
        bits = np.where(x == x, x + 0, np.nan).view(np.int32)  # One zero, and one NaN.
        return bits ^ ((bits >> 31) & 0x7FFFFFFF)
    return x.astype(np.int32) if x.dtype.kind in "biu" and x.min() >= -(2**31) and x.max() < 2**31 else None


def _ranking(x: np.ndarray, axis: int, descending: bool) -> np.ndarray:
    """Return a stable order, in which NaN counts as the largest value."""
    # NumPy's unstable sort is vectorised and many times faster. With its position packed in, no key equals another.
    if x.size >= 1024 and x.shape[axis] < 2**32 and (keys := _small_keys(x.swapaxes(axis, -1))) is not None:
        packed = (~keys if descending else keys).astype(np.int64, order="C") << 32
        packed |= np.arange(x.shape[axis])
        packed.sort()
        return (packed & 0xFFFFFFFF).swapaxes(axis, -1)
    if not descending:
        return x.argsort(axis, kind="stable")
    backwards = x.swapaxes(axis, -1)[..., ::-1].argsort(kind="stable")
    return (x.shape[axis] - 1 - backwards[..., ::-1]).swapaxes(axis, -1)


@host_operator(infer=lambda x, **_: (x.shape, dtypes.int64))
def argsort(x: np.ndarray, *, axis: Any, descending: bool) -> np.ndarray:
    return _ranking(np.atleast_1d(x), one_axis(axis, x.ndim), descending).reshape(x.shape)


@host_operator(infer=lambda x, k, axis, **_: (_resized(x, axis, integer(k)), dtypes.int64))
def topk(x: np.ndarray, *, k: Any, axis: Any, largest: bool) -> np.ndarray:
    k, axis = integer(k), one_axis(axis, x.ndim)
    rows = np.atleast_1d(x).swapaxes(axis, -1)
    size = rows.shape[-1]
    if not 0 <= k <= size:
        raise ValueError(f"k is {k}, but axis {axis} of a tensor of shape {list(x.shape)} has {size} elements.")
    found = _shortlist(rows, k, largest) if 0 < 8 * k < size else None
    if found is None:
        found = _ranking(rows, -1, largest)[..., :k]
    else:
        found = np.take_along_axis(found, _ranking(np.take_along_axis(rows, found, -1), -1, largest), -1)
    return found.swapaxes(axis, -1).reshape(_resized(x, axis, k))


def _shortlist(rows: np.ndarray, k: int, largest: bool) -> np.ndarray | None:
    """Return the ascending positions of each row's best `k` without sorting, or None if ties or NaNs prevent it."""
    at = rows.shape[-1] - k if largest else k - 1
    threshold = np.partition(rows, at, -1)[..., at, None]
    kept = ~(rows < threshold) if largest else ~(rows > threshold)
    if (kept.sum(-1) != k).any():
        return None
    return (np.flatnonzero(kept) % rows.shape[-1]).reshape(*rows.shape[:-1], k)


def _groups_infer(x: Any, *, axis: Any, consecutive: bool) -> tuple[Any, ...]:
    return ((-1,), dtypes.int64), ((x.shape[one_axis(axis, len(x.shape))],), dtypes.int64), ((-1,), dtypes.int64)


@host_operator(infer=_groups_infer)
def equal_groups(x: np.ndarray, *, axis: Any, consecutive: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group the equal slices along `axis`. Return each group's first position, each slice's group, and the counts."""
    slices = np.moveaxis(x, one_axis(axis, x.ndim), 0)
    rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
    if consecutive or not rows.size:
        order = np.arange(len(rows))
    else:
        order = _ranking(rows[:, 0], 0, False) if rows.shape[1] == 1 else np.lexsort(rows.T[::-1])
    rows, starts = rows[order], np.ones(len(rows), bool)
    starts[1:] = (rows[1:] != rows[:-1]).any(1)
    groups = np.empty(len(rows), np.int64)
    groups[order] = np.cumsum(starts) - 1
    return order[starts], groups, np.diff(np.flatnonzero(starts), append=len(rows))


@host_operator(infer=lambda x, axis: (_resized(x, axis, 1), dtypes.int64))
def mode_position(x: np.ndarray, *, axis: Any) -> np.ndarray:
    """Return the last position of the most frequent value, and of the smallest such value if there are several."""
    axis = one_axis(axis, x.ndim)
    rows = np.moveaxis(np.atleast_1d(x), axis, -1)
    if not rows.shape[-1]:
        raise ValueError(f"axis {axis} of a tensor of shape {list(x.shape)} is empty.")
    order = _ranking(rows, -1, False)
    ranked, at = np.take_along_axis(rows, order, -1), np.arange(rows.shape[-1])
    run_starts = np.maximum.accumulate((ranked != np.roll(ranked, 1, -1)) * at, -1)
    found = np.take_along_axis(order, (at - run_starts).argmax(-1, keepdims=True), -1)
    return np.moveaxis(found, -1, axis).reshape(_resized(x, axis, 1))


@host_operator(infer=lambda ranked, values, right: (values.shape, dtypes.int64))
def searchsorted(ranked: np.ndarray, values: np.ndarray, *, right: bool) -> np.ndarray:
    side: Any = "right" if right else "left"
    if ranked.ndim == 1:
        return np.searchsorted(ranked, values, side)
    if not ranked.ndim or ranked.shape[:-1] != np.shape(values)[:-1]:
        raise ValueError(
            f"the shapes {list(ranked.shape)} and {list(np.shape(values))} may differ only in the last axis."
        )
    found = np.empty(values.shape, np.int64)
    for row in np.ndindex(ranked.shape[:-1]):
        found[row] = np.searchsorted(ranked[row], values[row], side)
    return found


@host_operator(infer=lambda x, candidates, invert: (x.shape, dtypes.bool_))
def isin(x: np.ndarray, candidates: np.ndarray, *, invert: bool) -> np.ndarray:
    return np.isin(x, candidates, invert=invert)


def _count_of_numbers(rows: Value) -> Value:
    if not rows.shape[-1]:
        raise ValueError("there are no elements along the axis.")
    return rows.eq(rows).sum(-1, keepdim=True)


@operator
def quantile(ranked: Value, q: Value, *, interpolation: str, skip_nan: bool) -> Value:
    """Replace the sorted last axis by one with an element for each fraction in `q`."""
    roundings = {"lower": prims.floor, "higher": prims.ceil, "nearest": prims.rint}
    if interpolation not in ("linear", "midpoint", *roundings):
        raise ValueError(f"interpolation must be linear, midpoint, {', '.join(roundings)}, not {interpolation!r}.")
    ranked, count = as_inexact(ranked), _count_of_numbers(ranked)
    last = prims.require(prims.maximum(count - 1, 0), (q >= 0) & (q <= 1), ValueError, "q must be between 0 and 1.")
    at = last.astype(dtypes.float64) * q

    def element(position: Value) -> Value:
        return take_along_axis(ranked, position.astype(dtypes.int64), axis=-1)

    if interpolation in roundings:
        found = element(roundings[interpolation](at))
    else:
        below, above = element(prims.floor(at)), element(prims.ceil(at))
        weight = (at - prims.floor(at)).astype(ranked.dtype) if interpolation == "linear" else 0.5
        found = below * (1 - weight) + above * weight
        found = prims.where(prims.floor(at).eq(at), below, found)
    return (found if skip_nan else prims.where(count < ranked.shape[-1], math.nan, found)).astype(ranked.dtype)


@operator
def median_rank(rows: Value, *, skip_nan: bool) -> Value:
    """Return where the lower median is in each row once sorted. Unless they are skipped, it is the first NaN."""
    count = _count_of_numbers(rows)
    middle = prims.maximum(count - 1, 0) // 2
    return middle if skip_nan else prims.where(count < rows.shape[-1], count, middle)
