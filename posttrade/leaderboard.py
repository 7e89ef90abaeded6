"""The leaderboard's interface: each tenant's accounts in order of profit, and then of name.

A leaderboard is only a view of the ledger. ranker.py writes it, and the back ends are
sql_leaderboard.py and redis_leaderboard.py.
"""

from typing import Final, NamedTuple, Protocol

import msgspec

from quorumex.posttrade.merge import Places
from quorumex.posttrade.pnl import Holder

KEY_LENGTH: Final = 48
_ZERO: Final = 1 << (4 * KEY_LENGTH - 1)


class LeaderboardHead(msgspec.Struct):
    """The record that says which version of the board is stored. It is JSON, by field name."""

    stamp: str  # Random, and different after every write.
    generation: str  # Changes when the whole board is written.
    complete: Places  # The board reflects every event before these.
    rounds: dict[str, int]  # By tenant: when its current round began.


class Standing(NamedTuple):
    rank: int
    account: str
    profit: int


class Leaderboard(Protocol):
    """A store of ranked accounts."""

    def head(self) -> LeaderboardHead | None:
        """Return the stored head, or None if there is no board."""

    def write(self, head: LeaderboardHead, scores: dict[Holder, int], *, is_rewrite: bool) -> None:
        """Store these scores and the new head. A rewrite also drops all other scores."""

    def top(self, head: LeaderboardHead, tenant: str, count: int) -> tuple[list[Standing], int]:
        """Return a tenant's best `count` standings, and how many of its accounts are ranked."""

    def standing(self, head: LeaderboardHead, tenant: str, account: str) -> Standing | None: ...

    def close(self) -> None: ...


def sort_key(profit: int) -> str:
    """Encode a profit as text that sorts the greatest first. A Redis score would round it."""
    return f"{_ZERO - profit:0{KEY_LENGTH}x}"


def profit_of(key: str) -> int:
    """Decode a `sort_key`."""
    return _ZERO - int(key, 16)
