"""Runs TWAP, VWAP and POV orders. A slice is the parent itself, taking at most so much, once.

A POV whose slice trades nothing would do the same at every interval until something happens in its
symbol. So it sleeps until then, with no timer, and an idle one costs nothing.
"""

from quorumex.engine.listener import UNFILLED
from quorumex.oms.algos import Algo
from quorumex.venue.managed.managed_order import Plan
from quorumex.venue.risk import credit
from quorumex.venue.schema.cancel_reasons import CREDIT_LIMIT
from quorumex.venue.schema.commands import POV
from quorumex.venue.schema.events import Sliced
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import Ticket
from quorumex.venue.state.shard_state import State
from quorumex.venue.state.timers import SLICE


def start(state: State, ticket: Ticket, plan: Plan, algo: Algo) -> None:
    algo.volume_mark = ticket.instrument.volume
    if plan.order_type == POV:
        arm(state, ticket, plan, algo.due_ns(0))
    else:
        send_slice(state, ticket)


def send_slice(state: State, ticket: Ticket) -> bool:
    """Returns whether it changed the book."""
    instrument, plan, filled_before = ticket.instrument, ticket.managed(), ticket.filled
    algo, plan.due_ns = plan.algo, 0
    if algo is None:
        raise AssertionError("only a running algo has a timer")
    qty = algo.next_slice(ticket.open, instrument.volume)
    if qty and instrument.book.is_trading and not credit.may_release(ticket, qty):
        instrument.book.cancel(ticket, CREDIT_LIMIT)
        return True
    if qty:
        plan.slices += 1
        state.reporter.report(Sliced(*ticket.names(), plan.slices, qty))
    quiet_until = state.reporter.next_event
    if qty and instrument.book.is_trading:
        instrument.book.take(ticket, ticket.worst_price(), qty)
    traded = ticket.filled - filled_before
    algo.sent(qty - traded, instrument.volume)

    if ticket.open == 0:
        pass
    elif algo.is_over():
        instrument.book.cancel(ticket, UNFILLED)
    elif traded or plan.order_type != POV:
        arm(state, ticket, plan, algo.due_ns(state.reporter.time_ns + 1))
    else:
        instrument.watch.sleepers[ticket.order_id] = ticket
    return state.reporter.next_event > quiet_until


def wake(state: State, instrument: Instrument) -> None:
    sleepers = instrument.watch.sleepers
    while sleepers:
        order_id, ticket = sleepers.popitem()
        plan = ticket.managed()
        if plan.algo is not None:
            earliest_ns = state.timers.earliest_ns(order_id, state.reporter.time_ns)
            arm(state, ticket, plan, plan.algo.due_ns(earliest_ns))
        state.reporter.worked()


def arm(state: State, ticket: Ticket, plan: Plan, due_ns: int) -> None:
    plan.due_ns = due_ns
    state.timers.add((due_ns, ticket.order_id, SLICE, ticket))


def stop(state: State, ticket: Ticket, plan: Plan) -> None:
    state.timers.remove((plan.due_ns, ticket.order_id, SLICE, ticket))
    plan.due_ns = 0
    ticket.instrument.watch.sleepers.pop(ticket.order_id, None)
