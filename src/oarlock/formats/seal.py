"""The seal: a line of text that gives a file's format version, length and checksum."""

import re
import zlib
from collections.abc import Iterable

from oarlock.formats.reader import FormatError, Reader, check_version

VERSION = 1
_MAGIC = b"oarlock checkpoint"
# Every version keeps this layout, so that any reader can tell a newer file from a damaged one.
_LAYOUT = re.compile(rb"(oarlock checkpoint v(\d{3}) size=([0-9a-f]{16}) crc32=([0-9a-f]{8})) seal=([0-9a-f]{8})")
_BLOCK = 1 << 20


def make(chunks: Iterable[bytes | memoryview]) -> bytes:
    """Return the seal of the given content."""
    size = checksum = 0
    for chunk in chunks:
        size += len(chunk)
        checksum = zlib.crc32(chunk, checksum)
    line = b"%s v%03d size=%016x crc32=%08x" % (_MAGIC, VERSION, size, checksum)
    return b"%s seal=%08x" % (line, zlib.crc32(line))


SIZE = len(make([]))
_BLANK = make([])


def resembles(line: bytes) -> bool:
    """Tell whether this is a seal, even a damaged one: one bad byte must not pass a file off as having none."""
    return sum(a == b for a, b in zip(line, _BLANK[: len(_MAGIC) + 2])) >= len(_MAGIC) - 4


def parse(line: bytes) -> tuple[int, int]:
    """Return the size and checksum that a seal states."""
    if len(line) < SIZE:
        raise FormatError("is truncated: it ends inside its checksum. Restore it from another copy.")
    match = _LAYOUT.fullmatch(line)
    if match is None or zlib.crc32(match[1]) != int(match[5], 16):
        raise FormatError("is damaged: its checksum is unreadable. Restore it from another copy.")
    check_version(int(match[2]), VERSION)
    return int(match[3], 16), int(match[4], 16)


def verify(line: bytes, reader: Reader, lead: bytes = b"") -> None:
    """Check a seal against `lead` followed by what `reader` has next, and leave that unread."""
    size, expected = parse(line)
    size -= len(lead)
    if size > reader.remaining:
        raise FormatError(
            f"is truncated: its last {size - reader.remaining:,} bytes are missing. Copy or download it again."
        )
    start, checksum = reader.position, zlib.crc32(lead)
    for offset in range(0, size, _BLOCK):
        checksum = zlib.crc32(reader.read(min(_BLOCK, size - offset)), checksum)
    reader.seek(start)
    if checksum != expected:
        raise mismatch()


def mismatch() -> FormatError:
    """Return the error for content that differs from its seal."""
    return FormatError("is damaged: its content does not match its checksum. Restore it from another copy.")
