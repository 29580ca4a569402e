"""Linear systems, inverses and functions of matrices."""

from __future__ import annotations

import itertools
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ir import dims
from oarlock.ops import factorizations, solvers
from oarlock.ops.einsum import einsum
from oarlock.ops.matrices import adjoint, identity_like, transposed
from oarlock.paddle.linalg.factors import sizes_of
from oarlock.paddle.tensor._api import flexible, tensors
from oarlock.paddle.tensor.construction import zeros
from oarlock.paddle.tensor.types import finfo


@flexible
def inv(x: Tensor) -> Tensor:
    """Return the inverse."""
    return solvers.inverse(x)


@flexible
def pinv(x: Tensor, rcond: Any = 1e-15, hermitian: bool = False) -> Tensor:
    """Return the pseudo-inverse, taking singular values below `rcond` times the largest as zero."""
    return solvers.pinv(x, rcond=rcond, hermitian=hermitian)


@flexible
def solve(x: Tensor, y: Tensor, left: bool = True) -> Tensor:
    """Return the `z` for which `x @ z`, or else `z @ x`, is `y`. `y` may be vectors."""
    sizes_of("solve", x, square=True)
    x = x if left else transposed(x)
    if y.ndim == 1 or (y.ndim == x.ndim - 1 and all(map(dims.same, y._shape, x._shape))):
        return solvers.solve(x, y.unsqueeze(-1)).squeeze(-1)
    return solvers.solve(x, y) if left else transposed(solvers.solve(x, y.mT))


@flexible
def triangular_solve(
    x: Tensor, y: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    """Apply `solve` to one triangle of `x`, or to that triangle's transpose."""
    return solvers.triangular_solve(x.mT if transpose else x, y, upper=upper != transpose, unit=unitriangular)


@flexible
def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False) -> Tensor:
    """Solve for the right sides `x`, given the Cholesky factor `y` of the matrix."""
    factor = y.mT.conj() if upper else y
    halfway = solvers.triangular_solve(factor, x, upper=False)
    return solvers.triangular_solve(adjoint(factor), halfway, upper=True)


@flexible
def cholesky_inverse(x: Tensor, upper: bool = False) -> Tensor:
    """Return the inverse of the matrix whose Cholesky factor is `x`."""
    sizes_of("cholesky_inverse", x, square=True)
    return cholesky_solve(identity_like(x), x, upper)


@flexible
def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N") -> Tensor:
    """Solve for `b`, given `lu` of the matrix ("N"), of its transpose ("T") or of its adjoint ("C")."""
    if trans not in ("N", "T", "C"):
        raise ValueError(f"lu_solve: trans must be 'N', 'T' or 'C', not {trans!r}.")
    swaps = factorizations.permutation_matrix(pivots, size=sizes_of("lu_solve", lu, square=True)[0], dtype=lu.dtype)
    if trans == "N":
        return triangular_solve(lu, triangular_solve(lu, swaps.mT @ b, upper=False, unitriangular=True))
    lu = adjoint(lu) if trans == "C" else transposed(lu)
    return swaps @ triangular_solve(lu, triangular_solve(lu, b, upper=False), unitriangular=True)


@flexible
def lstsq(x: Tensor, y: Tensor, rcond: float | None = None, driver: str | None = None) -> tuple[Tensor, ...]:
    """Return the shortest `z` that brings `x @ z` closest to `y`, the squared residuals, the rank and singular values.

    The method is always the SVD. As in Paddle, `driver` decides which of the last three are left empty.
    """
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"lstsq: the driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}.")
    (rows, columns), _ = sizes_of("lstsq", x), sizes_of("lstsq", y)
    rcond = finfo(x.dtype).eps * dims.example(dims.larger(rows, columns)) if rcond is None else rcond
    solution, values = pinv(x, rcond) @ y, factorizations.svdvals(x)
    has_residuals, nothing = rows > columns and driver not in (None, "gelsy"), zeros([0], values.dtype)
    residuals = ((x @ solution - y).abs() ** 2).sum(-2) if has_residuals else nothing
    rank = zeros([0], "int64") if driver == "gels" else (values > values[..., :1] * rcond).sum(-1, "int32")
    return solution, residuals, rank, values if driver in ("gelsd", "gelss") else nothing


@flexible
def matrix_power(x: Tensor, n: int) -> Tensor:
    """Multiply `x` by itself `n` times, or its inverse if `n` is negative."""
    if x.ndim < 2 or x._shape[-1] != x._shape[-2]:
        raise ValueError(f"matrix_power: expected square matrices, but the shape is {x.shape}.")
    if n <= 1:
        return matrix_power(inv(x), -n) if n < 0 else x.clone() if n else identity_like(x).expand_as(x)
    even = matrix_power(x @ x, n // 2)
    return even @ x if n % 2 else even


@flexible
def matrix_exp(x: Tensor) -> Tensor:
    """Return the matrix exponential."""
    return solvers.matrix_exp(x) if x.ndim else x.exp()


@flexible
def multi_dot(x: Any) -> Tensor:
    """Multiply a chain of matrices in a cheap order. The first and the last may be vectors."""
    ranks = [matrix.ndim for matrix in tensors("multi_dot", x)]
    if len(ranks) < 2 or set(ranks[1:-1]) - {2} or {ranks[0], ranks[-1]} - {1, 2}:
        raise ValueError(f"multi_dot: the shapes {[matrix.shape for matrix in x]} are not a chain of matrices.")
    for first, second in itertools.pairwise(x):
        if first._shape[-1] != second._shape[0]:
            raise ValueError(f"multi_dot: the shapes {first.shape} and {second.shape} cannot be multiplied.")
    letters = [chr(_FIRST_OF_MANY_LETTERS + at) for at in range(len(x) + 1)]
    letters[0], letters[-1] = letters[0] * (ranks[0] - 1), letters[-1] * (ranks[-1] - 1)
    return einsum(*x, equation=",".join(map(str.__add__, letters, letters[1:])) + f"->{letters[0]}{letters[-1]}")


# The CJK ideographs count as letters, and there are enough of them for any chain.
_FIRST_OF_MANY_LETTERS = 0x4E00
