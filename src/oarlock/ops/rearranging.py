"""Operators that move the elements of images between channels, pixels and frames."""

from __future__ import annotations

from typing import Any

from oarlock.core.operator import operator
from oarlock.ir import layout, prims
from oarlock.ir.value import Value
from oarlock.ops.spatial import is_channels_last, to_channels_first, to_format


def _regrouped(x: Value, split: layout.Shape, order: layout.Order, shape: layout.Shape, merged: layout.Order) -> Value:
    """View `x` as `split`, permute it and view that as `shape`. `merged` is the layout that ends up channels-last."""
    return x.reshape(split).permute(order).copy(merged if x.strides[1] == 1 else None).reshape(shape)


@operator
def pixel_shuffle(x: Value, *, factor: int, data_format: str) -> Value:
    x = to_channels_first(x, data_format, 2)
    batch, channels, height, width = x.shape
    if factor < 1 or channels % factor**2:
        raise ValueError(f"{channels} channels cannot be dealt out to {factor} by {factor} pixels.")
    channels //= factor**2
    split, shape = (batch, channels, factor, factor, height, width), (batch, channels, height * factor, width * factor)
    return to_format(_regrouped(x, split, (0, 1, 4, 2, 5, 3), shape, (0, 2, 3, 4, 5, 1)), data_format)


@operator
def pixel_unshuffle(x: Value, *, factor: int, data_format: str) -> Value:
    x = to_channels_first(x, data_format, 2)
    batch, channels, height, width = x.shape
    if factor < 1 or height % factor or width % factor:
        raise ValueError(f"an image of {height} by {width} cannot be cut into blocks of {factor} by {factor}.")
    height, width = height // factor, width // factor
    split, shape = (batch, channels, height, factor, width, factor), (batch, channels * factor**2, height, width)
    return to_format(_regrouped(x, split, (0, 1, 3, 5, 2, 4), shape, (0, 4, 5, 1, 2, 3)), data_format)


@operator
def channel_shuffle(x: Value, *, groups: int, data_format: str) -> Value:
    x = to_channels_first(x, data_format, 2)
    batch, channels, *sizes = x.shape
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels cannot be divided into {groups} groups.")
    split = (batch, groups, channels // groups, *sizes)
    return to_format(_regrouped(x, split, (0, 2, 1, 3, 4), x.shape, (0, 3, 4, 1, 2)), data_format)


def _shift_frames(x: Value, direction: int, frames: int, ratio: float, data_format: str) -> Value:
    x = to_channels_first(x, data_format, 2)
    if frames < 1 or x.shape[0] % frames or not 0 <= ratio <= 0.5:
        raise ValueError(f"{x.shape[0]} images are not clips of {frames} frames, or {ratio} is not from 0 to 0.5.")
    channels = x.shape[1]
    first, second = int(channels * ratio), int(channels * 2 * ratio)
    clips = x.reshape((x.shape[0] // frames, frames, *x.shape[1:]))
    pieces = []
    for start, end, delay in ((0, first, direction), (first, second, -direction), (second, channels, 0)):
        moved = clips.narrow(2, start, end - start).narrow(1, max(-delay, 0), frames - abs(delay))
        gap = prims.full((clips.shape[0], abs(delay), *moved.shape[2:]), 0, x.dtype)
        for piece, frame in ((moved, max(delay, 0)), (gap, 0 if delay > 0 else frames - 1)):
            pieces.append((piece, ((0, 1), (frame, 1), (start, 1), (0, 1), (0, 1))))
    order = (0, 1, 3, 4, 2) if x.strides[1] == 1 or is_channels_last(data_format) else None
    return to_format(prims.assemble(clips.shape, pieces, order).reshape(x.shape), data_format)


@operator
def temporal_shift(x: Value, *, frames: int, ratio: float, data_format: str) -> Value:
    return _shift_frames(x, 1, frames, ratio, data_format)


@temporal_shift.gradient
def _(dy: Value, y: Value, x: Value, **attrs: Any) -> Value:
    return _shift_frames(dy, -1, **attrs)
