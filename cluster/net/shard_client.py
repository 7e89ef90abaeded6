"""A `Route` on real sockets: calls to a shard that outlast any change of leader.

It stays connected to every node, so it hears of a new leader the moment there is one.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from quorumex.cluster.answers import Answer
from quorumex.cluster.inputs import Batch
from quorumex.cluster.net.link import Link
from quorumex.cluster.protocol import CLIENT, STATUS_INTERVAL_S, Body, Response, Status
from quorumex.cluster.route import Call, Route
from quorumex.cluster.settings import ShardSettings

_SILENCE_S = 6 * STATUS_INTERVAL_S
_MAX_PENDING_BYTES = 16 << 20
_CALL_OVERHEAD_BYTES = 1024

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class Pending:
    call: Call
    answer: asyncio.Future[Answer]
    weight_bytes: int


class ShardClient:
    def __init__(self, settings: ShardSettings) -> None:
        self.settings = settings
        self._loop = asyncio.get_running_loop()
        self._route = Route()
        self._pending: dict[int, Pending] = {}
        self._pending_bytes = 0
        self._changed = asyncio.Event()
        self._silence_timers: dict[int, asyncio.TimerHandle] = {}
        self._logged_leader: int | None = None
        self._links = {
            node: Link(
                settings, CLIENT, node, partial(self._on_message, node), partial(self._lost, node)
            )
            for node in settings.addresses
        }

    @property
    def leader(self) -> int | None:
        return self._route.leader

    @property
    def has_room(self) -> bool:
        return self._pending_bytes < _MAX_PENDING_BYTES

    def explain_no_leader(self) -> str:
        for node, link in self._links.items():
            if link.refusal:
                return f"node {node} refuses this gateway: {link.refusal}"
        up, size = len(self._silence_timers), len(self._links)
        return f"shard {self.settings.shard} has no leader ({up} of {size} nodes answer)"

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition on `leader` or `has_room`."""
        while not condition():
            await self._changed.wait()

    def start(self, body: Body, *, with_events: bool = False) -> Pending:
        """Send a call, now or when there is a leader, and again to each new one until `finish`."""
        size = _CALL_OVERHEAD_BYTES + (len(body.request) if isinstance(body, Batch) else 0)
        call = self._route.call(body, with_events=with_events)
        pending = self._pending[call.id] = Pending(call, self._loop.create_future(), size)
        self._pending_bytes += size
        self._flush()
        return pending

    def finish(self, pending: Pending) -> None:
        """Stop trying. After this, `pending.call.attempts` is final."""
        if self._pending.pop(pending.call.id, None) is not None:
            self._route.finish(pending.call.id)
            had_room = self.has_room
            self._pending_bytes -= pending.weight_bytes
            if self.has_room and not had_room:
                self._notify()

    async def ask(self, body: Body) -> Answer:
        await self.until(lambda: self.has_room)
        pending = self.start(body)
        try:
            return await pending.answer
        finally:
            self.finish(pending)

    def close(self) -> None:
        for link in self._links.values():
            link.close()
        for timer in self._silence_timers.values():
            timer.cancel()

    def _on_message(self, node: int, message: Response | Status) -> None:
        if isinstance(message, Status):
            # A frozen or cut-off node closes nothing; it only goes quiet.
            self._stop_silence_timer(node)
            self._silence_timers[node] = self._loop.call_later(_SILENCE_S, self._links[node].reset)
            self._route.heard(node, message)
            self._flush()
        elif pending := self._pending.get(message.id):
            self.finish(pending)
            if not pending.answer.done():
                pending.answer.set_result(message.answer)

    def _lost(self, node: int) -> None:
        self._stop_silence_timer(node)
        self._route.lost(node)
        self._flush()

    def _stop_silence_timer(self, node: int) -> None:
        if timer := self._silence_timers.pop(node, None):
            timer.cancel()

    def _flush(self) -> None:
        for node, request in self._route.outbox:
            self._links[node].send(request)
        self._route.outbox.clear()
        if self.leader != self._logged_leader:
            self._logged_leader = self.leader
            _log.info("shard %d is led by node %s", self.settings.shard, self.leader or "nobody")
            self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
