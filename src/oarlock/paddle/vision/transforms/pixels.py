"""The three kinds of image, and conversion to normalised tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor

from ...io.collate import as_tensor


def is_pil(img: Any) -> bool:
    """Tell whether `img` is a PIL image, without importing Pillow."""
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(img, module.Image)


def is_array(img: Any) -> bool:
    """Tell whether `img` is an HW or HWC array."""
    return isinstance(img, np.ndarray) and img.ndim in (2, 3)


def is_tensor(img: Any) -> bool:
    """Tell whether `img` is a tensor."""
    return isinstance(img, Tensor)


def needs_gradient(img: Any) -> bool:
    """Tell whether `img` must go through operators. Other tensors go through NumPy, so workers compile nothing."""
    return is_tensor(img) and not img.stop_gradient


def size_of(img: Any) -> tuple[int, int]:
    """Return an image's height and width."""
    if is_pil(img):
        return img.height, img.width
    if is_array(img):
        return img.shape[0], img.shape[1]
    if is_tensor(img) and len(img.shape) in (3, 4):
        return img.shape[-2], img.shape[-1]
    found = f"{type(img).__name__} of shape {list(img.shape)}" if hasattr(img, "shape") else type(img).__name__
    raise TypeError(f"An image must be a PIL image, an HW or HWC array, or a CHW or NCHW tensor, but is a {found}.")


def through_array(img: Any, change: Callable[[np.ndarray], np.ndarray]) -> Any:
    """Apply a function of HWC arrays to an array or a tensor, keeping its kind, layout and dtype."""
    size_of(img)
    if is_array(img):
        changed = _cast(change(np.atleast_3d(img)), img.dtype)
        return changed[..., 0] if img.ndim == 2 and changed.shape[2] == 1 else changed
    if needs_gradient(img):
        raise ValueError("This image transform has no gradient. Pass img.detach(), or use paddle.nn.functional.")
    pixels = img.numpy()
    images = np.moveaxis(pixels, -3, -1)
    changed = change(images) if images.ndim == 3 else np.stack([change(image) for image in images])
    return as_tensor(np.moveaxis(_cast(changed, pixels.dtype), -1, -3))


def _cast(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if pixels.dtype != dtype and dtype.kind in "iu":
        pixels = np.rint(pixels).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.ascontiguousarray(pixels, dtype)


def channels_first(data_format: str) -> bool:
    """Tell 'CHW' from 'HWC'."""
    if data_format.upper() not in ("CHW", "HWC"):
        raise ValueError(f"data_format must be 'CHW' or 'HWC', but is {data_format!r}.")
    return data_format.upper() == "CHW"


def to_tensor(pic: Any, data_format: str = "CHW") -> Tensor:
    """Return an image as a tensor. 8-bit pixels become float32 between 0 and 1."""
    size_of(pic)
    if is_tensor(pic):
        return pic if channels_first(data_format) else pic.transpose([1, 2, 0])
    pixels = np.asarray(pic.convert("L") if is_pil(pic) and pic.mode == "1" else pic)
    if pixels.dtype.kind == "u" and pixels.itemsize == 2:  # Paddle would take these for bfloat16.
        pixels = pixels.astype("int32")
    return as_tensor(scale_batch(pixels[None], data_format)[0])


def scale_batch(images: np.ndarray, data_format: str) -> np.ndarray:
    """Do the arithmetic of `to_tensor` on NHW or NHWC images."""
    images = images[..., None] if images.ndim == 3 else images
    if channels_first(data_format):
        images = images.transpose(0, 3, 1, 2)
    return np.divide(images, 255, dtype="float32") if images.dtype == np.uint8 else images


def normalize(img: Any, mean: Any, std: Any, data_format: str = "CHW", to_rgb: bool = False) -> Any:
    """Return `(img - mean) / std` by channel, after reversing the channels if `to_rgb`. A PIL image gives an array."""
    size_of(img)
    if not is_tensor(img):
        return normalize_batch(np.asarray(img)[None], mean, std, data_format, to_rgb)[0]
    if needs_gradient(img):
        mean, std = (as_tensor(each).astype(img.dtype) for each in _statistics(mean, std, img.shape, data_format))
        return ((img.flip([-3 if channels_first(data_format) else -1]) if to_rgb else img) - mean) / std
    return as_tensor(normalize_batch(img.numpy()[None], mean, std, data_format, to_rgb)[0])


def normalize_batch(images: np.ndarray, mean: Any, std: Any, data_format: str, to_rgb: bool) -> np.ndarray:
    """Do the arithmetic of `normalize` on images stacked along a new first axis."""
    first = channels_first(data_format)
    if images.ndim == 3:
        images = images[:, None] if first else images[..., None]
    mean, std = _statistics(mean, std, images.shape[1:], data_format)
    centred = (np.flip(images, -3 if first else -1) if to_rgb else images) - mean
    return centred / std


def _statistics(mean: Any, std: Any, shape: Any, data_format: str) -> tuple[np.ndarray, np.ndarray]:
    first = channels_first(data_format)
    mean, std = (np.asarray(each, "float32").reshape((-1, 1, 1) if first else -1) for each in (mean, std))
    channels = shape[-3 if first else -1]
    if len({channels, len(mean), len(std)} - {1}) > 1:
        raise ValueError(
            f"normalize: an image of shape {list(shape)} read as {data_format} has {channels} channels, but there are "
            f"{len(mean)} means and {len(std)} stds. Check data_format, or put ToTensor or Transpose first."
        )
    if not std.all():
        raise ValueError(f"normalize: std is {std.ravel().tolist()}, which would divide by zero.")
    return mean, std
