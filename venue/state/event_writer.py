"""Collects a step's events, hands them to the cluster in chunks, and paces long work.

Chunks end by count alone, so every replica cuts them at the same places. The events about one
order are written straight from its ticket; their tags and fields are those of events.py.
"""

from collections.abc import Callable
from typing import Final, final

from quorumex.cluster.service import Step
from quorumex.oms.pegs import Quote
from quorumex.venue.schema.commands import encode
from quorumex.venue.schema.events import PRINT, Event
from quorumex.venue.schema.msgpack_writer import Packer
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import Ticket

_CHUNK_EVENTS: Final = 1024
_WORK_PER_BREATH: Final = 1024
_PAIR: Final = b"\x92"  # In MessagePack.

_ACCEPTED: Final = 1
_TRADE: Final = 3
_CANCELLED: Final = 4
_AMENDED: Final = 5
_REPRICED: Final = 11


def _carry_on() -> None:
    """Outside a step there is nobody to make way for."""


@final
class Reporter:
    def __init__(self) -> None:
        self.time_ns = 0
        self.next_event = 0
        self.breathe: Callable[[], None] = _carry_on
        self._step: Step | None = None
        self._out = Packer()
        self._ticks = Packer()
        self._work = 0

    def begin(self, step: Step) -> None:
        self._step, self.breathe = step, step.breathe
        self.time_ns, self.next_event = step.time_ns, step.next_event

    def end(self) -> None:
        self._flush()
        self._step, self.breathe = None, _carry_on

    def worked(self) -> None:
        self._work += 1
        if self._work >= _WORK_PER_BREATH:
            self.pause()

    def report(self, event: Event) -> None:
        self._next().encoded(encode(event))

    def tick(self, instrument: Instrument, kind: int, price: int, qty: int) -> None:
        instrument.feed_sequence += 1
        out = self._ticks
        out.begin(5)
        out.fields(instrument.encoded_symbol)
        out.number(instrument.feed_sequence)
        out.number(kind)
        out.number(price)
        out.number(qty)

    def accepted(self, ticket: Ticket) -> None:
        out = self._begin_about(ticket, _ACCEPTED, 7)
        out.number(ticket.side)
        out.number(ticket.open)
        out.number(ticket.limit())
        out.number(ticket.tif)
        out.flag(ticket.hidden)
        out.number(ticket.order_type())
        out.optional(None if ticket.plan is None else encode(ticket.plan.instructions))

    def cancelled(self, ticket: Ticket, qty: int, reason: str) -> None:
        out = self._begin_about(ticket, _CANCELLED, 3)
        out.number(qty)
        out.text(reason)
        out.number(ticket.part())

    def amended(self, ticket: Ticket, *, kept_place: bool) -> None:
        out = self._begin_about(ticket, _AMENDED, 4)
        out.number(ticket.limit())
        out.number(ticket.open)
        out.flag(kept_place)
        out.number(ticket.stop_price())

    def repriced(self, ticket: Ticket, action: int, quote: Quote, reason: str) -> None:
        out = self._begin_about(ticket, _REPRICED, 5)
        out.number(action)
        out.number(ticket.price)
        out.number(quote.bid)
        out.number(quote.ask)
        out.text(reason)

    def traded(self, buy: Ticket, sell: Ticket, price: int, qty: int, aggressor: int) -> None:
        out = self._next()
        out.begin(7)
        out.number(_TRADE)
        out.fields(buy.instrument.encoded_symbol)
        out.number(price)
        out.number(qty)
        out.number(aggressor)
        self._fill(buy)
        self._fill(sell)
        self.tick(buy.instrument, PRINT + aggressor, price, qty)

    def _fill(self, ticket: Ticket) -> None:
        out = self._out
        out.nested(5)
        out.fields(ticket.account.encoded_names)
        out.text(ticket.client_id)
        out.number(ticket.order_id)
        out.number(ticket.open)

    def _begin_about(self, ticket: Ticket, tag: int, further_fields: int) -> Packer:
        out = self._next()
        out.begin(6 + further_fields)
        out.number(tag)
        out.fields(ticket.account.encoded_names)
        out.fields(ticket.instrument.encoded_symbol)
        out.text(ticket.client_id)
        out.number(ticket.order_id)
        return out

    def _next(self) -> Packer:
        """A full chunk waits for the next event, so that a step's last ticks have one to go in."""
        if self._out.count >= _CHUNK_EVENTS:
            self._flush()
            self.pause()
        self.next_event += 1
        return self._out

    def pause(self) -> None:
        """After one large piece of work."""
        self._work = 0
        breathe = self.breathe
        breathe()

    def _flush(self) -> None:
        if self._out.count and self._step is not None:
            self._step.emit(
                self._out.count, b"".join([_PAIR, self._out.take(), self._ticks.take()])
            )
