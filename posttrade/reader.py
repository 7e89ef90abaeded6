"""Read-only queries of the ledger, its history and the leaderboard, as a gateway makes them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from quorumex.posttrade import fill_pages, statement
from quorumex.posttrade.blocks import Key, Window
from quorumex.posttrade.errors import OutageError
from quorumex.posttrade.extras import open_redis_leaderboard
from quorumex.posttrade.leaderboard import Leaderboard, LeaderboardHead, Standing
from quorumex.posttrade.market_history import SECOND_NS, TRADES, Bar, Day, Print, candles, last_day
from quorumex.posttrade.merge import Places, has_reached, next_event
from quorumex.posttrade.order_history import ORDERS, Order
from quorumex.posttrade.partition import LedgerPartition, partition_count, partition_of
from quorumex.posttrade.pnl import Fill, Holding, Mark, Position
from quorumex.posttrade.settings import PostTrade
from quorumex.posttrade.sql import Connection
from quorumex.posttrade.sql_leaderboard import SqlLeaderboard

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)


class Holdings(NamedTuple):
    """An account's positions, each with its symbol and mark, and how far the ledger had got."""

    complete: Places
    positions: list[tuple[str, Position, Mark | None]]


@dataclass(frozen=True)
class Found(Generic[_T_co]):
    """The answer to a query, and how far the ledger had got."""

    complete: Places
    value: _T_co
    scanned_to: Key | None = None  # Where the next page starts, if this one is short.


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
        with self._partition(self._number(tenant, account), needs_history=False) as partition:
            return _holdings(partition, tenant, account)

    def page(
        self, tenant: str, account: str, symbol: str, window: Window
    ) -> Found[list[tuple[Key, Fill]]]:
        """Return a page of an account's fills, in one symbol or in all, newest first."""
        number = self._number(tenant, account)
        with self._partition(number, needs_history=bool(symbol)) as partition:
            fills, scanned_to = (
                fill_pages.newest_in_symbol(partition, (tenant, account, symbol), window)
                if symbol
                else (fill_pages.newest(partition, (tenant, account), window), None)
            )
            complete = partition.state().checkpoint.complete
            return Found(complete, [(each.key, each) for each in fills], scanned_to)

    def holdings_at(self, tenant: str, account: str, earlier: Holdings, ends: Places) -> Holdings:
        """Return the holdings as they were at `ends`, by adding fills to some `earlier` ones.

        The result is of no use until the ledger has reached `ends`, as its `complete` shows.
        """
        with self._partition(self._number(tenant, account)) as partition:
            now, found = _holdings(partition, tenant, account), []
            old = {symbol: position for symbol, position, _ in earlier.positions}
            for symbol, latest, mark in now.positions if has_reached(now.complete, ends) else ():
                position = copy(old.get(symbol) or Position())
                count = latest.fill_count - position.fill_count
                for fill in _fills_since(partition, (tenant, account, symbol), earlier, count):
                    if fill.sequence < next_event(ends, fill.shard):
                        position.add(fill)
                if position.fill_count:
                    found.append((symbol, position, mark))
            return Holdings(now.complete, found)

    def orders(self, tenant: str, account: str, window: Window) -> Found[list[tuple[Key, Order]]]:
        """Return a page of an account's finished orders, the last to finish first."""
        return self._history(lambda db, at: ORDERS.newest_first(db, (tenant, account), at, window))

    def trades(self, symbol: str, window: Window) -> Found[list[tuple[Key, Print]] | None]:
        """Return a page of a symbol's trades, newest first, or None for an unknown symbol."""
        return self._of_symbol(
            symbol, lambda db, at: TRADES.newest_first(db, (symbol,), at, window)
        )

    def candles(
        self, symbol: str, interval_s: int, window: Window
    ) -> Found[list[tuple[Key, Bar]] | None]:
        """Return the candles that start in a window, newest first, or None likewise."""
        starts_s = range(-(-window.start_ns // SECOND_NS), -(-window.before[0] // SECOND_NS))
        return self._of_symbol(
            symbol, lambda db, _: candles(db, symbol, interval_s, starts_s, window.count)
        )

    def day(self, symbol: str) -> Found[Day | None]:
        """Return a symbol's current or last trading day, or None for an unknown symbol."""
        return self._history(lambda db, _: last_day(db, symbol))

    def statement(self, request: statement.Request) -> Found[statement.Page]:
        with self._partition(self._number(*request.holder)) as partition:
            complete = partition.state().checkpoint.complete
            lines, more = statement.read(partition, request)
        symbols = [line.symbol for line in lines if isinstance(line, statement.Closing)]
        prices = self._history(lambda db, _: statement.last_prices(db, symbols, request.end_ns))
        known = complete.keys() & prices.complete.keys()
        both = {shard: min(complete[shard], prices.complete[shard]) for shard in known}
        return Found(both, statement.Page(lines, prices.value, more))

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

    def _history(self, query: Callable[[Connection, Places], _T]) -> Found[_T]:
        with self._partition(0) as partition:
            places = partition.state().history
            return Found(places, query(partition.db, places))

    def _of_symbol(
        self, symbol: str, query: Callable[[Connection, Places], _T]
    ) -> Found[_T | None]:
        return self._history(lambda db, at: query(db, at) if last_day(db, symbol) else None)

    @contextmanager
    def _partition(self, number: int, *, needs_history: bool = True) -> Iterator[LedgerPartition]:
        """Yield a database inside a transaction. After an error, its next use reconnects."""
        if number in self._partitions and self._partitions[number].db.is_stale:
            self._partitions.pop(number).close()
        partition = self._partitions.pop(number, None) or LedgerPartition(
            self._settings, self._cluster, number
        )
        try:
            with partition.db.transaction():
                partition.check_schema(needs_history=needs_history)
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
            with self._partition(0, needs_history=False) as partition:
                yield _with_head(SqlLeaderboard(partition))


def _holdings(partition: LedgerPartition, tenant: str, account: str) -> Holdings:
    where = "WHERE tenant = ? AND account = ? ORDER BY symbol"
    marks, found = partition.marks(), partition.positions(where, tenant, account)
    positions = [(key[2], position, marks.get(key[2])) for key, position in found]
    return Holdings(partition.state().checkpoint.complete, positions)


def _fills_since(
    partition: LedgerPartition, holding: Holding, earlier: Holdings, count: int
) -> list[Fill]:
    """Return the `count` fills that a position has had since `earlier`, oldest first.

    They are usually its newest by time. They may not be after a move to a shard whose clock is
    behind, or a restore that has set the time back.
    """
    new: list[Fill] = []
    before: Key | None = Window(count).before
    while len(new) < count and before is not None:
        fills, scanned_to = fill_pages.newest_in_symbol(
            partition, holding, Window(count, 0, before)
        )
        new += [each for each in fills if each.sequence >= next_event(earlier.complete, each.shard)]
        before = fills[-1].key if len(fills) == count else scanned_to
    return new[:count][::-1]


def _with_head(board: Leaderboard) -> tuple[Leaderboard, LeaderboardHead]:
    if (head := board.head()) is None:
        raise OutageError("redis", "the leaderboard is waiting for `quorumex ledger` to write it")
    return board, head
