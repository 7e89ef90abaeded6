"""New orders. All checks come first and change nothing; nothing after them can be rejected."""

from typing import Final

from quorumex.engine.listener import UNFILLED
from quorumex.engine.order import (
    ALLOW,
    AT_CLOSE,
    AT_OPEN,
    CANCEL_INCOMING,
    DAY,
    FOK,
    GTC,
    GTD,
    IOC,
    NO_PRICE,
    SELL,
)
from quorumex.oms.pegs import DARK
from quorumex.venue.managed import algos, pegs, validation
from quorumex.venue.managed.managed_order import Plan
from quorumex.venue.managed.release import hold, place
from quorumex.venue.managed.trigger_loop import react
from quorumex.venue.orders.validation import check_choice, check_name
from quorumex.venue.risk import credit
from quorumex.venue.schema import reject_reasons
from quorumex.venue.schema.commands import (
    LIMIT,
    MARKET,
    MARKET_CLOSED,
    MAX_LEGS,
    PEG,
    POV,
    TWAP,
    Instructions,
    MultiLeg,
    NewOrder,
)
from quorumex.venue.schema.reject_reasons import Rejection
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import Account, Ticket
from quorumex.venue.state.shard_state import State

_LATEST_NS: Final = 9_000_000_000_000_000_000  # In the year 2255; it fits in 64 bits.
_NO_INSTRUCTIONS: Final = Instructions()


def submit(state: State, tenant: str, command: NewOrder) -> Ticket:
    ticket = _checked(state, state.account(tenant, command.account), command)
    _check_capacity(state, 1)
    if ticket.account.line is not None:
        credit.check_new(ticket.account.line, [ticket])
        if ticket.plan is None:
            credit.entering(ticket)
    _admit(state, ticket)
    if ticket.plan is None:
        state.reporter.accepted(ticket)
        ticket.instrument.book.enter(ticket, ticket.worst_price())
    else:
        _manage(state, ticket, ticket.plan)
    return ticket


def submit_multi_leg(state: State, tenant: str, command: MultiLeg) -> Ticket:
    """Returns the first leg. Nothing reacts until every leg has traded."""
    if command.legs:
        state.check_routed_here(command.legs[0].symbol)
    account = state.account(tenant, command.account)
    legs = _checked_legs(state, account, command)
    _check_capacity(state, len(legs))
    if account.line is not None:
        credit.check_new(account.line, legs)
    can_fill = True
    for ticket in legs:
        _admit(state, ticket)
        state.reporter.accepted(ticket)
        book = ticket.instrument.book
        can_fill = can_fill and book.is_trading and book.can_fill(ticket, ticket.price)
    for ticket in legs:
        if can_fill:
            ticket.instrument.book.enter(ticket, ticket.price)
        else:
            ticket.instrument.book.cancel(ticket, UNFILLED)
    for ticket in legs:
        react(state, ticket.instrument)
    return legs[0]


def _checked(state: State, account: Account, command: NewOrder) -> Ticket:
    instrument, client_id = state.instrument(command.symbol), command.client_id
    _check_not_repeated(state, account, instrument, client_id)
    if not account.enabled:
        raise Rejection(reject_reasons.ACCOUNT_DISABLED, f"account {account.name} is disabled")
    check_name("id", client_id, state.max_text_length)
    if command.tif != AT_OPEN or instrument.state != MARKET_CLOSED:
        instrument.check_open()
    side, qty, tif, stp = command.side, command.qty, command.tif or DAY, command.stp
    order_type, price, given = command.order_type or LIMIT, command.price, command.instructions
    _check_choices(side, order_type, tif, stp)
    instrument.check_qty(qty)

    ticket = Ticket(account, instrument, client_id, side)
    ticket.open, ticket.tif, ticket.stp = qty, tif, stp or CANCEL_INCOMING
    ticket.hidden, ticket.post_only = command.hidden, command.post_only
    if order_type != LIMIT or price is None or given is not None:
        has_price = price is not None
        validation.check_fields(ticket, order_type, given or _NO_INSTRUCTIONS, has_price=has_price)
    if price is not None:
        instrument.check_price("price", price)
        ticket.price = price
    if order_type <= MARKET:
        _check_resting(ticket)
    ticket.expire_ns = _checked_expiry(command.expire_ns, tif, state.reporter.time_ns)
    if given is not None:
        validation.check_values(state, ticket, order_type, given)
        ticket.plan = Plan(order_type, given, ticket.hidden or given.peg == DARK)
    return ticket


def _check_not_repeated(
    state: State, account: Account, instrument: Instrument, client_id: str
) -> None:
    """It comes first: a retry is told that it is one, whatever else has changed since."""
    earlier = state.find_ticket(account, instrument, client_id)
    if earlier is not None and earlier.last_day in (0, instrument.day):
        message = f"id {client_id} has already been used, for order {earlier.order_id}"
        raise Rejection(reject_reasons.DUPLICATE, message, earlier.order_id)


def _checked_legs(state: State, account: Account, command: MultiLeg) -> list[Ticket]:
    if not command.legs:
        raise Rejection(reject_reasons.MISSING_FIELD, "legs is missing")
    if not 2 <= len(command.legs) <= MAX_LEGS:
        raise Rejection(reject_reasons.BAD_FIELD, f"legs must have from 2 to {MAX_LEGS} legs")
    for leg in command.legs:
        if not state.is_routed_here(leg.symbol):
            first = state.instruments.get(command.legs[0].symbol)
            if first is not None:
                _check_not_repeated(state, account, first, command.client_id)
            symbols = f"{command.legs[0].symbol} and {leg.symbol}"
            message = f"{symbols} are on different shards; a multi-leg order needs one"
            raise Rejection(reject_reasons.LEGS_ON_SEVERAL_SHARDS, message)
    legs: list[Ticket] = []
    for number, leg in enumerate(command.legs, 1):
        names = account.name, leg.symbol, command.client_id
        order = NewOrder(*names, leg.side, leg.qty, leg.price, LIMIT, FOK, command.stp)
        try:
            if any(ticket.instrument.symbol == leg.symbol for ticket in legs):
                raise Rejection(reject_reasons.BAD_FIELD, f"symbol {leg.symbol} is in two legs")
            legs.append(_checked(state, account, order))
        except Rejection as cause:
            message = f"leg {number}: {cause.message}"
            raise Rejection(cause.reason, message, cause.order_id) from None
    return legs


def _check_choices(side: int, order_type: int, tif: int, stp: int) -> None:
    if side == 0:
        raise Rejection(reject_reasons.MISSING_FIELD, "side is missing")
    check_choice("side", side, SELL)
    check_choice("type", order_type, POV)
    check_choice("tif", tif, AT_CLOSE)
    check_choice("stp", stp, ALLOW)


def _check_resting(ticket: Ticket) -> None:
    instrument, side, price, tif = ticket.instrument, ticket.side, ticket.price, ticket.tif
    if ticket.post_only:
        if tif not in (DAY, GTC, GTD):
            raise Rejection(
                reject_reasons.BAD_FIELD, "post_only goes only with tif day, gtc or gtd"
            )
        instrument.check_post_only(side, price)
    if tif not in (IOC, FOK):
        instrument.check_room(side, price, tif, ticket.open)


def _checked_expiry(expire_ns: int | None, tif: int, now_ns: int) -> int:
    if tif != GTD:
        if expire_ns is not None:
            raise Rejection(reject_reasons.BAD_FIELD, "expire_at belongs only to tif gtd")
        return 0
    if expire_ns is None:
        raise Rejection(reject_reasons.MISSING_FIELD, "expire_at is missing: tif gtd needs it")
    if expire_ns <= now_ns or expire_ns > _LATEST_NS:
        raise Rejection(reject_reasons.BAD_FIELD, "expire_at must be in the future, before 2255")
    return expire_ns


def _check_capacity(state: State, new_orders: int) -> None:
    most = state.max_open_orders
    if state.open_order_count + new_orders > most:
        message = f"the shard has reached its limit of {most} open orders"
        raise Rejection(reject_reasons.TOO_MANY_ORDERS, message)


def _admit(state: State, ticket: Ticket) -> None:
    state.keep_account(ticket.account)
    ticket.order_id = state.next_order_id()
    state.claim_id(ticket)
    state.add_open(ticket)


def _manage(state: State, ticket: Ticket, plan: Plan) -> None:
    instrument, given, order_id = ticket.instrument, plan.instructions, ticket.order_id
    instrument.watch.orders[order_id] = ticket
    ticket.display_qty, ticket.hidden = given.display_qty or 0, plan.is_hidden
    if given.group is not None:
        plan.group = state.remember_group(ticket, given.group)
        plan.group.members.append(order_id)
    if given.take_profit is not None or given.stop_loss is not None:
        plan.bracket = plan.new_bracket(order_id)
    state.reporter.accepted(ticket)

    if plan.order_type <= MARKET:
        place(ticket)
    elif plan.order_type == PEG:
        peg = plan.peg = plan.new_peg(ticket.side, ticket.price)
        ticket.price, ticket.pegged = NO_PRICE, True
        instrument.watch.pegs_like(plan)[order_id] = ticket
        pegs.start(state, ticket, plan, peg)
    elif plan.order_type >= TWAP:
        algo = plan.algo = plan.new_algo(instrument.lot, state.reporter.time_ns)
        instrument.watch.algo_count += 1
        algos.start(state, ticket, plan, algo)
    else:
        hold(state, ticket, plan.new_stop(order_id, ticket.side))
