"""The training targets and the decoding of Faster, Cascade and Mask R-CNN, and of RetinaNet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.ops import suppression, targets

from ._common import offsets_of, sequence_offsets, with_offsets


def _anchor_samples(bbox_pred: Tensor, cls_logits: Tensor, classes: int, assigned: Any) -> tuple[Tensor, ...]:
    scored, labels, regressed, deltas, weights, score_offsets, box_offsets = assigned
    return (
        paddle.gather(cls_logits.reshape([-1, classes]), scored),
        paddle.gather(bbox_pred.reshape([-1, 4]), regressed),
        with_offsets(labels, [score_offsets]),
        with_offsets(deltas, [box_offsets]),
        with_offsets(weights, [box_offsets]),
    )


def rpn_target_assign(
    bbox_pred: Tensor,
    cls_logits: Tensor,
    anchor_box: Tensor,
    anchor_var: Tensor,
    gt_boxes: Tensor,
    is_crowd: Tensor,
    im_info: Tensor,
    rpn_batch_size_per_im: int = 256,
    rpn_straddle_thresh: float = 0.0,
    rpn_fg_fraction: float = 0.5,
    rpn_positive_overlap: float = 0.7,
    rpn_negative_overlap: float = 0.3,
    use_random: bool = True,
) -> tuple[Tensor, ...]:
    """Sample anchors. Return their predicted scores and boxes, then their labels, target boxes and box weights."""
    is_limited = rpn_batch_size_per_im > 0 and rpn_fg_fraction > 0
    assigned = targets.assign_anchors(
        *(anchor_box, gt_boxes, None, is_crowd, sequence_offsets(gt_boxes, "rpn_target_assign"), im_info),
        thresholds=(rpn_negative_overlap, rpn_positive_overlap),
        straddle=rpn_straddle_thresh,
        limits=(rpn_batch_size_per_im, int(rpn_fg_fraction * rpn_batch_size_per_im)) if is_limited else None,
        shuffle=use_random,
    )
    return _anchor_samples(bbox_pred, cls_logits, 1, assigned)


def retinanet_target_assign(
    bbox_pred: Tensor,
    cls_logits: Tensor,
    anchor_box: Tensor,
    anchor_var: Tensor,
    gt_boxes: Tensor,
    gt_labels: Tensor,
    is_crowd: Tensor,
    im_info: Tensor,
    num_classes: int = 1,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> tuple[Tensor, ...]:
    """Do as `rpn_target_assign` does, for all anchors and by class. Also return each image's objects, plus one."""
    assigned = targets.assign_anchors(
        *(anchor_box, gt_boxes, gt_labels, is_crowd, sequence_offsets(gt_boxes, "retinanet_target_assign"), im_info),
        thresholds=(negative_overlap, positive_overlap),
    )
    counts = (assigned[-1][1:] - assigned[-1][:-1] + 1).cast("int32").unsqueeze(1)
    counts = with_offsets(counts, [paddle.arange(counts._shape[0] + 1)])
    return *_anchor_samples(bbox_pred, cls_logits, num_classes, assigned), counts


def generate_proposal_labels(
    rpn_rois: Tensor,
    gt_classes: Tensor,
    is_crowd: Tensor,
    gt_boxes: Tensor,
    im_info: Tensor,
    batch_size_per_im: int = 256,
    fg_fraction: float = 0.25,
    fg_thresh: float = 0.25,
    bg_thresh_hi: float = 0.5,
    bg_thresh_lo: float = 0.0,
    bbox_reg_weights: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    class_nums: int | None = None,
    use_random: bool = True,
    is_cls_agnostic: bool = False,
    is_cascade_rcnn: bool = False,
) -> tuple[Tensor, ...]:
    """Sample proposals and true boxes. Return them, their classes and targets, and the inside and outside weights."""
    if class_nums is None or class_nums < 2:
        raise ValueError(f"generate_proposal_labels: class_nums counts the background too, so cannot be {class_nums}.")
    own, true = (sequence_offsets(x, "generate_proposal_labels") for x in (rpn_rois, gt_boxes))
    *fields, weights, offsets = targets.sample_proposals(
        *(rpn_rois, own, gt_boxes, gt_classes, is_crowd, true, im_info),
        thresholds=(bg_thresh_lo, bg_thresh_hi, fg_thresh),
        limits=None if is_cascade_rcnn else (batch_size_per_im, int(batch_size_per_im * fg_fraction)),
        units=bbox_reg_weights,
        class_count=class_nums,
        agnostic=is_cls_agnostic,
        shuffle=use_random,
    )
    return tuple(with_offsets(x, [offsets]) for x in (*fields, weights, weights))


def generate_mask_labels(
    im_info: Tensor,
    gt_classes: Tensor,
    is_crowd: Tensor,
    gt_segms: Tensor,
    rois: Tensor,
    labels_int32: Tensor,
    num_classes: int,
    resolution: int,
) -> tuple[Tensor, ...]:
    """Return the boxes that hold objects, their places among each image's `rois`, and their masks by class."""
    own, levels = sequence_offsets(rois, "generate_mask_labels"), offsets_of(gt_segms)
    if len(levels) != 3:
        raise ValueError("generate_mask_labels: gt_segms needs lod_level=3, for images, objects and polygons.")
    inputs = rois, labels_int32, own, gt_classes, is_crowd, im_info, gt_segms, *levels
    *fields, offsets = targets.mask_targets(*inputs, class_count=num_classes, size=resolution)
    return tuple(with_offsets(x, [offsets]) for x in fields)


def box_decoder_and_assign(
    prior_box: Tensor, prior_box_var: Tensor, target_box: Tensor, box_score: Tensor, box_clip: float, name: Any = None
) -> tuple[Tensor, Tensor]:
    """Decode a box for each class. Return those, and that of each row's best class other than the background."""
    deltas = target_box.detach().reshape([0, -1, 4]) * prior_box_var.flatten()[:4]
    deltas = paddle.concat([deltas[..., :2], deltas[..., 2:].clip(max=box_clip)], -1)
    boxes = paddle.vision.ops.box_coder(prior_box.detach(), None, deltas, "decode_center_size", False, 1)
    best = box_score[:, 1:].argmax(1).reshape([0, 1, 1]) + 1
    found = boxes.flatten(1), paddle.take_along_axis(boxes, best, 1).squeeze(1)
    levels = offsets_of(prior_box)
    return (with_offsets(found[0], levels), with_offsets(found[1], levels)) if levels else found


def retinanet_detection_output(
    bboxes: Sequence[Tensor],
    scores: Sequence[Tensor],
    anchors: Sequence[Tensor],
    im_info: Tensor,
    score_threshold: float = 0.05,
    nms_top_k: int = 1000,
    keep_top_k: int = 100,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
) -> Tensor:
    """Decode the best boxes of each level and suppress. Return a sequence of `[class, score, *box]` for each image."""
    if not len(bboxes) == len(scores) == len(anchors):
        raise ValueError("retinanet_detection_output: each level needs its bboxes, scores and anchors.")
    decode = paddle.vision.ops.box_coder
    boxes = [decode(priors, None, deltas, "decode_center_size", False) for priors, deltas in zip(anchors, bboxes)]
    limits = score_threshold, nms_top_k, keep_top_k
    rows, offsets = suppression.pyramid_nms(
        im_info, *boxes, *scores, limits=limits, threshold=nms_threshold, eta=nms_eta
    )
    return with_offsets(rows, [offsets])
