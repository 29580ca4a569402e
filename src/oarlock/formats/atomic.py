"""Writes a file, or a set of files, so that a crash at any moment leaves either all the old or all the new.

New content is staged beside its target, flushed, and renamed over it. Several renames are not one step, so a set
first commits a journal that names them: readers follow a journal that a crash left, and the next writer completes it.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import secrets
import stat
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from oarlock.formats.reader import check_version, naming

JOURNAL = ".oarlock-journal"
_VERSION = 1
# Our locks last for a few renames. One held for longer is some other program's, and is no reason to hang.
_LOCK_PATIENCE = 5.0

PathLike = str | os.PathLike[str]
Chunks = Iterable[bytes | memoryview]


class _Journal(NamedTuple):
    """The members of a committed set, by their names in the journal's folder."""

    token: str
    replaced: list[str]
    removed: list[str]
    version: int = _VERSION


def write_files(contents: Mapping[Any, Chunks | None]) -> None:
    """Replace the files durably and as one. They share a folder, but some may lie further down in it.

    None removes a file. Symbolic links are followed.
    """
    paths = [Path(path).absolute() for path in contents]
    if not paths:
        return
    folder, names = _home(paths)
    plan, staged = _Journal(secrets.token_hex(8), [], []), {}
    for name, chunks in zip(names, contents.values()):
        target = _resolve(folder / name)
        if chunks is None:
            if os.sep in name:
                raise ValueError(f"{target} cannot be removed as part of a set in another folder.")
            plan.removed.append(name)
        elif target.exists() and not target.is_file():  # a pipe or a device is written to, never replaced
            with open(folder / name, "wb") as stream:
                stream.writelines(chunks)
        else:
            plan.replaced.append(name)
            staged[target] = chunks
    with contextlib.ExitStack() as stack:
        stack.callback(_discard, folder, plan)
        with _harmless(paths[0]):
            for parent in {folder, *[(folder / name).parent for name in plan.replaced]}:
                _make_folder(parent)
            stack.enter_context(_claim(folder, list(staged), plan.token))
        for target, chunks in staged.items():
            with _harmless(target):
                _stage(target, plan.token, chunks)
        with _locked(folder, fcntl.LOCK_EX):
            _recover(folder)
            if len(plan.replaced) + len(plan.removed) > 1:
                with _harmless(paths[0]):
                    _commit(folder, plan)
                _sync_folder(folder)
            _apply(folder, plan)


@contextlib.contextmanager
def open_files(paths: Sequence[PathLike], top: Path | None = None) -> Iterator[list[BinaryIO | None]]:
    """Open files of one folder as a single `write_files` left them, with None for each that is missing.

    `top` is the set's own folder, if they lie further down in it.
    """
    members, homes = [Path(path).absolute() for path in paths], [top.absolute()] if top else []
    with contextlib.ExitStack() as stack:
        with contextlib.ExitStack() as locks:
            for folder in sorted({*homes, *[path.parent for each in members for path in (each, _resolve(each))]}):
                locks.enter_context(_locked(folder, fcntl.LOCK_SH))
            files: list[BinaryIO | None] = []
            for member in members:
                try:
                    files.append(stack.enter_context(open(_committed(member, homes), "rb")))
                except (FileNotFoundError, NotADirectoryError):
                    files.append(None)
        yield files


def _resolve(path: Path) -> Path:
    resolved = Path(os.path.realpath(path))
    # A link such as /dev/stdout may lead to a pipe, which has no path of its own.
    return path if path.exists() and not resolved.exists() else resolved


def _home(paths: list[Path]) -> tuple[Path, list[str]]:
    """Return the folder for the set's journal, and its members' names there."""
    targets = [_resolve(path) for path in paths]
    if len(set(targets)) < len(targets):
        raise ValueError(f"A set of files names the same file twice: {', '.join(map(str, paths))}.")
    for members in (targets, paths):
        folders = {_resolve(member.parent) for member in members}
        if len(folders) == 1:
            return folders.pop(), [member.name for member in members]
    top = min((path.parent for path in paths), key=lambda parent: len(parent.parts))
    if all(path.is_relative_to(top) and ".." not in path.relative_to(top).parts for path in paths):
        return _resolve(top), [str(path.relative_to(top)) for path in paths]
    raise ValueError(f"Files saved as a set must be in one folder, but these are not: {', '.join(map(str, paths))}.")


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _staged(target: Path, token: str) -> Path:
    # A digest, because the target's own name may leave no room for more.
    return target.with_name(f".oarlock-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-{token}.tmp")


@contextlib.contextmanager
def _harmless(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror}, so nothing was changed", str(target)) from None


@contextlib.contextmanager
def _claim(folder: Path, targets: list[Path], token: str) -> Iterator[None]:
    """Clear away what dead writers staged for these targets, and show that this writer is alive.

    It does so by locking one staged file in each folder, since a set may have more files than can be open at once.
    """
    with contextlib.ExitStack() as stack:
        with _locked(folder, fcntl.LOCK_EX):
            _recover(folder)
            _remove_abandoned([*targets, folder / JOURNAL])
            for target in {target.parent: target for target in targets}.values():
                file = stack.enter_context(open(_staged(target, token), "xb"))
                with contextlib.suppress(OSError):  # not every file system has locks
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _remove_abandoned(targets: list[Path]) -> None:
    for parent in {target.parent for target in targets}:
        by_writer: dict[str, list[Path]] = {}
        for path in parent.glob(".oarlock-*-*.tmp"):
            by_writer.setdefault(path.stem.rpartition("-")[2], []).append(path)
        for token, leftovers in by_writer.items():
            with contextlib.suppress(OSError):
                for leftover in leftovers:
                    with open(leftover, "rb") as file:
                        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                # The others may be committed by a journal in another folder, from which links lead here.
                for leftover in {_staged(target, token) for target in targets}.intersection(leftovers):
                    leftover.unlink()


def _stage(target: Path, token: str, chunks: Chunks) -> None:
    """Write the file that will replace `target`, through to the disk."""
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    with open(_staged(target, token), "wb") as file:
        with contextlib.suppress(OSError):  # not every file system has modes, and the target may be new
            os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def _commit(folder: Path, plan: _Journal) -> None:
    _stage(folder / JOURNAL, plan.token, [json.dumps(plan._asdict()).encode()])
    for parent in _parents(folder, plan):
        _sync_folder(parent)
    os.replace(_staged(folder / JOURNAL, plan.token), folder / JOURNAL)


def _apply(folder: Path, plan: _Journal, repeat: bool = False) -> None:
    for name in plan.replaced:
        target = _resolve(folder / name)
        if not repeat or _staged(target, plan.token).exists():
            os.replace(_staged(target, plan.token), target)
    for name in plan.removed:
        (folder / name).unlink(missing_ok=True)
    for parent in _parents(folder, plan):
        _sync_folder(parent)
    if _read_journal(folder) == plan:
        (folder / JOURNAL).unlink()
        _sync_folder(folder)


def _recover(folder: Path) -> None:
    if unfinished := _read_journal(folder):
        _apply(folder, unfinished, repeat=True)


def _discard(folder: Path, plan: _Journal) -> None:
    """Remove what a failed write staged, unless it got as far as committing."""
    with contextlib.suppress(OSError, ValueError):
        if _read_journal(folder) != plan:
            for name in [*plan.replaced, JOURNAL]:
                _staged(_resolve(folder / name), plan.token).unlink(missing_ok=True)


def _committed(path: Path, homes: list[Path]) -> Path:
    """Return where the committed content of `path` lies."""
    target = _resolve(path)
    for member, folder in [(path, path.parent), (target, target.parent), *[(path, home) for home in homes]]:
        if journal := _read_journal(folder):
            name = str(member.relative_to(folder))
            if name in journal.removed:
                raise FileNotFoundError(path)
            if name in journal.replaced and _staged(target, journal.token).exists():
                return _staged(target, journal.token)
    return path


def _read_journal(folder: Path) -> _Journal | None:
    try:
        with open(folder / JOURNAL, "rb") as file:
            fields = json.loads(file.read(1 << 24))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, RecursionError):
        fields = None
    with naming(folder / JOURNAL), contextlib.suppress(TypeError, AttributeError):
        check_version(fields.get("version", 1), _VERSION)
        journal = _Journal(**fields)
        names = [part for name in journal.replaced for part in name.split(os.sep)] + journal.removed
        # A journal may have come with a download, so it can name nothing outside its folder.
        if journal.token.isalnum() and isinstance(journal.replaced, list) and all(map(_is_plain_name, names)):
            return journal
    raise ValueError(f"{folder / JOURNAL} is damaged. Remove it; the files last saved beside it may be of two saves.")


def _is_plain_name(name: object) -> bool:
    return isinstance(name, str) and name not in ("", ".", "..") and os.sep not in name and "\0" not in name


def _parents(folder: Path, plan: _Journal) -> set[Path]:
    parents = {_resolve(folder / name).parent for name in plan.replaced}
    return parents | {folder} if plan.removed else parents


def _sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):  # it cannot be done here
            raise


@contextlib.contextmanager
def _locked(folder: Path, kind: int) -> Iterator[None]:
    """Keep other readers and writers from seeing a set in mid-change, where the file system has locks."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            deadline = time.monotonic() + _LOCK_PATIENCE
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
                except BlockingIOError:
                    time.sleep(0.002)
                else:
                    # Closing would not release it if another thread forked meanwhile.
                    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                    break
        yield
