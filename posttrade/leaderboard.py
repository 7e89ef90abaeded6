"""The leaderboard: each tenant's accounts in order of profit, and then of name.

It is only a view of the ledger. Its head has a stamp that changes with every write, so a ranker
that finds another stamp than its own knows that the board was lost or is old, and writes it anew.
"""

from typing import Final, NamedTuple, Protocol

import msgspec

from quorumex.posttrade.accounting import Holder
from quorumex.posttrade.merge import Places

KEY_LENGTH: Final = 48
_ZERO: Final = 1 << (4 * KEY_LENGTH - 1)


class LeaderboardHead(msgspec.Struct):
    stamp: str
    generation: str  # Changes when the whole board is written.
    complete: Places
    rounds: dict[str, int]


class Standing(NamedTuple):
    rank: int
    account: str
    profit: int


class Leaderboard(Protocol):
    def head(self) -> LeaderboardHead | None: ...

    def write(
        self, head: LeaderboardHead, scores: dict[Holder, int], *, is_rewrite: bool
    ) -> None: ...

    def top(self, head: LeaderboardHead, tenant: str, count: int) -> tuple[list[Standing], int]:
        """With the number of accounts that are ranked."""

    def standing(self, head: LeaderboardHead, tenant: str, account: str) -> Standing | None: ...

    def close(self) -> None: ...


def sort_key(profit: int) -> str:
    """Text that sorts the greatest first, and exactly. A Redis score would round it."""
    return f"{_ZERO - profit:0{KEY_LENGTH}x}"


def profit_of(key: str) -> int:
    return _ZERO - int(key, 16)
