"""Operators for detection. Boxes are `[left, top, right, bottom]` unless a function says otherwise."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.operator import freeze
from oarlock.core.tensor import Tensor
from oarlock.ops import boxes as box_ops
from oarlock.ops import regions, suppression, yolo
from oarlock.ops.spatial import per_axis
from oarlock.paddle import nn
from oarlock.paddle.vision.models.parts import ConvNormActivation as ConvNormActivation


def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Tensor | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Tensor:
    """Return each image's YOLOv3 loss for one head. `gt_box` holds centres and sizes as fractions; size 0 pads."""
    head = {"anchors": anchors, "mask": anchor_mask, "classes": class_num, "downsample": downsample_ratio}
    options = {"ignore_thresh": ignore_thresh, "smooth": use_label_smooth, "stretch": scale_x_y}
    return yolo.yolo_loss(x, gt_box, gt_label, gt_score, **head, **options)


def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Return a YOLOv3 head's boxes in pixels and their class scores. Both are 0 where confidence is too low."""
    head = {"anchors": anchors, "classes": class_num, "downsample": downsample_ratio, "stretch": scale_x_y}
    factor = iou_aware_factor if iou_aware else None
    return yolo.yolo_box(x, img_size, **head, threshold=conf_thresh, clip=clip_bbox, iou_factor=factor)


def _listed(numbers: Any) -> list[float]:
    return [] if numbers is None else [float(number) for number in np.ravel(numbers)]


def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = [1.0],
    variance: Sequence[float] = [0.1, 0.1, 0.2, 0.2],
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = [0.0, 0.0],
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Return SSD's priors for each position of `input`, as fractions of `image`, and their variances."""
    larger = [size for size in _listed(max_sizes) if size > 0]
    sizes = box_ops.prior_sizes(_listed(min_sizes), larger, _listed(aspect_ratios), flip, min_max_aspect_ratios_order)
    return box_ops.prior_box(input, image, sizes=sizes, variance=variance, steps=steps, offset=offset, clip=clip)


def box_coder(
    prior_box: Tensor,
    prior_box_var: Any,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Tensor:
    """Turn boxes into offsets from priors, or back. The variances are a tensor, four numbers or None."""
    if code_type not in ("encode_center_size", "decode_center_size"):
        raise ValueError(
            f"box_coder: code_type must be 'encode_center_size' or 'decode_center_size', not {code_type!r}."
        )
    each = prior_box_var if isinstance(prior_box_var, Tensor) else None
    shared = (each is None and _listed(prior_box_var)) or (1.0,) * 4
    options = {"encode": code_type.startswith("encode"), "normalized": box_normalized, "axis": axis}
    return box_ops.box_coder(prior_box, each, target_box, variance=shared, **options)


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Convolve with each tap moved by its `offset` (down, then right) and scaled by its `mask`."""
    window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return regions.deform_conv2d(x, offset, weight, bias, mask, **window, offset_groups=deformable_groups)


class DeformConv2D(nn.Layer):
    """`deform_conv2d` with learnt filters."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or weight_attr is False:
            raise ValueError(f"DeformConv2D needs a weight, and {in_channels} channels to divide into {groups} groups.")
        self._in_channels, self._out_channels = in_channels, out_channels
        self._kernel_size = list(per_axis(freeze(kernel_size), 2, "kernel size"))
        self._stride, self._padding, self._dilation = stride, padding, dilation
        self._deformable_groups, self._groups = deformable_groups, groups
        fill = nn.initializer.Normal(0.0, math.sqrt(2 / (math.prod(self._kernel_size) * in_channels)))
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=fill)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        window = self._stride, self._padding, self._dilation, self._deformable_groups, self._groups
        return deform_conv2d(x, offset, self.weight, self.bias, *window, mask)


def _bins(output_size: Any) -> tuple[int, ...]:
    return per_axis(freeze(output_size), 2, "output size")


def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """Average interpolated samples in each bin of each box. `boxes_num` says how many boxes each image has."""
    sampling = int(sampling_ratio), bool(aligned)
    return regions.roi_average(x, boxes, boxes_num, bins=_bins(output_size), scale=spatial_scale, sampling=sampling)


def psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    output_size: Any,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """Average each bin of each box over that bin's own share of the channels."""
    return regions.roi_average(x, boxes, boxes_num, bins=_bins(output_size), scale=spatial_scale, sampling=None)


def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    output_size: Any,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """Take the maximum in each bin of each box, or 0 where a bin lies outside the image."""
    return regions.roi_pick(x, regions.roi_argmax(x, boxes, boxes_num, bins=_bins(output_size), scale=spatial_scale))


class _RegionPool(nn.Layer):
    def __init__(self, output_size: Any, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size, self._spatial_scale = output_size, spatial_scale

    def extra_repr(self) -> str:
        return f"output_size={self._output_size}, spatial_scale={self._spatial_scale}"


class RoIAlign(_RegionPool):
    """`roi_align` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return roi_align(x, boxes, boxes_num, self._output_size, self._spatial_scale, aligned=aligned)


class RoIPool(_RegionPool):
    """`roi_pool` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return roi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


class PSRoIPool(_RegionPool):
    """`psroi_pool` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return psroi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Tensor:
    """Return, best first, the positions of the boxes that no better box of their category overlaps too much."""
    if top_k is not None and top_k < 0:
        raise ValueError(f"nms: top_k cannot be negative, but is {top_k}.")
    categories = None if category_idxs is None else categories
    return suppression.nms(boxes, scores, category_idxs, threshold=iou_threshold, categories=categories, top_k=top_k)


def multiclass_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    return_index: bool = False,
    return_rois_num: bool = True,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Suppress within each class. Return rows of `[class, score, *box]`, their number by image, and their positions."""
    limits = score_threshold, nms_top_k, keep_top_k, background_label
    options = {"threshold": nms_threshold, "eta": nms_eta, "normalized": normalized}
    rows, index, counts = suppression.multiclass_nms(bboxes, scores, rois_num, limits=limits, **options)
    return rows, counts if return_rois_num else None, index if return_index else None


def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Lower the scores of overlapped boxes instead of dropping them. The results are as for `multiclass_nms`."""
    limits = score_threshold, nms_top_k, keep_top_k, background_label
    options = {"threshold": post_threshold, "sigma": gaussian_sigma if use_gaussian else None, "normalized": normalized}
    rows, index, counts = suppression.matrix_nms(bboxes, scores, limits=limits, **options)
    return rows, counts if return_rois_num else None, index if return_index else None


def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Decode, clip and thin a region proposal network's output. Return boxes, scores and their number by image."""
    limits = {"before": pre_nms_top_n, "after": post_nms_top_n, "threshold": nms_thresh, "min_size": min_size}
    inputs = scores, bbox_deltas, img_size, anchors, variances
    boxes, kept_scores, counts = suppression.generate_proposals(*inputs, **limits, eta=eta, pixel=int(pixel_offset))
    return boxes, kept_scores, counts if return_rois_num else None


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """Sort boxes into pyramid levels by size. Return each level's, the index that undoes it, and counts by image."""
    if not (levels := tuple(range(min_level, max_level + 1))):
        raise ValueError(f"distribute_fpn_proposals: min_level is {min_level}, above max_level, {max_level}.")
    options = {"levels": levels, "level": refer_level, "scale": refer_scale, "pixel": int(pixel_offset)}
    restore, *parts = suppression.distribute_fpn_proposals(fpn_rois, rois_num, **options)
    return parts[: len(levels)], restore, None if rois_num is None else parts[len(levels) :]


def read_file(filename: str, name: str | None = None) -> Tensor:
    """Return a file's bytes as a uint8 vector."""
    return paddle.to_tensor(np.fromfile(filename, np.uint8))


def decode_jpeg(x: Tensor, mode: str = "unchanged", name: str | None = None) -> Tensor:
    """Return the image in a JPEG file's bytes as uint8 [channels, height, width]. `mode` may be "gray" or "rgb"."""
    from PIL import Image

    modes = {"unchanged": None, "gray": "L", "rgb": "RGB"}
    if mode not in modes:
        raise ValueError(f"decode_jpeg: mode must be one of {list(modes)}, not {mode!r}.")
    try:
        with Image.open(io.BytesIO(x.numpy().tobytes()), formats=["JPEG"]) as image:
            pixels = np.asarray(image.convert(modes[mode]))
    except OSError:
        raise ValueError("decode_jpeg: x does not hold a whole JPEG file.") from None
    return paddle.to_tensor(np.atleast_3d(pixels).transpose(2, 0, 1))
