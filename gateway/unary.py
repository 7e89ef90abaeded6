"""Unary commands, batched into a session of the gateway's own.

One batch is in flight at a time, and calls that arrive meanwhile form the next. A call joins a
batch only while there is a leader to send it to, so until then it has provably not been applied.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import grpc
from msgspec.structs import replace

from quorumex.cluster.answers import Applied, Cause, Opened, Refused
from quorumex.cluster.inputs import Batch, CloseSession, SessionId
from quorumex.cluster.protocol import MAX_REQUEST_BYTES, Open
from quorumex.gateway import inbound, outbound
from quorumex.gateway.failure import CallError, Context, Outcome
from quorumex.gateway.shard import Shard, expect
from quorumex.v1.commands_pb2 import Command, Result
from quorumex.venue.commands import MAX_BATCH_COMMANDS

_OWNER = "gateway"
_MAX_WAITING_CALLS = 10_000
_CLOSE_TIMEOUT_S = 0.2


@dataclass(eq=False, slots=True)
class _Call:
    command: Command
    result: asyncio.Future[Result]
    forwarded: bool = False


class UnaryCommands:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._waiting: dict[_Call, None] = {}  # An ordered set.
        self._arrived = asyncio.Event()
        self._session: SessionId | None = None
        self._last_number = 0

    async def execute(self, command: Command, context: Context) -> Result:
        if len(self._waiting) >= _MAX_WAITING_CALLS:
            message = f"{_MAX_WAITING_CALLS} calls are already waiting at this gateway"
            code = grpc.StatusCode.RESOURCE_EXHAUSTED
            raise CallError(code, "OVERLOADED", message, Outcome.NOT_APPLIED)
        call = _Call(command, asyncio.get_running_loop().create_future())
        self._waiting[call] = None
        self._arrived.set()
        try:
            async with asyncio.timeout(self._shard.time_allowed_s(context)):
                return await call.result
        except TimeoutError:
            outcome = Outcome.UNKNOWN if call.forwarded else Outcome.NOT_APPLIED
            raise self._shard.timed_out(outcome) from None
        finally:
            self._waiting.pop(call, None)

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
                self._arrived.clear()
                await self._arrived.wait()
            elif shard.leader is None or not shard.has_room:
                await shard.until(lambda: shard.leader is not None and shard.has_room)
            elif self._session is None:
                await self._open_session()
            else:
                await self._send_batch(self._session, self._take_calls())

    def _take_calls(self) -> list[_Call]:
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

    async def _send_batch(self, session: SessionId, calls: list[_Call]) -> None:
        shard = self._shard
        self._last_number += 1
        request = inbound.encode_batch(shard.id, (call.command for call in calls))
        while len(request) + len(_OWNER) > MAX_REQUEST_BYTES:  # No one command comes near that.
            self._requeue(calls[len(calls) // 2 :])
            calls = calls[: len(calls) // 2]
            request = inbound.encode_batch(shard.id, (call.command for call in calls))
        batch = Batch(session, _OWNER, self._last_number, self._last_number - 1, request)
        pending = shard.start(batch, with_events=True)
        listeners = len(calls)

        def on_call_done(_: object) -> None:
            # With nobody waiting, a retry only has to use up the number. Resending the orders
            # after a long outage would trade them at stale prices.
            nonlocal listeners
            listeners -= 1
            if listeners == 0 and not pending.answer.done():
                pending.call.body = replace(batch, request=inbound.encode_batch(shard.id, ()))

        for call in calls:
            call.forwarded = True
            call.result.add_done_callback(on_call_done)

        answer = await pending.answer
        if isinstance(answer, Refused):
            self._session = None
            if answer.cause is Cause.UNKNOWN_SESSION and pending.call.attempts == 1:
                self._requeue(calls)  # The session had expired, so nothing was applied.
            else:
                _fail(calls, answer, Outcome.UNKNOWN)
            return
        response = outbound.trade_response(shard.id, batch.number, expect(answer, Applied))
        for call, result in zip(calls, response.results, strict=False):
            if not call.result.done():
                call.result.set_result(result)

    def _requeue(self, calls: list[_Call]) -> None:
        for call in calls:
            call.forwarded = False
        self._waiting = dict.fromkeys(calls) | self._waiting


def _fail(calls: list[_Call], refusal: Refused, outcome: Outcome) -> None:
    for call in calls:
        if not call.result.done():
            call.result.set_exception(CallError.refused(refusal, outcome))
