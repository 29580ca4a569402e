"""Linear algebra on the last two axes of a tensor. The axes before them are a batch."""

from oarlock.paddle.linalg.factors import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    householder_product,
    lu,
    lu_unpack,
    ormqr,
    pca_lowrank,
    qr,
    svd,
    svd_lowrank,
    svdvals,
)
from oarlock.paddle.linalg.measures import (
    cond,
    corrcoef,
    cov,
    det,
    matrix_norm,
    matrix_rank,
    norm,
    slogdet,
    vector_norm,
)
from oarlock.paddle.linalg.systems import (
    cholesky_inverse,
    cholesky_solve,
    inv,
    lstsq,
    lu_solve,
    matrix_exp,
    matrix_power,
    multi_dot,
    pinv,
    solve,
    triangular_solve,
)
from oarlock.paddle.tensor.diagonals import diagonal
from oarlock.paddle.tensor.multiplication import cross, matmul, vecdot
from oarlock.paddle.tensor.shapes import matrix_transpose

inverse = inv

__all__ = [name for name, value in list(globals().items()) if callable(value)]
