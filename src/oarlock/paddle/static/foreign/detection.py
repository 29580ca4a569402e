"""Rules for the operators of detection models."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ops import regions

from ..nn.sequence import with_offsets
from .sequences import fluid_layers
from .table import Numbers, Tensors, rule


def _counts(boxes: Tensor, given: Tensor | None) -> Tensor | None:
    """Older models tell each image's boxes by their offsets."""
    levels = state.tracer and state.tracer.program.offsets_of(boxes)
    return levels[-1][1:] - levels[-1][:-1] if given is None and levels else given


def _by_image(rows: Tensor, counts: Any) -> Tensor:
    if state.tracer is None:
        return rows
    return with_offsets(rows, [paddle.concat([paddle.zeros([1], "int64"), counts.astype("int64").cumsum(0)])])


def _kept(rows: Tensor, counts: Any, index: Any) -> tuple[Tensor, Tensor, Tensor]:
    return _by_image(rows, counts), index, counts


@rule("yolo_box", "Boxes Scores")
def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Numbers,
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, ...]:
    head = anchors, class_num, conf_thresh, downsample_ratio, clip_bbox, None, scale_x_y, iou_aware, iou_aware_factor
    return tuple(paddle.vision.ops.yolo_box(x, img_size, *head))


@rule("prior_box", "Boxes Variances")
def prior_box(
    x: Tensor,
    image: Tensor,
    min_sizes: Numbers,
    max_sizes: Numbers = (),
    aspect_ratios: Numbers = (1.0,),
    variances: Numbers = (0.1, 0.1, 0.2, 0.2),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, ...]:
    options = variances, flip, clip, [step_w, step_h], offset, min_max_aspect_ratios_order
    return tuple(paddle.vision.ops.prior_box(x, image, min_sizes, max_sizes or None, aspect_ratios, *options))


@rule("box_coder", "OutputBox")
def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | None = None,
    target_box: Tensor = None,  # type: ignore[assignment]
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Numbers = None,
) -> Tensor:
    spread = (variance or None) if prior_box_var is None else prior_box_var
    return paddle.vision.ops.box_coder(prior_box, spread, target_box, code_type, box_normalized, axis)


@rule("multiclass_nms multiclass_nms2 multiclass_nms3", "Out Index NmsRoisNum")
def multiclass_nms(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Tensor, ...]:
    options = score_threshold, nms_top_k, keep_top_k, nms_threshold, normalized, nms_eta, background_label
    counts = _counts(bboxes, rois_num) if scores.ndim == 2 else None
    return _kept(*paddle.vision.ops.multiclass_nms(bboxes, scores, *options, True, True, counts))


@rule("matrix_nms", "Out Index RoisNum")
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Tensor, ...]:
    options = post_threshold, nms_top_k, keep_top_k, use_gaussian, gaussian_sigma, background_label, normalized
    return _kept(*paddle.vision.ops.matrix_nms(bboxes, scores, score_threshold, *options, True, True))


@rule("nms", "KeepBoxesIdxs", threshold="iou_threshold")
def nms(boxes: Tensor, threshold: float = 1.0) -> Tensor:
    return paddle.vision.ops.nms(boxes, threshold)


@rule("roi_align roi_pool psroi_pool", "Out Argmax")
def roi_pool(
    x: Tensor,
    rois: Tensor,
    rois_num: Tensor | None = None,
    *,
    type: str,
    rois_lod: Tensor | None = None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    counts = _counts(rois, rois_num) if rois_lod is None else rois_lod[1:] - rois_lod[:-1]
    bins = pooled_height, pooled_width
    if type == "psroi_pool":
        return paddle.vision.ops.psroi_pool(x, rois, counts, bins, spatial_scale)
    if type == "roi_align":
        return paddle.vision.ops.roi_align(x, rois, counts, bins, spatial_scale, sampling_ratio, aligned)
    places = regions.roi_argmax(x, rois, counts, bins=bins, scale=spatial_scale)
    return regions.roi_pick(x, places), paddle.where(places < 0, places, places % (x._shape[2] * x._shape[3]))


@rule("deformable_conv deformable_conv_v1")
def deformable_conv(
    x: Tensor,
    offset: Tensor,
    filter: Tensor,
    mask: Tensor | None = None,
    strides: Numbers = 1,
    paddings: Numbers = 0,
    dilations: Numbers = 1,
    deformable_groups: int = 1,
    groups: int = 1,
) -> Tensor:
    window = strides, paddings, dilations, deformable_groups, groups
    return paddle.vision.ops.deform_conv2d(x, offset, filter, None, *window, mask)


@rule("generate_proposals generate_proposals_v2", "RpnRois RpnRoiProbs RpnRoisNum RpnRoisLod", im_shape="ImInfo")
def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[Any, ...]:
    options = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset, True
    *found, counts = paddle.vision.ops.generate_proposals(scores, bbox_deltas, im_shape, anchors, variances, *options)
    assert counts is not None
    return *[_by_image(rows, counts) for rows in found], counts, counts.cumsum(0)


@rule("distribute_fpn_proposals", "MultiFpnRois MultiLevelRoIsNum RestoreIndex")
def distribute_fpn_proposals(
    fpn_rois: Tensor,
    rois_num: Tensor | None = None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[Any, ...]:
    options = min_level, max_level, refer_level, refer_scale, pixel_offset, _counts(fpn_rois, rois_num)
    levels, restore, counts = paddle.vision.ops.distribute_fpn_proposals(fpn_rois, *options)
    return list(map(_by_image, levels, counts)) if counts else list(levels), counts and list(counts), restore


@rule("anchor_generator", "Anchors Variances")
def anchor_generator(
    x: Tensor,
    *,
    anchor_sizes: Numbers,
    aspect_ratios: Numbers,
    variances: Numbers,
    stride: Numbers,
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    return fluid_layers().anchor_generator(x, anchor_sizes, aspect_ratios, variances, stride, offset)


@rule("density_prior_box", "Boxes Variances")
def density_prior_box(
    x: Tensor,
    image: Tensor,
    *,
    densities: Numbers,
    fixed_sizes: Numbers,
    fixed_ratios: Numbers,
    variances: Numbers,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    flatten_to_2d: bool = False,
) -> tuple[Tensor, Tensor]:
    options = densities, fixed_sizes, fixed_ratios, variances, True, [step_w, step_h], offset, flatten_to_2d
    return fluid_layers().density_prior_box(x, image, *options)


@rule("box_clip")
def box_clip(x: Tensor, im_info: Tensor) -> Tensor:
    return fluid_layers().box_clip(x, im_info)


@rule("box_decoder_and_assign", "DecodeBox OutputAssignBox")
def decode_and_assign(
    prior_box: Tensor, prior_box_var: Tensor, target_box: Tensor, box_score: Tensor, box_clip: float
) -> Any:
    return fluid_layers().box_decoder_and_assign(prior_box, prior_box_var, target_box, box_score, box_clip)


@rule("retinanet_detection_output")
def retinanet_output(
    bboxes: Tensors,
    scores: Tensors,
    anchors: Tensors,
    im_info: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    nms_eta: float,
) -> Tensor:
    options = score_threshold, nms_top_k, keep_top_k, nms_threshold, nms_eta
    return fluid_layers().retinanet_detection_output(bboxes, scores, anchors, im_info, *options)


@rule("polygon_box_transform")
def offsets_to_points(x: Tensor) -> Tensor:
    """EAST's channels are offsets across and down in turn, from cells that lie 4 pixels apart."""
    channel, row, column = (paddle.arange(size).astype(x.dtype) for size in x._shape[1:])
    return paddle.where(channel[:, None, None] % 2 == 0, column, row[:, None]) * 4 - x
