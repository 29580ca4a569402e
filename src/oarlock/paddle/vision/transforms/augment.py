"""Random transforms. They draw from `random` and `numpy.random`, which a DataLoader seeds for each sample."""

from __future__ import annotations

import math
import numbers
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...io.collate import as_tensor
from . import functional as F
from .basic import BaseTransform, Keys
from .geometry import as_pair
from .pixels import is_tensor, size_of

Range = tuple[float, float]


def _range(name: str, value: Any, least: float = -math.inf, most: float = math.inf, center: float = 0) -> Range:
    """Return (low, high), given as such or as a distance either side of `center`."""
    ends = (max(center - value, least), center + value) if np.ndim(value) == 0 else tuple(value)
    if len(ends) != 2 or not least <= ends[0] <= ends[1] <= most:
        raise ValueError(f"{name} must give a range from low to high within [{least}, {most}], but is {value!r}.")
    return ends[0], ends[1]


def _fraction(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be between 0 and 1, but is {value}.")
    return value


def _random_box(height: int, width: int, scale: Range, ratio: Range) -> tuple[int, int, int, int] | None:
    """Return (top, left, height, width) with an area in `scale` and a width over height in `ratio`, if one fits."""
    for _ in range(10):
        area = height * width * random.uniform(*scale)
        aspect = math.exp(random.uniform(math.log(ratio[0]), math.log(ratio[1])))
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            return random.randint(0, height - rows), random.randint(0, width - columns), rows, columns
    return None


class _Flip(BaseTransform):
    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        self.prob = _fraction("prob", prob)


class RandomHorizontalFlip(_Flip):
    """Swap left and right with probability `prob`."""

    def _apply_image(self, img: Any) -> Any:
        return F.hflip(img) if random.random() < self.prob else img


class RandomVerticalFlip(_Flip):
    """Swap top and bottom with probability `prob`."""

    def _apply_image(self, img: Any) -> Any:
        return F.vflip(img) if random.random() < self.prob else img


class RandomCrop(BaseTransform):
    """Cut out a rectangle of the given size anywhere, after padding."""

    def __init__(
        self,
        size: Any,
        padding: Any = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.padding, self.pad_if_needed = as_pair(size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    def _apply_image(self, img: Any) -> Any:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        short_by = [max(0, wanted - found) for wanted, found in zip(self.size, size_of(img))]
        if any(short_by):
            if not self.pad_if_needed:
                raise ValueError(f"RandomCrop: {self.size} does not fit in {size_of(img)}. Pass pad_if_needed=True.")
            img = F.pad(img, short_by[::-1], self.fill, self.padding_mode)
        top, left = (random.randint(0, found - wanted) for wanted, found in zip(self.size, size_of(img)))
        return F.crop(img, top, left, *self.size)


class RandomResizedCrop(BaseTransform):
    """Cut out a rectangle of random area and shape, and resize it."""

    def __init__(
        self,
        size: Any,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.interpolation = as_pair(size), interpolation
        self.scale, self.ratio = _range("scale", scale, 0), _range("ratio", ratio, 0)

    def _apply_image(self, img: Any) -> Any:
        height, width = size_of(img)
        if box := _random_box(height, width, self.scale, self.ratio):
            img = F.crop(img, *box)
        else:
            rows, columns = min(height, round(width / self.ratio[0])), min(width, round(height * self.ratio[1]))
            img = F.center_crop(img, (rows or 1, columns or 1))
        return F.resize(img, self.size, self.interpolation)


class _Jitter(BaseTransform):
    _limits: tuple[float, float, float] = (0, math.inf, 1)  # The least, the greatest and the neutral factor.

    def __init__(self, value: Any, keys: Keys = None) -> None:
        super().__init__(keys)
        low, high = _range(type(self).__name__, value, *self._limits)
        self.value = None if low == high == self._limits[2] else (low, high)


class BrightnessTransform(_Jitter):
    """Scale brightness by a factor within `value` of 1, or in the range `value`."""

    def _apply_image(self, img: Any) -> Any:
        return F.adjust_brightness(img, random.uniform(*self.value)) if self.value else img


class ContrastTransform(_Jitter):
    """Scale contrast by a factor within `value` of 1, or in the range `value`."""

    def _apply_image(self, img: Any) -> Any:
        return F.adjust_contrast(img, random.uniform(*self.value)) if self.value else img


class SaturationTransform(_Jitter):
    """Scale saturation by a factor within `value` of 1, or in the range `value`."""

    def _apply_image(self, img: Any) -> Any:
        return F.adjust_saturation(img, random.uniform(*self.value)) if self.value else img


class HueTransform(_Jitter):
    """Turn the colour wheel by a fraction within `value` of 0, or in the range `value`."""

    _limits = (-0.5, 0.5, 0)

    def _apply_image(self, img: Any) -> Any:
        return F.adjust_hue(img, random.uniform(*self.value)) if self.value else img


class ColorJitter(BaseTransform):
    """Change brightness, contrast, saturation and hue at random, in random order."""

    def __init__(
        self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0, keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.brightness, self.contrast, self.saturation, self.hue = brightness, contrast, saturation, hue
        self._steps()

    def _steps(self) -> list[_Jitter]:
        kinds = BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform
        values = self.brightness, self.contrast, self.saturation, self.hue
        return [kind(value) for kind, value in zip(kinds, values) if value is not None]

    def _apply_image(self, img: Any) -> Any:
        steps = self._steps()
        random.shuffle(steps)
        for step in steps:
            img = step(img)
        return img


class RandomRotation(BaseTransform):
    """Turn by an angle within `degrees` of 0, or in the range `degrees`."""

    def __init__(
        self,
        degrees: Any,
        interpolation: str = "nearest",
        expand: bool = False,
        center: Any = None,
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees, self.interpolation = _range("degrees", degrees), interpolation
        self.expand, self.center, self.fill = expand, center, fill

    def _apply_image(self, img: Any) -> Any:
        return F.rotate(img, random.uniform(*self.degrees), self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(BaseTransform):
    """Turn, shift, scale and shear at random. `translate` gives the largest shifts as fractions of the size."""

    def __init__(
        self,
        degrees: Any,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Any = None,
        interpolation: str = "nearest",
        fill: Any = 0,
        center: Any = None,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees = _range("degrees", degrees)
        self.translate = [_fraction("translate", each) for each in translate or (0, 0)]
        self.scale = _range("scale", scale or (1, 1), 0)
        shears = (shear[:2], shear[2:]) if np.size(shear) == 4 else (shear or 0, 0)
        self.shear = [_range("shear", each) for each in shears]
        self.interpolation, self.fill, self.center = interpolation, fill, center

    def _apply_image(self, img: Any) -> Any:
        angle = random.uniform(*self.degrees)
        shift = [int(random.uniform(-most, most) * size) for most, size in zip(self.translate, size_of(img)[::-1])]
        scale, shear = random.uniform(*self.scale), [random.uniform(*each) for each in self.shear]
        return F.affine(img, angle, shift, scale, shear, self.interpolation, self.fill, self.center)


class RandomPerspective(BaseTransform):
    """With probability `prob`, pull each corner inwards by up to `distortion_scale` of half the size."""

    def __init__(
        self,
        prob: float = 0.5,
        distortion_scale: float = 0.5,
        interpolation: str = "nearest",
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.prob, self.distortion_scale = _fraction("prob", prob), _fraction("distortion_scale", distortion_scale)
        self.interpolation, self.fill = interpolation, fill

    def _apply_image(self, img: Any) -> Any:
        if random.random() >= self.prob:
            return img
        size, corners = np.array(size_of(img)[::-1]), np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        pulls = [[random.randint(0, int(self.distortion_scale * (side // 2))) for side in size] for _ in corners]
        start = corners * (size - 1)
        return F.perspective(img, start, start + (1 - 2 * corners) * pulls, self.interpolation, self.fill)


class RandomErasing(BaseTransform):
    """With probability `prob`, fill a random rectangle with `value`: a number, one per channel, or 'random'."""

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"RandomErasing: value must be numbers or 'random', but is {value!r}.")
        self.prob, self.value, self.inplace = _fraction("prob", prob), value, inplace
        self.scale, self.ratio = _range("scale", scale, 0, 1), _range("ratio", ratio, 0)

    def _apply_image(self, img: Any) -> Any:
        height, width = size_of(img)
        box = _random_box(height, width, self.scale, self.ratio) if random.random() < self.prob else None
        return img if box is None else F.erase(img, *box, self._filling(img, *box[2:]), self.inplace)

    def _filling(self, img: Any, height: int, width: int) -> Any:
        if isinstance(self.value, numbers.Real):
            return self.value
        pixels = np.asarray(img)
        shape = height, width, pixels.shape[-3] if is_tensor(img) else np.atleast_3d(pixels).shape[2]
        if isinstance(self.value, str):
            values = np.random.randint(0, 256, shape) if pixels.dtype == np.uint8 else np.random.normal(size=shape)
        elif len(self.value) in (1, shape[2]):
            values = np.broadcast_to(self.value, shape)
        else:
            raise ValueError(f"RandomErasing: value has {len(self.value)} numbers, but there are {shape[2]} channels.")
        values = values.astype(pixels.dtype)
        return as_tensor(values.transpose(2, 0, 1)) if is_tensor(img) else values
