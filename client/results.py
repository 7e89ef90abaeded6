"""The results of commands and reads, and their conversion from the API's messages."""

from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import msgspec
from google.protobuf.timestamp_pb2 import Timestamp

from quorumex.client.enums import (
    WORDS,
    Exit,
    MarketState,
    MidpointGrid,
    OrderStatus,
    OrderType,
    SelfTrade,
    Side,
    TimeInForce,
)
from quorumex.client.errors import EventsOmittedError
from quorumex.v1 import commands_pb2, events_pb2, exchange_pb2, types_pb2

_STATUSES = {0: None, **{n: OrderStatus(word) for n, word in WORDS["OrderStatus"].items()}}
_SIDES = {0: None, **{number: Side(word) for number, word in WORDS["Side"].items()}}


class Trade(msgspec.Struct, frozen=True, gc=False):
    """A trade that a command caused.

    `aggressor` is the side of the incoming order, or None in an auction. `buy_id` and `sell_id` are
    client order ids; each is empty if the token may not see that side.
    """

    trade_id: str
    symbol: str
    price: Decimal
    qty: int
    aggressor: Side | None
    buy_id: str
    sell_id: str
    time: datetime


class Cancellation(msgspec.Struct, frozen=True, gc=False):
    """An order that a command caused to be cancelled.

    `id` is its client order id, and `qty` what was still open. `reason` is a stable code, such as
    "requested", "unfilled" or "self_trade". `exit` is set if it was an exit of a bracket.
    """

    symbol: str
    id: str
    qty: int
    reason: str
    exit: Exit | None


class _Omitted:
    """Stands for trades or cancellations that are not known, and raises if it is read."""

    def _refuse(self, *_: object) -> NoReturn:
        raise EventsOmittedError(
            "the command was applied, but the events that it caused could not be fetched"
        )

    __len__ = __iter__ = __getitem__ = __add__ = __radd__ = __eq__ = _refuse
    __hash__ = object.__hash__
    count = index = _refuse

    def __repr__(self) -> str:
        return "<omitted>"


_OMITTED: Any = _Omitted()


class Result(msgspec.Struct, frozen=True, gc=False):
    """How a command ended. Getting one means that the command is on the disks of a quorum.

    - `reason`, `message`: if it was rejected, a stable code such as "off_tick", and a sentence for
      people. docs/rules.md lists the codes.
    - `order_id`: the exchange's id of the order that it was about. For "duplicate", that of the
      order that first had the client order id.
    - `status`, `filled_qty`, `open_qty`: that order just afterwards. They are not set on a
      rejection.
    - `trades`, `cancelled`: what the command caused, as far as the token may see it. With
      `events_omitted`, reading either raises `EventsOmittedError`.
    """

    reason: str | None
    message: str
    order_id: int | None
    status: OrderStatus | None
    filled_qty: int
    open_qty: int
    trades: tuple[Trade, ...]
    cancelled: tuple[Cancellation, ...]

    @property
    def rejected(self) -> bool:
        """Whether the command was rejected, and so changed nothing on a shard that rejected it."""
        return self.reason is not None

    @property
    def events_omitted(self) -> bool:
        """Whether its events were too many for the reply, and could not be fetched either."""
        return isinstance(self.trades, _Omitted)


class Order(msgspec.Struct, frozen=True):
    """An order as it stands. Fields that are not listed here are as in `NewOrder`.

    - `id`, `order_id`: the client order id, and the id that the exchange assigned.
    - `price`: its limit, if it has one.
    - `exit`: set for an exit of a bracket, which has its entry's `id` and its own `order_id`.
    - `held`: it is open but not in the book, such as a stop that has not fired.
    - `working_price`: where it rests in the book, if it does.
    - `stop_price`: where it would fire now, if it is a held stop.
    - `slice_count`: how many slices an iceberg or an algo has had.
    - `take_profit`, `stop_loss`: as last amended. Only a bracket's entry has them, until it ends.
    """

    account: str
    symbol: str
    id: str
    order_id: int
    side: Side
    price: Decimal | None
    open_qty: int
    filled_qty: int
    status: OrderStatus
    tif: TimeInForce
    stp: SelfTrade
    expire_at: datetime | None
    hidden: bool
    post_only: bool
    type: OrderType
    exit: Exit | None
    held: bool
    paused: bool
    working_price: Decimal | None
    stop_price: Decimal | None
    display_qty: int | None
    group: str | None
    slice_count: int
    take_profit: Decimal | None = None
    stop_loss: Decimal | None = None
    exit_tif: TimeInForce | None = None


class OpenOrders(list[Order]):
    """A list of open orders, with a `cursor` from which `Client.follow` gives every later event."""

    def __init__(self, orders: Iterable[Order], cursor: str) -> None:
        super().__init__(orders)
        self.cursor = cursor


class Account(msgspec.Struct, frozen=True):
    """An account's kill switch and credit.

    `credit_limit` is None if it has none. `shares` and `exposures` are indexed by shard: that
    shard's share of the limit, and the value there of the account's open orders and positions.
    """

    enabled: bool
    credit_limit: Decimal | None
    shares: tuple[Decimal | None, ...]
    exposures: tuple[Decimal, ...]


class Level(NamedTuple):
    """The displayed quantity at one price."""

    price: Decimal
    qty: int


class Book(msgspec.Struct, frozen=True):
    """A symbol's displayed book, best prices first.

    `last_price` is that of its last trade. During an auction, `indicative_price` is where it would
    uncross now.
    """

    bids: tuple[Level, ...]
    asks: tuple[Level, ...]
    state: MarketState
    last_price: Decimal | None
    indicative_price: Decimal | None


class Instrument(msgspec.Struct, frozen=True):
    """A listed symbol, its terms (see `AddInstrument`), and the shard that has it.

    `band_low` and `band_high` are the lowest and highest limit prices, or None with no band.
    """

    symbol: str
    tick: Decimal
    lot: int
    max_qty: int
    band_low: Decimal | None
    band_high: Decimal | None
    state: MarketState
    midpoint_grid: MidpointGrid
    shard: int


def result_from(result: commands_pb2.Result) -> Result:
    trades, cancelled = [], []
    for event in result.events[:]:  # A slice is a list, and far cheaper to iterate over.
        kind = event.WhichOneof("kind")
        if kind == "trade":
            trades.append(_trade_from(event))
        elif kind == "cancelled":
            body = event.cancelled
            names = body.symbol, body.client_order_id
            cancelled.append(Cancellation(*names, body.qty, body.reason, _exit(body.exit)))
    reason, is_omitted = result.reason, result.events_omitted
    return Result(
        reason or None,
        result.message if reason else "",
        result.order_id or None,
        _STATUSES[result.status],
        result.filled_qty,
        result.open_qty,
        _OMITTED if is_omitted else tuple(trades),
        _OMITTED if is_omitted else tuple(cancelled),
    )


def order_from(order: types_pb2.Order) -> Order:
    return Order(
        order.account,
        order.symbol,
        order.client_order_id,
        order.order_id,
        Side(WORDS["Side"][order.side]),
        decimal_or_none(order.price),
        order.open_qty,
        order.filled_qty,
        OrderStatus(WORDS["OrderStatus"][order.status]),
        TimeInForce(WORDS["TimeInForce"][order.tif]),
        SelfTrade(WORDS["SelfTradePrevention"][order.stp]),
        order.expire_at.ToDatetime(UTC) if order.HasField("expire_at") else None,
        order.hidden,
        order.post_only,
        OrderType(WORDS["OrderType"][order.type]),
        _exit(order.exit),
        order.held,
        order.paused,
        decimal_or_none(order.working_price),
        decimal_or_none(order.stop_price),
        order.instructions.display_qty or None,
        order.instructions.group or None,
        order.slice_count,
        decimal_or_none(order.take_profit),
        decimal_or_none(order.stop_loss),
        TimeInForce(WORDS["TimeInForce"][order.exit_tif]) if order.exit_tif else None,
    )


def book_from(book: exchange_pb2.GetBookResponse) -> Book:
    bids, asks = (
        tuple(Level(Decimal(level.price), level.qty) for level in side)
        for side in (book.bids, book.asks)
    )
    state = MarketState(WORDS["MarketState"][book.state])
    return Book(
        bids, asks, state, decimal_or_none(book.last_price), decimal_or_none(book.indicative_price)
    )


def instrument_from(instrument: types_pb2.Instrument) -> Instrument:
    return Instrument(
        instrument.symbol,
        Decimal(instrument.tick),
        instrument.lot,
        instrument.max_qty,
        decimal_or_none(instrument.band_low),
        decimal_or_none(instrument.band_high),
        MarketState(WORDS["MarketState"][instrument.state]),
        MidpointGrid(WORDS["MidpointGrid"][instrument.midpoint_grid]),
        instrument.shard,
    )


def account_from(account: exchange_pb2.GetAccountResponse) -> Account:
    return Account(
        account.enabled,
        decimal_or_none(account.credit_limit),
        tuple(decimal_or_none(part.share) for part in account.shards),
        tuple(Decimal(part.exposure) for part in account.shards),
    )


def _trade_from(event: events_pb2.Event) -> Trade:
    trade, time = event.trade, event.time
    return Trade(
        trade.trade_id,
        trade.symbol,
        Decimal(trade.price),
        trade.qty,
        _SIDES[trade.aggressor],
        trade.buy.client_order_id,
        trade.sell.client_order_id,
        _datetime(time.seconds, time.nanos),
    )


@lru_cache(maxsize=16)  # All the events of a batch have one time.
def _datetime(seconds: int, nanos: int) -> datetime:
    return Timestamp(seconds=seconds, nanos=nanos).ToDatetime(UTC)


def _exit(number: int) -> Exit | None:
    return Exit(WORDS["Exit"][number]) if number else None


def decimal_or_none(text: str) -> Decimal | None:
    return Decimal(text) if text else None
