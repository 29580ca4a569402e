"""Rules for factorizations, linear systems, complex numbers and Fourier transforms."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor

from .table import Numbers, rule


@rule("determinant det")
def determinant(x: Tensor) -> Tensor:
    return paddle.linalg.det(x)


@rule("cholesky")
def cholesky(x: Tensor, upper: bool = False) -> Tensor:
    return paddle.linalg.cholesky(x, upper)


@rule("solve")
def solve(x: Tensor, y: Tensor) -> Tensor:
    return paddle.linalg.solve(x, y)


@rule("triangular_solve")
def triangular_solve(
    x: Tensor, y: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    return paddle.linalg.triangular_solve(x, y, upper, transpose, unitriangular)


@rule("qr", "Q R")
def qr(x: Tensor, mode: str = "reduced") -> tuple[Tensor, ...]:
    return paddle.linalg.qr(x, "reduced" if mode == "r" else mode)


@rule("svd", "U S VH")
def svd(x: Tensor, full_matrices: bool = False) -> tuple[Tensor, ...]:
    return paddle.linalg.svd(x, full_matrices)


@rule("eig eigh", "Eigenvalues Eigenvectors")
def eigen(x: Tensor, *, type: str, uplo: str = "L") -> tuple[Tensor, ...]:
    return paddle.linalg.eig(x) if type == "eig" else paddle.linalg.eigh(x, uplo)


@rule("lu", "Out Pivots Infos")
def lu(x: Tensor) -> tuple[Tensor, ...]:
    return paddle.linalg.lu(x, get_infos=True)


@rule("lu_unpack", "Pmat L U")
def lu_unpack(x: Tensor, pivots: Tensor) -> tuple[Tensor, ...]:
    return paddle.linalg.lu_unpack(x, pivots)


@rule("complex")
def from_parts(x: Tensor, y: Tensor) -> Tensor:
    return paddle.complex(x, y)


@rule("fft_c2c fft_r2c fft_c2r")
def fourier(
    x: Tensor,
    *,
    type: str,
    axes: Numbers,
    normalization: str,
    forward: bool,
    onesided: bool = False,
    last_dim_size: int = 0,
) -> Tensor:
    sizes: Any = None
    if type == "fft_c2r":
        function = paddle.fft.hfftn if forward else paddle.fft.irfftn
        sizes = [*[x._shape[axis] for axis in axes[:-1]], last_dim_size] if last_dim_size else None
    elif onesided:
        function = paddle.fft.rfftn if forward else paddle.fft.ihfftn
    else:
        function = paddle.fft.fftn if forward else paddle.fft.ifftn
    return function(x, sizes, axes, normalization)
