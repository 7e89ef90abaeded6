"""Sets a managed order going again, from its row in a snapshot."""

from quorumex.engine.order import NO_PRICE
from quorumex.oms.stops import Stop
from quorumex.venue.managed import algos
from quorumex.venue.managed.managed_order import Plan
from quorumex.venue.schema.snapshot_rows import AlgoRow, PlanRow
from quorumex.venue.state.order import Ticket
from quorumex.venue.state.shard_state import State


def resume(state: State, ticket: Ticket, plan: Plan, row: PlanRow) -> None:
    """Call it in order of entry."""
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
