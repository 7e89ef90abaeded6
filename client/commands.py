"""Everything that can be executed. docs/rules.md says what each does."""

import uuid
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal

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


def _new_id() -> str:
    return uuid.uuid4().hex


class _Command(msgspec.Struct, frozen=True):
    pass


class NewOrder(_Command, frozen=True):
    """`id` is unique per account, symbol and trading day; a repeat is rejected as a duplicate."""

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


class Leg(msgspec.Struct, frozen=True):
    symbol: str
    side: Side
    qty: int
    price: Decimal


class MultiLeg(_Command, frozen=True):
    """Every leg fills in full at once, or all are cancelled. The result describes the first."""

    account: str
    legs: Sequence[Leg]
    id: str = msgspec.field(default_factory=_new_id)
    stp: SelfTrade = SelfTrade.CANCEL_INCOMING


class Cancel(_Command, frozen=True):
    """A `request_id` is needed only to make your own retry safe, after an unknown outcome."""

    account: str
    symbol: str
    id: str
    request_id: str | None = None


class Amend(_Command, frozen=True):
    """`qty` is the new total, fills included. At the same price and no more size, it stays put."""

    account: str
    symbol: str
    id: str
    qty: int | None = None
    price: Decimal | None = None
    request_id: str | None = None
    stop_price: Decimal | None = None


class Reduce(_Command, frozen=True):
    """Takes `qty` off the open size. The order keeps its place."""

    account: str
    symbol: str
    id: str
    qty: int
    request_id: str | None = None


class Replace(_Command, frozen=True):
    """`qty` is the new open size. The order goes to the back of its level."""

    account: str
    symbol: str
    id: str
    qty: int | None = None
    price: Decimal | None = None
    request_id: str | None = None
    stop_price: Decimal | None = None


class Pause(_Command, frozen=True):
    """Takes an iceberg out of the book, or stops an algo's clock."""

    account: str
    symbol: str
    id: str
    request_id: str | None = None


class Resume(_Command, frozen=True):
    account: str
    symbol: str
    id: str
    request_id: str | None = None


class CancelOnDisconnect(_Command, frozen=True):
    """Has the account's orders cancelled `timeout_ms` after this client was last heard from.

    The client keeps in touch by itself, until it is closed. A timeout of 0 switches this off.
    """

    account: str
    timeout_ms: int = 10_000


class MassCancel(_Command, frozen=True):
    account: str
    symbol: str | None = None
    side: Side | None = None
    request_id: str | None = None


class AddInstrument(_Command, frozen=True):
    """Lists a symbol and opens it. By default the tick is 0.01, the lot 1, and there is no band."""

    symbol: str
    tick: Decimal | None = None
    lot: int | None = None
    max_qty: int | None = None
    band_percent: Decimal | None = None
    reference_price: Decimal | None = None
    midpoint_grid: MidpointGrid | None = None


class SetMarketState(_Command, frozen=True):
    symbol: str
    state: MarketState


class Schedule(msgspec.Struct, frozen=True):
    """Times and dates are those of `time_zone`, an IANA name. By default, Monday to Friday."""

    time_zone: str
    open: time
    close: time
    opening_auction: time | None = None
    closing_auction: time | None = None
    days: Sequence[Weekday] = ()
    holidays: Sequence[date] = ()


class SetSchedule(_Command, frozen=True):
    """Moves a symbol between market states by the clock. `None` removes its schedule."""

    symbol: str
    schedule: Schedule | None


class SetQuote(_Command, frozen=True):
    """An outside market's quote, for orders with `Reference.EXTERNAL`."""

    symbol: str
    bid: Decimal | None
    ask: Decimal | None


class SetAccount(_Command, frozen=True):
    """Changes what is given, on every shard.

    Disabling an account cancels all its orders and refuses new ones. A `credit_limit` of
    `Decimal("Infinity")` removes the limit.
    """

    account: str
    enabled: bool | None = None
    credit_limit: Decimal | None = None


class SetLimits(_Command, frozen=True):
    """Changes the caps that are given, and leaves the others."""

    max_accounts: int | None = None
    max_instruments: int | None = None
    max_open_orders: int | None = None
    remembered_ids: int | None = None
    max_text_length: int | None = None
    max_pegs: int | None = None
    max_slices: int | None = None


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
    | SetMarketState
    | SetSchedule
    | SetQuote
    | SetAccount
    | SetLimits
)
