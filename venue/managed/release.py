"""The OMS's two ways to put an order to work: into the book, or among the held stops."""

from quorumex.engine.order import FOK, IOC, NO_PRICE
from quorumex.oms.stops import Stop
from quorumex.venue.managed import contingency
from quorumex.venue.managed.trigger_index import LAST
from quorumex.venue.risk import credit
from quorumex.venue.schema import cancel_reasons
from quorumex.venue.state.order import Ticket
from quorumex.venue.state.shard_state import State


def place(ticket: Ticket) -> None:
    """The band, the book and the credit may have changed since the order was checked."""
    instrument, price, tif = ticket.instrument, ticket.price, ticket.tif
    if price != NO_PRICE and not instrument.is_in_band(price):
        instrument.book.cancel(ticket, cancel_reasons.OUTSIDE_BAND)
    elif not credit.may_release(ticket, ticket.open):
        instrument.book.cancel(ticket, cancel_reasons.CREDIT_LIMIT)
    elif tif in (IOC, FOK) or instrument.has_room(ticket.side, price, tif, ticket.open):
        credit.entering(ticket)
        instrument.book.enter(ticket, ticket.worst_price())
    else:
        instrument.book.cancel(ticket, cancel_reasons.LEVEL_FULL)


def hold(state: State, ticket: Ticket, stop: Stop) -> None:
    """One that watches trades sees the last of them now; the others, the next quote sampled."""
    instrument = ticket.instrument
    instrument.watch.add_stop(ticket.managed(), stop)
    ticket.changed()
    instrument.watch.tick(LAST, instrument.book.last_price, instrument.last_trade_event)
    contingency.fired(state, instrument)
