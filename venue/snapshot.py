"""The venue's whole state as bytes, and back. Equal states give equal bytes.

A snapshot is a series of rows, a thousand or so to a piece, each of which needs only earlier ones.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final, cast

from quorumex.engine.order import BUY, OPEN, SELL
from quorumex.venue.commands import encode
from quorumex.venue.packer import Packer
from quorumex.venue.rows import (
    AccountRow,
    Counters,
    InstrumentRow,
    OrderRow,
    RequestRow,
    Row,
    decode_rows,
)
from quorumex.venue.state import State
from quorumex.venue.ticket import Ticket

_ROWS_PER_PIECE: Final = 1024
_ORDER_ROW_TAG: Final = 4
_ORDER_ROW_FIELDS: Final = 17


def write(state: State) -> Iterator[bytes]:
    rows = _rows_before_orders(state)
    while piece := list(islice(rows, _ROWS_PER_PIECE)):
        yield encode(piece)
    yield from _order_pieces(state.finished)
    for instrument in state.instruments.values():
        for side in (BUY, SELL):
            yield from _order_pieces(cast(list[Ticket], instrument.book.resting(side)))


def read(state: State, pieces: Iterable[bytes]) -> None:
    resting: list[Ticket] = []
    for piece in pieces:
        for row in decode_rows(piece):
            if type(row) is not OrderRow:
                _read_row(state, row)
                continue
            ticket = _read_ticket(state, row)
            if ticket.status == OPEN:
                ticket.instrument.book.ladder(ticket.side).add(ticket)
                resting.append(ticket)
            else:
                state.finished.append(ticket)
    resting.sort(key=lambda ticket: ticket.order_id)
    for ticket in resting:
        state.add_open(ticket)


def _rows_before_orders(state: State) -> Iterator[Row]:
    yield Counters(state.limits, state.last_order_id)
    for accounts in state.tenants.values():
        for account in accounts.values():
            yield AccountRow(account.tenant, account.name, account.enabled)
    for listed in state.instruments.values():
        yield InstrumentRow(listed.terms, listed.state, listed.day, listed.book.last_price)
    for key, order_id in state.requests.items():
        yield RequestRow(key, order_id)


def _read_row(state: State, row: Row) -> None:
    if isinstance(row, Counters):
        state.limits, state.last_order_id = row.limits, row.last_order_id
    elif isinstance(row, AccountRow):
        state.add_account(row.tenant, row.name).enabled = row.enabled
    elif isinstance(row, InstrumentRow):
        instrument = state.add_instrument(row.terms)
        instrument.state, instrument.day = row.state, row.day
        instrument.book.last_price = row.last_price
    elif isinstance(row, RequestRow):
        state.requests[row.key] = row.order_id


def _order_pieces(tickets: Iterable[Ticket]) -> Iterator[bytes]:
    out = Packer()
    for ticket in tickets:
        _write_ticket(out, ticket)
        if out.count >= _ROWS_PER_PIECE:
            yield out.take()
    if out.count:
        yield out.take()


def _write_ticket(out: Packer, ticket: Ticket) -> None:
    out.begin(_ORDER_ROW_FIELDS)
    out.number(_ORDER_ROW_TAG)
    out.fields(ticket.account.encoded_names)
    out.fields(ticket.instrument.encoded_symbol)
    out.text(ticket.client_id)
    out.number(ticket.order_id)
    out.number(ticket.side)
    out.number(ticket.price)
    out.number(ticket.open)
    out.number(ticket.filled)
    out.number(ticket.status)
    out.number(ticket.tif)
    out.number(ticket.stp)
    out.number(ticket.expire_ns)
    out.number(ticket.last_day)
    out.flag(ticket.hidden)
    out.flag(ticket.post_only)


def _read_ticket(state: State, row: OrderRow) -> Ticket:
    account, instrument = state.tenants[row.tenant][row.account], state.instruments[row.symbol]
    ticket = Ticket(row.order_id, account, instrument, row.client_id, row.side)
    ticket.price, ticket.open, ticket.filled = row.price, row.open, row.filled
    ticket.status, ticket.tif, ticket.stp = row.status, row.tif, row.stp
    ticket.expire_ns, ticket.last_day = row.expire_ns, row.last_day
    ticket.hidden, ticket.post_only = row.hidden, row.post_only
    state.claim_id(ticket, state.find_ticket(account, instrument, ticket.client_id))
    return ticket
