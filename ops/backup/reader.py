"""Opens a backup for reading, and finds each shard's history as of a time."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from quorumex.cluster.offline.history import StoredHistory
from quorumex.cluster.offline.log_times import earliest_time, end_time, index_at, time_from
from quorumex.journal.errors import StorageError
from quorumex.journal.pack_store import Span
from quorumex.ops.admin.times import format_time
from quorumex.ops.backup.manifest import MANIFEST_NAME, ShardCopy, read_manifest
from quorumex.ops.backup.shard_backup import ShardBackup
from quorumex.ops.backup.store import Store, open_store
from quorumex.ops.config.file import ConfigError


class NotInBackupError(ConfigError):
    """What was asked for is not there: the location holds no backup, or it lacks that time."""


class BackedUp(NamedTuple):
    """One history of a shard, which has every entry up to log time `complete_ns`."""

    history: StoredHistory
    complete_ns: int

    @property
    def oldest_ns(self) -> int:
        """The earliest time that can be restored; 0 if the history has its first entry."""
        packs = self.history.packs
        if packs.inputs.holding(1) or not packs.snapshots.sizes:
            return 0
        return packs.snapshots.open(min(packs.snapshots.sizes)).index.time_ns

    def gaps(self) -> Iterator[str]:
        """Describe the entries and events that the nodes had deleted before they were copied."""
        packs = self.history.packs
        for gap in _between(packs.inputs.sizes):
            if gap.first > 1:
                yield f"entries {gap.first} to {gap.last} are missing, so their time cannot be had"
        for gap in _between([*packs.events.sizes, *packs.extracts.sizes]):
            yield f"events {gap.first} to {gap.last} are missing, so no ledger can be rebuilt"


def _between(spans: Iterable[Span]) -> Iterator[Span]:
    """Yield the keys from 1 on that lie before some span, and in none."""
    due = 1
    for span in sorted(spans):
        if span.first > due:
            yield Span(due, span.first - 1)
        due = max(due, span.last + 1)


class Backup:
    """A backup as one manifest lists it. A writer may go on adding to it meanwhile."""

    def __init__(self, location: str) -> None:
        """Raises `StorageError` if the manifest is damaged, or a pack that it lists is missing."""
        store = open_store(location)
        if (manifest := read_manifest(store)) is None:
            raise NotInBackupError(
                f"{store.name} is not a finished backup: it has no {MANIFEST_NAME}"
            )
        self.name = store.name
        self.manifest = manifest
        sizes = store.sizes()
        self.histories = [  # By shard: those that recoveries have ended, and then the current one.
            [_open(store, sizes, shard, each) for each in (*copy.earlier, copy)]
            for shard, copy in enumerate(manifest.shards)
        ]
        self.latest = [histories[-1] for histories in self.histories]

    def shard(self, shard: int) -> BackedUp:
        if shard >= len(self.histories):
            raise NotInBackupError(f"{self.name} has no shard {shard}")
        return self.latest[shard]

    def time_range(self, wanted_ns: int | None = None) -> tuple[int, int]:
        """Return the earliest and the latest time to which every shard can be restored.

        Looking for a reset of log time reads every pack, so that is done only if the range would
        otherwise start after its end, or after `wanted_ns`.
        """
        firsts = [histories[0] for histories in self.histories]
        starts = [(each.history, each.oldest_ns) for each in firsts if each.oldest_ns]
        starts = starts or [(firsts[0].history, time_from(firsts[0].history, 1))]
        end_ns = min(each.complete_ns for each in self.latest)
        limit_ns = end_ns if wanted_ns is None else wanted_ns
        return max(ns if ns <= limit_ns else earliest_time(each, ns) for each, ns in starts), end_ns

    def describe_range(self) -> str:
        oldest_ns, end_ns = self.time_range()
        if (oldest := format_time(oldest_ns, round_up=True)) > (end := format_time(end_ns)):
            return f"{self.name} can be restored only as a whole, which ends at {end}"
        return f"{self.name} can be restored to any time from {oldest} to {end}"

    def at(self, time_ns: int) -> list[tuple[BackedUp, int]]:
        """Return each shard's history at a time, and its last entry by then."""
        oldest_ns, end_ns = self.time_range(time_ns)
        if not oldest_ns <= time_ns <= end_ns:
            cause = (
                "is after the backup's end" if time_ns > end_ns else "is before its oldest point"
            )
            cause = "is in the future" if time_ns > max(end_ns, time.time_ns()) else cause
            raise NotInBackupError(f"{self.describe_range()}, and {format_time(time_ns)} {cause}")
        found = []
        for shard, histories in enumerate(self.histories):
            then = next(each for each in histories if time_ns <= each.complete_ns)
            if (index := index_at(then.history, time_ns)) is None:
                raise NotInBackupError(self._describe_gap(shard, then.history, time_ns))
            found.append((then, index))
        return found

    def _describe_gap(self, shard: int, history: StoredHistory, time_ns: int) -> str:
        snapshots = history.packs.snapshots
        times = (snapshots.open(span).index.time_ns for span in snapshots.sizes)
        resumes_ns = next((each for each in times if each > time_ns), end_time(history))
        return (
            f"{self.name} lacks the entries of shard {shard} at {format_time(time_ns)}. "
            f"The next time that it has is {format_time(resumes_ns, round_up=True)}"
        )


def _open(store: Store, sizes: dict[str, int], shard: int, copy: ShardCopy) -> BackedUp:
    backup = ShardBackup(store, sizes, shard, copy)
    if backup.lost:
        raise StorageError(f"{store.name} has lost {backup.lost[0]}")
    if backup.reach != copy.index or not copy.index:
        cause = f"the packs of shard {shard} end at entry {backup.reach}, not {copy.index}"
        raise StorageError(f"{store.name} is incomplete: {cause}")
    history = StoredHistory(backup.packs)
    return BackedUp(history, copy.time_ns or end_time(history))
