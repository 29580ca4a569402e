"""Resizing arrays as OpenCV does: pixel centres at halves, and no smoothing before shrinking except for 'area'."""

from __future__ import annotations

import functools
import math

import numpy as np

METHODS = ("nearest", "bilinear", "bicubic", "area", "lanczos")


def resample(image: np.ndarray, height: int, width: int, method: str) -> np.ndarray:
    """Resize an HWC array. Besides METHODS there is 'pool', the plain mean that 'area' means for tensors."""
    for axis, size in enumerate((height, width)):
        if size == image.shape[axis]:
            continue
        if method == "nearest":
            image = image.take(np.arange(size) * image.shape[axis] // size, axis)
            continue
        sources, weights = _taps(image.shape[axis], size, method)
        weights = weights[:, :, None] if axis else weights[:, :, None, None]
        total = image.take(sources[0], axis) * weights[0]
        for source, weight in zip(sources[1:], weights[1:]):
            total += image.take(source, axis) * weight
        image = total
    return image


@functools.lru_cache(maxsize=256)
def _taps(before: int, after: int, method: str) -> tuple[np.ndarray, np.ndarray]:
    """Return source positions and their weights, each of shape [taps, after]."""
    scale, targets = before / after, np.arange(after)
    if method in ("area", "pool"):
        start, end = targets * before / after, (targets + 1) * before / after
        sources = np.floor(start) + np.arange(math.ceil(scale) + 1)[:, None]
        weights = (np.minimum(sources + 1, end) - np.maximum(sources, start)).clip(0)
        weights = np.ceil(weights) if method == "pool" else weights
    else:
        reach = {"bilinear": 1, "bicubic": 2, "lanczos": 4}[method]
        centres = (targets + 0.5) * scale - 0.5
        sources = np.floor(centres) + np.arange(1 - reach, reach + 1)[:, None]
        weights = _kernel(np.abs(sources - centres), method)
    return sources.astype("intp").clip(0, before - 1), (weights / weights.sum(0)).astype("float32")


def _kernel(distance: np.ndarray, method: str) -> np.ndarray:
    if method == "bilinear":
        return 1 - distance
    if method == "lanczos":
        return np.sinc(distance) * np.sinc(distance / 4)
    # Keys' cubic with a = -0.75.
    near, far = (1.25 * distance - 2.25) * distance**2 + 1, -0.75 * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, far)
