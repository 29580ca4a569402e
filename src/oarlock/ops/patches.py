"""Cutting images into patches, and adding patches back up. Each is the other's gradient, so neither scatters."""

from __future__ import annotations

from typing import Any

from oarlock.core.operator import operator
from oarlock.ir import dims, layout, prims
from oarlock.ir.value import Value
from oarlock.ops.spatial import per_axis, take, to_channels_first

# The kernel sizes, strides, paddings and dilations as the user spelled them.
Patches = tuple[Any, Any, Any, Any]


def _geometry(sizes: layout.Shape, patches: Patches) -> tuple[prims.Window, layout.Shape]:
    """Return the window, and the shape [*taps, *windows]."""
    kernel, stride, padding, dilation = patches
    kernel = per_axis(kernel, 2, "kernel size")
    padding = padding * 2 if isinstance(padding, tuple) and len(padding) == 2 else padding
    top, left, bottom, right = per_axis(padding, 4, "padding", 0)
    window = prims.Window(
        per_axis(stride, 2, "stride"), ((top, bottom), (left, right)), per_axis(dilation, 2, "dilation")
    )
    return window, (*kernel, *window.output_sizes(sizes, kernel))


@operator(name="unfold_patches")
def unfold(x: Value, *, patches: Patches) -> Value:
    x = to_channels_first(x, "NCHW", 2)
    window, (rows, columns, down, across) = _geometry(x.shape[2:], patches)
    padded = prims.pad(x.copy(), ((0, 0), (0, 0), *window.padding)).unsqueeze(2, 3)
    # Columns are cut as slices and only whole rows are gathered, so that neighbouring elements load together.
    row = prims.iota(rows, 0, 4) * window.dilation[0] + prims.iota(down, 2, 4) * window.stride[0]
    pieces = []
    for column in range(columns):
        strip = padded.narrow(5, column * window.dilation[1], across, window.stride[1])
        pieces.append((take(strip, 4, row), tuple((column if axis == 3 else 0, 1) for axis in range(6))))
    taps = prims.assemble((*x.shape[:2], rows, columns, down, across), pieces)
    return taps.reshape((x.shape[0], x.shape[1] * rows * columns, down * across))


def _overlapped(x: Value, axis: int, size: Any, window: prims.Window, at: int) -> Value:
    """Replace the taps at `axis` and the windows after them by `size` pixels, each the sum of the taps on it."""
    taps, windows = x.shape[axis : axis + 2]
    stride, dilation, rank = window.stride[at], window.dilation[at], x.ndim - axis
    pixel = prims.iota(size, 1, rank) + window.padding[at][0]
    if dilation == 1:
        tap = pixel % stride + prims.iota(dims.ceil_div(taps, stride), 0, rank) * stride
    else:
        tap = prims.iota(taps, 0, rank)
    corner = pixel - tap * dilation
    lies_here = (tap < taps) & (corner >= 0) & (corner < windows * stride) & (corner % stride).eq(0)
    source = x.moveaxis(axis, 0).moveaxis(axis + 1, 1).unsqueeze(axis + 2, axis + 3)
    return prims.where(lies_here, prims.gather(source, tap, corner // stride), 0).sum(axis)


@operator(name="fold_patches")
def fold(x: Value, *, sizes: Any, patches: Patches) -> Value:
    height, width = sizes = per_axis(sizes, 2, "output size")
    window, (rows, columns, down, across) = _geometry(sizes, patches)
    if x.ndim != 3 or x.shape[1] % (rows * columns) or x.shape[2] != down * across:
        raise ValueError(f"x must have the shape [N, C * {rows * columns}, {down * across}], not {list(x.shape)}.")
    taps = x.reshape((x.shape[0], x.shape[1] // (rows * columns), rows, columns, down, across))
    strips = _overlapped(taps.moveaxis(3, 2), 3, height, window, 0)
    return _overlapped(strips.moveaxis(2, 3), 3, width, window, 1).astype(x.dtype)


@unfold.gradient
def _(dy: Value, y: Value, x: Value, *, patches: Patches) -> Value:
    return fold(dy, sizes=x.shape[2:], patches=patches)


@fold.gradient
def _(dy: Value, y: Value, x: Value, *, sizes: Any, patches: Patches) -> Value:
    return unfold(dy, patches=patches)
