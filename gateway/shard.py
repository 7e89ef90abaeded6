"""The gateway's view of its shard: asking it things within a call's deadline."""

import asyncio
from typing import TypeVar

import grpc

from quorumex.cluster.answers import Answer, Cause, QueryReply, Refused
from quorumex.cluster.net.shard_client import ShardClient
from quorumex.cluster.protocol import Body, Query
from quorumex.cluster.settings import ShardSettings
from quorumex.gateway.failure import CallError, Context, Outcome
from quorumex.gateway.settings import GatewaySettings
from quorumex.v1.events_pb2 import Cursor
from quorumex.venue.commands import encode
from quorumex.venue.views import NotFound, Question, View, decode_view

_Answer = TypeVar("_Answer", bound=Answer)
_View = TypeVar("_View", bound=View)

_MAX_DEADLINE_MARGIN_S = 0.25
_FOREVER_S = 365 * 86_400  # gRPC gives some calls without a deadline one that is far away.


class Shard(ShardClient):
    def __init__(self, settings: ShardSettings, gateway: GatewaySettings) -> None:
        super().__init__(settings)
        self.id = settings.shard
        self.gateway = gateway
        self._default_timeout_s = gateway.call_timeout_ms / 1000

    def check_id(self, shard: int) -> None:
        if shard != self.id:
            raise CallError.invalid(f"there is no shard {shard}")

    def time_allowed_s(self, context: Context, wanted_s: float | None = None) -> float:
        """Ends a little before the deadline, so that the caller hears why its call failed."""
        remaining_s = context.time_remaining()
        if remaining_s is None or remaining_s > _FOREVER_S:
            return wanted_s or self._default_timeout_s
        allowed_s = remaining_s - min(_MAX_DEADLINE_MARGIN_S, remaining_s / 5)
        return min(allowed_s, wanted_s or allowed_s)

    def timed_out(self, outcome: Outcome | None) -> CallError:
        """UNAVAILABLE is kept for what is safe to retry, since gRPC libraries may do so unasked."""
        code = grpc.StatusCode.UNAVAILABLE
        if outcome is Outcome.UNKNOWN:
            code = grpc.StatusCode.DEADLINE_EXCEEDED
        if self.leader is None:
            return CallError(code, "NO_LEADER", self.explain_no_leader(), outcome)
        return CallError(code, "TIMED_OUT", f"shard {self.id} did not answer in time", outcome)

    async def request(self, body: Body, expected: type[_Answer], timeout_s: float) -> _Answer:
        """For what is harmless to repeat."""
        try:
            async with asyncio.timeout(timeout_s):
                answer = await self.ask(body)
        except TimeoutError:
            raise self.timed_out(None) from None
        if isinstance(answer, Refused):
            raise CallError.refused(answer)
        return expect(answer, expected)

    async def insist(self, body: Body, expected: type[_Answer], timeout_s: float) -> _Answer:
        """Ask again for as long as the answer is "not yet"."""
        obstacle = ""
        try:
            async with asyncio.timeout(timeout_s):
                while isinstance(answer := await self.ask(body), Refused):
                    if answer.cause is not Cause.NOT_YET:
                        raise CallError.refused(answer)
                    obstacle = answer.message
                    await asyncio.sleep(self.settings.timing.heartbeat_s)
        except TimeoutError:
            raise (CallError.gave_up(obstacle) if obstacle else self.timed_out(None)) from None
        return expect(answer, expected)

    async def read(
        self, question: Question, expected: type[_View], context: Context
    ) -> tuple[_View, Cursor]:
        query = Query(encode(question))
        answer = await self.request(query, QueryReply, self.time_allowed_s(context))
        view = decode_view(answer.reply)
        if isinstance(view, NotFound):
            raise CallError(grpc.StatusCode.NOT_FOUND, view.reason.upper(), view.message)
        cursor = Cursor(shard=self.id, epoch=answer.epoch, sequence=answer.next_event)
        return expect(view, expected), cursor


_T = TypeVar("_T")


def expect(value: object, expected: type[_T]) -> _T:
    if not isinstance(value, expected):
        raise TypeError(f"a node answered {type(value).__name__}, not {expected.__name__}")
    return value
