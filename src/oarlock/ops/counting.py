"""Histograms."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.backends import allocator
from oarlock.core.host import host_operator
from oarlock.ir import dtypes
from oarlock.ir.layout import Spec
from oarlock.ops.attributes import integer, single, sizes


def _counts_of_each(x: Spec, weights: Spec | None, *, least: Any) -> tuple[Any, ...]:
    if not x.dtype.is_integer:
        raise TypeError(f"x must hold integers, not {x.dtype.name}.")
    if len(x.shape) != 1 or (weights is not None and weights.shape != x.shape):
        raise ValueError(f"x and the weights must be vectors of one length, and x has shape {list(x.shape)}.")
    if weights is None:
        return (-1,), dtypes.int64
    return (-1,), weights.dtype if weights.dtype.is_floating else dtypes.float64


@host_operator(infer=_counts_of_each, checked=True)
def bincount(x: np.ndarray, weights: np.ndarray | None, *, least: Any) -> np.ndarray:
    allocator.make_room(2 * 8 * max(int(x.max(initial=0)), integer(least)))  # NumPy's counts, and their copy
    return np.bincount(x, weights, integer(least))


def _limits(limits: tuple[Any, Any]) -> tuple[float, float] | None:
    low, high = map(single, limits)
    return None if low == high == 0 else (low, high)


def _bins(x: Spec, weights: Spec | None, *, bins: Any, limits: Any, density: bool) -> tuple[Any, ...]:
    return sizes(bins), dtypes.float32 if density or weights is not None else dtypes.int64


@host_operator(infer=_bins, checked=True)
def histogram(x: np.ndarray, weights: np.ndarray | None, *, bins: Any, limits: Any, density: bool) -> np.ndarray:
    return np.histogram(x, integer(bins), _limits(limits), density, weights)[0]


@host_operator(infer=lambda x, bins, limits: ((integer(bins) + 1,), dtypes.float32), checked=True)
def histogram_bin_edges(x: np.ndarray, *, bins: Any, limits: Any) -> np.ndarray:
    return np.histogram_bin_edges(x, integer(bins), _limits(limits))


def _grid(x: Spec, weights: Spec | None, *edges: Spec, bins: Any, ranges: Any, density: bool) -> tuple[Any, ...]:
    if len(x.shape) < 2 or not x.dtype.is_floating:
        raise ValueError(f"x must hold rows of float coordinates, but is {x.dtype.name}{list(x.shape)}.")
    counts = [edge.shape[0] - 1 for edge in edges] or sizes(bins if isinstance(bins, tuple) else [bins] * x.shape[-1])
    return (tuple(counts), x.dtype), *[((count + 1,), x.dtype) for count in counts]


@host_operator(infer=_grid, checked=True)
def histogramdd(
    x: np.ndarray, weights: np.ndarray | None, *edges: np.ndarray, bins: Any, ranges: Any, density: bool
) -> list[np.ndarray]:
    limits = None if ranges is None else np.reshape(ranges, (x.shape[-1], 2)).tolist()
    weights = None if weights is None else weights.ravel()
    counts, found = np.histogramdd(x.reshape(-1, x.shape[-1]), edges or bins, limits, density, weights)
    return [counts, *found]
