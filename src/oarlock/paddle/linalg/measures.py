"""Norms, determinants, ranks and covariances."""

from __future__ import annotations

import functools
import math
from typing import Any

from oarlock.core.operator import freeze
from oarlock.core.tensor import Tensor
from oarlock.ir import dims
from oarlock.ops import factorizations, reduction, solvers
from oarlock.ops import shape as shape_ops
from oarlock.ops.attributes import one_axis
from oarlock.ops.matrices import adjoint
from oarlock.paddle.linalg.factors import sizes_of
from oarlock.paddle.tensor._api import IS_PADDLE_3, attribute, flexible, into
from oarlock.paddle.tensor.construction import ones, tensor_of
from oarlock.paddle.tensor.types import converted, finfo

_scalar = functools.partial(flexible, scalar=True)


@_scalar
def vector_norm(x: Tensor, p: float = 2.0, axis: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Return the `p`-norm along `axis`, or of all elements."""
    if not isinstance(p := freeze(p), int | float):
        raise TypeError(f"vector_norm: p must be a number, not {p!r}.")
    return reduction.vector_norm(converted(x, dtype), p=p, axis=attribute(axis), keepdim=keepdim)


@_scalar
def matrix_norm(x: Tensor, p: Any = "fro", axis: Any = [-2, -1], keepdim: bool = False) -> Tensor:
    """Return a norm of the matrices on two axes: "fro", "nuc", or the one that the 1-, 2- or infinity-norm induces.

    A negative `p` takes the smallest sum or singular value instead of the largest.
    """
    axes = [one_axis(one, x.ndim) for one in axis]
    if x.ndim < 2 or len(axes) != 2 or axes[0] == axes[1]:
        raise ValueError(f"matrix_norm: {axis} are not two axes of a tensor of shape {x.shape}.")
    if p == "fro":
        return vector_norm(x, 2, axes, keepdim)
    if p in ("nuc", 2, -2):
        parts = factorizations.svdvals(x.moveaxis(axes, [-2, -1]))
    elif p in (1, -1, math.inf, -math.inf):
        parts = x.moveaxis(axes, [-2, -1]).abs().sum(-2 if abs(p) == 1 else -1)
    else:
        raise ValueError(f"matrix_norm: p must be 'fro', 'nuc', 1, 2, inf or one of their negatives, not {p!r}.")
    fold = reduction.total if p == "nuc" else reduction.amax if p > 0 else reduction.amin
    found = fold(parts, axis=-1, keepdim=False)
    return found.unsqueeze(sorted(axes)) if keepdim else found


@_scalar
def norm(
    x: Tensor, p: Any = None, axis: Any = None, keepdim: bool = False, out: Any = None, dtype: Any = None
) -> Tensor:
    """Return `matrix_norm` over two axes, and otherwise `vector_norm`. Before Paddle 3 it was always the latter."""
    if not isinstance(out, str | None):  # Before Paddle 3.2 the name came here.
        return into(out, norm(x, p, axis, keepdim, None, dtype))
    x, is_pair = converted(x, dtype), isinstance(axis, list | tuple) and len(axis) == 2
    if p is None or p == "fro":
        return vector_norm(x, 2, axis, keepdim)
    if p == "nuc" or (is_pair and IS_PADDLE_3):
        return matrix_norm(x, p, (-2, -1) if axis is None else axis, keepdim)
    return vector_norm(x, p, axis, keepdim)


@_scalar
def cond(x: Tensor, p: Any = None) -> Tensor:
    """Return the condition number in the norm `p`, by default 2."""
    if p in (None, 2, -2):
        values = factorizations.svdvals(x)
        return (values.amax(-1) / values.amin(-1)) ** (-1 if p == -2 else 1)
    return matrix_norm(x, p) * matrix_norm(solvers.inverse(x), p)


@_scalar
def det(x: Tensor) -> Tensor:
    """Return the determinant."""
    return solvers.det(x)


@flexible
def slogdet(x: Tensor) -> Tensor:
    """Return the determinant's sign and the logarithm of its size, stacked on a new first axis."""
    return shape_ops.stack(*solvers.slogdet(x), axis=0)


@_scalar
def matrix_rank(x: Tensor, tol: Any = None, hermitian: bool = False, atol: Any = None, rtol: Any = None) -> Tensor:
    """Count the singular values above `tol`, or else above both `atol` and `rtol` times the largest.

    By default `rtol` allows for rounding, unless `atol` is positive.
    """
    if tol is not None and (atol is not None or rtol is not None):
        raise ValueError("matrix_rank: give either tol, or atol and rtol.")
    longer = dims.larger(*sizes_of("matrix_rank", x))
    values = factorizations.eigh(x, side="L")[0].abs() if hermitian else factorizations.svdvals(x)
    largest = reduction.vector_norm(values, p=math.inf, axis=-1, keepdim=False)
    if tol is not None:
        limit = tensor_of(tol, values.dtype)
    elif rtol is not None:
        limit = (largest * rtol).clip(atol)
    else:
        limit = largest * finfo(x.dtype).eps * longer
        if atol is not None:
            atol = tensor_of(atol, values.dtype)
            limit = (atol > 0).where(atol, limit)
    return (values > limit.unsqueeze(-1)).sum(-1)


@_scalar
def cov(
    x: Tensor, rowvar: bool = True, ddof: bool = True, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """Return the covariances of the rows, or columns. `fweights` repeat observations and `aweights` weigh them."""
    if x.ndim not in (1, 2):
        raise ValueError(f"cov: x must be a vector or a matrix, but has shape {x.shape}.")
    x = x.atleast_2d() if rowvar or x.ndim == 1 else x.T
    x = x if x.dtype.is_inexact else x.astype("float32")
    weights = ones([x._shape[1]], x.real().dtype)
    for given in (fweights, aweights):
        if given is not None:
            if given._shape != weights._shape:
                raise ValueError(f"cov: the weights {given.shape} do not fit {x.shape[1]} observations.")
            weights = weights * reduction.not_negative(given, what="cov: a weight").astype(weights.dtype)
    total = weights.sum()
    lost = int(ddof) * (1 if aweights is None else (weights * aweights.astype(weights.dtype)).sum() / total)
    centred = x - (x * weights).sum(1, keepdim=True) / total
    return ((centred * weights) @ adjoint(centred) / (total - lost).clip(0)).squeeze()


@_scalar
def corrcoef(x: Tensor, rowvar: bool = True) -> Tensor:
    """Return the correlations of the rows, or columns."""
    covariances = cov(x, rowvar)
    if covariances.ndim < 2:
        return covariances / covariances
    spread = covariances.diagonal().real().sqrt()
    scaled = covariances / spread.unsqueeze(1) / spread
    return scaled if scaled.dtype.is_complex else scaled.clip(-1, 1)
