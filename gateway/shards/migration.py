"""Drives a symbol's migration between shards, from whichever step it has reached to its end.

venue/sharding/coordination.py has the rules.
"""

import asyncio
import logging
from typing import Final

from quorumex.gateway.errors import CallError
from quorumex.gateway.shards.pool import ShardPool, from_all
from quorumex.venue.schema import internal_commands, reads
from quorumex.venue.schema.commands import Command
from quorumex.venue.schema.reject_reasons import BAD_MOVE
from quorumex.venue.schema.symbol_map import OWNER, Move, SymbolMap

_STEP_TIMEOUT_S: Final = 30.0  # Encoding or restoring a million orders is one step.
_CHUNK_BYTES_PER_READ: Final = 512 << 10

_log = logging.getLogger(__name__)


async def advance_move(shards: ShardPool, moving: SymbolMap) -> None:
    """Carry out the remaining steps of the move in this map, if it has one.

    Raises `CallError` if a shard is down or another gateway is ahead. Call it again then.
    """
    move, adopt = moving.move, internal_commands.AdoptMap(moving)
    if move is None:
        return
    await _run(shards, move.target, [adopt])  # While it is down, the symbol stays where it is.
    await _check_target_is_synced(shards, move)
    if shards[move.target].rules < shards[move.source].rules:
        raise CallError.gave_up("the target has yet to switch to the source's rules")
    if await _is_listed_on_both(shards, move, adopt):
        reason = BAD_MOVE  # The target would ignore the delivery, and the source then drop it.
    else:
        depart = internal_commands.ExportSymbol(move.number)
        [*_, reason] = await _run(shards, move.source, [adopt, depart])
    if not reason:
        await _deliver(shards, move)
    elif reason != BAD_MOVE:
        raise CallError.gave_up(reason)
    await _run(shards, OWNER, [internal_commands.EndMove(move.number, has_arrived=not reason)])
    await shards.read_newest_map(_deadline())
    _log.info("%a is on shard %d", move.symbol, move.source if reason else move.target)


async def waits_for_syncs(shards: ShardPool, move: Move, deadline: float) -> bool:
    """Whether the move is yet to leave for a new shard, as it will only once no sync is pending."""
    if not await _is_target_new(shards, move, deadline):
        return False
    packed, _ = await shards[move.source].read(
        reads.GetMigrationChunks(0, 0), reads.MigrationChunks, deadline
    )
    return packed.move < move.number or (packed.move == move.number and not packed.count)


async def _is_target_new(shards: ShardPool, move: Move, deadline: float) -> bool:
    if move.target < shards.map.hashed_shards:
        return False
    listed, _ = await shards[move.target].read(reads.ListInstruments(), reads.Instruments, deadline)
    return not listed.instruments


async def _check_target_is_synced(shards: ShardPool, move: Move) -> None:
    """Raise if the target is a new shard that may lack some kill switch or credit limit."""
    if await waits_for_syncs(shards, move, _deadline()):
        for pending in await from_all(*(shards.pending_sync(s, _deadline()) for s in shards)):
            if pending.switches or pending.credits or pending.map_version < shards.map.grown_in:
                raise CallError.gave_up("the new shard has yet to hear of some accounts")


async def _is_listed_on_both(shards: ShardPool, move: Move, adopt: Command) -> bool:
    """Whether the target lists the symbol although it has not left the source.

    The target is asked first, since another gateway may carry out the move meanwhile.
    """
    if not (await _read_chunks(shards, move, move.target, 0, 0)).is_listed:
        return False
    await _run(shards, move.source, [adopt])
    return (await _read_chunks(shards, move, move.source, 0, 0)).is_listed


async def _deliver(shards: ShardPool, move: Move) -> None:
    """Copy the migration's chunks from the source to the target, until that lists the symbol."""
    while not (arrived := await _read_chunks(shards, move, move.target, 0, 0)).is_listed:
        migration = await _read_chunks(
            shards, move, move.source, arrived.count, _CHUNK_BYTES_PER_READ
        )
        numbered = enumerate(migration.chunks, arrived.count)
        deliveries = [
            internal_commands.ImportChunk(move.number, n, migration.count, chunk)
            for n, chunk in numbered
        ]
        if any(await _run(shards, move.target, [*deliveries])):
            raise CallError.gave_up("the target has refused a chunk")


async def _read_chunks(
    shards: ShardPool, move: Move, shard: int, first: int, size: int
) -> reads.MigrationChunks:
    """Read about `size` bytes of a shard's chunks, from `first`. Raise if the move is over."""
    migration, _ = await shards[shard].read(
        reads.GetMigrationChunks(first, size), reads.MigrationChunks, _deadline()
    )
    if migration.move != move.number:
        raise CallError.gave_up("the move is over")
    return migration


async def _run(shards: ShardPool, shard: int, commands: list[Command]) -> list[str]:
    """Execute commands on a shard, and return each one's reject reason, which may be empty."""
    return [result.reason for result in await shards.execute(shard, commands, _deadline())]


def _deadline() -> float:
    return asyncio.get_running_loop().time() + _STEP_TIMEOUT_S
