"""From the venue's results, events and views to the API's.

The venue numbers its enumerations as the API does, so they pass through as they are. Every event
on its way to a client passes a `Visibility` here.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Final, final

from quorumex.api.fields import DECIMAL_FIELDS
from quorumex.cluster.protocol.replies import Applied
from quorumex.cluster.storage.event_log import EventChunk
from quorumex.engine.order import NO_PRICE
from quorumex.engine.price import format_price
from quorumex.gateway.auth.principal import TRADER, VIEWER, Principal
from quorumex.gateway.codec import schedule
from quorumex.gateway.codec.field_names import API_NAMES
from quorumex.gateway.codec.protobuf_wire import Writer
from quorumex.v1 import commands_pb2, events_pb2, exchange_pb2, types_pb2
from quorumex.venue.schema import events
from quorumex.venue.schema.commands import Instructions, Schedule, decode_results
from quorumex.venue.schema.reads import BookView, OrderView

_format_price: Final = lru_cache(maxsize=1 << 14)(format_price)

# A rarer event is copied, field by field, to the message that has the same name as its struct.
_EVENT_KINDS: Final[dict[str, str]] = {
    field.message_type.name: field.name
    for field in events_pb2.Event.DESCRIPTOR.oneofs_by_name["kind"].fields
    if field.message_type is not None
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
class Visibility:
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


EVERYTHING: Final = Visibility(None, None)


def visibility_of(principal: Principal) -> Visibility:
    if principal.is_operator:
        return EVERYTHING
    has_accounts = TRADER in principal.roles or VIEWER in principal.roles
    return Visibility(principal.tenant, principal.accounts if has_accounts else frozenset())


def trade_response(
    shard: int,
    batch: int,
    applied: Applied,
    visibilities: list[Visibility] | None = None,
    reasons: list[str] | None = None,
) -> tuple[bytes, int]:
    """A TradeResponse, and how many results it has.

    `visibilities` has one for each result, or one for all. Rejections are added to `reasons`.
    """
    response, out, writer = Writer(), Writer(), _EventEncoder(shard)
    response.number(1, batch)
    caused, results = _decode(applied.chunks), decode_results(applied.reply)
    first_event: int = applied.first_event
    sequence, visibilities = first_event, visibilities or [EVERYTHING]
    for place, result in enumerate(results):
        count, reason = result.event_count, result.reason
        if reason:
            out.text(1, reason)
            out.text(2, result.message)
            if reasons is not None:
                reasons.append(reason)
        out.number(3, result.order_id)
        out.number(4, result.status)
        out.number(5, result.filled)
        out.number(6, result.open)
        out.number(7, sequence)
        out.number(8, count)
        if caused:
            visibility = visibilities[place if len(visibilities) > 1 else 0]
            for number in range(sequence, sequence + count):
                event, chunk = caused[number - first_event]
                if visibility.shows(event):
                    out.message(9, writer.encode(event, chunk, number, visibility))
        response.message(2, out.take())
        sequence += count
    return response.take(), len(results)


def results_of(shard: int, applied: Applied) -> Sequence[commands_pb2.Result]:
    """For a venue that has no gateway in front of it."""
    return exchange_pb2.TradeResponse.FromString(trade_response(shard, 0, applied)[0]).results


def events_of(
    shard: int, chunk: EventChunk, first: int, end: int, visibility: Visibility = EVERYTHING
) -> list[events_pb2.Event]:
    """Those of the chunk's events whose sequence numbers are from `first` up to `end`."""
    return [
        event(shard, chunk, number, stored, visibility)
        for number, stored in enumerate(events.decode_events(chunk.payload), chunk.first)
        if first <= number < end and visibility.shows(stored)
    ]


def event(
    shard: int,
    chunk: EventChunk,
    sequence: int,
    stored: events.Event,
    visibility: Visibility = EVERYTHING,
) -> events_pb2.Event:
    return events_pb2.Event.FromString(
        _EventEncoder(shard).encode(stored, chunk, sequence, visibility)
    )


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


@final
class _EventEncoder:
    def __init__(self, shard: int) -> None:
        self._shard = shard
        self._out = Writer()
        self._body = Writer()
        self._chunk: EventChunk | None = None
        self._time = b""  # Of that chunk.

    def encode(self, event: Any, chunk: EventChunk, sequence: int, visibility: Visibility) -> bytes:
        out, body, kind = self._out, self._body, type(event)
        if chunk is not self._chunk:
            body.number(1, chunk.time_ns // 1_000_000_000)
            body.number(2, chunk.time_ns % 1_000_000_000)
            self._chunk, self._time = chunk, body.take()
        out.number(1, sequence)
        out.message(2, self._time)
        if kind is events.Accepted:
            out.message(3, self._accepted(event))
        elif kind is events.Trade:
            out.message(
                5, self._trade(event, f"{self._shard}-{chunk.epoch}-{sequence}", visibility)
            )
        elif kind is events.Cancelled:
            out.message(6, self._cancelled(event))
        elif kind is events.Amended:
            out.message(7, self._amended(event))
        else:
            out.fields(_rare_event(event).SerializeToString())
        out.number(21, self._shard)
        out.text(22, "" if kind is events.Trade else getattr(event, "tenant", ""))
        return out.take()

    def _accepted(self, event: events.Accepted) -> bytes:
        body = self._about(event)
        body.number(5, event.side)
        body.number(6, event.qty)
        body.text(7, _price(event.price))
        body.number(8, event.tif)
        body.number(9, event.hidden)
        body.number(10, event.order_type)
        if event.instructions is not None:
            given = types_pb2.Instructions()
            _copy_instructions(event.instructions, given)
            body.message(11, given.SerializeToString())
        return body.take()

    def _cancelled(self, event: events.Cancelled) -> bytes:
        body = self._about(event)
        body.number(5, event.qty)
        body.text(6, event.reason)
        body.number(7, event.exit)
        return body.take()

    def _amended(self, event: events.Amended) -> bytes:
        body = self._about(event)
        body.text(5, _price(event.price))
        body.number(6, event.open)
        body.number(7, event.kept_place)
        body.text(8, _price(event.stop_price))
        return body.take()

    def _trade(self, event: events.Trade, trade_id: str, visibility: Visibility) -> bytes:
        body, side = self._body, Writer()
        body.text(1, trade_id)
        body.text(2, event.symbol)
        body.text(3, _price(event.price))
        body.number(4, event.qty)
        body.number(5, event.aggressor)
        for field, fill in ((6, event.buy), (7, event.sell)):
            if visibility.has(fill):
                side.text(1, fill.account)
                side.text(2, fill.client_id)
                side.number(3, fill.order_id)
                side.number(4, fill.open)
                side.text(5, fill.tenant)
                body.message(field, side.take())
        return body.take()

    def _about(self, event: events.AboutOrder) -> Writer:
        body = self._body
        body.text(1, event.account)
        body.text(2, event.symbol)
        body.text(3, event.client_id)
        body.number(4, event.order_id)
        return body


def _rare_event(event: events.Event) -> events_pb2.Event:
    out = events_pb2.Event()
    if isinstance(event, events.InstrumentAdded):
        out.instrument_added.CopyFrom(instrument(event.terms, types_pb2.MARKET_STATE_OPEN))
    elif isinstance(event, events.LimitsChanged):
        out.limits_changed.CopyFrom(limits(event.limits))
    else:
        _copy(event, getattr(out, _EVENT_KINDS[type(event).__name__]))
    return out


def _copy(record: Any, out: Any) -> None:
    for field in record.__struct_fields__:
        value = getattr(record, field)
        if isinstance(value, Instructions):
            _copy_instructions(value, out.instructions)
        elif isinstance(value, Schedule):
            out.schedule.CopyFrom(schedule.readable(value))
        elif value is not None and field not in _NOT_COPIED:
            setattr(
                out,
                API_NAMES.get(field, field),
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
