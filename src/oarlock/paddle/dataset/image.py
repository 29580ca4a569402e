"""Images as OpenCV lays them out: height, width, and the colours blue, green and red."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..vision.image import decode
from . import common


def load_image_bytes(bytes: bytes, is_color: bool = True) -> np.ndarray:
    """Decode an image. A grey one has no axis of colours."""
    image = np.array(decode(io.BytesIO(bytes), "the given bytes").convert("RGB" if is_color else "L"))
    return image[..., ::-1].copy() if is_color else image


def load_image(file: common.File, is_color: bool = True) -> np.ndarray:
    """Read an image from a file."""
    return load_image_bytes(Path(file).read_bytes(), is_color)


def resize_short(im: np.ndarray, size: int) -> np.ndarray:
    """Resize, with cubic interpolation, so that the shorter side is `size`."""
    from PIL import Image

    height, width = (side * size // min(im.shape[:2]) for side in im.shape[:2])
    planes = [Image.fromarray(plane) for plane in np.atleast_3d(im).transpose(2, 0, 1)]
    resized = np.dstack([np.asarray(plane.resize((width, height), Image.Resampling.BICUBIC)) for plane in planes])
    return resized.reshape(height, width, *im.shape[2:])


def to_chw(im: np.ndarray, order: Sequence[int] = (2, 0, 1)) -> np.ndarray:
    """Put the colours first."""
    return im.transpose(order)


def _square(im: np.ndarray, size: int, choose: Any) -> np.ndarray:
    if size > min(im.shape[:2]):
        raise ValueError(f"an image of shape {list(im.shape)} has no square of size {size}.")
    top, left = (choose(side - size) for side in im.shape[:2])
    return im[top : top + size, left : left + size]


def center_crop(im: np.ndarray, size: int, is_color: bool = True) -> np.ndarray:
    """Return the square in the middle."""
    return _square(im, size, lambda spare: spare // 2)


def random_crop(im: np.ndarray, size: int, is_color: bool = True) -> np.ndarray:
    """Return a square that `numpy.random` places."""
    return _square(im, size, lambda spare: np.random.randint(0, spare + 1))


def left_right_flip(im: np.ndarray, is_color: bool = True) -> np.ndarray:
    """Mirror an image."""
    return im[:, ::-1]


def simple_transform(
    im: np.ndarray, resize_size: int, crop_size: int, is_train: bool, is_color: bool = True, mean: Any = None
) -> np.ndarray:
    """Resize and crop, for training at random and with a random flip. Return float32, colours first, less `mean`."""
    im = (random_crop if is_train else center_crop)(resize_short(im, resize_size), crop_size)
    if is_train and np.random.randint(2) == 0:
        im = left_right_flip(im)
    im = (to_chw(im) if im.ndim == 3 else im).astype(np.float32)
    mean = np.asarray(0 if mean is None else mean, np.float32)
    return im - (mean[:, None, None] if mean.ndim == 1 and is_color else mean)


def load_and_transform(
    filename: common.File, resize_size: int, crop_size: int, is_train: bool, is_color: bool = True, mean: Any = None
) -> np.ndarray:
    """Read an image, and apply `simple_transform`."""
    return simple_transform(load_image(filename, is_color), resize_size, crop_size, is_train, is_color, mean)
