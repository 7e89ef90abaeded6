"""Compares one of a ledger's databases, as of one moment, with a replay of the event logs.

Every trade before its checkpoint must be there. It may also have later ones, which must be real.
Fills are compared by a sum of hashes for each position, so memory does not grow with the trades.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Final

import msgspec
from xxhash import xxh3_64_intdigest

from quorumex.engine.price import format_price
from quorumex.posttrade.batch import batch_of
from quorumex.posttrade.merge import Cut, Run, next_event
from quorumex.posttrade.partition import LedgerPartition, partition_of
from quorumex.posttrade.pnl import Fees, Fill, Holding, Mark, Position

_encode: Final = msgspec.msgpack.Encoder().encode


class PartitionReconciliation:
    """The check of one database: construct it, `replay` every run, then read `differences`."""

    def __init__(self, partition: LedgerPartition, fees: Fees) -> None:
        self.name = partition.db.name
        self.fill_count = 0
        self._fees = fees
        self._ahead: set[tuple[int, int, int]] = set()  # Stored fills past the checkpoint.
        self._sums: Counter[Holding] = Counter()  # The ledger's, less the replay's.
        with partition.db.transaction():
            self.state, self.marks = partition.state(), partition.marks()
            self.positions = dict(partition.positions())
            for fill in partition.fills():
                self.fill_count += 1
                self._sums[fill.tenant, fill.account, fill.symbol] += _hash(fill)
                if not self._is_before_checkpoint(fill):
                    self._ahead.add((fill.shard, fill.sequence, fill.side))
        self._replayed: dict[Holding, Position] = {}
        self._expected_marks: dict[str, Mark] = {}
        self._confirmed_marks: set[str] = set()
        self._expected_rounds: dict[str, int] = {}
        self._confirmed_rounds: set[tuple[str, int]] = set()

    @property
    def is_at_checkpoint(self) -> bool:
        """Whether the database holds no fill from after its checkpoint."""
        return not self._ahead

    def replay(self, run: Run) -> None:
        """Add a run of events to what the database is expected to hold."""
        state, batch = self.state, batch_of([run], Cut())
        for fill in batch.fills:
            is_taken = (
                self._is_before_checkpoint(fill)
                or (fill.shard, fill.sequence, fill.side) in self._ahead
            )
            if is_taken and partition_of(fill.tenant, fill.account, state.count) == state.number:
                key, fill.fee = (fill.tenant, fill.account, fill.symbol), self._fees.of(fill)
                self._sums[key] -= _hash(fill)
                position = self._replayed.setdefault(key, Position())
                position.add(fill)
                if fill.time_ns >= (round_ns := state.rounds.get(fill.tenant, 0)):
                    position.add_to_round(fill, round_ns)
        for buy, sell in zip(batch.fills[::2], batch.fills[1::2], strict=True):
            if (buy.tenant, buy.account) != (sell.tenant, sell.account):
                mark = Mark(run.moves_of(buy.symbol), buy.sequence, buy.price)
                if self._is_before_checkpoint(buy):
                    self._expected_marks[buy.symbol] = mark
                if self.marks.get(buy.symbol) == mark:
                    self._confirmed_marks.add(buy.symbol)
        if run.first + len(run.events) <= next_event(state.checkpoint.complete, run.shard):
            self._expected_rounds |= batch.rounds
        self._confirmed_rounds |= batch.rounds.items()

    def differences(self) -> Iterator[str]:
        """Yield a sentence for each way in which the database differs from the replay."""
        for key in sorted(self.positions.keys() | self._replayed.keys() | self._sums.keys()):
            tenant, account, symbol = key
            who, round_ns = f"{account} of {tenant}, in {symbol}", self.state.rounds.get(tenant, 0)
            ours, due = (
                _comparable_fields(each.get(key), round_ns)
                for each in (self.positions, self._replayed)
            )
            if wrong := [
                f"{name} is {ours[name]}, not {due[name]}"
                for name in due
                if ours[name] != due[name]
            ]:
                yield f"{who}: {'; '.join(wrong)}"
            elif self._sums[key]:
                yield f"{who}: its trade history differs"
        for symbol in sorted(self.marks.keys() | self._expected_marks.keys()):
            expected_mark = self._expected_marks.get(symbol)
            if symbol not in self._confirmed_marks or (
                expected_mark and self.marks[symbol] < expected_mark
            ):
                yield f"the mark of {symbol} is not its last trade between two accounts"
        for tenant, round_ns in self._expected_rounds.items():
            if self.state.rounds.get(tenant, 0) < round_ns:
                yield f"it has missed a reset of the leaderboard of {tenant}"
        for tenant, _ in sorted(self.state.rounds.items() - self._confirmed_rounds):
            yield f"no reset began its round for {tenant}"

    def _is_before_checkpoint(self, fill: Fill) -> bool:
        return fill.sequence < next_event(self.state.checkpoint.complete, fill.shard)


def imbalances(checks: list[PartitionReconciliation]) -> list[str] | None:
    """Describe each symbol whose positions or profits do not sum to zero over all accounts.

    Returns None if the databases were not all at one place in the logs.
    """
    first = checks[0]
    complete = first.state.checkpoint.complete
    if not all(a.is_at_checkpoint and a.state.checkpoint.complete == complete for a in checks):
        return None
    marks = {symbol: mark for check in checks for symbol, mark in check.marks.items()}
    qty, profit = Counter[str](), Counter[str]()
    for check in checks:
        for (_, _, symbol), position in check.positions.items():
            qty[symbol] += position.qty
            profit[symbol] += position.realised + position.unrealised(marks.get(symbol))
    return [
        f"{symbol} sums to {qty[symbol]} held and a profit of {format_price(profit[symbol])}"
        for symbol in sorted(qty)
        if qty[symbol] or profit[symbol]
    ]


def _hash(fill: Fill) -> int:
    return xxh3_64_intdigest(_encode((*msgspec.structs.astuple(fill)[:-1], str(fill.fee))))


def _comparable_fields(position: Position | None, round_ns: int) -> dict[str, object]:
    position = position or Position()
    in_round = position if position.round_ns == round_ns else Position()
    amounts = {"cost": position.cost, "realised": position.realised, "fees": position.fees}
    amounts["the round's cash"] = in_round.round_cash
    counts: dict[str, object] = {"qty": position.qty, "the round's qty": in_round.round_qty}
    return counts | {name: format_price(amount) for name, amount in amounts.items()}
