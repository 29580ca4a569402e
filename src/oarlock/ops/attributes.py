"""Reads attributes that Paddle lets callers spell in several ways. A Tensor has become numbers by now."""

from __future__ import annotations

from typing import Any

from oarlock.ir import layout
from oarlock.ir.dims import Symbolic


def single(attr: Any) -> Any:
    """Return the one number in `attr`, which may have come from a tensor of shape [1]."""
    return single(attr[0]) if isinstance(attr, tuple) and len(attr) == 1 else attr


def integer(attr: Any) -> Any:
    attr = single(attr)
    if isinstance(attr, Symbolic):
        return attr
    if isinstance(attr, int) or (isinstance(attr, float) and attr.is_integer()):
        return int(attr)
    raise TypeError(f"expected an integer, not {attr!r}.")


def integers(attr: Any) -> tuple[Any, ...]:
    """Return a list of integers, or a lone one, as a tuple."""
    return tuple(map(integer, attr)) if isinstance(attr, tuple | list) else (integer(attr),)


def sizes(attr: Any) -> layout.Shape:
    shape = integers(attr)
    if any(size < 0 for size in shape):
        raise ValueError(f"sizes cannot be negative, but the shape is {list(shape)}.")
    return shape


def one_axis(attr: Any, rank: int) -> int:
    return layout.normalize_axis(integer(attr), rank)


def reduced_axes(attr: Any, rank: int) -> tuple[int, ...]:
    """Return the sorted axes of a reduction. None and an empty list both name them all."""
    return layout.normalize_axes(None if attr is None or attr == () else integers(attr), rank)
