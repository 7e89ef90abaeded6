"""Answers questions about the state, and changes nothing."""

from quorumex.engine.ladder import Ladder
from quorumex.engine.order import AT_OPEN, NO_PRICE, OPEN
from quorumex.venue.market import indicative_price
from quorumex.venue.rejection import UNKNOWN_ORDER, Rejection
from quorumex.venue.state import State
from quorumex.venue.ticket import Ticket
from quorumex.venue.views import (
    MAX_BOOK_DEPTH,
    MAX_PAGE_ORDERS,
    BookView,
    GetBook,
    GetOrder,
    Instruments,
    LimitsView,
    ListInstruments,
    ListOpenOrders,
    Orders,
    OrderView,
    Question,
    View,
)


def answer(state: State, question: Question) -> View:
    if isinstance(question, GetOrder):
        return _order(state, question)
    if isinstance(question, ListOpenOrders):
        return _open_orders(state, question)
    if isinstance(question, GetBook):
        instrument = state.instrument(question.symbol)
        book, depth = instrument.book, min(question.depth, MAX_BOOK_DEPTH)
        bids, asks = _displayed(state, book.bids, depth), _displayed(state, book.asks, depth)
        indicative = indicative_price(state, instrument)
        return BookView(bids, asks, instrument.state, book.last_price, indicative)
    if isinstance(question, ListInstruments):
        listed = [state.instruments[symbol] for symbol in sorted(state.instruments)]
        return Instruments([(instrument.terms, instrument.state) for instrument in listed])
    return LimitsView(state.limits)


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
    after, limit = question.after, min(question.limit, MAX_PAGE_ORDERS)
    page: list[OrderView] = []
    order = None if account is None else account.oldest
    while order is not None:
        if order.order_id > after and (instrument is None or order.instrument is instrument):
            if len(page) >= limit:
                return Orders(page, more=True)
            page.append(_view_of(order))
        state.reporter.worked()
        order = order.newer
    return Orders(page)


def _displayed(state: State, ladder: Ladder, depth: int) -> list[tuple[int, int]]:
    levels: list[tuple[int, int]] = []
    for level in reversed(ladder.levels):
        if len(levels) >= depth:
            break
        if level.displayed_qty:
            levels.append((level.price, level.displayed_qty))
        state.reporter.worked()
    return levels
