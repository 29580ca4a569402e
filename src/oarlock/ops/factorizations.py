"""Matrix factorizations, on LAPACK. Their gradients are made of operators, so they can be differentiated again."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.core.tensor import Tensor
from oarlock.ir import dims, dtypes
from oarlock.ir.layout import Spec
from oarlock.ops import padding
from oarlock.ops import shape as shape_ops
from oarlock.ops.elementwise import UNARY, choose
from oarlock.ops.matrices import (
    adjoint,
    conj,
    diagonal_matrix,
    finite,
    identity_like,
    like_square,
    lower,
    matrix_sizes,
    or_zeros,
    upper,
)
from oarlock.ops.solvers import divided_on_right, solve, triangular_solve

Gradients = tuple[Tensor | None, ...]
Results = tuple[Tensor, ...]
_real = UNARY["real"]


def _hermitian_from_lower(x: Tensor) -> Tensor:
    return lower(x, -1) + adjoint(lower(x, -1)) + _real(x * identity_like(x))


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """Divide each element by the difference of its column's and its row's value, giving zero where there is none."""
    gaps = values[..., None, :] - values[..., None]
    return choose(gaps == 0, 0, x / choose(gaps == 0, 1, gaps))


@host_operator(infer=like_square, checked=True)
def cholesky(x: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(x)


@cholesky.gradient
def _cholesky_gradient(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    middle = _hermitian_from_lower(adjoint(y) @ lower(dy)) * 0.5
    return divided_on_right(triangular_solve(adjoint(y), middle, upper=True), adjoint(y), upper=True)


def _qr_specs(x: Spec, *, complete: bool) -> tuple[Any, ...]:
    batch, rows, columns = matrix_sizes(x)
    inner = rows if complete else dims.smaller(rows, columns)
    return ((*batch, rows, inner), x.dtype), ((*batch, inner, columns), x.dtype)


@host_operator(infer=_qr_specs, checked=True)
def qr(x: np.ndarray, *, complete: bool) -> Any:
    return np.linalg.qr(x, "complete" if complete else "reduced")


@qr.gradient
def _qr_gradient(dys: Gradients, ys: Results, x: Tensor, *, complete: bool) -> Tensor:
    (q, r), (dq, dr), inner = ys, map(or_zeros, dys, ys), min(x.shape[-2:])
    if q.shape[-1] > inner and (dq[..., inner:] != 0).any():
        raise ValueError("qr: the extra columns of a complete Q are not unique, so they have no gradient.")
    q, dq, r, dr = q[..., :inner], dq[..., :inner], r[..., :inner, :], dr[..., :inner, :]
    # The columns of a wide matrix beyond its square part do not move Q, and R is Q's adjoint times them.
    dq = dq + x[..., inner:] @ adjoint(dr[..., inner:])
    middle = _hermitian_from_lower(r[..., :inner] @ adjoint(dr[..., :inner]) - adjoint(dq) @ q)
    square = divided_on_right(dq + q @ middle, r[..., :inner], upper=True)
    return shape_ops.concat(square, q @ dr[..., inner:], axis=-1)


def _singular_values_spec(x: Spec) -> tuple[Any, ...]:
    batch, rows, columns = matrix_sizes(x)
    return (*batch, dims.smaller(rows, columns)), dtypes.real_type(x.dtype)


def _svd_specs(x: Spec, *, full: bool) -> tuple[Any, ...]:
    batch, rows, columns = matrix_sizes(x)
    left, right = (rows, columns) if full else [dims.smaller(rows, columns)] * 2
    return ((*batch, rows, left), x.dtype), _singular_values_spec(x), ((*batch, right, columns), x.dtype)


@host_operator(infer=_svd_specs, checked=True)
def svd(x: np.ndarray, *, full: bool) -> Any:
    return np.linalg.svd(finite(x), full)


@svd.gradient
def _svd_gradient(dys: Gradients, ys: Results, x: Tensor, *, full: bool) -> Tensor:
    (u, s, vh), (du, ds, dvh), inner = ys, map(or_zeros, dys, ys), min(x.shape[-2:])
    u, du, vh, dvh = u[..., :inner], du[..., :inner], vh[..., :inner, :], dvh[..., :inner, :]
    left, right, row, column = adjoint(u) @ du, vh @ adjoint(dvh), s[..., None, :], s[..., None]
    twist = left - adjoint(left)
    # A difference of squares would cancel, and where XLA fuses it into one multiply-add it is not 0 on the diagonal.
    sums = choose(row + column == 0, 1, row + column)
    middle = _over_gaps(twist * row + column * (right - adjoint(right)), s) / sums + diagonal_matrix(ds)
    safe = choose(s == 0, 1, s)
    if x.dtype.is_complex:
        middle = middle + twist * diagonal_matrix(0.5 / safe)
    outside_u, outside_v = (du - u @ left) / safe[..., None, :], (dvh - adjoint(right) @ vh) / safe[..., None]
    return (u @ middle + outside_u) @ vh + u @ outside_v


@host_operator(infer=_singular_values_spec, checked=True)
def svdvals(x: np.ndarray) -> np.ndarray:
    return np.linalg.svd(finite(x), compute_uv=False)


@svdvals.gradient
def _svdvals_gradient(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    u, _, vh = svd(x, full=False)
    return (u * dy[..., None, :]) @ vh


def _eigh_specs(x: Spec, *, side: str) -> tuple[Any, ...]:
    if side not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {side!r}.")
    return (like_square(x)[0][:-1], dtypes.real_type(x.dtype)), (x.shape, x.dtype)


@host_operator(infer=_eigh_specs, checked=True)
def eigh(x: np.ndarray, *, side: Any) -> Any:
    return np.linalg.eigh(finite(np.tril(x) if side == "L" else np.triu(x)), side)


@eigh.gradient
def _eigh_gradient(dys: Gradients, ys: Results, x: Tensor, *, side: str) -> Tensor:
    (values, vectors), (dvalues, dvectors) = ys, map(or_zeros, dys, ys)
    turn = adjoint(vectors) @ dvectors
    return vectors @ (_over_gaps(turn - adjoint(turn), values) * 0.5 + diagonal_matrix(dvalues)) @ adjoint(vectors)


def _eig_specs(x: Spec) -> tuple[Any, ...]:
    dtype = dtypes.promote(x.dtype, dtypes.complex64)
    return (like_square(x)[0][:-1], dtype), (x.shape, dtype)


@host_operator(infer=_eig_specs, checked=True)
def eig(x: np.ndarray) -> Any:
    return np.linalg.eig(finite(x))


@eig.gradient
def _eig_gradient(dys: Gradients, ys: Results, x: Tensor) -> Tensor:
    (values, vectors), (dvalues, dvectors) = ys, map(or_zeros, dys, ys)
    turn = adjoint(vectors) @ dvectors
    turn = turn - adjoint(vectors) @ vectors @ _real(turn * identity_like(turn))
    return solve(adjoint(vectors), (_over_gaps(turn, conj(values)) + diagonal_matrix(dvalues)) @ adjoint(vectors))


def _lu_specs(x: Spec) -> tuple[Any, ...]:
    batch, rows, columns = matrix_sizes(x)
    return (x.shape, x.dtype), ((*batch, dims.smaller(rows, columns)), dtypes.int32), (batch, dtypes.int32)


@host_operator(infer=_lu_specs, checked=True)
def lu(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return both triangles in one matrix, the row swapped with each row counting from 1, and the first zero pivot."""
    from scipy.linalg import get_lapack_funcs

    packed, pivots = np.empty_like(x), np.empty((*x.shape[:-2], min(x.shape[-2:])), np.int32)
    infos = np.zeros(x.shape[:-2], np.int32)
    for at in np.ndindex(infos.shape) if x.size else ():
        packed[at], pivots[at], infos[at] = get_lapack_funcs("getrf", (x,))(x[at])
    return packed, pivots + 1, infos


@lu.gradient
def _lu_gradient(dys: Gradients, ys: Results, x: Tensor) -> Tensor:
    """Complete the factors to square ones with the identity, which leaves those of `x` as they are."""
    (rows, columns), size = x.shape[-2:], max(x.shape[-2:])
    widths = (*[(0, 0)] * (x.ndim - 2), (0, size - rows), (0, size - columns))
    packed, dy = (padding.pad(m, 0, mode="constant", widths=widths) for m in (ys[0], or_zeros(dys[0], x)))
    ones = identity_like(packed)
    corner = ones - diagonal_matrix(ones[: min(rows, columns)].sum(0))
    left, right = lower(packed, -1) + ones, upper(packed) + corner
    middle = lower(adjoint(left) @ lower(dy, -1), -1) + upper(upper(dy) @ adjoint(right))
    whole = divided_on_right(triangular_solve(adjoint(left), middle, upper=True), right, upper=True)
    return permutation_matrix(ys[1], size=rows, dtype=x.dtype) @ whole[..., :rows, :columns]


def _permutation_spec(pivots: Spec, *, size: Any, dtype: dtypes.DType) -> tuple[Any, ...]:
    if not pivots.dtype.is_integer or not pivots.shape:
        raise TypeError(f"the pivots must be vectors of integers, not {pivots.dtype.name}{list(pivots.shape)}.")
    return (*pivots.shape[:-1], size, size), dtype


@host_operator(infer=_permutation_spec, checked=True)
def permutation_matrix(pivots: np.ndarray, *, size: int, dtype: dtypes.DType) -> np.ndarray:
    if pivots.shape[-1] > size or not ((pivots >= 1) & (pivots <= size)).all():
        raise ValueError(f"there must be at most {size} pivots, each from 1 to {size}.")
    order = np.tile(np.arange(size), (*pivots.shape[:-1], 1))
    for at in np.ndindex(pivots.shape):
        other = (*at[:-1], pivots[at] - 1)
        order[at], order[other] = order[other], order[at]
    return np.arange(size)[:, None] == order[..., None, :]
