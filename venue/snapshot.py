"""The venue's whole state as bytes, and back. Equal states give equal bytes.

A snapshot is a series of rows, a thousand or so to a piece, each of which needs only earlier ones.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import cast

import msgspec

from quorumex.engine.order import BUY, OPEN, SELL
from quorumex.venue.commands import encode
from quorumex.venue.events import Limits, Terms
from quorumex.venue.queries import view_of
from quorumex.venue.state import State
from quorumex.venue.ticket import Ticket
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
    """Finished orders come oldest first, and then open ones in the order of their queues."""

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
    resting = []
    for piece in pieces:
        for row in _decode_rows(piece):
            match row:
                case _Counters():
                    state.limits, state.last_order_id = row.limits, row.last_order_id
                case _InstrumentRow():
                    instrument = state.add_instrument(row.terms)
                    instrument.state, instrument.day = row.state, row.day
                    instrument.book.last_price = row.last_price
                case _AccountRow():
                    state.add_account(row.tenant, row.name).enabled = row.enabled
                case _OrderRow() if row.order.status == OPEN:
                    resting.append(ticket := _read_ticket(state, row))
                    ticket.instrument.book.ladder(ticket.side).add(ticket)
                case _OrderRow():
                    state.finished.append(_read_ticket(state, row))
                case _RequestRow():
                    state.requests[row.key] = row.order_id
    for ticket in sorted(resting, key=attrgetter("order_id")):
        state.add_open(ticket)


def _rows(state: State) -> Iterator[_Row]:
    yield _Counters(state.limits, state.last_order_id)
    for accounts in state.tenants.values():
        for account in accounts.values():
            yield _AccountRow(account.tenant, account.name, account.enabled)
    for instrument in state.instruments.values():
        book = instrument.book
        yield _InstrumentRow(instrument.terms, instrument.state, instrument.day, book.last_price)
    yield from map(_order_row, state.finished)
    for instrument in state.instruments.values():
        for side in (BUY, SELL):
            yield from map(_order_row, cast(list[Ticket], instrument.book.resting(side)))
    for key, order_id in state.requests.items():
        yield _RequestRow(key, order_id)


def _order_row(ticket: Ticket) -> _OrderRow:
    return _OrderRow(ticket.account.tenant, view_of(ticket), ticket.last_day)


def _read_ticket(state: State, row: _OrderRow) -> Ticket:
    view = row.order
    account, instrument = state.tenants[row.tenant][view.account], state.instruments[view.symbol]
    ticket = Ticket(view.order_id, account, instrument, view.client_id, view.side)
    ticket.price, ticket.open, ticket.filled = view.price, view.open, view.filled
    ticket.status, ticket.tif, ticket.stp = view.status, view.tif, view.stp
    ticket.hidden, ticket.post_only = view.hidden, view.post_only
    ticket.expire_ns, ticket.last_day = view.expire_ns, row.last_day
    state.claim_id(ticket, state.find_ticket(account, instrument, view.client_id))
    return ticket
