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


def _record(seconds: float, *fields: tuple[int, int | str | bytes]) -> bytes:
    event = protobuf.encode([(1, protobuf.Fixed(struct.pack("<d", seconds))), *fields])
    length = struct.pack("<Q", len(event))
    return length + _masked_crc(length) + event + _masked_crc(event)


def opening(seconds: float) -> bytes:
    """Return the record that a file starts with."""
    return _record(seconds, (3, "brain.Event:2"))


def scalars(seconds: float, step: int, values: dict[str, float]) -> bytes:
    """Return the record of some numbers at one step."""
    entries = [protobuf.encode([(1, tag), (2, protobuf.Fixed(struct.pack("<f", y)))]) for tag, y in values.items()]
    return _record(seconds, (2, step), (5, protobuf.encode((1, entry) for entry in entries)))
