"""The rows of a snapshot of the venue. Released shapes never change; add a new tag instead."""

from typing import Final

import msgspec

from quorumex.venue.schema.commands import Instructions, SetSchedule
from quorumex.venue.schema.events import Limits, Quotas, Terms
from quorumex.venue.schema.internal_commands import Credit
from quorumex.venue.schema.symbol_map import SymbolMap


class _Record(msgspec.Struct, array_like=True, gc=False):
    pass


class Counters(_Record, tag=1):
    """The first row of a snapshot: the state that belongs to no symbol or account."""

    limits: Limits
    last_order_id: int
    map: SymbolMap
    departure: int


class TimerKey(_Record):
    """When a timer is due. `rank` is drawn from the order ids, and orders timers due together."""

    due_ns: int
    rank: int


class InstrumentRow(_Record, tag=2):
    """An `Instrument`, without its orders and positions."""

    terms: Terms
    state: int
    day: int
    last_price: int
    opened_day: int
    in_auction: bool
    last_turn: int
    last_trade_event: int
    volume: int
    outside_bid: int
    outside_ask: int
    wave: int
    schedule: SetSchedule | None
    timer: TimerKey | None
    feed_sequence: int


class AccountRow(_Record, tag=3):
    """An `Account`, without its orders and positions."""

    tenant: str
    name: str
    enabled: bool
    disconnect_ms: int
    timer: TimerKey | None
    connection_state: int
    timed_out_in_move: int
    switch_stamp: int
    kill_stamp: int
    credit: Credit | None
    share: str  # Empty without a limit.
    last_move: int


class Firing(_Record):
    """What fired a stop that has not been released yet. Release is by wave, then by order id."""

    wave: int
    price: int
    trade_event: int


class StopRow(_Record):
    """A held stop. `extreme` is the best price that a trailing stop has seen."""

    stop_price: int
    extreme: int
    firing: Firing | None


class PegRow(_Record):
    """A peg's limit and progress."""

    limit: int
    state: int
    price: int


class AlgoRow(_Record):
    """An algo's progress, and when its next slice is due."""

    start_ns: int
    paused_ns: int
    turns: int
    carried: int
    volume_mark: int
    volume_seen: int
    due_ns: int


class BracketRow(_Record):
    """A bracket's progress, which is stored with its entry."""

    stop_loss: int
    order_ids: list[int]
    exposure: int
    is_live: bool


class ManagedRow(_Record):
    """A `ManagedOrder`, inside the row of its order."""

    order_type: int
    instructions: Instructions
    part: int
    entry_id: int  # For an exit, the order id of its bracket's entry.
    is_hidden: bool
    paused: bool
    slices: int
    is_group_decided: bool
    stop: StopRow | None = None
    peg: PegRow | None = None
    algo: AlgoRow | None = None
    bracket: BracketRow | None = None  # Only an entry has it.


class OrderRow(_Record, tag=4):
    """A `VenueOrder`.

    Finished orders come oldest first, and then each symbol's: queued ones, then held ones.
    """

    tenant: str
    account: str
    symbol: str
    client_id: str
    order_id: int
    side: int
    price: int
    open: int
    filled: int
    status: int
    tif: int
    stp: int
    expire_ns: int
    last_day: int
    hidden: bool
    post_only: bool
    reserve: int
    turn: int  # 0 if it is in no queue.
    least_value: int
    managed: ManagedRow | None


PARTLY_DONE: Final = -1
"""Marks a mass cancel that has reached only some of this shard's symbols. It needs rules 2."""


class RequestRow(_Record, tag=5):
    """A request id that has been used, keyed by tenant, account, symbol and id."""

    key: tuple[str, str, str, str]
    order_id: int  # Or `PARTLY_DONE`.


class PositionRow(_Record, tag=6):
    """An account's position in one symbol."""

    tenant: str
    account: str
    symbol: str
    qty: str  # As text, since these two can outgrow 64 bits.
    cost: str


class PendingSyncRow(_Record, tag=7):
    """An account whose kill switch, or else credit limit, other shards have yet to get."""

    tenant: str
    account: str
    is_switch: bool


class MigrationChunkRow(_Record, tag=8):
    """One chunk of a symbol that is leaving or arriving."""

    chunk: bytes


class MigrationHeader(_Record, tag=9):
    """The first row of a migration. The target's order ids must go on above the source's."""

    last_order_id: int


class OwnerRow(_Record, tag=10):
    """In a migration: what the source knew of an account that has orders in the symbol."""

    tenant: str
    account: str
    kill_stamp: int
    disconnect_ms: int
    disconnect_ns: int  # When its disconnect timer was due.


class TimedOrderRow(OrderRow, tag=11):
    """An order that came with its first-send time. This and later rows need rules version 2."""

    first_sent_ns: int


class TimedRequestRow(RequestRow, tag=12):
    """A request id that came with its first-send time."""

    first_sent_ns: int


class HighWaterRow(_Record, tag=13):
    """An account's high-water mark: the latest first-send time among its forgotten ids."""

    tenant: str
    account: str
    first_sent_ns: int


class ForgottenRow(msgspec.Struct, array_like=True, gc=False, tag=14, frozen=True):
    """A client order id or request id that was forgotten too soon to raise the high-water mark."""

    tenant: str
    account: str
    symbol: str
    id: str
    is_request: bool
    first_sent_ns: int


class DepartureRow(_Record, tag=15):
    """The last move that took a symbol from this shard."""

    symbol: str
    move: int


class QuotasRow(_Record, tag=16):
    """The shard's quotas, if they are not the defaults."""

    quotas: Quotas


class WorkRow(_Record, tag=17):
    """The time by which an account's work quota will have paid for all that it was charged."""

    tenant: str
    account: str
    paid_ns: int


class InstrumentFlagsRow(_Record, tag=18):
    """The flags of an `Instrument`, if any is set."""

    symbol: str
    has_stale_trade: bool
    has_stale_quote: bool
    band_follows_close: bool
    is_delisted: bool


class OrderSupplement(_Record):
    """The base of the rows that hold what a live order's own row has no place for."""

    symbol: str
    order_id: int


class RemainderRow(OrderSupplement, tag=19):
    """What rounding has left over of a POV's share."""

    remainder: str  # As text, since it can outgrow 64 bits.


class ExitTermsRow(OrderSupplement, tag=20):
    """A bracket's take-profit and its exits' time in force, if its instructions do not say them."""

    take_profit: int
    exit_tif: int


RowV1 = (
    Counters
    | InstrumentRow
    | AccountRow
    | OrderRow
    | RequestRow
    | PositionRow
    | PendingSyncRow
    | MigrationChunkRow
    | MigrationHeader
    | OwnerRow
)
Row = (
    RowV1
    | TimedOrderRow
    | TimedRequestRow
    | HighWaterRow
    | ForgottenRow
    | DepartureRow
    | QuotasRow
    | WorkRow
    | InstrumentFlagsRow
    | RemainderRow
    | ExitTermsRow
)

decode_rows = msgspec.msgpack.Decoder(list[Row]).decode
decode_order = msgspec.msgpack.Decoder(OrderRow | TimedOrderRow).decode
