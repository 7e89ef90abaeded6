"""Works positions and marks out again from the stored fills, after a rewind or an upgrade."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice

from quorumex.posttrade.blocks import lost_events
from quorumex.posttrade.marks import MAX_SALES, Sale, latest
from quorumex.posttrade.merge import Cut
from quorumex.posttrade.partition import LedgerPartition
from quorumex.posttrade.pnl import BUY, Changes, Fill, Holder, Holding, Position, add_fills
from quorumex.posttrade.schema import FILLS, HISTORY_TABLES

MovesAt = Callable[[str, int, int], int]  # As `Cut.counter_of_moves` returns.

_FILLS_AT_ONCE = 100_000
_NOT_WITH_ITSELF = (
    "NOT EXISTS (SELECT 1 FROM fills WHERE tenant = own.tenant AND account = own.account AND "
    "time_ns = own.time_ns AND shard = own.shard AND sequence = own.sequence AND side <> own.side)"
)


def recount_positions(
    partition: LedgerPartition, holders: Iterable[Holder], rounds: dict[str, int], cut: Cut
) -> None:
    """Replace these accounts' positions by those that their fills give."""
    moves_at = cut.counter_of_moves()
    for holder in holders:
        for table in ("positions", "closings", "late_periods"):
            partition.db.run(f"DELETE FROM {table} WHERE tenant = ? AND account = ?", *holder)
        partition.put_changes(add_fills({}, _in_order(partition, holder, moves_at), rounds))


def _in_order(partition: LedgerPartition, holder: Holder, moves_at: MovesAt) -> Iterable[Fill]:
    """Yield an account's fills, each symbol's in the order in which they happened.

    Shards' clocks differ, so time decides only between stays on shards whose order is not known.
    """
    where = "WHERE tenant = ? AND account = ?"
    query = f"SELECT symbol FROM fills {where} GROUP BY symbol HAVING min(shard) < max(shard)"
    moved = {symbol for (symbol,) in partition.db.run(query, *holder)}
    late = []
    for fill in partition.fills(f"{where} ORDER BY shard, sequence, side", *holder):
        if fill.symbol in moved:
            late.append(fill)
        else:
            yield fill
    yield from sorted(late, key=lambda f: (moves_at(f.symbol, f.shard, f.sequence), f.time_ns))


def recount_marks(
    partition: LedgerPartition,
    sources: list[LedgerPartition],
    volume: int,
    cut: Cut,
    ends: dict[int, int],
) -> None:
    """Replace a database's marks by those that the fills in all of them give, before `ends`."""
    query = (
        "SELECT symbol, shard, sequence, time_ns, price, qty FROM (SELECT *, row_number() OVER "
        "(PARTITION BY symbol, shard ORDER BY sequence DESC) AS age FROM fills AS own "
        f"WHERE side = {BUY} AND NOT ({lost_events(ends)}) AND {_NOT_WITH_ITSELF}) AS sales "
        "WHERE age <= ?"
    )
    moves_at, count = cut.counter_of_moves(), min(max(1, volume), MAX_SALES)
    found = sorted(
        (moves_at(symbol, shard, sequence), time_ns, sequence, symbol, price, qty)
        for source in sources
        for symbol, shard, sequence, time_ns, price, qty in source.db.run(query, count)
    )
    sales: dict[str, list[Sale]] = defaultdict(list)
    for moves, _, sequence, symbol, price, qty in found:
        sales[symbol].append((moves, sequence, price, qty))
    partition.db.run("DELETE FROM marks")
    partition.put_marks({symbol: latest(own, volume) for symbol, own in sales.items()}, volume)


def upgrade(partition: LedgerPartition) -> None:
    """Add what the first release did not store: from the fills now, and from the logs later.

    After a rollback to that release, what was added before is out of date, and is dropped first.
    """
    for table in HISTORY_TABLES:
        partition.db.run(f"DELETE FROM {table}")
    partition.db.run("UPDATE marks SET sales = NULL")
    stored, counted = dict(partition.positions()), dict[Holding, Position]()
    fills = partition.fills(f"ORDER BY {FILLS.key}")
    while some := list(islice(fills, _FILLS_AT_ONCE)):
        partition.put_changes(Changes({}, add_fills(counted, some, {}).closings))
    for key in stored.keys() & counted.keys():
        stored[key].fill_count, stored[key].period = counted[key].fill_count, counted[key].period
    partition.put_changes(Changes(stored))

    state = partition.state()
    checkpoint, moves = state.checkpoint, state.checkpoint.cut.moves.items()
    checkpoint.migrated = checkpoint.complete
    # The moves are counted again on top of these, so that no stored mark outranks a new one.
    checkpoint.cut = Cut(
        {shard: (epoch, 1) for shard, (epoch, _) in checkpoint.complete.items()},
        {symbol: (seen + seen % 2, -1) for symbol, (seen, _) in moves},
    )
    partition.put_state(state)
