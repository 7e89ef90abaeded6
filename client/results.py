"""What the SDK returns."""

from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

import msgspec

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
from quorumex.v1 import commands_pb2, events_pb2, exchange_pb2, types_pb2


class Trade(msgspec.Struct, frozen=True):
    trade_id: str
    symbol: str
    price: Decimal
    qty: int
    aggressor: Side | None  # None in an auction.
    buy_id: str  # Empty if the token may not see that side.
    sell_id: str
    time: datetime


class Cancellation(msgspec.Struct, frozen=True):
    symbol: str
    id: str
    qty: int  # What was still open.
    reason: str
    exit: Exit | None


class Result(msgspec.Struct, frozen=True):
    """How a command ended. It is on the disks of a quorum."""

    reason: str | None  # A stable code, if the command was rejected.
    message: str
    order_id: int | None
    status: OrderStatus | None  # This and the next two describe the order just afterwards.
    filled_qty: int
    open_qty: int
    trades: tuple[Trade, ...]
    cancelled: tuple[Cancellation, ...]

    @property
    def rejected(self) -> bool:
        return self.reason is not None


class Order(msgspec.Struct, frozen=True):
    account: str
    symbol: str
    id: str
    order_id: int
    side: Side
    price: Decimal | None  # Its limit.
    open_qty: int
    filled_qty: int
    status: OrderStatus
    tif: TimeInForce
    stp: SelfTrade
    expire_at: datetime | None
    hidden: bool
    post_only: bool
    type: OrderType
    exit: Exit | None  # An exit has its entry's `id`, and an `order_id` of its own.
    held: bool  # Open, but not in the book.
    paused: bool
    working_price: Decimal | None  # Where it rests in the book.
    stop_price: Decimal | None  # Where it would fire now.
    display_qty: int | None
    group: str | None
    slice_count: int


class OpenOrders(list[Order]):
    """`Client.follow` from `cursor` gives all that has happened since."""

    def __init__(self, orders: Iterable[Order], cursor: str) -> None:
        super().__init__(orders)
        self.cursor = cursor


class Account(msgspec.Struct, frozen=True):
    enabled: bool
    credit_limit: Decimal | None
    shares: tuple[Decimal | None, ...]  # These two are by shard.
    exposures: tuple[Decimal, ...]


class Level(NamedTuple):
    price: Decimal
    qty: int


class Book(msgspec.Struct, frozen=True):
    """The displayed book, best prices first."""

    bids: tuple[Level, ...]
    asks: tuple[Level, ...]
    state: MarketState
    last_price: Decimal | None
    indicative_price: Decimal | None  # During an auction.


class Instrument(msgspec.Struct, frozen=True):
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
    for event in result.events:
        if event.HasField("trade"):
            trades.append(_trade_from(event))
        elif event.HasField("cancelled"):
            body = event.cancelled
            names = body.symbol, body.client_order_id
            cancelled.append(Cancellation(*names, body.qty, body.reason, _exit(body.exit)))
    return Result(
        result.reason or None,
        result.message,
        result.order_id or None,
        OrderStatus(WORDS["OrderStatus"][result.status]) if result.status else None,
        result.filled_qty,
        result.open_qty,
        tuple(trades),
        tuple(cancelled),
    )


def order_from(order: types_pb2.Order) -> Order:
    return Order(
        order.account,
        order.symbol,
        order.client_order_id,
        order.order_id,
        Side(WORDS["Side"][order.side]),
        _price(order.price),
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
        _price(order.working_price),
        _price(order.stop_price),
        order.instructions.display_qty or None,
        order.instructions.group or None,
        order.slice_count,
    )


def book_from(book: exchange_pb2.GetBookResponse) -> Book:
    bids, asks = (
        tuple(Level(Decimal(level.price), level.qty) for level in side)
        for side in (book.bids, book.asks)
    )
    state = MarketState(WORDS["MarketState"][book.state])
    return Book(bids, asks, state, _price(book.last_price), _price(book.indicative_price))


def instrument_from(instrument: types_pb2.Instrument) -> Instrument:
    return Instrument(
        instrument.symbol,
        Decimal(instrument.tick),
        instrument.lot,
        instrument.max_qty,
        _price(instrument.band_low),
        _price(instrument.band_high),
        MarketState(WORDS["MarketState"][instrument.state]),
        MidpointGrid(WORDS["MidpointGrid"][instrument.midpoint_grid]),
        instrument.shard,
    )


def account_from(account: exchange_pb2.GetAccountResponse) -> Account:
    return Account(
        account.enabled,
        _price(account.credit_limit),
        tuple(_price(part.share) for part in account.shards),
        tuple(Decimal(part.exposure) for part in account.shards),
    )


def _trade_from(event: events_pb2.Event) -> Trade:
    trade = event.trade
    return Trade(
        trade.trade_id,
        trade.symbol,
        Decimal(trade.price),
        trade.qty,
        Side(WORDS["Side"][trade.aggressor]) if trade.aggressor else None,
        trade.buy.client_order_id,
        trade.sell.client_order_id,
        event.time.ToDatetime(UTC),
    )


def _exit(number: int) -> Exit | None:
    return Exit(WORDS["Exit"][number]) if number else None


def _price(text: str) -> Decimal | None:
    return Decimal(text) if text else None
