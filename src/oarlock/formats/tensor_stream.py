"""Paddle's binary record of one tensor, as in `.pdiparams` files and under `use_binary_format=True`."""

import math
import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from oarlock.formats import protobuf, seal
from oarlock.formats.plain_data import MAX_DIMENSIONS
from oarlock.formats.reader import FormatError, Reader

MAX_LOD_LEVELS = 32
# fmt: off
DTYPES = {
    code: np.dtype(kind)
    for code, kind in {
        0: np.bool_, 1: np.int16, 2: np.int32, 3: np.int64, 4: np.float16, 5: np.float32, 6: np.float64,
        20: np.uint8, 21: np.int8, 22: ml_dtypes.bfloat16, 23: np.complex64, 24: np.complex128,
        32: ml_dtypes.float8_e4m3fn, 33: ml_dtypes.float8_e5m2, 36: np.uint16, 37: np.uint32, 38: np.uint64,
    }.items()
}
# fmt: on
CODES = {dtype: code for code, dtype in DTYPES.items()}
# Of a TensorDesc message. The last is our own, and Paddle skips it.
_DTYPE_FIELD, _SIZE_FIELD, _CHECKSUM_FIELD = 1, 2, 1000
_MAX_DESCRIPTION = 11 * (MAX_DIMENSIONS + 2)


class Record(NamedTuple):
    """A tensor's elements, and its sequence offsets at each level of detail."""

    array: np.ndarray
    lod: list[list[int]]


def _checksum(code: int, shape: Sequence[int], data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(struct.pack(f"<{len(shape) + 1}Q", code, *shape)))


def encode(array: np.ndarray, lod: Sequence[Sequence[int]] = (), checked: bool = False) -> list[bytes]:
    """Return the record of an array, in pieces. One that is `checked` carries a checksum."""
    if array.dtype not in CODES:
        raise ValueError(f"Paddle's binary format has no dtype {array.dtype}.")
    levels = b"".join(struct.pack(f"<{len(level) + 1}Q", 8 * len(level), *level) for level in lod)
    code, data = CODES[array.dtype], array.tobytes()
    checksum = [(_CHECKSUM_FIELD, _checksum(code, array.shape, data))] if checked else []
    description = protobuf.encode([(_DTYPE_FIELD, code), *((_SIZE_FIELD, n) for n in array.shape), *checksum])
    head = struct.pack("<IQ", 0, len(lod)) + levels + struct.pack("<Ii", 0, len(description)) + description
    return [head, data]


def read(reader: Reader) -> Record:
    """Read one record, and leave the reader just past it."""
    _expect(reader.integer(4) == 0 and (levels := reader.integer(8)) <= MAX_LOD_LEVELS, reader)
    lod = []
    for _ in range(levels):
        _expect((size := reader.integer(8)) % 8 == 0, reader)
        lod.append(np.frombuffer(reader.read(size), "<u8").tolist())
    _expect(reader.integer(4) == 0 and (size := reader.integer(4)) <= _MAX_DESCRIPTION, reader)
    description = protobuf.parse(reader.read(size))
    codes, shape = description.numbers(_DTYPE_FIELD), description.numbers(_SIZE_FIELD)
    _expect(len(codes) == 1 and codes[0] in DTYPES, reader)
    _expect(description.has_only(_DTYPE_FIELD, _SIZE_FIELD, _CHECKSUM_FIELD), reader)
    dtype = DTYPES[codes[0]]
    # An empty array has no data to vouch for its other sizes.
    _expect(len(shape) <= MAX_DIMENSIONS and math.prod(size or 1 for size in shape) < 1 << 58, reader)
    data = reader.read(math.prod(shape) * dtype.itemsize)
    if any(checksum != _checksum(codes[0], shape, data) for checksum in description.numbers(_CHECKSUM_FIELD)):
        raise seal.mismatch()
    return Record(np.frombuffer(data, dtype).reshape(shape).copy(), lod)


def _expect(condition: bool, reader: Reader) -> None:
    if not condition:
        raise FormatError(f"is damaged: the tensor's header makes no sense at byte {reader.position:,}.")
