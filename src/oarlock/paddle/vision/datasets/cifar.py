"""CIFAR-10 and CIFAR-100."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...dataset import cifar, common
from .arrays import ImageArrays, Transform


def _as_images(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


class Cifar10(ImageArrays):
    """Colour photographs, 32 by 32, in 10 classes. A label has shape []."""

    _classes = 10

    def __init__(
        self,
        data_file: common.File | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        self.mode = common.checked_mode(self, mode, "train", "test")
        self.data_file = cifar.locate(self._classes, data_file, download)
        rows, labels = cifar.read(self.data_file, self._classes, self.mode)
        super().__init__(_as_images(rows), labels, transform, backend)

    @functools.cached_property
    def data(self) -> list[tuple[np.ndarray, int]]:
        """Pairs (flat CHW image, label). Once a program has touched this list, samples come from it."""
        return list(zip(self.images.transpose(0, 3, 1, 2).reshape(len(self.images), -1), self.labels.tolist()))

    def __len__(self) -> int:
        return len(vars(self).get("data", self.labels))

    def _stored(self, indices: Any) -> tuple[np.ndarray, np.ndarray]:
        if "data" not in vars(self):
            return super()._stored(indices)
        rows, labels = zip(*(self.data[index] for index in indices))
        return _as_images(np.array(rows)), np.array(labels)


class Cifar100(Cifar10):
    """Colour photographs, 32 by 32, in 100 classes."""

    _classes = 100
