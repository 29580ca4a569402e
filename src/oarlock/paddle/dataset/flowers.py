"""Oxford's 102 flowers, as readers. By default a sample is 3 * 224 * 224 floats and a label from 0 to 101."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..reader import Reader
from ..vision.datasets import Flowers
from . import image

Mapper = Callable[[tuple[bytes, int]], Any]


def default_mapper(is_train: bool, sample: tuple[bytes, int]) -> tuple[np.ndarray, int]:
    """Decode, crop and centre the bytes of a photograph."""
    pixels = image.simple_transform(
        image.load_image_bytes(sample[0]), 256, 224, is_train, mean=[103.94, 116.78, 123.68]
    )
    return pixels.ravel(), sample[1]


train_mapper, test_mapper = partial(default_mapper, True), partial(default_mapper, False)


def _reader(mode: str, mapper: Mapper, cycle: bool) -> Reader:
    flowers = Flowers(mode=mode)

    def read() -> Iterator[Any]:
        numbers = sorted(flowers.indexes.tolist())
        for number in itertools.cycle(numbers) if cycle else numbers:
            yield mapper((flowers._archive.read(f"jpg/image_{number:05}.jpg"), int(flowers.labels[number - 1]) - 1))

    return read


def train(
    mapper: Mapper = train_mapper, buffered_size: int = 1024, use_xmap: bool = True, cycle: bool = False
) -> Reader:
    """Return a reader of the largest split, which is officially the test set."""
    return _reader("train", mapper, cycle)


def test(mapper: Mapper = test_mapper, buffered_size: int = 1024, use_xmap: bool = True, cycle: bool = False) -> Reader:
    """Return a reader of what is officially the training set."""
    return _reader("test", mapper, cycle)


def valid(mapper: Mapper = test_mapper, buffered_size: int = 1024, use_xmap: bool = True) -> Reader:
    """Return a reader of the validation set."""
    return _reader("valid", mapper, False)
