"""Functions that read diagonals, and that build matrices around them."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core import mutation
from oarlock.core.operator import freeze
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir.dtypes import as_dtype
from oarlock.ops import diagonals as ops
from oarlock.ops import shape as shape_ops
from oarlock.ops.attributes import integer, sizes
from oarlock.paddle.tensor._api import public, tensors
from oarlock.paddle.tensor.construction import arange, zeros


@public()
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return a view of a diagonal of two axes, as the last axis. A positive `offset` is above the main one."""
    return ops.diagonal(x, offset=offset, axes=(axis1, axis2))


@public(scalar=True)
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return the sum of a diagonal."""
    return diagonal(x, offset, axis1, axis2).sum(-1, x.dtype if x.dtype.is_integer else None)


@public()
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return zeros with the last axis of `input` on a diagonal of the axes `dim1` and `dim2`."""
    return ops.diag_embed(input, 0, offset=offset, axes=(dim1, dim2))


@public()
def diag(x: Tensor, offset: int = 0, padding_value: float = 0) -> Tensor:
    """Return a matrix's diagonal, or the matrix with a vector on its diagonal and `padding_value` elsewhere."""
    if x.ndim > 2:
        raise ValueError(f"diag: x must be a vector or a matrix, but has shape {x.shape}.")
    if x.ndim == 2:
        return diagonal(x, offset).clone()
    return ops.diag_embed(x.flatten(), padding_value, offset=offset, axes=(0, 1))


@public()
def diagflat(x: Tensor, offset: int = 0) -> Tensor:
    """Return the matrix with the elements of `x` on a diagonal."""
    return diag(x.flatten(), offset)


@public()
def diagonal_scatter(x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return `x` with `y` in the place of a diagonal."""
    return ops.diagonal_scatter(x, y, offset=offset, axes=(axis1, axis2))


@public(top=False)
def fill_diagonal_tensor(x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return `x` with `y` in the place of a diagonal."""
    return diagonal_scatter(x, y, offset, dim1, dim2)


@public(top=False)
def fill_diagonal_(x: Tensor, value: float, offset: int = 0, wrap: bool = False) -> Tensor:
    """Set a diagonal to `value`. With `wrap` it starts again further down a tall matrix."""
    return mutation.update(x, ops.fill_diagonal, value, offset=offset, wrap=wrap)


@public()
def block_diag(inputs: Any) -> Tensor:
    """Return the matrix with the given ones along its diagonal, taking vectors as rows."""
    blocks = [block.atleast_2d() for block in tensors("block_diag", inputs)]
    if any(block.ndim > 2 for block in blocks):
        raise ValueError("block_diag: a block has more than 2 dimensions.")
    rows = [
        [
            block if at == row else zeros([block._shape[0], other._shape[1]], block.dtype)
            for at, other in enumerate(blocks)
        ]
        for row, block in enumerate(blocks)
    ]
    return shape_ops.concat(*[shape_ops.concat(*row, axis=1) for row in rows], axis=0)


@public()
def vander(x: Tensor, n: int | None = None, increasing: bool = False) -> Tensor:
    """Return the first `n` powers of a vector as columns."""
    if x.ndim != 1 or (n is not None and n < 0):
        raise ValueError(f"vander: cannot make {n} columns from a tensor of shape {x.shape}.")
    powers = arange(x._shape[0] if n is None else n).astype(x.dtype)
    return x.unsqueeze(1) ** (powers if increasing else powers.flip(0))


def _triangle_indices(find: Any, row: int, col: int | None, offset: int, dtype: Any) -> Tensor:
    rows, columns = sizes(freeze((row, row if col is None else col)))
    return from_numpy(np.stack(find(rows, integer(freeze(offset)), columns)), as_dtype(dtype))


@public(method=False)
def tril_indices(row: int, col: int | None = None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    """Return the rows and the columns of a matrix's elements on and below a diagonal."""
    return _triangle_indices(np.tril_indices, row, col, offset, dtype)


@public(method=False)
def triu_indices(row: int, col: int | None = None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    """Return the rows and the columns of a matrix's elements on and above a diagonal."""
    return _triangle_indices(np.triu_indices, row, col, offset, dtype)
