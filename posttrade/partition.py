"""One of a ledger's databases: the fills and positions of its accounts, and its own checkpoint.

Each also has all the marks and rounds. The first has the history of orders and markets too.
"""

import copy
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import TypeVar
from zlib import crc32

import msgspec
from msgspec.structs import astuple

from quorumex.posttrade import schema
from quorumex.posttrade.batch import Checkpoint
from quorumex.posttrade.errors import HaltError, OutageError
from quorumex.posttrade.extras import require
from quorumex.posttrade.marks import Sale, mark_of
from quorumex.posttrade.merge import Places
from quorumex.posttrade.pnl import Changes, Fill, Holding, Mark, Position
from quorumex.posttrade.schema import (
    CLOSINGS,
    DOCUMENTS,
    FILLS,
    LATE_PERIODS,
    LIQUIDITY,
    MARKS,
    POSITIONS,
)
from quorumex.posttrade.settings import SQLITE_NAME, PostTrade
from quorumex.posttrade.sql import Connection, Row, Sqlite, Table

_Document = TypeVar("_Document")


class PartitionState(msgspec.Struct):
    """A database's identity and progress. It is stored there as JSON, by field name."""

    cluster: str
    number: int  # Its index among the ledger's databases.
    count: int  # How many databases the ledger has.
    checkpoint: Checkpoint = msgspec.field(default_factory=Checkpoint)
    rounds: dict[str, int] = {}  # By tenant: when its current round began.
    # Random, and different after every write. A checkpoint alone can recur, since it goes back
    # when another of the ledger's databases is behind.
    stamp: str = ""
    mark_volume: int = 0  # The setting by which the stored marks were made.
    history: Places = {}  # In the first database: how far the history goes.

    @property
    def is_first_release(self) -> bool:
        """Whether release 0.1.0 wrote last. It stores no stamp, and keeps no history."""
        return not self.stamp and self.checkpoint != Checkpoint()


def partition_count(settings: PostTrade) -> int:
    """Return how many databases the ledger is partitioned over."""
    return len(settings.postgres) or 1


def partition_of(tenant: str, account: str, count: int) -> int:
    """Return the number of the database that holds an account."""
    return crc32(f"{tenant}\0{account}".encode()) % count


class LedgerPartition:
    """A connection to one of the ledger's databases, with typed access to its tables."""

    def __init__(
        self,
        settings: PostTrade,
        cluster: str,
        number: int,
        *,
        writes: bool = False,
        allows_slow_queries: bool = False,
        upgrade: Callable[["LedgerPartition"], None] = lambda _: None,
    ) -> None:
        """A writer migrates the schema, and calls `upgrade` if the first release wrote last."""
        self._blank = PartitionState(cluster, number, partition_count(settings))
        self._writes = writes
        self.db: Connection
        if settings.postgres:
            require("psycopg", "postgres")
            from quorumex.posttrade.postgres import Postgres

            url = settings.postgres[number]
            self.db = Postgres(
                url, writes=writes, allows_slow_queries=allows_slow_queries or writes
            )
        else:
            self.db = Sqlite(Path(settings.dir, SQLITE_NAME), writes=writes)
        try:
            with self.db.transaction():
                if writes:
                    schema.migrate(self.db)
                self._version = schema.version_of(self.db)
                if not self._version:
                    raise self._waiting_for("set it up")
                if self.state().is_first_release and writes:
                    upgrade(self)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.db.close()

    def check_schema(self, *, needs_history: bool) -> None:
        """Notice a migration. Raise `OutageError` if the history is needed, and is not kept."""
        if self._version == 1:
            self._version = schema.version_of(self.db)
        if needs_history and (self._version == 1 or self.state().is_first_release):
            raise self._waiting_for("be upgraded")

    def state(self) -> PartitionState:
        """Read the stored state. Raise `HaltError` if it is another partition's.

        Only a writer gets that of another cluster, from which this one may have been restored.
        """
        blank = self._blank
        state = self.document("state", PartitionState) or copy.deepcopy(blank)
        if state.cluster != blank.cluster and not self._writes:
            whose = f"cluster {state.cluster}, not {blank.cluster}"
            raise HaltError(f"{self.db.name} holds the ledger of {whose}")
        if (state.number, state.count) != (blank.number, blank.count):
            was, now = (f"{each.number + 1} of {each.count}" for each in (state, blank))
            raise HaltError(f"{self.db.name} is database {was} of its ledger, not {now}")
        return state

    @contextmanager
    def fenced(self, expected: PartitionState) -> Iterator[None]:
        """Run a transaction that keeps other writers out, if the stored state is still `expected`.

        Otherwise what the caller holds in memory is out of date, and this raises `OutageError`.
        """
        with self.db.transaction():
            if not expected.stamp:  # There may be no row to lock yet.
                blank = msgspec.json.encode(self._blank).decode()
                self.db.run(f"{DOCUMENTS.insert} ON CONFLICT DO NOTHING", "state", blank)
            self.db.run(f"SELECT 1 FROM documents WHERE name = 'state' {self.db.FOR_UPDATE}")
            if self.db.is_stale or self.state() != expected:
                cause = "another ledger process has written to it, or it has been restored"
                raise OutageError("database", f"{self.db.name}: {cause}")
            yield

    def put_state(self, state: PartitionState) -> None:
        """Give the state a new stamp, and store it. Call this within `fenced`."""
        state.stamp = secrets.token_hex(8)
        self.put_document("state", state)

    def document(self, name: str, shape: type[_Document]) -> _Document | None:
        """Read a named JSON document, or return None if there is none."""
        rows = self.db.run("SELECT json FROM documents WHERE name = ?", name)
        try:
            return msgspec.json.decode(rows[0][0], type=shape) if rows else None
        except ValueError as error:
            raise HaltError(f"{self.db.name}: its {name} cannot be read: {error}") from None

    def put_document(self, name: str, value: object) -> None:
        self.db.upsert(DOCUMENTS, [(name, msgspec.json.encode(value).decode())])

    def marks(self) -> dict[str, Mark]:
        rows = self.db.run("SELECT symbol, symbol_moves, sequence, price FROM marks")
        return {row[0]: Mark(*row[1:]) for row in rows}

    def sales(self) -> dict[str, list[Sale]]:
        """Return the sales that give each mark. The first release stored only the last."""
        return {
            symbol: msgspec.json.decode(text, type=list[Sale]) if text else [(moves, n, price, 1)]
            for symbol, moves, n, price, text in self.db.run(f"SELECT {MARKS.columns} FROM marks")
        }

    def put_marks(self, sales: dict[str, list[Sale]], volume: int) -> dict[str, Mark]:
        """Store the latest sales of these symbols and the marks that they give. Return those."""
        marks = {symbol: mark_of(own, volume) for symbol, own in sales.items()}
        texts = (msgspec.json.encode(own).decode() for own in sales.values())
        rows = zip(marks.items(), texts, strict=True)
        self.db.upsert(MARKS, [(symbol, *astuple(mark), text) for (symbol, mark), text in rows])
        return marks

    def positions(self, where: str = "", *values: object) -> Iterator[tuple[Holding, Position]]:
        for row in self.db.rows(f"{self._select(POSITIONS)} {where}", *values):
            yield row[:3], Position(*map(int, row[3:]))

    def put_changes(self, changes: Changes) -> None:
        self.db.upsert(POSITIONS, [key + astuple(each) for key, each in changes.positions.items()])
        self.db.upsert(CLOSINGS, changes.closings)
        self.db.upsert(LATE_PERIODS, changes.late_periods)

    def fills(self, where: str = "", *values: object) -> Iterator[Fill]:
        return map(_fill_of, self.db.rows(f"{self._select(FILLS)} {where}", *values))

    def few_fills(self, where: str, *values: object) -> list[Fill]:
        """Return the fills of a query with a limit. It is faster than streaming them."""
        return list(map(_fill_of, self.db.run(f"{self._select(FILLS)} {where}", *values)))

    def add_fills(self, fills: list[Fill]) -> list[Fill]:
        """Insert the fills that are not stored yet, and return those."""
        return list(compress(fills, self.db.insert_new(FILLS, list(map(astuple, fills)))))

    def put_liquidity(self, fills: list[Fill]) -> None:
        """Set the liquidity of fills that are stored."""
        self.db.upsert(LIQUIDITY, list({(*astuple(f)[:6], f.liquidity): 0 for f in fills}))

    def _select(self, table: Table) -> str:
        return f"SELECT {schema.columns_of(table, self._version)} FROM {table.name}"

    def _waiting_for(self, what: str) -> OutageError:
        return OutageError("database", f"{self.db.name} is waiting for `quorumex ledger` to {what}")


def _fill_of(row: Row) -> Fill:
    fill = Fill(*row)
    fill.fee = int(fill.fee)
    return fill
