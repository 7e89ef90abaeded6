"""Replays the event logs, and finds where the ledger differs. Both may be running meanwhile."""

import asyncio
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Final

from quorumex.client.errors import UnavailableError
from quorumex.cluster.net.auth import LinkAuth
from quorumex.gateway.errors import CallError
from quorumex.gateway.services.ledger import has_reached
from quorumex.gateway.shards.pool import ShardPool, from_all
from quorumex.ops.config.file import ConfigFile
from quorumex.ops.consumers.tail import Tail
from quorumex.ops.watch_only_pool import watch_only_pool
from quorumex.posttrade.accounting import Fees
from quorumex.posttrade.errors import OutageError
from quorumex.posttrade.merge import Cut
from quorumex.posttrade.partition import LedgerPartition, PartitionState, part_count
from quorumex.posttrade.reconciliation import PartitionReconciliation, imbalances
from quorumex.v1.events_pb2 import Cursor
from quorumex.venue.schema.events import skim_events

_POLL_S: Final = 0.1


@dataclass
class Reconciliation:
    fills: int
    positions: int
    differences: list[str]
    sums_to_zero: bool | None  # None if the databases were caught at different places.


def reconcile(file: ConfigFile, patience_s: float) -> Reconciliation:
    """It waits that long for the ledger to catch up, and for any shard that is down."""
    LinkAuth(file.shards[0].security)
    return asyncio.run(_with_shards(file, patience_s))


async def _with_shards(file: ConfigFile, patience_s: float) -> Reconciliation:
    async with asyncio.TaskGroup() as tasks:
        shards = watch_only_pool(file, tasks)
        shards.start()
        # An error inside the group would come out wrapped in another.
        [outcome] = await asyncio.gather(_compare(file, shards, patience_s), return_exceptions=True)
        await shards.close()
    if isinstance(outcome, BaseException):
        raise UnavailableError(str(outcome)) if isinstance(outcome, CallError) else outcome
    return outcome


async def _compare(file: ConfigFile, shards: ShardPool, patience_s: float) -> Reconciliation:
    loop = asyncio.get_running_loop()

    async def ends() -> list[Cursor]:
        await shards.wait_for_map(deadline := loop.time() + patience_s)
        await shards.refresh()
        return await from_all(*(shard.end_of_events(deadline) for shard in shards))

    due, deadline = await ends(), loop.time() + patience_s
    numbers = range(part_count(file.posttrade))
    for number in numbers:
        await _wait_for_part(file, number, due, deadline)
    audits = [await asyncio.to_thread(_read_part, file, number) for number in numbers]
    differences = [
        f"{audit.name} has not caught up with shard {end.shard}, or is of another epoch"
        for audit in audits
        for end in due
        if not has_reached(audit.state.checkpoint.complete, end)
    ]

    tail, due = Tail(shards, Cut(), skim_events), await ends()
    deadline = loop.time() + patience_s
    while not all(has_reached(tail.cut.places, end) for end in due):
        if runs := await tail.read(_POLL_S):
            deadline = loop.time() + patience_s
        elif loop.time() > deadline:
            raise UnavailableError("a shard has stopped answering")
        for run in runs:
            for audit in audits:
                audit.replay(run)
    await tail.close()

    differences += sorted(text for audit in audits for text in audit.differences())
    unbalanced = imbalances(audits)
    return Reconciliation(
        sum(audit.fill_count for audit in audits),
        sum(len(audit.positions) for audit in audits),
        list(dict.fromkeys(differences + (unbalanced or []))),
        None if unbalanced is None else not unbalanced,
    )


async def _wait_for_part(file: ConfigFile, number: int, due: list[Cursor], deadline: float) -> None:
    def state() -> PartitionState:
        with closing(LedgerPartition(file.posttrade, file.config.cluster, number)) as part:
            return part.state()

    while asyncio.get_running_loop().time() < deadline:
        with suppress(OutageError):
            complete = (await asyncio.to_thread(state)).checkpoint.complete
            if all(has_reached(complete, end) for end in due):
                return
        await asyncio.sleep(_POLL_S)


def _read_part(file: ConfigFile, number: int) -> PartitionReconciliation:
    with closing(
        LedgerPartition(file.posttrade, file.config.cluster, number, is_patient=True)
    ) as part:
        return PartitionReconciliation(part, Fees(file.posttrade.fees))
