"""Checks and small helpers that the linear algebra operators share."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor
from oarlock.ir.layout import Spec
from oarlock.ops import creation, diagonals
from oarlock.ops import shape as shape_ops
from oarlock.ops.elementwise import UNARY


def matrix_sizes(x: Spec, square: bool = False) -> tuple[tuple[Any, ...], Any, Any]:
    """Return the batch shape, rows and columns of what must be matrices of floats."""
    if not x.dtype.is_inexact:
        raise TypeError(f"the matrices must hold floats, not {x.dtype.name}.")
    if len(x.shape) < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise ValueError(f"expected {'square ' * square}matrices on the last two axes of the shape {list(x.shape)}.")
    return x.shape[:-2], x.shape[-2], x.shape[-1]


def like_square(x: Spec, **_: Any) -> tuple[Any, ...]:
    matrix_sizes(x, square=True)
    return x.shape, x.dtype


def finite(x: np.ndarray) -> np.ndarray:
    """Return `x`, checked first, since LAPACK's iterations may never end on NaN or infinity."""
    if not np.isfinite(x).all():
        raise ValueError("the matrices hold NaN or infinity.")
    return x


def conj(x: Tensor) -> Tensor:
    return UNARY["conj"](x) if x.dtype.is_complex else x


def transposed(x: Tensor) -> Tensor:
    return shape_ops.transpose(x, perm=(*range(x.ndim - 2), -1, -2))


def adjoint(x: Tensor) -> Tensor:
    return conj(transposed(x))


def lower(x: Tensor, diagonal: int = 0) -> Tensor:
    return shape_ops.triangle(x, diagonal=diagonal, upper=False)


def upper(x: Tensor, diagonal: int = 0) -> Tensor:
    return shape_ops.triangle(x, diagonal=diagonal, upper=True)


def identity_like(x: Tensor, size: Any = None) -> Tensor:
    """Return the identity in the dtype of `x`: of `size`, or in the shape of one of its matrices."""
    return creation.eye(shape=x._shape[-2:] if size is None else (size, size), dtype=x.dtype)


def diagonal_matrix(x: Tensor) -> Tensor:
    return diagonals.diag_embed(x, 0, offset=0, axes=(-2, -1))


def or_zeros(gradient: Tensor | None, like: Tensor) -> Tensor:
    return creation.fill(0, shape=like._shape, dtype=like.dtype) if gradient is None else gradient
