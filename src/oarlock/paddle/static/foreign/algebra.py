"""Rules for factorizations, linear systems, complex numbers and Fourier transforms."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor

from .table import Number, Numbers, Tensors, rule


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


@rule("svdvals")
def singular_values(x: Tensor) -> Tensor:
    return paddle.linalg.svdvals(x)


@rule("eigvals eigvalsh", "Out|Eigenvalues")
def eigenvalues(x: Tensor, *, type: str, uplo: str = "L") -> Tensor:
    return paddle.linalg.eigvals(x) if type == "eigvals" else paddle.linalg.eigvalsh(x, uplo)


@rule("slogdeterminant slogdet")
def slogdet(x: Tensor) -> Tensor:
    return paddle.linalg.slogdet(x)


@rule("multi_dot")
def multi_dot(x: Tensors) -> Tensor:
    return paddle.linalg.multi_dot(x)


@rule("matrix_power")
def matrix_power(x: Tensor, *, n: int) -> Tensor:
    return paddle.linalg.matrix_power(x, n)


@rule("matrix_rank")
def matrix_rank(x: Tensor, *, tol: Number = 0.0, use_default_tol: bool = True, hermitian: bool = False) -> Tensor:
    return paddle.linalg.matrix_rank(x, None if use_default_tol else tol, hermitian)


@rule("cholesky_solve")
def cholesky_solve(x: Tensor, y: Tensor, *, upper: bool = False) -> Tensor:
    return paddle.linalg.cholesky_solve(x, y, upper)


@rule("lu_solve")
def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, *, trans: str = "N") -> Tensor:
    return paddle.linalg.lu_solve(b, lu, pivots, trans)


@rule("lstsq", "Solution Residuals Rank SingularValues")
def least_squares(x: Tensor, y: Tensor, rcond: Number = None, *, driver: str = "gels") -> tuple[Tensor, ...]:
    return tuple(paddle.linalg.lstsq(x, y, rcond, driver))


@rule("frame")
def frame(x: Tensor, *, frame_length: int, hop_length: int, axis: int = -1) -> Tensor:
    return paddle.signal.frame(x, frame_length, hop_length, axis)


@rule("overlap_add")
def overlap_add(x: Tensor, *, hop_length: int, axis: int = -1) -> Tensor:
    return paddle.signal.overlap_add(x, hop_length, axis)


@rule("stft")
def stft(x: Tensor, window: Tensor, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool) -> Tensor:
    return paddle.signal.stft(x, n_fft, hop_length, None, window, False, normalized=normalized, onesided=onesided)
