"""Reads untrusted files without believing the sizes that they state."""

import contextlib
import io
from collections.abc import Iterator
from typing import BinaryIO


class FormatError(ValueError):
    """What is wrong with a file, worded to follow its name: "is truncated: ..."."""


@contextlib.contextmanager
def naming(subject: object) -> Iterator[None]:
    """Turn a FormatError into a ValueError that names the file."""
    try:
        yield
    except FormatError as error:
        raise ValueError(f"{subject} {error}") from None


def check_version(found: object, newest: int) -> None:
    """Refuse a file that a later Oarlock wrote."""
    if not isinstance(found, int) or found > newest:
        raise FormatError(f"has format version {found}, and this Oarlock reads up to {newest}. Upgrade it.")


class Reader:
    """A binary file that refuses a read past its end before allocating for it."""

    def __init__(self, file: BinaryIO) -> None:
        seekable = getattr(file, "seekable", None)
        self.file = file if seekable and seekable() else io.BytesIO(file.read())
        self.position = self.file.tell()
        self.file.seek(0, io.SEEK_END)
        self.end = self.file.tell()
        self.file.seek(self.position)

    @property
    def remaining(self) -> int:
        """The number of bytes not yet read."""
        return self.end - self.position

    def read(self, size: int) -> bytes:
        """Return exactly `size` bytes."""
        if size < 0:
            raise FormatError(f"is damaged: it states a negative size at byte {self.position:,}.")
        data = self.file.read(size) if size <= self.remaining else b""
        # Unbuffered files may return less than was asked for.
        while 0 < len(data) < size and (more := self.file.read(size - len(data))):
            data += more
        if len(data) < size:
            raise FormatError(
                f"is truncated or damaged: it needs {size:,} more bytes at byte {self.position:,}, "
                f"and has {self.remaining:,}."
            )
        self.position += size
        return data

    def readline(self) -> bytes:
        """Return the bytes up to and including the next newline."""
        line = self.file.readline(self.remaining)
        self.position += len(line)
        return line if line.endswith(b"\n") else line + self.read(1)

    def integer(self, size: int) -> int:
        """Read an unsigned little-endian integer of `size` bytes."""
        return int.from_bytes(self.read(size), "little")

    def peek(self, size: int) -> bytes:
        """Return up to `size` bytes and leave them unread."""
        start = self.position
        data = self.read(min(size, self.remaining))
        self.seek(start)
        return data

    def seek(self, position: int) -> None:
        """Continue reading at `position`."""
        self.file.seek(position)
        self.position = position
