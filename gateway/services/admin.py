"""The RPCs of AdminService, except the commands that unary_commands.py serves."""

import asyncio
from contextlib import aclosing

import grpc

from quorumex.cluster.protocol.messages import MAX_MARK_LENGTH, AddMember, RemoveMember, Transfer
from quorumex.cluster.protocol.replies import Done, Transferring
from quorumex.cluster.settings import MAX_NODE_ID
from quorumex.gateway.call import Call
from quorumex.gateway.codec import to_api
from quorumex.gateway.errors import CallError, Context
from quorumex.gateway.meter import Meter
from quorumex.gateway.services import audit
from quorumex.gateway.services.audit_trail import AuditTrail
from quorumex.gateway.services.elections import read_elections
from quorumex.gateway.services.event_stream import follow_events
from quorumex.gateway.services.membership import CATCH_UP_S, LeaderPreferences, await_joiner
from quorumex.gateway.services.snapshot import take_snapshot
from quorumex.gateway.services.status import cluster_status, shard_statuses
from quorumex.gateway.services.symbol_orders import list_symbol_orders
from quorumex.gateway.settings import GatewaySettings
from quorumex.gateway.shards import resharding
from quorumex.gateway.shards.pool import ShardPool
from quorumex.gateway.shards.reconciler import Reconciler
from quorumex.v1 import admin_pb2 as api
from quorumex.venue.schema import reads
from quorumex.venue.schema.rules import QUOTAS_VERSION
from quorumex.venue.schema.symbol_map import OWNER

_MAX_ADDRESS_LENGTH = 1000


class AdminService:
    """Status, maintenance and audit. proto/quorumex/v1/admin.proto documents each method."""

    def __init__(
        self, settings: GatewaySettings, shards: ShardPool, reconciler: Reconciler, meter: Meter
    ) -> None:
        self._settings = settings
        self._shards = shards
        self._reconciler = reconciler
        self._meter = meter
        self._trail = AuditTrail(shards)
        self._preferences = LeaderPreferences(shards, self._trail)
        self._probe: asyncio.Task[list[api.ShardStatus]] | None = None

    async def GetLimits(self, request: api.GetLimitsRequest, call: Call) -> api.GetLimitsResponse:
        shard = min(self._shards, key=lambda shard: shard.leader is None)
        view, _ = await shard.read(reads.GetLimits(), reads.LimitsView, call.deadline())
        quotas = view.quotas if shard.rules >= QUOTAS_VERSION else None
        return api.GetLimitsResponse(limits=to_api.limits(view.limits, quotas))

    async def ListSymbolOrders(
        self, request: api.ListSymbolOrdersRequest, call: Call
    ) -> api.ListSymbolOrdersResponse:
        return await list_symbol_orders(self._shards, self._meter, request, call)

    async def GetStatus(self, request: api.GetStatusRequest, call: Call) -> api.GetStatusResponse:
        every = [shard.settings for shard in self._shards]
        if self._probe is None or self._probe.done():  # Calls that overlap share one.
            self._probe = asyncio.create_task(shard_statuses(every))
        return cluster_status(every[0], self._settings, await asyncio.shield(self._probe))

    async def ListElections(
        self, request: api.ListElectionsRequest, call: Call
    ) -> api.ListElectionsResponse:
        shard = await self._shards.named(request.shard)
        if (elections := await read_elections(shard.settings)) is None:
            message = f"no node of shard {shard.id} answers"
            raise CallError(grpc.StatusCode.FAILED_PRECONDITION, "NO_ANSWER", message)
        return api.ListElectionsResponse(elections=elections)

    async def AddMark(self, request: api.AddMarkRequest, call: Call) -> api.AddMarkResponse:
        if not 0 < len(request.text) <= MAX_MARK_LENGTH:
            raise CallError.invalid(f"a mark has from 1 to {MAX_MARK_LENGTH} characters")
        (await self._shards.named(request.shard)).mark(request.text)
        return api.AddMarkResponse()

    async def TransferLeadership(
        self, request: api.TransferLeadershipRequest, call: Call
    ) -> api.TransferLeadershipResponse:
        async with self._trail.audited(request.shard, request, call) as shard:
            transfer, deadline = Transfer(request.to_node or None), call.deadline(CATCH_UP_S)
            successor = (await shard.request_until_done(transfer, Transferring, deadline)).successor
            try:
                async with asyncio.timeout_at(call.deadline(CATCH_UP_S)):
                    await shard.until(lambda: shard.leader == successor)
            except TimeoutError:
                raise CallError.gave_up(f"node {successor} has not taken over") from None
        return api.TransferLeadershipResponse(leader=successor)

    async def SetPriority(
        self, request: api.SetPriorityRequest, call: Call
    ) -> api.SetPriorityResponse:
        await self._preferences.set_priority(request, call)
        return api.SetPriorityResponse()

    async def Drain(self, request: api.DrainRequest, call: Call) -> api.DrainResponse:
        await self._preferences.drain(request, call)
        return api.DrainResponse()

    async def Undrain(self, request: api.UndrainRequest, call: Call) -> api.UndrainResponse:
        await self._preferences.undrain(request, call)
        return api.UndrainResponse()

    async def TakeSnapshot(
        self, request: api.TakeSnapshotRequest, call: Call
    ) -> api.TakeSnapshotResponse:
        async with self._trail.audited(request.shard, request, call) as shard:
            index = await take_snapshot(shard, call.time_allowed_s(), any_node=request.any_node)
        return api.TakeSnapshotResponse(index=index)

    async def AddMember(self, request: api.AddMemberRequest, call: Call) -> api.AddMemberResponse:
        if not 0 < request.node <= MAX_NODE_ID:
            raise CallError.invalid(f"a node's id is from 1 to {MAX_NODE_ID}")
        async with self._trail.audited(request.shard, request, call) as shard:
            resharding.check_ids_are_free(self._shards, shard.id, [request.node])
            change = AddMember(request.node, request.address[:_MAX_ADDRESS_LENGTH])
            if request.must_answer:
                await await_joiner(shard, change, call.deadline(CATCH_UP_S))
            await shard.request_until_done(change, Done, call.deadline(CATCH_UP_S))
        return api.AddMemberResponse()

    async def RemoveMember(
        self, request: api.RemoveMemberRequest, call: Call
    ) -> api.RemoveMemberResponse:
        async with self._trail.audited(request.shard, request, call) as shard:
            change = RemoveMember(request.node)
            await shard.request_until_done(change, Done, call.deadline(CATCH_UP_S))
        return api.RemoveMemberResponse()

    async def AddShard(self, request: api.AddShardRequest, call: Call) -> api.AddShardResponse:
        async with self._trail.audited(OWNER, request, call):
            await resharding.add_shard(self._shards, request, call.deadline())
            self._reconciler.wake()
        return api.AddShardResponse()

    async def MoveSymbol(
        self, request: api.MoveSymbolRequest, call: Call
    ) -> api.MoveSymbolResponse:
        async with self._trail.audited(OWNER, request, call):
            await resharding.move_symbol(self._shards, self._reconciler, request, call.deadline())
        return api.MoveSymbolResponse()

    async def FollowEvents(
        self, request: api.FollowEventsRequest, call: Call, context: Context
    ) -> None:
        shard = await self._shards.named(request.start.shard)
        async with aclosing(
            follow_events(shard, request, call.principal, self._meter)
        ) as responses:
            async for response in responses:
                await context.write(response)

    async def AuditOrder(
        self, request: api.AuditOrderRequest, call: Call, context: Context
    ) -> None:
        """Search every shard, since the symbol may have moved. Its current shard comes last."""
        await self._shards.wait_for_map(call.deadline())
        current = self._shards.map.shard_of(request.symbol)
        for shard in sorted(self._shards, key=lambda shard: shard.id == current):
            search = audit.of_order(shard, call.principal.tenant, request)
            async for response in search.run(call.deadline()):
                await context.write(response)

    async def AuditOperators(
        self, request: api.AuditOperatorsRequest, call: Call, context: Context
    ) -> None:
        await self._shards.wait_for_map(call.deadline())
        for shard in self._shards:
            async for part in audit.of_operators(shard).run(call.deadline()):
                await context.write(api.AuditOperatorsResponse(events=part.events))
