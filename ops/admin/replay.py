"""Replays a shard's stored history in memory, and extends it with entries that no leader wrote."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import islice
from typing import Final, cast

from quorumex.cluster.offline.history import StoredHistory
from quorumex.cluster.protocol.replies import Answer, Applied, Opened
from quorumex.cluster.raft.records import DATA, Entry
from quorumex.cluster.state_machine import inputs
from quorumex.cluster.state_machine.machine import StateMachine
from quorumex.cluster.storage.archive import NodePacks
from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.journal.disk import Folder
from quorumex.journal.errors import DamageError, StorageError
from quorumex.journal.pack_store import Span, earliest_start
from quorumex.venue.schema import reads
from quorumex.venue.schema.commands import Command, CommandBatch, Result, decode_results, encode
from quorumex.venue.service import Venue

_OWNER: Final = "recovery"
_SESSION_TIMEOUT_MS: Final = 60_000  # Log time stands still while the session is used.
_ALL: Final = 1 << 60

Progress = Callable[[int, int], None]


def no_progress(_done: int, _total: int) -> None:
    pass


def last_index(history: StoredHistory) -> int:
    """Return the index of the newest entry that a history holds, committed or not."""
    return max(history.commit, history.log.last)


class _EmptyFolder:
    def names(self) -> list[str]:
        return []


def empty_history() -> StoredHistory:
    """Return the history of a shard that has logged nothing."""
    folder = cast(Folder, _EmptyFolder())
    return StoredHistory(NodePacks(folder, folder))


class Replay:
    """A shard's venue as its history leaves it, to which more commands can be applied."""

    def __init__(
        self,
        shard: int,
        history: StoredHistory,
        index: int | None = None,
        progress: Progress = no_progress,
        on_chunk: Callable[[EventChunk], None] = lambda _: None,
    ) -> None:
        """Replay up to `index`, or to the end. Raises `StorageError` if that cannot be reached."""
        self.venue = Venue(shard)
        self.added: list[Entry] = []  # The entries that have been made here.
        self._shard = shard
        self.machine = machine = StateMachine(self.venue, on_chunk, lambda: None)
        self._session: inputs.SessionId | None = None
        self._batches = 0
        last = last_index(history) if index is None else index
        self._load_snapshot(history, last)
        self.first_event = machine.next_event  # The first that `on_chunk` is given.
        for entry in islice(history.entries(machine.applied + 1), last - machine.applied):
            machine.apply(entry)
            progress(entry.index, last)

    def execute(self, commands: Sequence[Command]) -> list[Result]:
        """Apply commands as one more entry, at the history's last time, and return the results."""
        if self._session is None:
            opened = self._append(inputs.OpenSession(_OWNER, _ALL, _SESSION_TIMEOUT_MS))
            self._session = cast(Opened, opened).session
        request = encode(CommandBatch(self._shard, _ALL, "", list(commands)))
        self._batches += 1
        batch = inputs.Batch(self._session, _OWNER, self._batches, self._batches - 1, request)
        return decode_results(cast(Applied, self._append(batch)).reply)

    def use_rules(self, version: int) -> None:
        """Switch to this version of the rules by one more entry, if it is newer."""
        if version > self.machine.rules:
            self._append(inputs.UseRules(version))

    def migration_chunks(self) -> list[bytes]:
        """Return the chunks that the shard holds of the symbol that is moving."""
        answer = self.venue.query(encode(reads.GetMigrationChunks(0, _ALL)), lambda: None)
        return cast(reads.MigrationChunks, reads.decode_view(answer)).chunks

    def _append(self, item: inputs.Input) -> Answer:
        machine = self.machine
        data = inputs.encode(inputs.Proposal(machine.time_ns, [item]))
        self.added.append(Entry(machine.applied + 1, max(1, machine.applied_term), DATA, data))
        return machine.apply(self.added[-1])[0]

    def _load_snapshot(self, history: StoredHistory, last: int) -> None:
        """Load the newest intact snapshot from which the entries reach `last`, if there is one.

        One whose events have been archived is preferred, so that no event is skipped.
        """
        store, earliest = history.packs.snapshots, earliest_start(history.entry_spans(), last)
        spans = history.packs.complete_snapshots()[::-1]
        if earliest:
            spans += [span for span in store.sizes if span not in spans]
        for span in spans:
            if earliest <= span.last <= last:
                try:
                    store.open(span).verify()
                except DamageError:
                    continue
                self.machine.restore(store.open(span).records(), store.path(span))
                return
        if earliest:
            raise StorageError(
                f"shard {self._shard}: index {last} cannot be reached from an intact snapshot"
            )


def all_chunks(shard: int, history: StoredHistory, first: int) -> Iterator[EventChunk]:
    """Yield the stored chunks from event `first` on, and then those that the later entries give."""
    for chunk in history.chunks(first):
        yield chunk
        first = chunk.end
    start, replayed = history.packs.snapshots.last, list[EventChunk]()
    machine = Replay(shard, history, start, on_chunk=replayed.append).machine
    replayed.clear()
    for entry in history.entries(start + 1):
        machine.apply(entry)
        yield from (chunk for chunk in replayed if chunk.end > first)
        replayed.clear()


class TruncatedHistory(StoredHistory):
    """A stored history as it was when `index` was its last entry, and committed."""

    def __init__(self, stored: StoredHistory, index: int) -> None:
        super().__init__(copy(stored.packs))
        snapshots = self.packs.snapshots = copy(stored.packs.snapshots)
        snapshots.sizes = {s: size for s, size in snapshots.sizes.items() if s.last <= index}
        self._stored = stored
        self._index = index

    @property
    def commit(self) -> int:
        return self._index

    def entry_spans(self) -> list[Span]:
        spans = (span for span in self._stored.entry_spans() if span.first <= self._index)
        return [Span(span.first, min(span.last, self._index)) for span in spans]

    def entries(self, first: int) -> Iterator[Entry]:
        for entry in self._stored.entries(first) if first <= self._index else ():
            if entry.index <= self._index:
                yield entry
            if entry.index >= self._index:  # What follows is not read, so it may be damaged.
                return


class ExtendedHistory(StoredHistory):
    """A stored history, followed by committed entries that are only in memory."""

    def __init__(self, stored: StoredHistory, added: list[Entry]) -> None:
        super().__init__(stored.packs)
        self._stored = stored
        self._added = added

    @property
    def commit(self) -> int:
        return self._added[-1].index

    def entry_spans(self) -> list[Span]:
        return [*self._stored.entry_spans(), Span(self._added[0].index, self.commit)]

    def entries(self, first: int) -> Iterator[Entry]:
        yield from self._stored.entries(first)
        yield from (entry for entry in self._added if entry.index >= first)
