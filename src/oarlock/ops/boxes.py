"""Boxes as `[left, top, right, bottom]`: priors, and offsets from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.core.operator import operator
from oarlock.ir import dtypes, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.value import Value


def constants(numbers: Sequence[Any], dtype: DType) -> Value:
    """Return a short list of numbers as a vector."""
    position, vector = prims.iota(len(numbers)), prims.full((len(numbers),), numbers[0], dtype)
    for at, number in enumerate(numbers[1:], 1):
        vector = prims.where(position.eq(at), prims.full((), number, dtype), vector)
    return vector


def _halves(boxes: Value, what: str) -> tuple[Value, Value]:
    if boxes.ndim < 2 or boxes.shape[-1] != 4:
        raise ValueError(f"{what} must have 4 numbers for each box, but its shape is {list(boxes.shape)}.")
    return boxes.narrow(-1, 0, 2), boxes.narrow(-1, 2, 2)


@operator
def box_coder(
    priors: Value,
    variances: Value | None,
    targets: Value,
    *,
    variance: Sequence[float],
    encode: bool,
    normalized: bool,
    axis: int,
) -> Value:
    """Encode each target against each prior, or decode offsets that run over the priors along axis `1 - axis`."""
    if axis not in (0, 1) or len(variance) != 4:
        raise ValueError(f"axis must be 0 or 1 and there must be 4 variances, but they are {axis} and {variance}.")
    pixel, dtype = 0.0 if normalized else 1.0, dtypes.compute_type(targets.dtype)
    if encode:
        # Encoded boxes are labels, and detectors do not detach the proposals that they make them from.
        priors, targets = priors.detach(), targets.detach()
    if variances is None:
        variances = constants(variance, dtype).unsqueeze(0)
    if targets.ndim == 2 and (encode or axis):
        targets = targets.unsqueeze(1)
    if axis and not encode:
        priors, variances = priors.unsqueeze(1), variances.unsqueeze(1)
    (low, high), (first, second) = _halves(priors, "prior_box"), _halves(targets, "target_box")
    shift_unit, size_unit = _halves(variances, "prior_box_var")
    size = high - low + pixel
    centre = low + size / 2
    if encode:
        shift, ratio = ((first + second) / 2 - centre) / size, (second - first + pixel) / size
        return prims.concat([shift / shift_unit, prims.log(abs(ratio)) / size_unit], -1)
    centre, size = shift_unit * first * size + centre, prims.exp(size_unit * second) * size
    return prims.concat([centre - size / 2, centre + size / 2 - pixel], -1)


def prior_sizes(
    min_sizes: Sequence[float], max_sizes: Sequence[float], ratios: Sequence[float], flip: bool, squares_first: bool
) -> list[tuple[float, float]]:
    """Return the width and height of each of SSD's priors at one position."""
    if max_sizes and (len(max_sizes) != len(min_sizes) or any(b <= a for a, b in zip(min_sizes, max_sizes))):
        raise ValueError(f"prior_box: each of min_sizes {min_sizes} needs a larger one in max_sizes {max_sizes}.")
    if min(*min_sizes, *ratios, 1) <= 0 or not min_sizes:
        raise ValueError(f"prior_box: sizes and ratios must be positive, but are {min_sizes} and {ratios}.")
    distinct, sizes = [1.0], []
    for ratio in ratios:
        if all(abs(ratio - seen) >= 1e-6 for seen in distinct):
            distinct += [ratio, 1 / ratio] if flip else [ratio]
    for at, small in enumerate(min_sizes):
        square, *oblongs = [(small * ratio**0.5, small / ratio**0.5) for ratio in distinct]
        larger = [((small * large) ** 0.5, (small * large) ** 0.5) for large in max_sizes[at : at + 1]]
        sizes += [square, *larger, *oblongs] if squares_first else [square, *oblongs, *larger]
    return sizes


def _grid_shape(features: Any, image: Any, sizes: Sequence[Any], **_: Any) -> tuple[Any, ...]:
    if (len(features.shape), len(image.shape)) != (4, 4):
        raise ValueError(f"both inputs must be NCHW, but have shapes {list(features.shape)} and {list(image.shape)}.")
    return (*features.shape[2:], len(sizes), 4)


@host_operator(infer=lambda features, image, **attrs: ((_grid_shape(features, image, **attrs), features.dtype),) * 2)
def prior_box(
    features: np.ndarray,
    image: np.ndarray,
    *,
    sizes: Sequence[tuple[float, float]],
    variance: Sequence[float],
    steps: Sequence[float],
    offset: float,
    clip: bool,
) -> tuple[np.ndarray, np.ndarray]:
    shape = _grid_shape(features, image, sizes)
    if len(variance) != 4 or len(steps) != 2:
        raise ValueError(f"there must be 4 variances and 2 steps, but they are {list(variance)} and {list(steps)}.")
    extent, cells = np.array(image.shape[:1:-1]), features.shape[:1:-1]
    grid = np.stack(np.meshgrid(*map(np.arange, cells)), -1)[:, :, None]
    centres, halves = (grid + offset) * (steps if all(steps) else extent / cells), np.array(sizes) / 2
    boxes = np.concatenate([(centres - halves) / extent, (centres + halves) / extent], -1)
    return (boxes.clip(0, 1) if clip else boxes).astype(features.dtype), np.full(shape, variance, features.dtype)


def check_boxes(boxes: Any) -> None:
    if len(boxes.shape) != 2 or boxes.shape[1] != 4:
        raise ValueError(f"the boxes must have shape [count, 4], not {list(boxes.shape)}.")


def image_of_each(count: int, per_image: np.ndarray | None, images: int | None = None) -> np.ndarray:
    """Return the image that each of `count` boxes belongs to, given how many each image has."""
    counts = np.array([count]) if per_image is None else per_image.ravel()
    if (
        counts.dtype.kind not in "iu"
        or (counts < 0).any()
        or counts.sum() != count
        or images not in (None, len(counts))
    ):
        given = "no numbers of boxes are given" if per_image is None else f"the numbers of boxes are {counts.tolist()}"
        raise ValueError(
            f"there are {count} boxes in {len(counts) if images is None else images} image(s), but {given}."
        )
    return np.repeat(np.arange(len(counts)), counts)


def areas(boxes: np.ndarray, pixel: float) -> np.ndarray:
    """Return each box's area. `pixel` is 1 where both edges lie inside a box, and else 0."""
    width, height = boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1]
    return np.where((width < 0) | (height < 0), 0, (width + pixel) * (height + pixel))


def overlaps(first: np.ndarray, second: np.ndarray, pixel: float) -> np.ndarray:
    """Return the intersection over union of each box of `first` with each of `second`."""
    first, edges = first[..., None, :], np.ascontiguousarray(second.T)
    # One edge at a time, so that NumPy's inner loops run along the boxes.
    common = [(np.maximum if at < 2 else np.minimum)(first[..., at], edges[at]) for at in range(4)]
    shared = areas(np.moveaxis(np.stack(common), 0, -1), pixel)
    return np.where(shared > 0, shared / (areas(first, pixel) + areas(second, pixel) - shared), 0)
