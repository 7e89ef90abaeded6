"""The commands of traders. Each validates everything first, and only then changes anything."""

from typing import Final

from quorumex.engine.order import (
    ALLOW,
    CANCEL_INCOMING,
    DAY,
    FOK,
    GTD,
    IOC,
    MAX_QTY,
    NO_PRICE,
    OPEN,
    SELL,
)
from quorumex.venue import rejection
from quorumex.venue.checks import check_choice, check_given, check_name, check_qty
from quorumex.venue.commands import MARKET, Amend, Cancel, MassCancel, NewOrder, Reduce, Replace
from quorumex.venue.instrument import Instrument
from quorumex.venue.rejection import Rejection
from quorumex.venue.state import State
from quorumex.venue.ticket import Account, Ticket

# Why the venue cancels on a trader's word.
REQUESTED: Final = "requested"
MASS_CANCEL: Final = "mass_cancel"

_LATEST_NS: Final = 9_000_000_000_000_000_000  # In the year 2255; it fits in 64 bits.


def submit(state: State, tenant: str, command: NewOrder) -> Ticket:
    name, symbol, client_id = command.account, command.symbol, command.client_id
    instrument = state.instrument(symbol)
    account = state.find_account(tenant, name)

    # A retry is told that it is one, whatever else has changed since.
    earlier = state.find_ticket(account, instrument, client_id)
    if earlier is not None and (earlier.status == OPEN or earlier.last_day == instrument.day):
        message = f"id {client_id} has already been used, for order {earlier.order_id}"
        raise Rejection(rejection.DUPLICATE, message, earlier.order_id)

    limits = state.limits
    if account is None:
        state.check_new_account(name)
    elif not account.enabled:
        raise Rejection(rejection.ACCOUNT_DISABLED, f"account {name} is disabled")
    check_name("id", client_id, limits.max_text_length)
    instrument.check_open()
    side, qty, tif, stp = command.side, command.qty, command.tif or DAY, command.stp
    _check_choices(side, command.order_type, tif, stp)
    instrument.check_qty(qty)
    price = _checked_price(instrument, command, side, qty, tif)
    expire_ns = _checked_expiry(command.expire_ns, tif, state.reporter.time_ns)
    if state.open_order_count >= limits.max_open_orders:
        message = f"the shard has reached its limit of {limits.max_open_orders} open orders"
        raise Rejection(rejection.TOO_MANY_ORDERS, message)

    if account is None:
        account = state.add_account(tenant, name)
    state.last_order_id += 1
    order = Ticket(state.last_order_id, account, instrument, client_id, side)
    order.price, order.open, order.tif, order.stp = price, qty, tif, stp or CANCEL_INCOMING
    order.hidden, order.post_only, order.expire_ns = command.hidden, command.post_only, expire_ns
    state.claim_id(order, earlier)
    state.add_open(order)
    state.reporter.accepted(order)
    instrument.book.enter(order, instrument.sweep_limit(side) if price == NO_PRICE else price)
    return order


def cancel(state: State, tenant: str, command: Cancel) -> Ticket:
    order = _open_order(state, tenant, command.account, command.symbol, command.client_id)
    order.instrument.book.cancel(order, REQUESTED)
    return order


def reduce(state: State, tenant: str, command: Reduce) -> Ticket:
    order = _open_order(state, tenant, command.account, command.symbol, command.client_id)
    instrument = order.instrument
    instrument.check_open()
    qty = command.qty
    if qty >= order.open:
        instrument.book.cancel(order, REQUESTED)
    else:
        check_qty("qty", qty)
        instrument.check_lot(qty)
        _shrink(state, order, qty)
    return order


def amend(state: State, tenant: str, command: Amend) -> Ticket:
    order = _open_order(state, tenant, command.account, command.symbol, command.client_id)
    instrument = order.instrument
    instrument.check_open()
    price = _new_price(order, command.price, command.qty)
    total = order.filled + order.open
    if command.qty is not None:
        total = command.qty
        if 0 <= total <= order.filled:
            instrument.book.cancel(order, REQUESTED)
            return order
        instrument.check_qty(total)

    qty = total - order.filled
    if price == order.price and qty <= order.open:
        _shrink(state, order, order.open - qty)
    else:
        _requeue(state, order, price, qty)
    return order


def replace(state: State, tenant: str, command: Replace) -> Ticket:
    order = _open_order(state, tenant, command.account, command.symbol, command.client_id)
    instrument = order.instrument
    instrument.check_open()
    price = _new_price(order, command.price, command.qty)
    qty = order.open
    if command.qty is not None:
        qty = command.qty
        instrument.check_qty(qty)
        check_qty("qty", qty, MAX_QTY - order.filled)
    _requeue(state, order, price, qty)
    return order


def mass_cancel(state: State, tenant: str, command: MassCancel) -> None:
    check_given("account", command.account)
    check_choice("side", command.side, SELL)
    instrument = state.instrument(command.symbol) if command.symbol else None
    account = state.find_account(tenant, command.account)
    if account is not None:
        cancel_all(state, account, instrument, command.side, MASS_CANCEL)


def cancel_all(
    state: State, account: Account, instrument: Instrument | None, side: int, reason: str
) -> None:
    """In order of entry. No instrument, or a side of 0, means all of them."""
    order = account.oldest
    while order is not None:
        following = order.newer
        if (instrument is None or order.instrument is instrument) and side in (0, order.side):
            order.instrument.book.cancel(order, reason)
        state.reporter.worked()
        order = following


def _check_choices(side: int, order_type: int, tif: int, stp: int) -> None:
    if side == 0:
        raise Rejection(rejection.MISSING_FIELD, "side is missing")
    check_choice("side", side, SELL)
    check_choice("type", order_type, MARKET)
    check_choice("tif", tif, FOK)
    check_choice("stp", stp, ALLOW)


def _checked_price(instrument: Instrument, command: NewOrder, side: int, qty: int, tif: int) -> int:
    price = command.price
    if command.order_type == MARKET:
        if price is not None or command.post_only or command.hidden:
            field = "price" if price is not None else "post_only" if command.post_only else "hidden"
            raise Rejection(rejection.BAD_FIELD, f"{field} does not belong to a market order")
        return NO_PRICE
    if price is None:
        raise Rejection(rejection.MISSING_FIELD, "price is missing: a limit order needs one")
    instrument.check_price(price)

    can_rest = tif not in (IOC, FOK)
    if command.post_only:
        if not can_rest:
            raise Rejection(rejection.BAD_FIELD, "post_only does not go with tif ioc or fok")
        instrument.check_post_only(side, price)
    if can_rest:
        instrument.check_room(side, price, qty)
    return price


def _checked_expiry(expire_ns: int | None, tif: int, now_ns: int) -> int:
    if tif != GTD:
        if expire_ns is not None:
            raise Rejection(rejection.BAD_FIELD, "expire_at belongs only to tif gtd")
        return 0
    if expire_ns is None:
        raise Rejection(rejection.MISSING_FIELD, "expire_at is missing: tif gtd needs it")
    if expire_ns <= now_ns or expire_ns > _LATEST_NS:
        raise Rejection(rejection.BAD_FIELD, "expire_at must be in the future, before 2255")
    return expire_ns


def _open_order(state: State, tenant: str, name: str, symbol: str, client_id: str) -> Ticket:
    order = state.find_ticket(state.find_account(tenant, name), state.instrument(symbol), client_id)
    if order is None:
        check_given("account", name)
        check_given("id", client_id)
        raise Rejection(rejection.UNKNOWN_ORDER, f"there is no order with id {client_id}")
    if order.status != OPEN:
        message = f"the order with id {client_id} is no longer open"
        raise Rejection(rejection.ORDER_FINISHED, message, order.order_id)
    return order


def _new_price(order: Ticket, price: int | None, qty: int | None) -> int:
    if price is None:
        if qty is None:
            raise Rejection(rejection.MISSING_FIELD, "give a new qty, a new price, or both")
        return order.price
    if price != order.price:
        order.instrument.check_price(price)
    return price


def _shrink(state: State, order: Ticket, qty: int) -> None:
    order.instrument.book.shrink(order, qty)
    state.reporter.amended(order, kept_place=True)


def _requeue(state: State, order: Ticket, price: int, qty: int) -> None:
    instrument = order.instrument
    if price == order.price:
        instrument.check_price(price)  # The band may have moved since the order came in.
        instrument.check_room(order.side, price, qty - order.open)
    else:
        instrument.check_room(order.side, price, qty)
    if order.post_only:
        instrument.check_post_only(order.side, price)

    instrument.book.withdraw(order)
    order.price, order.open = price, qty
    state.reporter.amended(order, kept_place=False)
    instrument.book.enter(order, price)
