"""Matrix products."""

from __future__ import annotations

from typing import Any

from oarlock.core.operator import operator
from oarlock.ir import layout, prims
from oarlock.ir.dims import Dim
from oarlock.ir.value import Value
from oarlock.ops.attributes import integer, integers, one_axis


@operator
def matmul(x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    if not x.ndim or not y.ndim:
        raise ValueError(f"0-D tensors have no matrix product, and the shapes are {list(x.shape)} and {list(y.shape)}.")
    a = x.unsqueeze(0) if x.ndim == 1 else x.moveaxis(-1, -2) if transpose_x else x
    b = y.unsqueeze(1) if y.ndim == 1 else y.moveaxis(-1, -2) if transpose_y else y
    prims.require_inner_sizes(a.shape[-1], b.shape[-2], x.shape, y.shape)
    return prims.matmul(a, b).squeeze(*[axis for axis, operand in ((-2, x), (-1, y)) if operand.ndim == 1])


@operator
def dot(x: Value, y: Value) -> Value:
    if x.shape != y.shape or x.ndim not in (1, 2):
        raise ValueError(f"x {list(x.shape)} and y {list(y.shape)} must have one shape, with 1 or 2 dimensions.")
    return (x * y).sum(-1)


@operator
def addmm(base: Value, x: Value, y: Value, beta: Value | None, alpha: Value | None, *, rank: int) -> Value:
    if x.ndim != rank or y.ndim != rank or x.shape[:-2] != y.shape[:-2]:
        raise ValueError(f"x {list(x.shape)} and y {list(y.shape)} need {rank} dimensions and the same batch size.")
    product = prims.matmul(x, y)
    base = base.broadcast_to(product.shape)
    # As in BLAS, a beta of zero hides NaNs.
    base = base if beta is None else prims.where(beta.eq(0), 0, base * beta)
    return (product if alpha is None else product * alpha) + base


@operator
def tensordot(x: Value, y: Value, *, axes: Any) -> Value:
    """`axes` is a count, one list for both operands, or a list for each. A shorter list is continued by the other."""
    if isinstance(axes, tuple):
        lists = axes if axes and isinstance(axes[0], tuple) else (axes,)
        left, right = integers(lists[0]), integers(lists[min(len(lists), 2) - 1])
        left, right = left + right[len(left) :], right + left[len(right) :]
    elif 0 <= integer(axes) <= min(x.ndim, y.ndim):
        left, right = tuple(range(x.ndim - integer(axes), x.ndim)), tuple(range(integer(axes)))
    else:
        raise ValueError(f"the shapes {list(x.shape)} and {list(y.shape)} do not both have {axes} axes to contract.")
    a, b = _moved_last(x, left), _moved_last(y, right)
    own_a, own_b = x.ndim - len(left), y.ndim - len(right)
    a, b = a.unsqueeze(*range(own_a, own_a + own_b)), b.unsqueeze(*range(own_a))
    summed = range(own_a + own_b, a.ndim)
    return prims.contract(a, b, summed).squeeze(*summed) if summed else a * b


def _moved_last(x: Value, axes: tuple[int, ...]) -> Value:
    named = layout.normalize_axes(axes, x.ndim)
    return x.permute([*[axis for axis in range(x.ndim) if axis not in named], *axes])


@operator
def kron(x: Value, y: Value) -> Value:
    rank = max(x.ndim, y.ndim)
    outer, inner = ((1,) * (rank - operand.ndim) + operand.shape for operand in (x, y))
    product = x.reshape([n for size in outer for n in (size, 1)]) * y.reshape([n for size in inner for n in (1, size)])
    return product.reshape([a * b for a, b in zip(outer, inner)])


@operator
def cross(x: Value, y: Value, *, axis: Any) -> Value:
    """With no axis, take the first of size 3."""
    shape = layout.broadcast_shapes(x.shape, y.shape)
    if axis is None:
        axis = next((at for at, size in enumerate(shape) if not isinstance(size, Dim) and size == 3), 0)
    axis = one_axis(axis, len(shape))
    if not shape or shape[axis] != 3:
        raise ValueError(f"a cross product needs an axis of size 3, but the shape is {list(shape)}.")
    a, b = ([operand.broadcast_to(shape).narrow(axis, at, 1) for at in range(3)] for operand in (x, y))
    return prims.concat([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)
