"""One order as an `OrderRow`, and back. Neither direction touches the rest of the state."""

from typing import Final

from quorumex.oms.groups import ENTRY
from quorumex.venue.managed.managed_order import Plan
from quorumex.venue.schema.commands import encode
from quorumex.venue.schema.msgpack_writer import Packer
from quorumex.venue.schema.snapshot_rows import (
    AlgoRow,
    BracketRow,
    OrderRow,
    PegRow,
    PlanRow,
    StopRow,
)
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import Account, Ticket

_TAG: Final = 4
_FIELDS: Final = 21


def write(out: Packer, ticket: Ticket) -> None:
    out.begin(_FIELDS)
    out.number(_TAG)
    out.fields(ticket.account.encoded_names)
    out.fields(ticket.instrument.encoded_symbol)
    out.text(ticket.client_id)
    out.number(ticket.order_id)
    out.number(ticket.side)
    out.number(ticket.price)
    out.number(ticket.open)
    out.number(ticket.filled)
    out.number(ticket.status)
    out.number(ticket.tif)
    out.number(ticket.stp)
    out.number(ticket.expire_ns)
    out.number(ticket.last_day)
    out.flag(ticket.hidden)
    out.flag(ticket.post_only)
    out.number(ticket.reserve)
    out.number(ticket.turn)
    out.number(ticket.least_value)
    out.optional(None if ticket.plan is None else encode(_plan_row(ticket.plan)))


def read(account: Account, instrument: Instrument, row: OrderRow) -> Ticket:
    """It is in no queue or group, and its plan has no cores."""
    ticket = Ticket(account, instrument, row.client_id, row.side)
    ticket.order_id, ticket.reserve, ticket.turn = row.order_id, row.reserve, row.turn
    ticket.price, ticket.open, ticket.filled = row.price, row.open, row.filled
    ticket.status, ticket.tif, ticket.stp = row.status, row.tif, row.stp
    ticket.expire_ns, ticket.last_day = row.expire_ns, row.last_day
    ticket.hidden, ticket.post_only = row.hidden, row.post_only
    ticket.least_value = row.least_value
    stored = row.plan
    if stored is not None:
        plan = ticket.plan = Plan(stored.order_type, stored.instructions, stored.is_hidden)
        plan.part, plan.paused, plan.slices = stored.part, stored.paused, stored.slices
        ticket.display_qty = stored.instructions.display_qty or 0
        ticket.pegged = stored.peg is not None
    return ticket


def _plan_row(plan: Plan) -> PlanRow:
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
