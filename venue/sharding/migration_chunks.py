"""Splits a migration into checksummed chunks that each fit a log entry, and joins them again.

A checksum covers the chunk's move and its place in it. A target takes only chunks whose checksums
hold, so one that is damaged or misplaced cannot stop it. A chunk is a CRC-32, a byte that tells
whether it ends a block of rows, and a part of that block.

From version 2 on, the checksum covers the source's version of the rules too. So a target on older
rules, which could not read the rows, takes no chunk until it has switched.
"""

from collections.abc import Callable, Iterator
from typing import Final
from zlib import crc32

from quorumex.venue.schema.commands import encode
from quorumex.venue.schema.symbol_map import Move

_PART_BYTES: Final = 256 << 10
_CHECKSUM_BYTES: Final = 4
_BLOCK_CONTINUES: Final = b"\0"
_ENDS_BLOCK: Final = b"\1"


def split(
    move: Move, rules: int, blocks: list[bytes], yield_point: Callable[[], None]
) -> list[bytes]:
    """Return the chunks that carry these blocks of rows."""
    count = sum((len(block) + _PART_BYTES - 1) // _PART_BYTES for block in blocks)
    chunks: list[bytes] = []
    for block in blocks:
        for start in range(0, len(block), _PART_BYTES):
            end = start + _PART_BYTES
            body = (_BLOCK_CONTINUES if end < len(block) else _ENDS_BLOCK) + block[start:end]
            chunks.append(_checksum(move, rules, len(chunks), count, body) + body)
        yield_point()
    return chunks


def has_valid_checksum(move: Move, rules: int, index: int, count: int, chunk: bytes) -> bool:
    """Whether the chunk is whole, in its place, and was packed under these rules or older ones."""
    checksum, body = chunk[:_CHECKSUM_BYTES], chunk[_CHECKSUM_BYTES:]
    return any(
        checksum == _checksum(move, each, index, count, body) for each in range(rules, 0, -1)
    )


def join(chunks: list[bytes]) -> Iterator[bytes]:
    """Yield the blocks of rows that these chunks carry."""
    parts: list[bytes] = []
    for chunk in chunks:
        parts.append(chunk[_CHECKSUM_BYTES + 1 :])
        if chunk.startswith(_ENDS_BLOCK, _CHECKSUM_BYTES):
            yield b"".join(parts)
            parts = []


def _checksum(move: Move, rules: int, index: int, count: int, body: bytes) -> bytes:
    place = encode((move, index, count) if rules == 1 else (move, index, count, rules))
    return crc32(body, crc32(place)).to_bytes(_CHECKSUM_BYTES, "big")
