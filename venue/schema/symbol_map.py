"""Which shard has which symbol. Shard 0 owns the map, and every other shard keeps a copy.

A symbol's home is its CRC-32 modulo the number of shards that founded the cluster. That number
never changes, so adding a shard moves nothing, and listing a symbol needs only its home.
"""

from typing import Final
from zlib import crc32

import msgspec

OWNER: Final = 0
MAX_SHARDS: Final = 32

Nodes = list[tuple[int, str]]  # Ids and addresses, from which a gateway finds the other members.


class Move(msgspec.Struct, array_like=True, frozen=True, forbid_unknown_fields=True):
    """A symbol's migration from one shard to another, while it is under way."""

    number: int  # The version of the map in which it began.
    symbol: str
    source: int
    target: int


class SymbolMap(msgspec.Struct, array_like=True, frozen=True, forbid_unknown_fields=True):
    """The cluster's shards, and where each symbol is.

    Version 0 is that of a shard which has not been given the map, or of a venue with no cluster.
    """

    version: int = 0
    hashed_shards: int = 1
    shards: list[Nodes] = msgspec.field(default_factory=lambda: [[]])
    placed: dict[str, int] = {}  # The symbols that are away from home.
    move: Move | None = None  # One at a time.
    grown_in: int = 0  # The version that last added a shard.

    def home_of(self, symbol: str) -> int:
        return crc32(symbol.encode()) % self.hashed_shards

    def shard_of(self, symbol: str) -> int:
        return self.placed.get(symbol, self.home_of(symbol))

    def is_moving(self, symbol: str) -> bool:
        return self.move is not None and self.move.symbol == symbol


def unique_after(number: int, shard: int) -> int:
    """Return the next number above `number` that no other shard can choose."""
    return number + 1 + (shard - number - 1) % MAX_SHARDS
