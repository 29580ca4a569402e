"""Checked downloads into a cache, and safe unpacking of archives."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

WEIGHTS_HOME = os.path.expanduser("~/.cache/paddle/hapi/weights")
TIMEOUT_SECONDS = 10
ATTEMPTS = 3


def is_url(path: str) -> bool:
    """Tell whether `path` is an HTTP or HTTPS address."""
    return str(path).startswith(("http://", "https://"))


def md5file(fname: str | os.PathLike[str]) -> str:
    """Return the MD5 of a file, in hexadecimal."""
    return digest_of(fname, hashlib.md5(usedforsecurity=False))


def digest_of(fname: str | os.PathLike[str], digest: Any) -> str:
    """Feed a file to a `hashlib` object, and return the result in hexadecimal."""
    with open(fname, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    """Return the cached copy of a weights file, downloading it if need be."""
    return get_path_from_url(url, WEIGHTS_HOME, md5sum)


def get_path_from_url(
    url: str,
    root_dir: str | os.PathLike[str],
    md5sum: str | None = None,
    check_exist: bool = True,
    decompress: bool = True,
    method: str = "get",
) -> str:
    """Download `url` into `root_dir` unless it is there, and return its path, or that of an archive's contents."""
    if method not in ("get", "wget"):
        raise ValueError(f"get_path_from_url: method must be 'get' or 'wget', but is {method!r}.")
    path = cached_file(url, Path(root_dir, url.rpartition("/")[2]), md5sum, refresh=not check_exist)
    return _decompress(path) if decompress else path


def cached_file(url: str, path: Path, md5sum: str | None, download: bool = True, refresh: bool = False) -> str:
    """Return `path` once it holds the file at `url`. What is there is only ever replaced by a checked, whole file."""
    if not is_url(url):
        raise ValueError(f"Cannot download {url!r}: it is not an http or https address.")
    problem = f"{path} is missing"
    if path.is_file():
        found = md5sum and md5file(path)
        if found == md5sum and not refresh:
            return str(path)
        problem = f"{path} is to be refreshed" if found == md5sum else f"{path} has MD5 {found} instead of {md5sum}"
    remedy = f"Get {url} and save it as {path}."
    if not download:
        raise FileNotFoundError(f"{problem}, and download=False. {remedy}")
    try:
        _fetch(url, path, md5sum)
    except OSError as error:
        raise RuntimeError(
            f"{problem}, and the download failed: {getattr(error, 'reason', error)}.\n{remedy}"
        ) from None
    return str(path)


def _fetch(url: str, path: Path, md5sum: str | None) -> None:
    import http.client
    import urllib.request

    path.parent.mkdir(parents=True, exist_ok=True)
    partial_file = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        for _ in range(ATTEMPTS):
            # Failing to connect is not retried, so that an offline machine hears at once.
            with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, partial_file.open("wb") as file:
                print(f"Downloading {url} to {path}", file=sys.stderr)
                try:
                    _copy_showing_progress(response, file)
                    whole = not response.length
                except (http.client.HTTPException, ConnectionError, TimeoutError):
                    whole = False
            if not whole:
                failure = "the transfer broke off"
            elif md5sum and (found := md5file(partial_file)) != md5sum:
                failure = f"the server sent a file with MD5 {found} instead of {md5sum}"
            else:
                partial_file.replace(path)
                return
        raise OSError(failure)
    except http.client.HTTPException as error:
        raise OSError(f"the server's reply was not valid ({error!r})") from None
    finally:
        partial_file.unlink(missing_ok=True)


def _copy_showing_progress(response: Any, file: IO[bytes]) -> None:
    total = f" of {response.length / 2**20:.1f}" if response.length else ""
    is_shown = sys.stderr.isatty() or "ipykernel" in sys.modules  # A notebook can redraw a line too.
    try:
        while block := response.read(1 << 20):
            file.write(block)
            if is_shown:
                print(f"\r{file.tell() / 2**20:.1f}{total} MiB", end="", file=sys.stderr, flush=True)
    finally:
        if is_shown:
            print(file=sys.stderr)


def _decompress(fname: str) -> str:
    """Unpack a tar or zip file beside itself and return the contents' path. Other files are returned as they are."""
    import tarfile
    import zipfile
    import zlib

    try:
        return _unpack_if_archive(Path(fname))
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, IndexError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{fname} is damaged or cut short ({error!s:.100}). Remove it, and try again.") from None


def _unpack_if_archive(path: Path) -> str:
    import tarfile
    import zipfile

    if tarfile.is_tarfile(path):
        with tarfile.open(path) as tar:
            members = [member for member in tar if not member.isdir()]
            while tar.fileobj and tar.fileobj.read(1 << 20):
                pass  # gzip checks its CRC only at the very end.
            special = [member.name for member in members if not member.isfile()]
            return _unpack(path, {member.name: partial(tar.extractfile, member) for member in members}, special)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            special = [entry.filename for entry in entries if stat.S_ISLNK(entry.external_attr >> 16)]
            return _unpack(path, {entry.filename: partial(archive.open, entry) for entry in entries}, special)
    if path.name.endswith((".zip", ".tar", ".tgz", ".tar.gz")):
        raise tarfile.ReadError("it is not an archive")
    return str(path)


def _unpack(archive: Path, files: dict[str, Callable[[], IO[bytes] | Any]], special: list[str]) -> str:
    paths = {name: PurePosixPath(name.replace("\\", "/")) for name in files}
    outside = [name for name, path in paths.items() if path.is_absolute() or ".." in path.parts or not path.parts]
    if refused := special + outside:
        raise ValueError(f"{archive} was not unpacked: {refused[0]!r} is a link, a device or outside its folder.")
    tops = {path.parts[0] for path in paths.values()}
    folder = archive.parent if len(tops) == 1 else archive.with_suffix("")
    for name, open_member in files.items():
        target = folder / paths[name]
        if target.exists() and target.stat().st_mtime >= archive.stat().st_mtime:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        partial_file = target.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with open_member() as source, partial_file.open("wb") as file:
                shutil.copyfileobj(source, file)
            partial_file.replace(target)
        finally:
            partial_file.unlink(missing_ok=True)
    return str(folder / tops.pop() if len(tops) == 1 else folder)


def _get_unique_endpoints(trainer_endpoints: Iterable[str]) -> set[str]:
    """Return one `host:port` for each host: the process that downloads for its machine."""
    return set({endpoint.partition(":")[0]: endpoint for endpoint in sorted(trainer_endpoints, reverse=True)}.values())
