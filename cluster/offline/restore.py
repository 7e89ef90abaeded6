"""Restore and recovery: starts a new epoch from a backup, or from a shard's last surviving node.

The history is replayed to the chosen entry, and one more entry begins the epoch. That ends every
session and marks every later event, so that nothing can mistake the new history for the old one.
"""

from collections.abc import Callable, Iterator
from itertools import chain

from quorumex.cluster.offline.history import StoredHistory
from quorumex.cluster.protocol.epochs import own_epoch
from quorumex.cluster.raft.records import DATA, Entry
from quorumex.cluster.service import Service
from quorumex.cluster.state_machine.inputs import BeginEpoch, Proposal, encode
from quorumex.cluster.state_machine.machine import StateMachine
from quorumex.cluster.storage.archive import NodePacks
from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.cluster.storage.extracts import copy_extracts
from quorumex.cluster.storage.snapshot_transfer import SnapshotTransfer
from quorumex.journal.errors import DamageError, StorageError
from quorumex.journal.pack_store import PackStore, Span, earliest_start

_PACK_BYTES = 64 << 20


class Restore:
    """Replays stored history once, and writes the result to each node of the new cluster."""

    def __init__(
        self,
        source: StoredHistory,
        index: int | None,
        cluster: str,
        service: Service,
        epoch: int = 0,
    ) -> None:
        """Prepare to restore up to `index`; with None, all that is held, committed or not.

        Unless an `epoch` is given, the shard gets one of its own.
        """
        self.index = max(source.commit, source.log.last) if index is None else index
        self._source = source
        self._epoch = epoch or own_epoch(cluster, self.index)
        self._chunks: list[EventChunk] = []
        self.machine = StateMachine(service, self._chunks.append, lambda: None)
        self._first: NodePacks | None = None
        self._snapshot = self._choose_snapshot()

    def fill(self, target: NodePacks, progress: Callable[[int, int], None]) -> tuple[int, int]:
        """Write the new history to a node's packs, and return its last index and term."""
        if self._first is None:
            self._replay(target, progress)
            target.refresh()
            self._first = target
        else:
            for _ in SnapshotTransfer(self._first.serve, target).steps():
                pass
        return self.machine.applied, self.machine.applied_term

    def _choose_snapshot(self) -> Span | None:
        """Return the newest intact snapshot from which the entries reach `index`.

        None means that the replay starts from the first entry.
        """
        packs = self._source.packs
        earliest = earliest_start(self._source.entry_spans(), self.index)
        fitting = [span for span in packs.snapshots.sizes if earliest <= span.last <= self.index]
        # Packs are copied whole, so starting anywhere but at the end of one would leave a gap.
        ends = {span.last for span in packs.inputs.sizes}
        complete = [span for span in fitting if span.last in ends]
        for span in reversed(complete) if complete or earliest == 0 else fitting:
            try:
                packs.snapshots.open(span).verify()
            except DamageError:
                continue
            return span
        if earliest == 0:
            return None
        newest = max(self._source.commit, self._source.log.last)
        held = ", ".join(str(span.last) for span in packs.snapshots.sizes) or "none"
        raise StorageError(
            f"index {self.index} cannot be reached from an intact snapshot: the history ends at "
            f"{newest}, and its snapshots are: {held}"
        )

    def _replay(self, target: NodePacks, progress: Callable[[int, int], None]) -> None:
        machine, source = self.machine, self._source.packs
        if self._snapshot is not None:
            pieces = source.snapshots.open(self._snapshot).records()
            machine.restore(pieces, source.snapshots.path(self._snapshot))
        _copy_through(source.inputs, target.inputs, machine.applied)
        _copy_through(source.events, target.events, machine.next_event - 1)
        copy_extracts(source, target, machine.next_event - 1)

        entries: list[Entry] = []
        size = 0
        for entry in chain(self._entries(), self._epoch_entry()):
            machine.apply(entry)
            entries.append(entry)
            size += len(entry.data)
            progress(entry.index, self.index + 1)
            if size >= _PACK_BYTES or entry.index > self.index:
                self._archive(target, entries)
                entries, size = [], 0
        target.write_snapshot_draft(machine)
        target.snapshots.publish(Span(machine.applied, machine.applied))

    def _entries(self) -> Iterator[Entry]:
        entries = self._source.entries(self.machine.applied + 1)
        while self.machine.applied < self.index:
            yield next(entries)

    def _epoch_entry(self) -> Iterator[Entry]:
        machine = self.machine
        proposal = Proposal(machine.time_ns, [BeginEpoch(self._epoch)])
        yield Entry(machine.applied + 1, machine.applied_term + 1, DATA, encode(proposal))

    def _archive(self, target: NodePacks, entries: list[Entry]) -> None:
        chunks, time_ns = self._chunks, self.machine.time_ns
        if chunks:
            span = Span(chunks[0].first, chunks[-1].end - 1)
            target.events.add(span, time_ns, ((chunk.first, encode(chunk)) for chunk in chunks))
            chunks.clear()
        span = Span(entries[0].index, entries[-1].index)
        target.inputs.add(span, time_ns, ((entry.index, encode(entry)) for entry in entries))


def _copy_through(source: PackStore, target: PackStore, last: int) -> None:
    """Copy the packs that end at or before key `last`."""
    for span in source.sizes:
        if span.last <= last:
            target.copy_from(source, span)
