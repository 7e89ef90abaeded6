"""GetStatus: probes every shard's nodes, and reports them with the cluster's settings."""

import asyncio
from collections.abc import Iterable

import msgspec

from quorumex import __version__
from quorumex.cluster.net.probe import probe
from quorumex.cluster.protocol.epochs import restored_apart
from quorumex.cluster.settings import NodeSettings, ShardSettings
from quorumex.gateway.services.shard_health import describe
from quorumex.gateway.settings import GatewaySettings
from quorumex.v1.admin_pb2 import GetStatusResponse, ShardStatus


def cluster_status(
    any_shard: ShardSettings, gateway: GatewaySettings, shards: list[ShardStatus]
) -> GetStatusResponse:
    settings = {name: getattr(any_shard, name) for name in NodeSettings.__struct_fields__}
    return GetStatusResponse(
        shards=shards,
        cluster=any_shard.cluster,
        version=__version__,
        drills_allowed=gateway.allow_drills,
        settings_json=msgspec.json.encode(settings | {"gateway": gateway}).decode(),
    )


async def shard_statuses(shards: Iterable[ShardSettings]) -> list[ShardStatus]:
    found = await asyncio.gather(*map(_shard_status, shards))
    epochs = {each.id: n.epoch for each in found for n in each.nodes if n.id == each.leader}
    if problem := restored_apart(epochs):
        for each in found:
            each.problems.append(problem)
            each.health = "down"
    return found


async def _shard_status(settings: ShardSettings) -> ShardStatus:
    return describe(settings, await probe(settings))
