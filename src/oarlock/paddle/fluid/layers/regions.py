"""Pooling over boxes. Those of several images come as sequences, or with a count for each image."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor

from ._common import offsets_of


def boxes_per_image(boxes: Tensor, offsets: Tensor | None = None, counts: Tensor | None = None) -> Tensor | None:
    """Return how many of the boxes each image has, or None if there is one image."""
    offsets = (offsets_of(boxes) or [None])[-1] if offsets is None else offsets
    return counts if counts is not None or offsets is None else offsets[1:] - offsets[:-1]


def roi_align(
    input: Tensor,
    rois: Tensor,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    name: Any = None,
    rois_lod: Tensor | None = None,
    rois_num: Tensor | None = None,
) -> Tensor:
    """Average interpolated samples in each bin of each box."""
    counts, bins = boxes_per_image(rois, rois_lod, rois_num), (pooled_height, pooled_width)
    return paddle.vision.ops.roi_align(input, rois, counts, bins, spatial_scale, sampling_ratio, aligned=False)


def roi_pool(
    input: Tensor,
    rois: Tensor,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    rois_lod: Tensor | None = None,
    rois_num: Tensor | None = None,
) -> Tensor:
    """Take the maximum in each bin of each box."""
    counts = boxes_per_image(rois, rois_lod, rois_num)
    return paddle.vision.ops.roi_pool(input, rois, counts, (pooled_height, pooled_width), spatial_scale)


def psroi_pool(
    input: Tensor,
    rois: Tensor,
    output_channels: int,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    name: Any = None,
) -> Tensor:
    """Average each bin of each box over channels of its own."""
    if input.shape[1] != (wanted := output_channels * pooled_height * pooled_width):
        raise ValueError(f"psroi_pool: the input needs {wanted} channels, not {input.shape[1]}.")
    bins = pooled_height, pooled_width
    return paddle.vision.ops.psroi_pool(input, rois, boxes_per_image(rois), bins, spatial_scale)


def _bin_weights(edges: Tensor, bins: int, size: Any) -> Tensor:
    """Return, as [boxes, bins, pixels], the mean over each bin of each pixel's share in linear interpolation."""
    step = ((edges[:, 1:] - edges[:, :1]).clip(min=0) / bins).unsqueeze(2)
    cuts = edges[:, :1].unsqueeze(2) + step * paddle.arange(bins + 1, dtype=edges.dtype).unsqueeze(1)
    distance = (cuts - paddle.arange(size, dtype=edges.dtype)).clip(-1, 1)
    integral = distance - distance * distance.abs() / 2
    return (integral[:, 1:] - integral[:, :-1]) / step.clip(min=1e-12)


def prroi_pool(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
    batch_roi_nums: Tensor | None = None,
    name: Any = None,
) -> Tensor:
    """Integrate the interpolated image over each bin of each box. The boxes take gradients too."""
    counts = boxes_per_image(rois, counts=batch_roi_nums)
    images = paddle.repeat_interleave(input, rois._shape[0] if counts is None else counts, 0)
    down = _bin_weights(rois[:, 1::2] * spatial_scale, pooled_height, input._shape[2]).unsqueeze(1)
    across = _bin_weights(rois[:, 0::2] * spatial_scale, pooled_width, input._shape[3]).unsqueeze(1)
    return paddle.matmul(down @ images, across, transpose_y=True)
