"""The ledger's tables. A migration that has been released never changes: add another.

A migration that only adds tables and columns is *compatible*: earlier releases can still read and
write the database, so that an upgrade can roll and be rolled back. It is recorded in a table of its
own, since they refuse a version in `migrations` that they do not know.

blocks.py explains the tables `orders`, `amendments` and `trades`.
"""

import re
from typing import Final

from quorumex.posttrade.errors import HaltError
from quorumex.posttrade.sql import Connection, Table

FILLS: Final = Table(
    "fills",
    "tenant, account, time_ns, shard, sequence, side",
    "epoch, symbol, client_id, order_id, price, qty, liquidity, fee",
    money=1,
)
LIQUIDITY: Final = Table("fills", FILLS.key, "liquidity")
POSITIONS: Final = Table(
    "positions",
    "tenant, account, symbol",
    "qty, cost, realised, fees, round_ns, round_qty, round_cash, fill_count, period",
    money=9,
)
# A position as it was at the end of a period in which it changed, but for the last such period.
CLOSINGS: Final = Table(
    "closings", "tenant, account, symbol, period", "qty, cost, realised, fees", money=4
)
# A period in which a position had a fill after it had one in a later period: time went back.
LATE_PERIODS: Final = Table("late_periods", "tenant, account, symbol, period", "latest_period")
MARKS: Final = Table("marks", "symbol", "symbol_moves, sequence, price, sales")
RESETS: Final = Table("resets", "tenant, time_ns", "sequence")
OPEN_ORDERS: Final = Table("open_orders", "number", "data", has_bytes=True)
CANDLES: Final = Table(
    "candles",
    "symbol, interval_s, start_s",
    "first_ns, last_ns, open, high, low, close, trade_count, volume, turnover",
    money=2,
)
DAYS: Final = Table("days", "symbol, number", "shard, sequence, json")
RANKS: Final = Table("ranks", "tenant, account", "sort_key")
DOCUMENTS: Final = Table("documents", "name", "json")

MIGRATIONS: Final = (
    """
    CREATE TABLE fills (
        tenant {text}, account {text}, time_ns BIGINT, shard INT, sequence BIGINT, side SMALLINT,
        epoch BIGINT, symbol {text}, client_id {text}, order_id BIGINT, price BIGINT, qty BIGINT,
        fee {money},
        PRIMARY KEY (tenant, account, time_ns, shard, sequence, side)
    );
    CREATE TABLE positions (
        tenant {text}, account {text}, symbol {text},
        qty {money}, cost {money}, realised {money}, fees {money},
        round_ns BIGINT, round_qty {money}, round_cash {money},
        PRIMARY KEY (tenant, account, symbol)
    ) {often_updated};
    CREATE TABLE marks (symbol {text} PRIMARY KEY, symbol_moves INT, sequence BIGINT, price BIGINT);
    CREATE TABLE ranks (
        tenant {text}, account {text}, sort_key {text}, PRIMARY KEY (tenant, account)
    );
    CREATE INDEX ranks_in_order ON ranks (tenant, sort_key, account);
    CREATE TABLE documents (name {text} PRIMARY KEY, json TEXT)
    """,
    """
    CREATE TABLE resets (
        tenant {text}, time_ns BIGINT, sequence BIGINT, PRIMARY KEY (tenant, time_ns)
    );
    ALTER TABLE fills ADD liquidity SMALLINT DEFAULT 0;
    ALTER TABLE positions ADD fill_count BIGINT DEFAULT 0;
    ALTER TABLE positions ADD period BIGINT DEFAULT 0;
    ALTER TABLE marks ADD sales TEXT;
    CREATE TABLE closings (
        tenant {text}, account {text}, symbol {text}, period BIGINT,
        qty {money}, cost {money}, realised {money}, fees {money},
        PRIMARY KEY (tenant, account, symbol, period)
    );
    CREATE TABLE late_periods (
        tenant {text}, account {text}, symbol {text}, period BIGINT, latest_period BIGINT,
        PRIMARY KEY (tenant, account, symbol, period)
    );
    CREATE TABLE orders (
        tenant {text}, account {text}, shard INT, time_ns BIGINT, sequence BIGINT,
        last_sequence BIGINT, data {bytes},
        PRIMARY KEY (tenant, account, shard, time_ns, sequence)
    );
    CREATE TABLE amendments (
        shard INT, time_ns BIGINT, sequence BIGINT, last_sequence BIGINT, data {bytes},
        PRIMARY KEY (shard, time_ns, sequence)
    );
    CREATE TABLE open_orders (number BIGINT PRIMARY KEY, data {bytes});
    CREATE TABLE trades (
        symbol {text}, shard INT, time_ns BIGINT, sequence BIGINT,
        last_sequence BIGINT, data {bytes},
        PRIMARY KEY (symbol, shard, time_ns, sequence)
    );
    CREATE TABLE candles (
        symbol {text}, interval_s INT, start_s BIGINT, first_ns BIGINT, last_ns BIGINT,
        open BIGINT, high BIGINT, low BIGINT, close BIGINT, trade_count BIGINT,
        volume {money}, turnover {money},
        PRIMARY KEY (symbol, interval_s, start_s)
    );
    CREATE TABLE days (
        symbol {text}, number BIGINT, shard INT, sequence BIGINT, json TEXT,
        PRIMARY KEY (symbol, number)
    )
    """,
)
_COMPATIBLE: Final = frozenset({2})
_VERSION_TABLES: Final = "migrations", "compatible_migrations"  # By whether they are compatible.

HISTORY_TABLES: Final[list[str]] = re.findall(r"CREATE TABLE (\w+)", MIGRATIONS[1])
"""The tables that the first release does not keep."""


def migrate(db: Connection) -> None:
    """Apply the migrations that the database lacks, in one transaction."""
    with db.transaction():
        for table in _VERSION_TABLES:
            db.run(f"CREATE TABLE IF NOT EXISTS {table} (version INT PRIMARY KEY)")
        done = version_of(db)
        for version, script in enumerate(MIGRATIONS[done:], done + 1):
            for statement in script.format_map(db.TYPES).split(";"):
                db.run(statement)
            db.run(f"INSERT INTO {_VERSION_TABLES[version in _COMPATIBLE]} VALUES (?)", version)


def version_of(db: Connection) -> int:
    """Return the last migration, or 0. Raises `HaltError` if this release cannot use the schema."""
    needed, compatible = (
        db.has_table(table) and db.run(f"SELECT max(version) FROM {table}")[0][0]
        for table in _VERSION_TABLES
    )
    if (needed or 0) > len(MIGRATIONS):
        known = f"this release knows only up to {len(MIGRATIONS)}"
        raise HaltError(f"{db.name} has schema version {needed}, and {known}")
    return int(max(needed or 0, compatible or 0))


def columns_of(table: Table, version: int) -> str:
    """Return what to select for a table's columns: zero for one that the schema still lacks."""
    if version > 1:
        return table.columns
    return re.sub(r"\b(liquidity|fill_count|period)\b", "0", table.columns)
