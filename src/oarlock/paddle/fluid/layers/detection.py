"""Detection. Boxes of several images come as sequences, one for each image."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ops import matching
from oarlock.paddle.nn import functional as F
from oarlock.paddle.static.nn import conv2d

from ._common import listed, offsets_of, sequence_offsets, with_offsets
from .loss import smooth_l1
from .regions import boxes_per_image

_VARIANCE = [0.1, 0.1, 0.2, 0.2]

yolov3_loss = paddle.vision.ops.yolo_loss


def _offsets_for(counts: Tensor) -> Tensor:
    return paddle.cumsum(paddle.concat([paddle.zeros([1], "int64"), counts.cast("int64")]))


def _by_image(rows: Tensor, counts: Any) -> Tensor:
    return rows if state.tracer is None or counts is None else with_offsets(rows, [_offsets_for(counts)])


def box_coder(
    prior_box: Tensor,
    prior_box_var: Any,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    name: Any = None,
    axis: int = 0,
) -> Tensor:
    """Turn boxes into offsets from priors, or back."""
    return paddle.vision.ops.box_coder(prior_box, prior_box_var, target_box, code_type, box_normalized, axis)


def iou_similarity(x: Tensor, y: Tensor, box_normalized: bool = True, name: Any = None) -> Tensor:
    """Return the intersection over union of each box of `x` with each of `y`."""
    return matching.iou_similarity(x, y, pixel=float(not box_normalized))


def box_clip(input: Tensor, im_info: Tensor, name: Any = None) -> Tensor:
    """Keep boxes inside their images, whose rows of `im_info` are height, width and scale."""
    limits = paddle.tile(paddle.round(im_info[:, :2] / im_info[:, 2:]).flip(1) - 1, [1, 2])
    if levels := offsets_of(input):
        limits = paddle.gather(limits, paddle.searchsorted(levels[-1], paddle.arange(input._shape[0]), right=True) - 1)
    boxes = input.reshape([0, -1, 4])
    return paddle.minimum(boxes, limits.unsqueeze(1)).clip(min=0).reshape([0, *input.shape[1:]])


def anchor_generator(
    input: Tensor,
    anchor_sizes: Any = None,
    aspect_ratios: Any = None,
    variance: Any = _VARIANCE,
    stride: Any = None,
    offset: float = 0.5,
    name: Any = None,
) -> tuple[Tensor, Tensor]:
    """Return Faster R-CNN's anchors in pixels for each position of `input`, and their variances."""
    if anchor_sizes is None or aspect_ratios is None or stride is None:
        raise ValueError("anchor_generator: give anchor_sizes, aspect_ratios and stride.")
    boxes = []
    for ratio, size in itertools.product(listed(aspect_ratios), listed(anchor_sizes)):
        base = math.floor(math.sqrt(stride[0] * stride[1] / ratio) + 0.5)
        width, height = size / stride[0] * base - 1, size / stride[1] * math.floor(base * ratio + 0.5) - 1
        boxes.append((-width / 2, -height / 2, width / 2, height / 2))
    return matching.anchor_generator(input, boxes=boxes, variance=variance, stride=stride, offset=offset)


def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = [1.0],
    variance: Any = _VARIANCE,
    flip: bool = False,
    clip: bool = False,
    steps: Any = [0.0, 0.0],
    offset: float = 0.5,
    name: Any = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return SSD's priors for each position of `input`, and their variances."""
    options = aspect_ratios, variance, flip, clip, steps, offset, min_max_aspect_ratios_order
    return paddle.vision.ops.prior_box(input, image, min_sizes, max_sizes, *options)


def density_prior_box(
    input: Tensor,
    image: Tensor,
    densities: Any = None,
    fixed_sizes: Any = None,
    fixed_ratios: Any = None,
    variance: Any = _VARIANCE,
    clip: bool = False,
    steps: Any = [0.0, 0.0],
    offset: float = 0.5,
    flatten_to_2d: bool = False,
    name: Any = None,
) -> tuple[Tensor, Tensor]:
    """Return priors that lie density² to a cell, and their variances. They are always clipped."""
    boxes = [
        (size * ratio**0.5, size / ratio**0.5, density, column, row)
        for size, density in zip(fixed_sizes, map(int, densities), strict=True)
        for ratio in fixed_ratios
        for row, column in itertools.product(range(density), repeat=2)
    ]
    priors, variances = matching.density_prior_box(
        input, image, boxes=boxes, variance=variance, steps=steps, offset=offset
    )
    return (priors.flatten(0, 2), variances.flatten(0, 2)) if flatten_to_2d else (priors, variances)


def multi_box_head(
    inputs: list[Tensor],
    image: Tensor,
    base_size: int,
    num_classes: int,
    aspect_ratios: Any,
    min_ratio: Any = None,
    max_ratio: Any = None,
    min_sizes: Any = None,
    max_sizes: Any = None,
    steps: Any = None,
    step_w: Any = None,
    step_h: Any = None,
    offset: float = 0.5,
    variance: Any = _VARIANCE,
    flip: bool = True,
    clip: bool = False,
    kernel_size: int = 1,
    pad: int = 0,
    stride: int = 1,
    name: Any = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, ...]:
    """Return SSD's predicted offsets and class scores for several feature maps, and the priors with their variances."""
    if min_sizes is None:
        if len(inputs) < 3:
            raise ValueError("multi_box_head: with fewer than 3 inputs, give min_sizes and max_sizes.")
        gap = (max_ratio - min_ratio) // (len(inputs) - 2)
        percents = [(10, 20), *[(ratio, ratio + gap) for ratio in range(min_ratio, max_ratio + 1, gap)]]
        min_sizes, max_sizes = (np.array(percents).T * base_size / 100).tolist()
    heads = []
    for at, x in enumerate(inputs):
        step = [(steps or given or [0.0] * len(inputs))[at] for given in (step_w, step_h)]
        options = aspect_ratios[at], variance, flip, clip, step, offset, min_max_aspect_ratios_order
        priors, variances = paddle.vision.ops.prior_box(x, image, min_sizes[at], max_sizes[at], *options)
        maps = [(conv2d(x, priors.shape[2] * width, kernel_size, stride, pad), width) for width in (4, num_classes)]
        predictions = [y.transpose([0, 2, 3, 1]).reshape([0, -1, width]) for y, width in maps]
        heads.append([*predictions, priors.flatten(0, 2), variances.flatten(0, 2)])
    return tuple(paddle.concat(parts, axis) for parts, axis in zip(zip(*heads), (1, 1, 0, 0)))


def bipartite_match(
    dist_matrix: Tensor, match_type: str | None = None, dist_threshold: float | None = None, name: Any = None
) -> tuple[Tensor, Tensor]:
    """Return, for each image and column, the row that it is paired with or -1, and their similarity."""
    if match_type not in (None, "bipartite", "per_prediction"):
        raise ValueError(f"bipartite_match: match_type must be 'bipartite' or 'per_prediction', not {match_type!r}.")
    threshold = None if match_type != "per_prediction" else 0.5 if dist_threshold is None else dist_threshold
    return matching.bipartite_match(dist_matrix, (offsets_of(dist_matrix) or [None])[-1], threshold=threshold)


def target_assign(
    input: Tensor, matched_indices: Tensor, negative_indices: Any = None, mismatch_value: Any = None, name: Any = None
) -> tuple[Tensor, Tensor]:
    """Give each prior the target of the box that it is matched with. Return those and their weights."""
    negative_offsets = None if negative_indices is None else sequence_offsets(negative_indices, "target_assign")
    negatives = negative_indices, negative_offsets
    offsets = sequence_offsets(input, "target_assign")
    return matching.target_assign(input, offsets, matched_indices, *negatives, fill=mismatch_value or 0)


def ssd_loss(
    location: Tensor,
    confidence: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    prior_box: Tensor,
    prior_box_var: Tensor | None = None,
    background_label: int = 0,
    overlap_threshold: float = 0.5,
    neg_pos_ratio: float = 3.0,
    neg_overlap: float = 0.5,
    loc_loss_weight: float = 1.0,
    conf_loss_weight: float = 1.0,
    match_type: str = "per_prediction",
    mining_type: str = "max_negative",
    normalize: bool = True,
    sample_size: int | None = None,
) -> Tensor:
    """Return each image's SSD loss, with hard negatives mined, and if `normalize` over the number of matches."""
    if mining_type != "max_negative":
        raise ValueError(f"ssd_loss: the only mining_type is 'max_negative', not {mining_type!r}.")
    matches, _ = bipartite_match(iou_similarity(gt_box, prior_box), match_type, overlap_threshold)
    labels, _ = target_assign(gt_label, matches, mismatch_value=background_label)
    targets, is_matched = target_assign(box_coder(prior_box, prior_box_var, gt_box), matches)
    class_losses = F.softmax_with_cross_entropy(confidence, labels.cast("int64")).squeeze(-1)
    is_counted = matching.hard_examples(class_losses, matches, ratio=neg_pos_ratio)
    box_losses = smooth_l1(location.flatten(1), targets.flatten(1), None, paddle.tile(is_matched, [1, 1, 4]).flatten(1))
    loss = conf_loss_weight * (class_losses * is_counted).sum(1, keepdim=True) + loc_loss_weight * box_losses
    return loss / is_matched.sum().clip(min=1) if normalize else loss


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
    name: Any = None,
    return_index: bool = False,
) -> Any:
    """Suppress within each class, and return a sequence of `[class, score, *box]` for each image."""
    options = score_threshold, nms_top_k, keep_top_k, nms_threshold, normalized, nms_eta, background_label
    given = boxes_per_image(bboxes) if scores.ndim == 2 else None
    rows, counts, index = paddle.vision.ops.multiclass_nms(bboxes, scores, *options, True, True, given)
    assert index is not None
    return (_by_image(rows, counts), _by_image(index, counts)) if return_index else _by_image(rows, counts)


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
    name: Any = None,
) -> Any:
    """Lower the scores of overlapped boxes, and return a sequence of `[class, score, *box]` for each image."""
    options = post_threshold, nms_top_k, keep_top_k, use_gaussian, gaussian_sigma, background_label, normalized
    rows, counts, index = paddle.vision.ops.matrix_nms(bboxes, scores, score_threshold, *options, return_index)
    return _by_image(rows, counts) if index is None else (_by_image(rows, counts), _by_image(index, counts))


def detection_output(
    loc: Tensor,
    scores: Tensor,
    prior_box: Tensor,
    prior_box_var: Tensor,
    background_label: int = 0,
    nms_threshold: float = 0.3,
    nms_top_k: int = 400,
    keep_top_k: int = 200,
    score_threshold: float = 0.01,
    nms_eta: float = 1.0,
    return_index: bool = False,
) -> Any:
    """Decode SSD's predictions and apply `multiclass_nms`."""
    boxes = box_coder(prior_box, prior_box_var, loc, "decode_center_size")
    options = score_threshold, nms_top_k, keep_top_k, nms_threshold, True, nms_eta, background_label
    return multiclass_nms(boxes, F.softmax(scores).transpose([0, 2, 1]), *options, return_index=return_index)


def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_info: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    name: Any = None,
    return_rois_num: bool = False,
) -> tuple[Tensor, ...]:
    """Decode, clip and thin a region proposal network's output. Return each image's boxes and their scores."""
    inputs, limits = (scores, bbox_deltas, im_info, anchors, variances), (pre_nms_top_n, post_nms_top_n, nms_thresh)
    *kept, counts = paddle.vision.ops.generate_proposals(*inputs, *limits, min_size, eta, True, True)
    assert counts is not None
    return (*[_by_image(rows, counts) for rows in kept], *[counts] * bool(return_rois_num))


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    name: Any = None,
    rois_num: Tensor | None = None,
) -> tuple[Any, ...]:
    """Sort boxes into pyramid levels by size. Return each level's, the index that undoes it, and any `rois_num`."""
    options = min_level, max_level, refer_level, refer_scale, True, boxes_per_image(fpn_rois, counts=rois_num)
    levels, restore, counts = paddle.vision.ops.distribute_fpn_proposals(fpn_rois, *options)
    if rois_num is not None:
        return levels, restore, counts
    return [_by_image(*pair) for pair in zip(levels, counts or itertools.repeat(None))], restore


def collect_fpn_proposals(
    multi_rois: Any,
    multi_scores: Any,
    min_level: int,
    max_level: int,
    post_nms_top_n: int,
    name: Any = None,
    rois_num_per_level: Any = None,
) -> Any:
    """Keep the best `post_nms_top_n` boxes of all levels and images. Given counts, also return each image's."""
    boxes, scores = (list(parts)[: max_level - min_level + 1] for parts in (multi_rois, multi_scores))
    if rois_num_per_level is None:
        levels = [sequence_offsets(level, "collect_fpn_proposals") for level in boxes]
    else:
        levels = list(map(_offsets_for, rois_num_per_level[: len(boxes)]))
    kept, offsets = matching.collect_proposals(
        paddle.concat(boxes), paddle.concat(scores), *levels, limit=post_nms_top_n
    )
    return with_offsets(kept, [offsets]) if rois_num_per_level is None else (kept, paddle.diff(offsets).cast("int32"))
