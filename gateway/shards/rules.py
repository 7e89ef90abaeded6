"""Tells whether a shard's rules take commands with conditions."""

import asyncio
from typing import Final

from quorumex.gateway.shards.client import Shard
from quorumex.venue.schema.rules import CONDITIONS_VERSION

_STATUS_WAIT_S: Final = 1.0
_POLL_S: Final = 0.01


async def takes_conditions(shard: Shard, deadline: float) -> bool:
    """Whether the shard has switched to rules with conditions. Raises `CallError` if it is down.

    The sender may have heard of the switch from another gateway, before this one has. So the answer
    is no only after a status that the leader has sent since the call.
    """
    if shard.rules < CONDITIONS_VERSION:
        await shard.end_of_events(deadline)
        loop, leader = asyncio.get_running_loop(), shard.leader or 0
        old, until = shard.statuses.get(leader), min(deadline, loop.time() + _STATUS_WAIT_S)
        while shard.statuses.get(leader) is old and loop.time() < until:
            await asyncio.sleep(_POLL_S)
    return shard.rules >= CONDITIONS_VERSION
