"""The venue's whole state as bytes, and back. Equal states give equal bytes.

A snapshot is a series of rows, a thousand or so to a piece, each of which needs only earlier ones.
"""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import islice
from operator import attrgetter
from typing import Final, cast

from quorumex.engine.order import OPEN
from quorumex.oms.groups import ENTRY
from quorumex.venue.managed import pegs
from quorumex.venue.market import schedules
from quorumex.venue.orders import mass_cancel
from quorumex.venue.schema.commands import MARKET_OPEN, encode
from quorumex.venue.schema.msgpack_writer import Packer
from quorumex.venue.schema.snapshot_rows import (
    AccountRow,
    Counters,
    DutyRow,
    InstrumentRow,
    OrderRow,
    ParcelRow,
    PlanRow,
    PositionRow,
    RequestRow,
    Row,
    decode_rows,
)
from quorumex.venue.snapshot import order_codec, restore_managed
from quorumex.venue.state.instrument import Instrument, Position
from quorumex.venue.state.order import Account, Line, Ticket
from quorumex.venue.state.order_index import key_of
from quorumex.venue.state.shard_state import State

_ROWS_PER_PIECE: Final = 1024
_SORT_RUN: Final = 16_384
_ORDER_ID: Final = attrgetter("order_id")


def write(state: State) -> Iterator[bytes]:
    yield from row_pieces(_rows_before_orders(state))
    for piece in state.parcel:
        yield encode([ParcelRow(piece)])
    yield from state.retired.pieces()
    for instrument in state.instruments.values():
        yield from order_pieces(live_tickets(instrument))


def read(state: State, pieces: Iterable[bytes]) -> None:
    load(state, (row for piece in pieces for row in decode_rows(piece)))
    for instrument in state.instruments.values():
        pegs.sample(instrument)


def load(state: State, rows: Iterable[Row]) -> list[Ticket]:
    """Add to the state. Returns the live orders among the rows, in order of entry."""
    live: list[Ticket] = []
    plans: dict[int, PlanRow] = {}
    for row in rows:
        state.reporter.worked()
        if type(row) is not OrderRow:
            _read_row(state, row)
            continue
        ticket = _read_ticket(state, row)
        if ticket.last_day:
            state.remember(ticket)
            continue
        live.append(ticket)
        if row.plan is not None:
            plans[ticket.order_id] = row.plan
    live = by_entry(state, live)
    for ticket in live:
        if ticket.status == OPEN:
            state.add_open(ticket)
        if ticket.plan is not None:
            restore_managed.resume(state, ticket, ticket.plan, plans[ticket.order_id])
        state.reporter.worked()
    return live


def by_entry(state: State, tickets: list[Ticket]) -> list[Ticket]:
    """In runs, since one long sort would let no consensus traffic through."""
    runs: list[list[Ticket]] = []
    for start in range(0, len(tickets), _SORT_RUN):
        runs.append(sorted(tickets[start : start + _SORT_RUN], key=_ORDER_ID))
        if start:
            state.reporter.pause()
    merged: list[Ticket] = []
    for ticket in merge(*runs, key=_ORDER_ID):
        merged.append(ticket)
        state.reporter.worked()
    return merged


def live_tickets(instrument: Instrument) -> Iterator[Ticket]:
    """Those in a queue, in its order, and then the held ones."""
    for sides in instrument.book.all_sides():
        yield from cast(list[Ticket], sides.orders())
    for ticket in instrument.watch.orders.values():
        if ticket.level is None:
            yield ticket


def symbol_rows(instrument: Instrument) -> Iterator[Row]:
    yield _instrument_row(instrument)
    for account, position in instrument.positions.items():
        amounts = str(position.qty), str(position.cost)
        yield PositionRow(account.tenant, account.name, instrument.symbol, *amounts)


def row_pieces(rows: Iterator[Row]) -> Iterator[bytes]:
    while piece := list(islice(rows, _ROWS_PER_PIECE)):
        yield encode(piece)


def _rows_before_orders(state: State) -> Iterator[Row]:
    yield Counters(state.limits, state.last_order_id, state.map, state.departure)
    for account in state.accounts():
        yield _account_row(account)
    for account in state.switch_duties:
        yield DutyRow(account.tenant, account.name, is_switch=True)
    for account in state.credit_duties:
        yield DutyRow(account.tenant, account.name, is_switch=False)
    for instrument in state.instruments.values():
        yield from symbol_rows(instrument)
    for key, order_id in state.requests.items():
        yield RequestRow(key, order_id)


def _read_row(state: State, row: Row) -> None:
    if isinstance(row, Counters):
        state.set_limits(row.limits)
        state.last_order_id, state.map, state.departure = row.last_order_id, row.map, row.departure
    elif isinstance(row, AccountRow):
        _read_account(state, row)
    elif isinstance(row, InstrumentRow):
        _read_instrument(state, row)
    elif isinstance(row, RequestRow):
        state.requests[row.key] = row.order_id
    elif isinstance(row, PositionRow):
        account = state.kept_account(row.tenant, row.account)
        state.instruments[row.symbol].positions[account] = Position(int(row.qty), int(row.cost))
        account.positions_cost += int(row.cost)
    elif isinstance(row, DutyRow):
        duties = state.switch_duties if row.is_switch else state.credit_duties
        duties[state.kept_account(row.tenant, row.account)] = None
    elif isinstance(row, ParcelRow):
        state.parcel.append(row.piece)


def _account_row(account: Account) -> AccountRow:
    return AccountRow(
        account.tenant,
        account.name,
        account.enabled,
        account.disconnect_ms,
        account.alarm,
        account.presence,
        account.gone_in_move,
        account.switch_stamp,
        account.kill_stamp,
        account.credit,
        "" if account.line is None else str(account.line.share),
        account.last_move,
    )


def _read_account(state: State, row: AccountRow) -> None:
    account = state.kept_account(row.tenant, row.name)
    account.enabled, account.switch_stamp = row.enabled, row.switch_stamp
    account.kill_stamp, account.disconnect_ms = row.kill_stamp, row.disconnect_ms
    account.presence, account.gone_in_move = row.presence, row.gone_in_move
    account.credit, account.line = row.credit, Line(int(row.share)) if row.share else None
    account.last_move = row.last_move
    mass_cancel.set_alarm(state, account, row.alarm)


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
        instrument.feed_sequence,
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
    instrument.feed_sequence = row.feed_sequence
    if row.schedule is not None:
        instrument.schedule, instrument.hours = row.schedule, schedules.hours_of(row.schedule)
        schedules.set_alarm(state, instrument, row.alarm)


def order_pieces(tickets: Iterable[Ticket]) -> Iterator[bytes]:
    out = Packer()
    for ticket in tickets:
        order_codec.write(out, ticket)
        if out.count >= _ROWS_PER_PIECE:
            yield out.take()
    if out.count:
        yield out.take()


def _read_ticket(state: State, row: OrderRow) -> Ticket:
    account, instrument = state.kept_account(row.tenant, row.account), state.instruments[row.symbol]
    ticket = order_codec.read(account, instrument, row)
    if row.plan is not None and row.plan.instructions.group is not None:
        group = ticket.managed().group = state.remember_group(ticket, row.plan.instructions.group)
        group.is_decided = row.plan.is_group_decided
    if ticket.last_day:
        ticket.key = key_of(account, instrument, ticket.client_id)
    elif ticket.part() == ENTRY:
        state.claim_id(ticket)
    if ticket.turn:
        instrument.book.ladder_for(ticket.side, ticket.price, ticket.tif).add(ticket)
    return ticket
