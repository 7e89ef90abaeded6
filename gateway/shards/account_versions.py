"""Reads an account's version from the shards that are up, for `SetAccount`."""

import asyncio
import time
from collections.abc import Mapping
from typing import Final

from quorumex.api.conditions import AccountVersion
from quorumex.gateway.codec.to_venue import clip
from quorumex.gateway.errors import CallError
from quorumex.gateway.shards.pool import RETRY_S, ShardPool, from_each
from quorumex.venue.schema import reads
from quorumex.venue.schema.rules import CONDITIONS_VERSION
from quorumex.venue.schema.symbol_map import OWNER

_PATIENCE_S: Final = 0.5  # The longest that one shard may hold up a kill switch, at first.


async def read_stamps(
    shards: ShardPool, tenant: str, account: str, deadline: float
) -> dict[int, int]:
    """Return the stamp of an account's last change, for each shard that answers promptly.

    Raises `CallError` if none has answered by the deadline.
    """
    loop, patience_s = asyncio.get_running_loop(), _PATIENCE_S
    question = reads.GetAccounts([(tenant, clip(account))])
    while loop.time() < deadline:
        up = [shard for shard in shards if shard.leader is not None]
        soon = min(deadline, loop.time() + patience_s)
        answers = await from_each(*(shard.read(question, reads.Accounts, soon) for shard in up))
        if stamps := {
            shard.id: answer[0].accounts[0].stamp
            for shard, answer in zip(up, answers, strict=True)
            if not isinstance(answer, CallError)
        }:
            return stamps
        patience_s *= 2 if up else 1
        await asyncio.sleep(RETRY_S)
    raise shards[OWNER].timed_out(None)


def version_of(shards: ShardPool, stamps: Mapping[int, int]) -> str:
    """Return the version for these stamps, or "" if any of their shards could not take it."""
    if any(shards[shard].rules < CONDITIONS_VERSION for shard in stamps):
        return ""
    return str(AccountVersion(max(stamps.values()), time.time_ns()))
