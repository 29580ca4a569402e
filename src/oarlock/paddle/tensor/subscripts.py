"""`x[key]` and `x[key] = value`. Integers and slices are applied first and give a view; index tensors follow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock.core import direct, mutation
from oarlock.core.operator import Link
from oarlock.core.state import state, using
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ir.dims import Dim
from oarlock.ops import elementwise, indexing
from oarlock.ops import shape as shape_ops
from oarlock.ops.indexing import WHOLE, Key
from oarlock.paddle import _release
from oarlock.paddle.tensor._api import SCALARS_ARE_1D, at_least_1d
from oarlock.paddle.tensor.construction import tensor_of

_IS_FLUID = _release.current().version.startswith("1")


def _basic_key(key: Any) -> Key | None:
    """Return the key as an attribute, or None if it needs a closer look."""
    items: list[Any] = []
    for item in key if key.__class__ is tuple else (key,):
        kind = item.__class__
        if kind is slice:
            items.append((item.start, item.stop, item.step))
        elif kind is int or item is None:
            items.append(item)
        elif item is Ellipsis and "..." not in items:
            items.append("...")
        else:
            return None
    return tuple(items)


def _as_index(item: Any) -> Any:
    """Return one part of a key as an integer, a slice, None, an ellipsis or a tensor."""
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        is_empty = isinstance(item, list | tuple | range) and not item
        item = tensor_of(item, dtypes.int64 if is_empty else None)
    if isinstance(item, Tensor):
        if item.dtype.is_inexact:
            raise IndexError(f"an index tensor must hold integers or bools, not {item.dtype.name}.")
        is_number = _IS_FLUID and item._shape == (1,) and not _is_mask(item)
        return shape_ops.reshape(item, shape=()) if is_number else item
    if item is None or item is Ellipsis or isinstance(item, slice | Dim):
        return item
    if not hasattr(item, "__index__"):
        raise IndexError(f"{item!r} is not an index. Use integers, slices, None, ..., lists or tensors.")
    return item.__index__()


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype is dtypes.bool_


def _parse(x: Tensor, key: Any) -> tuple[Key, dict[int, Tensor]]:
    """Return the basic part of a key, and the index tensors by the axis of that part's result where each starts."""
    items = [_as_index(item) for item in (key if isinstance(key, tuple) else (key,))]
    widths = [item.ndim if _is_mask(item) else int(item is not None and item is not Ellipsis) for item in items]
    if sum(widths) > x.ndim:
        raise IndexError(f"there are {sum(widths)} indices for a tensor of shape {x.shape}.")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index can have only one ellipsis.")
    basic: list[Any] = []
    found, axis = {}, 0
    for item, width in zip(items, widths):
        if isinstance(item, Tensor) and (item.ndim or _is_mask(item)):
            found[axis] = item if item.ndim else shape_ops.unsqueeze(item, axis=0)
            parts: list[Any] = [WHOLE] * width or [None]
        elif item is Ellipsis:
            parts = [WHOLE] * (x.ndim - sum(widths))
        else:
            parts = [(item.start, item.stop, item.step) if isinstance(item, slice) else item]
        basic += parts
        axis += sum(part is None or isinstance(part, tuple) for part in parts)
    return tuple(basic), found


def positions(x: Tensor, found: dict[int, Tensor]) -> tuple[list[Tensor], tuple[int, ...]]:
    """Return integer index tensors and the axes of `x` that they index, given ones that may be masks."""
    indices: list[Tensor] = []
    axes: list[int] = []
    for axis, index in found.items():
        if _is_mask(index):
            _check_mask(x, index, axis)
        parts = shape_ops.unbind(indexing.nonzero(index), axis=1) if _is_mask(index) else [index]
        indices += parts
        axes += range(axis, axis + len(parts))
    return indices, tuple(axes)


def _check_mask(x: Tensor, mask: Tensor, axis: int) -> None:
    if mask._shape != x._shape[axis : axis + mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit the shape {x.shape} at axis {axis}.")


def _cut(x: Tensor, basic: Key) -> Tensor:
    whole = all(isinstance(item, tuple) and all(part is None for part in item) for item in basic)
    return x if whole else indexing.getitem(x, key=basic)


def getitem(x: Tensor, key: Any) -> Tensor:
    basic = _basic_key(key)
    if basic is None:
        basic, found = _parse(x, key)
        if found:
            x = _cut(x, basic)
            indices, axes = positions(x, found)
            return indexing.index(x, *indices, axes=axes)
    elif (view := direct.read(x, key)) is not None:
        mutation.alias(view, Link(x, indexing.getitem, {"key": basic}, state.grad_enabled and x.dtype.is_inexact))
        return view
    return indexing.getitem(x, key=basic)


def setitem(x: Tensor, key: Any, value: Any) -> None:
    if not isinstance(value, Tensor | int | float | complex):
        value = tensor_of(value, x.dtype)
    if state.grad_enabled and _sets_constants_in_a_leaf(x, value):
        with using(grad_enabled=False):
            return setitem(x, key, value)
    basic = _basic_key(key)
    if basic is None:
        basic, found = _parse(x, key)
        if found:
            mutation.update(x, _with_chosen_set, basic, found, value)
            return
    elif direct.write(x, key, value):
        return
    mutation.update(x, indexing.setitem, value, key=basic)


def _sets_constants_in_a_leaf(x: Tensor, value: Any) -> bool:
    """Paddle allows `weight[0][:] = 0`, through a view, and fluid allowed `weight[0] = 0` too."""
    leaf = mutation.trainable_leaf_under(x)
    return leaf is not None and (leaf is not x or _IS_FLUID) and getattr(value, "stop_gradient", True)


def _with_chosen_set(x: Tensor, basic: Key, found: dict[int, Tensor], value: Any) -> Tensor:
    part = _cut(x, basic)
    (axis, mask), *others = found.items()
    if not others and _is_mask(mask) and (not isinstance(value, Tensor) or not value.ndim):
        # Filling under a mask needs no positions, so nothing has to be read.
        _check_mask(part, mask, axis)
        mask = shape_ops.unsqueeze(mask, axis=(-1,) * (part.ndim - axis - mask.ndim))
        written = elementwise.masked_fill(part, mask, value)
    else:
        indices, axes = positions(part, found)
        written = indexing.index_put(part, value, *indices, axes=axes, combine="set")
    return written if part is x else indexing.setitem(x, written, key=basic)


def _iterate(x: Tensor) -> Iterator[Tensor]:
    return (x[at] for at in range(len(x)))


Tensor.__getitem__ = at_least_1d(getitem) if SCALARS_ARE_1D else getitem  # type: ignore[method-assign, assignment]
Tensor.__setitem__ = setitem  # type: ignore[method-assign, assignment]
Tensor.__iter__ = _iterate  # type: ignore[method-assign, assignment]
Tensor.__contains__ = lambda x, value: bool((x == value).any())  # type: ignore[operator]
