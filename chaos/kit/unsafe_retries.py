"""Finds a client's own doubles: it was never told that a command had applied, and sent the like
again in a form that the exchange could not recognise.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from quorumex.chaos.harness.recording_proxy import Looked, Testimony
from quorumex.chaos.kit.recorded_commands import Names, RecordedCommand, body, names
from quorumex.engine.price import parse_price
from quorumex.v1.commands_pb2 import Command
from quorumex.v1.events_pb2 import Event


@dataclass
class _Fate:
    accepted_at: int
    has_traded: bool = False
    cancelled_at: int | None = None
    was_cancelled_by_id: bool = False

    def came_to_nothing(self, before: int) -> bool:
        is_gone = self.was_cancelled_by_id or (self.cancelled_at or before) < before
        return is_gone and not self.has_traded


def resends(
    calls: list[RecordedCommand], told: Sequence[Testimony], log: Sequence[Event]
) -> Iterator[str]:
    fates = _fates(log)
    for first in calls:
        gist = _gist(first.command)
        if first.was_told or gist is None or not _has_applied(first, fates):
            continue
        alike = [c for c in calls if c.sent_at > first.ended_at and _gist(c.command) == gist]
        if not alike or not _has_applied(again := alike[0], fates):
            continue
        order, key = _order_of(first.command), "request_id"
        looks = (each for each in told[first.sent_at : again.sent_at] if isinstance(each, Looked))
        if any(order in look.orders for look in looks):
            continue
        if not first.command.HasField("reduce_order"):
            is_retried, key = any(_order_of(each.command) == order for each in alike), "id"
            if is_retried or fates[order].came_to_nothing(
                fates[_order_of(again.command)].accepted_at
            ):
                continue
        yield (
            f"doubled: {first} was applied but its reply was lost, and the client sent it again. "
            f"A retry must have the same {key}."
        )


def _has_applied(call: RecordedCommand, fates: dict[Names, _Fate]) -> bool:
    if call.result is not None:
        return not call.result.reason and _order_of(call.command) in fates
    return not call.command.HasField("reduce_order") and _order_of(call.command) in fates


def _gist(command: Command) -> object | None:
    """What it does to a position, whatever it is called. None if a repeat does no harm."""
    fields = body(command)
    if command.HasField("submit_order"):
        return fields.account, _terms(fields)
    if command.HasField("submit_multi_leg") and fields.legs:
        return fields.account, list(map(_terms, fields.legs))
    return (names(fields), fields.qty) if command.HasField("reduce_order") else None


def _terms(order: Any) -> object:
    return order.symbol, order.side, order.qty, parse_price(order.price)


def _order_of(command: Command) -> Names:
    """For a multi-leg, its first leg."""
    account, symbol, order_id = names(body(command))
    return account, next((leg.symbol for leg in command.submit_multi_leg.legs), symbol), order_id


def _fates(log: Sequence[Event]) -> dict[Names, _Fate]:
    fates: dict[Names, _Fate] = {}
    for event in log:
        if event.HasField("accepted"):
            fates[names(event.accepted)] = _Fate(event.sequence)
        elif event.HasField("cancelled") and (fate := fates.get(names(event.cancelled))):
            fate.cancelled_at = event.sequence
            fate.was_cancelled_by_id = event.cancelled.reason == "requested"
        elif event.HasField("trade"):
            for fill in (event.trade.buy, event.trade.sell):
                if fate := fates.get((fill.account, event.trade.symbol, fill.client_order_id)):
                    fate.has_traded = True
    return fates
