"""TensorBoard's event files: protocol buffers, each framed by its length and two checksums."""

import struct

from oarlock.formats import protobuf

_CASTAGNOLI = 0x82F63B78


def _masked_crc(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (crc & 1) * _CASTAGNOLI
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _nested(field: int, content: bytes) -> bytes:
    # A length is written as a number is, under another wire type.
    return bytes([field << 3 | 2]) + protobuf.encode([(field, len(content))])[1:] + content


def _record(seconds: float, fields: bytes) -> bytes:
    event = struct.pack("<Bd", 1 << 3 | 1, seconds) + fields
    length = struct.pack("<Q", len(event))
    return length + _masked_crc(length) + event + _masked_crc(event)


def opening(seconds: float) -> bytes:
    """Return the record that a file starts with."""
    return _record(seconds, _nested(3, b"brain.Event:2"))


def scalars(seconds: float, step: int, values: dict[str, float]) -> bytes:
    """Return the record of some numbers at one step."""
    entries = [_nested(1, tag.encode()) + struct.pack("<Bf", 2 << 3 | 5, value) for tag, value in values.items()]
    return _record(seconds, protobuf.encode([(2, step)]) + _nested(5, b"".join(_nested(1, each) for each in entries)))
