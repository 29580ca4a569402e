"""Functions that change colours. Floating-point tensors run from 0 to 1, and all other images from 0 to 255."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .pixels import is_pil, is_tensor, through_array

LUMA = np.array([0.299, 0.587, 0.114], "float32")


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """Move away from black by a factor: 0 gives black and 1 changes nothing."""
    return _enhance(img, "Brightness", brightness_factor, lambda pixels: 0)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """Move away from the mean grey by a factor: 0 gives a flat image and 1 changes nothing."""
    return _enhance(img, "Contrast", contrast_factor, lambda pixels: _grey(pixels).mean())


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """Move away from the grey image by a factor: 0 removes colour and 1 changes nothing."""
    return _enhance(img, "Color", saturation_factor, _grey)


def _enhance(img: Any, pil_name: str, factor: float, neutral: Callable[[np.ndarray], Any]) -> Any:
    if not factor >= 0:
        raise ValueError(f"A colour factor must be 0 or more, but is {factor}.")
    if is_pil(img):
        from PIL import ImageEnhance

        return getattr(ImageEnhance, pil_name)(img).enhance(factor)

    def blend(pixels: np.ndarray) -> np.ndarray:
        white = 1 if is_tensor(img) and pixels.dtype.kind not in "iu" else 255
        return (pixels * np.float32(factor) + np.float32(1 - factor) * neutral(pixels)).clip(0, white)

    return through_array(img, blend)


def _is_grey(pixels: np.ndarray) -> bool:
    if pixels.shape[2] not in (1, 3):
        raise ValueError(f"Colour transforms need 1 or 3 channels, but the image has {pixels.shape[2]}.")
    return pixels.shape[2] == 1


def _grey(pixels: np.ndarray) -> np.ndarray:
    return pixels if _is_grey(pixels) else (pixels @ LUMA)[..., None]


def to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """Return the brightness of an RGB image, in one channel or in three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"to_grayscale: num_output_channels must be 1 or 3, but is {num_output_channels}.")
    if is_pil(img):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    return through_array(img, lambda pixels: _grey(pixels).repeat(num_output_channels, 2))


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turn the colour wheel by a fraction between -0.5 and 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"adjust_hue: hue_factor must be between -0.5 and 0.5, but is {hue_factor}.")
    if not is_pil(img):
        return through_array(img, lambda pixels: pixels if _is_grey(pixels) else _turn_hue(pixels, hue_factor))
    if len(img.getbands()) < 3:
        return img
    from PIL import Image

    hue, *rest = img.convert("RGB").convert("HSV").split()
    hue = hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
    turned = Image.merge("HSV", [hue, *rest]).convert("RGB").convert(img.mode)
    if img.mode == "RGBA":
        turned.putalpha(img.getchannel("A"))
    return turned


def _turn_hue(pixels: np.ndarray, turn: float) -> np.ndarray:
    red, green, blue = planes = np.moveaxis(pixels, -1, 0).astype(np.result_type(pixels, np.float32), order="C")
    brightest = planes.max(0)
    chroma = brightest - planes.min(0)
    spread = np.where(chroma > 0, chroma, 1)
    sextant = np.select(
        [brightest == red, brightest == green],
        [(green - blue) / spread, (blue - red) / spread + 2],
        (red - green) / spread + 4,
    )
    places = [(sextant + 6 * turn + start) % 6 for start in (5, 3, 1)]
    return np.dstack([brightest - chroma * np.minimum(place, 4 - place).clip(0, 1) for place in places])
