"""The venue's whole state as bytes, and back. Equal states give equal bytes.

A snapshot is a series of rows, a thousand or so to a piece, each of which needs only earlier ones.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final, cast

from quorumex.engine.order import OPEN
from quorumex.oms.groups import ENTRY
from quorumex.venue import accounts, pegging, plan_rows, schedules
from quorumex.venue.commands import MARKET_OPEN, encode
from quorumex.venue.instrument import Instrument
from quorumex.venue.packer import Packer
from quorumex.venue.rows import (
    AccountRow,
    Counters,
    InstrumentRow,
    OrderRow,
    PlanRow,
    RequestRow,
    Row,
    decode_rows,
)
from quorumex.venue.state import State
from quorumex.venue.ticket import Account, Ticket

_ROWS_PER_PIECE: Final = 1024
_ORDER_ROW_TAG: Final = 4
_ORDER_ROW_FIELDS: Final = 20


def write(state: State) -> Iterator[bytes]:
    rows = _rows_before_orders(state)
    while piece := list(islice(rows, _ROWS_PER_PIECE)):
        yield encode(piece)
    yield from _order_pieces(state.retired)
    for instrument in state.instruments.values():
        for sides in instrument.book.all_sides():
            yield from _order_pieces(cast(list[Ticket], sides.orders()))
        managed = instrument.watch.orders.values()
        yield from _order_pieces([ticket for ticket in managed if ticket.level is None])


def read(state: State, pieces: Iterable[bytes]) -> None:
    live: list[Ticket] = []
    plans: dict[int, PlanRow] = {}
    for piece in pieces:
        for row in decode_rows(piece):
            if type(row) is not OrderRow:
                _read_row(state, row)
                continue
            ticket = _read_ticket(state, row)
            if ticket.last_day:
                state.retired.append(ticket)
                continue
            live.append(ticket)
            if row.plan is not None:
                plans[ticket.order_id] = row.plan
    live.sort(key=lambda ticket: ticket.order_id)
    for ticket in live:
        if ticket.status == OPEN:
            state.add_open(ticket)
        if ticket.plan is not None:
            plan_rows.resume(state, ticket, ticket.plan, plans[ticket.order_id])
    for instrument in state.instruments.values():
        pegging.sample(instrument)


def _rows_before_orders(state: State) -> Iterator[Row]:
    yield Counters(state.limits, state.last_order_id)
    for named in state.tenants.values():
        for each in named.values():
            yield AccountRow(each.tenant, each.name, each.enabled, each.disconnect_ms, each.alarm)
    for instrument in state.instruments.values():
        yield _instrument_row(instrument)
    for key, order_id in state.requests.items():
        yield RequestRow(key, order_id)


def _read_row(state: State, row: Row) -> None:
    if isinstance(row, Counters):
        state.limits, state.last_order_id = row.limits, row.last_order_id
    elif isinstance(row, AccountRow):
        account = Account(state.account_count, row.tenant, row.name)
        account.enabled, account.disconnect_ms = row.enabled, row.disconnect_ms
        state.keep_account(account)
        accounts.set_alarm(state, account, row.alarm)
    elif isinstance(row, InstrumentRow):
        _read_instrument(state, row)
    elif isinstance(row, RequestRow):
        state.requests[row.key] = row.order_id


def _instrument_row(instrument: Instrument) -> InstrumentRow:
    return InstrumentRow(
        instrument.terms,
        instrument.state,
        instrument.day,
        instrument.book.last_price,
        instrument.opened_day,
        instrument.in_auction,
        instrument.book.last_turn,
        instrument.last_trade_event,
        instrument.volume,
        instrument.outside_bid,
        instrument.outside_ask,
        instrument.watch.wave,
        instrument.schedule,
        instrument.alarm,
    )


def _read_instrument(state: State, row: InstrumentRow) -> None:
    instrument = state.add_instrument(row.terms)
    book = instrument.book
    instrument.state, book.is_trading = row.state, row.state == MARKET_OPEN
    instrument.day, instrument.opened_day = row.day, row.opened_day
    instrument.in_auction, instrument.watch.wave = row.in_auction, row.wave
    book.last_price, book.last_turn = row.last_price, row.last_turn
    instrument.last_trade_event, instrument.volume = row.last_trade_event, row.volume
    instrument.outside_bid, instrument.outside_ask = row.outside_bid, row.outside_ask
    if row.schedule is not None:
        instrument.schedule, instrument.hours = row.schedule, schedules.hours_of(row.schedule)
        schedules.set_alarm(state, instrument, row.alarm)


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
    out.number(ticket.reserve)
    out.number(ticket.turn)
    out.optional(None if ticket.plan is None else encode(plan_rows.row_of(ticket.plan)))


def _read_ticket(state: State, row: OrderRow) -> Ticket:
    account, instrument = state.tenants[row.tenant][row.account], state.instruments[row.symbol]
    ticket = Ticket(account, instrument, row.client_id, row.side)
    ticket.order_id, ticket.reserve, ticket.turn = row.order_id, row.reserve, row.turn
    ticket.price, ticket.open, ticket.filled = row.price, row.open, row.filled
    ticket.status, ticket.tif, ticket.stp = row.status, row.tif, row.stp
    ticket.expire_ns, ticket.last_day = row.expire_ns, row.last_day
    ticket.hidden, ticket.post_only = row.hidden, row.post_only
    if row.plan is not None:
        plan_rows.read(state, ticket, row.plan)
    if ticket.part() == ENTRY:
        state.claim_id(ticket, state.find_ticket(account, instrument, ticket.client_id))
    if ticket.turn:
        instrument.book.ladder_for(ticket.side, ticket.price, ticket.tif).add(ticket)
    return ticket
