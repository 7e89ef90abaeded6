"""All that a node has stored, opened for running: two journals with their logs, and its packs."""

from contextlib import suppress

from quorumex.cluster.raft.log import RaftLog
from quorumex.cluster.state_machine.machine import StateMachine
from quorumex.cluster.state_machine.snapshot_header import SnapshotHeader, read_header
from quorumex.cluster.storage.archive import EVENTS, INPUTS, NodePacks
from quorumex.cluster.storage.event_log import EventLog
from quorumex.journal.errors import DamageError, MissingError
from quorumex.journal.journal import Journal


class Store:
    """Loads the Raft log and the event log from their journals, and holds them with the packs."""

    def __init__(
        self, inputs: Journal, events: Journal, packs: NodePacks, cache_bytes: int = 16 << 20
    ) -> None:
        """Raises `DamageError` if either journal is damaged."""
        self.input_journal = inputs
        self.event_journal = events
        self.journals = {INPUTS: inputs, EVENTS: events}
        self.packs = packs
        self.damage: dict[str, DamageError] = {}  # What waits for repair, by path,
        self.lost: set[str] = set()  # and those of its packs that no peer has.
        self.log = RaftLog(self._read_input, cache_bytes)
        self.events = EventLog(events.read_many, cache_bytes // 4)
        self.add_events = self.events.add  # What the state machine calls with each chunk.
        self.warnings: list[str] = []  # For the operator. Whoever logs them empties this.

        for pack_store in packs:
            pack_store.sync()
        try:
            self._load(inputs, events)
        except DamageError:
            inputs.close()
            events.close()
            raise
        if self.log.base and not packs.inputs.sizes:
            self.warnings.append("the archive is empty, though history has been moved to it")
        for journal in (inputs, events):
            if journal.torn_bytes:
                size = journal.torn_bytes
                self.warnings.append(
                    f"dropped an unfinished write of {size} bytes in {journal.path}"
                )

    def report(self, error: DamageError) -> None:
        """Ask for a damaged file to be repaired. Any thread may."""
        self.damage.setdefault(error.path, error.with_traceback(None))

    def load_snapshot(self, machine: StateMachine) -> SnapshotHeader | None:
        """Load the newest snapshot that is intact, and from which the log leads on."""
        log, pack_store = self.log, self.packs.snapshots
        stored_events_end = max(self.events.end, self.packs.events.last + 1)
        for span in reversed(list(pack_store.sizes)):
            if span.last < log.base:
                break
            try:
                pack = pack_store.open(span)
                pack.verify()
            except DamageError as error:
                self.warnings.append(f"{error}; trying the snapshot before it")
                self.report(error)
                pack_store.set_aside(span)
                pack_store.refresh()
                continue
            header = read_header(next(pack.records()), pack_store.path(span))
            if header.next_event > stored_events_end and self._can_replay_to(span.last):
                continue  # Replaying from further back will bring the missing events back.
            machine.restore(pack.records(), pack_store.path(span))
            if header.next_event > self.events.end:
                self.events.skip_to(header.next_event, header.event_hash)
            return header
        return None

    def _load(self, inputs: Journal, events: Journal) -> None:
        inputs.open(self.log.load)
        if not self.log.is_whole:
            raise MissingError(inputs.path, f"{inputs.path} has lost its oldest segments")
        if not events.exists():
            self.warnings.append(f"{events.path} is empty; rebuilding it")
            events.create()
            return
        events.open(self.events.load)
        archived = self.packs.events.last
        has_gap = self.events.first > archived + 1 and (archived or not self.log.base)
        if has_gap and self.events.first > self._first_replayable_event():
            raise MissingError(events.path, f"{events.path} has lost its oldest segments")

    def _first_replayable_event(self) -> int:
        """Return the first event that the log can give again.

        A node may never have had the ones before it: a snapshot is copied without the packs that
        its source has deleted.
        """
        pack_store = self.packs.snapshots
        for span in reversed(list(pack_store.sizes)):
            if not self._can_replay_to(span.last):
                with suppress(DamageError):
                    first_record = next(pack_store.open(span).records())
                    return read_header(first_record, pack_store.path(span)).next_event
        return 1

    def _can_replay_to(self, index: int) -> bool:
        return self.log.base < index <= self.log.commit_hint

    def _read_input(self, position: int) -> bytes:
        try:
            return self.input_journal.read(position)
        except DamageError as error:
            self.report(error)
            raise
