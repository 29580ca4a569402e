"""Fuzzing of every parser of ours. A mutated file must load, or be refused with a ValueError or OSError."""

import contextlib
import gzip
import io
import itertools
import json
import pickle
import re
import shutil
import tarfile
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.formats import atomic, tensor_stream
from oarlock.paddle.dataset import cifar, mnist, uci_housing
from oarlock.paddle.utils import download

_KEPT = Path(__file__).parents[2] / "tests"
_TOKEN = re.compile(rb'"[^"]*"|-?\d+|true|false|null')
_WILD = [b"0", b"-1", b"99", b"1099511627776", b"1e999", b"null", b"[]", b"{}", b'""']

Sample = tuple[Path, Callable[[], Any]]


def _mutated(data: bytes, rng: Random) -> bytes:
    """Change a few bytes or, in JSON, whole values, so that it still parses."""
    for _ in range(rng.randint(1, 3)):
        if data.startswith(b"{") and rng.random() < 0.9 and (tokens := list(_TOKEN.finditer(data))):
            (start, end), piece = rng.choice(tokens).span(), rng.choice([rng.choice(tokens)[0], rng.choice(_WILD)])
        else:
            # Headers are short and come first.
            start, other = rng.randrange(rng.choice([64, len(data) + 1])), rng.randrange(len(data) + 1)
            piece = rng.choice([rng.randbytes(1), b"\xff" * 4, b"", data[other : other + rng.randint(1, 20)]])
            end = start + rng.choice([0, 1, len(piece), len(piece), len(piece), len(data)])
        data = data[:start] + piece + data[end:]
    # A right checksum lets the damage through to the parser behind it.
    opening, line_end, body = data.partition(b"\n")
    return re.sub(rb'(?<="crc32": ")\w{8}', b"%08x" % zlib.crc32(body), opening) + line_end + body


def _tar(members: dict[str, bytes]) -> bytes:
    with tarfile.open(mode="w", fileobj=(file := io.BytesIO())) as tar:
        for name, data in members.items():
            (entry := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return file.getvalue()


def _models(folder: Path) -> dict[str, Sample]:
    shutil.copytree(_KEPT / "formats" / "data", folder, dirs_exist_ok=True)
    net = paddle.nn.Sequential(paddle.nn.Conv2D(1, 2, 3), paddle.nn.Flatten(), paddle.nn.Linear(8, 2))
    paddle.jit.save(net, folder / "ours" / "net", [paddle.static.InputSpec([None, 1, 4, 4])])
    files = {
        "our program": "ours/net.pdmodel",
        "Paddle 1.8's program": "export-1.8/__model__",
        "Paddle 2's program": "export-2.6/net.pdmodel",
        "Paddle 3's program": "export-3.3/net.json",
    }
    return {name: (path := folder / file, lambda path=path: paddle.jit.load(path)) for name, file in files.items()}


def _samples(folder: Path) -> dict[str, Sample]:
    """Return for each parser a file that it reads, and the call that does so."""
    samples = _models(folder)

    def add(name: str, data: bytes, read: Callable[[Path], Any], file: str = "sample") -> None:
        (path := folder / name / file).parent.mkdir()
        path.write_bytes(data)
        samples[name] = path, lambda: read(path)

    def written(write: Callable[[Path], Any]) -> bytes:
        write(folder / "scratch")
        return (folder / "scratch").read_bytes()

    def zipped(path: Path) -> None:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("top/file", "content" * 9)

    def unpack(path: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path.parent / "top")
        download._decompress(str(path))

    weights, idx = paddle.ones([2, 3]), bytes([0, 0, 8, 1, 0, 0, 0, 3, 7, 8, 9])
    batch = pickle.dumps({"data": np.zeros((1, 3072), "uint8"), "labels": [3]}, 2)
    journal = {"token": "0", "replaced": ["a"], "removed": ["b"]}
    add("pickle", (folder / "paddle-3.3.pdparams").read_bytes(), paddle.load)
    add("binary record", b"".join(tensor_stream.encode(weights.numpy(), [[0, 2]])), paddle.load)
    add("safetensors", written(lambda path: paddle.save({"w": weights}, path, safetensors=True)), paddle.load)
    add("journal", json.dumps(journal).encode(), lambda path: paddle.save({}, path.with_name("a")), atomic.JOURNAL)
    add("IDX", idx, lambda path: mnist._read_idx(path, 1, "labels"))
    add("gzipped IDX", gzip.compress(idx, mtime=0), lambda path: mnist._read_idx(path, 1, "labels"))
    add("CIFAR", _tar({"test_batch": batch})[:5120], lambda path: cifar.read(str(path), 10, "test"))
    add("housing table", b" 1.5" * 14 + b"\n", lambda path: uci_housing._parse(str(path)))
    add("WAV", written(lambda path: paddle.audio.save(path, weights, 8000)), paddle.audio.load)
    add("tar", gzip.compress(_tar({"top/file": b"content" * 9}), mtime=0), unpack, "sample.tgz")
    add("zip", written(zipped), unpack, "sample.zip")
    return samples


def fuzzed_files(folder: Path, count: int, rng: Random) -> tuple[int, str]:
    samples, verdicts = _samples(folder), Counter[str]()
    originals = {name: path.read_bytes() for name, (path, _) in samples.items()}
    for _, read in samples.values():
        read()
    for name in itertools.islice(itertools.cycle(samples), count):
        path, read = samples[name]
        path.write_bytes(_mutated(originals[name], rng))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                read()
            verdicts["loaded"] += 1
        except (ValueError, OSError, NotImplementedError):  # The last is for a model with an unknown operator.
            verdicts["refused"] += 1
        except Exception as error:
            print(f"{name}: {error!r:.200}")
    return count - verdicts.total(), f"{len(samples)} formats; {verdicts['refused']:,} refused, the others loaded"
