"""Searches the event log for all that has happened under one client order id."""

import time
from collections.abc import AsyncIterator

from quorumex.cluster.answers import Events, Refused
from quorumex.cluster.events import EventChunk
from quorumex.cluster.net.shard_client import ShardClient
from quorumex.cluster.protocol import ReadEvents
from quorumex.gateway import outbound
from quorumex.gateway.failure import CallError
from quorumex.gateway.inbound import DEFAULT_TENANT, clip
from quorumex.gateway.shard import expect
from quorumex.v1.admin_pb2 import AuditOrderRequest, AuditOrderResponse
from quorumex.v1.events_pb2 import Event
from quorumex.venue import events
from quorumex.venue.commands import encode

_PROGRESS_INTERVAL_S = 0.2


class Story:
    def __init__(self, shard: int, reader: ShardClient, request: AuditOrderRequest) -> None:
        self._shard = shard
        self._reader = reader
        self._symbol = clip(request.symbol)
        self._names = DEFAULT_TENANT, clip(request.account), clip(request.client_order_id)
        self._encoded_id = encode(self._names[2])

    async def tell(self, end: int) -> AsyncIterator[AuditOrderResponse]:
        first = sequence = 1
        told_at = time.monotonic()
        while sequence < end:
            reply = await self._reader.ask(ReadEvents(sequence, end))
            if isinstance(reply, Refused):
                if sequence > first or reply.next_kept <= sequence:
                    raise CallError.refused(reply)
                first = sequence = reply.next_kept
                continue
            for chunk in expect(reply, Events).chunks:
                found = await self._search(chunk, first)
                sequence = chunk.end
                if found or sequence >= end or time.monotonic() > told_at + _PROGRESS_INTERVAL_S:
                    told_at = time.monotonic()
                    yield AuditOrderResponse(
                        events=found, first_sequence=first, next_sequence=sequence, end_sequence=end
                    )

    async def _search(self, chunk: EventChunk, oldest: int) -> list[Event]:
        found: list[Event] = []
        if self._encoded_id not in chunk.payload:  # Most are passed over without being decoded.
            return found
        for sequence, event in enumerate(events.decode_events(chunk.payload), chunk.first):
            if self._concerns(event):
                if isinstance(event, events.Triggered) and event.trade_sequence >= oldest:
                    found += await self._fetch(event.trade_sequence)
                found.append(outbound.event(self._shard, chunk, sequence, event))
        return found

    def _concerns(self, event: events.Event) -> bool:
        if isinstance(event, events.Trade):
            parties: list[events.Fill | events.AboutOrder] = [event.buy, event.sell]
        elif isinstance(event, events.AboutOrder):
            parties = [event]
        else:
            return False
        is_named = any((p.tenant, p.account, p.client_id) == self._names for p in parties)
        return is_named and event.symbol in (self._symbol, "")  # A multi-leg's rejection has none.

    async def _fetch(self, sequence: int) -> list[Event]:
        reply = await self._reader.ask(ReadEvents(sequence, sequence + 1))
        if isinstance(reply, Refused):
            raise CallError.refused(reply)
        chunk = expect(reply, Events).chunks[0]
        return outbound.events_of(self._shard, chunk, sequence, sequence + 1)
