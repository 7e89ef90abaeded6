"""Private order streams (FollowOrders): every event about one account, from all the shards.

The gateway reads each shard's log once, in a `_Tail`, for all the streams that have kept up. One
that is behind, because it has just resumed or reads slowly, reads the log for itself until it has
reached the tail. Either way it holds few events, and its cursor is exactly what it has been given.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import grpc

from quorumex.cluster.protocol.replies import Refused
from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.gateway.call import Call
from quorumex.gateway.codec import cursors, to_api
from quorumex.gateway.codec.to_venue import clip
from quorumex.gateway.errors import CallError
from quorumex.gateway.shards.client import Shard
from quorumex.gateway.shards.outage_watch import OutageWatch
from quorumex.gateway.shards.pool import ShardPool, from_all
from quorumex.v1.events_pb2 import Cursor, Event
from quorumex.v1.exchange_pb2 import FollowOrdersRequest, FollowOrdersResponse
from quorumex.venue.schema import events
from quorumex.venue.schema.commands import encode

_MAX_WAITING_EVENTS: Final = 2000
_EVENTS_PER_TURN: Final = 1000  # Then the streams get their chance to keep up.
_HEARTBEAT_S: Final = 10.0
_START_TIMEOUT_S: Final = 2.0

_Owner = tuple[str, str]
_Numbered = list[tuple[int, events.Event]]
Write = Callable[[FollowOrdersResponse], Awaitable[None]]


class OrderStreams:
    """All of a gateway's private streams, and the tails that they share."""

    def __init__(self, shards: ShardPool, outages: OutageWatch) -> None:
        self.shards = shards
        self._outages = outages
        self.streams: dict[_Stream, None] = {}
        self._tails: dict[int, _Tail] = {}
        shards.spawn(self._watch_for_shards())

    async def follow(self, request: FollowOrdersRequest, call: Call, write: Write) -> None:
        """Write an account's events until the call ends, from the request's cursor or from now."""
        call.principal.check_account(request.account)
        await self.shards.wait_for_map(call.deadline())
        if request.cursor:
            start = cursors.from_text(request.cursor)
            await self.shards.named(len(start) - 1)
        else:
            deadline = call.deadline(_START_TIMEOUT_S)
            start = await from_all(*(_current_end(shard, deadline) for shard in self.shards))
        stream = _Stream(self, (call.principal.tenant, clip(request.account)), start)
        self.streams[stream] = None
        try:
            with self._outages.watching(call, lambda: range(len(self.shards))):
                await stream.run(write)
        finally:
            del self.streams[stream]

    def next_event(self, shard: int) -> int:
        """Return the next event that the shard's tail will read, or 0 if it has no streams."""
        tail = self._tails.get(shard)
        return tail.next if tail and tail.streams else 0

    def tail(self, shard: Shard) -> "_Tail":
        """Return the shard's tail, starting it on first use."""
        if shard.id not in self._tails:
            self._tails[shard.id] = _Tail(shard)
            self.shards.spawn(self._tails[shard.id].run())
        return self._tails[shard.id]

    async def _watch_for_shards(self) -> None:
        """Wake every stream when a shard is added, so that it follows that one too."""
        count = 0
        while True:
            await asyncio.sleep(0.25)
            if count != (count := len(self.shards)):
                for stream in self.streams:
                    stream.wake_up.set()


class _Tail:
    """The shared reader of one shard's newest events. It reads only while it has streams."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.next = 0  # Its streams have been offered every event before this one.
        self.streams: dict[_Owner, dict[_Stream, None]] = {}
        self._is_wanted = asyncio.Event()
        self._is_reading = False

    def join(self, stream: "_Stream", sequence: int) -> bool:
        """Add a stream that next needs `sequence`. Return False if the tail is past that."""
        if not self._is_reading:
            self.next, self._is_reading = sequence, True
            self._is_wanted.set()
        if sequence >= self.next:
            self.streams.setdefault(stream.owner, {})[stream] = None
        return sequence >= self.next

    def leave(self, stream: "_Stream") -> None:
        del self.streams[stream.owner][stream]
        if not self.streams[stream.owner]:
            del self.streams[stream.owner]

    async def run(self) -> None:
        while await self._is_wanted.wait():
            while self.streams:
                answer = await self.shard.events(self.next)
                if isinstance(answer, Refused):  # Each finds out for itself what that means.
                    for stream in [each for group in self.streams.values() for each in group]:
                        stream.fall_behind(self)
                    break
                for chunk in answer.chunks:
                    self._offer(chunk)
                    if chunk.end // _EVENTS_PER_TURN != chunk.first // _EVENTS_PER_TURN:
                        await asyncio.sleep(0)
            self._is_reading = False
            self._is_wanted.clear()

    def _offer(self, chunk: EventChunk) -> None:
        for owner, found in _by_owner(chunk, self.streams.__contains__).items():
            for stream in list(self.streams[owner]):
                if stream.is_full:
                    stream.fall_behind(self)
                else:
                    stream.add(self.shard.id, chunk, found)
        self.next = chunk.end


class _Stream:
    """One client's stream: its cursor on each shard, and the events waiting to be written."""

    def __init__(self, hub: OrderStreams, owner: _Owner, start: list[Cursor]) -> None:
        self.owner = owner
        self.wake_up = asyncio.Event()
        self._hub = hub
        self._visibility = to_api.Visibility(owner[0], frozenset([owner[1]]))
        self._cursors = [Cursor(epoch=each.epoch, sequence=each.sequence) for each in start]
        self._waiting: list[Event] = []  # They are before `_cursors`.
        self._room = asyncio.Event()
        self._tails: dict[int, _Tail] = {}  # Those that it has joined, by shard.
        self._catching_up: dict[int, asyncio.Task[None]] = {}

    @property
    def is_full(self) -> bool:
        return len(self._waiting) >= _MAX_WAITING_EVENTS

    def add(self, shard: int, chunk: EventChunk, found: _Numbered) -> None:
        """Queue those of a chunk's events that are new, and move the cursor past the chunk."""
        cursor = self._cursors[shard]
        for sequence, event in found:
            if sequence >= cursor.sequence:
                self._waiting.append(to_api.event(shard, chunk, sequence, event, self._visibility))
                self.wake_up.set()
        cursor.sequence = max(cursor.sequence, chunk.end)

    def fall_behind(self, tail: _Tail) -> None:
        """Leave the tail. `run` then starts catching up on that shard."""
        self._advance_cursors()
        self._tails.pop(tail.shard.id).leave(self)
        self.wake_up.set()

    async def run(self, write: Write) -> None:
        """Write events as they come, or a heartbeat when there are none, until cancelled."""
        loop, due = asyncio.get_running_loop(), 0.0
        try:
            while True:
                self.wake_up.clear()
                self._follow_every_shard()
                if self._waiting or loop.time() >= due:
                    self._advance_cursors()
                    found, self._waiting, due = self._waiting, [], loop.time() + _HEARTBEAT_S
                    self._room.set()
                    cursor = cursors.to_text(self._cursors)
                    await write(FollowOrdersResponse(events=found, cursor=cursor))
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(due):
                        await self.wake_up.wait()
        finally:
            for tail in self._tails.values():
                tail.leave(self)
            for task in self._catching_up.values():
                if not task.cancel() and not task.cancelled():
                    task.exception()  # One error is enough for the client.

    def _advance_cursors(self) -> None:
        """Move the cursors up to the joined tails, past events that were about other accounts."""
        for shard, tail in self._tails.items():
            self._cursors[shard].sequence = max(self._cursors[shard].sequence, tail.next)

    def _follow_every_shard(self) -> None:
        """Start catching up on each shard that is not followed, and raise if a catch-up failed."""
        for number in [number for number, task in self._catching_up.items() if task.done()]:
            self._catching_up.pop(number).result()
        for shard in self._hub.shards:
            if shard.id == len(self._cursors):  # It has been added since.
                self._cursors.append(Cursor(sequence=1))
            if shard.id not in self._tails and shard.id not in self._catching_up:
                task = self._catching_up[shard.id] = asyncio.create_task(self._catch_up(shard))
                task.add_done_callback(lambda _: self.wake_up.set())

    async def _catch_up(self, shard: Shard) -> None:
        """Read the shard's log from the cursor, until the stream can join the tail."""
        cursor, tail = self._cursors[shard.id], self._hub.tail(shard)
        now = shard.last_seen
        if not (cursor.sequence <= now.sequence and cursor.epoch == now.epoch):
            now = await shard.end_of_events(None)
        if cursor.epoch not in (0, now.epoch) or cursor.sequence > now.sequence:
            message = f"the cursor is from another history of shard {shard.id}"
            raise CallError(grpc.StatusCode.FAILED_PRECONDITION, "WRONG_EPOCH", message)
        cursor.epoch = now.epoch

        name = encode(self.owner[1])
        while cursor.sequence < now.sequence or not tail.join(self, cursor.sequence):
            answer = await shard.events(cursor.sequence, max(now.sequence, tail.next))
            if isinstance(answer, Refused):
                message = "the cursor has expired; list the open orders to get a new one"
                raise CallError(grpc.StatusCode.OUT_OF_RANGE, "CURSOR_EXPIRED", message)
            for chunk in answer.chunks:
                while self.is_full:
                    self._room.clear()
                    await self._room.wait()
                # Most chunks are skipped without being decoded.
                found = _by_owner(chunk, self.owner.__eq__) if name in chunk.payload else {}
                self.add(shard.id, chunk, found.get(self.owner, []))
        self._tails[shard.id] = tail


async def _current_end(shard: Shard, deadline: float) -> Cursor:
    """Return the end of a shard's event log or, if the shard is down, its last known end."""
    try:
        return await shard.end_of_events(deadline)
    except CallError:
        if not shard.last_seen.epoch:
            raise
        return shard.last_seen


def _by_owner(chunk: EventChunk, is_wanted: Callable[[_Owner], bool]) -> dict[_Owner, _Numbered]:
    """Return a chunk's events and their sequence numbers, for each wanted (tenant, account)."""
    found: defaultdict[_Owner, _Numbered] = defaultdict(list)
    for sequence, event in enumerate(events.decode_events(chunk.payload), chunk.first):
        if isinstance(event, events.AboutOrder | events.AccountChanged):
            owners = {(event.tenant, event.account)}
        elif isinstance(event, events.Trade):
            owners = {(fill.tenant, fill.account) for fill in (event.buy, event.sell)}
        else:
            continue
        for owner in filter(is_wanted, owners):
            found[owner].append((sequence, event))
    return found
