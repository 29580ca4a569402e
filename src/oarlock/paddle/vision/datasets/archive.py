"""Reading images out of a tar file by name, from any number of worker processes."""

from __future__ import annotations

import io
import posixpath
from typing import Any

from ...dataset.common import File, open_tar, tar_files
from ..image import decode


class ImageArchive:
    """A plain tar file is read in place. A compressed one cannot be, so its files are kept in memory."""

    def __init__(self, path: File) -> None:
        self.path = path
        with open_tar(path) as tar:
            plain = isinstance(tar.fileobj, io.BufferedReader)
            members = [member for member in tar if member.isfile()] if plain else []
        self._spans = {posixpath.normpath(member.name): (member.offset_data, member.size) for member in members}
        self._contents = {} if plain else dict(tar_files(path, ""))

    def read(self, name: str) -> bytes:
        """Return a file's bytes."""
        if name in self._contents:
            return self._contents[name]
        if name not in self._spans:
            raise FileNotFoundError(f"{self.path} has no file {name}.")
        offset, size = self._spans[name]
        with open(self.path, "rb") as file:  # Opened each time, because forked workers would share one position.
            file.seek(offset)
            return file.read(size)

    def image(self, name: str) -> Any:
        """Return a file as a PIL image."""
        return decode(io.BytesIO(self.read(name)), f"{name} in {self.path}")
