"""`quorumex reconcile`: replays the event logs, and finds where the ledger differs from them.

The cluster and the ledger may both be running meanwhile.
"""

import asyncio
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Final

from quorumex.client.errors import UnavailableError
from quorumex.cluster.net.auth import LinkAuth
from quorumex.cluster.protocol.replies import Refused
from quorumex.gateway.errors import CallError
from quorumex.gateway.shards.client import Shard
from quorumex.gateway.shards.pool import ShardPool
from quorumex.ops.config.file import ConfigFile
from quorumex.ops.consumers.tail import LogTail, ends_of
from quorumex.ops.watch_only_pool import watch_only_pool
from quorumex.posttrade.errors import HaltError, OutageError
from quorumex.posttrade.merge import Cut, Places, has_reached
from quorumex.posttrade.partition import LedgerPartition, PartitionState, partition_count
from quorumex.posttrade.pnl import Fees
from quorumex.posttrade.reconciliation import PartitionReconciliation, imbalances
from quorumex.venue.schema.extracts import skim_events

_POLL_S: Final = 0.1


@dataclass
class Reconciliation:
    """The result: how many fills and positions were checked, and what was wrong."""

    fills: int
    positions: int
    differences: list[str]
    sums_to_zero: bool | None  # None if the databases were caught at different places.
    unchecked_fills: int = 0  # Their trades are no longer kept, so they were taken as they are.


def reconcile(file: ConfigFile, timeout_s: float) -> Reconciliation:
    """Compare the ledger with the event logs.

    It waits up to `timeout_s` for the ledger to catch up, and for any shard that is down.
    """
    LinkAuth(file.shards[0].security)
    return asyncio.run(reconcile_on_loop(file, timeout_s))


async def reconcile_on_loop(file: ConfigFile, timeout_s: float) -> Reconciliation:
    """Do the same as `reconcile`, on an event loop that is already running."""
    async with asyncio.TaskGroup() as tasks:
        shards = watch_only_pool(file, tasks)
        shards.start()
        # An error inside the group would come out wrapped in another.
        [outcome] = await asyncio.gather(_compare(file, shards, timeout_s), return_exceptions=True)
        await shards.close()
    if isinstance(outcome, BaseException):
        raise UnavailableError(str(outcome)) if isinstance(outcome, CallError) else outcome
    return outcome


async def _compare(file: ConfigFile, shards: ShardPool, timeout_s: float) -> Reconciliation:
    loop = asyncio.get_running_loop()
    due = await ends_of(shards, loop.time() + timeout_s)
    deadline, numbers = loop.time() + timeout_s, range(partition_count(file.posttrade))
    for number in numbers:
        await _wait_for_partition(file, number, due, deadline)
    kept = {shard.id: await _first_kept(shard, loop.time() + timeout_s) for shard in shards}
    checks = [await asyncio.to_thread(_read_partition, file, number, kept) for number in numbers]
    differences = [
        f"{check.name} has not caught up with shard {shard}, or is of another epoch"
        for check in checks
        for shard, end in due.items()
        if not _has_read(check.state, {shard: end})
    ]

    tail = LogTail(shards, Cut(), skim_events, may_skip=lambda n, end: end <= kept.get(n, 1))
    due = await ends_of(shards, deadline := loop.time() + timeout_s)
    while not has_reached(tail.cut.places, due):
        if runs := await tail.read(_POLL_S):
            deadline = loop.time() + timeout_s
        elif loop.time() > deadline:
            raise UnavailableError("a shard has stopped answering")
        for run in runs:
            for check in checks:
                check.replay(run)
    await tail.close()

    differences += sorted(text for check in checks for text in check.differences())
    unbalanced = imbalances(checks)
    return Reconciliation(
        sum(check.fill_count for check in checks),
        sum(len(check.positions) for check in checks),
        list(dict.fromkeys(differences + (unbalanced or []))),
        None if unbalanced is None else not unbalanced,
        sum(check.unchecked_count for check in checks),
    )


async def _wait_for_partition(file: ConfigFile, number: int, due: Places, deadline: float) -> None:
    """Wait until one of the ledger's databases has reached `due`, or until the deadline."""

    def state() -> PartitionState:
        with closing(LedgerPartition(file.posttrade, file.config.cluster, number)) as partition:
            partition.check_schema(needs_history=True)
            return partition.state()

    while asyncio.get_running_loop().time() < deadline:
        with suppress(OutageError, HaltError):  # It may yet be rewound to this cluster.
            if _has_read(await asyncio.to_thread(state), due):
                return
        await asyncio.sleep(_POLL_S)


def _has_read(state: PartitionState, due: Places) -> bool:
    checkpoint = state.checkpoint
    return has_reached(checkpoint.complete, due) and has_reached(checkpoint.cut.places, due)


async def _first_kept(shard: Shard, deadline: float) -> int:
    """Return the number of the oldest event that a shard keeps, whole or in an extract."""
    try:
        async with asyncio.timeout_at(deadline):
            answer = await shard.events(1, 2, or_extracts=True)
    except TimeoutError:
        raise shard.timed_out(None) from None
    return answer.next_kept or 1 if isinstance(answer, Refused) else 1


def _read_partition(file: ConfigFile, number: int, kept: dict[int, int]) -> PartitionReconciliation:
    with closing(
        LedgerPartition(file.posttrade, file.config.cluster, number, allows_slow_queries=True)
    ) as partition:
        partition.check_schema(needs_history=True)
        return PartitionReconciliation(partition, Fees(file.posttrade.fees), kept)
