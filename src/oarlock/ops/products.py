"""Matrix products."""

from __future__ import annotations

from oarlock.core.operator import operator
from oarlock.ir import prims
from oarlock.ir.value import Value


@operator
def matmul(x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    if not x.ndim or not y.ndim:
        raise ValueError(f"0-D tensors have no matrix product, and the shapes are {list(x.shape)} and {list(y.shape)}.")
    a = x.unsqueeze(0) if x.ndim == 1 else x.moveaxis(-1, -2) if transpose_x else x
    b = y.unsqueeze(1) if y.ndim == 1 else y.moveaxis(-1, -2) if transpose_y else y
    return prims.matmul(a, b).squeeze(*[axis for axis, operand in ((-2, x), (-1, y)) if operand.ndim == 1])


@operator
def dot(x: Value, y: Value) -> Value:
    if x.shape != y.shape or x.ndim not in (1, 2):
        raise ValueError(f"x {list(x.shape)} and y {list(y.shape)} must have one shape, with 1 or 2 dimensions.")
    return (x * y).sum(-1)
