"""Faults while a checkpoint is written, and damage to it afterwards."""

import io
import itertools
import resource
import signal
import sys
import time
from pathlib import Path
from random import Random

import children
import numpy as np

from oarlock import paddle
from oarlock.paddle.serialization import load_set, save_set

_ELEMENTS = 1 << 18
_MEMBERS = ["m.pdparams", "m.pdopt"]
_FORMATS = [{}, {"safetensors": True}, {"use_binary_format": True}]
# The kinds of save, taken in turn: one file in each format, and a set of files.
_KINDS = [*_FORMATS, None]


def _save(folder: Path, kind: dict | None, version: int) -> None:
    tensor = paddle.to_tensor(np.full(_ELEMENTS, version, "float32"))
    if kind is None:
        save_set({folder / name: {"w": tensor} for name in _MEMBERS})
    else:
        paddle.save(tensor if "use_binary_format" in kind else {"w": tensor}, folder / _MEMBERS[0], **kind)


def _version(folder: Path, kind: dict | None) -> float | None:
    """Return the version that loads, or None if none does, or a mix."""
    try:
        loaded = load_set([folder / name for name in _MEMBERS[: 2 if kind is None else 1]], return_numpy=True)
        values = np.stack([each["w"] if isinstance(each, dict) else each for each in loaded])
    except ValueError:
        return None
    return values.max() if values.shape[1:] == (_ELEMENTS,) and values.min() == values.max() else None


def killed_saves(folder: Path, count: int, rng: Random) -> tuple[int, str]:
    """SIGKILL a process that does nothing but save."""
    lost = mid_write = 0
    for kind in itertools.islice(itertools.cycle(_KINDS), count):
        began = time.monotonic()
        _save(folder, kind, 0)

        def save_for_ever(ready, kind=kind):
            ready()
            for version in itertools.count(1):
                _save(folder, kind, version)

        code, _ = children.interrupt(save_for_ever, rng.uniform(0, 3) * (time.monotonic() - began), signal.SIGKILL)
        mid_write += any(folder.glob(".oarlock-*"))
        lost += code != -signal.SIGKILL or _version(folder, kind) is None
    return lost, f"{mid_write} kills left a write unfinished"


def full_disk(folder: Path, count: int, rng: Random) -> tuple[int, str]:
    """Let the kernel refuse a save's bytes from a random one on, by a limit on the size of files."""

    def save_within(kind, limit):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        try:
            _save(folder, kind, 1)
        except OSError:
            sys.exit(0)
        sys.exit(1)

    harmed = 0
    for kind in itertools.islice(itertools.cycle(_KINDS), count):
        _save(folder, kind, 0)
        code = children.finish(save_within, kind, rng.randrange(4 * _ELEMENTS))
        harmed += code != 0 or _version(folder, kind) != 0 or any(folder.glob(".oarlock-*"))
    return harmed, "each must raise, keep the old content and leave nothing behind"


def flipped_bits(folder: Path, count: int, rng: Random) -> tuple[int, str]:
    """Flip one bit of a small file, so that many flips hit its structure and not only its numbers."""
    tensor, silent = paddle.to_tensor(np.arange(64, dtype="float32")), 0
    for options in itertools.islice(itertools.cycle(_FORMATS), count):
        file = io.BytesIO()
        paddle.save(tensor if "use_binary_format" in options else {"w": tensor}, file, **options)
        damaged = bytearray(file.getvalue())
        damaged[rng.randrange(len(damaged))] ^= 1 << rng.randrange(8)
        (path := folder / "m.pdparams").write_bytes(damaged)
        try:
            paddle.load(path)
            silent += 1
        except ValueError:
            pass
    return silent, "a failure is a load that raises no ValueError"
