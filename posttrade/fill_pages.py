"""Reads an account's fills a page at a time, newest first.

No index has the fills by symbol: each batch would rewrite a page of it for every busy position,
which halves the rate of a large ledger. One symbol's fills are picked out of a bounded run of the
account's instead, and that run starts in a period in which the account traded the symbol.
"""

from typing import Final

from quorumex.posttrade.blocks import Key, Window
from quorumex.posttrade.partition import LedgerPartition
from quorumex.posttrade.pnl import PERIOD_NS, Fill, Holder, Holding

SCANNED_PER_PAGE = 10_000

_KEY: Final = "time_ns, shard, sequence, side"
_IN_WINDOW: Final = f"WHERE tenant = ? AND account = ? AND time_ns >= ? AND ({_KEY}) < (?, ?, ?, ?)"
_NEWEST_FIRST: Final = "ORDER BY time_ns DESC, shard DESC, sequence DESC, side DESC"


def newest(partition: LedgerPartition, holder: Holder, window: Window) -> list[Fill]:
    """Return a page of an account's fills in all symbols."""
    values = *holder, window.start_ns, *window.before, window.count
    return partition.few_fills(f"{_IN_WINDOW} {_NEWEST_FIRST} LIMIT ?", *values)


def newest_in_symbol(
    partition: LedgerPartition, holding: Holding, window: Window
) -> tuple[list[Fill], Key | None]:
    """Return a page of a position's fills, and the last key that was scanned if more remain.

    The page may be short, or empty, though there are more.
    """
    period = _last_period(partition, holding, window.before[0] // PERIOD_NS)
    if period is None or (end_ns := (period + 1) * PERIOD_NS) <= window.start_ns:
        return [], None
    holder, before = holding[:2], min(window.before, (end_ns, 0, 0, 0))
    query = f"SELECT {_KEY} FROM fills {_IN_WINDOW} {_NEWEST_FIRST} LIMIT 1 OFFSET ?"
    found = partition.db.run(query, *holder, window.start_ns, *before, SCANNED_PER_PAGE - 1)
    last: Key = found[0] if found else (window.start_ns, 0, 0, 0)
    where = f"{_IN_WINDOW} AND ({_KEY}) >= (?, ?, ?, ?) AND symbol = ? {_NEWEST_FIRST} LIMIT ?"
    fills = partition.few_fills(where, *holder, last[0], *before, *last, holding[2], window.count)
    return fills, last if found else None


def _last_period(partition: LedgerPartition, holding: Holding, at_most: int) -> int | None:
    """Return the last period, up to this one, in which a position has a fill."""
    where = "WHERE tenant = ? AND account = ? AND symbol = ? AND period <= ?"
    tables = "positions", "closings", "late_periods"
    query = " UNION ALL ".join(f"SELECT max(period) FROM {table} {where}" for table in tables)
    rows = partition.db.run(query, *(*holding, at_most) * len(tables))
    return max((period for (period,) in rows if period is not None), default=None)
