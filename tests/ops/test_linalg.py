"""Products and linear algebra. A factorization is compared by what is unique about it, and not by its signs."""

import numpy as np
import scipy.linalg
from op_table import Input, Row, complexes, fixed, floats, given, ints, positives, table

from oarlock import paddle
from oarlock.paddle import linalg

TALL, WIDE, VECTOR = floats(4, 3), floats(3, 4), floats(3)
SQUARE = Input(lambda rng: rng.uniform(-1, 1, (2, 3, 3)) + np.diag([2.0, -3.0, 4.0]))
COMPLEX = Input(lambda rng: SQUARE.draw(rng) + 1j * rng.uniform(-1, 1, (2, 3, 3)))
SINGULAR = given([[1.0, 2, 3], [2, 4, 6], [0, 1, 5]])


def adjoint(x):
    return x.swapaxes(-1, -2).conj()


def both(name, use, *arguments):
    """Return a row in which `use(module, *arguments)` serves for our linalg and for NumPy's."""
    return Row(lambda *xs: use(linalg, *xs), lambda *xs: use(np.linalg, *xs), *arguments).but(name=name)


def positive_definite(x):
    return x @ adjoint(x)


def sizes(*factors):
    return [abs(factor) for factor in factors]


def polar_factor(module, x):
    u, values, vh = module.svd(x, False)
    return u @ vh, values, abs(u)


def reflections(x, tau):
    q, vectors = np.eye(len(x)), np.tril(x, -1) + np.eye(*x.shape)
    for scale, vector in zip(tau, vectors.T):
        q = q @ (np.eye(len(x)) - scale * np.outer(vector, vector))
    return q


def einsum(equation, *operands):
    return Row(paddle.einsum, np.einsum, equation, *operands).but(name=f"einsum {equation}")


test_products = table(
    Row(paddle.matmul, np.matmul, floats(2, 1, 3, 4), floats(3, 4, 2)),
    Row(paddle.matmul, lambda x, y, _: x.T @ y, WIDE, VECTOR, True),
    Row(paddle.matmul, np.matmul, ints(3, 4), ints(4, 3)),
    Row(paddle.dot, np.dot, VECTOR, VECTOR),
    Row(paddle.addmm, lambda base, x, y, beta, alpha: beta * base + alpha * x @ y, VECTOR, WIDE, TALL, 0.5, 2.0),
    Row(paddle.baddbmm, lambda base, x, y: base + x @ y, SQUARE, SQUARE, SQUARE),
    Row(paddle.inner, np.inner, TALL, SQUARE),
    Row(paddle.outer, np.outer, VECTOR, floats(2, 2)),
    Row(paddle.vecdot, lambda x, y: (x.conj() * y).sum(-1), COMPLEX, complexes(3)),
    Row(paddle.tensordot, np.tensordot, floats(2, 3, 4), floats(4, 5, 2), [[2, 0], [0, 2]]),
    Row(paddle.kron, np.kron, floats(2, 3), floats(2)),
    Row(paddle.cross, np.cross, TALL, VECTOR),
    Row(linalg.multi_dot, np.linalg.multi_dot, [VECTOR, WIDE, TALL, WIDE]),
    einsum("bhid,bhjd->bhij", floats(2, 2, 3, 4), floats(2, 2, 5, 4)),
    einsum("...ii->...i", SQUARE),
    einsum("ij,k...j,il", TALL, SQUARE, floats(4, 2)),
    einsum("i,j->ji", VECTOR, floats(2)),
    einsum("ij,ij->", floats(1, 3), TALL),
    batched=True,
)

test_systems = table(
    Row(linalg.inv, np.linalg.inv, COMPLEX),
    Row(linalg.solve, np.linalg.solve, SQUARE, floats(3, 2)),
    Row(linalg.solve, lambda x, y, _: y @ np.linalg.inv(x), COMPLEX, TALL, False).but(batched=False),
    Row(linalg.triangular_solve, lambda x, y, *_: np.linalg.solve(np.tril(x).swapaxes(1, 2), y), SQUARE, WIDE, 0, 1),
    Row(linalg.cholesky_solve, lambda y, x: np.linalg.solve(positive_definite(np.tril(x)), y), WIDE, SQUARE),
    Row(linalg.cholesky_inverse, lambda x, _: np.linalg.inv(adjoint(np.triu(x)) @ np.triu(x)), SQUARE, True),
    Row(lambda x, b: linalg.lu_solve(b, *linalg.lu(x), "T"), lambda x, b: np.linalg.solve(x.T, b), floats(3, 3), WIDE),
    Row(linalg.pinv, np.linalg.pinv, TALL),
    Row(linalg.pinv, np.linalg.pinv, complexes(2, 3)),
    Row(linalg.lstsq, lambda x, y, driver: np.linalg.lstsq(x, y, None), TALL, floats(4, 2), driver="gelsd"),
    Row(linalg.matrix_power, np.linalg.matrix_power, SQUARE, -3),
    Row(linalg.matrix_exp, scipy.linalg.expm, floats(3, 3)),
    batched=True,
)

test_factors = table(
    both("cholesky", lambda module, x: module.cholesky(positive_definite(x)), COMPLEX),
    Row(linalg.cholesky, lambda x, _: scipy.linalg.cholesky(x), fixed([[4.0, 1], [0, 3]]), True),
    both("qr", lambda module, x: sizes(*module.qr(x)), complexes(4, 3)),
    both("wide qr", lambda module, x: sizes(*module.qr(x)), WIDE),
    both("svd", polar_factor, TALL),
    both("complex svd", polar_factor, complexes(2, 3)),
    both("eigh", lambda module, x: sizes(*module.eigh(x + adjoint(x))), COMPLEX),
    both("eig", lambda module, x: sizes(*module.eig(x)), COMPLEX),
    Row(linalg.svdvals, scipy.linalg.svdvals, WIDE),
    *[Row(lambda x: linalg.lu_unpack(*linalg.lu(x)), scipy.linalg.lu, x) for x in (TALL, WIDE)],
    Row(linalg.householder_product, lambda x, tau: reflections(x, tau)[:, :3], TALL, floats(2)).but(batched=False),
    Row(linalg.ormqr, lambda x, tau, y, *_: y @ reflections(x, tau).T, TALL, VECTOR, WIDE, False, True).but(
        batched=False
    ),
    Row(lambda x: linalg.svd_lowrank(x)[1], scipy.linalg.svdvals, TALL),
    batched=True,
)

test_measures = table(
    *[Row(linalg.vector_norm, np.linalg.norm, TALL, p, 1) for p in (2, 1, 3, np.inf)],
    *[Row(linalg.norm, np.linalg.norm, SQUARE, p, (2, 1), True) for p in ("fro", "nuc", -1, 2)],
    Row(linalg.det, np.linalg.det, COMPLEX),
    Row(linalg.det, np.linalg.det, SINGULAR).but(tolerance=1e-2),
    Row(linalg.slogdet, lambda x: np.stack(np.linalg.slogdet(x)), COMPLEX),
    Row(linalg.cond, np.linalg.cond, SQUARE),
    Row(linalg.matrix_rank, np.linalg.matrix_rank, SINGULAR),
    Row(linalg.matrix_rank, lambda x, atol: np.int64(2), SINGULAR, atol=0.0),
    Row(linalg.cov, np.cov, WIDE, fweights=ints(4, low=1), aweights=fixed(positives(4))),
    Row(linalg.corrcoef, np.corrcoef, TALL, rowvar=False),
    batched=True,
)
