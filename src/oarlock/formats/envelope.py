"""One model file for two readers: Paddle's ProgramDesc, led by fields that Paddle skips, which hold our own program.

If Paddle changes the model and saves it again, those fields no longer come first, and so no longer count.
"""

import zlib

from oarlock.formats import protobuf, seal

OUR_MAGIC = b'{"format": "oarlock program"'
_OURS, _CHECKSUM = 1000, 1001
_OPENING = protobuf.encode([(_OURS, b"")])[:-1]


def _checksum(theirs: bytes) -> bytes:
    return protobuf.encode([(_CHECKSUM, protobuf.Fixed(zlib.crc32(theirs).to_bytes(4, "little")))])


def wrap(ours: bytes, theirs: bytes) -> bytes:
    return protobuf.encode([(_OURS, ours)]) + _checksum(theirs) + theirs


def is_wrapped(data: bytes) -> bool:
    return data.startswith(_OPENING) and OUR_MAGIC in data[:64]


def split(data: bytes) -> tuple[bytes | None, bytes | None]:
    """Return our program and Paddle's, of which a file has one or both."""
    if not is_wrapped(data):
        return (data, None) if data.startswith(OUR_MAGIC) else (None, data)
    size, start = protobuf.read_number(data, len(_OPENING))
    end = start + size + len(_checksum(b""))
    if data[start + size : end] != _checksum(data[end:]):
        raise seal.mismatch()
    return data[start : start + size], data[end:]
