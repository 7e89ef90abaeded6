"""The venue's whole state as bytes, and back. Equal states give equal bytes.

A snapshot is a series of rows, a thousand or so to a piece, each of which needs only earlier ones.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from quorumex.engine.book import Book
from quorumex.engine.order import BUY, OPEN, SELL, Order
from quorumex.venue.commands import encode
from quorumex.venue.events import Limits, Terms
from quorumex.venue.instrument import Instrument
from quorumex.venue.queries import view_of
from quorumex.venue.state import State
from quorumex.venue.views import OrderView

_ROWS_PER_PIECE = 1024


class _Record(msgspec.Struct, array_like=True, gc=False):
    pass


class _Counters(_Record, tag=1):
    limits: Limits
    last_order_id: int


class _InstrumentRow(_Record, tag=2):
    terms: Terms
    state: int
    day: int
    last_price: int


class _AccountRow(_Record, tag=3):
    tenant: str
    name: str
    enabled: bool


class _OrderRow(_Record, tag=4):
    """Open orders come in the order of their queues, finished ones oldest first."""

    tenant: str
    order: OrderView
    last_day: int


class _RequestRow(_Record, tag=5):
    key: tuple[str, str, str]
    order_id: int


_Row = _Counters | _InstrumentRow | _AccountRow | _OrderRow | _RequestRow
_decode_rows = msgspec.msgpack.Decoder(list[_Row]).decode


def write(state: State) -> Iterator[bytes]:
    rows = _rows(state)
    while piece := list(islice(rows, _ROWS_PER_PIECE)):
        yield encode(piece)


def read(state: State, pieces: Iterable[bytes]) -> None:
    live = []
    for piece in pieces:
        for row in _decode_rows(piece):
            match row:
                case _Counters():
                    state.limits, state.last_order_id = row.limits, row.last_order_id
                case _InstrumentRow():
                    instrument = Instrument(row.terms, Book(state))
                    instrument.state, instrument.day = row.state, row.day
                    instrument.book.last_price = row.last_price
                    state.instruments[row.terms.symbol] = instrument
                case _AccountRow():
                    state.add_account(row.tenant, row.name).enabled = row.enabled
                case _OrderRow() if row.order.status == OPEN:
                    live.append(order := _order(state, row))
                    state.instruments[row.order.symbol].book.ladder(order.side).add(order)
                case _OrderRow():
                    state.add_finished(_order(state, row))
                case _RequestRow():
                    state.requests[row.key] = row.order_id
    for order in sorted(live, key=lambda order: order.order_id):
        state.add_live(order)


def _rows(state: State) -> Iterator[_Row]:
    yield _Counters(state.limits, state.last_order_id)
    for accounts in state.tenants.values():
        for account in accounts.values():
            yield _AccountRow(account.tenant, account.name, account.enabled)
    for instrument in state.instruments.values():
        book = instrument.book
        yield _InstrumentRow(instrument.terms, instrument.state, instrument.day, book.last_price)
        for side in (BUY, SELL):
            yield from map(_order_row, book.resting(side))
    yield from map(_order_row, state.finished)
    for key, order_id in state.requests.items():
        yield _RequestRow(key, order_id)


def _order_row(order: Order) -> _OrderRow:
    return _OrderRow(order.trader.tenant, view_of(order), order.last_day)


def _order(state: State, row: _OrderRow) -> Order:
    view = row.order
    trader = state.tenants[row.tenant][view.account].trader(view.symbol)
    order = Order(view.order_id, trader, view.client_id, view.side, view.price, view.open)
    order.filled, order.status, order.last_day = view.filled, view.status, row.last_day
    order.tif, order.stp, order.expire_ns = view.tif, view.stp, view.expire_ns
    order.hidden, order.post_only = view.hidden, view.post_only
    return order
