"""Answers questions about the state, and changes nothing."""

from itertools import islice

from quorumex.engine.ladder import Ladder
from quorumex.engine.order import AT_OPEN, NO_PRICE, OPEN
from quorumex.engine.price import format_price
from quorumex.venue.market.phases import indicative_price
from quorumex.venue.risk import credit, credit_shares
from quorumex.venue.schema import reads
from quorumex.venue.schema.internal_commands import Switch
from quorumex.venue.schema.reads import GetOrder, ListOpenOrders, Orders, OrderView
from quorumex.venue.schema.reject_reasons import UNKNOWN_ORDER, Rejection
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import Account, Ticket
from quorumex.venue.state.shard_state import State


def answer(state: State, question: reads.Question) -> reads.View:
    if isinstance(question, GetOrder):
        return _order(state, question)
    if isinstance(question, ListOpenOrders):
        return _open_orders(state, question)
    if isinstance(question, reads.GetBook):
        depth = min(question.depth, reads.MAX_BOOK_DEPTH)
        return _book(state, state.instrument(question.symbol), depth)
    if isinstance(question, reads.ListInstruments):
        listed = [state.instruments[symbol] for symbol in sorted(state.instruments)]
        return reads.Instruments([(instrument.terms, instrument.state) for instrument in listed])
    if isinstance(question, reads.GetDuties):
        return _duties(state, question)
    if isinstance(question, reads.GetParcel):
        return _parcel(state, question)
    if isinstance(question, reads.GetAccounts):
        return reads.Accounts([_account(state, tenant, name) for tenant, name in question.names])
    if isinstance(question, reads.ListManaged):
        return _managed(state, question)
    return reads.LimitsView(state.limits)


def readings(state: State) -> dict[str, int]:
    pegs = stops = algos = 0
    for instrument in state.instruments.values():
        watch = instrument.watch
        pegs += len(watch.inside_pegs) + len(watch.outside_pegs)
        stops += watch.stop_count
        algos += watch.algo_count
    return {
        "symbols": len(state.instruments),
        "accounts": state.account_count,
        "open_orders": state.open_order_count,
        "pegs": pegs,
        "stops": stops,
        "algos": algos,
    }


def _managed(state: State, question: reads.ListManaged) -> reads.Managed:
    found = reads.Managed(
        {"pegs": [], "stops": [], "algos": []}, {"pegs": 0, "stops": 0, "algos": 0}
    )
    most = min(question.most_of_each, reads.MAX_PAGE_ORDERS)
    for instrument in state.instruments.values():
        if question.symbol and question.symbol != instrument.symbol:
            continue
        for order in instrument.watch.orders.values():
            kind = _managed_kind(order)
            if kind and (not question.account or question.account == order.account.name):
                found.counts[kind] += 1
                if found.counts[kind] <= most:
                    found.kinds[kind].append((order.account.tenant, _view_of(order)))
            state.reporter.worked()
    return found


def _managed_kind(order: Ticket) -> str:
    plan = order.managed()
    if order.status != OPEN:
        return ""
    if plan.algo is not None:
        return "algos"
    if plan.stop is not None:
        return "stops"
    return "" if plan.peg is None else "pegs"


def _book(state: State, instrument: Instrument, depth: int) -> reads.BookView:
    book, indicative = instrument.book, indicative_price(state, instrument)
    bids, asks = _displayed(state, book.bids, depth), _displayed(state, book.asks, depth)
    prices = book.last_price, indicative
    return reads.BookView(bids, asks, instrument.state, *prices, instrument.feed_sequence)


def _duties(state: State, question: reads.GetDuties) -> reads.Duties:
    first, version = min(max(0, question.skip), state.account_count), state.map.version
    switches = islice(state.switch_duties, first, first + reads.MAX_PAGE_DUTIES)
    limits = islice(state.credit_duties, first, first + reads.MAX_PAGE_DUTIES)
    return reads.Duties(
        version,
        state.map if version > question.map_version else None,
        [Switch(a.tenant, a.name, a.switch_stamp, a.enabled, a.kill_stamp) for a in switches],
        [each.credit for each in limits if each.credit is not None],
    )


def _parcel(state: State, question: reads.GetParcel) -> reads.Parcel:
    move, room_bytes = state.map.move, question.max_bytes
    pieces: list[bytes] = []
    for piece in state.parcel[max(0, question.first) :]:
        if room_bytes <= 0:
            break
        pieces.append(piece)
        room_bytes -= len(piece)
    if move is None:
        return reads.Parcel(0, False, 0, [])
    return reads.Parcel(move.number, move.symbol in state.instruments, len(state.parcel), pieces)


def _account(state: State, tenant: str, name: str) -> reads.AccountView:
    account = state.find_account(tenant, name) or Account(0, tenant, name)
    exposure = credit.exposure(account, account.line or credit.new_line(account, 0))
    has_duty = account in state.switch_duties or account in state.credit_duties
    now = credit_shares.changed(account)
    amounts = now.credit_limit, now.credit_share, format_price(exposure)
    return reads.AccountView(now.enabled, *amounts, has_duty)


def _view_of(order: Ticket) -> OrderView:
    plan = order.plan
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
        None if plan is None else plan.instructions,
        order.part(),
        order.status == OPEN and not is_in_book,
        plan is not None and plan.paused,
        order.price if is_in_book else NO_PRICE,
        order.stop_price(),
        0 if plan is None else plan.slices,
    )


def _order(state: State, question: GetOrder) -> Orders:
    account = state.find_account(question.tenant, question.account)
    order = state.find_ticket(account, state.instrument(question.symbol), question.client_id)
    if order is None:
        raise Rejection(UNKNOWN_ORDER, f"there is no order with id {question.client_id}")
    return Orders([_view_of(order)])


def _open_orders(state: State, question: ListOpenOrders) -> Orders:
    instrument = state.instrument(question.symbol) if question.symbol else None
    account = state.find_account(question.tenant, question.account)
    after, limit = question.after, min(question.limit, reads.MAX_PAGE_ORDERS)
    page: list[OrderView] = []
    if account is None:
        return Orders(page)
    order = account.oldest
    while order is not None:
        if order.order_id > after and (instrument is None or order.instrument is instrument):
            if len(page) >= limit:
                return Orders(page, True, account.last_move)
            page.append(_view_of(order))
        state.reporter.worked()
        order = order.newer
    return Orders(page, False, account.last_move)


def _displayed(state: State, ladder: Ladder, depth: int) -> list[tuple[int, int]]:
    levels: list[tuple[int, int]] = []
    for level in reversed(ladder.levels):
        if len(levels) >= depth:
            break
        if level.displayed_qty:
            levels.append((level.price, level.displayed_qty))
        state.reporter.worked()
    return levels
