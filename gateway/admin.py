"""AdminService: the calls of an operator. proto/quorumex/v1/admin.proto documents them."""

import asyncio
import sys

import grpc

from quorumex.cluster.answers import Done, Events, Refused, Transferring
from quorumex.cluster.net.shard_client import ShardClient
from quorumex.cluster.protocol import AddMember, ReadEvents, RemoveMember, Transfer
from quorumex.cluster.settings import MAX_NODE_ID
from quorumex.gateway import outbound
from quorumex.gateway.failure import CallError, Context, reports_errors
from quorumex.gateway.shard import Shard, expect
from quorumex.gateway.snapshot import take_snapshot
from quorumex.gateway.status import cluster_status, shard_status
from quorumex.gateway.story import Story
from quorumex.gateway.unary import UnaryCommands
from quorumex.v1 import admin_pb2 as api
from quorumex.v1 import commands_pb2 as commands
from quorumex.v1.admin_pb2_grpc import AdminServiceServicer
from quorumex.v1.commands_pb2 import Command
from quorumex.v1.events_pb2 import Cursor
from quorumex.venue import views

_PATIENCE_S = 5.0  # Time for a node that has just started to catch up.
_MAX_ADDRESS_LENGTH = 1000


class AdminService(AdminServiceServicer):
    def __init__(self, shard: Shard, bulk: ShardClient, unary: UnaryCommands) -> None:
        self._bulk = bulk
        self._probe: asyncio.Task[api.ShardStatus] | None = None
        self._shard = shard
        self._execute = unary.execute

    @reports_errors
    async def AddInstrument(
        self, request: commands.AddInstrumentRequest, context: Context
    ) -> api.AddInstrumentResponse:
        result = await self._execute(Command(add_instrument=request), context)
        return api.AddInstrumentResponse(result=result)

    @reports_errors
    async def SetMarketState(
        self, request: commands.SetMarketStateRequest, context: Context
    ) -> api.SetMarketStateResponse:
        result = await self._execute(Command(set_market_state=request), context)
        return api.SetMarketStateResponse(result=result)

    @reports_errors
    async def SetSchedule(
        self, request: commands.SetScheduleRequest, context: Context
    ) -> api.SetScheduleResponse:
        result = await self._execute(Command(set_schedule=request), context)
        return api.SetScheduleResponse(result=result)

    @reports_errors
    async def SetQuote(
        self, request: commands.SetQuoteRequest, context: Context
    ) -> api.SetQuoteResponse:
        result = await self._execute(Command(set_quote=request), context)
        return api.SetQuoteResponse(result=result)

    @reports_errors
    async def SetAccount(
        self, request: commands.SetAccountRequest, context: Context
    ) -> api.SetAccountResponse:
        result = await self._execute(Command(set_account=request), context)
        return api.SetAccountResponse(result=result)

    @reports_errors
    async def SetLimits(
        self, request: commands.SetLimitsRequest, context: Context
    ) -> api.SetLimitsResponse:
        result = await self._execute(Command(set_limits=request), context)
        return api.SetLimitsResponse(result=result)

    @reports_errors
    async def GetLimits(
        self, request: api.GetLimitsRequest, context: Context
    ) -> api.GetLimitsResponse:
        view, _ = await self._shard.read(views.GetLimits(), views.LimitsView, context)
        return api.GetLimitsResponse(limits=outbound.limits(view.limits))

    async def GetStatus(
        self, request: api.GetStatusRequest, context: Context
    ) -> api.GetStatusResponse:
        if self._probe is None or self._probe.done():  # Calls that overlap share one.
            self._probe = asyncio.create_task(shard_status(self._shard.settings))
        return cluster_status(self._shard, await asyncio.shield(self._probe))

    @reports_errors
    async def TransferLeadership(
        self, request: api.TransferLeadershipRequest, context: Context
    ) -> api.TransferLeadershipResponse:
        shard = self._shard
        shard.check_id(request.shard)
        transfer, allowed_s = Transfer(request.to_node or None), self._patience_s(context)
        heir = (await shard.insist(transfer, Transferring, allowed_s)).heir
        try:
            async with asyncio.timeout(self._patience_s(context)):
                await shard.until(lambda: shard.leader == heir)
        except TimeoutError:
            raise CallError.gave_up(f"node {heir} has not taken over") from None
        return api.TransferLeadershipResponse(leader=heir)

    @reports_errors
    async def TakeSnapshot(
        self, request: api.TakeSnapshotRequest, context: Context
    ) -> api.TakeSnapshotResponse:
        self._shard.check_id(request.shard)
        allowed_s = self._shard.time_allowed_s(context)
        index = await take_snapshot(self._shard, allowed_s, any_node=request.any_node)
        return api.TakeSnapshotResponse(index=index)

    @reports_errors
    async def AddMember(
        self, request: api.AddMemberRequest, context: Context
    ) -> api.AddMemberResponse:
        self._shard.check_id(request.shard)
        if not 0 < request.node <= MAX_NODE_ID:
            raise CallError.invalid(f"a node's id is from 1 to {MAX_NODE_ID}")
        change = AddMember(request.node, request.address[:_MAX_ADDRESS_LENGTH])
        await self._shard.insist(change, Done, self._patience_s(context))
        return api.AddMemberResponse()

    @reports_errors
    async def RemoveMember(
        self, request: api.RemoveMemberRequest, context: Context
    ) -> api.RemoveMemberResponse:
        self._shard.check_id(request.shard)
        await self._shard.insist(RemoveMember(request.node), Done, self._patience_s(context))
        return api.RemoveMemberResponse()

    @reports_errors
    async def FollowEvents(  # type: ignore[override]  # It writes its responses to the context.
        self, request: api.FollowEventsRequest, context: Context
    ) -> None:
        shard, start = self._shard, request.start
        shard.check_id(start.shard)
        if start.sequence < 0 or request.limit < 0:
            raise CallError.invalid("sequence and limit cannot be negative")
        epoch, sequence = start.epoch, start.sequence or 1
        end = min(sequence + (request.limit or sys.maxsize), sys.maxsize)

        # The next read waits for this write, so a slow reader holds one answer and no more.
        while sequence < end:
            if isinstance(reply := await self._bulk.ask(ReadEvents(sequence, end)), Refused):
                raise CallError.refused(reply)
            answer = expect(reply, Events)
            if epoch not in (0, answer.epoch):
                message = f"the cursor is of epoch {epoch}, but the shard is in {answer.epoch}"
                raise CallError(grpc.StatusCode.FAILED_PRECONDITION, "WRONG_EPOCH", message)
            epoch = answer.epoch
            for chunk in answer.chunks:
                if events := outbound.events_of(shard.id, chunk, sequence, end):
                    sequence += len(events)
                    cursor = Cursor(shard=shard.id, epoch=epoch, sequence=sequence)
                    await context.write(api.FollowEventsResponse(events=events, next=cursor))

    @reports_errors
    async def AuditOrder(  # type: ignore[override]  # It writes its responses to the context.
        self, request: api.AuditOrderRequest, context: Context
    ) -> None:
        _, now = await self._shard.read(views.GetLimits(), views.LimitsView, context)
        async for response in Story(self._shard.id, self._bulk, request).tell(now.sequence):
            await context.write(response)

    def _patience_s(self, context: Context) -> float:
        return self._shard.time_allowed_s(context, _PATIENCE_S)
