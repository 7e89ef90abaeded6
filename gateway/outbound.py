"""From the venue's results, events and views to the API's.

The venue numbers its enumerations as the API does, so they pass through as they are. Every event
on its way to a client passes a `Sight` here.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Final, final

from quorumex.cluster.answers import Applied
from quorumex.cluster.events import EventChunk
from quorumex.engine.order import NO_PRICE
from quorumex.engine.price import format_price
from quorumex.gateway import calendar
from quorumex.gateway.caller import TRADER, VIEWER, Caller
from quorumex.v1 import events_pb2, exchange_pb2, types_pb2
from quorumex.venue import events
from quorumex.venue.commands import DECIMAL_FIELDS, Instructions, Schedule, decode_results
from quorumex.venue.views import BookView, OrderView

_format_price: Final = lru_cache(maxsize=1 << 14)(format_price)

# Rarer records are copied field by field. These say where to.
_EVENT_KINDS: Final[dict[type, str]] = {
    events.MarketStateChanged: "market_state_changed",
    events.AccountChanged: "account_changed",
    events.Triggered: "triggered",
    events.Repriced: "repriced",
    events.Sliced: "sliced",
    events.ExitSized: "exit_sized",
    events.Paused: "paused",
    events.Resumed: "resumed",
    events.QuoteChanged: "quote_changed",
    events.Uncrossed: "uncrossed",
    events.ScheduleChanged: "schedule_changed",
    events.SymbolMoved: "symbol_moved",
    events.OperatorActed: "operator_acted",
}
_API_NAMES: Final = {
    "client_id": "client_order_id",
    "open": "open_qty",
    "filled": "filled_qty",
    "order_type": "type",
}
_NOT_COPIED: Final = ("tenant", "expire_ns")
_PUBLIC: Final = (
    events.InstrumentAdded,
    events.MarketStateChanged,
    events.QuoteChanged,
    events.ScheduleChanged,
    events.SymbolMoved,
    events.Uncrossed,
)


@final
class Sight:
    """Whose events somebody may see. Without a tenant, everybody's."""

    def __init__(self, tenant: str | None, accounts: frozenset[str] | None) -> None:
        self._tenant = tenant
        self._accounts = accounts

    def has(self, party: Any) -> bool:
        if self._tenant is None:
            return True
        accounts = self._accounts
        return party.tenant == self._tenant and (accounts is None or party.account in accounts)

    def shows(self, event: events.Event) -> bool:
        if self._tenant is None:
            return True
        if isinstance(event, events.Trade):
            return self.has(event.buy) or self.has(event.sell)
        if isinstance(event, (events.AboutOrder, events.AccountChanged)):
            return self.has(event)
        return isinstance(event, _PUBLIC)


EVERYTHING: Final = Sight(None, None)


def sight_of(caller: Caller) -> Sight:
    if caller.is_operator:
        return EVERYTHING
    has_accounts = TRADER in caller.roles or VIEWER in caller.roles
    return Sight(caller.tenant, caller.accounts if has_accounts else frozenset())


def trade_response(
    shard: int,
    batch: int,
    applied: Applied,
    sights: list[Sight] | None = None,
    reasons: list[str] | None = None,
) -> exchange_pb2.TradeResponse:
    """`sights` has one for each result, or one for all. Rejections are added to `reasons`."""
    response = exchange_pb2.TradeResponse(batch=batch)
    add_result: Any = response.results.add
    caused = _decode(applied.chunks)
    first_event = sequence = applied.first_event
    sights = sights or [EVERYTHING]
    for place, result in enumerate(decode_results(applied.reply)):
        count = result.event_count
        out = add_result(
            order_id=result.order_id,
            status=result.status,
            filled_qty=result.filled,
            open_qty=result.open,
            first_event=sequence,
            event_count=count,
        )
        if result.reason:
            out.reason, out.message = result.reason, result.message
            if reasons is not None:
                reasons.append(result.reason)
        if caused:
            sight = sights[place if len(sights) > 1 else 0]
            for number in range(sequence, sequence + count):
                event, chunk = caused[number - first_event]
                if sight.shows(event):
                    _fill_event(out.events.add(), event, shard, chunk, number, sight)
        sequence += count
    return response


def events_of(
    shard: int, chunk: EventChunk, first: int, end: int, sight: Sight = EVERYTHING
) -> list[events_pb2.Event]:
    """Those of the chunk's events whose sequence numbers are from `first` up to `end`."""
    return [
        event(shard, chunk, number, stored, sight)
        for number, stored in enumerate(events.decode_events(chunk.payload), chunk.first)
        if first <= number < end and sight.shows(stored)
    ]


def event(
    shard: int, chunk: EventChunk, sequence: int, stored: events.Event, sight: Sight = EVERYTHING
) -> events_pb2.Event:
    out = events_pb2.Event()
    _fill_event(out, stored, shard, chunk, sequence, sight)
    return out


def order(view: OrderView) -> types_pb2.Order:
    out = types_pb2.Order()
    _copy(view, out)
    if view.expire_ns:
        out.expire_at.FromNanoseconds(view.expire_ns)
    return out


def book(view: BookView) -> exchange_pb2.GetBookResponse:
    out = exchange_pb2.GetBookResponse(
        state=types_pb2.MarketState.ValueType(view.state),
        last_price=_price(view.last_price),
        indicative_price=_price(view.indicative_price),
        feed_sequence=view.feed_sequence,
    )
    for levels, side in ((view.bids, out.bids), (view.asks, out.asks)):
        for price, qty in levels:
            side.add(price=_price(price), qty=qty)
    return out


def instrument(terms: events.Terms, state: int) -> types_pb2.Instrument:
    out = types_pb2.Instrument(state=types_pb2.MarketState.ValueType(state))
    _copy(terms, out)
    return out


def limits(caps: events.Limits) -> types_pb2.Limits:
    return types_pb2.Limits(**{name: getattr(caps, name) for name in caps.__struct_fields__})


def _price(price: int) -> str:
    return "" if price == NO_PRICE else _format_price(price)


def _decode(chunks: Iterable[EventChunk]) -> list[tuple[events.Event, EventChunk]]:
    return [(event, chunk) for chunk in chunks for event in events.decode_events(chunk.payload)]


def _fill_event(
    out: Any, event: Any, shard: int, chunk: EventChunk, sequence: int, sight: Sight
) -> None:
    """`out` is an API event. Filling it in place spares a copy of each."""
    out.sequence = sequence
    if shard:
        out.shard = shard
    if tenant := getattr(event, "tenant", ""):
        out.tenant = tenant
    time = out.time
    time.seconds, time.nanos = divmod(chunk.time_ns, 1_000_000_000)
    kind = type(event)
    if kind is events.Accepted:
        body = _about_order(out.accepted, event)
        body.side, body.qty, body.price = event.side, event.qty, _price(event.price)
        body.tif, body.hidden, body.type = event.tif, event.hidden, event.order_type
        if event.instructions is not None:
            _copy_instructions(event.instructions, body.instructions)
    elif kind is events.Cancelled:
        body = _about_order(out.cancelled, event)
        body.qty, body.reason, body.exit = event.qty, event.reason, event.exit
    elif kind is events.Trade:
        body = out.trade
        body.trade_id, body.symbol = f"{shard}-{chunk.epoch}-{sequence}", event.symbol
        body.price, body.qty, body.aggressor = _price(event.price), event.qty, event.aggressor
        for side, fill in ((body.buy, event.buy), (body.sell, event.sell)):
            if sight.has(fill):
                side.account, side.client_order_id = fill.account, fill.client_id
                side.order_id, side.open_qty, side.tenant = fill.order_id, fill.open, fill.tenant
    elif kind is events.Amended:
        body = _about_order(out.amended, event)
        body.price, body.open_qty = _price(event.price), event.open
        body.kept_place, body.stop_price = event.kept_place, _price(event.stop_price)
    elif kind is events.Rejected:
        body = _about_order(out.rejected, event)
        body.reason, body.message = event.reason, event.message
    elif kind is events.InstrumentAdded:
        out.instrument_added.CopyFrom(instrument(event.terms, types_pb2.MARKET_STATE_OPEN))
    elif kind is events.LimitsChanged:
        out.limits_changed.CopyFrom(limits(event.limits))
    else:
        _copy(event, getattr(out, _EVENT_KINDS[kind]))


def _copy(record: Any, out: Any) -> None:
    for field in record.__struct_fields__:
        value = getattr(record, field)
        if isinstance(value, Instructions):
            _copy_instructions(value, out.instructions)
        elif isinstance(value, Schedule):
            out.schedule.CopyFrom(calendar.readable(value))
        elif value is not None and field not in _NOT_COPIED:
            setattr(
                out,
                _API_NAMES.get(field, field),
                _price(value) if field in DECIMAL_FIELDS else value,
            )


def _copy_instructions(given: Instructions, out: Any) -> None:
    """Here 0 is an amount like any other."""
    for field in given.__struct_fields__:
        value = getattr(given, field)
        if isinstance(value, list):
            out.profile.extend([_format_price(weight) for weight in value])
        elif value is not None:
            setattr(out, field, _format_price(value) if field in DECIMAL_FIELDS else value)


def _about_order(body: Any, event: Any) -> Any:
    body.account, body.symbol = event.account, event.symbol
    body.client_order_id, body.order_id = event.client_id, event.order_id
    return body
