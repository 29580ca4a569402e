"""Linear systems, inverses, determinants and the matrix exponential, on LAPACK."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.host import HostOperator, host_operator
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes, layout
from oarlock.ir.layout import Spec
from oarlock.ops import matrices
from oarlock.ops import shape as shape_ops
from oarlock.ops.elementwise import UNARY
from oarlock.ops.matrices import adjoint, conj, finite, like_square, matrix_sizes, transposed
from oarlock.ops.reduction import reduce_as, total


def _solution(a: Spec, b: Spec, **_: Any) -> tuple[Any, ...]:
    (batch, size, _size), (other_batch, rows, columns) = matrix_sizes(a, square=True), matrix_sizes(b)
    if size != rows:
        raise ValueError(f"the matrices {list(a.shape)} and the right sides {list(b.shape)} differ in their rows.")
    return (*layout.broadcast_shapes(batch, other_batch), rows, columns), dtypes.promote(a.dtype, b.dtype)


def _broadcast_batches(a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b)]


@host_operator(infer=_solution, checked=True)
def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.linalg.solve(*_broadcast_batches(a, b))


@solve.gradient
def _solve_gradient(dx: Tensor, x: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    db = solve(adjoint(a), dx)
    return [reduce_as(-(db @ adjoint(x)), a), reduce_as(db, b)]


@host_operator(infer=_solution, checked=True)
def triangular_solve(a: np.ndarray, b: np.ndarray, *, upper: bool, unit: bool = False) -> np.ndarray:
    from scipy.linalg import solve_triangular

    a, b = _broadcast_batches(a, b)
    x = np.empty(b.shape, np.result_type(a, b))
    for at in np.ndindex(b.shape[:-2]) if b.size else ():
        x[at] = solve_triangular(a[at], b[at], lower=not upper, unit_diagonal=unit, check_finite=False)
    return x


@triangular_solve.gradient
def _triangular_gradient(dx: Tensor, x: Tensor, a: Tensor, b: Tensor, *, upper: bool, unit: bool = False) -> Any:
    db = triangular_solve(adjoint(a), dx, upper=not upper, unit=unit)
    da = shape_ops.triangle(-(db @ adjoint(x)), diagonal=int(unit) if upper else -int(unit), upper=upper)
    return [reduce_as(da, a), reduce_as(db, b)]


def divided_on_right(b: Tensor, a: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """Return `b` times the inverse of the adjoint of the triangular `a`."""
    return adjoint(triangular_solve(a, adjoint(b), upper=upper, unit=unit))


inverse = HostOperator(np.linalg.inv, "inverse", like_square, checked=True)
inverse.gradient(lambda dy, y, x: -(adjoint(y) @ dy @ adjoint(y)))


def _transposed_spec(x: Spec, **_: Any) -> tuple[Any, ...]:
    batch, rows, columns = matrix_sizes(x)
    return (*batch, columns, rows), x.dtype


@host_operator(infer=_transposed_spec, checked=True)
def pinv(x: np.ndarray, *, rcond: Any, hermitian: bool) -> np.ndarray:
    return np.linalg.pinv(finite(x), np.array(rcond), hermitian)


@pinv.gradient
def _pinv_gradient(dy: Tensor, y: Tensor, x: Tensor, **_: Any) -> Tensor:
    left, right = adjoint(dy) @ y @ adjoint(y), adjoint(y) @ y @ adjoint(dy)
    return left - x @ (y @ left) + right - right @ y @ x - adjoint(y) @ dy @ adjoint(y)


def _per_matrix(x: Tensor) -> Tensor:
    return shape_ops.unsqueeze(x, axis=(-1, -1))


@host_operator(infer=like_square, checked=True)
def cofactors(x: np.ndarray) -> np.ndarray:
    """Go through the singular values, since a matrix without an inverse has cofactors too."""
    usable = np.isfinite(x).all((-2, -1), keepdims=True)
    u, values, vh = np.linalg.svd(np.where(usable, x, 0))
    others = np.where(np.eye(x.shape[-1], dtype=bool), 1, values[..., None]).prod(-2, keepdims=True)
    return np.where(usable, np.linalg.det(u @ vh)[..., None, None] * (u * others @ vh).conj(), np.nan)


@cofactors.gradient
def _cofactors_gradient(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    weight = total(dy * conj(y), axis=(-2, -1), keepdim=True)
    return adjoint(inverse(x)) @ (weight * matrices.identity_like(x) - transposed(dy) @ conj(y))


det = HostOperator(np.linalg.det, "det", lambda x: (matrix_sizes(x, square=True)[0], x.dtype), checked=True)
det.gradient(lambda dy, y, x: _per_matrix(dy) * conj(cofactors(x)))


def _sign_and_logarithm(x: Spec) -> tuple[Any, ...]:
    batch = matrix_sizes(x, square=True)[0]
    return (batch, x.dtype), (batch, dtypes.real_type(x.dtype))


slogdet = HostOperator(np.linalg.slogdet, "slogdet", _sign_and_logarithm, checked=True)


@slogdet.gradient
def _slogdet_gradient(dys: tuple[Tensor | None, ...], ys: tuple[Tensor, ...], x: Tensor) -> Tensor:
    dsign, weight = map(matrices.or_zeros, dys, ys)
    if x.dtype.is_complex:
        weight = weight + UNARY["imag"](dsign * conj(ys[0])) * 1j
    return _per_matrix(weight) * adjoint(inverse(x))


@host_operator(infer=like_square, checked=True)
def matrix_exp(x: np.ndarray) -> np.ndarray:
    from scipy.linalg import expm

    return expm(finite(x)) if x.size else x


@matrix_exp.gradient
def _matrix_exp_gradient(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The derivative in a direction is a corner of the exponential of a block matrix."""
    top = shape_ops.concat(adjoint(x), dy, axis=-1)
    bottom = shape_ops.concat(matrices.or_zeros(None, x), adjoint(x), axis=-1)
    size = x.shape[-1]
    return matrix_exp(shape_ops.concat(top, bottom, axis=-2))[..., :size, size:]
