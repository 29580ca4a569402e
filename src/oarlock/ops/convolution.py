"""Convolutions and their transposes, in one, two and three dimensions."""

from __future__ import annotations

import functools
import math
from typing import Any

from oarlock.core.operator import Operator
from oarlock.ir import prims
from oarlock.ir.dims import Dim
from oarlock.ir.value import Value
from oarlock.ops.checks import require_floats
from oarlock.ops.spatial import per_axis, per_channel, resolve_padding, to_channels_first, to_format

# The stride, padding, dilation, number of groups and data format as the user spelled them.
Geometry = tuple[Any, Any, Any, int, str]
# Planning a transposed convolution takes time in proportion to its strides, so absurd ones are refused first.
_MOST_PIXELS = 1 << 36


def _prepare(x: Value, weight: Value, geometry: Geometry, rank: int) -> tuple[Value, prims.Window, list[Any]]:
    stride, padding, dilation, groups, data_format = geometry
    x = to_channels_first(x, data_format, rank)
    require_floats(x)
    if weight.ndim != x.ndim:
        raise ValueError(f"the weight must have {x.ndim} dimensions, but its shape is {list(weight.shape)}.")
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    if isinstance(padding, str) and padding.upper() == "SAME":
        dilation = (1,) * rank  # Paddle drops the dilation, and trained weights depend on that.
    spans = [step * (taps - 1) + 1 for step, taps in zip(dilation, weight.shape[2:])]
    widths = resolve_padding(padding, x.shape[2:], tuple(spans), stride, data_format)
    return x, prims.Window(stride, widths, dilation, 1 if groups is None else groups), spans


def _with_channels(x: Value, count: Any) -> Value:
    """An unknown size is taken to match any but 1, since that would broadcast. Here one channel is meant."""
    return x.narrow(1, 0, 1) if isinstance(x.shape[1], Dim) and count == 1 else x


def _finish(y: Value, bias: Value | None, geometry: Geometry) -> Value:
    return to_format(y if bias is None else y + per_channel(bias, y), geometry[-1])


def _conv(rank: int, x: Value, weight: Value, bias: Value | None, *, geometry: Geometry) -> Value:
    x, window, _ = _prepare(x, weight, geometry, rank)
    return _finish(prims.conv(_with_channels(x, weight.shape[1] * window.groups), weight, window), bias, geometry)


def _conv_transpose(
    rank: int, x: Value, weight: Value, bias: Value | None, *, geometry: Geometry, output_padding: Any, output_size: Any
) -> Value:
    x, window, spans = _prepare(x, weight, geometry, rank)
    x = _with_channels(x, weight.shape[0])
    if x.shape[1] != weight.shape[0] or window.groups < 1 or x.shape[1] % window.groups:
        raise ValueError(
            f"x has {x.shape[1]} channels, which does not fit a weight of shape {list(weight.shape)} "
            f"in {window.groups} group(s)."
        )
    if 0 in weight.shape[2:]:
        raise ValueError(f"filter sizes must be at least 1, but the weight has shape {list(weight.shape)}.")
    least = [
        (size - 1) * stride + span - before - after
        for size, stride, span, (before, after) in zip(x.shape[2:], window.stride, spans, window.padding)
    ]
    extra = per_axis(output_padding, rank, "output padding", 0)
    if output_size is None:
        sizes = tuple(size + more for size, more in zip(least, extra))
    elif any(extra):
        raise ValueError("give output_size or output_padding, not both.")
    else:
        sizes = per_axis(output_size, rank, "output size")
    if any(size < 1 or not 0 <= size - low < step for size, low, step in zip(sizes, least, window.stride)):
        raise ValueError(
            f"the output size {list(sizes)} must be positive, and from {least} to less than a stride more."
        )
    if math.prod(size for size in sizes if isinstance(size, int)) > _MOST_PIXELS:
        raise ValueError(f"the output size {list(sizes)} is too large for any memory. Check the stride.")
    return _finish(prims.conv_input_grad(x, weight, sizes, window), bias, geometry)


conv1d, conv2d, conv3d = (Operator(functools.partial(_conv, rank), name=f"conv{rank}d") for rank in (1, 2, 3))
conv1d_transpose, conv2d_transpose, conv3d_transpose = (
    Operator(functools.partial(_conv_transpose, rank), name=f"conv{rank}d_transpose") for rank in (1, 2, 3)
)
