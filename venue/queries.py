"""Answers read-only queries: orders, books, accounts, pending syncs and migration chunks."""

from itertools import islice
from typing import Final

from quorumex.engine.ladder import Ladder
from quorumex.engine.order import AT_OPEN, NO_PRICE, OPEN
from quorumex.engine.price import format_price
from quorumex.venue.market.phases import indicative_price
from quorumex.venue.risk import credit
from quorumex.venue.schema import reads
from quorumex.venue.schema.internal_commands import KillSwitch
from quorumex.venue.schema.reads import GetOrder, ListOpenOrders, Orders, OrderView
from quorumex.venue.schema.reject_reasons import UNKNOWN_ORDER, Rejection
from quorumex.venue.state.account import MAX_WALKED_ORDERS, Account
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import VenueOrder
from quorumex.venue.state.shard_state import ShardState

_MAX_PAGE_WEIGHTS: Final = 20_000  # A page of orders ends early once its VWAPs have this many.
_MAX_PAGE_ACCOUNTS: Final = 2000  # A page of a symbol's orders looks at no more.


def answer(state: ShardState, question: reads.Question) -> reads.View:
    if isinstance(question, GetOrder):
        return _order(state, question)
    if isinstance(question, ListOpenOrders):
        return _open_orders(state, question)
    if isinstance(question, reads.GetBook):
        book = _levels(state, reads.GetLevels(question.symbol, NO_PRICE, NO_PRICE, question.depth))
        book.indicative_price = indicative_price(state, state.instrument(question.symbol))
        return book
    if isinstance(question, reads.GetLevels):
        return _levels(state, question)
    if isinstance(question, reads.GetInstrument):
        return _instrument(state.listed(question.symbol))
    if isinstance(question, reads.ListSymbolOrders):
        return _symbol_orders(state, question)
    if isinstance(question, reads.ListInstruments):
        return _instruments(state)
    if isinstance(question, reads.GetPendingSync):
        return _pending_sync(state, question)
    if isinstance(question, reads.GetMigrationChunks):
        return _migration_chunks(state, question)
    if isinstance(question, reads.GetAccounts):
        return reads.Accounts([_account(state, tenant, name) for tenant, name in question.names])
    if isinstance(question, reads.ListManaged):
        return _managed(state, question)
    if isinstance(question, reads.FindAccounts):
        return _found_accounts(state, question)
    return reads.LimitsView(state.limits, state.quotas)


def readings(state: ShardState) -> dict[str, int]:
    """Return the counts that the node publishes as metrics."""
    pegs = stops = algos = 0
    for instrument in state.instruments.values():
        triggers = instrument.triggers
        pegs += len(triggers.inside_pegs) + len(triggers.outside_pegs)
        stops += triggers.stop_count
        algos += triggers.algo_count
    return {
        "symbols": state.listed_count(),
        "accounts": state.account_count,
        "open_orders": state.open_order_count,
        "pegs": pegs,
        "stops": stops,
        "algos": algos,
    }


def _managed(state: ShardState, question: reads.ListManaged) -> reads.Managed:
    found = reads.Managed(
        {"pegs": [], "stops": [], "algos": []}, {"pegs": 0, "stops": 0, "algos": 0}
    )
    most = min(question.most_of_each, reads.MAX_PAGE_ORDERS)
    for instrument in state.instruments.values():
        if instrument.triggers.orders and question.symbol in ("", instrument.symbol):
            _add_managed(state, instrument, question.account, most, found)
        state.events.count_work()
    return found


def _add_managed(
    state: ShardState, instrument: Instrument, account: str, most: int, found: reads.Managed
) -> None:
    """Add a symbol's orders to a listing. Without an account, it stops once it has enough."""
    wanted = 0
    if not account:
        for kind, count in instrument.triggers.counts().items():
            wanted += min(count, max(0, most - len(found.kinds[kind])))
            found.counts[kind] += count
    for order in instrument.triggers.orders.values():
        if not (account or wanted):
            break
        kind = _managed_kind(order) if account in ("", order.account.name) else ""
        if kind and account:
            found.counts[kind] += 1
        if kind and len(found.kinds[kind]) < most:
            found.kinds[kind].append((order.account.tenant, _view_of(order)))
            wanted -= 1
        state.events.count_work()


def _managed_kind(order: VenueOrder) -> str:
    """Return the heading under which `ListManaged` lists an order, or "" if it does not."""
    managed = order.require_managed()
    if order.status != OPEN:
        return ""
    if managed.is_algo():
        return "algos"
    if managed.is_held_stop():
        return "stops"
    return "pegs" if managed.is_pegged() else ""


def _levels(state: ShardState, question: reads.GetLevels) -> reads.BookView:
    instrument, depth = state.listed(question.symbol), min(question.depth, reads.MAX_BOOK_DEPTH)
    book = instrument.book
    bids = _displayed(state, book.bids, question.below, depth)
    asks = _displayed(state, book.asks, question.above, depth)
    prices = book.last_price, NO_PRICE
    return reads.BookView(bids, asks, instrument.state, *prices, instrument.feed_sequence)


def _instrument(instrument: Instrument) -> reads.InstrumentView:
    schedule = None if instrument.schedule is None else instrument.schedule.schedule
    return reads.InstrumentView(
        instrument.terms, instrument.state, instrument.band_follows_close, schedule
    )


def _instruments(state: ShardState) -> reads.Instruments:
    listed = reads.Instruments([])
    for instrument in state.instruments.values():
        if not instrument.is_delisted:
            listed.instruments.append((instrument.terms, instrument.state))
        state.events.count_work()
    return listed


def _pending_sync(state: ShardState, question: reads.GetPendingSync) -> reads.PendingSync:
    first, version = min(max(0, question.skip), state.account_count), state.map.version
    switches = islice(state.pending_switches, first, first + reads.MAX_PAGE_PENDING_SYNC)
    limits = islice(state.pending_credits, first, first + reads.MAX_PAGE_PENDING_SYNC)
    return reads.PendingSync(
        version,
        state.map if version > question.map_version else None,
        [KillSwitch(a.tenant, a.name, a.switch_stamp, a.enabled, a.kill_stamp) for a in switches],
        [each.credit for each in limits if each.credit is not None],
    )


def _migration_chunks(
    state: ShardState, question: reads.GetMigrationChunks
) -> reads.MigrationChunks:
    move, room_bytes = state.map.move, question.max_bytes
    chunks: list[bytes] = []
    for chunk in state.migration_chunks[max(0, question.first) :]:
        if room_bytes <= 0:
            break
        chunks.append(chunk)
        room_bytes -= len(chunk)
    if move is None:
        return reads.MigrationChunks(0, False, 0, [])
    return reads.MigrationChunks(
        move.number, move.symbol in state.instruments, len(state.migration_chunks), chunks
    )


def _account(state: ShardState, tenant: str, name: str) -> reads.AccountView:
    account = state.find_account(tenant, name) or Account(0, tenant, name)
    exposure = credit.exposure(account, credit.valuation_of(account))
    state.events.count_work()
    is_sync_pending = account in state.pending_switches or account in state.pending_credits
    now = account.as_event()
    amounts = now.credit_limit, now.credit_share, format_price(exposure)
    return reads.AccountView(now.enabled, *amounts, is_sync_pending, account.last_stamp())


def _found_accounts(state: ShardState, question: reads.FindAccounts) -> reads.FoundAccounts:
    matches = state.disabled_accounts
    if question.name:
        matches = {}
        for named in state.tenants.values():
            if question.name in named:
                matches[named[question.name]] = None
            state.events.count_work()
    most = min(max(0, question.most), reads.MAX_PAGE_ORDERS)
    return reads.FoundAccounts(
        [
            reads.FoundAccount(each.tenant, each.name, each.enabled, each.open_orders)
            for each in islice(matches, most)
        ],
        len(matches),
        list(islice(state.tenants, most)),
    )


def _view_of(order: VenueOrder) -> OrderView:
    managed = order.managed
    is_in_book = order.level is not None and order.tif < AT_OPEN and order.price != NO_PRICE
    return OrderView(
        order.account.name,
        order.instrument.symbol,
        order.client_id,
        order.order_id,
        order.side,
        order.limit(),
        order.open,
        order.filled,
        order.status,
        order.tif,
        order.stp,
        order.expire_ns,
        order.hidden,
        order.post_only,
        order.order_type(),
        None if managed is None else managed.instructions,
        order.part(),
        order.status == OPEN and not is_in_book,
        managed is not None and managed.paused,
        order.price if is_in_book else NO_PRICE,
        order.stop_price(),
        0 if managed is None else managed.slices,
        *(() if managed is None else managed.exit_terms()),
    )


def _order(state: ShardState, question: GetOrder) -> Orders:
    account = state.find_account(question.tenant, question.account)
    order = state.find_order(account, state.instrument(question.symbol), question.client_id)
    if order is None:
        raise Rejection(UNKNOWN_ORDER, f"there is no order with id {question.client_id}")
    return Orders([_view_of(order)])


def _open_orders(state: ShardState, question: ListOpenOrders) -> Orders:
    instrument = state.instrument(question.symbol) if question.symbol else None
    account = state.find_account(question.tenant, question.account)
    after, limit = question.after, min(question.limit, reads.MAX_PAGE_ORDERS)
    page: list[OrderView] = []
    if account is None:
        return Orders(page)
    weights = 0
    for order in account.select(instrument, 0, after):
        if len(page) >= limit or weights >= _MAX_PAGE_WEIGHTS:
            return Orders(page, True, account.last_move)
        page.append(_view_of(order))
        if order.managed is not None:
            weights += len(order.managed.instructions.profile or ())
        state.events.count_work()
    return Orders(page, False, account.last_move)


def _symbol_orders(state: ShardState, question: reads.ListSymbolOrders) -> reads.SymbolOrders:
    instrument, accounts = state.listed(question.symbol), state.tenants.get(question.tenant) or {}
    position, after = min(max(0, question.position), len(accounts)), question.after
    limit, weights = min(question.limit, reads.MAX_PAGE_ORDERS), 0
    page: list[OrderView] = []
    for account in islice(accounts.values(), position, position + _MAX_PAGE_ACCOUNTS):
        for order in account.select(instrument, 0, after):
            if len(page) >= limit or weights >= _MAX_PAGE_WEIGHTS:
                return reads.SymbolOrders(page, (position, after))
            page.append(_view_of(order))
            after = order.order_id
            if order.managed is not None:
                weights += len(order.managed.instructions.profile or ())
            state.events.count_work()
        position, after = position + 1, 0
        state.events.count_work(1 + min(account.open_orders, MAX_WALKED_ORDERS))
    return reads.SymbolOrders(page, (position, 0) if position < len(accounts) else None)


def _displayed(state: ShardState, ladder: Ladder, after: int, depth: int) -> list[tuple[int, int]]:
    """Return the best `depth` displayed levels beyond `after`, as (price, quantity) pairs."""
    levels: list[tuple[int, int]] = []
    for level in ladder.levels(ladder.rank(after) - 1, displayed_only=True):
        if len(levels) >= depth:
            break
        levels.append((level.price, level.displayed_qty))
        state.events.count_work()
    return levels
