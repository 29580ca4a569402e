"""Detection in ONNX: pooling over boxes, and choosing among them."""

from __future__ import annotations

import math
from typing import Any

from oarlock.formats.portable import detection
from oarlock.formats.portable.operators import Rule, node, results, rule
from oarlock.formats.portable.pieces import (
    best,
    counting,
    number,
    places_of,
    rows_of,
    running_total,
    stable_order,
    tally,
)
from oarlock.formats.portable.scope import Unsupported
from oarlock.ir import dims, dtypes, prims
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value

RULES: dict[str, Rule] = {}


@rule("roi_average", RULES)
def _roi_align(y: Spec, x: Value, boxes: Value, counts: Value | None, *, bins: Any, scale: float, sampling: Any) -> Any:
    if sampling is None:
        return detection.position_sensitive_pool(y, x, boxes, counts, bins, scale)
    samples, aligned = sampling
    return node(
        "RoiAlign",
        [x, boxes, detection.images_of(boxes, counts)],
        (boxes.shape[0], x.shape[1], *bins),
        output_height=bins[0],
        output_width=bins[1],
        spatial_scale=float(scale),
        sampling_ratio=max(samples, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


def _greedy(boxes: Value, scores: Value, threshold: float, floor: float, most: int | None = None) -> list[Value]:
    """Return the image, class and box of each survivor, in that order and then best first."""
    limits = [number(most or boxes.shape[1]), *[number(limit, dtypes.float32) for limit in (threshold, floor)]]
    inputs = [boxes.astype(dtypes.float32), scores.astype(dtypes.float32), *[x.reshape((1,)) for x in limits]]
    [kept] = results("NonMaxSuppression", inputs, [([None, 3], dtypes.int64)])
    return [kept.select(1, column) for column in range(3)]


@rule("nms", RULES)
def _nms(y: Spec, *inputs: Any, **attrs: Any) -> Value:
    def suppress(boxes: Value, threshold: float) -> Value:
        return _greedy(boxes.unsqueeze(0), -prims.iota(boxes.shape[0], 2, 3), threshold, -math.inf)[2]

    return detection.suppressed(suppress, *inputs, **attrs)


def _foreground(scores: Value, background: int) -> Value:
    return prims.where(prims.iota(scores.shape[1], 1, 3).eq(background), -math.inf, scores)


def _best_of_each(image: Value, score: Value, images: Any, limit: int) -> Value:
    """Return the positions of each image's best rows, image by image."""
    order = best(score, score.shape[0])[1]
    belongs = rows_of(image, order).eq(prims.iota(images, 0, 2))
    if limit >= 0:
        belongs = belongs & (running_total(belongs.astype(dtypes.int64), 1) <= limit)
    return rows_of(order, places_of(belongs).select(0, 1))


def _detections(boxes: Value, images: Any, kept: Value, *columns: Value) -> tuple[Value, ...]:
    """A position counts the boxes of all the images."""
    image, label, position, score = (rows_of(column, kept) for column in columns)
    corners = rows_of(boxes.reshape((boxes.shape[0] * boxes.shape[1], 4)), position)
    table = prims.concat([label.astype(boxes.dtype).unsqueeze(1), score.unsqueeze(1), corners], 1)
    return table, position.astype(dtypes.int32).unsqueeze(1), tally(image, prims.iota(images).astype(dtypes.int32))


def _grown(boxes: Value, normalized: bool) -> Value:
    """In pixels, both edges lie inside a box."""
    return boxes if normalized else boxes + (prims.iota(4) >= 2).astype(boxes.dtype)


@rule("multiclass_nms", RULES)
def _multiclass_nms(
    y: Spec, boxes: Value, scores: Value, counts: Any, *, limits: Any, threshold: float, eta: float, normalized: bool
) -> tuple[Value, ...]:
    floor, per_class, per_image, background = limits
    if eta < 1 and threshold > 0.5:
        raise Unsupported("its threshold adapts")
    has_own_boxes = scores.ndim == 2
    if has_own_boxes:
        image = prims.iota(1 if counts is None else counts.size, 0, 3)
        scores = prims.where(detection.images_of(boxes, counts).eq(image), scores.moveaxis(0, 1), -math.inf)
    scores = _foreground(scores, background)
    (images, classes, count), grown = scores.shape, _grown(boxes, normalized)
    if per_class >= 0:
        leaders = best(scores, dims.smaller(per_class, count))[0]
        scores = prims.where(scores >= leaders.min(2, keepdim=True), scores, -math.inf)
    if has_own_boxes:
        # ONNX shares boxes among the classes of an image, so classes and images change places.
        label, image, box = _greedy(grown.moveaxis(0, 1), scores.moveaxis(0, 1), threshold, floor)
        position = box * classes + label
    else:
        image, label, box = _greedy(grown, scores, threshold, floor)
        position = image * count + box
    score = prims.gather(scores, image, label, box)
    kept = _best_of_each(image, score, images, per_image)
    order = stable_order(rows_of((image * classes + label) * count + box, kept) if has_own_boxes else kept)
    return _detections(boxes, images, rows_of(kept, order), image, label, position, score)


@rule("matrix_nms", RULES)
def _matrix_nms(
    y: Spec, boxes: Value, scores: Value, *, limits: Any, threshold: float, sigma: float | None, normalized: bool
) -> tuple[Value, ...]:
    floor, per_class, per_image, background = limits
    scores = _foreground(scores, background)
    (images, classes, count), most = scores.shape, (scores > floor).sum(2).max()
    rank = counting(prims.maximum(most if per_class < 0 else prims.minimum(most, per_class), 1))
    leaders, order = best(scores, rank.shape[0])
    ranked = rows_of(boxes.reshape((images * count, 4)), order + prims.iota(images, 0, 3) * count)

    def decay(group: Value, place: Value) -> list[Value]:
        overlap = prims.where(place < place.unsqueeze(1), detection.overlaps(group, group, not normalized), 0)
        worst = overlap.max(1)
        share = (1 - overlap) / (1 - worst) if sigma is None else prims.exp((worst**2 - overlap**2) * sigma)
        return [prims.where(share < 1, share, 1).min(1)]

    # One class at a time, since each takes memory for every pair of its boxes.
    [shares] = prims.scan(decay, [], [ranked.reshape((images * classes, rank.shape[0], 4))], [rank])
    final = leaders * shares.reshape(leaders.shape)
    places = places_of((leaders > floor) & (final > threshold))
    image, label, place = (places.select(0, axis) for axis in range(3))
    score, box = (prims.gather(x, image, label, place) for x in (final, order))
    kept = _best_of_each(image, score, images, per_image)
    return _detections(boxes, images, kept, image, label, image * count + box, score)


@rule("generate_proposals", RULES)
def _generate_proposals(
    y: Spec,
    scores: Value,
    deltas: Value,
    image_sizes: Value,
    anchors: Value,
    variances: Value,
    *,
    before: int,
    after: int,
    threshold: float,
    min_size: float,
    eta: float,
    pixel: int,
) -> list[Value]:
    if eta < 1 and threshold > 0.5:
        raise Unsupported("its threshold adapts")
    images, count = scores.shape[0], math.prod(scores.shape[1:])
    image = prims.iota(images, 0, 2)
    scores, order = best(
        scores.moveaxis(1, -1).reshape((images, count)), dims.smaller(before, count) if before > 0 else count
    )
    anchors, variances = (rows_of(x.reshape((count, 4)), order) for x in (anchors, variances))
    deltas = rows_of(deltas.moveaxis(1, -1).reshape((images * count, 4)), order + image * count) * variances
    (low, high), (shift, growth) = map(detection.corners, (anchors, deltas))
    size, image_sizes = high - low + pixel, image_sizes.astype(y.dtype).unsqueeze(1)
    centre, size = low + size / 2 + shift * size, prims.exp(prims.minimum(growth, math.log(1000 / 16))) * size
    limit = image_sizes.narrow(2, 1, 2, -1) - pixel
    low, high = (prims.clip(edge, 0, limit) for edge in (centre - size / 2, centre + size / 2 - pixel))
    zoom = image_sizes.narrow(2, 2, 1) if image_sizes.shape[2] == 3 else 1
    is_large = ((high - low) / zoom + pixel >= max(min_size, 1)).min(2)
    # An image with no box gets one of zeros.
    is_blank = ~is_large.max(1, keepdim=True)
    boxes, scores = (
        prims.where(is_blank.unsqueeze(2), 0, prims.concat([low, high], 2)),
        prims.where(is_blank, 0, scores),
    )
    rank = prims.iota(order.shape[1])
    priority = prims.where(is_large | (is_blank & rank.eq(0)), -rank.astype(y.dtype), -math.inf).unsqueeze(1)
    is_limited = threshold > 0 and after > 0
    owner, _, box = _greedy(
        _grown(boxes, not pixel), priority, threshold if threshold > 0 else 1, -math.inf, after if is_limited else None
    )
    table = rows_of(
        prims.concat([boxes, scores.unsqueeze(2)], 2).reshape((order.size, 5)), owner * order.shape[1] + box
    )
    return [table.narrow(1, 0, 4), table.narrow(1, 4, 1), tally(owner, prims.iota(images).astype(dtypes.int32))]
