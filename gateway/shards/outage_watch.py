"""Ends streams that need a shard with which this gateway has lost touch.

Another gateway may reach it, and a client cannot tell silence from a quiet market. If the shard is
really down, the client reconnects, and its new stream gets a longer timeout.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Final

from quorumex.gateway.call import Call
from quorumex.gateway.shards.pool import ShardPool

_OUTAGE_TIMEOUT_S: Final = 5.0
_NEW_STREAM_TIMEOUT_S: Final = 30.0
_POLL_S: Final = 0.5

_Needs = Callable[[], Iterable[int]]


class OutageWatch:
    """Tracks which shards each open stream needs, and how long each has had no leader."""

    def __init__(self, shards: ShardPool) -> None:
        self._shards = shards
        self._calls: dict[Call, tuple[float, _Needs]] = {}
        shards.spawn(self._run())

    @contextmanager
    def watching(self, call: Call, needs: _Needs) -> Iterator[None]:
        """Within the block, end `call` if a shard that `needs` returns stays unreachable."""
        self._calls[call] = asyncio.get_running_loop().time(), needs
        try:
            yield
        finally:
            del self._calls[call]

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        seen_at: dict[int, float] = {}
        while True:
            await asyncio.sleep(_POLL_S)
            now = loop.time()
            for shard in self._shards:
                if shard.leader is not None:
                    seen_at[shard.id] = now
                elif now > seen_at.setdefault(shard.id, now) + _OUTAGE_TIMEOUT_S:
                    for call, (began, needs) in list(self._calls.items()):
                        is_due = (
                            began < seen_at[shard.id] + _POLL_S
                            or now > began + _NEW_STREAM_TIMEOUT_S
                        )
                        if is_due and shard.id in needs():
                            call.end(shard.timed_out(None))
