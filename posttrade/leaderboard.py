"""The leaderboard: each tenant's accounts in order of profit, and then of name.

It is only a view of the ledger. Its head has a stamp that changes with every write, so a ranker
that finds another stamp than its own knows that the board was lost or is old, and writes it anew.
"""

import secrets
from typing import Final, NamedTuple, Protocol

import msgspec

from quorumex.posttrade.accounting import Holder
from quorumex.posttrade.ledger import Ledger
from quorumex.posttrade.merge import Places
from quorumex.posttrade.partition import LedgerPartition, require
from quorumex.posttrade.schema import RANKS
from quorumex.posttrade.settings import PostTrade

KEY_LENGTH: Final = 48
_ZERO: Final = 1 << (4 * KEY_LENGTH - 1)


class Head(msgspec.Struct):
    stamp: str
    generation: str  # Changes when the whole board is written.
    complete: Places
    rounds: dict[str, int]


class Standing(NamedTuple):
    rank: int
    account: str
    profit: int


class Leaderboard(Protocol):
    def head(self) -> Head | None: ...

    def write(self, head: Head, scores: dict[Holder, int], *, is_whole: bool) -> None: ...

    def top(self, head: Head, tenant: str, count: int) -> tuple[list[Standing], int]:
        """With the number of accounts that are ranked."""

    def standing(self, head: Head, tenant: str, account: str) -> Standing | None: ...

    def close(self) -> None: ...


def sort_key(profit: int) -> str:
    """Text that sorts the greatest first, and exactly. A Redis score would round it."""
    return f"{_ZERO - profit:0{KEY_LENGTH}x}"


def profit_of(key: str) -> int:
    return _ZERO - int(key, 16)


def redis_board(settings: PostTrade, cluster: str) -> Leaderboard:
    require("redis", "redis")
    from quorumex.posttrade.redis_leaderboard import RedisLeaderboard

    return RedisLeaderboard(settings.redis, cluster)


class Ranker:
    def __init__(self, ledger: Ledger, board: Leaderboard) -> None:
        self._ledger = ledger
        self._board = board
        self._head: Head | None = None
        self._scores: dict[Holder, int] = {}
        self._version = -1

    def update(self) -> None:
        """It can be called again after an error."""
        ledger, old, self._head = self._ledger, self._head, None
        complete, stamp = ledger.checkpoint.complete, secrets.token_hex(8)
        if old is not None and (self._board.head() != old or old.rounds != ledger.rounds):
            old = None
        changed: dict[Holder, int] = {}
        if old is None or self._version != ledger.version:
            scores, known = ledger.scores(), self._scores
            changed = (
                scores if old is None else {h: s for h, s in scores.items() if known.get(h) != s}
            )
            self._scores, self._version = scores, ledger.version
        if old is not None and not changed and old.complete == complete:
            self._head = old
            return
        head = Head(stamp, old.generation if old else stamp, dict(complete), dict(ledger.rounds))
        self._board.write(head, changed, is_whole=old is None)
        self._head = head


class SqlLeaderboard:
    """In the ledger's first database. Finding a rank counts the accounts above it."""

    def __init__(self, part: LedgerPartition) -> None:
        self._part = part
        self._db = part.db

    def head(self) -> Head | None:
        return self._part.document("board", Head)

    def write(self, head: Head, scores: dict[Holder, int], *, is_whole: bool) -> None:
        with self._db.transaction():
            if is_whole:
                self._db.run("DELETE FROM ranks")
            self._db.upsert(RANKS, [(*holder, sort_key(score)) for holder, score in scores.items()])
            self._part.put_document("board", head)

    def top(self, head: Head, tenant: str, count: int) -> tuple[list[Standing], int]:
        query = "SELECT account, sort_key FROM ranks WHERE tenant = ? ORDER BY sort_key, account"
        rows = enumerate(self._db.run(f"{query} LIMIT ?", tenant, count), 1)
        [(total,)] = self._db.run("SELECT count(*) FROM ranks WHERE tenant = ?", tenant)
        return [Standing(rank, name, profit_of(key)) for rank, (name, key) in rows], total

    def standing(self, head: Head, tenant: str, account: str) -> Standing | None:
        rows = self._db.run(
            "SELECT sort_key, (SELECT count(*) FROM ranks WHERE tenant = own.tenant "
            "AND (sort_key, account) <= (own.sort_key, own.account)) "
            "FROM ranks AS own WHERE tenant = ? AND account = ?",
            *(tenant, account),
        )
        return Standing(rows[0][1], account, profit_of(rows[0][0])) if rows else None

    def close(self) -> None:
        """The connection is the part's."""
