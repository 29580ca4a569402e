"""The dataset cache, and file handling that the datasets share."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import os
import posixpath
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..utils.download import cached_file, md5file

__all__ = ["DATA_HOME", "download", "md5file"]

File = str | os.PathLike[str]
Source = tuple[File | None, str, str]  # A path given by the user, or else where to download and the MD5 to expect.

DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")


def download(url: str, module_name: str, md5sum: str | None, save_name: str | None = None) -> str:
    """Return the path of a file under `DATA_HOME/module_name`, downloading it unless it is there and intact."""
    return cached_file(url, _cache_path(url, module_name, save_name), md5sum)


def _cache_path(url: str, module_name: str, save_name: str | None = None) -> Path:
    return Path(DATA_HOME, module_name, save_name or url.rpartition("/")[2])


def locate(module_name: str, download: bool, *sources: Source) -> list[str]:
    """Return a path for each source. If one cannot be had, the error lists all that are still missing."""
    paths = []
    for place, (given, url, md5sum) in enumerate(sources):
        cached = _cache_path(url, module_name)
        try:
            paths.append(cached_file(url, cached, md5sum, download) if given is None else os.path.expanduser(given))
        except (FileNotFoundError, RuntimeError) as error:
            others = [(url, _cache_path(url, module_name)) for given, url, _ in sources[place + 1 :] if given is None]
            steps = [f"\nGet {url} and save it as {path}." for url, path in others if not path.exists()]
            raise type(error)(f"{error}{''.join(steps)}") from None
    return paths


def checked_mode(dataset: object, mode: str, *modes: str) -> str:
    """Return `mode` in lower case, if it is one of `modes`."""
    if str(mode).lower() not in modes:
        raise ValueError(f"{type(dataset).__name__}: mode must be one of {modes}, but is {mode!r}.")
    return mode.lower()


@contextlib.contextmanager
def open_tar(path: File) -> Iterator[tarfile.TarFile]:
    """Open a tar file, compressed or not. Damage found while reading it is a ValueError that names it."""
    try:
        with tarfile.open(path) as tar:
            yield tar
            while isinstance(tar.fileobj, gzip.GzipFile) and tar.fileobj.read(1 << 20):
                pass  # gzip checks its CRC only at the very end.
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is damaged, cut short or not a tar archive: {str(error).splitlines()[0]}") from None


def tar_files(path: File, pattern: str | re.Pattern[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and bytes of each file in an archive whose name starts with a match of `pattern`."""
    with open_tar(path) as tar:
        for member in tar:
            name = posixpath.normpath(member.name)
            wanted = member.isfile() and re.match(pattern, name) and not posixpath.basename(name).startswith("._")
            if wanted and (file := tar.extractfile(member)):
                yield name, file.read()


def tar_members(path: File, *endings: str) -> list[bytes]:
    """Return the bytes of the file whose name has each of these endings."""
    files = dict(tar_files(path, f".*({'|'.join(map(re.escape, endings))})$"))
    found = [[data for name, data in files.items() if name.endswith(ending)] for ending in endings]
    for ending, matches in zip(endings, found):
        if not matches:
            raise ValueError(f"{path} has no file {ending}.")
    return [matches[0] for matches in found]


def lines(data: bytes) -> list[str]:
    """Return the lines of a text, stripped."""
    # Bytes split only at line ends. Text would also split at Unicode's other separators.
    return [line.decode().strip() for line in decode_text(data).encode().splitlines()]


def decode_text(data: bytes) -> str:
    """Decode UTF-8, or UTF-16 if there is a byte-order mark."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def vocabulary(counts: Counter[Any], cutoff: int) -> dict[Any, int]:
    """Number the words seen more than `cutoff` times, commonest first, and then '<unk>'."""
    words = sorted((word for word in counts if counts[word] > cutoff), key=lambda word: (-counts[word], word))
    return {word: number for number, word in enumerate([*words, "<unk>"])}
