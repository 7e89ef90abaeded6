"""Reads and writes protobuf's wire format, for the few messages that every order passes through.

The library makes a Python object for each message, and a call for each field, which would be most
of what a command costs a gateway. Field numbers come from the generated descriptors, and the tests
compare each use of this module with the library.
"""

from typing import Any, Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64, u8

VARINT: Final = 0  # Wire types. A tag is a field's number times 8, plus its wire type.
LENGTH_DELIMITED: Final = 2

_MAX_SIZE_BYTES: Final = 4


def field_number(name: str, *messages: Any) -> int:
    """Return the number of the named field, which must be the same in all the message classes."""
    numbers: set[int] = {message.DESCRIPTOR.fields_by_name[name].number for message in messages}
    if len(numbers) != 1:
        raise TypeError(f"the messages number their field {name} differently")
    return numbers.pop()


def field_tag(name: str, *messages: Any) -> int:
    """Return the tag that precedes the named field, which must be a varint or length-delimited."""
    field = messages[0].DESCRIPTOR.fields_by_name[name]
    is_sized = field.type in (field.TYPE_STRING, field.TYPE_BYTES, field.TYPE_MESSAGE)
    return field_number(name, *messages) << 3 | (LENGTH_DELIMITED if is_sized else VARINT)


class NeedsLibraryError(Exception):
    """The bytes are beyond this reader. They may be valid, but only the library can tell."""


@final
class Reader:
    """Reads values from an encoded message, advancing `position` past each."""

    def __init__(self, data: bytes) -> None:
        self.position: i64 = 0
        self._data = data

    def short_varint(self) -> i64:
        """Read a one-byte varint, such as a tag or an enum value."""
        value: i64 = self._data[self.position]
        if value >= 0x80:
            raise NeedsLibraryError
        self.position += 1
        return value

    def varint(self) -> i64:
        """Read a non-negative varint of up to 63 bits."""
        value: i64 = 0
        shift: i64 = 0
        while shift < 63:
            part: i64 = self._data[self.position]
            self.position += 1
            value |= (part & 0x7F) << shift
            if part < 0x80:
                return value
            shift += 7
        raise NeedsLibraryError

    def field_end(self) -> i64:
        """Read a field's length prefix, and return the position at which the field ends."""
        start, size = self.position, self.varint()
        if size > len(self._data) - self.position or self.position - start > _MAX_SIZE_BYTES:
            raise NeedsLibraryError
        return self.position + size

    def text(self) -> str:
        """Read a string of at most 127 bytes."""
        size = self.short_varint()
        self.position += size
        return self._data[self.position - size : self.position].decode()


@final
class Writer:
    """Encodes a message field by field. As in the library, a zero or empty scalar is left out."""

    def __init__(self) -> None:
        self._out = BytesWriter()

    def take(self) -> bytes:
        """Return the message written so far, and start a new one."""
        message = self._out.getvalue()
        self._out.truncate(0)
        return message

    def number(self, field: i64, value: i64) -> None:
        """Write a varint field. The value must not be negative."""
        if value:
            self._varint(field << 3 | VARINT)
            self._varint(value)

    def text(self, field: i64, value: str) -> None:
        if value:
            self.message(field, value.encode())

    def message(self, field: i64, data: bytes) -> None:
        """Write a length-delimited field, even if it is empty."""
        self._varint(field << 3 | LENGTH_DELIMITED)
        self._varint(len(data))
        self._out.write(data)

    def fields(self, data: bytes) -> None:
        """Add fields that are already encoded."""
        self._out.write(data)

    def _varint(self, value: i64) -> None:
        out = self._out
        while value >= 0x80:
            out.append(u8(value & 0x7F | 0x80))
            value >>= 7
        out.append(u8(value))
