"""The state of a shard's nodes, in the API's terms."""

from quorumex.cluster.net.probe import probe
from quorumex.cluster.settings import ShardSettings
from quorumex.v1.admin_pb2 import ShardStatus


async def shard_status(settings: ShardSettings) -> ShardStatus:
    shard = ShardStatus(id=settings.shard)
    for node, status in (await probe(settings)).items():
        if status is None:
            shard.nodes.add(id=node, role="down")
        else:
            shard.nodes.add(
                id=node,
                role=status.role,
                pid=status.pid,
                data_dir=status.data_dir,
                term=status.term,
                commit_index=status.commit_index,
                applied_index=status.applied_index,
                state_hash=f"{status.state_hash:016x}",
            )
    return shard
