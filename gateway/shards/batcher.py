"""Batches the commands of unary calls into a session that the gateway owns.

One batch is in flight at a time, and calls that arrive meanwhile form the next. A call joins a
batch only while there is a leader to send it to, so until then it has provably not been applied.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import grpc
from msgspec.structs import replace

from quorumex.cluster.protocol.messages import MAX_REQUEST_BYTES, Open
from quorumex.cluster.protocol.replies import Applied, Opened, RefusalCause, Refused
from quorumex.cluster.state_machine.inputs import Batch, CloseSession, SessionId
from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.gateway.auth import command_access
from quorumex.gateway.codec import to_api
from quorumex.gateway.errors import CallError, Outcome
from quorumex.gateway.scheduler import Scheduler, Steps
from quorumex.gateway.shards.client import Shard, expect
from quorumex.gateway.shards.waiting import WakeUp
from quorumex.v1.commands_pb2 import Result
from quorumex.v1.exchange_pb2 import TradeResponse
from quorumex.venue.schema.commands import (
    MAX_BATCH_COMMANDS,
    ActAs,
    AuditNote,
    Command,
    CommandBatch,
    decode_results,
    encode,
)
from quorumex.venue.schema.events import decode_events

_OWNER = "gateway"
_MAX_WAITING_CALLS = 10_000
_CLOSE_TIMEOUT_S = 0.2
_GATHER_STEPS = 3
_GATHER_STEP_S = 0.002
_GATHER_STEP_CALLS = 4  # A gateway that reads fewer in a step is not saturated.
_MAX_GATHER_BACKOFF_S = 0.1
_MANY_EVENTS = 256  # So many of one call are translated in slices, while the next batch goes on.
_NO_ACCOUNTS = to_api.Visibility("", frozenset())


class OnBehalfOf(NamedTuple):
    """Whom commands are sent for, which events they may see, and the audit notes to log.

    The default is the gateway itself.
    """

    act_as: ActAs = ActAs(0, "", "")
    visibility: to_api.Visibility = to_api.EVERYTHING
    notes: Sequence[AuditNote] = ()


@dataclass(eq=False, slots=True)
class _QueuedCommands:
    """One call's commands. Once they are `forwarded`, they may have been applied."""

    commands: Sequence[Command]
    sender: OnBehalfOf
    result: asyncio.Future[Sequence[Result]]
    forwarded: bool = False
    chunks: Sequence[EventChunk] = ()  # If its results have yet to be given their events.


class Batcher:
    """Sends the commands of many calls to one shard, a batch at a time."""

    def __init__(self, shard: Shard, scheduler: Scheduler) -> None:
        self._shard = shard
        self._waiting: dict[_QueuedCommands, None] = {}  # An ordered set.
        self._loop = asyncio.get_running_loop()
        self._arrived = WakeUp()
        self._scheduler = scheduler
        self._session: SessionId | None = None
        self._last_number = 0
        self._gather_at = 0.0
        self._gather_backoff_s = 0.0

    async def execute(
        self, commands: Sequence[Command], sender: OnBehalfOf, deadline: float
    ) -> Sequence[Result]:
        """Apply the commands in one batch and return their results, or raise `CallError`.

        They must be far below the limit on a request's size.
        """
        if len(self._waiting) >= _MAX_WAITING_CALLS:
            message = f"{_MAX_WAITING_CALLS} calls are already waiting for this shard"
            code = grpc.StatusCode.RESOURCE_EXHAUSTED
            raise CallError(code, "OVERLOADED", message, Outcome.NOT_APPLIED)
        call = _QueuedCommands(commands, sender, self._loop.create_future())
        self._waiting[call] = None
        self._arrived.wake()
        self._shard.deadlines.watch(call.result, deadline)
        try:
            results = await call.result
        except TimeoutError:
            outcome = Outcome.UNKNOWN if call.forwarded else Outcome.NOT_APPLIED
            raise self._shard.timed_out(outcome) from None
        finally:
            self._shard.deadlines.forget(call.result)
            self._waiting.pop(call, None)
        if call.chunks:
            await self._scheduler.run(call, _add_events(self._shard.id, call, results))
        return results

    async def close_session(self) -> None:
        if self._session is not None:
            with suppress(TimeoutError):  # It will expire by itself.
                async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                    await self._shard.ask(CloseSession(self._session, _OWNER))

    async def run(self) -> None:
        """Send batches until cancelled."""
        shard = self._shard
        while True:
            if not self._waiting:
                await self._arrived.wait()
            elif shard.leader is None or not shard.has_room:
                await shard.until(lambda: shard.leader is not None and shard.has_room)
            elif self._session is None:
                await self._open_session()
            else:
                await self._send_batch(self._session, self._take_calls())
                await self._gather_if_saturated()

    async def _gather_if_saturated(self) -> None:
        """Let more calls join the next batch, if they are coming as fast as they can be read.

        They are then queueing in gRPC anyway, and small batches would only load the nodes. Each
        wait in a row that shows that they are not doubles the time until the next.
        """
        if len(self._waiting) < 2 or self._loop.time() < self._gather_at:
            return
        for _ in range(_GATHER_STEPS):
            count = len(self._waiting)
            await asyncio.sleep(_GATHER_STEP_S)
            if len(self._waiting) < count + _GATHER_STEP_CALLS:
                self._gather_at = self._loop.time() + self._gather_backoff_s
                doubled_s = 2 * self._gather_backoff_s + _GATHER_STEP_S
                self._gather_backoff_s = min(doubled_s, _MAX_GATHER_BACKOFF_S)
                return
        self._gather_backoff_s = 0.0

    def _take_calls(self) -> list[_QueuedCommands]:
        calls = list(islice(self._waiting, MAX_BATCH_COMMANDS))
        for call in calls:
            del self._waiting[call]
        return [call for call in calls if not call.result.done()]

    async def _open_session(self) -> None:
        answer = await self._shard.ask(Open(_OWNER, for_gateway=True))
        if isinstance(answer, Refused):
            _fail(self._take_calls(), answer, Outcome.NOT_APPLIED)
        else:
            self._session, self._last_number = expect(answer, Opened).session, 0

    async def _send_batch(self, session: SessionId, calls: list[_QueuedCommands]) -> None:
        shard = self._shard
        self._last_number += 1
        request = _encode(shard, calls)
        while len(request) + len(_OWNER) > MAX_REQUEST_BYTES:  # No one call comes near that.
            self._requeue(calls[len(calls) // 2 :])
            calls = calls[: len(calls) // 2]
            request = _encode(shard, calls)
        batch = Batch(session, _OWNER, self._last_number, self._last_number - 1, request)
        pending = shard.start(batch, with_events=True)
        listeners = len(calls)

        def on_call_done(_: object) -> None:
            # With nobody waiting, a retry only has to use up the number. Resending the orders
            # after a long outage would trade them at stale prices.
            nonlocal listeners
            listeners -= 1
            if listeners == 0 and not pending.answer.done():
                pending.call.body = replace(batch, request=_encode(shard, []))

        for call in calls:
            call.forwarded = True
            call.result.add_done_callback(on_call_done)

        answer = await pending.answer
        if isinstance(answer, Refused):
            self._session = None
            if answer.cause is RefusalCause.UNKNOWN_SESSION and pending.call.attempts == 1:
                self._requeue(calls)  # The session had expired, so nothing was applied.
            else:
                _fail(calls, answer, Outcome.UNKNOWN)
            return
        applied, first = expect(answer, Applied), 0
        if applied.event_count > _MANY_EVENTS:
            _defer_many_events(calls, applied)
        visibilities = [
            _NO_ACCOUNTS if call.chunks else call.sender.visibility
            for call in calls
            for _ in call.commands
        ]
        response = shard.respond(batch.number, pending, applied, visibilities)
        results = TradeResponse.FromString(response).results
        if not applied.chunks:
            for result in results:
                result.events_omitted = result.event_count > 0
        for call in calls:
            if not call.result.done():
                call.result.set_result(results[first : first + len(call.commands)])
            first += len(call.commands)

    def _requeue(self, calls: list[_QueuedCommands]) -> None:
        """Put calls that were not applied back at the front of the queue."""
        for call in calls:
            call.forwarded = False
        self._waiting = dict.fromkeys(calls) | self._waiting


def _encode(shard: Shard, calls: list[_QueuedCommands]) -> bytes:
    """Encode the calls as one batch, with an `ActAs` wherever the sender changes."""
    commands: list[Command] = []
    notes: list[AuditNote] = []
    acting, position = None, 0
    for call in calls:
        if call.sender.act_as != acting:
            commands.append(acting := call.sender.act_as)
        commands += call.commands
        if call.sender.notes:
            notes += command_access.placed(call.sender.notes, position, shard.rules)
        position += len(call.commands)
    commands += notes
    return encode(CommandBatch(shard.id, 0, "", commands))


def _defer_many_events(calls: list[_QueuedCommands], applied: Applied) -> None:
    """Give the batch's chunks to each call that has caused many events."""
    counts = (result.event_count for result in decode_results(applied.reply))
    for call in calls:
        if sum(islice(counts, len(call.commands))) > _MANY_EVENTS:
            call.chunks = applied.chunks


def _add_events(shard: int, call: _QueuedCommands, results: Sequence[Result]) -> Steps[None]:
    """Give each result the events that its caller may see."""
    encoder, visibility = to_api.EventEncoder(shard), call.sender.visibility
    for result in results:
        first, end = result.first_event, result.first_event + result.event_count
        del result.events[:]  # It has the public ones.
        for chunk in (each for each in call.chunks if first < each.end and each.first < end):
            for sequence, event in enumerate(decode_events(chunk.payload), chunk.first):
                if first <= sequence < end and visibility.shows(event):
                    data = encoder.encode(event, chunk, sequence, visibility)
                    result.events.add().MergeFromString(data)
                if sequence % _MANY_EVENTS == 0:
                    yield


def _fail(calls: list[_QueuedCommands], refusal: Refused, outcome: Outcome) -> None:
    for call in calls:
        if not call.result.done():
            call.result.set_exception(CallError.refused(refusal, outcome))
