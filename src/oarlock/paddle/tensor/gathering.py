"""Functions that read or write elements chosen by indices or masks."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import elementwise, indexing
from oarlock.ops import shape as shape_ops
from oarlock.paddle.tensor._api import public


@public()
def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    """Return the coordinates of the elements that are not zero: one row each, or one tensor for each axis."""
    found = indexing.nonzero(x)
    return tuple(shape_ops.unbind(found, axis=1)) if as_tuple else found


@public()
def where(condition: Tensor, x: Any = None, y: Any = None) -> Any:
    """Take `x` where `condition` holds and `y` elsewhere. With neither, return the coordinates where it holds."""
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither.")
    return elementwise.choose(condition, x, y)


@public()
def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    """Return `x` with `value` wherever `mask` holds."""
    return elementwise.masked_fill(x, mask, value)


@public()
def gather(x: Tensor, index: Tensor, axis: Any = None) -> Tensor:
    """Return the slices of `x` along `axis` at the positions in `index`."""
    return indexing.gather(x, index, axis=0 if axis is None else axis)


@public()
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    """Return the elements or slices of `x` at the coordinates on the last axis of `index`."""
    return indexing.gather_nd(x, index)


@public("take_along_axis take_along_dim")
def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """Return, for each position of `indices`, the element of `arr` that it names along `axis`."""
    return indexing.take_along_axis(arr, indices, axis=axis, broadcast=broadcast)
