"""A snapshot on demand: log the point, and wait until every voter that is up has stored it."""

import asyncio

from quorumex.cluster.answers import Done
from quorumex.cluster.inputs import TakeSnapshot
from quorumex.cluster.net.probe import probe
from quorumex.cluster.protocol import Status
from quorumex.gateway.failure import CallError
from quorumex.gateway.shard import Shard, expect

_POLL_S = 0.05


async def snapshot_everywhere(shard: Shard, timeout_s: float) -> int:
    index, late = 0, dict[int, Status]()
    try:
        async with asyncio.timeout(timeout_s):
            # A node that is still busy with the last snapshot skips this one, so go round again.
            while not index or late:
                index = expect(await shard.ask(TakeSnapshot()), Done).index
                while (late := await _lacking(shard, index)) and any(
                    status.applied_index < index or status.is_housekeeping
                    for status in late.values()
                ):
                    await asyncio.sleep(_POLL_S)
    except TimeoutError:
        if not late:
            raise shard.timed_out(None) from None
        raise CallError.gave_up(f"node {min(late)} has not finished snapshot {index}") from None
    return index


async def _lacking(shard: Shard, index: int) -> dict[int, Status]:
    late = {
        node: status
        for node, status in (await probe(shard.settings)).items()
        if status
        and status.role != "learner"
        and (status.snapshot_index, not status.is_housekeeping) < (index, True)
    }
    for node, status in late.items():
        if status.trouble and status.applied_index >= index:
            raise CallError.gave_up(f"node {node}: {status.trouble}")
    return late
