"""Reads every shard's events from a cut on, archived ones included, through any failover."""

import asyncio
from collections import deque

from quorumex.cluster.protocol.replies import Events, Refused
from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.gateway.shards.pool import ShardPool
from quorumex.posttrade import merge
from quorumex.posttrade.errors import HaltError
from quorumex.posttrade.merge import Cut, Decode, Run


class LogTail:
    """Follows all the shards' event logs as one stream. `cut` is how far it has read."""

    def __init__(self, shards: ShardPool, start: Cut, decode: Decode) -> None:
        self.cut = start.copy()
        self._shards = shards
        self._decode = decode
        self._reads: dict[int, asyncio.Task[Events | Refused]] = {}
        # By shard: its epoch, and the chunks that have been fetched but not yet merged.
        self._held: dict[int, tuple[int, deque[EventChunk]]] = {}

    async def read(self, wait_s: float) -> list[Run]:
        """Return the next runs of events, waiting up to `wait_s` for some.

        A shard that is down holds up another only where a symbol has moved from it to that one.
        """
        if not self._shards.map.version:  # It says which shards there are.
            await asyncio.sleep(min(wait_s, 0.05))
            return []
        for shard in self._shards:
            if shard.id not in self._reads and shard.id not in self._held:
                first = self.cut.next_event(shard.id)
                self._reads[shard.id] = asyncio.create_task(shard.events(first))
        if self._reads:
            await asyncio.wait(self._reads.values(), timeout=wait_s, return_when="FIRST_COMPLETED")
        else:
            await asyncio.sleep(wait_s)
        for number in [number for number, read in self._reads.items() if read.done()]:
            answer = self._reads.pop(number).result()
            if isinstance(answer, Refused):
                gap = f"event {self.cut.next_event(number)} of shard {number}"
                raise HaltError(f"there is a gap at {gap}: {answer.message}")
            self._held[number] = answer.epoch, deque(answer.chunks)
        runs: list[Run] = []
        while more := self._take():  # A departure may have freed another shard.
            runs += more
        return runs

    async def close(self) -> None:
        for read in self._reads.values():
            read.cancel()

    def _take(self) -> list[Run]:
        runs = []
        for number, (epoch, chunks) in list(self._held.items()):
            runs += merge.take(self.cut, number, epoch, chunks, self._decode)
            if not chunks:
                del self._held[number]
        return runs
