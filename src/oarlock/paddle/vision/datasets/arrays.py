"""Labelled images held in memory, which a DataLoader can read a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...io import Dataset
from ..image import chosen_backend, finished, in_backend
from ..transforms.basic import batch_form

Transform = Callable[[Any], Any] | None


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
        image = self._pixels(images[0])
        if self.backend != "cv2":
            image = in_backend(image, self.backend)
        if self.transform is not None:
            image = self.transform(image)
        return finished(image, self.backend), np.array(labels[0], "int64")

    def __getbatch__(self, indices: Sequence[int]) -> list[np.ndarray] | None:
        if self.backend == "tensor" or (transform := batch_form(self.transform)) is None:
            return None
        images, labels = self._stored(indices)
        images = transform(self._pixels(images))
        return [finished(images, self.backend), labels.astype("int64")]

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
