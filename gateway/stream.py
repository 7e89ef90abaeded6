"""One Trade stream: batches go to the shard in order, and their answers come back in order.

The gateway keeps nothing that a retry needs: the session and its numbers are the client's. It
reads only so far ahead of the answers, which pushes overload back to the sender.
"""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass

from quorumex.cluster.answers import Applied, Refused
from quorumex.cluster.inputs import Batch, SessionId
from quorumex.cluster.net.shard_client import Pending
from quorumex.cluster.protocol import MAX_REQUEST_BYTES
from quorumex.gateway import inbound, outbound
from quorumex.gateway.failure import CallError, Context, Outcome
from quorumex.gateway.shard import Shard, expect
from quorumex.v1.exchange_pb2 import TradeRequest, TradeResponse
from quorumex.venue.commands import MAX_BATCH_COMMANDS

SESSION_OWNER = "operator"
_READ_AHEAD_BATCHES = 16
_LEADER_WAIT_S = 3.0  # Then the client may have better luck at another gateway.
_SESSION_TOKEN = re.compile(r"([0-9]{1,9})-([0-9]{1,9})-([0-9]{1,19})")


def session_token(shard: Shard, session: SessionId) -> str:
    return f"{shard.id}-{session.epoch}-{session.number}"


def parse_session(shard: Shard, token: str) -> SessionId:
    match = _SESSION_TOKEN.fullmatch(token)
    if match is None:
        raise CallError.invalid("session must be a value that OpenSession returned")
    shard.check_id(int(match[1]))
    return SessionId(int(match[2]), int(match[3]))


@dataclass(slots=True)
class _InFlight:
    number: int
    pending: Pending
    deadline: float
    is_first_attempt: bool

    def outcome(self, *, went_nowhere: bool) -> Outcome:
        """We know only of our own attempts. The client has to vouch that there were no others."""
        return Outcome.NOT_APPLIED if went_nowhere and self.is_first_attempt else Outcome.UNKNOWN


class TradeStream:
    def __init__(self, shard: Shard, context: Context) -> None:
        self._shard = shard
        self._context = context
        self._loop = asyncio.get_running_loop()
        self._in_flight: deque[_InFlight] = deque()
        self._room = asyncio.Semaphore(_READ_AHEAD_BATCHES)
        self._news = asyncio.Event()

    async def run(self, requests: AsyncIterator[TradeRequest]) -> None:
        shard = self._shard
        try:
            async with asyncio.timeout(shard.time_allowed_s(self._context, _LEADER_WAIT_S)):
                await shard.until(lambda: shard.leader is not None)
        except TimeoutError:
            raise shard.timed_out(None) from None
        # A client that waits for this header knows that it has sent nothing into an outage.
        await self._context.send_initial_metadata((("quorumex-ready", "true"),))

        reader = asyncio.create_task(self._read(requests))
        reader.add_done_callback(lambda _: self._news.set())
        try:
            while self._in_flight or not reader.done():
                if self._in_flight:
                    await self._context.write(await self._answer(self._in_flight[0]))
                    self._in_flight.popleft()
                    self._room.release()
                else:
                    self._news.clear()
                    await self._news.wait()
            if error := reader.result():
                raise error
        finally:
            # No await comes between judging an outcome and this, so "not applied" stays true.
            reader.cancel()
            for batch in self._in_flight:
                shard.finish(batch.pending)

    async def _read(self, requests: AsyncIterator[TradeRequest]) -> CallError | None:
        """Returns what was wrong with a request. It is reported after the answers before it."""
        async for request in requests:
            await self._room.acquire()
            await self._shard.until(lambda: self._shard.has_room)
            try:
                self._start(request)
            except CallError as error:
                error.outcome = Outcome.NOT_APPLIED if request.first_attempt else Outcome.UNKNOWN
                error.batch = request.batch
                return error
            self._news.set()
        return None

    def _start(self, request: TradeRequest) -> None:
        shard = self._shard
        session = parse_session(shard, request.session)
        if request.batch < 1:
            raise CallError.invalid("batches are numbered from 1")
        if len(request.commands) > MAX_BATCH_COMMANDS:
            count = len(request.commands)
            raise CallError.invalid(f"a batch holds {MAX_BATCH_COMMANDS} commands, not {count}")
        commands = inbound.encode_batch(shard.id, request.commands)
        if len(commands) + len(SESSION_OWNER) > MAX_REQUEST_BYTES:
            raise CallError.invalid("the batch is too large to log; send it as two")
        batch = Batch(session, SESSION_OWNER, request.batch, request.confirmed, commands)
        timeout_s = shard.time_allowed_s(self._context, request.timeout_ms / 1000)
        pending = shard.start(batch, with_events=request.with_events)
        deadline = self._loop.time() + timeout_s
        self._in_flight.append(_InFlight(request.batch, pending, deadline, request.first_attempt))

    async def _answer(self, batch: _InFlight) -> TradeResponse:
        call = batch.pending.call
        try:
            async with asyncio.timeout_at(batch.deadline):
                answer = await batch.pending.answer
        except TimeoutError:
            error = self._shard.timed_out(batch.outcome(went_nowhere=call.attempts == 0))
        else:
            if not isinstance(answer, Refused):
                applied = expect(answer, Applied)
                return outbound.trade_response(self._shard.id, batch.number, applied)
            outcome = batch.outcome(went_nowhere=call.was_refused_outright(answer))
            error = CallError.refused(answer, outcome)
        error.batch = batch.number
        raise error
