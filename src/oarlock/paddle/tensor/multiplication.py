"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from oarlock.core.tensor import Tensor
from oarlock.ops import products
from oarlock.paddle.tensor._api import public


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
