"""Pooling over boxes, and convolution at learnt offsets.

How many pixels a box covers depends on the data. Averages over boxes are therefore one sparse matrix, built on the
host, times the image as [pixels, channels]; their gradient is the same matrix transposed.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.core.operator import operator
from oarlock.ir import dtypes, prims
from oarlock.ir.value import Value
from oarlock.ops.boxes import check_boxes, image_of_each
from oarlock.ops.spatial import per_axis, per_channel, resolve_padding


def _owners(x: Any, boxes: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
    check_boxes(boxes)
    if not np.isfinite(boxes).all():
        raise ValueError("the boxes must be finite.")
    return image_of_each(len(boxes), counts, x.shape[0])


def _runs(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths laid end to end, return each element's run and its position within it."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (np.cumsum(lengths) - lengths)[run]


def _rounded(x: np.ndarray) -> np.ndarray:
    return np.trunc(x + np.copysign(0.5, x))


def _sampled_bins(edges: np.ndarray, bins: int, size: int, scale: float, samples: int, aligned: bool) -> Any:
    """Return `(bin, pixel, weight)` along one axis, for bins that average evenly spaced, interpolated samples."""
    low, high = (edges * scale - 0.5 * aligned).T
    step = np.repeat((high - low if aligned else np.maximum(high - low, 1)) / bins, bins).astype(np.float64)
    start = np.repeat(low, bins) + step * np.tile(np.arange(bins), len(edges))
    count = np.full(len(step), samples) if samples > 0 else np.ceil(step)
    spacing = step / np.maximum(count, 1)
    # A box far larger than the image has many samples, but only those near the image count.
    first, last = (np.nan_to_num((edge - start) / spacing).clip(0, np.maximum(count, 0)) for edge in (-3, size + 2))
    first, last = (0 * count, count) if samples > 0 else (np.floor(first), np.ceil(last))
    row, nth = _runs(np.maximum(last - first, 0).astype(np.int64))
    place = start[row] + (first[row] + nth + 0.5) * spacing[row]
    weight, place = ((place >= -1) & (place <= size)) / count[row], place.clip(0, size - 1)
    below = place.astype(np.int64)
    pixels, shares = [below, np.minimum(below + 1, size - 1)], [1 - (place - below), place - below]
    return np.tile(row, 2), np.concatenate(pixels), np.concatenate(shares) * np.tile(weight, 2)


def _covered_bins(edges: np.ndarray, bins: int, size: int, scale: float) -> Any:
    """Return `(bin, pixel, weight)` along one axis, for bins that average the pixels that they touch."""
    low, high = _rounded(edges[:, :1]) * scale, (_rounded(edges[:, 1:]) + 1) * scale
    cuts = np.arange(bins + 1, dtype=edges.dtype) * (np.maximum(high - low, 0.1) / bins) + low
    first, last = (x.clip(0, size).astype(np.int64).ravel() for x in (np.floor(cuts[:, :-1]), np.ceil(cuts[:, 1:])))
    row, nth = _runs(np.maximum(last - first, 0))
    return row, first[row] + nth, 1 / (last - first)[row]


def _averaging(
    x: np.ndarray, boxes: np.ndarray, counts: np.ndarray | None, bins: Sequence[int], scale: float, sampling: Any
) -> Any:
    """Return the matrix from pixels to bins. With no `sampling` each bin has channels, and so columns, of its own."""
    from scipy import sparse

    owners, (height, width), axes = _owners(x, boxes, counts), x.shape[2:], []
    for edges, count, size in ((boxes[:, 1::2], bins[0], height), (boxes[:, 0::2], bins[1], width)):
        along = _sampled_bins if sampling else _covered_bins
        row, pixel, weight = along(edges, count, size, scale, *sampling or ())
        axes.append(sparse.csr_array((weight, (row, pixel)), (len(boxes) * count, size)))
    box, down, across = (index.ravel() for index in np.indices((len(boxes), *bins)))
    ys, xs = axes[0][box * bins[0] + down], axes[1][box * bins[1] + across]
    lengths = np.diff(ys.indptr).astype(np.int64) * np.diff(xs.indptr)
    row, nth = _runs(lengths)
    y_at, x_at = np.divmod(nth, np.diff(xs.indptr)[row])
    y_at, x_at = y_at + ys.indptr[row], x_at + xs.indptr[row]
    column, groups = (owners[box[row]] * height + ys.indices[y_at]) * width + xs.indices[x_at], 1
    if not sampling:
        groups = bins[0] * bins[1]
        column = column * groups + row % groups
    entries = (ys.data[y_at] * xs.data[x_at]).astype(x.dtype), column, np.append(0, np.cumsum(lengths))
    return sparse.csr_array(entries, (len(box), len(x) * height * width * groups))


def _pooled_shape(x: Any, boxes: Any, bins: Sequence[int], sampling: Any) -> tuple[Any, ...]:
    groups = 1 if sampling else bins[0] * bins[1]
    if len(x.shape) != 4 or x.shape[1] % groups:
        wanted = "channels" if sampling else f"a multiple of {groups} channels"
        raise ValueError(f"x must have shape [batch, {wanted}, height, width], not {list(x.shape)}.")
    return boxes.shape[0], x.shape[1] // groups, *bins


@host_operator(infer=lambda x, boxes, _, bins, scale, sampling: (_pooled_shape(x, boxes, bins, sampling), x.dtype))
def roi_average(
    x: np.ndarray, boxes: np.ndarray, counts: np.ndarray | None, *, bins: Sequence[int], scale: float, sampling: Any
) -> np.ndarray:
    """RoIAlign, with `sampling` as `(samples, aligned)`, or position-sensitive pooling, with None."""
    count, channels, *_ = _pooled_shape(x, boxes, bins, sampling)
    matrix = _averaging(x, boxes, counts, bins, scale, sampling)
    pixels = x.reshape(len(x), channels, x.shape[1] // max(channels, 1), *x.shape[2:]).transpose(0, 3, 4, 2, 1)
    return (matrix @ pixels.reshape(matrix.shape[1], channels)).reshape(count, *bins, channels).transpose(0, 3, 1, 2)


@host_operator(infer=lambda dy, x, *_, **__: (x.shape, x.dtype))
def roi_average_grad(
    dy: np.ndarray, x: np.ndarray, boxes: np.ndarray, counts: np.ndarray | None, **attrs: Any
) -> np.ndarray:
    matrix, channels = _averaging(x, boxes, counts, **attrs), dy.shape[1]
    pixels = matrix.T @ dy.transpose(0, 2, 3, 1).reshape(matrix.shape[0], channels)
    pixels = pixels.reshape(len(x), *x.shape[2:], x.shape[1] // max(channels, 1), channels)
    return pixels.transpose(0, 4, 3, 1, 2).reshape(x.shape)


roi_average.gradient(lambda dy, y, *inputs, **attrs: roi_average_grad(dy, *inputs, **attrs))
roi_average_grad.gradient(lambda ddx, dx, dy, x, *boxes, **attrs: roi_average(ddx, *boxes, **attrs))


@host_operator(infer=lambda x, boxes, _, bins, scale: (_pooled_shape(x, boxes, bins, True), dtypes.int64))
def roi_argmax(
    x: np.ndarray, boxes: np.ndarray, counts: np.ndarray | None, *, bins: Sequence[int], scale: float
) -> np.ndarray:
    """Return the flat position in [batch, height, width] of each bin's maximum, or -1 where the bin is empty."""
    found = np.full(_pooled_shape(x, boxes, bins, True), -1, np.int64)
    images, (_, channels, height, width) = x.transpose(0, 2, 3, 1), x.shape

    def spans(edges: np.ndarray, count: int, size: int) -> list[tuple[int, int, int]]:
        low, high = edges
        cuts = np.arange(count + 1, dtype=x.dtype) * x.dtype.type(max(high - low + 1, 1) / count)
        first, last = ((edge + low).clip(0, size).astype(int) for edge in (np.floor(cuts[:-1]), np.ceil(cuts[1:])))
        return [span for span in zip(range(count), first, last) if span[1] < span[2]]

    for box, (image, corners) in enumerate(zip(_owners(x, boxes, counts), _rounded(boxes * scale))):
        rows, columns = spans(corners[1::2], bins[0], height), spans(corners[::2], bins[1], width)
        for (row, top, bottom), (column, left, right) in itertools.product(rows, columns):
            down, across = np.divmod(
                images[image, top:bottom, left:right].reshape(-1, channels).argmax(0), right - left
            )
            found[box, :, row, column] = (image * height + top + down) * width + left + across
    return found


@operator
def roi_pick(x: Value, positions: Value) -> Value:
    pixels = x.moveaxis(1, -1).reshape((x.shape[0] * x.shape[2] * x.shape[3], x.shape[1], 1, 1))
    return prims.where(positions < 0, 0.0, prims.gather(pixels, positions))


@operator
def deform_conv2d(
    x: Value,
    offset: Value,
    weight: Value,
    bias: Value | None,
    mask: Value | None,
    *,
    stride: Any,
    padding: Any,
    dilation: Any,
    offset_groups: int,
    groups: int,
) -> Value:
    if (x.ndim, weight.ndim) != (4, 4) or min(groups, offset_groups) < 1:
        raise ValueError(f"x {list(x.shape)} and the weight {list(weight.shape)} must both have 4 dimensions.")
    (batch, channels, *sizes), (outputs, _, *taps) = x.shape, weight.shape
    if channels != weight.shape[1] * groups or outputs % groups or channels % offset_groups:
        raise ValueError(
            f"x {list(x.shape)} and the weight {list(weight.shape)} do not fit {groups} group(s) "
            f"and {offset_groups} deformable group(s)."
        )
    stride, dilation = per_axis(stride, 2, "stride"), per_axis(dilation, 2, "dilation")
    spans = tuple(gap * (count - 1) + 1 for gap, count in zip(dilation, taps))
    window = prims.Window(stride, resolve_padding(padding, tuple(sizes), spans, stride, "NCHW"), dilation)
    grid, count = window.output_sizes(tuple(sizes), tuple(taps)), offset_groups * taps[0] * taps[1]
    for name, given, wanted in (("offset", offset, (batch, 2 * count, *grid)), ("mask", mask, (batch, count, *grid))):
        if given is not None and given.shape != wanted:
            raise ValueError(f"the {name} must have shape {list(wanted)}, not {list(given.shape)}.")

    def per_tap(values: Value, fields: int) -> Value:
        """Return [batch, row, column, tap row, tap column, deformable group, field]."""
        values = values.astype(dtypes.compute_type(values.dtype))
        return values.reshape((batch, offset_groups, *taps, fields, *grid)).permute((0, 5, 6, 2, 3, 1, 4))

    neighbours = []
    for axis, size in enumerate(sizes):
        start = prims.iota(grid[axis], 1 + axis, 7) * stride[axis] - window.padding[axis][0]
        place = per_tap(offset, 2).narrow(-1, axis, 1) + (start + prims.iota(taps[axis], 3 + axis, 7) * dilation[axis])
        below = prims.floor(place).detach()
        pairs = (below, 1 - (place - below)), (below + 1, place - below)
        neighbours.append([(at.astype(dtypes.int64), share * ((at >= 0) & (at < size))) for at, share in pairs])
    pixels = x.moveaxis(1, -1).reshape((batch, *sizes, offset_groups, channels // offset_groups))
    strength = 1.0 if mask is None else per_tap(mask, 1)
    first, *others = (
        prims.gather(pixels, prims.iota(batch, 0, 7), row, column) * (down * across * strength)
        for (row, down), (column, across) in itertools.product(*neighbours)
    )
    patches = sum(others, first).copy().reshape((batch, *grid, taps[0] * taps[1], groups, channels // groups))
    patches = patches.moveaxis(4, 3).reshape((batch, *grid, groups * taps[0] * taps[1] * weight.shape[1]))
    filters = weight.moveaxis(1, -1).reshape((outputs, taps[0] * taps[1] * weight.shape[1], 1, 1))
    y = prims.conv(patches.moveaxis(-1, 1), filters, prims.Window((1, 1), ((0, 0), (0, 0)), (1, 1), groups))
    return y if bias is None else y + per_channel(bias, y)
