"""The commands that a client can execute. docs/rules.md and docs/order-types.md have the rules."""

import os
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, Final

import msgspec

from quorumex.client.enums import (
    MarketState,
    MidpointGrid,
    OrderType,
    PegType,
    Reference,
    SelfTrade,
    Side,
    TimeInForce,
    Trigger,
    Weekday,
)

RECORD: Final = "_first_send"  # This and the next are keys of a command's `__dict__`.
PICKLED: Final = "_pickled_first_send"

_ID_BYTES = 16
_IDS_AT_ONCE = 256  # Asking the system for each id would hand the GIL to another thread each time.
_spare_ids: list[str] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spare_ids.clear)


def _new_id() -> str:
    """Return 128 random bits in hexadecimal."""
    while True:
        try:
            return _spare_ids.pop()
        except IndexError:
            _spare_ids.extend(os.urandom(_ID_BYTES * _IDS_AT_ONCE).hex(" ", _ID_BYTES).split())


class _Command(msgspec.Struct, frozen=True, dict=True):
    """The base of the commands. An instance's `__dict__` has its record in first_sends.py."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a command whose outcome is unknown with its first-send time or version."""
        record = vars(self).get(RECORD)
        conditions = vars(self).get(PICKLED) if record is None else record.conditions_in_doubt
        state = None if conditions is None else {PICKLED: conditions}
        return type(self), msgspec.structs.astuple(self), state


class NewOrder(_Command, frozen=True):
    """Places an order. By default it is a limit order for the day.

    Prices are `Decimal` multiples of the symbol's tick, and quantities are multiples of its lot. A
    field that does not belong to the order's `type` gets it rejected.

    - `price`: the limit. Needed for a limit or stop-limit order, and optional for a peg or an algo.
    - `id`: your client order id, random by default. It is unique per account, symbol and trading
      day. A repeat is rejected as "duplicate", and sending the same order again is always safe.
    - `tif`, `expire_at`: how long it lasts. GTD needs `expire_at`, with a time zone.
    - `stp`: what happens if it would trade with another order of the same account.
    - `post_only`: reject it if it would trade on entry, and any change that would make it trade.
    - `hidden`: do not show it. It trades after the displayed orders at its price.
    - `display_qty`: make it an iceberg that shows this much at a time.
    - `stop_price`, `trigger`: a buy stop fires when the `trigger` price is at or above
      `stop_price`, and a sell stop when it is at or below.
    - `trail`: how far a trailing stop stays behind the best price since its entry.
    - `limit_offset`: release a trailing stop as a limit order, this far beyond its stop price.
    - `peg`, `offset`, `reference`: which price a peg follows, at what distance, and in whose quote.
    - `group`: orders of one account and symbol with the same group are one-cancels-all.
    - `take_profit`, `stop_loss`: make it a bracket's entry, whose exits cover what it has filled.
    - `exit_tif`: how long those exits last: DAY, GTC, or GTD with `expire_at`. By default that is
      the entry's `tif` if it is GTC or GTD, and otherwise DAY.
    - `duration_ms`: how long a TWAP or VWAP runs.
    - `slices`, `profile`: a TWAP's number of equal slices, or the weight of each of a VWAP's.
    - `percent`, `interval_ms`: each interval, a POV trades this percentage of what others traded.
    - `deadline`: reject it as "deadline_passed" if it arrives after this time. See `Client.now`.
    - `first_sent_at`: when it was first sent, by which the exchange recognises a resend. The client
      sees to that by itself. Give it, from `Client.now`, only to resend after a restart.
    """

    account: str
    symbol: str
    side: Side
    qty: int
    price: Decimal | None = None
    id: str = msgspec.field(default_factory=_new_id)
    type: OrderType = OrderType.LIMIT
    tif: TimeInForce = TimeInForce.DAY
    stp: SelfTrade = SelfTrade.CANCEL_INCOMING
    post_only: bool = False
    hidden: bool = False
    expire_at: datetime | None = None
    # Icebergs
    display_qty: int | None = None
    # Stops
    stop_price: Decimal | None = None
    trigger: Trigger | None = None
    trail: Decimal | None = None
    limit_offset: Decimal | None = None
    # Pegs. A stop on the bid or ask takes a `reference` too.
    peg: PegType | None = None
    offset: Decimal | None = None
    reference: Reference | None = None
    # Groups and brackets
    group: str | None = None
    take_profit: Decimal | None = None
    stop_loss: Decimal | None = None
    # Algos
    duration_ms: int | None = None
    slices: int | None = None
    profile: Sequence[Decimal | int] | None = None
    percent: Decimal | None = None
    interval_ms: int | None = None
    # Timing
    deadline: datetime | None = None
    first_sent_at: datetime | None = None
    exit_tif: TimeInForce | None = None


class Leg(msgspec.Struct, frozen=True):
    """One limit order of a `MultiLeg`."""

    symbol: str
    side: Side
    qty: int
    price: Decimal


class MultiLeg(_Command, frozen=True):
    """Trades several symbols, all or none: every leg fills in full at once, or all are cancelled.

    It has 2 to 16 legs, on different symbols of one shard. The other fields are as in `NewOrder`.
    The result describes the first leg.
    """

    account: str
    legs: Sequence[Leg]
    id: str = msgspec.field(default_factory=_new_id)
    stp: SelfTrade = SelfTrade.CANCEL_INCOMING
    deadline: datetime | None = None
    first_sent_at: datetime | None = None


class Cancel(_Command, frozen=True):
    """Cancels what is left of the order with this `id`, and the rest of its group or bracket.

    A `request_id` is needed only to make your own retry safe after an `OutcomeUnknownError`: once a
    command with it has been carried out, another is rejected as "duplicate". `first_sent_at` goes
    with it, here and in the other commands that have one, and is as in `NewOrder`.
    """

    account: str
    symbol: str
    id: str
    request_id: str | None = None
    first_sent_at: datetime | None = None


class Amend(_Command, frozen=True):
    """Changes an order's total size, its price, its stop price or its take-profit.

    `qty` is the new total, fills included; at or below the filled size, the order is cancelled. At
    the same price and no more size, it keeps its place in the queue. Otherwise it goes to the back,
    and may trade. `stop_price` moves a held stop, or else a bracket's stop-loss, and `take_profit`
    its take-profit. `request_id` is as in `Cancel`.
    """

    account: str
    symbol: str
    id: str
    qty: int | None = None
    price: Decimal | None = None
    request_id: str | None = None
    stop_price: Decimal | None = None
    first_sent_at: datetime | None = None
    take_profit: Decimal | None = None


class Reduce(_Command, frozen=True):
    """Takes `qty` off an order's open size. With nothing left, the order is cancelled.

    It keeps its place in the queue. `request_id` is as in `Cancel`.
    """

    account: str
    symbol: str
    id: str
    qty: int
    request_id: str | None = None
    first_sent_at: datetime | None = None


class Replace(_Command, frozen=True):
    """Gives an order a new open size (`qty`), a new price, or both.

    It keeps its ids and its fills, but always goes to the back of the queue, and may trade.
    `stop_price` is as in `Amend`, and `request_id` as in `Cancel`.
    """

    account: str
    symbol: str
    id: str
    qty: int | None = None
    price: Decimal | None = None
    request_id: str | None = None
    stop_price: Decimal | None = None
    first_sent_at: datetime | None = None


class Pause(_Command, frozen=True):
    """Takes an iceberg out of the book, or stops an algo's clock, until `Resume`.

    `request_id` is as in `Cancel`.
    """

    account: str
    symbol: str
    id: str
    request_id: str | None = None
    first_sent_at: datetime | None = None


class Resume(_Command, frozen=True):
    """Ends a `Pause`. An iceberg goes to the back of the queue, and may trade.

    `request_id` is as in `Cancel`.
    """

    account: str
    symbol: str
    id: str
    request_id: str | None = None
    first_sent_at: datetime | None = None


class CancelOnDisconnect(_Command, frozen=True):
    """Has all the account's orders cancelled `timeout_ms` after this client was last heard from.

    The client sends heartbeats by itself, until it is closed. The timeout is from 2,000 to
    86,400,000, or 0 to switch this off.
    """

    account: str
    timeout_ms: int = 10_000


class MassCancel(_Command, frozen=True):
    """Cancels all of an account's orders, or only those in one symbol or on one side.

    `request_id` is as in `Cancel`.
    """

    account: str
    symbol: str | None = None
    side: Side | None = None
    request_id: str | None = None
    first_sent_at: datetime | None = None


class AddInstrument(_Command, frozen=True):
    """Lists a symbol, or sets all the terms of a listed one anew, and opens it. For operators.

    Prices are multiples of `tick` (0.01 by default), and quantities of `lot` (1). Those two can
    change only while there are no open orders. `max_qty` is the largest order. With `band_percent`
    and `reference_price`, limit prices must lie within that percentage of the reference.
    """

    symbol: str
    tick: Decimal | None = None
    lot: int | None = None
    max_qty: int | None = None
    band_percent: Decimal | None = None
    reference_price: Decimal | None = None
    midpoint_grid: MidpointGrid | None = None


class SetBand(_Command, frozen=True):
    """Changes a symbol's price band, and not its market state. For operators.

    A field that is None stays as it is, and a `band_percent` of 0 removes the band. A first band's
    `reference_price` is by default the last price. With `follows_close`, each close makes the day's
    last price the reference. Bids above the new band and asks below it are cancelled.
    """

    symbol: str
    band_percent: Decimal | None = None
    reference_price: Decimal | None = None
    follows_close: bool | None = None


class CancelAllOrders(_Command, frozen=True):
    """Cancels every order in a symbol, of every account and tenant. For operators."""

    symbol: str


class Delist(_Command, frozen=True):
    """Cancels a symbol's orders, closes it with no auction and unlists it. For operators.

    Positions in it stay. `AddInstrument` lists it again.
    """

    symbol: str


class SetMarketState(_Command, frozen=True):
    """Opens, halts or closes a symbol, or starts an auction. For operators."""

    symbol: str
    state: MarketState


class Schedule(msgspec.Struct, frozen=True):
    """A symbol's trading hours, for `SetSchedule`.

    Times and dates are local to `time_zone`, an IANA name such as "America/New_York".
    `opening_auction` and `closing_auction` are when those start. A time that is earlier than the
    one before it is on the next day. `days`, Monday to Friday by default, and `holidays` name the
    day on which a session starts.
    """

    time_zone: str
    open: time
    close: time
    opening_auction: time | None = None
    closing_auction: time | None = None
    days: Sequence[Weekday] = ()
    holidays: Sequence[date] = ()


class SetSchedule(_Command, frozen=True):
    """Moves a symbol between market states by the clock, or stops that if None. For operators."""

    symbol: str
    schedule: Schedule | None


class SetQuote(_Command, frozen=True):
    """Gives an outside market's quote, for orders with `Reference.EXTERNAL`.

    A side that is None has no price. It needs the feed or operator role.
    """

    symbol: str
    bid: Decimal | None
    ask: Decimal | None


class SetAccount(_Command, frozen=True):
    """Sets an account's kill switch or credit limit, on every shard. For operators.

    A field that is None stays as it is. Disabling an account cancels all its orders and rejects new
    ones. A `credit_limit` of `Decimal("Infinity")` removes the limit.
    """

    account: str
    enabled: bool | None = None
    credit_limit: Decimal | None = None


class SetLimits(_Command, frozen=True):
    """Changes the caps that are given, and leaves the others. For operators.

    Caps hold per shard. At a cap, new orders are rejected and cancels still work. `remembered_ids`
    is how many finished orders, and how many request ids, are kept. `max_text_length` is for
    accounts, symbols and ids. `max_pegs` is per instrument, and `max_slices` per iceberg, TWAP or
    VWAP. The rest are quotas for each account or tenant, which docs/limits.md describes.

    An account that has never been given a credit limit gets `default_credit_limit` with its next
    order. `Decimal("Infinity")` removes the default.
    """

    max_accounts: int | None = None
    max_instruments: int | None = None
    max_open_orders: int | None = None
    remembered_ids: int | None = None
    max_text_length: int | None = None
    max_pegs: int | None = None
    max_slices: int | None = None
    account_open_orders: int | None = None
    tenant_open_orders: int | None = None
    tenant_accounts: int | None = None
    account_pegs: int | None = None
    account_algos: int | None = None
    tenant_algos: int | None = None
    account_slices: int | None = None
    tenant_slices: int | None = None
    account_work: int | None = None
    default_credit_limit: Decimal | None = None


Command = (
    NewOrder
    | MultiLeg
    | Cancel
    | Amend
    | Reduce
    | Replace
    | Pause
    | Resume
    | CancelOnDisconnect
    | MassCancel
    | AddInstrument
    | SetBand
    | CancelAllOrders
    | Delist
    | SetMarketState
    | SetSchedule
    | SetQuote
    | SetAccount
    | SetLimits
)
