"""Recovers one shard within its cluster, while the other shards go on trading.

The others have lost nothing, so the recovered history is made to agree with them: it gets the
moves and account changes that it has missed. They keep changing, so that is worked out only once.
The result is a *recovered shard* (recovered_shard.py), which each of its nodes is then given.
"""

import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from quorumex.cluster.offline.history import StoredHistory
from quorumex.cluster.offline.restore import Restore
from quorumex.journal.directory import make_directory
from quorumex.journal.errors import StorageError
from quorumex.ops.admin.live_shards import LiveShards
from quorumex.ops.admin.recovered_shard import RecoveredShard, Recovery, packs_in
from quorumex.ops.admin.repair import Repair
from quorumex.ops.admin.replay import Progress, Replay
from quorumex.ops.admin.restore import nodes_of
from quorumex.ops.admin.shard_summary import (
    ShardSummary,
    newest_map,
    summarize_history,
    summarize_replay,
)
from quorumex.ops.config.file import ConfigError, ConfigFile
from quorumex.venue.schema.commands import Command
from quorumex.venue.schema.internal_commands import AdoptMap, ExportSymbol, ImportChunk, TakeShare
from quorumex.venue.schema.symbol_map import OWNER
from quorumex.venue.service import Venue

_Entries = dict[int, list[Sequence[Command]]]  # By shard.


def recover_shard(
    file: ConfigFile,
    shard: int,
    history: StoredHistory,
    after_ns: int,
    out: Path,
    progress: Progress,
) -> tuple[RecoveredShard, list[str]]:
    """Write the recovered shard to the new folder `out`, and return it with notes on its repair.

    `after_ns` is when the shard was last recovered. If this fails, `out` is removed.
    """
    make_directory(out)
    try:
        live, scratch = LiveShards(file, shard, out / "others"), out / "others"
        notes: list[str] = []
        updates: _Entries = {}
        map_version = 0
        if live.ids:
            repair, map_version = _plan(file, shard, history, live, progress)
            history, notes = repair.apply(progress)[shard], repair.notes
            updates = {other: _for_live_shard(repair.entries[other]) for other in live.ids}
        recovered_ns = max(time.time_ns(), after_ns + 1)
        restore = Restore(history, None, f"{file.config.cluster} {recovered_ns}", Venue(shard))
        index, term = restore.fill(packs_in(out, create=True), progress)
        shutil.rmtree(scratch, ignore_errors=True)
        live.send(updates, map_version)
        machine = restore.machine
        place = index, term, machine.epoch, machine.next_event - 1
        recovery = Recovery(file.config.cluster, shard, *place, recovered_ns)
        return RecoveredShard.finish(out, recovery), notes
    except BaseException:
        shutil.rmtree(out, ignore_errors=True)
        raise


def _plan(
    file: ConfigFile, shard: int, own: StoredHistory, live: LiveShards, progress: Progress
) -> tuple[Repair, int]:
    """Return the repair, and the version of the newest map that it knows of."""

    def state_of(number: int, history: StoredHistory) -> ShardSummary:
        return summarize_replay(Replay(number, history, progress=progress))

    def with_own(*, with_archive: bool) -> dict[int, StoredHistory]:
        others = live.histories(with_archive=with_archive, progress=progress)
        return dict(sorted((others | {shard: own}).items()))

    histories = with_own(with_archive=False)
    summaries = {number: state_of(number, each) for number, each in histories.items()}
    if len(newest_map(summaries).shards) > len(file.shards):
        raise ConfigError(f"{file.path} has no nodes for shard {len(file.shards)}")
    if not (keeps_map := _has_missed_no_move(shard, summaries)):
        histories = with_own(with_archive=True)
        summaries = {n: summarize_history(n, each, progress) for n, each in histories.items()}
        _check_no_move_goes_on(shard, summaries)
    repair = Repair(histories, summaries, lambda n: nodes_of(file, n), keeps_map=keeps_map)
    return repair, newest_map(summaries).version


def _has_missed_no_move(shard: int, summaries: Mapping[int, ShardSummary]) -> bool:
    """Whether the shard has done its part in every move, or gateways can still have it do so."""
    own, newest = summaries[shard], newest_map(summaries)
    if own.map != newest:
        return False
    if (move := newest.move) is None or move.source != shard or own.holds_chunks:
        return True
    target = summaries[move.target]  # Anything that it has, came from a departure that is lost.
    return not (target.holds_chunks or move.symbol in target.listed)


def _check_no_move_goes_on(shard: int, summaries: Mapping[int, ShardSummary]) -> None:
    """Raise if a move can advance without this shard, since the repair would call it off."""
    move = newest_map(summaries).move
    if move is not None and shard not in (move.source, move.target):
        has_arrived = move.symbol in summaries[move.target].listed
        if shard != OWNER or not has_arrived:
            raise StorageError(f"{move.symbol} is moving; run this again once it has arrived")


def _for_live_shard(entries: list[Sequence[Command]]) -> list[Sequence[Command]]:
    """Return a shard's part of the repair, as far as it can be applied while that shard trades."""
    if any(isinstance(c, ExportSymbol | ImportChunk) for commands in entries for c in commands):
        raise StorageError(
            "a symbol's listing on a running shard needs repair too. Stop every shard, and recover "
            "them into a new cluster"
        )
    maps = [commands for commands in entries if isinstance(commands[0], AdoptMap)]
    # The shards are not updated at one moment, so no share may grow here.
    accounts: list[Sequence[Command]] = [
        [replace(c, may_grow=False) if isinstance(c, TakeShare) else c for c in commands]
        for commands in entries
        if commands not in maps
    ]
    return maps[-1:] + accounts
