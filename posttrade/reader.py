"""Read-only queries of the ledger and the leaderboard, as a gateway makes them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from quorumex.posttrade.errors import OutageError
from quorumex.posttrade.extras import open_redis_leaderboard
from quorumex.posttrade.leaderboard import Leaderboard, LeaderboardHead, Standing
from quorumex.posttrade.merge import Places
from quorumex.posttrade.partition import LedgerPartition, partition_count, partition_of
from quorumex.posttrade.pnl import Fill, Mark, Position
from quorumex.posttrade.settings import PostTrade
from quorumex.posttrade.sql_leaderboard import SqlLeaderboard

FillKey = tuple[int, int, int, int]  # Its time, shard, sequence and side.


class Holdings(NamedTuple):
    """An account's positions, each with its symbol and mark, and how far the ledger had got."""

    complete: Places
    positions: list[tuple[str, Position, Mark | None]]


class Page(NamedTuple):
    """A page of an account's fills, and how far the ledger had got."""

    complete: Places
    fills: list[Fill]


class Ranking(NamedTuple):
    """Standings in the round that began at `round_ns`, and how far the leaderboard had got."""

    complete: Places
    round_ns: int
    standings: list[Standing]
    total: int = 0


class Reader:
    """Runs queries, connecting on demand. Its calls block, and it is for one thread."""

    def __init__(self, settings: PostTrade, cluster: str) -> None:
        self._settings = settings
        self._cluster = cluster
        self._partitions: dict[int, LedgerPartition] = {}
        self._redis: Leaderboard | None = None

    def holdings(self, tenant: str, account: str) -> Holdings:
        with self._partition(self._number(tenant, account)) as partition:
            where = "WHERE tenant = ? AND account = ? ORDER BY symbol"
            marks, found = partition.marks(), partition.positions(where, tenant, account)
            positions = [(key[2], position, marks.get(key[2])) for key, position in found]
            return Holdings(partition.state().checkpoint.complete, positions)

    def page(self, tenant: str, account: str, before: FillKey | None, count: int) -> Page:
        """Return up to `count` of an account's fills from before `before`, newest first."""
        where = "WHERE tenant = ? AND account = ?"
        where += " AND (time_ns, shard, sequence, side) < (?, ?, ?, ?)" if before else ""
        where += " ORDER BY time_ns DESC, shard DESC, sequence DESC, side DESC LIMIT ?"
        with self._partition(self._number(tenant, account)) as partition:
            fills = list(partition.fills(where, tenant, account, *before or (), count))
            return Page(partition.state().checkpoint.complete, fills)

    def top(self, tenant: str, count: int) -> Ranking:
        with self._board() as (board, head):
            return Ranking(
                head.complete, head.rounds.get(tenant, 0), *board.top(head, tenant, count)
            )

    def standing(self, tenant: str, account: str) -> Ranking:
        with self._board() as (board, head):
            found = board.standing(head, tenant, account)
            return Ranking(head.complete, head.rounds.get(tenant, 0), [found] if found else [])

    def close(self) -> None:
        for partition in self._partitions.values():
            partition.close()
        if self._redis is not None:
            self._redis.close()

    def _number(self, tenant: str, account: str) -> int:
        return partition_of(tenant, account, partition_count(self._settings))

    @contextmanager
    def _partition(self, number: int) -> Iterator[LedgerPartition]:
        """Yield a database inside a transaction. After an error, its next use reconnects."""
        if number in self._partitions and self._partitions[number].db.is_stale:
            self._partitions.pop(number).close()
        partition = self._partitions.pop(number, None) or LedgerPartition(
            self._settings, self._cluster, number
        )
        try:
            with partition.db.transaction():
                yield partition
        except BaseException:
            partition.close()
            raise
        self._partitions[number] = partition

    @contextmanager
    def _board(self) -> Iterator[tuple[Leaderboard, LeaderboardHead]]:
        if self._settings.redis:
            self._redis = self._redis or open_redis_leaderboard(self._settings, self._cluster)
            yield _with_head(self._redis)
        else:
            with self._partition(0) as partition:
                yield _with_head(SqlLeaderboard(partition))


def _with_head(board: Leaderboard) -> tuple[Leaderboard, LeaderboardHead]:
    if (head := board.head()) is None:
        raise OutageError("redis", "the leaderboard is waiting for `quorumex ledger` to write it")
    return board, head
