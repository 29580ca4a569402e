"""Checkpoint files: sealed on writing, recognised and checked on reading."""

import pickle
import re
from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from oarlock.formats import identify, safetensors_file, seal, tensor_stream
from oarlock.formats.pickler import pickle_chunks
from oarlock.formats.reader import FormatError, Reader
from oarlock.formats.unpickler import unpickle

# In a pickle the seal is the first string, dropped at once, so any unpickler reads past it.
_BEFORE_SEAL = pickle.BINUNICODE + seal.SIZE.to_bytes(4, "little")
_SEAL_START = 2 + len(_BEFORE_SEAL)
# Protocols 2 and 3 cannot hold 4 GiB in one string, so Paddle cuts big arrays up and lists the pieces under this key.
_PIECES = "UnpackBigParamInfor@@"
_PIECE_BYTES = 2**30 - 1


class Encoded(NamedTuple):
    """A file in pieces, and what it names that `read` will refuse."""

    chunks: list[bytes]
    foreign: list[str]


def encode(value: Any, protocol: int = 4) -> Encoded:
    """Return the sealed pickle of nested arrays and plain values. bfloat16 is written as uint16, as Paddle does."""
    if protocol < 4 and isinstance(value, dict):
        value = _cut_big_arrays(value)
    (first, *rest), foreign = pickle_chunks(value, protocol)
    opening, body = first[:2] + _BEFORE_SEAL, [pickle.POP, first[2:], *rest]
    return Encoded([opening, seal.make([opening, *body]), *body], foreign)


def encode_binary(arrays: Iterable[np.ndarray]) -> list[bytes]:
    """Return Paddle's binary records of the arrays, followed by their seal."""
    chunks = [chunk for array in arrays for chunk in tensor_stream.encode(array)]
    return [*chunks, seal.make(chunks)]


def read(file: BinaryIO) -> Any:
    """Read a pickle, a binary tensor or a safetensors file, whichever comes next in `file`."""
    reader = Reader(file)
    head = reader.peek(512)
    if seal.resembles(head[_SEAL_START:]):
        start = reader.position
        opening, line = reader.read(_SEAL_START), reader.read(min(seal.SIZE, reader.remaining))
        seal.verify(line, reader, opening)
        reader.seek(start)
    elif re.match(rb'.{4}\0{4}\{["}\s]', head, re.DOTALL):
        return safetensors_file.read(reader)
    elif description := identify.wrong_kind(head):
        raise FormatError(description)
    elif head.startswith(bytes(4)):
        return read_binary(reader, 1)[0]
    elif not re.match(rb"\x80[\x02-\x05]|\([dl]p\d|\}q|\]q|c\w[\w.]*\n", head):
        raise FormatError(f"is not a checkpoint, or its beginning is damaged: it starts with {head[:16]!r}.")
    value = unpickle(reader)
    return _join_big_arrays(value) if isinstance(value, dict) and _PIECES in value else value


def read_binary(reader: Reader, count: int) -> list[np.ndarray]:
    """Read `count` binary records, and check the seal that follows them in our own files."""
    start = reader.position
    arrays = [tensor_stream.read(reader).array for _ in range(count)]
    end, line = reader.position, reader.peek(seal.SIZE)
    if line and not seal.resembles(line):
        raise FormatError(
            f"is damaged, or holds more than {count} tensor(s). A model's .pdiparams file has no names in it: "
            "load it by the model's prefix, without the extension."
        )
    if line:
        if seal.parse(line)[0] != end - start:
            raise seal.mismatch()
        reader.seek(start)
        seal.verify(line, reader)
        reader.seek(end + seal.SIZE)
    return arrays


def _cut_big_arrays(entries: dict) -> dict:
    result, table = {}, {}
    for key, value in entries.items():
        if isinstance(value, np.ndarray) and value.nbytes > _PIECE_BYTES:
            flat, length = value.ravel(), _PIECE_BYTES // value.itemsize
            pieces = {f"{key}@@.{i}": flat[at : at + length] for i, at in enumerate(range(0, flat.size, length))}
            table[key] = {"OriginShape": value.shape, "slices": list(pieces)}
            result.update(pieces)
        else:
            result[key] = value
    return {**result, _PIECES: table} if table else entries


def _join_big_arrays(entries: dict) -> dict:
    used: dict[int, np.ndarray] = {}
    joined = {}
    try:
        for key, layout in entries.pop(_PIECES).items():
            pieces = [entries.pop(name) for name in layout["slices"]]
            for piece in pieces:
                # Pieces of one dtype, each used once, cannot add up to more than the file holds.
                if id(piece) in used or piece.dtype != pieces[0].dtype:
                    raise ValueError
                used[id(piece)] = piece
            joined[key] = np.concatenate(pieces).reshape(layout["OriginShape"])
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        raise FormatError("is damaged: the pieces of a big array do not fit together.") from None
    return entries | joined
