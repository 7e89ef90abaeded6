"""From the API's commands to the venue's.

Nothing is judged here, so that every command is rejected or carried out in its turn, by the venue.
Values are only cut to a size that can be logged, in a way that leaves a bad one bad.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Final

from quorumex.engine.price import parse_price
from quorumex.gateway.codec import schedule
from quorumex.v1 import commands_pb2 as api
from quorumex.v1 import types_pb2
from quorumex.venue.schema import commands
from quorumex.venue.schema.commands import (
    MAX_LEGS,
    MAX_PROFILE_WEIGHTS,
    MAX_TEXT_LENGTH,
    Command,
    CommandBatch,
)

_parse_price: Final = lru_cache(maxsize=1 << 14)(parse_price)


def translate(batch: Iterable[api.Command]) -> list[Command]:
    return [command_of(command) for command in batch]


def encode_batch(shard: int, batch: Iterable[api.Command]) -> bytes:
    """For a venue that has no gateway in front of it, and so no tenants."""
    return commands.encode(CommandBatch(shard, 0, "", translate(batch)))


def clip(text: str) -> str:
    """Text past the limit stays just past it."""
    return text if len(text) <= MAX_TEXT_LENGTH else text[: MAX_TEXT_LENGTH + 1]


def command_of(command: api.Command) -> Command:
    kind = command.WhichOneof("kind")
    if kind == "submit_order":
        return _new_order(command.submit_order)
    if kind == "cancel_order":
        cancel = command.cancel_order
        return commands.Cancel(
            clip(cancel.account),
            clip(cancel.symbol),
            clip(cancel.client_order_id),
            clip(cancel.request_id),
        )
    if kind == "amend_order" or kind == "replace_order":
        change = command.amend_order if kind == "amend_order" else command.replace_order
        return (commands.Amend if kind == "amend_order" else commands.Replace)(
            clip(change.account),
            clip(change.symbol),
            clip(change.client_order_id),
            change.qty if change.HasField("qty") else None,
            price_of(change.price),
            clip(change.request_id),
            price_of(change.stop_price),
        )
    if kind == "reduce_order":
        reduce = command.reduce_order
        return commands.Reduce(
            clip(reduce.account),
            clip(reduce.symbol),
            clip(reduce.client_order_id),
            reduce.qty,
            clip(reduce.request_id),
        )
    if kind == "mass_cancel":
        mass = command.mass_cancel
        return commands.MassCancel(
            clip(mass.account), clip(mass.symbol), mass.side, clip(mass.request_id)
        )
    if kind == "pause_order" or kind == "resume_order":
        named = command.pause_order if kind == "pause_order" else command.resume_order
        return (commands.Pause if kind == "pause_order" else commands.Resume)(
            clip(named.account),
            clip(named.symbol),
            clip(named.client_order_id),
            clip(named.request_id),
        )
    if kind == "submit_multi_leg":
        multi = command.submit_multi_leg
        legs = [
            commands.Leg(clip(leg.symbol), leg.side, leg.qty, price_of(leg.price))
            for leg in multi.legs[: MAX_LEGS + 1]
        ]
        return commands.MultiLeg(clip(multi.account), clip(multi.client_order_id), legs, multi.stp)
    if kind == "cancel_on_disconnect":
        authorizer = command.cancel_on_disconnect
        timeout_ms = authorizer.timeout_ms if authorizer.HasField("timeout_ms") else None
        return commands.CancelOnDisconnect(clip(authorizer.account), timeout_ms)
    return _admin_command(command)


def _new_order(order: api.SubmitOrderRequest) -> Command:
    expire_ns: int | None = None
    if order.HasField("expire_at"):
        expire_ns = order.expire_at.seconds * 1_000_000_000 + order.expire_at.nanos
        expire_ns = max(0, min(expire_ns, (1 << 63) - 1))
    return commands.NewOrder(
        clip(order.account),
        clip(order.symbol),
        clip(order.client_order_id),
        order.side,
        order.qty,
        price_of(order.price),
        order.type,
        order.tif,
        order.stp,
        order.post_only,
        order.hidden,
        expire_ns,
        _instructions(order.instructions) if order.HasField("instructions") else None,
    )


def _instructions(given: types_pb2.Instructions) -> commands.Instructions | None:
    fields: dict[str, Any] = {}
    for field, value in given.ListFields():
        if field.name == "group":
            fields["group"] = clip(value)
        elif field.name == "profile":
            weights = value[: MAX_PROFILE_WEIGHTS + 1]
            fields["profile"] = [_parse_price(clip(weight)) for weight in weights]
        else:
            fields[field.name] = price_of(value) if isinstance(value, str) else value
    return commands.Instructions(**fields) if fields else None


def _admin_command(command: api.Command) -> Command:
    if command.HasField("add_instrument"):
        listing = command.add_instrument
        return commands.AddInstrument(
            clip(listing.symbol),
            price_of(listing.tick),
            listing.lot if listing.HasField("lot") else None,
            listing.max_qty if listing.HasField("max_qty") else None,
            price_of(listing.band_percent),
            price_of(listing.reference_price),
            listing.midpoint_grid,
        )
    if command.HasField("set_quote"):
        quote = command.set_quote
        return commands.SetQuote(clip(quote.symbol), price_of(quote.bid), price_of(quote.ask))
    if command.HasField("set_schedule"):
        symbol, hours = clip(command.set_schedule.symbol), command.set_schedule.schedule
        if not command.set_schedule.HasField("schedule"):
            return commands.SetSchedule(symbol)
        return commands.SetSchedule(
            symbol, schedule.logged(hours), schedule.offsets(hours.time_zone)
        )
    if command.HasField("set_market_state"):
        market = command.set_market_state
        return commands.SetMarketState(clip(market.symbol), market.state)
    if command.HasField("set_account"):
        account = command.set_account
        enabled = account.enabled if account.HasField("enabled") else None
        return commands.SetAccount(clip(account.account), enabled, clip(account.credit_limit))
    if command.HasField("set_limits"):
        given = {field.name: value for field, value in command.set_limits.ListFields()}
        return commands.SetLimits(**given)
    return commands.Unknown()


def price_of(text: str) -> int | None:
    return _parse_price(clip(text)) if text else None
