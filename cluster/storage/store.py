"""All that a node has stored, opened for running: two journals with their logs, and its packs."""

from quorumex.cluster.raft.log import RaftLog
from quorumex.cluster.state_machine.machine import StateMachine
from quorumex.cluster.state_machine.snapshot_header import SnapshotHeader, read_header
from quorumex.cluster.storage.archive import NodePacks
from quorumex.cluster.storage.event_log import EventLog
from quorumex.journal.errors import DamageError, StorageError
from quorumex.journal.journal import Journal


class Store:
    """Loads the Raft log and the event log from their journals, and holds them with the packs."""

    def __init__(
        self, inputs: Journal, events: Journal, packs: NodePacks, cache_bytes: int = 16 << 20
    ) -> None:
        self.input_journal = inputs
        self.event_journal = events
        self.packs = packs
        self.log = RaftLog(inputs.read, cache_bytes)
        self.events = EventLog(events.read_many, cache_bytes // 4)
        self.add_events = self.events.add  # What the state machine calls with each chunk.
        self.warnings: list[str] = []  # For the operator. Whoever logs them empties this.

        for pack_store in packs:
            pack_store.sync()
        inputs.open(self.log.load)
        if not self.log.is_whole:
            raise StorageError(f"{inputs.path} has lost its oldest segments")
        if self.log.base and not packs.inputs.sizes:
            self.warnings.append("the archive is empty, though history has been moved to it")
        if events.exists():
            events.open(self.events.load)
        else:
            self.warnings.append(f"{events.path} is empty; rebuilding it")
            events.create()
        for journal in (inputs, events):
            if journal.torn_bytes:
                size = journal.torn_bytes
                self.warnings.append(
                    f"dropped an unfinished write of {size} bytes in {journal.path}"
                )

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
                pack_store.set_aside(span)
                pack_store.refresh()
                continue
            header = read_header(next(pack.records()), pack_store.path(span))
            if header.next_event > stored_events_end and log.base < span.last <= log.commit_hint:
                continue  # Replaying from further back will bring the missing events back.
            machine.restore(pack.records(), pack_store.path(span))
            if header.next_event > self.events.end:
                self.events.skip_to(header.next_event, header.event_hash)
            return header
        return None
