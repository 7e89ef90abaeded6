"""The ledger's arithmetic: positions, profit and loss, and fees. No I/O.

Money is in billionths, as prices are. Whatever is rounded off a cost is added to the realised
profit, so profit before fees is always exactly the cash that has changed hands plus the position
at the mark. Over all accounts, that is zero.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

import msgspec

from quorumex.engine.average_cost import cost_after_fill
from quorumex.engine.price import ONE
from quorumex.posttrade.settings import Fee

BUY: Final = 1
SELL: Final = 2
# A fill's liquidity. 0 is for one that the first release stored, and whose event is gone.
MAKER: Final = 1
TAKER: Final = 2
AUCTION: Final = 3
# Every time zone's days begin at the start of a period.
PERIOD_NS: Final = 900 * 1_000_000_000

Holder = tuple[str, str]  # A tenant and an account.
Holding = tuple[str, str, str]  # A tenant, an account and a symbol.


class Fill(msgspec.Struct, gc=False):
    """One side of a trade. Its shard, sequence and side identify it."""

    tenant: str
    account: str
    time_ns: int
    shard: int
    sequence: int
    side: int
    epoch: int
    symbol: str
    client_id: str
    order_id: int
    price: int
    qty: int
    liquidity: int = 0
    fee: int = 0

    @property
    def key(self) -> tuple[int, int, int, int]:
        """Its place among its account's fills."""
        return self.time_ns, self.shard, self.sequence, self.side

    @property
    def trade_id(self) -> str:
        return f"{self.shard}-{self.epoch}-{self.sequence}"


def liquidity_of(side: int, aggressor: int) -> int:
    return (TAKER if side == aggressor else MAKER) if aggressor else AUCTION


class Mark(msgspec.Struct, order=True, gc=False):
    """The price that values positions in a symbol, and the last trade that it reflects.

    Of two marks the greater is the later, even if the symbol has moved to another shard.
    """

    symbol_moves: int
    sequence: int
    price: int


class Position(msgspec.Struct, gc=False):
    """An account's holding of one symbol at average cost, with its realised profit and fees."""

    qty: int = 0  # Negative when it is short.
    cost: int = 0  # Never negative.
    realised: int = 0
    fees: int = 0
    # The same from the trades of one round of the leaderboard alone, with fees taken off the cash.
    round_ns: int = 0
    round_qty: int = 0
    round_cash: int = 0
    fill_count: int = 0
    period: int = 0  # That of its latest fill.

    def add(self, fill: Fill) -> None:
        bought = fill.qty if fill.side == BUY else -fill.qty
        signed_cost_before = self.cost if self.qty > 0 else -self.cost
        self.cost = cost_after_fill(self.qty, self.cost, bought, fill.price)
        self.qty += bought
        signed_cost = self.cost if self.qty > 0 else -self.cost
        # Whatever cash the change in cost does not account for is realised profit or loss.
        self.realised += signed_cost - signed_cost_before - bought * fill.price
        self.fees += fill.fee
        self.fill_count += 1

    def add_to_round(self, fill: Fill, round_ns: int) -> None:
        """Count a fill in the leaderboard round that began at `round_ns`.

        It must be of that round.
        """
        if self.round_ns != round_ns:
            self.round_ns, self.round_qty, self.round_cash = round_ns, 0, 0
        bought = fill.qty if fill.side == BUY else -fill.qty
        self.round_qty += bought
        self.round_cash -= bought * fill.price + fill.fee

    def unrealised(self, mark: Mark | None) -> int:
        if mark is None:
            return 0
        return self.qty * mark.price - (self.cost if self.qty > 0 else -self.cost)


class Changes(NamedTuple):
    """The positions that some fills have changed, and rows for `closings` and `late_periods`."""

    positions: dict[Holding, Position]
    closings: Sequence[tuple[object, ...]] = ()
    late_periods: Sequence[tuple[object, ...]] = ()


def add_fills(
    positions: dict[Holding, Position], fills: Iterable[Fill], rounds: dict[str, int]
) -> Changes:
    """Add fills to the positions, and to their tenants' rounds. Each holding's are in order."""
    changed: dict[Holding, Position] = {}
    closings: list[tuple[object, ...]] = []
    late: dict[tuple[object, ...], int] = {}
    for fill in fills:
        key, time_ns = (fill.tenant, fill.account, fill.symbol), fill.time_ns
        if (held := changed.get(key)) is None:
            held = changed[key] = positions.get(key) or positions.setdefault(key, Position())
        if (period := time_ns // PERIOD_NS) > held.period:
            if held.fill_count:
                closings.append((*key, held.period, held.qty, held.cost, held.realised, held.fees))
            held.period = period
        elif period < held.period:
            late[(*key, period)] = held.period
        held.add(fill)
        if time_ns >= (round_ns := rounds.get(key[0], 0)):
            held.add_to_round(fill, round_ns)
    return Changes(changed, closings, [(*key, latest) for key, latest in late.items()])


class Fees:
    """The fee schedule: rates, and perhaps a cap, from each start time on."""

    def __init__(self, schedule: Sequence[Fee]) -> None:
        terms = sorted(((_start_ns(fee), fee) for fee in schedule), key=lambda pair: pair[0])
        self.is_empty = not terms
        self._starts = [start for start, _ in terms]
        self._terms = [
            (_rates(fee), None if fee.cap is None else int(fee.cap * ONE)) for _, fee in terms
        ]

    def of(self, fill: Fill) -> int:
        """Return the fee for a fill, rounded towards zero. A rebate is negative."""
        if not (place := bisect_right(self._starts, fill.time_ns)):
            return 0
        rates, cap = self._terms[place - 1]
        rate = rates[fill.liquidity]
        size = fill.qty * fill.price * abs(rate) // (10_000 * ONE)
        size = size if cap is None else min(size, cap)
        return size if rate >= 0 else -size


def _rates(fee: Fee) -> list[int]:
    """Return an entry's rates in billionths of a basis point, indexed by liquidity."""
    usual = fee.taker_bps if fee.bps is None else fee.bps
    given = usual, fee.maker_bps, fee.taker_bps, usual
    return [int(((usual if bps is None else bps) or 0) * ONE) for bps in given]


def _start_ns(fee: Fee) -> int:
    return -1 if fee.since is None else int(fee.since.timestamp()) * 1_000_000_000
