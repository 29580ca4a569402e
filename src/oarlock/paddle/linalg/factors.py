"""Matrix factorizations."""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock.core.tensor import Tensor
from oarlock.ir import dims
from oarlock.ops import factorizations as ops
from oarlock.ops.matrices import adjoint, identity_like, matrix_sizes
from oarlock.paddle.tensor._api import flexible
from oarlock.paddle.tensor.construction import zeros
from oarlock.paddle.tensor.sampling import randn


class SVD(NamedTuple):
    """The matrix is `U @ diag(S) @ Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def sizes_of(function: str, x: Tensor, square: bool = False) -> tuple[Any, Any]:
    """Return the rows and columns of what must be matrices of floats."""
    try:
        return matrix_sizes(x._array.spec, square)[1:]
    except (TypeError, ValueError) as error:
        raise type(error)(f"{function}: {error}") from None


@flexible
def cholesky(x: Tensor, upper: bool = False) -> Tensor:
    """Return the lower triangle L of a positive definite `x = L @ L^H`, or its adjoint. Only that triangle is read."""
    sizes_of("cholesky", x, square=True)
    return adjoint(ops.cholesky(adjoint(x))) if upper else ops.cholesky(x)


@flexible
def qr(x: Tensor, mode: str = "reduced") -> Any:
    """Return an orthonormal Q and an upper triangular R: "reduced", "complete" with a square Q, or "r" alone."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}.")
    factors = ops.qr(x, complete=mode == "complete")
    return factors[1] if mode == "r" else factors


@flexible
def svd(x: Tensor, full_matrices: bool = False) -> SVD:
    """Return the singular value decomposition, with the values in descending order."""
    return SVD(*ops.svd(x, full=bool(full_matrices)))


@flexible
def svdvals(x: Tensor) -> Tensor:
    """Return the singular values in descending order."""
    return ops.svdvals(x)


@flexible
def eig(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the complex eigenvalues, and the eigenvectors as columns."""
    return ops.eig(x)


@flexible
def eigvals(x: Tensor) -> Tensor:
    """Return the complex eigenvalues."""
    return ops.eig(x)[0]


@flexible
def eigh(x: Tensor, UPLO: str = "L") -> tuple[Tensor, Tensor]:
    """Return the ascending eigenvalues and the eigenvectors of a Hermitian matrix, of which one triangle is read."""
    return ops.eigh(x, side=UPLO)


@flexible
def eigvalsh(x: Tensor, UPLO: str = "L") -> Tensor:
    """Return the ascending eigenvalues of a Hermitian matrix."""
    return ops.eigh(x, side=UPLO)[0]


@flexible
def lu(x: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """Return L and U in one matrix, and the pivots. The infos are the first zero on U's diagonal, counting from 1."""
    if not pivot:
        raise ValueError("lu: rows are always pivoted.")
    return ops.lu(x)[: 3 if get_infos else 2]


@flexible
def lu_unpack(x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True) -> tuple[Tensor, ...]:
    """Return P, L and U from the results of `lu`. Those that are not asked for are empty."""
    rows, columns = sizes_of("lu_unpack", x)
    inner, nothing = dims.smaller(rows, columns), zeros([0], x.dtype)
    permutation = ops.permutation_matrix(y, size=rows, dtype=x.dtype) if unpack_pivots else nothing
    if not unpack_ludata:
        return permutation, nothing, nothing
    left = x.narrow(-1, 0, inner)
    return permutation, left.tril(-1) + identity_like(left), x.narrow(-2, 0, inner).triu()


def _reflected(function: str, x: Tensor, tau: Tensor, y: Tensor) -> Tensor:
    """Return `Q @ y`, where Q is the product of the reflections that `x` holds below its diagonal."""
    rows, columns = sizes_of(function, x)
    if tau._shape[:-1] != x._shape[:-2] or not tau.ndim or tau._shape[-1] > min(rows, columns):
        raise ValueError(f"{function}: tau {tau.shape} does not fit the reflections of shape {x.shape}.")
    vectors = x.tril(-1) + identity_like(x)
    for at in reversed(range(len(tau.T))):
        vector = vectors[..., at : at + 1]
        y = y - (tau[..., at, None, None] * vector) @ (adjoint(vector) @ y)
    return y


@flexible
def householder_product(x: Tensor, tau: Tensor) -> Tensor:
    """Return the first columns of the product of the Householder reflections in `x`, whose scales are `tau`."""
    rows, columns = sizes_of("householder_product", x)
    if rows < columns:
        raise ValueError(f"householder_product: the matrices of shape {x.shape} have more columns than rows.")
    return _reflected("householder_product", x, tau, identity_like(x).expand_as(x))


@flexible
def ormqr(x: Tensor, tau: Tensor, y: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Multiply `y` by the whole product of the reflections, or by its adjoint, on the left or on the right."""
    q = _reflected("ormqr", x, tau, identity_like(x, sizes_of("ormqr", x)[0]))
    q = adjoint(q) if transpose else q
    return q @ y if left else y @ q


@flexible
def svd_lowrank(x: Tensor, q: int | None = None, niter: int = 2, M: Tensor | None = None) -> tuple[Tensor, ...]:
    """Return U, S and V for about the `q` largest singular values of `x - M`, found from a random projection."""
    rows, columns = sizes_of("svd_lowrank", x)
    q = min(6, rows, columns) if q is None else q
    if not 0 <= q <= min(rows, columns) or niter < 0:
        raise ValueError(f"svd_lowrank: cannot find {q} values of the shape {x.shape} in {niter} iterations.")
    x = x if M is None else x - M
    basis = qr(x @ randn([columns, q], x.dtype))[0]
    for _ in range(niter):
        basis = qr(x @ qr(adjoint(x) @ basis)[0])[0]
    u, values, vh = svd(adjoint(basis) @ x)
    return basis @ u, values, adjoint(vh)


@flexible
def pca_lowrank(x: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, ...]:
    """Apply `svd_lowrank` to rows from which, with `center`, their mean is taken."""
    return svd_lowrank(x, q, niter, x.mean(-2, keepdim=True) if center else None)
