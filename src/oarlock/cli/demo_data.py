"""The images that `oarlock demo` trains on: the shipped MNIST digits, or a full set of IDX files."""

from __future__ import annotations

import re
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oarlock.paddle.dataset.mnist import read_pair

HELD_OUT_EVERY = 5


class Digits(NamedTuple):
    """uint8 images [N, 28, 28] and their uint8 labels [N], from 0 to 9."""

    images: np.ndarray
    labels: np.ndarray


def load(directory: Path | None = None) -> tuple[Digits, Digits]:
    """Return the training images and the held-out ones."""
    if directory is None:
        return _shipped()
    if not directory.is_dir():
        raise FileNotFoundError(f"{directory} is not a folder. Give the folder that holds the four IDX files.")
    return _read_split(directory, "train"), _read_split(directory, "t10k")


def _shipped() -> tuple[Digits, Digits]:
    with (resources.files(__package__) / "digits" / "mnist_5k.npz").open("rb") as file, np.load(file) as arrays:
        images, labels = arrays["images"], arrays["labels"]
    # The file has 500 of each digit in turn. Dealing them out puts all ten in every run of ten.
    dealt = np.argsort(labels, kind="stable").reshape(10, -1).T
    held_out = np.arange(len(dealt)) % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
    train, test = dealt[~held_out].ravel(), dealt[held_out].ravel()
    return Digits(images[train], labels[train]), Digits(images[test], labels[test])


def _read_split(directory: Path, split: str) -> Digits:
    image_path, label_path = (
        _find(directory, f"{split}-images-idx3-ubyte"),
        _find(directory, f"{split}-labels-idx1-ubyte"),
    )
    images, labels = read_pair(image_path, label_path)
    if images.shape[1:] != (28, 28):
        raise ValueError(f"{image_path} has images of {images.shape[1]} by {images.shape[2]}; the demo needs 28 by 28.")
    if labels.max() > 9:
        raise ValueError(f"{label_path} has labels up to {labels.max()}; the demo needs labels from 0 to 9.")
    return Digits(images, labels)


def _find(directory: Path, name: str) -> Path:
    """Unpacking tools leave `images.idx3` for `images-idx3`, and sometimes a folder named after the file."""
    pattern = re.compile(name.replace("-", "[-._]") + r"(\.gz)?", re.IGNORECASE)
    matches = [path for path in sorted(directory.iterdir()) if pattern.fullmatch(path.name)]
    nested = [path for folder in matches if folder.is_dir() for path in sorted(folder.iterdir())]
    for path in matches + nested:
        if path.is_file() and pattern.fullmatch(path.name):
            return path
    raise FileNotFoundError(f"{directory} has neither {name} nor {name}.gz.")
