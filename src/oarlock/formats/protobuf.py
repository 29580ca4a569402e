"""The little of protobuf's wire format that Paddle's tensor headers and model files need."""

import struct
from collections import defaultdict
from collections.abc import Iterable

from oarlock.formats.reader import FormatError

_NUMBER, _DOUBLE, _STRING, _FLOAT = 0, 1, 2, 5
_FIXED_SIZES = {_DOUBLE: 8, _FLOAT: 4}


class Message:
    """The fields of one message, by number. Inner messages are parsed only when asked for."""

    def __init__(self, fields: dict[tuple[int, int], list]) -> None:
        self._fields = fields

    def has_only(self, *fields: int) -> bool:
        """Tell whether there is nothing here but these integer fields."""
        return self._fields.keys() <= {(field, _NUMBER) for field in fields}

    def numbers(self, field: int) -> list[int]:
        """Return the unsigned values of an integer field."""
        return self._fields.get((field, _NUMBER), [])

    def signed(self, field: int) -> list[int]:
        """Return the values of an integer field that may be negative."""
        return [number - (number >> 63 << 64) for number in self.numbers(field)]

    def floats(self, field: int) -> list[float]:
        """Return the values of a float or double field."""
        kinds = (_FLOAT, "<f"), (_DOUBLE, "<d")
        return [struct.unpack(code, data)[0] for kind, code in kinds for data in self._fields.get((field, kind), ())]

    def strings(self, field: int) -> list[bytes]:
        """Return the values of a string field."""
        return self._fields.get((field, _STRING), [])

    def messages(self, field: int) -> list["Message"]:
        """Return the values of a message field."""
        return [parse(data) for data in self.strings(field)]


def parse(data: bytes) -> Message:
    """Split a message into its fields."""
    fields: dict[tuple[int, int], list] = defaultdict(list)
    position = 0
    while position < len(data):
        tag, position = read_number(data, position)
        field, kind = divmod(tag, 8)
        if kind in _FIXED_SIZES:
            size = _FIXED_SIZES[kind]
        elif kind in (_NUMBER, _STRING):
            size, position = read_number(data, position)
        else:
            raise FormatError("is damaged: it has a field of no known kind.")
        if kind == _NUMBER:
            fields[field, kind].append(size)
            continue
        if size > len(data) - position:
            raise FormatError(f"is truncated or damaged: a field needs {size:,} bytes, and fewer are left.")
        fields[field, kind].append(data[position : position + size])
        position += size
    return Message(fields)


class Fixed(bytes):
    """The 4 or 8 bytes of a field of fixed size."""


def encode(fields: Iterable[tuple[int, int | str | bytes]]) -> bytes:
    """Return the message with these pairs of field and value."""
    data = bytearray()
    for field, value in fields:
        if isinstance(value, Fixed):
            data += _number(field * 8 + (_FLOAT if len(value) == 4 else _DOUBLE)) + value
        elif isinstance(value, int):
            data += _number(field * 8 + _NUMBER) + _number(value % 2**64)
        else:
            text = value.encode() if isinstance(value, str) else value
            data += _number(field * 8 + _STRING) + _number(len(text)) + text
    return bytes(data)


def _number(number: int) -> bytearray:
    data = bytearray()
    while number > 0x7F:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    data.append(number)
    return data


def read_number(data: bytes, start: int) -> tuple[int, int]:
    """Return the varint at `start`, and where it ends."""
    number = 0
    for at, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * at
        if byte < 0x80:
            return number, start + at + 1
    raise FormatError("is truncated or damaged: it has a number that does not end within 64 bits.")
