"""Compiled kernels on disk. The cache is only ever a short cut: what is missing or damaged is compiled again."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from oarlock.backends.cpu import llvm, progress
from oarlock.backends.cpu.isa import Isa
from oarlock.ir import debug

# Part of every key. Raise it when the same LLVM IR should give other code.
_FORMAT_VERSION = 1
_DIGEST_BYTES = 32
LIMIT_BYTES = 256 << 20
# The key and name of the function at each address, and the other way round.
loaded: dict[int, tuple[str, str]] = {}
_addresses: dict[tuple[str, tuple[str, ...]], tuple[int, ...]] = {}


class Counts:
    compiled = 0


def directory() -> Path:
    chosen = os.environ.get("OARLOCK_CACHE_DIR")
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(chosen) if chosen else Path(base, "oarlock", "kernels")


def load(text: str, isa: Isa, names: tuple[str, ...] = ("kernel",)) -> tuple[int, ...]:
    """Return the addresses of the named functions in a module of LLVM IR."""
    debug.show("LLVM IR", text, from_level=3)
    key = hashlib.sha256(repr((_FORMAT_VERSION, llvm.version(), isa, text)).encode()).hexdigest()
    if addresses := load_by_key(key, names):
        return addresses
    with progress.compiling():
        code = llvm.compile_module(text, isa.triple, isa.cpu, isa.features)
    Counts.compiled += 1
    write(key, code)
    return _link(key, code, names)


def load_by_key(key: str, names: tuple[str, ...]) -> tuple[int, ...] | None:
    if (key, names) in _addresses:
        return _addresses[key, names]
    if (code := read(key)) is None:
        return None
    return _link(key, code, names)


def _link(key: str, code: bytes, names: tuple[str, ...]) -> tuple[int, ...]:
    addresses = _addresses[key, names] = llvm.link(code, names)
    loaded.update({address: (key, name) for address, name in zip(addresses, names)})
    return addresses


def read(key: str) -> bytes | None:
    return _read(directory() / f"{key}.kernel")


def write(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        _write(directory() / f"{key}.kernel", content)


def _digest(path: Path, code: bytes) -> bytes:
    # The name is hashed too, so that one kernel's file cannot pass for another's.
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    code = content[_DIGEST_BYTES:]
    return code if content[:_DIGEST_BYTES] == _digest(path, code) else None


def _write(path: Path, code: bytes) -> None:
    """Write under another name and then rename, so that other processes see the whole file or none."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".kernel")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(_digest(path, code) + code)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
    # Names are random, so about one write in every 4 MiB pays for listing the directory.
    if int(path.name[:2], 16) <= len(code) >> 14:
        trim(LIMIT_BYTES)


def entries() -> list[tuple[os.stat_result, Path]]:
    found = []
    for file in directory().glob("*.kernel"):
        with contextlib.suppress(FileNotFoundError):  # Another process may be trimming.
            found.append((file.stat(), file))
    return found


def trim(keep_bytes: int) -> None:
    """Remove the oldest kernels, until at most `keep_bytes` of them remain."""
    total = 0
    for status, file in sorted(entries(), key=lambda entry: -entry[0].st_mtime):
        total += status.st_size or 1
        if total > keep_bytes:
            file.unlink(missing_ok=True)
