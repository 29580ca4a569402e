"""Functions that move pixels: resize, crop, pad, flip, warp and erase."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...io.collate import as_tensor
from .pixels import is_pil, is_tensor, needs_gradient, size_of, through_array
from .resample import METHODS, resample

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def as_pair(size: Any) -> tuple[int, int]:
    """Return a size given as one number or two as (height, width)."""
    pair = (size, size) if isinstance(size, numbers.Real) else tuple(size)
    if len(pair) != 2 or min(pair) < 1:
        raise ValueError(f"An image size must be a positive number or two of them, but is {size!r}.")
    return int(pair[0]), int(pair[1])


def _check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, but is {value!r}.")


def _pil_filter(interpolation: str, choices: Sequence[str]) -> Any:
    from PIL import Image

    _check_choice("interpolation", interpolation, choices)
    return Image.Resampling["BOX" if interpolation == "area" else interpolation.upper()]


def resize(img: Any, size: Any, interpolation: str = "bilinear") -> Any:
    """Resize to (height, width), or so that the shorter side is `size` if that is one number."""
    (old_height, old_width), (height, width) = size_of(img), as_pair(size)
    if not old_height or not old_width:
        raise ValueError(f"resize: the image is empty ({old_height} by {old_width}).")
    if isinstance(size, numbers.Real):
        shorter = min(old_height, old_width)
        height, width = height * old_height // shorter, width * old_width // shorter
    if is_pil(img):
        return img.resize((width, height), _pil_filter(interpolation, (*METHODS, "box", "hamming")))
    _check_choice("interpolation", interpolation, METHODS)
    method = "pool" if interpolation == "area" and is_tensor(img) else interpolation
    return through_array(img, lambda pixels: resample(pixels, height, width, method))


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """Cut out a rectangle. Past the far edges, a PIL image is filled with black and the others stop short."""
    size_of(img)
    if is_pil(img):
        return img.crop((left, top, left + width, top + height))
    if min(top, left) < 0:
        raise ValueError(f"crop: top and left must not be negative, but are {top} and {left}. Pad the image first.")
    rows, columns = slice(top, top + height), slice(left, left + width)
    if needs_gradient(img):
        return img[..., rows, columns]
    return through_array(img, lambda pixels: pixels[rows, columns])


def center_crop(img: Any, output_size: Any) -> Any:
    """Cut out the middle. A smaller image is surrounded with black."""
    (old_height, old_width), (height, width) = size_of(img), as_pair(output_size)
    top, left = round((old_height - height) / 2), round((old_width - width) / 2)
    if not is_pil(img) and (height > old_height or width > old_width):
        margin = max(height - old_height, width - old_width)
        img, top, left = pad(img, margin), top + margin, left + margin
    return crop(img, top, left, height, width)


def hflip(img: Any) -> Any:
    """Swap left and right."""
    return _flip(img, 1, "FLIP_LEFT_RIGHT")


def vflip(img: Any) -> Any:
    """Swap top and bottom."""
    return _flip(img, 0, "FLIP_TOP_BOTTOM")


def _flip(img: Any, axis: int, pil_name: str) -> Any:
    size_of(img)
    if is_pil(img):
        from PIL import Image

        return img.transpose(Image.Transpose[pil_name])
    return img.flip([axis - 2]) if needs_gradient(img) else through_array(img, lambda pixels: np.flip(pixels, axis))


def pad(img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Any:
    """Add a border: one width, (sides, top and bottom), or (left, top, right, bottom)."""
    _check_choice("padding_mode", padding_mode, PADDING_MODES)
    widths: list[Any] = [padding] if isinstance(padding, numbers.Real) else list(padding)
    if len(widths) not in (1, 2, 4) or min(widths) < 0:
        raise ValueError(f"pad: padding must be 1, 2 or 4 numbers, none negative, but is {padding!r}.")
    left, top, right, bottom = map(int, (widths * 4)[:4])

    def surround(pixels: np.ndarray) -> np.ndarray:
        if padding_mode != "constant":
            return np.pad(pixels, [(top, bottom), (left, right), (0, 0)][: pixels.ndim], padding_mode)  # type: ignore[call-overload]
        height, width, channels = pixels.shape
        padded = np.full((top + height + bottom, left + width + right, channels), fill, pixels.dtype)
        padded[top : top + height, left : left + width] = pixels
        return padded

    if not is_pil(img):
        return through_array(img, surround)
    if padding_mode != "constant":
        return _pil_like(img, surround(np.asarray(img)))
    from PIL import ImageOps

    return ImageOps.expand(img, (left, top, right, bottom), _pil_color(img, fill))


def _pil_like(img: Any, pixels: np.ndarray) -> Any:
    from PIL import Image

    if img.mode == "1":
        return Image.fromarray(pixels)
    result = Image.frombytes(img.mode, (pixels.shape[1], pixels.shape[0]), pixels.tobytes())
    if img.mode == "P":
        result.putpalette(img.getpalette())
    return result


def _pil_color(img: Any, fill: Any) -> Any:
    if isinstance(fill, str):
        return fill
    levels = np.broadcast_to(fill, len(img.getbands())).astype(float if img.mode == "F" else int).tolist()
    return tuple(levels) if len(levels) > 1 else levels[0]


def _warp(img: Any, interpolation: str, fill: Any, warp: Callable[..., Any]) -> Any:
    """Run a Pillow warp on any kind of image, so that all kinds share one geometry."""
    from PIL import Image

    sampling = _pil_filter(interpolation, ("nearest", "bilinear", "bicubic"))
    if is_pil(img):
        return warp(img, resample=sampling, fillcolor=_pil_color(img, fill))

    def by_channel(pixels: np.ndarray) -> np.ndarray:
        planes = map(Image.fromarray, np.moveaxis(pixels, -1, 0).astype("float32"))
        fills = np.broadcast_to(fill, pixels.shape[2]).tolist()
        return np.dstack([warp(plane, resample=sampling, fillcolor=level) for plane, level in zip(planes, fills)])

    return through_array(img, by_channel)


def rotate(
    img: Any, angle: float, interpolation: str = "nearest", expand: bool = False, center: Any = None, fill: Any = 0
) -> Any:
    """Turn anticlockwise by `angle` degrees about `center` (x, y). `expand` makes room for the corners."""
    pivot = None if center is None else tuple(center)
    return _warp(img, interpolation, fill, lambda image, **how: image.rotate(angle, expand=expand, center=pivot, **how))


def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Any,
    interpolation: str = "nearest",
    fill: Any = 0,
    center: Any = None,
) -> Any:
    """Shear, scale and turn clockwise about `center`, then shift. Angles are in degrees, and pairs are (x, y)."""
    if scale <= 0 or len(translate) != 2:
        raise ValueError(f"affine needs a positive scale and two shifts, but has {scale} and {translate}.")
    height, width = size_of(img)
    shears: Any = [shear, 0] if isinstance(shear, numbers.Real) else shear
    slant_x, slant_y = np.tan(np.radians(np.broadcast_to(shears, 2)))
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    forward = scale * np.array([[cos, -sin], [sin, cos]]) @ [[1, 0], [-slant_y, 1]] @ [[1, -slant_x], [0, 1]]
    backward = np.linalg.inv(forward)
    pivot = np.array((width / 2, height / 2) if center is None else center)
    offset = pivot - backward @ (pivot + np.asarray(translate))
    return _project(img, np.column_stack([backward, offset]).ravel(), interpolation, fill)


def perspective(img: Any, startpoints: Any, endpoints: Any, interpolation: str = "nearest", fill: Any = 0) -> Any:
    """Warp so that the four (x, y) `startpoints` land on the `endpoints`."""
    if np.shape(startpoints) != (4, 2) or np.shape(endpoints) != (4, 2):
        raise ValueError("perspective: startpoints and endpoints must each be four (x, y) pairs.")
    equations = []
    for (x, y), (u, v) in zip(endpoints, startpoints):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    coefficients = np.linalg.lstsq(np.array(equations, float), np.ravel(startpoints), rcond=None)[0]
    return _project(img, coefficients, interpolation, fill)


def _project(img: Any, coefficients: np.ndarray, interpolation: str, fill: Any) -> Any:
    from PIL import Image

    kind = Image.Transform.AFFINE if len(coefficients) == 6 else Image.Transform.PERSPECTIVE
    data = coefficients.tolist()
    return _warp(img, interpolation, fill, lambda image, **how: image.transform(image.size, kind, data, **how))


def erase(img: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Any:
    """Set the `h` by `w` rectangle at row `i`, column `j` to `v`, which is laid out as the image is."""
    size_of(img)
    if is_tensor(img):
        live = inplace or needs_gradient(img) or needs_gradient(v)
        result = img if inplace else img.clone() if live else img.numpy()
        result[..., i : i + h, j : j + w] = v
        return result if live else as_tensor(result)
    pixels = img if inplace and not is_pil(img) else np.array(img)
    np.atleast_3d(pixels)[i : i + h, j : j + w] = np.atleast_3d(v) if np.ndim(v) == 2 else v
    if is_pil(img) and inplace:
        img.paste(_pil_like(img, pixels))
        return img
    return _pil_like(img, pixels) if is_pil(img) else pixels
