"""Finds the duplicates that a client caused by retrying unsafely.

The client was never told that a command had applied, and sent an equivalent one in a form that the
exchange could not recognise as a retry.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from quorumex.chaos.harness.recording_proxy import OrdersRead, RecordedMessage
from quorumex.chaos.kit.recorded_commands import OrderKey, RecordedCommand, body, order_key
from quorumex.engine.price import parse_price
from quorumex.v1.commands_pb2 import Command
from quorumex.v1.events_pb2 import Event


@dataclass
class _OrderOutcome:
    """What the log shows of one order. Positions are event sequence numbers."""

    accepted_at: int
    has_traded: bool = False
    cancelled_at: int | None = None
    was_cancelled_by_id: bool = False

    def was_cancelled_unfilled(self, before: int) -> bool:
        """Whether the order never traded, and was cancelled by id or before event `before`."""
        is_gone = self.was_cancelled_by_id or (self.cancelled_at or before) < before
        return is_gone and not self.has_traded


def unsafe_retries(
    calls: list[RecordedCommand], recording: Sequence[RecordedMessage], log: Sequence[Event]
) -> Iterator[str]:
    """Yield a message for each command that applied unanswered, and then again as a repeat.

    A client is excused if it read the order in between. For a new order, it is also excused if it
    retried with the same id, or if the first order was cancelled unfilled.
    """
    outcomes = _order_outcomes(log)
    for first in calls:
        effect = _effect(first.command)
        if first.was_answered or effect is None or not _has_applied(first, outcomes):
            continue
        repeats = [c for c in calls if c.sent_at > first.ended_at and _effect(c.command) == effect]
        if not repeats or not _has_applied(again := repeats[0], outcomes):
            continue
        order, key = _order_of(first.command), "request_id"
        reads = (
            each
            for each in recording[first.sent_at : again.sent_at]
            if isinstance(each, OrdersRead)
        )
        if any(order in read.orders for read in reads):
            continue
        if not first.command.HasField("reduce_order"):
            is_retried, key = any(_order_of(each.command) == order for each in repeats), "id"
            if is_retried or outcomes[order].was_cancelled_unfilled(
                outcomes[_order_of(again.command)].accepted_at
            ):
                continue
        yield (
            f"doubled: {first} was applied but its reply was lost, and the client sent it again. "
            f"A retry must have the same {key}."
        )


def _has_applied(call: RecordedCommand, outcomes: dict[OrderKey, _OrderOutcome]) -> bool:
    if call.result is not None:
        return not call.result.reason and _order_of(call.command) in outcomes
    return not call.command.HasField("reduce_order") and _order_of(call.command) in outcomes


def _effect(command: Command) -> object | None:
    """Return what a command does to a position, ignoring its id. None if a repeat is harmless."""
    fields = body(command)
    if command.HasField("submit_order"):
        return fields.account, _terms(fields)
    if command.HasField("submit_multi_leg") and fields.legs:
        return fields.account, list(map(_terms, fields.legs))
    return (order_key(fields), fields.qty) if command.HasField("reduce_order") else None


def _terms(order: Any) -> object:
    return order.symbol, order.side, order.qty, parse_price(order.price)


def _order_of(command: Command) -> OrderKey:
    """Return the key of the order that a command is about.

    For a multi-leg, that of its first leg.
    """
    account, symbol, order_id = order_key(body(command))
    return account, next((leg.symbol for leg in command.submit_multi_leg.legs), symbol), order_id


def _order_outcomes(log: Sequence[Event]) -> dict[OrderKey, _OrderOutcome]:
    outcomes: dict[OrderKey, _OrderOutcome] = {}
    for event in log:
        if event.HasField("accepted"):
            outcomes[order_key(event.accepted)] = _OrderOutcome(event.sequence)
        elif event.HasField("cancelled") and (outcome := outcomes.get(order_key(event.cancelled))):
            outcome.cancelled_at = event.sequence
            outcome.was_cancelled_by_id = event.cancelled.reason == "requested"
        elif event.HasField("trade"):
            for fill in (event.trade.buy, event.trade.sell):
                if outcome := outcomes.get(
                    (fill.account, event.trade.symbol, fill.client_order_id)
                ):
                    outcome.has_traded = True
    return outcomes
