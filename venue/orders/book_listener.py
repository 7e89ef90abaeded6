"""Listens to a book: each fill and cancellation becomes an event, and finished orders are filed.

Books hold nothing but tickets.
"""

from typing import Final, cast, final

from quorumex.engine.listener import SELF_TRADE, UNFILLED, Listener, Rehearsal
from quorumex.engine.order import BUY, FILLED, Level, Order
from quorumex.oms.algos import VOLUME_MASK
from quorumex.oms.groups import ENTRY
from quorumex.venue.managed import algos, contingency
from quorumex.venue.managed.managed_order import Plan
from quorumex.venue.managed.trigger_index import LAST
from quorumex.venue.risk import credit
from quorumex.venue.schema import cancel_reasons
from quorumex.venue.schema.events import Sliced
from quorumex.venue.state.order import Ticket
from quorumex.venue.state.shard_state import State

# The rest of an entry could not trade. What it has filled stays covered.
_EXITS_OUTLAST: Final = (UNFILLED, SELF_TRADE, *cancel_reasons.NOT_PLACED)
_NOTHING_TO_FORESEE: Final = Rehearsal()


@final
class Clerk(Listener):
    def __init__(self, state: State) -> None:
        self._state = state
        self._reporter = state.reporter

    def traded(self, resting: Order, incoming: Order, qty: int) -> None:
        maker, taker = cast(Ticket, resting), cast(Ticket, incoming)
        price = maker.price
        if taker.side == BUY:
            self._record(taker, maker, price, qty, taker.side)
        else:
            self._record(maker, taker, price, qty, taker.side)
        self._filled(maker, qty)
        self._filled(taker, qty)
        instrument = maker.instrument
        if instrument.watch.orders:
            instrument.watch.tick(LAST, price, instrument.last_trade_event)
            contingency.fired(self._state, instrument)

    def crossed(self, buy: Order, sell: Order, price: int, qty: int) -> None:
        """An auction's trades are simultaneous, so stops hear of its price after all of them."""
        self._record(cast(Ticket, buy), cast(Ticket, sell), price, qty, 0)
        self._filled(cast(Ticket, buy), qty)
        self._filled(cast(Ticket, sell), qty)

    def cancelled(self, order: Order, qty: int, reason: str) -> None:
        ticket = cast(Ticket, order)
        self._reporter.cancelled(ticket, qty, reason)
        plan = ticket.plan
        if plan is not None:
            contingency.decide_group(ticket, plan)
            is_spared = reason == cancel_reasons.BRACKET or (
                plan.part == ENTRY and reason in _EXITS_OUTLAST
            )
            if plan.bracket is not None and not is_spared:
                contingency.end_bracket(ticket, plan.bracket)
        self._finish(ticket)

    def replenished(self, iceberg: Order) -> None:
        ticket = cast(Ticket, iceberg)
        plan = ticket.managed()
        plan.slices += 1
        self._reporter.report(Sliced(*ticket.names(), plan.slices, ticket.open - ticket.reserve))

    def displayed(self, order: Order, level: Level) -> None:
        ticket = cast(Ticket, order)
        self._reporter.tick(ticket.instrument, ticket.side, level.price, level.displayed_qty)

    def are_rivals(self, one: Order, other: Order) -> bool:
        ours, theirs = cast(Ticket, one).plan, cast(Ticket, other).plan
        if ours is None or theirs is None:
            return False
        return ours.group is not None and ours.group is theirs.group

    def rehearse(self, incoming: Order) -> Rehearsal:
        ticket = cast(Ticket, incoming)
        return contingency.Sweep(ticket) if ticket.instrument.watch.orders else _NOTHING_TO_FORESEE

    def worked(self) -> None:
        self._reporter.worked()

    def _record(self, buy: Ticket, sell: Ticket, price: int, qty: int, aggressor: int) -> None:
        instrument = buy.instrument
        instrument.last_trade_event = self._reporter.next_event
        instrument.volume = (instrument.volume + qty) & VOLUME_MASK
        self._reporter.traded(buy, sell, price, qty, aggressor)
        credit.filled(buy, qty, price)
        credit.filled(sell, -qty, price)

    def _filled(self, ticket: Ticket, qty: int) -> None:
        if ticket.plan is not None:
            contingency.filled(self._state, ticket, ticket.plan, qty)
        if ticket.status == FILLED:
            self._finish(ticket)

    def _finish(self, ticket: Ticket) -> None:
        self._state.remove_open(ticket)
        if ticket.plan is None:
            self._state.retire(ticket)
        else:
            self._finish_managed(ticket, ticket.plan)

    def _finish_managed(self, ticket: Ticket, plan: Plan) -> None:
        watch, bracket = ticket.instrument.watch, plan.bracket
        watch.drop_stop(plan)
        if plan.peg is not None:
            ticket.price, plan.peg = plan.peg.limit, None
            del watch.pegs_like(plan)[ticket.order_id]
        if plan.algo is not None:
            algos.stop(self._state, ticket, plan)
            plan.algo = None
            watch.algo_count -= 1
        ticket.pegged = plan.paused = False

        entry: Ticket | None = ticket
        if bracket is not None:
            if plan.part != ENTRY:
                bracket.order_ids[plan.part] = 0
                del watch.orders[ticket.order_id]
            entry = watch.orders.get(bracket.order_ids[ENTRY]) if bracket.is_done() else None
        # An entry that is cancelling its exits is still listed, and will come here itself.
        if entry is not None and not entry.is_listed() and entry.order_id in watch.orders:
            del watch.orders[entry.order_id]
            watch.uncovered.pop(entry.order_id, None)
            entry.managed().bracket = None
            self._state.retire(entry)
