"""The little of protobuf's wire format that tensor headers and the names in a model file need."""

import io
from collections import defaultdict
from collections.abc import Iterable

from oarlock.formats.reader import FormatError, Reader

_NUMBER, _STRING = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Message:
    """The fields of one message, by number. Inner messages are parsed only when asked for."""

    def __init__(self, fields: dict[tuple[int, int], list]) -> None:
        self._fields = fields

    def numbers(self, field: int) -> list[int]:
        """Return the unsigned values of an integer field."""
        return self._fields.get((field, _NUMBER), [])

    def strings(self, field: int) -> list[bytes]:
        """Return the values of a string field."""
        return self._fields.get((field, _STRING), [])

    def messages(self, field: int) -> list["Message"]:
        """Return the values of a message field."""
        return [parse(data) for data in self.strings(field)]


def parse(data: bytes) -> Message:
    """Split a message into its fields."""
    reader = Reader(io.BytesIO(data))
    fields: dict[tuple[int, int], list] = defaultdict(list)
    while reader.remaining:
        field, kind = divmod(_read_number(reader), 8)
        if kind == _NUMBER:
            fields[field, kind].append(_read_number(reader))
        elif kind == _STRING:
            fields[field, kind].append(reader.read(_read_number(reader)))
        elif kind in _FIXED_SIZES:
            reader.read(_FIXED_SIZES[kind])
        else:
            raise FormatError("is damaged: it has a field of no known kind.")
    return Message(fields)


def encode(fields: Iterable[tuple[int, int]]) -> bytes:
    """Return the message with these pairs of field and unsigned integer."""
    data = bytearray()
    for field, value in fields:
        for number in (field * 8 + _NUMBER, value):
            while number > 0x7F:
                data.append(number & 0x7F | 0x80)
                number >>= 7
            data.append(number)
    return bytes(data)


def _read_number(reader: Reader) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = reader.integer(1)
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise FormatError("is damaged: it has a number of more than 64 bits.")
