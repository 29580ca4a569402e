"""YOLOv3's loss, and the decoding of its predictions into boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core.operator import operator
from oarlock.ir import dtypes, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.value import Value
from oarlock.ops.activation import logistic_loss
from oarlock.ops.boxes import constants


def _by_anchor(x: Value, anchors: int, classes: int) -> Value:
    """Return the predictions as [batch, anchor, row, column, field]."""
    if x.ndim != 4 or x.shape[1] != anchors * (5 + classes):
        raise ValueError(
            f"x has shape {list(x.shape)}, but {anchors} anchors and {classes} classes need "
            f"[batch, {anchors * (5 + classes)}, height, width]."
        )
    x = x.astype(dtypes.compute_type(x.dtype))
    return x.reshape((x.shape[0], anchors, 5 + classes, *x.shape[2:])).moveaxis(2, -1)


def _pairs(anchors: Sequence[float]) -> list[tuple[float, float]]:
    if not anchors or len(anchors) % 2:
        raise ValueError(f"anchors must list widths and heights in pairs, but has {len(anchors)} numbers.")
    return list(zip(anchors[::2], anchors[1::2]))


def _decode(cells: Value, anchors: Sequence[Any], downsample: int, stretch: float) -> list[tuple[Value, Value]]:
    """Return each box's centre and size along x, then along y, as fractions of the image."""
    spans = []
    for field, axis in ((0, 3), (1, 2)):
        count = cells.shape[axis]
        shift = prims.sigmoid(cells.select(-1, field)) * stretch - 0.5 * (stretch - 1)
        prior = constants([anchor[field] for anchor in anchors], cells.dtype).unsqueeze(1, 2)
        size = prims.exp(cells.select(-1, field + 2)) * prior / (downsample * count)
        spans.append(((prims.iota(count, axis, 4) + shift) / count, size))
    return spans


def _overlap(first: Sequence[tuple[Any, Value]], second: Sequence[tuple[Any, Value]]) -> Value:
    """Return the intersection over union of boxes given as `_decode` gives them."""
    width, height = (
        prims.maximum(prims.minimum(a + m / 2, b + n / 2) - prims.maximum(a - m / 2, b - n / 2), 0.0)
        for (a, m), (b, n) in zip(first, second)
    )
    return width * height / (first[0][1] * first[1][1] + second[0][1] * second[1][1] - width * height)


def _best_anchor(width: Value, height: Value, sizes: Sequence[Value]) -> Value:
    """Return the first of the anchors whose shape is nearest to each box's."""
    overlap = _overlap([(0.0, width.unsqueeze(-1)), (0.0, height.unsqueeze(-1))], [(0.0, size) for size in sizes])
    count = overlap.shape[-1]
    return prims.where(overlap.eq(overlap.max(-1, True)), prims.iota(count), count).min(-1)


def _truth(gt_box: Value, gt_label: Value, gt_score: Value | None, batch: Any, dtype: DType) -> tuple[Value, Value]:
    shapes = [x.shape for x in (gt_label, gt_score) if x is not None]
    if (
        gt_box.ndim != 3
        or (gt_box.shape[0], gt_box.shape[2]) != (batch, 4)
        or any(s != gt_box.shape[:2] for s in shapes)
    ):
        raise ValueError(
            f"gt_box must have shape [{batch}, boxes, 4], and its labels and scores [{batch}, boxes], "
            f"but they have {[list(shape) for shape in (gt_box.shape, *shapes)]}."
        )
    scores = prims.full(gt_label.shape, 1.0, dtype) if gt_score is None else gt_score.astype(dtype)
    return gt_box.detach().astype(dtype), scores.detach()


@operator
def yolo_loss(
    x: Value,
    gt_box: Value,
    gt_label: Value,
    gt_score: Value | None,
    *,
    anchors: Sequence[float],
    mask: Sequence[int],
    classes: int,
    ignore_thresh: float,
    downsample: int,
    smooth: bool,
    stretch: float,
) -> Value:
    pairs = _pairs(anchors)
    if not mask or not all(0 <= at < len(pairs) for at in mask):
        raise ValueError(f"anchor_mask must choose among the {len(pairs)} anchors, but is {list(mask)}.")
    cells = _by_anchor(x, len(mask), classes)
    batch, _, rows, columns, _ = cells.shape
    boxes, score = _truth(gt_box, gt_label, gt_score, batch, cells.dtype)
    centre_x, centre_y, width, height = (boxes.select(-1, field) for field in range(4))
    real = (width >= 1e-6) & (height >= 1e-6)  # The rest is padding.

    # A box is this head's to predict if the best of all anchors is one of the head's own.
    sizes = [constants([p[at] for p in pairs], cells.dtype) / (downsample * n) for at, n in enumerate((columns, rows))]
    best = _best_anchor(width, height, sizes)
    slot = prims.gather(constants([mask.index(a) if a in mask else -1 for a in range(len(pairs))], dtypes.int64), best)
    owned, image = real & (slot >= 0), prims.iota(batch, 0, 2)
    column = prims.clip((centre_x * columns).astype(dtypes.int64), 0, columns - 1)
    row = prims.clip((centre_y * rows).astype(dtypes.int64), 0, rows - 1)
    chosen = prims.gather(cells, *[index.unsqueeze(-1) for index in (image, prims.maximum(slot, 0), row, column)])

    place = logistic_loss(chosen.select(-1, 0), centre_x * columns - column)
    place += logistic_loss(chosen.select(-1, 1), centre_y * rows - row)
    for field, size, priors in zip((2, 3), (width, height), sizes):
        place += abs(chosen.select(-1, field) - prims.log(prims.where(owned, size / prims.gather(priors, best), 1.0)))
    label = prims.checked_index(prims.where(real, gt_label, 0), classes, "label", negatives=False)
    doubt = min(1 / classes, 1 / 40) if smooth else 0.0
    targets = prims.where(prims.iota(classes).eq(label.unsqueeze(-1)), prims.full((), 1 - doubt, cells.dtype), doubt)
    kind = logistic_loss(chosen.narrow(-1, 5, classes), targets).sum(-1)
    box_loss = prims.where(owned, (place * (2 - width * height) + kind) * score, 0.0).sum(1)

    # Each cell's weight: a box's score where it owns one, -1 where it is near enough to a box to be let off, else 0.
    guesses = _decode(cells.detach(), [pairs[at] for at in mask], downsample, stretch)
    truths = [(c.unsqueeze(2, 3, 4), s.unsqueeze(2, 3, 4)) for c, s in ((centre_x, width), (centre_y, height))]
    overlap = _overlap([(c.unsqueeze(1), s.unsqueeze(1)) for c, s in guesses], truths)
    let_off = ((overlap > ignore_thresh) & real.unsqueeze(2, 3, 4)).max(1)
    # Boxes of other heads are written to a spare anchor, which is then dropped.
    weight = prims.pad(-let_off.astype(cells.dtype), ((0, 0), (0, 1), (0, 0), (0, 0)))
    weight = prims.scatter(weight, score, image, prims.where(owned, slot, len(mask)), row, column, combine="set")
    weight = weight.narrow(1, 0, len(mask)).detach()
    present = weight > 1e-5
    cell_loss = logistic_loss(cells.select(-1, 4), present.astype(cells.dtype))
    return box_loss + (cell_loss * prims.where(present, weight, (weight > -0.5).astype(cells.dtype))).sum((1, 2, 3))


@operator
def yolo_box(
    x: Value,
    image_size: Value,
    *,
    anchors: Sequence[float],
    classes: int,
    threshold: float,
    downsample: int,
    clip: bool,
    stretch: float,
    iou_factor: float | None,
) -> tuple[Value, Value]:
    """With an `iou_factor`, the first channels predict each anchor's overlap, which then weighs on its confidence."""
    pairs, x = _pairs(anchors), x.detach()
    extra = 0 if iou_factor is None else len(pairs)
    cells = _by_anchor(x.narrow(1, extra, x.shape[1] - extra), len(pairs), classes)
    batch, count = cells.shape[0], len(pairs) * cells.shape[2] * cells.shape[3]
    if image_size.shape != (batch, 2):
        raise ValueError(f"img_size must have shape [{batch}, 2], not {list(image_size.shape)}.")
    confidence = prims.sigmoid(cells.select(-1, 4))
    if iou_factor is not None:
        confidence = confidence ** (1.0 - iou_factor) * prims.sigmoid(x.narrow(1, 0, extra)) ** float(iou_factor)
    lows, highs = [], []
    for (centre, size), axis in zip(_decode(cells, pairs, downsample, stretch), (1, 0)):
        extent = image_size.select(1, axis).astype(cells.dtype).unsqueeze(1, 2, 3)
        low, high = (centre - size / 2) * extent, (centre + size / 2) * extent
        lows.append(prims.maximum(low, 0.0) if clip else low)
        highs.append(prims.minimum(high, extent - 1) if clip else high)
    dropped = (confidence < threshold).unsqueeze(-1)
    boxes = prims.where(dropped, 0.0, prims.concat([edge.unsqueeze(-1) for edge in lows + highs], -1))
    scores = prims.where(dropped, 0.0, confidence.unsqueeze(-1) * prims.sigmoid(cells.narrow(-1, 5, classes)))
    return boxes.reshape((batch, count, 4)).detach(), scores.reshape((batch, count, classes)).detach()
