"""Anchors, and the matching of true boxes to them, as SSD and Faster R-CNN were written in `paddle.fluid`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.ops.boxes import check_boxes, overlaps
from oarlock.ops.sequence import offsets_from


@host_operator(infer=lambda x, y, pixel: ((x.shape[0], y.shape[0]), x.dtype))
def iou_similarity(x: np.ndarray, y: np.ndarray, *, pixel: float) -> np.ndarray:
    check_boxes(x)
    check_boxes(y)
    return overlaps(x, y, pixel).astype(x.dtype)


def _grid_specs(features: Any, *_: Any, boxes: Sequence[Any], **__: Any) -> tuple[Any, ...]:
    return (((*features.shape[2:], len(boxes), 4), features.dtype),) * 2


def _on_grid(features: np.ndarray, boxes: Any, steps: Any, offset: Any) -> np.ndarray:
    cells = np.stack(np.meshgrid(*map(np.arange, features.shape[:1:-1])), -1)[:, :, None]
    return np.tile(cells * np.asarray(steps) + offset, 2) + np.asarray(boxes)


@host_operator(infer=_grid_specs)
def anchor_generator(features: np.ndarray, *, boxes: Any, variance: Any, stride: Any, offset: float) -> Any:
    """Put `boxes`, given about the origin in pixels, at each position of `features`."""
    anchors = _on_grid(features, boxes, stride, offset * (np.asarray(stride) - 1))
    return anchors.astype(features.dtype), np.full(anchors.shape, variance, features.dtype)


@host_operator(infer=_grid_specs)
def density_prior_box(
    features: np.ndarray, image: np.ndarray, *, boxes: Any, variance: Any, steps: Any, offset: float
) -> Any:
    """Each of `boxes` is (width, height, density, column, row): one of density² priors that share a cell."""
    extent = np.array(image.shape[:1:-1])
    steps = np.asarray(steps if all(steps) else extent / features.shape[:1:-1])
    table, cell = np.asarray(boxes, np.float64), int(steps.mean())
    centres = cell // table[:, 2:3] * (table[:, 3:] + 0.5) - cell / 2
    corners = np.hstack([centres - table[:, :2] / 2, centres + table[:, :2] / 2])
    priors = (_on_grid(features, corners, steps, offset * steps) / np.tile(extent, 2)).clip(0, 1)
    return priors.astype(features.dtype), np.full(priors.shape, variance, features.dtype)


def _match(similarity: np.ndarray, threshold: float | None) -> np.ndarray:
    rows, free = np.full(similarity.shape[1], -1), similarity.copy()
    while free.size and free.max() >= 1e-6:
        row, column = np.unravel_index(free.argmax(), free.shape)
        rows[column], free[row], free[:, column] = row, 0, 0
    if threshold is not None and similarity.size:
        rows = np.where((rows < 0) & (similarity.max(0) >= max(threshold, 1e-6)), similarity.argmax(0), rows)
    return rows


def _match_specs(similarity: Any, offsets: Any, **_: Any) -> tuple[Any, ...]:
    shape = 1 if offsets is None else offsets.shape[0] - 1, similarity.shape[1]
    return (shape, "int32"), (shape, similarity.dtype)


@host_operator(infer=_match_specs)
def bipartite_match(similarity: np.ndarray, offsets: np.ndarray | None, *, threshold: float | None) -> Any:
    """Pair rows with columns, best first. With a `threshold`, other columns take their best row if it is that good.

    Return, for each image and column, the row or -1, and the similarity.
    """
    images = [similarity] if offsets is None else np.split(similarity, offsets[1:-1])
    rows = [_match(image, threshold) for image in images]
    found = [(image * (np.arange(len(image))[:, None] == row)).sum(0) for image, row in zip(images, rows)]
    return np.array(rows, np.int32), np.array(found, similarity.dtype)


def _target_specs(x: Any, _: Any, matches: Any, *__: Any, **___: Any) -> tuple[Any, ...]:
    return ((*matches.shape, x.shape[-1]), x.dtype), ((*matches.shape, 1), "float32")


@host_operator(infer=_target_specs)
def target_assign(
    x: np.ndarray,
    offsets: np.ndarray,
    matches: np.ndarray,
    negatives: np.ndarray | None,
    negative_offsets: np.ndarray | None,
    *,
    fill: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Give each column what `x` holds for its row. The weight is 1 for those and for the negatives."""
    x = x.reshape(len(x), -1, x.shape[-1]) if x.size else x
    if len(matches) != len(offsets) - 1 or (matches >= np.diff(offsets)[:, None]).any():
        raise ValueError(f"the matches do not fit images with {np.diff(offsets).tolist()} rows.")
    images, columns = np.nonzero(matches >= 0)
    targets, weights = np.full((*matches.shape, x.shape[-1]), fill, x.dtype), matches >= 0
    if len(images):
        targets[images, columns] = x[offsets[images] + matches[images, columns], columns % x.shape[1]]
    if negatives is not None and negative_offsets is not None:
        places = np.repeat(np.arange(len(matches)), np.diff(negative_offsets)), negatives.ravel()
        targets[places], weights[places] = fill, True
    return targets, weights[..., None].astype(np.float32)


@host_operator(infer=lambda losses, *_, **__: (losses.shape, losses.dtype))
def hard_examples(losses: np.ndarray, matches: np.ndarray, *, ratio: float) -> np.ndarray:
    """Return 1 for the matched priors, and for `ratio` times as many others that have the highest losses."""
    is_matched = matches >= 0
    ranks = np.argsort(np.argsort(np.where(is_matched, np.inf, -losses), 1, kind="stable"), 1)
    return (is_matched | (ranks < np.floor(is_matched.sum(1, keepdims=True) * ratio))).astype(losses.dtype)


@host_operator(infer=lambda boxes, *_, **__: (((-1, 4), boxes.dtype), ((-1,), "int64")))
def collect_proposals(boxes: np.ndarray, scores: np.ndarray, *levels: np.ndarray, limit: int) -> Any:
    """Keep the best of several levels' boxes, laid end to end. Return them by image, with their offsets."""
    images = np.concatenate([np.repeat(np.arange(len(level) - 1), np.diff(level)) for level in levels])
    best = np.argsort(-scores.ravel(), kind="stable")[:limit]
    best = best[np.argsort(images[best], kind="stable")]
    return boxes[best], offsets_from(np.bincount(images[best], minlength=len(levels[0]) - 1))
