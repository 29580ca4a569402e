"""Datasets made of the image files under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...dataset.common import File
from ...io import Dataset
from ..image import as_rgb, decode, get_image_backend, in_backend
from .arrays import Transform

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def has_valid_extension(filename: str, extensions: str | Sequence[str]) -> bool:
    """Tell whether `filename` ends in one of `extensions`, in any case."""
    endings = [extensions] if isinstance(extensions, str) else extensions
    return filename.lower().endswith(tuple(ending.lower() for ending in endings))


def pil_loader(path: File) -> Any:
    """Read a file as an RGB PIL image."""
    return as_rgb(decode(path, path))


def default_loader(path: File) -> Any:
    """Read a file as an RGB image of the kind that `set_image_backend` chose."""
    return in_backend(pil_loader(path), get_image_backend())


def _is_clutter(name: str) -> bool:
    """Hidden names include notebook checkpoints, and the `._photo.jpg` files of macOS, which are not images."""
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _walk(folder: str, parents: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder with its files' names, following links except those that lead back up."""
    real = os.path.realpath(folder)
    if real in parents:
        return
    entries = [entry for entry in os.scandir(folder) if not _is_clutter(entry.name)]
    yield folder, sorted(entry.name for entry in entries if not entry.is_dir())
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, (*parents, real))


class _Folder(Dataset):
    def __init__(
        self,
        root: File,
        loader: Callable[[str], Any] | None = None,
        extensions: Sequence[str] | None = None,
        transform: Transform = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        self.root, self.transform, self.loader = os.path.expanduser(root), transform, loader or default_loader
        self.extensions = IMG_EXTENSIONS if extensions is None and is_valid_file is None else extensions
        self._is_valid_file = is_valid_file
        self.samples = self._find_samples()
        if not self.samples:
            wanted = "that is_valid_file accepts" if self.extensions is None else f"ending in {self.extensions}"
            raise RuntimeError(f"{type(self).__name__} found no files {wanted} {self._where()}.")

    def __len__(self) -> int:
        return len(self.samples)

    def _find_samples(self) -> list[Any]:
        return self._files_under(self.root)

    def _where(self) -> str:
        return f"under {self.root}"

    def _files_under(self, top: str) -> list[str]:
        paths = [os.path.join(folder, name) for folder, names in sorted(_walk(top)) for name in names]
        if self.extensions is not None:
            paths = [path for path in paths if has_valid_extension(path, self.extensions)]
        return list(filter(self._is_valid_file, paths))

    def _load(self, path: str) -> Any:
        image = self.loader(path)
        return image if self.transform is None else self.transform(image)


class ImageFolder(_Folder):
    """Samples [image], one for each image at any depth under `root`."""

    def __getitem__(self, index: int) -> list[Any]:
        return [self._load(self.samples[index])]


class DatasetFolder(_Folder):
    """Samples (image, label). Each subfolder of `root` is a class, numbered in sorted order."""

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.samples[index]
        return self._load(path), label

    def _find_classes(self, folder: str) -> tuple[list[str], dict[str, int]]:
        classes = sorted(entry.name for entry in os.scandir(folder) if entry.is_dir() and not _is_clutter(entry.name))
        return classes, {name: label for label, name in enumerate(classes)}

    def _find_samples(self) -> list[Any]:
        self.classes, self.class_to_idx = self._find_classes(self.root)
        labelled = sorted(self.class_to_idx.items())
        samples = [
            (path, label) for name, label in labelled for path in self._files_under(os.path.join(self.root, name))
        ]
        self.targets = [label for _, label in samples]
        return samples

    def _where(self) -> str:
        return f"in the subfolders of {self.root}. It needs one folder for each class; for loose files, use ImageFolder"
