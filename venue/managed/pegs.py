"""Does what the pegs decide. All that move are withdrawn first, then put back in order of entry."""

from heapq import merge

from quorumex.engine.listener import UNFILLED
from quorumex.engine.order import FOK, IOC, NO_PRICE, OPEN
from quorumex.oms.pegs import CONVERT, NOTHING, WITHDRAW, Peg, Quote
from quorumex.venue.managed.managed_order import Plan
from quorumex.venue.managed.release import place
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import Ticket
from quorumex.venue.state.shard_state import State


def sample(instrument: Instrument) -> tuple[bool, bool]:
    """Bring the pegs' two quotes up to date, and say whether each has changed."""
    book, watch = instrument.book, instrument.watch
    bid, ask, is_open = book.bids.quote(), book.asks.quote(), book.is_trading
    inside_changed = not watch.inside.equals(bid, ask, is_open)
    if inside_changed:
        watch.inside = Quote(bid, ask, is_open)
    bid, ask = instrument.outside_bid, instrument.outside_ask
    outside_changed = not watch.outside.equals(bid, ask, is_open)
    if outside_changed:
        watch.outside = Quote(bid, ask, is_open)
    return inside_changed, outside_changed


def reprice(state: State, instrument: Instrument) -> bool:
    """Returns whether any peg was looked at. One that trades or converts may move the quote."""
    watch = instrument.watch
    inside_changed, outside_changed = sample(instrument)
    pegs = list(watch.inside_pegs.values()) if inside_changed else []
    if outside_changed:
        pegs = list(merge(pegs, watch.outside_pegs.values(), key=_entry))

    moving: list[Ticket] = []
    for ticket in pegs:
        plan = ticket.managed()
        if plan.peg is not None and not plan.paused and _decide(state, ticket, plan, plan.peg):
            moving.append(ticket)
        state.reporter.worked()
    for ticket in moving:
        if ticket.status == OPEN:
            _put_back(ticket)
    return bool(pegs)


def start(state: State, ticket: Ticket, plan: Plan, peg: Peg) -> None:
    """Price a peg that is in no queue, at the start of a command: it is new, changed or resumed."""
    sample(ticket.instrument)  # It is out of date only if there were no pegs.
    if _decide(state, ticket, plan, peg):
        _put_back(ticket)
        return
    state.reporter.repriced(ticket, WITHDRAW, _quote_for(ticket, plan), peg.hold_reason)
    if ticket.tif in (IOC, FOK):
        ticket.instrument.book.cancel(ticket, UNFILLED)


def _decide(state: State, ticket: Ticket, plan: Plan, peg: Peg) -> bool:
    """Returns whether the order is now to be put in the book."""
    instrument, quote = ticket.instrument, _quote_for(ticket, plan)
    action = peg.decide(quote, instrument.grid)
    if action == NOTHING:
        return False
    price = NO_PRICE if action == WITHDRAW else peg.price
    keeps_place = ticket.level is not None and price == ticket.price
    if not keeps_place:
        instrument.book.withdraw(ticket)
        ticket.price, ticket.hidden = price, plan.is_hidden or price % instrument.grid.tick != 0
    if action == CONVERT:
        plan.peg = None
        del instrument.watch.pegs_like(plan)[ticket.order_id]
        instrument.book.unpeg(ticket)
    ticket.changed()
    state.reporter.repriced(ticket, action, quote, peg.hold_reason)
    return action != WITHDRAW and not keeps_place


def _put_back(ticket: Ticket) -> None:
    peg = ticket.managed().peg
    if peg is not None:
        peg.placed()
    place(ticket)


def _quote_for(ticket: Ticket, plan: Plan) -> Quote:
    watch = ticket.instrument.watch
    return watch.outside if plan.is_external else watch.inside


def _entry(ticket: Ticket) -> int:
    return ticket.order_id
