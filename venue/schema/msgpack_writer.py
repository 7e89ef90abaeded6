"""Writes a list of records as MessagePack, field by field.

The bytes are exactly those that msgspec gives for the structs that define the format and read it
back. Building a struct only to encode it would be a fifth of the cost of a command, so the few hot
ones are written here instead.
"""

from typing import final

import msgspec
from librt.strings import BytesWriter, write_u16_be, write_u32_be, write_u64_be
from mypy_extensions import i64, u8, u16, u32, u64


@final
class MsgpackWriter:
    """A growing list of MessagePack records, each of which is an array of fields."""

    def __init__(self) -> None:
        self.count: i64 = 0  # How many records there are.
        self._out = BytesWriter()

    def size(self) -> i64:
        """Return the length of the body in bytes."""
        return len(self._out)

    def body(self) -> bytes:
        """Return the records so far, one after another, with no list header."""
        return self._out.getvalue()

    def part(self, start: i64, end: i64) -> bytes:
        """Return a short range of the body without copying the rest, which may be megabytes."""
        part = BytesWriter()
        for at in range(start, end):
            part.append(self._out[at])
        return part.getvalue()

    def take_body(self) -> bytes:
        """Return the body, and start a new list."""
        body = self._out.getvalue()
        self.count = 0
        self._out.truncate(0)
        return body

    def take(self) -> bytes:
        """Return the records as an encoded list, and start a new one."""
        return list_header(self.count) + self.take_body()

    def encoded(self, record: bytes) -> None:
        """Add a whole record that is already encoded."""
        self.count += 1
        self._out.write(record)

    def begin(self, fields: i64) -> None:
        """Start a record of this many fields, its tag included."""
        self.count += 1
        self.nested(fields)

    def nested(self, fields: i64) -> None:
        """Start an array of this many fields, without counting it as a record."""
        out = self._out
        if fields < 1 << 4:
            out.append(u8(0x90 | fields))
        elif fields < 1 << 16:
            out.append(0xDC)
            write_u16_be(out, u16(fields))
        else:
            out.append(0xDD)
            write_u32_be(out, u32(fields))

    def flag(self, value: bool) -> None:
        self._out.append(0xC3 if value else 0xC2)

    def number(self, value: i64) -> None:
        """Add an integer field, which must not be negative."""
        out = self._out
        if value < 1 << 7:
            out.append(u8(value))
        elif value < 1 << 8:
            out.append(0xCC)
            out.append(u8(value))
        elif value < 1 << 16:
            out.append(0xCD)
            write_u16_be(out, u16(value))
        elif value < 1 << 32:
            out.append(0xCE)
            write_u32_be(out, u32(value))
        else:
            out.append(0xCF)
            write_u64_be(out, u64(value))

    def text(self, value: str) -> None:
        out, data = self._out, value.encode()
        size: i64 = len(data)
        if size < 1 << 5:
            out.append(u8(0xA0 | size))
        elif size < 1 << 8:
            out.append(0xD9)
            out.append(u8(size))
        elif size < 1 << 16:
            out.append(0xDA)
            write_u16_be(out, u16(size))
        else:
            out.append(0xDB)
            write_u32_be(out, u32(size))
        out.write(data)

    def optional(self, field: bytes | None) -> None:
        """Add a field that is already encoded, or nil."""
        if field is None:
            self._out.append(0xC0)
        else:
            self._out.write(field)

    def fields(self, data: bytes) -> None:
        """Add fields that are already encoded."""
        self._out.write(data)


def list_header(count: int) -> bytes:
    """Return the bytes that start a list of `count` records."""
    header = MsgpackWriter()
    header.nested(count)
    return header.body()


def tag_of(struct: type[msgspec.Struct]) -> int:
    """Return the tag that starts an encoded struct. Hot code keeps it in a `Final`."""
    tag = struct.__struct_config__.tag
    if not isinstance(tag, int):
        raise TypeError(f"{struct.__name__} has no integer tag")
    return tag


def field_count(struct: type[msgspec.Struct]) -> int:
    """Return the length of the array that a struct is encoded as, counting any tag."""
    return len(struct.__struct_fields__) + (0 if struct.__struct_config__.tag is None else 1)
