"""Padding, resizing, sampling and rearranging images."""

from __future__ import annotations

from typing import Any

from oarlock.core.operator import freeze
from oarlock.core.tensor import Tensor
from oarlock.ops import padding as padding_ops
from oarlock.ops import patches, pooling, rearranging, resizing, sampling_grids
from oarlock.ops.spatial import is_channels_last
from oarlock.paddle.nn.synonyms import with_synonyms
from oarlock.paddle.tensor._api import attribute, flexible


@flexible
def pad(
    x: Tensor,
    pad: Any,
    mode: str = "constant",
    value: Any = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
) -> Tensor:
    """Pad by a flat list of (before, after) pairs: one for every axis, or for the spatial axes from the last."""
    return padding_ops.pad(
        x, value, mode=mode.lower(), widths=attribute(pad), data_format=data_format, from_left=pad_from_left_axis
    )


@flexible
def zeropad2d(x: Tensor, padding: Any, data_format: str = "NCHW") -> Tensor:
    """Add zeros on the left, right, top and bottom."""
    return pad(x, padding, "constant", 0.0, data_format)


@flexible
def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize sequences, images or volumes to `size`, or by `scale_factor`."""
    mode, data_format = mode.lower(), data_format or "NCHW"
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give either size or scale_factor.")
    if align_mode not in (0, 1) or (align_corners and mode in ("nearest", "area")):
        raise ValueError(f"interpolate: {mode!r} does not take {align_corners=} with {align_mode=}.")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate: antialias is for the modes 'bilinear' and 'bicubic', not {mode!r}.")
    if mode == "area":
        if size is None:
            sizes = x._shape[1:-1] if is_channels_last(data_format) else x._shape[2:]
            size = resizing.target_sizes(sizes, None, freeze(scale_factor))
        return pooling.avg_pool(x, geometry=(x.ndim - 2, data_format, attribute(size)))
    return resizing.interpolate(
        x,
        size=attribute(size),
        scale=attribute(scale_factor),
        mode=mode,
        align_corners=bool(align_corners),
        align_mode=align_mode,
        data_format=data_format,
        recompute=bool(recompute_scale_factor),
        antialias=antialias,
    )


@flexible
def upsample(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
) -> Tensor:
    """Resize as `interpolate` does."""
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)


@flexible
def affine_grid(theta: Tensor, out_shape: Any, align_corners: bool = True) -> Tensor:
    """Return the points to which the matrices `theta` move the pixels of images of shape `out_shape`."""
    return sampling_grids.affine_grid(theta, shape=attribute(out_shape), align_corners=align_corners)


@flexible
def grid_sample(
    x: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True
) -> Tensor:
    """Read images or volumes at the points of `grid`, whose coordinates run from -1 to 1 and start with the last."""
    return sampling_grids.grid_sample(x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


@flexible
def pixel_shuffle(x: Tensor, upscale_factor: int, data_format: str = "NCHW") -> Tensor:
    """Enlarge images by dealing channels out to neighbouring pixels."""
    return rearranging.pixel_shuffle(x, factor=upscale_factor, data_format=data_format)


@flexible
def pixel_unshuffle(x: Tensor, downscale_factor: int, data_format: str = "NCHW") -> Tensor:
    """Undo `pixel_shuffle`."""
    return rearranging.pixel_unshuffle(x, factor=downscale_factor, data_format=data_format)


@flexible
def channel_shuffle(x: Tensor, groups: int, data_format: str = "NCHW") -> Tensor:
    """Interleave the channels of `groups` groups."""
    return rearranging.channel_shuffle(x, groups=groups, data_format=data_format)


def temporal_shift(
    x: Tensor, seg_num: int, shift_ratio: float = 0.25, name: str | None = None, data_format: str = "NCHW"
) -> Tensor:
    """In clips of `seg_num` frames, delay a share of the channels by one frame and advance as many more."""
    return rearranging.temporal_shift(x, frames=seg_num, ratio=shift_ratio, data_format=data_format)


@flexible
def unfold(x: Tensor, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1) -> Tensor:
    """Return each patch of images as a column. Four paddings are the top, left, bottom and right."""
    return patches.unfold(x, patches=tuple(map(attribute, (kernel_sizes, strides, paddings, dilations))))


@with_synonyms
@flexible
def fold(
    x: Tensor, output_sizes: Any, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1
) -> Tensor:
    """Add the columns that `unfold` makes back into images."""
    geometry = tuple(map(attribute, (kernel_sizes, strides, paddings, dilations)))
    return patches.fold(x, sizes=attribute(output_sizes), patches=geometry)
