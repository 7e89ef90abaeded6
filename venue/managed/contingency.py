"""What cannot wait for an order to finish: the end of its group's or its bracket's other orders.

These run in the middle of a sweep, so they cancel and shrink orders but never enter one. What does
enter orders is only queued here, for reactions.py. `Sweep` must foresee all that is done here.
"""

from heapq import heappop
from typing import cast, final

from quorumex.engine.listener import Rehearsal
from quorumex.engine.order import NO_PRICE, OPEN, Order
from quorumex.oms.groups import ENTRY, STOP_LOSS, TAKE_PROFIT, Bracket, Group
from quorumex.venue.managed.managed_order import Plan
from quorumex.venue.schema import cancel_reasons
from quorumex.venue.schema.commands import ON_LAST
from quorumex.venue.schema.events import ExitSized
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import Ticket
from quorumex.venue.state.shard_state import State


def decide_group(ticket: Ticket, plan: Plan) -> bool:
    """Cancel the rest of the order's group. Returns whether there was any."""
    if plan.group is None or plan.group.is_decided:
        return False
    losers = plan.group.decide(ticket.order_id)
    _cancel(ticket.instrument, losers, cancel_reasons.GROUP)
    return bool(losers)


def filled(state: State, ticket: Ticket, plan: Plan, qty: int) -> None:
    decide_group(ticket, plan)
    bracket, watch = plan.bracket, ticket.instrument.watch
    if bracket is None:
        return
    bracket.filled(plan.part, qty)
    if plan.part == ENTRY:
        watch.uncovered[ticket.order_id] = ticket
    elif plan.part == TAKE_PROFIT and bracket.order_ids[STOP_LOSS]:
        stop_loss = watch.orders[bracket.order_ids[STOP_LOSS]]
        if stop_loss.open > qty:
            resize_exit(state, stop_loss, bracket, stop_loss.open - qty)
        else:
            ticket.instrument.book.cancel(stop_loss, cancel_reasons.BRACKET)


def end_bracket(ticket: Ticket, bracket: Bracket) -> None:
    _cancel(ticket.instrument, bracket.end(ticket.part()), cancel_reasons.BRACKET)


def fired(state: State, instrument: Instrument) -> None:
    """Of the stops that fired on one price, the first entered wins its group."""
    watch = instrument.watch
    while watch.tied:
        ticket = watch.orders.get(heappop(watch.tied))
        if ticket is not None and ticket.status == OPEN:
            plan = ticket.managed()
            decide_group(ticket, plan)
            if plan.bracket is not None and plan.part == STOP_LOSS:
                end_bracket(ticket, plan.bracket)
                if ticket.open != plan.bracket.exposure:  # The same sweep has filled the entry.
                    resize_exit(state, ticket, plan.bracket, plan.bracket.exposure)
        state.reporter.worked()


def resize_exit(state: State, ticket: Ticket, bracket: Bracket, qty: int) -> None:
    """It must be in no queue."""
    ticket.open, part = qty, ticket.part()
    ticket.changed()
    price = bracket.take_profit if part == TAKE_PROFIT else bracket.stop_loss
    entry_id = bracket.order_ids[ENTRY]
    state.reporter.report(ExitSized(*ticket.names(), part, entry_id, ticket.side, qty, price))


def _cancel(instrument: Instrument, order_ids: list[int], reason: str) -> None:
    for order_id in order_ids:
        ticket = instrument.watch.orders.get(order_id)
        if ticket is not None and ticket.status == OPEN:
            instrument.book.cancel(ticket, reason)


@final
class Sweep(Rehearsal):
    """A sweep's prices go one way only, so the first and the last tell which stops it fires."""

    def __init__(self, incoming: Ticket) -> None:
        self._incoming = incoming
        self._orders = incoming.instrument.watch.orders
        self._first = self._last = NO_PRICE
        self._winners: dict[Group, Ticket] = {}

    def would_trade(self, resting: Order) -> None:
        self._first, self._last = self._first or resting.price, resting.price
        for ticket in (self._incoming, cast(Ticket, resting)):
            if ticket.plan is not None and ticket.plan.group is not None:
                self._winners.setdefault(ticket.plan.group, ticket)

    def is_gone(self, resting: Order) -> bool:
        plan = cast(Ticket, resting).plan
        if plan is None or self._first == NO_PRICE:
            return False
        if plan.bracket is not None and self._fires(plan.bracket.order_ids[STOP_LOSS]):
            return True
        if plan.group is None:
            return False
        winner = self._winners.get(plan.group)
        if winner is not None:
            return winner is not resting
        return any(self._fires(member) for member in plan.group.members)

    def _fires(self, order_id: int) -> bool:
        ticket = self._orders.get(order_id)
        if ticket is None:
            return False
        self._incoming.instrument.book.listener.worked()
        plan = ticket.managed()
        if plan.stop is None or plan.trigger != ON_LAST:
            return False
        return plan.stop.would_fire(self._first, self._last)
