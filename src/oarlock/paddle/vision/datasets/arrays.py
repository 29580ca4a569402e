"""Labelled images held in memory, which a DataLoader can read a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...io.collate import stack_samples
from ...io.dataset import Dataset, EachSample
from ..image import chosen_backend, finished, in_backend
from ..transforms.basic import split_for_batches
from ..transforms.pixels import is_array, is_pil

Transform = Callable[[Any], Any] | None


def _stack_plainly(images: Sequence[Any]) -> bool:
    """Tell whether the images are alike, and of a kind that means the same once stacked into one array."""
    if all(map(is_pil, images)):
        return len({(image.mode, image.size) for image in images}) == 1 and images[0].mode in ("L", "RGB")
    if all(map(is_array, images)):
        return len({(image.dtype, image.shape) for image in images}) == 1 and images[0].dtype in ("uint8", "float32")
    return False


class ImageArrays(Dataset):
    """Samples (image, label) from uint8 images, NHW or NHWC, and integer labels."""

    def __init__(
        self, images: np.ndarray, labels: np.ndarray, transform: Transform = None, backend: str | None = None
    ) -> None:
        self.images, self.labels = images, labels.astype("int64")
        self.transform, self.backend = transform, chosen_backend(backend)
        self._image_shape = images.shape[1:]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, idx: int) -> tuple[Any, np.ndarray]:
        images, labels = self._stored([idx])
        image = self._single(self._pixels(images[0]))
        if self.transform is not None:
            image = self.transform(image)
        return finished(image, self.backend), np.array(labels[0], "int64")

    def __getbatch__(self, indices: Sequence[int], each: EachSample) -> list[Any] | None:
        if self.backend == "tensor":
            return None
        stored, labels = self._stored(indices)
        images, (head, tail) = self._pixels(stored), split_for_batches(self.transform)
        if head.transforms:
            singles = each(lambda place: head(self._single(images[place])))
            if not _stack_plainly(singles):
                samples = [finished(tail(single), self.backend) for single in singles]
                return [stack_samples(samples, "sample[0]"), labels.astype("int64")]
            images = stack_samples(singles)
        for step in tail.transforms:
            images = step._apply_batch(images)
        return [finished(images, self.backend), labels.astype("int64")]

    def _single(self, pixels: np.ndarray) -> Any:
        return pixels if self.backend == "cv2" else in_backend(pixels, self.backend)

    def _stored(self, indices: Any) -> tuple[np.ndarray, np.ndarray]:
        # Programs cut these attributes short, or replace them with lists of their own.
        images, labels = (
            each[list(indices)] if isinstance(each, np.ndarray) else np.array([each[index] for index in indices])
            for each in (self.images, self.labels)
        )
        return images.reshape(len(indices), *self._image_shape), labels

    def _pixels(self, stored: np.ndarray) -> np.ndarray:
        """Return stored images in the dtype that the transform is given."""
        return stored.astype("uint8", copy=False)
