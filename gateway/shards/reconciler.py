"""Finishes cross-shard work, whoever began it: map copies, kill switches, credit limits, moves.

Every gateway runs a reconciler, and it keeps no state that matters. What is left to do is recorded
in the shards, as their map versions and their pending syncs: the kill switches and credit limits
that other shards have yet to get. Each step is safe to repeat, or to run on two gateways at once.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, repeat
from typing import Final

from msgspec.structs import replace

from quorumex.gateway.errors import CallError
from quorumex.gateway.shards import credit_splits
from quorumex.gateway.shards.client import Shard
from quorumex.gateway.shards.migration import advance_move
from quorumex.gateway.shards.pool import ShardPool, from_all, from_each
from quorumex.venue.schema import internal_commands, reads
from quorumex.venue.schema.commands import Command
from quorumex.venue.schema.internal_commands import Credit, KillSwitch
from quorumex.venue.schema.symbol_map import OWNER, unique_after

_POLL_S: Final = 0.25
_STEP_TIMEOUT_S: Final = 2.0
_MAX_BLOCKED_SYNCS: Final = 10_000  # Credit limits beyond these wait until all shards are up.

_Confirmed = set[tuple[object, ...]]  # Each is a shard and an update that it has applied.


class Reconciler:
    """Asks each shard that has changed for unfinished cross-shard work, and carries it out.

    With `read_only`, it keeps the pool's map up to date and changes nothing.
    """

    def __init__(self, shards: ShardPool, *, read_only: bool = False) -> None:
        self._shards = shards
        self._read_only = read_only
        self._wake_ups: dict[int, asyncio.Event] = {}
        self._move_wake_up = asyncio.Event()
        self._settled: dict[Shard, object] = {}  # The state in which each had nothing to be done.
        shards.spawn(self._poll())
        shards.on_shard = lambda shard: shards.spawn(self._reconcile_shard(shard))
        if not read_only:
            shards.spawn(self._reconcile_moves())

    def wake(self) -> None:
        """Look for work at once, without waiting for the next poll."""
        for wake_up in (*self._wake_ups.values(), self._move_wake_up):
            wake_up.set()

    async def _poll(self) -> None:
        """Wake the task of each shard that may have work. Only a new entry or map can bring any."""
        while True:
            await asyncio.sleep(_POLL_S)
            for shard, settled in self._settled.items():
                if settled != self._state_of(shard):
                    self._wake_ups[shard.id].set()
            if self._shards.map.move is not None:
                self._move_wake_up.set()

    def _state_of(self, shard: Shard) -> object:
        return shard.progress, self._shards.map.version

    async def _reconcile_shard(self, shard: Shard) -> None:
        wake_up = self._wake_ups[shard.id] = asyncio.Event()
        confirmed: _Confirmed = set()
        while True:
            wake_up.clear()
            version, state = self._shards.map.version, self._state_of(shard)
            self._settled[shard] = None
            with suppress(CallError):  # A shard is down. The next round starts again.
                pending = await self._shards.pending_sync(shard, None)
                if not self._read_only and shard.id < len(self._shards):
                    await self._share_map(shard, pending.map_version)
                    confirmed = await self._sync_pending(shard, pending, confirmed)
                has_work = pending.map_version != version or pending.switches or pending.credits
                if version and (self._read_only or not has_work):
                    self._settled[shard] = state
            if self._shards.map.version != version:
                self.wake()
            await wake_up.wait()

    async def _reconcile_moves(self) -> None:
        while True:
            self._move_wake_up.clear()
            if self._shards.map.move is not None:
                with suppress(CallError):
                    await advance_move(self._shards, self._shards.map)
                    self.wake()
                    self._move_wake_up.clear()
            await self._move_wake_up.wait()

    async def _share_map(self, shard: Shard, its_version: int) -> None:
        """Give the shard the newest map if it is behind, or create the cluster's first map."""
        shards, adopt = self._shards, None
        if its_version < shards.map.version:
            adopt = internal_commands.AdoptMap(shards.map)
        if adopt is not None or (its_version == 0 and shard.id == OWNER):
            nodes = [[(n, str(at)) for n, at in s.addresses.items()] for s in shards.configured]
            await shards.execute(
                shard.id, [adopt or internal_commands.CreateMap(nodes)], _deadline()
            )
            await shards.pending_sync(shard, _deadline())

    async def _sync_pending(
        self, origin: Shard, pending: reads.PendingSync, confirmed: _Confirmed
    ) -> _Confirmed:
        """Send `origin`'s pending kill switches and credit limits to every shard.

        Returns the confirmations of the syncs that are still unfinished, so that while one shard is
        down the others are not sent the same update again. Splitting a million limits takes
        minutes, so kill switches go before each page of those.
        """
        still_needed: _Confirmed = set()
        blocked = 0
        while pending.switches or pending.credits:
            await self._sync_switches(origin, pending.switches, confirmed, still_needed)
            if blocked:
                pending = await self._shards.pending_sync(origin, _deadline(), blocked)
            if not pending.credits or blocked >= _MAX_BLOCKED_SYNCS:
                break
            blocked += await self._sync_credits(origin, pending.credits, confirmed, still_needed)
            pending = await self._shards.pending_sync(origin, _deadline())
        return still_needed

    async def _sync_switches(
        self,
        origin: Shard,
        switches: list[KillSwitch],
        confirmed: _Confirmed,
        still_needed: _Confirmed,
    ) -> None:
        """Copy kill switches to every shard, page by page, and settle those that all have."""
        blocked = 0
        while switches:
            shards = list(self._shards)
            everywhere = await self._broadcast(shards, switches, confirmed, still_needed)
            done = [
                internal_commands.EndSync(switch, None, len(shards))
                for switch in compress(switches, everywhere)
            ]
            blocked += len(switches) - await self._settle(origin, done)
            switches = (await self._shards.pending_sync(origin, _deadline(), blocked)).switches

    async def _sync_credits(
        self, origin: Shard, limits: list[Credit], confirmed: _Confirmed, still_needed: _Confirmed
    ) -> int:
        """Give every shard its share of these limits, and return how many are still pending.

        No share grows until every shard has shrunk to its new one, and the exposures still fit.
        """
        shards, splits = list(self._shards), await self._split(origin, limits)
        shrunk = list(
            compress(splits, await self._broadcast(shards, splits, confirmed, still_needed))
        )
        safe = await self._check_splits(origin, shrunk)
        if safe:
            growth = [internal_commands.TakeShare(credit, may_grow=True) for credit in safe]
            await from_all(*(self._shards.execute(s.id, growth, _deadline()) for s in shards))
        done = [internal_commands.EndSync(None, credit, len(shards)) for credit in safe]
        return len(limits) - await self._settle(origin, done)

    async def _check_splits(self, origin: Shard, shrunk: list[Credit]) -> list[Credit]:
        """Return the splits that are safe to grow to, and log a new round of any that is not."""
        limited = [credit for credit in shrunk if credit.limit]
        safe = [credit for credit in shrunk if not credit.limit]
        usages = await credit_splits.read_usage(self._shards, limited, _deadline())
        corrections = []
        for credit, usage in zip(limited, usages, strict=True):
            if not usage.is_complete:
                continue
            if credit_splits.fits(credit, usage.exposures):
                safe.append(credit)
            else:
                next_round = replace(credit, round=unique_after(credit.round, origin.id))
                corrections.append(_sync_command(credit_splits.split(next_round, usage.exposures)))
        if corrections:
            await self._shards.execute(origin.id, corrections, _deadline())
        return safe

    async def _settle(self, origin: Shard, done: list[internal_commands.EndSync]) -> int:
        """Tell `origin` that these syncs are complete, and return how many it accepted."""
        results = await self._shards.execute(origin.id, done, _deadline()) if done else ()
        return sum(not result.reason for result in results)

    async def _broadcast(
        self,
        shards: list[Shard],
        updates: Sequence[KillSwitch | Credit],
        confirmed: _Confirmed,
        still_needed: _Confirmed,
    ) -> list[bool]:
        """Send the updates to the shards, and return for each whether all have applied it.

        A shard applies a credit limit by shrinking its share to it.
        """

        async def send_to(shard: Shard) -> None:
            unconfirmed = [item for item in updates if _key(shard, item) not in confirmed]
            if unconfirmed and shard.leader is not None:
                commands = [_sync_command(item) for item in unconfirmed]
                results = await self._shards.execute(shard.id, commands, _deadline())
                taken = (item for item, r in zip(unconfirmed, results, strict=True) if not r.reason)
                confirmed.update(_key(shard, item) for item in taken)

        await from_each(*map(send_to, shards))
        everywhere = []
        for item in updates:
            keys = [key for shard in shards if (key := _key(shard, item)) in confirmed]
            everywhere.append(len(keys) == len(shards))
            if everywhere[-1]:
                confirmed.difference_update(keys)
            else:
                still_needed.update(keys)
        return everywhere

    async def _split(self, origin: Shard, limits: list[Credit]) -> list[Credit]:
        """Log a split at `origin` for each limit that needs one, and return those now decided."""
        undecided = [credit for credit in limits if credit.limit and not credit.shares]
        decided = [credit for credit in limits if not credit.limit or credit.shares]
        usages = await credit_splits.read_usage(self._shards, undecided, _deadline())
        plans = map(credit_splits.plan, undecided, usages, repeat(origin.id))
        if not (splits := [each for each in plans if each is not None]):
            return decided
        commands = list(map(internal_commands.SplitCredit, splits))
        results = await self._shards.execute(origin.id, commands, _deadline())
        return decided + [s for s, result in zip(splits, results, strict=True) if not result.reason]


def _sync_command(item: KillSwitch | Credit) -> Command:
    if isinstance(item, KillSwitch):
        return internal_commands.CopyKillSwitch(item)
    return internal_commands.TakeShare(item, may_grow=False)


def _key(shard: Shard, item: KillSwitch | Credit) -> tuple[object, ...]:
    version = item.stamp if isinstance(item, KillSwitch) else item.version
    return shard.id, item.tenant, item.account, version


def _deadline() -> float:
    return asyncio.get_running_loop().time() + _STEP_TIMEOUT_S
