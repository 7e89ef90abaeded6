"""A node's packs: its snapshots, its archives of inputs and of events, and its extracts.

A snapshot's key is its index. An input archive holds the committed entries between two snapshots,
and an event archive the events that those caused, keyed by their numbers. Packs say nothing of
which node made them, so they can be copied to a new member or to a backup as they are.
An extract is what retention leaves of an event archive (extracts.py).
"""

from collections.abc import Callable, Iterable, Iterator

from quorumex.cluster.protocol.messages import ListFiles, ReadFile
from quorumex.cluster.protocol.replies import FileBytes, Files, RefusalCause, Refused
from quorumex.cluster.state_machine.machine import StateMachine
from quorumex.cluster.storage.event_chunk import EventChunk, decode_chunk
from quorumex.journal.disk import Folder
from quorumex.journal.errors import DamageError, StorageError
from quorumex.journal.pack import LZ4, ZSTD
from quorumex.journal.pack_store import PackStore, Span

SNAPSHOT = "snapshot"
INPUTS = "inputs"
EVENTS = "events"
EXTRACT = "extract"

_PIECE_BYTES = 256 << 10


class NodePacks:
    """A node's pack stores: snapshots, archived inputs, archived events and extracts."""

    def __init__(self, snapshots: Folder, archive: Folder) -> None:
        self.snapshots = PackStore(snapshots, SNAPSHOT, LZ4)
        self.inputs = PackStore(archive, INPUTS, ZSTD)
        self.events = PackStore(archive, EVENTS, ZSTD)
        self.extracts = PackStore(archive, EXTRACT, ZSTD)

    def __iter__(self) -> Iterator[PackStore]:
        return iter((self.snapshots, self.inputs, self.events, self.extracts))

    def refresh(self) -> None:
        for pack_store in self:
            pack_store.refresh()

    def complete_snapshots(self) -> list[Span]:
        """Return the snapshots whose history has been archived, oldest first.

        Inputs are archived last, so they show how far that is.
        """
        return [span for span in self.snapshots.sizes if span.last <= self.inputs.last]

    def write_snapshot_draft(
        self, machine: StateMachine, paced: Callable[[Iterable[bytes]], Iterable[bytes]] = iter
    ) -> None:
        pieces = ((machine.applied, piece) for piece in paced(machine.snapshot()))
        self.snapshots.write_draft(Span(machine.applied, machine.applied), machine.time_ns, pieces)

    def event_stores(self, *, or_extracts: bool) -> tuple[PackStore, ...]:
        """Return the stores in which to look for an event, best first."""
        return (self.events, self.extracts) if or_extracts else (self.events,)

    def read_events(
        self, first: int, end: int, *, or_extracts: bool = False
    ) -> tuple[EventChunk, ...]:
        """Return the archived chunk with event `first`, and those near it before `end`.

        Raises `DamageError` if it is damaged, and `StorageError` if it is gone or unreadable.
        """
        stores = self.event_stores(or_extracts=or_extracts)
        failure: StorageError | None = None
        held = [(store, span) for store in stores for span in store.sizes if span.last >= first]
        for store, span in held:
            if span.first <= first:
                try:
                    chunks = map(decode_chunk, store.open(span).records_around(first))
                    return tuple(each for each in chunks if each.end > first and each.first < end)
                except DamageError as error:
                    failure = failure or error
                except (OSError, StorageError) as error:
                    failure = failure or StorageError(f"event {first} cannot be read: {error}")
        hint = f"; the next one kept is {min(span.first for _, span in held)}" if held else ""
        raise failure or StorageError(f"event {first} is no longer kept{hint}")

    def serve(self, request: ListFiles | ReadFile) -> Files | FileBytes | Refused:
        """Answer someone who is copying these packs."""
        if isinstance(request, ListFiles):
            packs = {
                pack_store.kind: [(*s, size) for s, size in pack_store.sizes.items()]
                for pack_store in self
            }
            packs[SNAPSHOT] = packs[SNAPSHOT][: len(self.complete_snapshots())]
            return Files(packs)
        span = Span(request.first, request.last)
        for pack_store in self:
            if pack_store.kind == request.kind and span in pack_store.sizes:
                try:
                    return FileBytes(pack_store.read_bytes(span, request.offset, _PIECE_BYTES))
                except OSError as error:
                    return Refused(RefusalCause.NO_SUCH_FILE, str(error))
        return Refused(
            RefusalCause.NO_SUCH_FILE, f"there is no {request.kind} pack for {span.last}"
        )
