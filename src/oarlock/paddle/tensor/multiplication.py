"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import products
from oarlock.ops.einsum import einsum as einstein_sum
from oarlock.paddle.tensor._api import public, tensors


@public(scalar=True)
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """Multiply the matrices on the last two axes, broadcasting the others. A vector counts as a row or a column."""
    if transpose_x or transpose_y:
        return products.matmul(x, y, transpose_x=bool(transpose_x), transpose_y=bool(transpose_y))
    return products.matmul(x, y)


@public()
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return the matrix product."""
    return matmul(input, mat2)


@public()
def bmm(x: Tensor, y: Tensor) -> Tensor:
    """Multiply two batches of matrices."""
    if x.ndim != 3 or y.ndim != 3 or x._shape[0] != y._shape[0]:
        raise ValueError(f"bmm: x {x.shape} and y {y.shape} must have 3 dimensions and the same first size.")
    return products.matmul(x, y)


@public(scalar=True)
def dot(x: Tensor, y: Tensor) -> Tensor:
    """Return the inner product of two vectors, or of each pair of rows."""
    return products.dot(x, y)


@public()
def mv(x: Tensor, vec: Tensor) -> Tensor:
    """Multiply a matrix by a vector."""
    if (x.ndim, vec.ndim) != (2, 1):
        raise ValueError(f"mv: expected a matrix and a vector, but the shapes are {x.shape} and {vec.shape}.")
    return products.matmul(x, vec)


def _unless_one(factor: Any) -> Any:
    return None if isinstance(factor, int | float) and factor == 1 else factor


@public()
def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """Return `beta * input + alpha * x @ y` for matrices."""
    return products.addmm(input, x, y, _unless_one(beta), _unless_one(alpha), rank=2)


@public()
def baddbmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """Return `beta * input + alpha * x @ y` for batches of matrices."""
    return products.addmm(input, x, y, _unless_one(beta), _unless_one(alpha), rank=3)


@public(scalar=True)
def inner(x: Tensor, y: Tensor) -> Tensor:
    """Contract the last axis of `x` with the last axis of `y`."""
    return products.tensordot(x, y, axes=((-1,), (-1,))) if x.ndim and y.ndim else x * y


@public("outer ger")
def outer(x: Tensor, y: Tensor) -> Tensor:
    """Return the matrix of the products of each element of `x` with each of `y`."""
    return x.flatten().unsqueeze(1) * y.flatten()


@public(scalar=True)
def vecdot(x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
    """Return the inner products along `axis`, conjugating `x`."""
    return ((x.conj() if x.dtype.is_complex else x) * y).sum(axis)


@public(scalar=True)
def tensordot(x: Tensor, y: Tensor, axes: Any = 2) -> Tensor:
    """Contract the last `axes` axes of `x` with the first of `y`, or the axes in a list for each."""
    return products.tensordot(x, y, axes=axes)


@public()
def kron(x: Tensor, y: Tensor) -> Tensor:
    """Return the Kronecker product."""
    return products.kron(x, y)


@public()
def cross(x: Tensor, y: Tensor, axis: int | None = None) -> Tensor:
    """Return the cross product along `axis`, or along the first axis of size 3."""
    return products.cross(x, y, axis=None if axis == 9 else axis)  # Paddle spells its default 9.


@public(method=False, scalar=True)
def einsum(equation: str, *operands: Any) -> Tensor:
    """Multiply and sum as `equation` says, in Einstein's notation: "ij,jk->ik" is the matrix product."""
    if not isinstance(equation, str):
        raise TypeError(f"einsum: the equation must be a string, not {type(equation).__name__}.")
    given = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    return einstein_sum(*tensors("einsum", given), equation=equation)
