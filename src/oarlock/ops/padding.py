"""Padding with a constant, or with the tensor's own elements."""

from __future__ import annotations

from typing import Any

from oarlock.core.operator import operator
from oarlock.ir import prims
from oarlock.ir.value import Value
from oarlock.ops.spatial import Padding, is_channels_last


def _source(position: Value, size: Any, mode: str) -> Value:
    """Return the element that a position before, in or after an axis repeats."""
    if mode == "reflect":
        return size - 1 - abs(size - 1 - abs(position))
    return position % size if mode == "circular" else prims.clip(position, 0, size - 1)


def _repeat_edges(x: Value, widths: Padding, mode: str) -> Value:
    padded = [axis for axis, pair in enumerate(widths) if any(pair)]
    indices = []
    for axis in padded:
        size, (before, after) = x.shape[axis], widths[axis]
        if not size or (mode == "reflect" and max(before, after) >= size):
            raise ValueError(f"axis {axis}, of size {size}, is too short to {mode} by {max(before, after)}.")
        indices.append(_source(prims.iota(before + size + after, axis, x.ndim) - before, size, mode))
    source = x.permute([*padded, *[axis for axis in range(x.ndim) if axis not in padded]])
    return prims.gather(source.unsqueeze(*[len(padded) + axis for axis in padded]), *indices) if padded else x


def _pairs(x: Value, flat: tuple[Any, ...], mode: str, data_format: str | None, from_left: bool) -> Padding:
    """Read Paddle's flat list: a pair for every axis, or pairs for the spatial axes starting from the last."""
    pairs = tuple(zip(flat[::2], flat[1::2]))
    if len(flat) % 2 or len(pairs) > x.ndim:
        raise ValueError(f"{list(flat)} is not a list of (before, after) pairs for a tensor of shape {list(x.shape)}.")
    if len(pairs) == x.ndim and mode == "constant":
        return pairs if from_left else pairs[::-1]
    last = ((0, 0),) if len(pairs) == x.ndim - 2 and data_format and is_channels_last(data_format) else ()
    return ((0, 0),) * (x.ndim - len(pairs) - len(last)) + pairs[::-1] + last


@operator
def pad(
    x: Value,
    fill: Value,
    *,
    mode: str,
    widths: Any,
    data_format: str | None = None,
    from_left: bool = True,
) -> Value:
    """Pad by `widths`: a pair for each axis, or Paddle's flat list. A negative width crops."""
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise ValueError(f"the mode must be 'constant', 'reflect', 'replicate' or 'circular', not {mode!r}.")
    if not isinstance(widths, tuple):
        raise TypeError(f"the widths must be a list of integers, not {widths!r}.")
    if not (widths and isinstance(widths[0], tuple)):
        widths = _pairs(x, widths, mode, data_format, from_left)
    if any(before + size + after < 0 for size, (before, after) in zip(x.shape, widths)):
        raise ValueError(f"the widths {list(widths)} crop more than a tensor of shape {list(x.shape)} has.")
    return prims.pad(x, widths, fill.reshape(())) if mode == "constant" else _repeat_edges(x, widths, mode)
