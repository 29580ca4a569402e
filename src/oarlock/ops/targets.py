"""What the heads of Faster R-CNN, Mask R-CNN and RetinaNet learn to predict, chosen image by image on the host.

Boxes are in pixels, with both edges inside. A row of `info` is an image's height, width and the factor by which it was
resized. True boxes are given before that resizing, and anchors and proposals after it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.ops.boxes import check_boxes, overlaps
from oarlock.ops.sequence import offsets_from

_TIE = 1e-5
# COCO's masks come from outlines on a grid that is this much finer than their pixels.
_FINE = 5


def _spans(info: np.ndarray, *offsets: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Yield each image's row of `info`, and its slice under each of the offsets."""
    counts = [len(level) - 1 for level in offsets]
    if info.shape[1:] != (3,) or set(counts) != {len(info)}:
        raise ValueError(f"im_info must have 3 numbers for each of {counts} images, not shape {list(info.shape)}.")
    return zip(info, *[itertools.starmap(slice, itertools.pairwise(level)) for level in offsets])


def _one_each(boxes: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    if any(column.size != len(boxes) for column in columns):
        raise ValueError(f"there are {len(boxes)} true objects, and each needs one class and one is_crowd.")
    return [column.ravel() for column in columns]


def _joined(images: Sequence[Sequence[np.ndarray]], *counted: int) -> tuple[np.ndarray, ...]:
    """Lay each field of all images end to end, and add the offsets of the `counted` fields."""
    fields = list(zip(*images))
    return *map(np.concatenate, fields), *[offsets_from(list(map(len, fields[at]))) for at in counted]


def _some(rng: np.random.Generator | None, candidates: np.ndarray, limit: int | None) -> np.ndarray:
    if limit is None or rng is None or len(candidates) <= limit:
        return candidates[:limit]
    return np.sort(rng.choice(candidates, limit, replace=False))


def _deltas(boxes: np.ndarray, truths: np.ndarray) -> np.ndarray:
    size, true_size = (x[:, 2:] - x[:, :2] + 1 for x in (boxes, truths))
    shift = truths[:, :2] + true_size / 2 - (boxes[:, :2] + size / 2)
    return np.hstack([shift / size, np.log(true_size / size)])


def _best(overlap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's highest overlap and where it is. With no true box, everything is background."""
    if not overlap.shape[1]:
        return np.zeros(len(overlap), overlap.dtype), np.zeros(len(overlap), np.int64)
    return overlap.max(1), overlap.argmax(1)


def _anchor_specs(anchors: Any, *_: Any, **__: Any) -> tuple[Any, ...]:
    index, boxes, offsets = ((-1,), "int64"), ((-1, 4), anchors.dtype), ((-1,), "int64")
    return index, ((-1, 1), "int32"), index, boxes, boxes, offsets, offsets


@host_operator(infer=_anchor_specs, random=True)
def assign_anchors(
    rng: np.random.Generator,
    anchors: np.ndarray,
    truths: np.ndarray,
    classes: np.ndarray | None,
    is_crowd: np.ndarray,
    offsets: np.ndarray,
    info: np.ndarray,
    *,
    thresholds: tuple[float, float],
    straddle: float = -1,
    limits: tuple[int, int] | None = None,
    shuffle: bool = False,
) -> tuple[np.ndarray, ...]:
    """Return the anchors to classify and their labels, those to regress with targets and weights, and both offsets.

    `thresholds` are the overlaps below which an anchor is background and from which it is an object. `limits` are the
    most anchors of an image and the most objects among them.
    """
    check_boxes(anchors)
    check_boxes(truths)
    classes, is_crowd = _one_each(truths, np.ones(len(truths)) if classes is None else classes, is_crowd)
    images, chance = [], rng if shuffle else None
    for image, ((height, width, scale), span) in enumerate(_spans(info, offsets)):
        fits = (anchors[:, :2] >= -straddle) & (anchors[:, 2:] < np.add([width, height], straddle))
        usable = np.flatnonzero(fits.all(1) | (straddle < 0))
        boxes, labels = truths[span][is_crowd[span] == 0] * scale, classes[span][is_crowd[span] == 0]
        overlap = overlaps(anchors[usable], boxes, 1)
        best, owner = _best(overlap)
        is_nearest = (overlap.max(0, initial=0) - overlap < _TIE).any(1)
        objects = _some(chance, np.flatnonzero(is_nearest | (best >= thresholds[1])), limits and limits[1])
        background = _some(chance, np.flatnonzero(best < thresholds[0]), limits and limits[0] - len(objects))
        # An anchor that is a box's nearest, yet far from it, is background. It keeps a row, which has no weight.
        kept = np.setdiff1d(objects, background)
        regressed = np.concatenate([objects[:1].repeat(len(objects) - len(kept)), kept])
        weights = np.arange(len(regressed)) >= len(objects) - len(kept)
        places = usable + image * len(anchors)
        images.append(
            (
                places[np.concatenate([kept, background])],
                np.pad(labels[owner[kept]], (0, len(background))).astype(np.int32)[:, None],
                places[regressed],
                _deltas(anchors[usable[regressed]], boxes[owner[regressed]]).astype(anchors.dtype),
                np.tile(weights[:, None], 4).astype(anchors.dtype),
            )
        )
    return _joined(images, 0, 2)


def _proposal_specs(proposals: Any, *_: Any, class_count: int, **__: Any) -> tuple[Any, ...]:
    by_class = (-1, 4 * class_count), proposals.dtype
    return ((-1, 4), proposals.dtype), ((-1, 1), "int32"), by_class, by_class, ((-1,), "int64")


@host_operator(infer=_proposal_specs, random=True)
def sample_proposals(
    rng: np.random.Generator,
    proposals: np.ndarray,
    proposal_offsets: np.ndarray,
    truths: np.ndarray,
    classes: np.ndarray,
    is_crowd: np.ndarray,
    offsets: np.ndarray,
    info: np.ndarray,
    *,
    thresholds: tuple[float, float, float],
    limits: tuple[int, int] | None,
    units: Sequence[float],
    class_count: int,
    agnostic: bool,
    shuffle: bool,
) -> tuple[np.ndarray, ...]:
    """Return the chosen boxes, their classes, their targets and weights in the columns of that class, and offsets.

    `thresholds` are the range of overlaps of the background, and where that of objects starts. A later stage of a
    cascade has no `limits`: it keeps every box that is not empty, and its first boxes stand for the true ones.
    """
    check_boxes(proposals)
    check_boxes(truths)
    classes, is_crowd = _one_each(truths, classes, is_crowd)
    if not agnostic and ((classes < 0) | (classes >= class_count)).any():
        raise ValueError(f"with class_nums={class_count}, the classes cannot be {np.unique(classes).tolist()}.")
    images, chance = [], rng if shuffle else None
    for (_, _, scale), own, span in _spans(info, proposal_offsets, offsets):
        true, boxes = truths[span], proposals[own] / scale
        if limits:
            boxes = np.concatenate([true, boxes])
        else:
            boxes[: len(true)] = proposals[own][: len(true)]
        best, owner = _best(overlaps(boxes, true, 1))
        best[np.flatnonzero(is_crowd[span][: len(best)])] = -1
        if not limits:
            best[(boxes[:, 2:] - boxes[:, :2] <= -1).any(1)] = -np.inf
        is_object = best >= thresholds[2]
        objects = _some(chance, np.flatnonzero(is_object), limits and limits[1])
        is_background = ~is_object & (best >= thresholds[0]) & (best < thresholds[1])
        background = _some(chance, np.flatnonzero(is_background), limits and limits[0] - len(objects))
        chosen = boxes[np.concatenate([objects, background])]
        labels = np.pad(classes[span][owner[objects]], (0, len(background))).astype(np.int32)
        targets, weights = np.zeros((2, len(chosen), class_count, 4), proposals.dtype)
        rows = np.flatnonzero(labels > 0)
        places = rows, 1 if agnostic else labels[rows]
        targets[places], weights[places] = _deltas(chosen[rows], true[owner[objects[rows]]]) / units, 1
        flat = [x.reshape(-1, 4 * class_count) for x in (targets, weights)]
        images.append((chosen * scale, labels[:, None], *flat))
    return _joined(images, 0)


def fill_polygon(corners: np.ndarray, size: int) -> np.ndarray:
    """Return which pixels of a square lie inside a polygon, with the rounding of COCO's masks."""
    start = np.trunc(corners.astype(np.float64) * _FINE + 0.5)
    edges = np.stack([start, np.roll(start, -1, 0)])
    # The fine column just left of each pixel's centre. An edge that passes it flips all the pixels below.
    before = np.arange(size) * _FINE + _FINE // 2
    edge, column = np.nonzero((edges[..., :1].min(0) <= before) & (edges[..., :1].max(0) > before))
    first, last = edges[:, edge]
    is_steep = np.less(*abs(last - first).T)
    is_backwards = np.where(is_steep, *(first > last).T[::-1])[:, None]
    start, end = np.where(is_backwards, (last, first), (first, last))
    (x, y), (dx, dy) = start.T, (end - start).T
    run = before[column] - x
    shallow = np.trunc(y + dy / dx * (run + (dy < 0)) + 0.5)
    rise = (run + 0.5) * dy / dx
    steep = y + np.where(dx > 0, np.ceil(rise) - 1, np.floor(rise))
    row = np.ceil((np.where(is_steep, steep, shallow) + 0.5) / _FINE - 0.5).clip(0, size).astype(np.int64)
    flips = np.zeros((size + 1, size), np.int64)
    np.add.at(flips, (row, column), 1)
    return flips.cumsum(0)[:size] % 2 == 1


def _mask_specs(proposals: Any, *_: Any, class_count: int, size: int) -> tuple[Any, ...]:
    return ((-1, 4), proposals.dtype), ((-1, 1), "int32"), ((-1, class_count * size**2), "int32"), ((-1,), "int64")


@host_operator(infer=_mask_specs)
def mask_targets(
    proposals: np.ndarray,
    labels: np.ndarray,
    proposal_offsets: np.ndarray,
    classes: np.ndarray,
    is_crowd: np.ndarray,
    info: np.ndarray,
    corners: np.ndarray,
    *levels: np.ndarray,
    class_count: int,
    size: int,
) -> tuple[np.ndarray, ...]:
    """Return the boxes that hold objects, their places in their images, their masks by class, and offsets.

    The three `levels` split `corners` by image, object and polygon. In a mask, -1 marks what the loss leaves out.
    """
    polygons = np.split(corners, levels[2][1:-1])
    outlines = [polygons[low:high] for low, high in itertools.pairwise(levels[1])]
    classes, is_crowd = _one_each(levels[1][1:], classes, is_crowd)
    if labels.size != len(proposals) or (labels >= class_count).any():
        raise ValueError(f"each of the {len(proposals)} boxes needs a label below {class_count}.")
    images = []
    for (_, _, scale), own, span in _spans(info, proposal_offsets, levels[0]):
        objects = list(itertools.compress(outlines[span], (classes[span] > 0) & (is_crowd[span] == 0)))
        points = [np.concatenate(outline) for outline in objects]
        hulls = np.reshape([[*each.min(0), *each.max(0)] for each in points], (-1, 4))
        chosen = np.flatnonzero(labels[own] > 0) if objects else np.zeros(0, np.int64)
        boxes = proposals[own][chosen] / scale
        # The head needs a box from each image, even if it then learns nothing from it.
        listed = chosen if len(chosen) else np.arange(len(proposals[own]))[:1]
        masks = np.full((len(listed), class_count, size, size), -1, np.int32)
        for mask, box, label, owner in zip(
            masks, boxes, labels[own].ravel()[chosen], _best(overlaps(boxes, hulls, 1))[1]
        ):
            extent = np.maximum(box[2:] - box[:2], 1)
            mask[label] = np.any([fill_polygon((x - box[:2]) * size / extent, size) for x in objects[owner]], 0)
        flat = masks.reshape(-1, class_count * size**2)
        images.append((proposals[own][listed], listed.astype(np.int32)[:, None], flat))
    return _joined(images, 0)
