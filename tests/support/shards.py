"""A gateway's view of one shard, on a venue in this process."""

import asyncio
from types import SimpleNamespace

import grpc

from quorumex.cluster.protocol.replies import Events, RefusalCause, Refused
from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.gateway.errors import CallError
from quorumex.v1.events_pb2 import Cursor
from quorumex.venue.schema import reads
from quorumex.venue.schema.events import decode_events
from support.processes import TIMEOUT_S
from support.venues import LocalVenue


async def until(condition):
    async with asyncio.timeout(TIMEOUT_S):
        while not condition():
            await asyncio.sleep(0.001)


class OneShard:
    """A fake `ShardPool` that is also its only `Shard`. Its tasks end with its `async with`."""

    id = 0
    map = SimpleNamespace(shard_of=lambda symbol: 0)

    def __init__(self):
        self.leader = 1
        self.epoch = 0
        self.kept_from = 1
        self.questions = []
        self.chunks_served = 0
        self.before_read = lambda: None
        self._grown = asyncio.Event()
        self._running = []
        self.begin_epoch()

    async def __aenter__(self):
        self._tasks = await asyncio.TaskGroup().__aenter__()
        return self

    async def __aexit__(self, *error):
        for task in self._running:
            task.cancel()
        await self._tasks.__aexit__(*error)

    def begin_epoch(self):
        self.venue, self.log = LocalVenue(), []
        self.epoch += 1
        self._wake_readers()

    def apply(self, *commands):
        first = self.next_event
        self.venue.apply(*commands)
        for payload in self.venue.payloads:
            count = len(decode_events(payload))
            self.log.append(EventChunk(self.epoch, first, count, len(self.log), 1, 0, payload))
            first += count
        self._wake_readers()

    def _wake_readers(self):
        self._grown.set()
        self._grown = asyncio.Event()

    # As a pool

    def __len__(self):
        return 1

    def __getitem__(self, number):
        return [self][number]

    def spawn(self, work):
        self._running.append(self._tasks.create_task(work))

    async def wait_for_map(self, deadline):
        pass

    async def named(self, number):
        return self[number]

    async def read_symbol(self, symbol, question, expected, deadline):
        return await self.read(question, expected, deadline)

    # As a shard

    @property
    def next_event(self):
        return self.venue.next_event

    @property
    def last_seen(self):
        return Cursor(epoch=self.epoch, sequence=self.next_event)

    async def end_of_events(self, deadline):
        return self.last_seen

    async def read(self, question, expected, deadline):
        self.questions.append(question)
        self.before_read()
        view, cursor = self.venue.ask(question), self.last_seen
        await asyncio.sleep(0)
        if isinstance(view, reads.NotFound):
            raise CallError(grpc.StatusCode.NOT_FOUND, view.reason.upper(), view.message)
        return view, cursor

    async def events(self, first, end=1 << 62):
        if first < self.kept_from:
            return Refused(RefusalCause.EVENTS_GONE, "they are gone")
        if first >= self.next_event:
            await self._grown.wait()
        chunks = tuple(chunk for chunk in self.log if chunk.end > first and chunk.first < end)
        answer = Events(self.epoch, chunks)
        self.chunks_served += len(chunks)
        await asyncio.sleep(0)
        return answer
