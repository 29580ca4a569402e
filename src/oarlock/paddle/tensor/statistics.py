"""Quantiles, histograms and distances."""

from __future__ import annotations

import math
from typing import Any

from oarlock.core.operator import freeze
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ops import counting, indexing, reduction, sorting
from oarlock.ops.attributes import one_axis, reduced_axes
from oarlock.paddle.tensor._api import public
from oarlock.paddle.tensor.construction import ones, tensor_of
from oarlock.paddle.tensor.ordering import Selection


def _rows(x: Tensor, axis: Any, keepdim: bool) -> tuple[Tensor, list[Any]]:
    """Return `x` with the reduced axes merged into a last one, and the shape of the reduction."""
    axes = reduced_axes(freeze(axis), x.ndim)
    kept = [at for at in range(x.ndim) if at not in axes]
    shape = [1 if at in axes else size for at, size in enumerate(x._shape) if keepdim or at in kept]
    return x.transpose([*kept, *axes]).unsqueeze(-1).flatten(len(kept)), shape


def _quantile(x: Tensor, q: Any, axis: Any, keepdim: bool, interpolation: str, skip_nan: bool) -> Tensor:
    (rows, shape), q = _rows(x, axis, keepdim), tensor_of(q, dtypes.float64)
    if q.ndim > 1 or not q.size:
        raise ValueError(f"quantile: q must be a number or a list of them, but has shape {q.shape}.")
    found = sorting.quantile(rows.sort(), q.flatten(), interpolation=interpolation, skip_nan=skip_nan)
    return found.moveaxis(-1, 0).reshape(shape if q.size == 1 else [q.size, *shape])


@public(scalar=True)
def quantile(x: Tensor, q: Any, axis: Any = None, keepdim: bool = False, interpolation: str = "linear") -> Tensor:
    """Return the value below which the fraction `q` lies. Several fractions give a new first axis."""
    return _quantile(x, q, axis, keepdim, interpolation, False)


@public(scalar=True)
def nanquantile(x: Tensor, q: Any, axis: Any = None, keepdim: bool = False, interpolation: str = "linear") -> Tensor:
    """Apply `quantile` to the elements that are not NaN."""
    return _quantile(x, q, axis, keepdim, interpolation, True)


def _median(x: Tensor, axis: Any, keepdim: bool, mode: str, skip_nan: bool) -> Any:
    if mode not in ("avg", "min"):
        raise ValueError(f"median: mode must be 'avg' or 'min', not {mode!r}.")
    if mode == "avg":
        return _quantile(x, 0.5, axis, keepdim, "midpoint", skip_nan)
    rows, shape = _rows(x, axis, keepdim)
    indices = indexing.take_along_axis(rows.argsort(), sorting.median_rank(rows, skip_nan=skip_nan), axis=-1)
    values, indices = indexing.take_along_axis(rows, indices, axis=-1).reshape(shape), indices.reshape(shape)
    if not isinstance(axis, int):
        return values
    return Selection(values, indices.masked_fill(values.isnan(), -1) if skip_nan else indices)


@public(scalar=True)
def median(x: Tensor, axis: int | None = None, keepdim: bool = False, mode: str = "avg") -> Any:
    """Return the mean of the two middle elements. With "min", return the lower one and, along an axis, its position."""
    return _median(x, axis, keepdim, mode, False)


@public(scalar=True)
def nanmedian(x: Tensor, axis: Any = None, keepdim: bool = False, mode: str = "avg") -> Any:
    """Apply `median` to the elements that are not NaN."""
    return _median(x, axis, keepdim, mode, True)


@public()
def bincount(x: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Tensor:
    """Count each integer from 0 up, or add up its weights."""
    return counting.bincount(x, weights, least=minlength)


@public()
def histogram(
    input: Tensor, bins: int = 100, min: float = 0, max: float = 0, weight: Tensor | None = None, density: bool = False
) -> Tensor:
    """Count the elements in equal bins from `min` to `max`, or over their whole range if both are 0."""
    return counting.histogram(input, weight, bins=bins, limits=(min, max), density=density)


@public()
def histogram_bin_edges(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Return the edges of the bins of `histogram`."""
    return counting.histogram_bin_edges(input, bins=bins, limits=(min, max))


@public()
def histogramdd(
    x: Tensor, bins: Any = 10, ranges: Any = None, density: bool = False, weights: Tensor | None = None
) -> tuple[Tensor, list[Tensor]]:
    """Count points in a grid, and return its edges too. `bins` is a count, or a count or edges for each coordinate."""
    given = bins if isinstance(bins, list | tuple) and bins and isinstance(bins[0], Tensor) else ()
    counts, *edges = counting.histogramdd(x, weights, *given, bins=0 if given else bins, ranges=ranges, density=density)
    return counts, edges


@public(scalar=True)
def dist(x: Tensor, y: Tensor, p: float = 2) -> Tensor:
    """Return the `p`-norm of all of `x - y`."""
    return reduction.distance(x, y, p=p, axis=None)


@public()
def cdist(x: Tensor, y: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """Return the distance from each row of `x` to each of `y`. Whatever `compute_mode` says, they are subtracted."""
    if min(x.ndim, y.ndim) < 2 or x._shape[-1] != y._shape[-1] or p < 0:
        raise ValueError(f"cdist: there is no {p}-norm distance between rows of the shapes {x.shape} and {y.shape}.")
    return reduction.distance(x.unsqueeze(-2), y.unsqueeze(-3), p=p, axis=-1)


@public(method=False)
def pdist(x: Tensor, p: float = 2.0) -> Tensor:
    """Return the distance from each row of a matrix to each later row."""
    if x.ndim != 2:
        raise ValueError(f"pdist: x must be a matrix, but has shape {x.shape}.")
    return cdist(x, x, p)[ones([x._shape[0]] * 2, "bool").triu(1)]


@public()
def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    """Scale down each slice along `axis` whose `p`-norm is above `max_norm`."""
    if not 0 < p <= math.inf or max_norm < 0:
        raise ValueError(f"renorm: p must be positive and max_norm not negative, but they are {p} and {max_norm}.")
    others = tuple(at for at in range(x.ndim) if at != one_axis(axis, x.ndim))
    norms = reduction.vector_norm(x, p=p, axis=others, keepdim=True) if others else x.abs()
    is_short = norms <= max_norm
    return x * (max_norm / norms.masked_fill(is_short, 1)).masked_fill(is_short, 1)
