"""The state of a shard's nodes, in the API's terms."""

import asyncio
from collections.abc import Iterable

import msgspec

from quorumex import __version__
from quorumex.cluster.net.peers import addresses_of
from quorumex.cluster.net.probe import newest_members, probe
from quorumex.cluster.settings import NodeSettings, ShardSettings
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
    return await asyncio.gather(*map(_shard_status, shards))


async def _shard_status(settings: ShardSettings) -> ShardStatus:
    statuses = await probe(settings)
    members = newest_members(statuses.values())
    addresses = addresses_of(members, settings)
    kinds = dict.fromkeys(members.voters, "voter") | dict.fromkeys(members.learners, "learner")
    shard = ShardStatus(id=settings.shard, highest_node_id=members.highest_id)
    for node, status in statuses.items():
        out = shard.nodes.add(id=node, role="down", member=kinds.get(node, ""))
        out.address = str(addresses.get(node, ""))
        if status is not None:
            out.role, out.pid, out.data_dir = status.role, status.pid, status.data_dir
            out.term, out.epoch, out.commit_index = status.term, status.epoch, status.commit_index
            out.applied_index, out.snapshot_index = status.applied_index, status.snapshot_index
            out.state_hash = f"{status.state_hash:016x}"
    return shard
