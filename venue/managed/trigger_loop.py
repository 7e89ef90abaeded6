"""What the OMS does once an order has finished, until nothing more fires.

Each round does the first of these that there is to do: place a bracket's exits; show the quotes to
the stops and the pegs; release one stop. That ends, because:

- a stop is released once, and a peg converts once;
- pegs are no part of the quote, so they move again only after another order has traded or ended;
- every fill ends an order, or one of an iceberg's capped number of slices;
- only a fill of an entry makes an exit grow, and a take-profit is beyond its entry's price. So a
  take-profit can fill only entries whose own take-profits are further out still.
"""

from quorumex.engine.order import BUY, DAY, GTC, GTD, NO_PRICE, SELL
from quorumex.oms.groups import STOP_LOSS, TAKE_PROFIT, Bracket
from quorumex.oms.stops import Stop
from quorumex.venue.managed import algos, contingency, pegs
from quorumex.venue.managed.managed_order import Plan
from quorumex.venue.managed.release import hold, place
from quorumex.venue.managed.trigger_index import ASK, BID, OUTSIDE_ASK, OUTSIDE_BID
from quorumex.venue.schema.commands import LIMIT, STOP, Instructions
from quorumex.venue.schema.events import Triggered
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import Ticket
from quorumex.venue.state.shard_state import State


def react(state: State, instrument: Instrument, *, wakes_sleepers: bool = True) -> None:
    """Call it after anything that may have changed the instrument."""
    watch = instrument.watch
    while watch.orders:
        if watch.uncovered:
            place_exits(state, instrument)
        if instrument.book.is_trading and _show_quotes_to_stops(state, instrument):
            continue
        if (watch.inside_pegs or watch.outside_pegs) and pegs.reprice(state, instrument):
            continue
        if not (watch.fired_count and instrument.book.is_trading):
            break
        _release(state, watch.next_fired())
    if wakes_sleepers and watch.sleepers:
        algos.wake(state, instrument)


def place_exits(state: State, instrument: Instrument) -> None:
    """In the order in which their entries filled."""
    watch = instrument.watch
    while watch.uncovered:
        for entry in list(watch.uncovered.values()):
            bracket = entry.managed().bracket
            if watch.uncovered.pop(entry.order_id, None) is not None and bracket is not None:
                _cover(state, entry, bracket, TAKE_PROFIT, bracket.take_profit)
                _cover(state, entry, bracket, STOP_LOSS, bracket.stop_loss)
            state.reporter.worked()


def _cover(state: State, entry: Ticket, bracket: Bracket, part: int, price: int) -> None:
    if price == NO_PRICE or not bracket.is_live or bracket.exposure == 0:
        return
    instrument = entry.instrument
    ticket = instrument.watch.orders.get(bracket.order_ids[part])
    if ticket is None:
        ticket = _new_exit(state, entry, bracket, part)
    instrument.book.withdraw(ticket)
    contingency.resize_exit(state, ticket, bracket, bracket.exposure)
    if part == TAKE_PROFIT:
        ticket.price = price
        place(ticket)
    elif ticket.managed().stop is None:
        hold(state, ticket, Stop(ticket.order_id, ticket.side, price, 0))


def _new_exit(state: State, entry: Ticket, bracket: Bracket, part: int) -> Ticket:
    side = SELL if entry.side == BUY else BUY
    ticket = Ticket(entry.account, entry.instrument, entry.client_id, side)
    ticket.order_id = bracket.order_ids[part] = state.next_order_id()
    ticket.tif = entry.tif if entry.tif in (GTC, GTD) else DAY
    ticket.stp, ticket.expire_ns = entry.stp, entry.expire_ns
    if part == TAKE_PROFIT:
        plan = Plan(LIMIT, Instructions(), False)
    else:
        given = entry.managed().instructions
        plan = Plan(STOP, Instructions(trigger=given.trigger, reference=given.reference), False)
    ticket.plan, plan.bracket, plan.part = plan, bracket, part
    state.add_open(ticket)
    entry.instrument.watch.orders[ticket.order_id] = ticket
    return ticket


def _show_quotes_to_stops(state: State, instrument: Instrument) -> bool:
    """Returns whether that may have changed the book."""
    watch = instrument.watch
    watch.tick(BID, instrument.book.bids.quote(), 0)
    watch.tick(ASK, instrument.book.asks.quote(), 0)
    watch.tick(OUTSIDE_BID, instrument.outside_bid, 0)
    watch.tick(OUTSIDE_ASK, instrument.outside_ask, 0)
    if not watch.tied:
        return False
    contingency.fired(state, instrument)
    return True


def _release(state: State, ticket: Ticket) -> None:
    plan, stop_price = ticket.managed(), ticket.stop_price()
    firing, offset = plan.firing, plan.instructions.limit_offset
    if firing is None:
        raise AssertionError("only a stop that has fired is released")
    ticket.instrument.watch.drop_stop(plan)
    if offset is not None:
        ticket.price = _limit_beyond(ticket, stop_price, offset)
    ticket.changed()
    cause = plan.trigger, stop_price, firing.price, firing.trade_event
    state.reporter.report(Triggered(*ticket.names(), plan.part, *cause, ticket.open, ticket.price))
    if not plan.paused:
        place(ticket)


def _limit_beyond(ticket: Ticket, stop_price: int, offset: int) -> int:
    """Brought in to a whole tick, and to the band."""
    grid = ticket.instrument.grid
    if ticket.side == BUY:
        return min(grid.highest, (stop_price + offset) // grid.tick * grid.tick)
    return max(grid.lowest, -((offset - stop_price) // grid.tick) * grid.tick)
