"""Cuts a parcel into pieces that each fit a log entry, and seals each to its place in its move.

A target opens only pieces whose seals hold, so one that is damaged or misplaced cannot stop it.
A piece is a CRC-32, a byte that tells whether it ends a block of rows, and a part of that block.
"""

from collections.abc import Callable, Iterator
from typing import Final
from zlib import crc32

from quorumex.venue.schema.commands import encode
from quorumex.venue.schema.symbol_map import Move

_PART_BYTES: Final = 256 << 10
_SEAL_BYTES: Final = 4
_GOES_ON: Final = b"\0"
_ENDS_BLOCK: Final = b"\1"


def wrap(move: Move, blocks: list[bytes], pause: Callable[[], None]) -> list[bytes]:
    count = sum((len(block) + _PART_BYTES - 1) // _PART_BYTES for block in blocks)
    pieces: list[bytes] = []
    for block in blocks:
        for start in range(0, len(block), _PART_BYTES):
            end = start + _PART_BYTES
            body = (_GOES_ON if end < len(block) else _ENDS_BLOCK) + block[start:end]
            pieces.append(_seal(move, len(pieces), count, body) + body)
        pause()
    return pieces


def is_sealed(move: Move, index: int, count: int, piece: bytes) -> bool:
    return piece[:_SEAL_BYTES] == _seal(move, index, count, piece[_SEAL_BYTES:])


def unwrap(pieces: list[bytes]) -> Iterator[bytes]:
    parts: list[bytes] = []
    for piece in pieces:
        parts.append(piece[_SEAL_BYTES + 1 :])
        if piece.startswith(_ENDS_BLOCK, _SEAL_BYTES):
            yield b"".join(parts)
            parts = []


def _seal(move: Move, index: int, count: int, body: bytes) -> bytes:
    return crc32(body, crc32(encode((move, index, count)))).to_bytes(_SEAL_BYTES, "big")
