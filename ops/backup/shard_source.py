"""Brings a shard's backup up to date from its nodes.

Two things are copied. The nodes' packs are copied as they are, each once. The entries that are in
no pack yet, the *tail*, are read from a journal and packed here, so that a backup needs no snapshot
to be recent.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Final, NamedTuple

from msgspec.structs import replace

from quorumex.cluster.net.node_connection import NodeConnection
from quorumex.cluster.protocol.lineage import Lineage, conflict
from quorumex.cluster.protocol.messages import READ_ENTRIES, Body, ListFiles, ReadEntries, ReadFile
from quorumex.cluster.protocol.replies import Answer, Entries, FileBytes, Files, Refused
from quorumex.cluster.raft.records import DATA, Entry, encode
from quorumex.cluster.settings import Address, ShardSettings
from quorumex.cluster.state_machine.inputs import decode_proposal
from quorumex.cluster.storage.snapshot_transfer import TransferError
from quorumex.journal.errors import DamageError
from quorumex.journal.pack_store import PackStore, Span
from quorumex.ops.admin.replay import Progress
from quorumex.ops.backup.shard_backup import ShardBackup, covers

_TAIL_PACK_BYTES: Final = 16 << 20
_TRAILER_BYTES: Final = 16  # A pack's last bytes, whose checksum depends on all of it.
_NO_HOLD: Final = 1 << 62  # As the snapshot that a copy is for, it holds back no retention.


class ShardNodes(NamedTuple):
    """The nodes that a shard may be copied from, and which of them leads."""

    settings: ShardSettings
    addresses: dict[int, Address]
    leader: int | None


class RecoveredError(Exception):
    """The shard has been recovered, so its nodes hold a new history."""

    def __init__(self, lineage: Lineage) -> None:
        self.lineage = lineage


class ShardSource:
    """Copies from whichever node can supply. Its methods raise `TransferError` if none can."""

    def __init__(self, nodes: ShardNodes, backup: ShardBackup, progress: Progress) -> None:
        self._nodes = nodes
        self._backup = backup
        self._packs = backup.packs
        self._progress = progress

    def copy_tail(self) -> None:
        """Copy the committed entries that the backup lacks."""
        self._backup.trim_tail()
        # Only the leader can tell that an idle shard's log is complete up to now.
        self._from_any(self._copy_tail, leader_first=True)

    def copy_packs(self, *, at_least: int = 0, wants_snapshot: bool = True) -> None:
        """Copy the archive's new packs, and a snapshot at index `at_least` or later.

        Without `wants_snapshot`, one is copied only if the entries before it cannot be had.
        """
        self._from_any(lambda node: self._copy_packs(node, at_least, wants_snapshot))
        self._backup.trim_tail()

    def _from_any(self, copy: Callable[["_Node"], None], *, leader_first: bool = False) -> None:
        settings, addresses, leader = self._nodes
        causes = []
        for number in sorted(addresses, key=lambda node: (node == leader) != leader_first):
            try:
                with _node_errors():
                    connection = NodeConnection(settings, number, addresses[number])
                with connection:
                    self._check_history(number, connection)
                    return copy(_Node(connection, settings.bootstrap.bytes_per_second))
            except TransferError as error:
                causes.append(f"node {number}: {error}")
        raise TransferError(f"shard {settings.shard}: {(causes or ['no node answers'])[0]}")

    def _check_history(self, number: int, connection: NodeConnection) -> None:
        """Raise unless a node continues the history that the backup holds."""
        status, copy = connection.status, self._backup.copy
        ours, theirs = copy.lineage, status.lineage_as(number)
        if ours is not None and theirs.origin.supersedes(ours.origin):
            raise RecoveredError(theirs)
        is_shorter = status.serving and status.commit_index < self._backup.reach
        if ours is not None and (is_shorter or conflict(ours, theirs)):
            raise TransferError("it holds another history than this backup; use a new location")
        if not theirs.origin.epoch:
            raise TransferError("it has no data yet")
        if ours is None or theirs.incarnation:
            copy.lineage = replace(theirs, pins=theirs.pins | {number: theirs.incarnation})

    def _copy_tail(self, node: "_Node") -> None:
        if READ_ENTRIES not in node.features:
            raise TransferError("its release has no continuous backup; upgrade it")
        entries: list[Entry] = []
        first, size, goal = self._backup.reach + 1, 0, 0
        while True:
            answer = node.ask(ReadEntries(first))
            if not isinstance(answer, Entries):
                raise TransferError(answer.message if isinstance(answer, Refused) else "bad answer")
            entries += answer.entries
            first, goal = first + len(answer.entries), goal or answer.commit
            size += (count := sum(len(entry.data) for entry in answer.entries))
            node.pace(count)
            self._progress(first, goal)
            is_done = first > goal or not answer.entries
            if entries and (is_done or size >= _TAIL_PACK_BYTES):
                self._store_tail(entries)
                entries, size = [], 0
            if is_done:
                self._backup.copy.time_ns = answer.complete_ns or self._backup.copy.time_ns
                return

    def _store_tail(self, entries: list[Entry]) -> None:
        copy, span = self._backup.copy, Span(entries[0].index, entries[-1].index)
        newest = next((entry for entry in reversed(entries) if entry.kind == DATA), None)
        stamp_ns = decode_proposal(newest.data).time_ns if newest else copy.time_ns
        self._packs.inputs.add(span, stamp_ns, ((entry.index, encode(entry)) for entry in entries))
        self._packs.inputs.refresh()
        self._backup.tail.add(span)
        if newest:  # Its stamp counts even if it is earlier, since log time can be set back.
            copy.time_ns = stamp_ns - 1  # The next entry may have the same stamp.

    def _copy_packs(self, node: "_Node", at_least: int, wants_snapshot: bool) -> None:
        packs, listing = self._packs, node.ask(ListFiles())
        if not isinstance(listing, Files):
            raise TransferError("it did not list its files")
        offered = {
            each: {Span(*span): size for *span, size in listing.packs.get(each.kind, ())}
            for each in packs
        }
        newest = max(offered[packs.snapshots], default=Span(0, 0))
        if newest.last < at_least:
            raise TransferError(f"it has no snapshot from index {at_least} on")
        is_first, reached = not packs.snapshots.sizes, self._backup.reach
        # A backup that keeps up asks so often that its holds would stop retention for good.
        hold = newest.last if at_least or self._backup.reach < newest.last else _NO_HOLD
        total, done = sum(sum(sizes.values()) for sizes in offered.values()), 0

        def copy(pack_store: PackStore, span: Span) -> None:
            size = offered[pack_store][span]
            for offset in self._download(node, pack_store, span, size, hold):
                self._progress(done + offset, total)
            pack_store.refresh()

        for pack_store in (packs.events, packs.extracts, packs.inputs):
            last = max((span.last for span in offered[pack_store]), default=0)
            for span, size in offered[pack_store].items():
                if self._lacks(pack_store, span, is_newest=span.last == last):
                    copy(pack_store, span)
                done += size
        self._backup.tail -= offered[packs.inputs].keys()
        if wants_snapshot or self._backup.reach < newest.last:
            for span in offered[packs.snapshots]:
                if (is_first or span == newest) and span.last > packs.snapshots.last:
                    copy(packs.snapshots, span)
        if newest in packs.snapshots.sizes and (
            newest.last > reached or not self._backup.copy.time_ns
        ):
            self._backup.copy.time_ns = packs.snapshots.time_ns(newest) - 1

    def _lacks(self, pack_store: PackStore, span: Span, *, is_newest: bool) -> bool:
        """Whether a node's pack of the archive is worth copying."""
        packs, (first_entry, first_event) = self._packs, self._backup.copy.pruned
        if span in pack_store.sizes:
            return False
        if pack_store is packs.extracts:
            return not covers([*packs.extracts.sizes, *packs.events.sizes], span)
        if span.last < (first_entry if pack_store is packs.inputs else first_event):
            return False
        held = self._backup.archived(pack_store)
        # Nodes may cut their archives differently, and a restore needs a cut at its snapshot.
        return not covers(held, span) or (is_newest and all(s.last != span.last for s in held))

    def _download(
        self, node: "_Node", pack_store: PackStore, span: Span, size: int, hold: int
    ) -> Iterator[int]:
        """Copy and verify one pack, and yield how much of it has arrived."""

        def read(offset: int) -> bytes:
            piece = node.ask(ReadFile(pack_store.kind, *span, offset, hold))
            if not isinstance(piece, FileBytes) or not piece.data:
                raise TransferError(f"it no longer has {named}")
            return piece.data

        named = f"{pack_store.kind} {span.first} to {span.last}"
        folder, name = self._backup.place_of(pack_store, span)
        # A writer that was stopped has left the packs that it had finished.
        if folder.relist(name, size, lambda: read(max(0, size - _TRAILER_BYTES))):
            return
        try:
            with closing(pack_store.resume_draft(span)) as draft:
                while (offset := draft.size()) < size:
                    draft.write(offset, data := read(offset))
                    node.pace(len(data))
                    yield offset
            pack_store.verify_draft(span)
            pack_store.publish(span)
        except DamageError:
            raise TransferError(f"it has no intact copy of {named}") from None
        finally:
            pack_store.remove_draft(span)


class _Node:
    """A connection whose failures are all `TransferError`s, unlike those of the storage."""

    def __init__(self, connection: NodeConnection, bytes_per_second: int) -> None:
        self.features = connection.features
        self._connection = connection
        self._bytes_per_second = bytes_per_second

    def ask(self, body: Body) -> Answer:
        with _node_errors():
            return self._connection.ask(body)

    def pace(self, size: int) -> None:
        time.sleep(size / self._bytes_per_second)


@contextmanager
def _node_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TransferError(error.strerror or str(error)) from None
