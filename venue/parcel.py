"""Packs all that a shard knows of one closed symbol into bytes, and unpacks it on another.

The rows are those of a snapshot: orders, used ids, groups, positions, prices and feed sequence.
"""

from collections import deque
from collections.abc import Iterator
from itertools import chain

from quorumex.engine.order import OPEN
from quorumex.venue import accounts, algos, credit, endings, pegging, schedules, shares, snapshot
from quorumex.venue.instrument import Instrument
from quorumex.venue.rows import Firing, GuardRow, RequestRow, Row, Waybill, decode_rows
from quorumex.venue.state import State
from quorumex.venue.ticket import Account, Ticket
from quorumex.venue.watch import Watch


def pack(state: State, instrument: Instrument, move: int) -> list[bytes]:
    """The symbol is then gone from this shard."""
    live, retired = list(snapshot.live_tickets(instrument)), _take_retired(state, instrument)
    owners: dict[Account, None] = {}
    for ticket in live:
        owners[ticket.account] = None
        _forget_trade(ticket)
        state.reporter.worked()
    instrument.last_trade_event = 0

    pieces: list[bytes] = []
    rows = _rows(state, instrument, owners)
    for piece in chain(snapshot.row_pieces(rows), snapshot.order_pieces(chain(retired, live))):
        pieces.append(piece)
        state.reporter.pause()

    before: dict[Account, int] = {}
    for account in chain(owners, instrument.positions):
        if account.line is not None:
            before[account] = credit.exposure(account, account.line)
        state.reporter.worked()
    _remove(state, instrument, live, retired)
    for account in owners:
        account.last_move = move
    for account, exposure in before.items():
        # The room that the symbol leaves behind is not free: it is needed where the symbol goes.
        if account.line is not None:
            freed = exposure - credit.exposure(account, account.line)
            account.line.share = max(0, account.line.share - freed)
    return pieces


def unpack(state: State, symbol: str, pieces: list[bytes]) -> None:
    guarded: set[Account] = set()
    owners: dict[Account, None] = {}
    for ticket in snapshot.load(state, _unpacked_rows(state, pieces, guarded)):
        owners[ticket.account] = None
        state.reporter.worked()
    instrument = state.instruments[symbol]
    pegging.sample(instrument)
    state.forget_excess()
    for account in owners:
        _sort_open_orders(state, account)
    for account in chain(owners, instrument.positions):
        if account.line is not None:
            shares.rebalance(state, account)
        state.reporter.worked()
    for account in owners:  # What has happened to it while its orders were on their way.
        if not account.enabled:
            accounts.cancel_all(state, account, instrument, 0, endings.ACCOUNT_DISABLED)
        elif account.is_disconnected and account in guarded:
            accounts.cancel_all(state, account, instrument, 0, endings.DISCONNECTED)


def _rows(state: State, instrument: Instrument, owners: dict[Account, None]) -> Iterator[Row]:
    yield Waybill(state.last_order_id)
    yield from snapshot.symbol_rows(instrument)
    for account in owners:
        if account.disconnect_ms:
            yield GuardRow(account.tenant, account.name)
    taken: list[RequestRow] = []
    for key, order_id in state.requests.items():
        if key[2] == instrument.symbol:
            taken.append(RequestRow(key, order_id))
        state.reporter.worked()
    for row in taken:
        del state.requests[row.key]
        yield row


def _unpacked_rows(state: State, pieces: list[bytes], guarded: set[Account]) -> Iterator[Row]:
    for piece in pieces:
        for row in decode_rows(piece):
            if isinstance(row, Waybill):
                state.pass_order_id(row.last_order_id)
            elif isinstance(row, GuardRow):
                guarded.add(state.kept_account(row.tenant, row.account))
            else:
                yield row


def _take_retired(state: State, instrument: Instrument) -> list[Ticket]:
    taken: list[Ticket] = []
    kept: deque[Ticket] = deque()
    while state.retired:
        ticket = state.retired.popleft()
        if ticket.instrument is instrument:
            taken.append(ticket)
        else:
            kept.append(ticket)
        state.reporter.worked()
    state.retired = kept
    return taken


def _forget_trade(ticket: Ticket) -> None:
    """An event's number means nothing on another shard."""
    plan = ticket.plan
    if plan is not None and plan.firing is not None:
        plan.firing = Firing(plan.firing.wave, plan.firing.price, 0)


def _remove(
    state: State, instrument: Instrument, live: list[Ticket], retired: list[Ticket]
) -> None:
    """Every link is undone, because the collector does not look at tickets. Empties the lists."""
    while live:
        ticket = live.pop()
        if ticket.status == OPEN:
            state.remove_open(ticket)
        if ticket.plan is not None and ticket.plan.algo is not None:
            algos.stop(state, ticket, ticket.plan)
        if ticket.level is not None:
            ladder = instrument.book.ladder_for(ticket.side, ticket.price, ticket.tif)
            ladder.remove(ticket, ticket.level)
        state.forget(ticket)
        state.reporter.worked()
    while retired:
        state.forget(retired.pop())
        state.reporter.worked()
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
    for ticket in snapshot.by_entry(state, tickets):
        account.link(ticket)
        state.reporter.worked()
