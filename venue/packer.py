"""Writes a list of records as MessagePack, field by field.

The bytes are exactly those that msgspec gives for the structs that define the format and read it
back. Building a struct only to encode it would be a fifth of the cost of a command, so the few hot
ones are written here instead.
"""

from typing import final

from librt.strings import BytesWriter, write_u16_be, write_u32_be, write_u64_be


@final
class Packer:
    def __init__(self) -> None:
        self.count = 0  # Of records.
        self._out = BytesWriter()

    def take(self) -> bytes:
        """The list so far. A new one starts."""
        count, body = self.count, self._out.getvalue()
        self._out = BytesWriter()
        self.nested(count)
        header = self._out.getvalue()
        self.count, self._out = 0, BytesWriter()
        return header + body

    def encoded(self, record: bytes) -> None:
        """Add a whole record."""
        self.count += 1
        self._out.write(record)

    def begin(self, fields: int) -> None:
        """Start a record of this many fields, its tag included."""
        self.count += 1
        self.nested(fields)

    def nested(self, fields: int) -> None:
        out = self._out
        if fields < 1 << 4:
            out.append(0x90 | fields)
        elif fields < 1 << 16:
            out.append(0xDC)
            write_u16_be(out, fields)
        else:
            out.append(0xDD)
            write_u32_be(out, fields)

    def flag(self, value: bool) -> None:
        self._out.append(0xC3 if value else 0xC2)

    def number(self, value: int) -> None:
        """From 0 to 2**63."""
        out = self._out
        if value < 1 << 7:
            out.append(value)
        elif value < 1 << 8:
            out.append(0xCC)
            out.append(value)
        elif value < 1 << 16:
            out.append(0xCD)
            write_u16_be(out, value)
        elif value < 1 << 32:
            out.append(0xCE)
            write_u32_be(out, value)
        else:
            out.append(0xCF)
            write_u64_be(out, value)

    def text(self, value: str) -> None:
        out, data = self._out, value.encode()
        size = len(data)
        if size < 1 << 5:
            out.append(0xA0 | size)
        elif size < 1 << 8:
            out.append(0xD9)
            out.append(size)
        elif size < 1 << 16:
            out.append(0xDA)
            write_u16_be(out, size)
        else:
            out.append(0xDB)
            write_u32_be(out, size)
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
