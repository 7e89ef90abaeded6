"""Symbol migration: packs all that a shard knows of a closed symbol, and unpacks it on another.

The rows are those of a snapshot: orders, used ids, groups, positions, prices and feed sequence.
The accounts' high-water marks are copied too, since any of them may stand for one of its ids.
"""

from collections import deque
from collections.abc import Iterator
from itertools import chain

from quorumex.engine.order import OPEN
from quorumex.venue.managed import algos, pegs
from quorumex.venue.managed.trigger_index import TriggerIndex
from quorumex.venue.market import schedules
from quorumex.venue.orders.mass_cancel import cancel_all
from quorumex.venue.risk import cancel_on_disconnect, credit, credit_shares
from quorumex.venue.schema import cancel_reasons
from quorumex.venue.schema.rules import CONDITIONS_VERSION
from quorumex.venue.schema.snapshot_rows import (
    PARTLY_DONE,
    Firing,
    ForgottenRow,
    MigrationHeader,
    OwnerRow,
    RequestRow,
    Row,
    TimedRequestRow,
    TimerKey,
    decode_rows,
)
from quorumex.venue.schema.symbol_map import Move
from quorumex.venue.sharding import migration_chunks
from quorumex.venue.snapshot import codec
from quorumex.venue.state.account import CONNECTED, NO_HEARTBEAT, TIMED_OUT, Account
from quorumex.venue.state.finished_orders import FinishedOrders
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import VenueOrder
from quorumex.venue.state.shard_state import RequestKey, ShardState


def pack(state: ShardState, instrument: Instrument, move: Move) -> list[bytes]:
    """Remove a symbol from this shard, and return its state as migration chunks."""
    finished, state.finished = state.finished.take(instrument)
    live: list[VenueOrder] = []
    owners: dict[Account, None] = {}
    for order in codec.live_orders(instrument):
        live.append(order)
        owners[order.account] = None
        _forget_trade(order)
        state.events.count_work()
    instrument.last_trade_event = 0

    blocks: list[bytes] = []
    rows = _rows(state, instrument, owners)
    for block in chain(codec.row_pieces(rows), finished.pieces(), codec.order_pieces(live)):
        blocks.append(block)
        state.events.yield_now()

    before: dict[Account, int] = {}
    for account in chain(owners, instrument.positions):
        if account.credit_line is not None:
            before[account] = credit.exposure(account, account.credit_line)
        state.events.count_work()
    _remove(state, instrument, live, finished)
    if state.events.rules >= CONDITIONS_VERSION:
        state.departures[move.symbol] = move.number
    for account in owners:
        account.last_move = move.number
        state.events.count_work()
    for account, exposure in before.items():
        # The room that the symbol leaves behind is not free: it is needed where the symbol goes.
        if account.credit_line is not None:
            credit_shares.give_up(
                state, account, exposure - credit.exposure(account, account.credit_line)
            )
        state.events.count_work()
    return migration_chunks.split(move, state.events.rules, blocks, state.events.yield_now)


def unpack(state: ShardState, move: Move, chunks: list[bytes]) -> None:
    """List an arriving symbol from its chunks, with its orders and positions."""
    owners: dict[Account, OwnerRow] = {}
    mass_cancels: dict[RequestKey, RequestRow] = {}
    codec.load(state, _unpacked_rows(state, chunks, owners, mass_cancels))
    if state.events.rules >= CONDITIONS_VERSION:
        _mark_partly_done(state, owners, mass_cancels)
    instrument = state.instruments[move.symbol]
    pegs.sample(instrument)
    state.forget_excess()
    for account in owners:
        _sort_open_orders(state, account)
        if state.events.rules >= CONDITIONS_VERSION:
            account.last_move = move.number
    for account in chain(owners, instrument.positions):
        if account.credit_line is not None:
            credit_shares.rebalance(state, account)
        credit_shares.give_default_if_over_share(state, account)
        state.events.count_work()
    for row in owners.values():
        _catch_up(state, instrument, row, move.number)
        state.events.count_work()


def _rows(state: ShardState, instrument: Instrument, owners: dict[Account, None]) -> Iterator[Row]:
    """Yield the rows that precede the orders, removing the symbol's ids as they go."""
    yield MigrationHeader(state.last_order_id)
    yield from codec.symbol_rows(instrument)
    for account in owners:
        yield _owner_row(account)
    yield from _request_rows(state, instrument.symbol)
    yield from codec.high_water_rows(state)
    forgotten: list[ForgottenRow] = []
    for row in state.forgotten.recent:
        if row.symbol in (instrument.symbol, ""):
            forgotten.append(row)
        state.events.count_work()
    for row in forgotten:
        if row.symbol:
            del state.forgotten.recent[row]
        yield row


def _request_rows(state: ShardState, symbol: str) -> Iterator[Row]:
    """Remove and yield a symbol's request ids, and yield those of mass cancels with no symbol."""
    symbols = [symbol, ""] if state.events.rules >= CONDITIONS_VERSION else [symbol]
    taken: deque[RequestRow] = deque()
    for key in state.requests:
        if key[2] in symbols:
            taken.append(codec.request_row(state, key))
        state.events.count_work()
    while taken:
        row = taken.popleft()
        if row.key[2]:
            del state.requests[row.key]
            state.request_times.pop(row.key, None)
        yield row


def _unpacked_rows(
    state: ShardState,
    chunks: list[bytes],
    owners: dict[Account, OwnerRow],
    mass_cancels: dict[RequestKey, RequestRow],
) -> Iterator[Row]:
    """Yield the chunks' snapshot rows. The header is applied, and owner rows go into `owners`.

    The source's mass cancels with no symbol go into `mass_cancels`. They count as done here only
    if this shard has no symbols: otherwise it has had, or still needs, a copy of its own.
    """
    has_symbols = bool(state.instruments)
    for block in migration_chunks.join(chunks):
        for row in decode_rows(block):
            if isinstance(row, RequestRow) and _is_for_all_symbols(row):
                mass_cancels[row.key] = row
            if isinstance(row, MigrationHeader):
                state.skip_order_ids_past(row.last_order_id)
            elif isinstance(row, OwnerRow):
                owners[state.ensure_account(row.tenant, row.account)] = row
                state.events.count_work()
            elif has_symbols and _is_for_all_symbols(row):
                state.events.count_work()
            else:
                if isinstance(row, TimedRequestRow):
                    state.ensure_account(row.key[0], row.key[1])  # It will need a mark.
                yield row


def _mark_partly_done(
    state: ShardState, owners: dict[Account, OwnerRow], at_source: dict[RequestKey, RequestRow]
) -> None:
    """Mark the owners' mass cancels that only one end of the move has carried out.

    Here a resend could be neither a duplicate, which would leave orders open, nor carried out,
    which would reach some symbols twice.
    """
    partly_done: list[RequestKey] = []
    for key in chain(state.requests, at_source):
        if not key[2] and state.find_account(key[0], key[1]) in owners:
            row = at_source.get(key)
            if row is None or row.order_id == PARTLY_DONE or key not in state.requests:
                partly_done.append(key)
        state.events.count_work()
    for key in partly_done:
        state.requests[key] = PARTLY_DONE
        if isinstance(row := at_source.get(key), TimedRequestRow):
            state.request_times[key] = row.first_sent_ns
        state.events.count_work()


def _is_for_all_symbols(row: Row) -> bool:
    if isinstance(row, RequestRow):
        return not row.key[2]
    return isinstance(row, ForgottenRow) and not row.symbol


def _owner_row(account: Account) -> OwnerRow:
    due_ns = 0 if account.timer is None else account.timer.due_ns
    return OwnerRow(account.tenant, account.name, account.kill_stamp, account.disconnect_ms, due_ns)


def _catch_up(state: ShardState, instrument: Instrument, at_source: OwnerRow, move: int) -> None:
    """Apply to an account's arriving orders any kill switch or disconnect that they missed."""
    account = state.ensure_account(at_source.tenant, at_source.account)
    has_timed_out = account.connection_state == TIMED_OUT or account.timed_out_in_move == move
    if not account.enabled or account.kill_stamp > at_source.kill_stamp:
        cancel_all(state, account, instrument, 0, cancel_reasons.ACCOUNT_DISABLED)
    elif at_source.disconnect_ms and has_timed_out:
        cancel_all(state, account, instrument, 0, cancel_reasons.DISCONNECTED)
    elif at_source.disconnect_ms and account.connection_state == NO_HEARTBEAT:
        account.connection_state, account.disconnect_ms = CONNECTED, at_source.disconnect_ms
        cancel_on_disconnect.set_timer(
            state, account, TimerKey(at_source.disconnect_ns, state.next_order_id())
        )


def _forget_trade(order: VenueOrder) -> None:
    """Clear the number of the trade that fired a stop, which means nothing on another shard."""
    managed = order.managed
    if managed is not None and managed.firing is not None:
        managed.firing = Firing(managed.firing.wave, managed.firing.price, 0)


def _remove(
    state: ShardState, instrument: Instrument, live: list[VenueOrder], finished: FinishedOrders
) -> None:
    """Remove a packed symbol from the state, emptying `live` and `finished`.

    Every link is undone, because the garbage collector does not track orders.
    """
    while live:
        order = live.pop()
        if order.status == OPEN:
            state.remove_open(order)
        if order.managed is not None:  # One at a time, since freeing them all at once takes long.
            algos.stop(state, order, order.managed)
            instrument.triggers.drop_stop(order.managed)
            del instrument.triggers.orders[order.order_id]
        if order.level is not None:
            ladder = instrument.book.ladder_for(order.side, order.price, order.tif)
            ladder.remove(order, order.level)
        state.forget_live(order)
        state.events.count_work()
    state.forget_finished(finished)
    for account, position in instrument.positions.items():
        account.positions_cost -= position.cost
        state.events.count_work()
    schedules.set_timer(state, instrument, None)
    instrument.triggers = TriggerIndex(state.events.count_work)
    del state.instruments[instrument.symbol]


def _sort_open_orders(state: ShardState, account: Account) -> None:
    """Put an account's open orders back in order of entry, after more have arrived."""
    orders: list[VenueOrder] = []
    while account.oldest is not None:
        orders.append(account.oldest)
        account.unlink(account.oldest)
        state.events.count_work()
    for order in codec.by_entry(state, orders):
        account.link(order)
        state.events.count_work()
