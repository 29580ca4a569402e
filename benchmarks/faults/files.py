"""Faults while a checkpoint is written, and damage to it afterwards."""

import contextlib
import ctypes
import errno
import itertools
import os
import resource
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

import children
import saves

_SIZE = 1 << 18
_DISK_BYTES, _DISK_FILES = 8 << 20, 32
_NEW_USERS, _NEW_MOUNTS = 0x10000000, 0x20000


def _in_turn(count: int) -> Iterator[str]:
    return itertools.islice(itertools.cycle(saves.KINDS), count)


def _leftovers(folder: Path) -> bool:
    return any(folder.glob(".oarlock-*"))


def killed_saves(folder: Path, count: int, rng: Random) -> tuple[int, str]:
    """SIGKILL a process that does nothing but save."""
    lost = mid_write = 0
    for kind in _in_turn(count):
        began = time.monotonic()
        saves.save(kind, folder, 0, _SIZE)

        def save_for_ever(ready, kind=kind):
            ready()
            for version in itertools.count(1):
                saves.save(kind, folder, version, _SIZE)

        code, _ = children.interrupt(save_for_ever, rng.uniform(0, 3) * (time.monotonic() - began), signal.SIGKILL)
        mid_write += _leftovers(folder / kind)
        found = saves.version(kind, folder, _SIZE)
        lost += code != -signal.SIGKILL or found is None or not found >= 0
    return lost, f"{mid_write} kills left a write unfinished"


def _mount_small_disk(folder: Path) -> bool:
    """Put a small tmpfs on `folder`, which only this process sees. That needs no privileges, where it is allowed."""
    libc, maps = ctypes.CDLL(None), {"uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    if libc.unshare(_NEW_USERS | _NEW_MOUNTS):
        return False
    with contextlib.suppress(OSError):
        for name, text in {"setgroups": "deny", **maps}.items():
            Path("/proc/self", name).write_text(text)
        options = f"size={_DISK_BYTES},nr_inodes={_DISK_FILES}".encode()
        return not libc.mount(b"tmpfs", bytes(folder), b"tmpfs", ctypes.c_ulong(0), options)
    return False


@contextlib.contextmanager
def _nearly_full(folder: Path, needed: int, rng: Random) -> Iterator[None]:
    """Leave too few files, or a random share of the bytes, or all but a few pages, which a journal may need."""
    (ballast := folder / "ballast").mkdir()
    disk, shortage = os.statvfs(folder), rng.choice(["files", "bytes", "pages"])
    if shortage == "files":
        for number in range(disk.f_ffree - rng.randrange(4)):
            (ballast / str(number)).touch()
    else:
        left = rng.randrange(needed) if shortage == "bytes" else needed - rng.randrange(2) * disk.f_frsize
        (ballast / "bytes").write_bytes(bytes(disk.f_bavail * disk.f_frsize - left))
    yield
    shutil.rmtree(ballast)


@contextlib.contextmanager
def _size_limit(folder: Path, needed: int, rng: Random) -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (rng.randrange(4 * _SIZE), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


def full_disk(folder: Path, count: int, rng: Random) -> tuple[int, str]:
    """A save that does not fit must raise, keep the old content and leave nothing behind."""

    def trials():
        is_real, harmed, refused = _mount_small_disk(folder), 0, 0
        for kind in _in_turn(count):
            saves.save(kind, folder, 0, _SIZE)
            needed, expected = sum(file.stat().st_blocks * 512 for file in (folder / kind).iterdir()), 1
            with (_nearly_full if is_real else _size_limit)(folder, needed, rng):
                try:
                    saves.save(kind, folder, 1, _SIZE)
                except OSError as error:
                    is_clear = error.errno in (errno.ENOSPC, errno.EFBIG) and "nothing was changed" in str(error)
                    expected, refused = 0 if is_clear else -1, refused + 1
                harmed += saves.version(kind, folder, _SIZE) != expected or _leftovers(folder / kind)
            shutil.rmtree(folder / kind)
        cause = "a full tmpfs" if is_real else "a limit on file size, since no tmpfs could be mounted"
        return harmed, f"{refused} saves were refused by {cause}"

    return children.result_of(trials)


def flipped_bits(folder: Path, count: int, rng: Random) -> tuple[int, str]:
    """Flip one bit of a small file, so that many flips hit its structure and not only its numbers."""
    silent = 0
    for kind in saves.KINDS:
        saves.save(kind, folder, 1, 64)
        assert saves.version(kind, folder, 64) == 1
    for kind in _in_turn(count):
        path = rng.choice(sorted(file for file in (folder / kind).iterdir() if file.name != saves.KINDS[kind].unread))
        damaged = bytearray(whole := path.read_bytes())
        damaged[at := rng.randrange(len(damaged))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        if saves.version(kind, folder, 64) is not None:
            print(f"{kind} loaded {path.name} with byte {at} changed", file=sys.stderr)
            silent += 1
        path.write_bytes(whole)
    return silent, "a failure is a load that raises no ValueError"
