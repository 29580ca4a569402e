"""Choosing among overlapping boxes. How many are kept depends on the data, so these run on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.ir import dtypes
from oarlock.ops.boxes import areas, check_boxes, image_of_each, overlaps
from oarlock.ops.sequence import offsets_from

# Given one class's boxes and scores, best first, it returns the positions that it keeps and their scores.
Suppress = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
# Boxes are compared this many at a time, since a call of NumPy for each would cost more than the arithmetic.
_BLOCK = 32
_LARGEST_GROWTH = math.log(1000 / 16)


def _best_first(scores: np.ndarray, limit: int | None = None) -> np.ndarray:
    return np.argsort(-scores, kind="stable")[: None if limit is None or limit < 0 else limit]


def _greedy(boxes: np.ndarray, threshold: float, pixel: float, eta: float = 1.0, limit: int = -1) -> np.ndarray:
    """Return, in order, each box that overlaps no earlier kept one by more than `threshold`, which `eta` shrinks."""
    kept: list[int] = []
    waiting, worst = np.arange(len(boxes)), np.zeros(len(boxes), boxes.dtype)
    while len(waiting) and len(kept) != limit:
        first, start = waiting[:_BLOCK], len(kept)
        table, own = overlaps(boxes[first], boxes[first], pixel), worst[:_BLOCK]
        for at, position in enumerate(first.tolist()):
            if (own[at] <= threshold or not kept) and len(kept) != limit:
                kept.append(position)
                threshold *= eta if eta < 1 and threshold > 0.5 else 1
                np.maximum(own, table[at], out=own)
        waiting = waiting[_BLOCK:]
        worst = np.maximum(worst[_BLOCK:], overlaps(boxes[kept[start:]], boxes[waiting], pixel).max(0))
        waiting, worst = waiting[worst <= threshold], worst[worst <= threshold]
    return np.array(kept, np.int64)


@host_operator(infer=lambda *_, **__: ((-1,), dtypes.int64))
def nms(
    boxes: np.ndarray,
    scores: np.ndarray | None,
    labels: np.ndarray | None,
    *,
    threshold: float,
    categories: Sequence[int] | None,
    top_k: int | None,
) -> np.ndarray:
    check_boxes(boxes)
    if any(x is not None and x.shape != boxes.shape[:1] for x in (scores, labels)):
        raise ValueError(f"there are {len(boxes)} boxes, and each needs one score and one category.")
    order = np.arange(len(boxes)) if scores is None else _best_first(scores)
    labels = np.zeros(len(boxes)) if labels is None else labels[order]
    kept = np.zeros(len(boxes), bool)
    for category in np.unique(labels) if categories is None else categories:
        members = np.flatnonzero(labels == category)
        kept[members[_greedy(boxes[order[members]], threshold, 0)]] = True
    return order[kept][:top_k]


def _images(boxes: np.ndarray, scores: np.ndarray, counts: np.ndarray | None) -> list[tuple[np.ndarray, ...]]:
    """Return each image's boxes, scores and flat positions, all with the class as their first axis."""
    if scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4):
        positions = np.arange(boxes.size // 4).reshape(boxes.shape[:2])
        shared = [np.broadcast_to(x[:, None], (*scores.shape, *x.shape[2:])) for x in (boxes, positions)]
        return list(zip(shared[0], scores, shared[1]))
    if scores.ndim == 2 and boxes.shape == (*scores.shape, 4):
        owners, positions = image_of_each(len(boxes), counts), np.arange(scores.size).reshape(scores.shape)
        images = range(1 if counts is None else counts.size)
        return [tuple(x[owners == image].swapaxes(0, 1) for x in (boxes, scores, positions)) for image in images]
    raise ValueError(
        f"boxes {list(boxes.shape)} and scores {list(scores.shape)} must be [images, boxes, 4] and "
        "[images, classes, boxes], or [boxes, classes, 4] and [boxes, classes]."
    )


def _detections(
    images: list[tuple[np.ndarray, ...]], dtype: Any, suppress: Suppress, sort_by: Sequence[int], limits: Sequence[Any]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows of `[class, score, *box]`, each row's position in the input, and the number of rows of each image.

    An image's rows come best first, unless `sort_by` names columns to sort by, the main one last.
    """
    floor, per_class, per_image, background = limits
    tables = []
    for boxes, scores, positions in images:
        rows = [np.empty((0, 7))]
        for label in np.flatnonzero((scores > floor).any(1)):
            if label != background:
                order = np.flatnonzero(scores[label] > floor)
                order = order[_best_first(scores[label, order], per_class)]
                kept, final = suppress(boxes[label, order], scores[label, order])
                at = order[kept]
                rows.append(np.column_stack([np.full(len(at), label), final, boxes[label, at], positions[label, at]]))
        table = np.concatenate(rows)
        table = table[_best_first(table[:, 1], per_image)]
        tables.append(table[np.lexsort(table.T[list(sort_by)])] if sort_by else table)
    table = np.concatenate([np.empty((0, 7)), *tables])
    return table[:, :6].astype(dtype), table[:, 6:].astype(np.int32), np.array([len(t) for t in tables], np.int32)


def _detection_specs(boxes: Any, scores: Any, *_: Any, **__: Any) -> tuple[Any, ...]:
    images = scores.shape[0] if len(scores.shape) == 3 else -1
    return ((-1, 6), boxes.dtype), ((-1, 1), dtypes.int32), ((images,), dtypes.int32)


@host_operator(infer=_detection_specs)
def multiclass_nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray | None,
    *,
    limits: Sequence[Any],
    threshold: float,
    eta: float,
    normalized: bool,
) -> tuple[np.ndarray, ...]:
    """`limits` are the lowest score, the most boxes of a class and of an image, and the background's class."""

    def suppress(boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        kept = _greedy(boxes, threshold, not normalized, eta)
        return kept, scores[kept]

    return _detections(
        _images(boxes, scores, counts), boxes.dtype, suppress, [0] if scores.ndim == 3 else [6, 0], limits
    )


@host_operator(infer=_detection_specs)
def matrix_nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    *,
    limits: Sequence[Any],
    threshold: float,
    sigma: float | None,
    normalized: bool,
) -> tuple[np.ndarray, ...]:
    """Lower each score by the box's overlap with better ones (SOLOv2): linearly, or by a Gaussian if `sigma` is set."""

    def suppress(boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        overlap = np.tril(overlaps(boxes, boxes, not normalized), -1)
        worst = overlap.max(1, initial=0)
        decay = (1 - overlap) / (1 - worst) if sigma is None else np.exp((worst**2 - overlap**2) * sigma)
        scores = scores * np.fmin.reduce(decay, 1, initial=1)
        return np.flatnonzero(scores > threshold), scores[scores > threshold]

    return _detections(_images(boxes, scores, None), boxes.dtype, suppress, [], limits)


@host_operator(infer=lambda info, *_, **__: (((-1, 6), info.dtype), ((-1,), dtypes.int64)))
def pyramid_nms(
    info: np.ndarray, *levels: np.ndarray, limits: Sequence[Any], threshold: float, eta: float
) -> tuple[np.ndarray, np.ndarray]:
    """Suppress among the best of each level, as RetinaNet does. `levels` are all the boxes, and then all the scores.

    `limits` are the lowest score, which the last level ignores, and the most boxes of a level and of an image.
    """
    floor, per_level, per_image = limits
    count, tables = len(levels) // 2, []
    for image, (height, width, zoom) in enumerate(info):
        corner, rows = np.tile(np.round([width / zoom, height / zoom]) - 1, 2), []
        for level, (boxes, scores) in enumerate(zip(levels, levels[count:]), 1):
            at, label = np.nonzero(scores[image] > (floor if level < count else 0))
            found = np.column_stack([label + 1, scores[image, at, label], (boxes[image, at] / zoom).clip(0, corner)])
            rows.append(found[_best_first(found[:, 1], per_level)])
        table = np.concatenate(rows)
        table = table[_best_first(table[:, 1])]
        classes = [table[table[:, 0] == label] for label in np.unique(table[:, 0])]
        table = np.concatenate([table[:0], *[each[_greedy(each[:, 2:], threshold, 1, eta)] for each in classes]])
        tables.append(table[_best_first(table[:, 1], per_image)])
    return np.concatenate(tables).astype(info.dtype), offsets_from(list(map(len, tables)))


@host_operator(infer=lambda x, *_, **__: (((-1, 4), x.dtype), ((-1, 1), x.dtype), (x.shape[:1], dtypes.int32)))
def generate_proposals(
    scores: np.ndarray,
    deltas: np.ndarray,
    image_sizes: np.ndarray,
    anchors: np.ndarray,
    variances: np.ndarray,
    *,
    before: int,
    after: int,
    threshold: float,
    min_size: float,
    eta: float,
    pixel: int,
) -> tuple[np.ndarray, ...]:
    """A third column of `image_sizes`, as fluid has, is the factor by which each image was resized."""
    count = math.prod(scores.shape[1:])
    sizes = deltas.size, anchors.size, variances.size, len(image_sizes)
    if (scores.ndim, deltas.ndim) != (4, 4) or sizes != (4 * scores.size, 4 * count, 4 * count, len(scores)):
        shapes = [list(x.shape) for x in (scores, deltas, image_sizes, anchors, variances)]
        raise ValueError(f"scores, deltas, image sizes, anchors and variances of shapes {shapes} do not fit together.")
    found = []
    for score, delta, (height, width, *zoom) in zip(scores, deltas, image_sizes):
        score = score.transpose(1, 2, 0).ravel()
        order = _best_first(score, before or None)
        delta = (delta.transpose(1, 2, 0).reshape(-1, 4) * variances.reshape(-1, 4))[order]
        low, high = np.split(anchors.reshape(-1, 4)[order], 2, 1)
        size = high - low + pixel
        centre, size = low + size / 2 + delta[:, :2] * size, np.exp(np.minimum(delta[:, 2:], _LARGEST_GROWTH)) * size
        boxes = np.hstack([centre - size / 2, centre + size / 2 - pixel]).clip(0, np.tile([width, height], 2) - pixel)
        large = ((boxes[:, 2:] - boxes[:, :2]) / (zoom or 1) + pixel >= max(min_size, 1)).all(1)
        table = np.column_stack([boxes, score[order]])[large].astype(scores.dtype)
        if threshold > 0:
            table = table[_greedy(table[:, :4], threshold, pixel, eta, after or -1)]
        found.append(table if len(table) else np.zeros((1, 5), scores.dtype))  # Later stages need a box for each image.
    table = np.concatenate([np.empty((0, 5), scores.dtype), *found])
    return table[:, :4], table[:, 4:], np.array([len(part) for part in found], np.int32)


def _level_specs(boxes: Any, counts: Any, levels: Sequence[int], **_: Any) -> tuple[Any, ...]:
    per_image = (1,) if counts is None else counts.shape
    grouped = [((-1, 4), boxes.dtype)] * len(levels)
    return ((boxes.shape[0], 1), dtypes.int32), *grouped, *[(per_image, dtypes.int32)] * len(levels)


@host_operator(infer=_level_specs)
def distribute_fpn_proposals(
    boxes: np.ndarray, counts: np.ndarray | None, *, levels: Sequence[int], level: int, scale: float, pixel: int
) -> tuple[np.ndarray, ...]:
    """Return where each box went, each level's boxes, and each level's number of boxes by image."""
    check_boxes(boxes)
    owners, images = image_of_each(len(boxes), counts), 1 if counts is None else counts.size
    homes = np.floor(np.log2(np.sqrt(areas(boxes, pixel)) / scale + 1e-6) + level).clip(levels[0], levels[-1])
    return (
        np.argsort(np.argsort(homes, kind="stable")).astype(np.int32)[:, None],
        *[boxes[homes == home] for home in levels],
        *[np.bincount(owners[homes == home], minlength=images).astype(np.int32) for home in levels],
    )
