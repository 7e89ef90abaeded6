"""Verifies a stopped cluster across its shards: each symbol is listed once, as the map says."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from quorumex.cluster.offline.history import StoredHistory
from quorumex.cluster.storage.data_dir import NodeFiles
from quorumex.ops.admin.shard_summary import (
    ShardSummary,
    listing_problems,
    newest_map,
    summarize_history,
)


def cross_check(nodes: Mapping[int, Sequence[NodeFiles]], shard_count: int | None) -> list[str]:
    """Describe what is inconsistent among these shards, given their nodes' intact data.

    Each is taken as its newest log leaves it, since a node may stop before it has stored how far
    that is committed. `shard_count` is how many shards the cluster has, if that is known.
    """
    summaries = {shard: _summarize(shard, replicas) for shard, replicas in nodes.items()}
    problems, mapped = listing_problems(summaries), len(newest_map(summaries).shards)
    if shard_count is not None and shard_count < mapped:
        problems.append(f"the symbol map has {mapped} shards, but the cluster only {shard_count}")
    return problems


def _summarize(shard: int, replicas: Sequence[NodeFiles]) -> ShardSummary:
    def end(history: StoredHistory) -> tuple[int, int]:
        return history.log.last_term, history.log.last

    with ExitStack() as locks:
        for files in replicas:
            locks.enter_context(files.lock())
        histories = (files.history(with_events=False) for files in replicas)
        return summarize_history(shard, max(histories, key=end))
