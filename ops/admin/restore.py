"""Restores a new cluster from the histories of an old one's shards: a backup, or survivors."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from quorumex.cluster.offline.history import StoredHistory
from quorumex.cluster.offline.restore import Restore
from quorumex.cluster.protocol.epochs import joint_epoch
from quorumex.cluster.storage.archive import NodePacks
from quorumex.journal.errors import StorageError
from quorumex.ops.admin.repair import Repair
from quorumex.ops.admin.replay import (
    Progress,
    TruncatedHistory,
    empty_history,
    last_index,
    no_progress,
)
from quorumex.ops.admin.shard_summary import newest_map, summarize_history, summarize_venue
from quorumex.ops.config.file import ConfigError, ConfigFile
from quorumex.venue.schema.symbol_map import Nodes
from quorumex.venue.service import Venue


class RestoredShard(NamedTuple):
    """How far a new shard's history goes: its count of events, and its last index and new epoch."""

    events: int
    last_index: int
    epoch: int


class RestoredCluster(NamedTuple):
    """The shards that were written, and a line for each thing that was repaired or is lost."""

    shards: dict[int, RestoredShard]
    notes: list[str]


def restore_cluster(
    histories: Mapping[int, StoredHistory | None],
    old_cluster: str,
    last: Mapping[int, int] | None,
    file: ConfigFile,
    node_ids: Sequence[int] | None = None,
    progress: Progress = no_progress,
) -> RestoredCluster:
    """Create the data of these nodes of a new cluster, or of all, each shard in a new epoch.

    `histories` needs every shard of the old cluster, whichever nodes are made, with None for one
    of which nothing is left. `last` stops some at an earlier entry. Then they are made consistent.
    """
    if file.config.cluster == old_cluster:
        raise StorageError(
            f"the new cluster needs another name than {old_cluster!r}, so that no node of the old "
            "one can join it. To recover one shard within its cluster, give --shard"
        )
    nodes = by_shard(file, node_ids)
    _check_all_given(histories, max(*histories, *nodes) + 1)
    if len(histories) > len(file.shards):
        raise ConfigError(f"{file.path} has no nodes for shard {len(file.shards)}")
    if all(history is None for history in histories.values()):
        raise ConfigError("every shard is lost, so there is nothing to recover")
    histories = (
        {
            shard: TruncatedHistory(history, last[shard]) if history and shard in last else history
            for shard, history in histories.items()
        }
        if last
        else histories
    )

    def fill(restore: Restore, venue: Venue, packs: NodePacks) -> tuple[int, int]:
        end = restore.fill(packs, progress)
        if len(histories) == 1:  # It has not been summarized, which saves a replay.
            _check_all_given(histories, len(summarize_venue(venue).map.shards))
        return end

    sources, notes = _consistent(histories, file, progress)
    ends = [last_index(histories[shard] or empty_history()) for shard in sorted(histories)]
    epoch = joint_epoch(file.config.cluster, ends) if len(ends) > 1 else 0
    shards = {}
    for shard, ids in nodes.items():
        venue = Venue(shard)
        restore = Restore(sources[shard], None, file.config.cluster, venue, epoch)
        for node in ids:
            file.node_files(node).create(founding=True, fill=partial(fill, restore, venue))
        machine = restore.machine
        shards[shard] = RestoredShard(machine.next_event - 1, restore.index, machine.epoch)
    return RestoredCluster(shards, notes)


def by_shard(file: ConfigFile, node_ids: Sequence[int] | None) -> dict[int, list[int]]:
    """Group the given node ids, or by default all of the config's, by shard."""
    shards: dict[int, list[int]] = {}
    for node in node_ids or file.data_dirs():
        shards.setdefault(file.shard_of(node).shard, []).append(node)
    return dict(sorted(shards.items()))


def nodes_of(file: ConfigFile, shard: int) -> Nodes:
    """Return a shard's nodes, as the symbol map lists them."""
    return sorted((node, str(at)) for node, at in file.shards[shard].addresses.items())


def _consistent(
    histories: Mapping[int, StoredHistory | None], file: ConfigFile, progress: Progress
) -> tuple[dict[int, StoredHistory], list[str]]:
    """Return the histories, repaired where they disagree, and the notes on what was done."""
    sources = {shard: histories[shard] or empty_history() for shard in sorted(histories)}
    if len(sources) == 1:
        return sources, []
    summaries = {shard: summarize_history(shard, each, progress) for shard, each in sources.items()}
    _check_all_given(histories, len(newest_map(summaries).shards))
    repair = Repair(sources, summaries, partial(nodes_of, file))
    lost = [
        f"shard {shard} starts empty: its symbols and orders are lost, but for those named below"
        for shard in sources
        if histories[shard] is None
    ]
    return repair.apply(progress), lost + repair.notes


def _check_all_given(histories: Mapping[int, StoredHistory | None], count: int) -> None:
    for shard in range(count):
        if shard not in histories:
            raise ConfigError(
                f"there is no data for shard {shard}. Every host needs the same history of every "
                "shard, to make them agree on where each symbol is. If nothing is left of this "
                f"one, `recover --lost-shard {shard}` starts it empty"
            )
