"""The few operators that autograd and mutation themselves need."""

from __future__ import annotations

from oarlock.core.operator import operator
from oarlock.ir import layout, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.value import Value


@operator
def add(x: Value, y: Value) -> Value:
    return x + y


@operator(narrow=False)
def cast(x: Value, *, dtype: DType) -> Value:
    return x.astype(dtype)


@operator(view=True)
def detach(x: Value) -> Value:
    return x.detach()


@operator(narrow=False)
def full(fill: Value, *, shape: layout.Shape, dtype: DType, order: layout.Order | None = None) -> Value:
    if not all(size >= 0 and not isinstance(size, float) for size in shape):
        raise ValueError(f"sizes must be integers that are not negative, but the shape is {list(shape)}.")
    return prims.full(shape, fill.reshape(()), dtype).copy(order)


@operator(narrow=False)
def full_like(x: Value, fill: Value, *, dtype: DType | None = None) -> Value:
    """Return a tensor with the shape and memory layout of `x`."""
    return prims.full(x.shape, fill.reshape(()), dtype or x.dtype).copy(x.order_to_keep).detach()


@operator(narrow=False)
def lay_out(x: Value, *, order: layout.Order, dtype: DType | None = None) -> Value:
    """Return the same elements, stored with their axes in `order`."""
    x = x.astype(dtype or x.dtype)
    return x if x.strides == layout.dense_strides(x.shape, order) else x.copy(order)
