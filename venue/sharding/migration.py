"""Packs all that a shard knows of one closed symbol into bytes, and unpacks it on another.

The rows are those of a snapshot: orders, used ids, groups, positions, prices and feed sequence.
"""

from collections import deque
from collections.abc import Iterator
from itertools import chain

from quorumex.engine.order import OPEN
from quorumex.venue.managed import algos, pegs
from quorumex.venue.managed.trigger_index import Watch
from quorumex.venue.market import schedules
from quorumex.venue.orders import mass_cancel
from quorumex.venue.risk import credit, credit_shares
from quorumex.venue.schema.snapshot_rows import (
    Firing,
    OwnerRow,
    RequestRow,
    Row,
    Waybill,
    decode_rows,
)
from quorumex.venue.schema.symbol_map import Move
from quorumex.venue.sharding import migration_chunks
from quorumex.venue.snapshot import codec
from quorumex.venue.state.finished_orders import Retired
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import Account, Ticket
from quorumex.venue.state.shard_state import State


def pack(state: State, instrument: Instrument, move: Move) -> list[bytes]:
    """The symbol is then gone from this shard."""
    retired, state.retired = state.retired.take(instrument)
    live: list[Ticket] = []
    owners: dict[Account, None] = {}
    for ticket in codec.live_tickets(instrument):
        live.append(ticket)
        owners[ticket.account] = None
        _forget_trade(ticket)
        state.reporter.worked()
    instrument.last_trade_event = 0

    blocks: list[bytes] = []
    rows = _rows(state, instrument, owners)
    for block in chain(codec.row_pieces(rows), retired.pieces(), codec.order_pieces(live)):
        blocks.append(block)
        state.reporter.pause()

    before: dict[Account, int] = {}
    for account in chain(owners, instrument.positions):
        if account.line is not None:
            before[account] = credit.exposure(account, account.line)
        state.reporter.worked()
    _remove(state, instrument, live, retired)
    for account in owners:
        account.last_move = move.number
        state.reporter.worked()
    for account, exposure in before.items():
        # The room that the symbol leaves behind is not free: it is needed where the symbol goes.
        if account.line is not None:
            credit_shares.give_up(state, account, exposure - credit.exposure(account, account.line))
        state.reporter.worked()
    return migration_chunks.wrap(move, blocks, state.reporter.pause)


def unpack(state: State, move: Move, pieces: list[bytes]) -> None:
    owners: dict[Account, OwnerRow] = {}
    codec.load(state, _unpacked_rows(state, pieces, owners))
    instrument = state.instruments[move.symbol]
    pegs.sample(instrument)
    state.forget_excess()
    for account in owners:
        _sort_open_orders(state, account)
    for account in chain(owners, instrument.positions):
        if account.line is not None:
            credit_shares.rebalance(state, account)
        state.reporter.worked()
    for row in owners.values():
        mass_cancel.catch_up(state, instrument, row, move.number)
        state.reporter.worked()


def _rows(state: State, instrument: Instrument, owners: dict[Account, None]) -> Iterator[Row]:
    yield Waybill(state.last_order_id)
    yield from codec.symbol_rows(instrument)
    for account in owners:
        yield mass_cancel.owner_row(account)
    taken: deque[RequestRow] = deque()
    for key, order_id in state.requests.items():
        if key[2] == instrument.symbol:
            taken.append(RequestRow(key, order_id))
        state.reporter.worked()
    while taken:
        row = taken.popleft()
        del state.requests[row.key]
        yield row


def _unpacked_rows(
    state: State, pieces: list[bytes], owners: dict[Account, OwnerRow]
) -> Iterator[Row]:
    for block in migration_chunks.unwrap(pieces):
        for row in decode_rows(block):
            if isinstance(row, Waybill):
                state.pass_order_id(row.last_order_id)
            elif isinstance(row, OwnerRow):
                owners[state.kept_account(row.tenant, row.account)] = row
                state.reporter.worked()
            else:
                yield row


def _forget_trade(ticket: Ticket) -> None:
    """An event's number means nothing on another shard."""
    plan = ticket.plan
    if plan is not None and plan.firing is not None:
        plan.firing = Firing(plan.firing.wave, plan.firing.price, 0)


def _remove(state: State, instrument: Instrument, live: list[Ticket], retired: Retired) -> None:
    """Every link is undone, because the collector does not look at tickets. Empties both."""
    while live:
        ticket = live.pop()
        if ticket.status == OPEN:
            state.remove_open(ticket)
        if ticket.plan is not None:  # One at a time, since freeing them all at once takes long.
            algos.stop(state, ticket, ticket.plan)
            instrument.watch.drop_stop(ticket.plan)
            del instrument.watch.orders[ticket.order_id]
        if ticket.level is not None:
            ladder = instrument.book.ladder_for(ticket.side, ticket.price, ticket.tif)
            ladder.remove(ticket, ticket.level)
        state.forget_live(ticket)
        state.reporter.worked()
    state.forget_retired(retired, 0)
    for account, position in instrument.positions.items():
        account.positions_cost -= position.cost
        state.reporter.worked()
    schedules.set_alarm(state, instrument, None)
    instrument.watch = Watch(state.reporter.worked)
    del state.instruments[instrument.symbol]


def _sort_open_orders(state: State, account: Account) -> None:
    tickets: list[Ticket] = []
    while account.oldest is not None:
        tickets.append(account.oldest)
        account.unlink(account.oldest)
        state.reporter.worked()
    for ticket in codec.by_entry(state, tickets):
        account.link(ticket)
        state.reporter.worked()
