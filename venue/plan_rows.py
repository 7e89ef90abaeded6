"""A managed order's plan as part of its row in a snapshot, and back."""

from quorumex.engine.order import NO_PRICE
from quorumex.oms.groups import ENTRY
from quorumex.oms.stops import Stop
from quorumex.venue import algos
from quorumex.venue.plan import Plan
from quorumex.venue.rows import AlgoRow, BracketRow, PegRow, PlanRow, StopRow
from quorumex.venue.state import State
from quorumex.venue.ticket import Ticket


def row_of(plan: Plan) -> PlanRow:
    stop, peg, algo, bracket = plan.stop, plan.peg, plan.algo, plan.bracket
    is_decided = plan.group is not None and plan.group.is_decided
    entry_id = 0 if bracket is None or plan.part == ENTRY else bracket.order_ids[ENTRY]
    row = PlanRow(
        plan.order_type,
        plan.instructions,
        plan.part,
        entry_id,
        plan.is_hidden,
        plan.paused,
        plan.slices,
        is_decided,
    )
    if stop is not None:
        row.stop = StopRow(stop.stop_price(), stop.extreme(), plan.firing)
    if peg is not None:
        row.peg = PegRow(peg.limit, peg.state, peg.price)
    if algo is not None:
        clock, volume = (algo.start_ns, algo.paused_ns), (algo.volume_mark, algo.volume_seen)
        row.algo = AlgoRow(*clock, algo.turns, algo.carried, *volume, plan.due_ns)
    if bracket is not None and plan.part == ENTRY:
        progress = bracket.order_ids, bracket.exposure, bracket.is_live
        row.bracket = BracketRow(bracket.stop_loss, *progress)
    return row


def read(state: State, ticket: Ticket, row: PlanRow) -> None:
    """What every managed order has, retired or not."""
    plan = ticket.plan = Plan(row.order_type, row.instructions, row.is_hidden)
    plan.part, plan.paused, plan.slices = row.part, row.paused, row.slices
    ticket.display_qty, ticket.pegged = row.instructions.display_qty or 0, row.peg is not None
    if row.instructions.group is not None:
        plan.group = state.remember_group(ticket, row.instructions.group)
        plan.group.is_decided = row.is_group_decided


def resume(state: State, ticket: Ticket, plan: Plan, row: PlanRow) -> None:
    """Set a live order's cores going again. Call it in order of entry."""
    instrument, order_id = ticket.instrument, ticket.order_id
    watch = instrument.watch
    watch.orders[order_id] = ticket
    if plan.group is not None and not plan.group.is_decided:
        plan.group.members.append(order_id)
    if row.stop is not None:
        plan.firing, trail = row.stop.firing, plan.instructions.trail or 0
        stop_price = NO_PRICE if trail and plan.firing is None else row.stop.stop_price
        watch.add_stop(plan, Stop(order_id, ticket.side, stop_price, trail), row.stop.extreme)
    if row.peg is not None:
        peg = plan.peg = plan.new_peg(ticket.side, row.peg.limit)
        peg.state, peg.price = row.peg.state, row.peg.price
        watch.pegs_like(plan)[order_id] = ticket
    if row.algo is not None:
        _resume_algo(state, ticket, plan, row.algo)
    if row.bracket is not None:
        bracket = plan.bracket = plan.new_bracket(order_id)
        bracket.stop_loss, bracket.order_ids = row.bracket.stop_loss, row.bracket.order_ids
        bracket.exposure, bracket.is_live = row.bracket.exposure, row.bracket.is_live
    elif row.entry_id:
        plan.bracket = watch.orders[row.entry_id].managed().bracket


def _resume_algo(state: State, ticket: Ticket, plan: Plan, row: AlgoRow) -> None:
    algo = plan.algo = plan.new_algo(ticket.instrument.lot, row.start_ns)
    ticket.instrument.watch.algo_count += 1
    algo.paused_ns, algo.turns, algo.carried = row.paused_ns, row.turns, row.carried
    algo.volume_mark, algo.volume_seen = row.volume_mark, row.volume_seen
    if row.due_ns:
        algos.arm(state, ticket, plan, row.due_ns)
    elif not plan.paused:
        ticket.instrument.watch.sleepers[ticket.order_id] = ticket
