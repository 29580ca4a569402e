"""The base class, Compose, and the transforms that make no random choice."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...io.dataset import shortcut
from . import functional as F
from .geometry import as_pair
from .pixels import channels_first, is_tensor, normalize_batch, scale_batch, size_of

Keys = Sequence[str] | None


class BaseTransform:
    """A transform of an image, or of a tuple whose items `keys` describes. Subclasses define `_apply_<key>`."""

    def __init__(self, keys: Keys = None) -> None:
        self.keys = ("image",) if keys is None else keys
        self.params: Any = None
        for key in self.keys:
            if not hasattr(self, f"_apply_{key}"):
                raise NotImplementedError(f"{type(self).__name__} has the key {key!r} but no _apply_{key} method.")

    def __call__(self, inputs: Any) -> Any:
        items = inputs if isinstance(inputs, tuple) else (inputs,)
        self.params = self._get_params(items)
        outputs = [getattr(self, f"_apply_{key}")(item) for key, item in zip(self.keys, items)]
        return outputs[0] if len(items) == 1 else (*outputs, *items[len(outputs) :])

    def _get_params(self, inputs: tuple[Any, ...]) -> Any:
        """Return the choices that all items of one call share, to be found in `self.params`."""
        return None

    def _apply_image(self, image: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _apply_image.")


class Compose:
    """Transforms applied one after another."""

    def __init__(self, transforms: Sequence[Any]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data

    def __repr__(self) -> str:
        return f"Compose({list(self.transforms)})"


def split_for_batches(transform: Any) -> tuple[Compose, Compose]:
    """Split a transform into the steps that need single images, and the last ones, which can take a whole batch."""
    head = [] if transform is None else list(transform.transforms) if type(transform) is Compose else [transform]
    tail: list[Any] = []
    while head and shortcut(head[-1], "_apply_batch", "_apply_image", "_get_params", "__call__"):
        # ToTensor treats a tensor differently from an array, and a batch does not record which it would be.
        if isinstance(head[-1], ToTensor) and any(isinstance(step, ToTensor) for step in tail):
            break
        tail.insert(0, head.pop())
    return Compose(head), Compose(tail)


class ToTensor(BaseTransform):
    """Make a tensor. 8-bit pixels become float32 between 0 and 1."""

    def __init__(self, data_format: str = "CHW", keys: Keys = None) -> None:
        super().__init__(keys)
        channels_first(data_format)
        self.data_format = data_format

    def _apply_image(self, img: Any) -> Any:
        return F.to_tensor(img, self.data_format)

    def _apply_batch(self, images: np.ndarray) -> np.ndarray:
        return scale_batch(images, self.data_format)


class Normalize(BaseTransform):
    """Subtract `mean` and divide by `std`. As in Paddle, a bare number stands for three channels."""

    def __init__(
        self, mean: Any = 0.0, std: Any = 1.0, data_format: str = "CHW", to_rgb: bool = False, keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.mean, self.std = ([each] * 3 if isinstance(each, numbers.Real) else each for each in (mean, std))
        self.data_format, self.to_rgb = data_format, to_rgb

    def _apply_image(self, img: Any) -> Any:
        return F.normalize(img, self.mean, self.std, self.data_format, self.to_rgb)

    def _apply_batch(self, images: np.ndarray) -> np.ndarray:
        return normalize_batch(images, self.mean, self.std, self.data_format, self.to_rgb)


class Transpose(BaseTransform):
    """Reorder the axes, by default from HWC to CHW. A PIL image gives an array."""

    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Keys = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, img: Any) -> Any:
        size_of(img)
        return img.transpose(list(self.order)) if is_tensor(img) else self._apply_batch(np.asarray(img)[None])[0]

    def _apply_batch(self, images: np.ndarray) -> np.ndarray:
        images = images[..., None] if images.ndim == 3 else images
        return images.transpose(0, *(axis + 1 if axis >= 0 else axis for axis in self.order))


class Resize(BaseTransform):
    """Resize to (height, width), or so that the shorter side is `size`."""

    def __init__(self, size: Any, interpolation: str = "bilinear", keys: Keys = None) -> None:
        super().__init__(keys)
        as_pair(size)
        self.size, self.interpolation = size, interpolation

    def _apply_image(self, img: Any) -> Any:
        return F.resize(img, self.size, self.interpolation)


class CenterCrop(BaseTransform):
    """Cut out the middle."""

    def __init__(self, size: Any, keys: Keys = None) -> None:
        super().__init__(keys)
        self.size = as_pair(size)

    def _apply_image(self, img: Any) -> Any:
        return F.center_crop(img, self.size)


class Pad(BaseTransform):
    """Add a border."""

    def __init__(self, padding: Any, fill: Any = 0, padding_mode: str = "constant", keys: Keys = None) -> None:
        super().__init__(keys)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _apply_image(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(BaseTransform):
    """Remove colour."""

    def __init__(self, num_output_channels: int = 1, keys: Keys = None) -> None:
        super().__init__(keys)
        self.num_output_channels = num_output_channels

    def _apply_image(self, img: Any) -> Any:
        return F.to_grayscale(img, self.num_output_channels)
