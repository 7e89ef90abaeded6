"""Decides how a credit limit is split among the shards, and whether a split is safe to grow to.

A shard can take an account's exposure up to its share, and keeps any exposure that is above that.
So the greater of the two, summed over the shards, must stay within the limit. Orders go on while a
split is made, so this is checked against exposures that are read after every shard has shrunk.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

from msgspec.structs import replace

from quorumex.engine.price import format_price, parse_amount
from quorumex.gateway.errors import CallError
from quorumex.gateway.shards.client import Shard
from quorumex.gateway.shards.migration import waits_for_syncs
from quorumex.gateway.shards.pool import ShardPool
from quorumex.venue.schema import reads
from quorumex.venue.schema.internal_commands import Credit
from quorumex.venue.schema.symbol_map import OWNER


@dataclass(frozen=True, slots=True)
class Usage:
    """An account as each shard that answered sees it, by shard."""

    views: dict[int, reads.AccountView]
    shard_count: int
    is_complete: bool  # Every shard answered, and no symbol was between two of them.

    @property
    def exposures(self) -> list[int]:
        return [_amount(view.exposure) for view in self.views.values()]


async def read_usage(shards: ShardPool, limits: Sequence[Credit], deadline: float) -> list[Usage]:
    """Ask every shard that is up about the accounts of these limits."""
    if not limits:
        return []
    question = reads.GetAccounts([(credit.tenant, credit.account) for credit in limits])

    async def ask(shard: Shard) -> list[reads.AccountView]:
        with suppress(CallError):
            if shard.leader is not None:
                return (await shard.read(question, reads.Accounts, deadline))[0].accounts
        return []

    before = shards.map
    answers = await asyncio.gather(*map(ask, shards))
    is_complete = False
    if all(answers):
        has_no_transit = before.move is None or await waits_for_syncs(shards, before.move, deadline)
        latest = await shards.pending_sync(shards[OWNER], deadline)
        if latest.map_version != before.version:
            raise CallError.gave_up("the symbol map has changed")
        is_complete = has_no_transit
    return [
        Usage({n: views[at] for n, views in enumerate(answers) if views}, len(answers), is_complete)
        for at in range(len(limits))
    ]


def plan(credit: Credit, usage: Usage, origin: int) -> Credit | None:
    """Return the limit with its shares decided, or None if the shards may keep those they have.

    While some exposure is unknown, it could be all of a lowered limit, so every share is zero.
    """
    if usage.is_complete:
        return split(credit, usage.exposures)
    if _may_be_lowered(credit, usage, origin):
        return replace(credit, shares=["0"] * usage.shard_count)
    return None


def split(credit: Credit, exposures: list[int]) -> Credit:
    """Divide a credit limit among the shards, given the account's exposure on each.

    Each gets its exposure and an equal part of the rest. A limit below the total exposure is
    divided pro rata.
    """
    limit, used = _amount(credit.limit), sum(exposures)
    if used > limit:
        shares = [limit * exposure // used for exposure in exposures]
    else:
        shares = [exposure + (limit - used) // len(exposures) for exposure in exposures]
    return replace(credit, shares=list(map(format_price, shares)))


def fits(credit: Credit, exposures: list[int]) -> bool:
    """Whether a split gives out the whole limit, and lets the total exposure grow only up to it."""
    limit, shares = _amount(credit.limit), list(map(_amount, credit.shares))
    reachable = sum(map(max, zip_longest(shares, exposures, fillvalue=0)))
    return sum(shares) > limit - len(shares) and reachable <= max(limit, sum(exposures))


def _may_be_lowered(credit: Credit, usage: Usage, origin: int) -> bool:
    """Whether any shard may be trading under a higher limit than this one, or under none."""
    others = [view.credit_limit for shard, view in usage.views.items() if shard != origin]
    if credit.round == 0 and not (others and all(others)):
        return True
    return any(_amount(other) > _amount(credit.limit) for other in others)


def _amount(text: str) -> int:
    return parse_amount(text) or 0
