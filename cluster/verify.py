"""Checks a stopped shard: every record, the inputs against each other, the events against a replay.

Replicas may have stopped at different points. That is no fault: each must hold a prefix of the one
committed history, and after it only entries that never committed.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from xxhash import xxh3_128

from quorumex.cluster.events import EventChunk, decode_chunk
from quorumex.cluster.machine import Machine
from quorumex.cluster.raft.log import RaftLog
from quorumex.cluster.raft.records import Entry
from quorumex.cluster.service import Service
from quorumex.cluster.settings import ShardSettings
from quorumex.cluster.storage import EVENTS, INPUTS, open_directory
from quorumex.journal.directory import DataDirectory
from quorumex.journal.errors import StorageError


@dataclass
class ReplicaReport:
    node: int
    entries: int = 0  # How much of the committed history it holds,
    events: int = 0  # and how many of the events.
    torn_bytes: int = 0


@dataclass
class Report:
    entries: int = 0
    events: int = 0
    state_hash: str = ""  # Of the whole state after the replay.
    replicas: list[ReplicaReport] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class _Copy:
    """One replica's stored data, read from end to end once to check it."""

    def __init__(self, node: int, directory: DataDirectory) -> None:
        inputs, events = directory.journal(INPUTS), directory.journal(EVENTS)
        self.log = RaftLog(inputs.read, cache_bytes=0)
        for position, record in inputs.scan():
            self.log.load(position, record)
        # Only a committed entry has events, even if the commit index was not stored in time.
        self.applied = max((decode_chunk(record).index for _, record in events.scan()), default=0)
        self.chunks: Iterator[EventChunk] = (decode_chunk(record) for _, record in events.scan())
        self.report = ReplicaReport(node, torn_bytes=inputs.torn_bytes + events.torn_bytes)


def verify(
    settings: ShardSettings,
    roots: dict[int, Path],
    service: Service,
    progress: Callable[[int, int], None] = lambda _done, _total: None,
) -> Report:
    """`roots` are the data directories by node id, and `service` has applied nothing."""
    report = Report()
    with ExitStack() as locks:
        copies = []
        for node, root in roots.items():
            try:
                copies.append(
                    _Copy(node, locks.enter_context(open_directory(settings, node, root)))
                )
            except StorageError as error:
                report.problems.append(f"node {node}: {error}")
        report.replicas = [copy.report for copy in copies]
        if copies:
            try:
                _replay(copies, service, report, progress)
            except StorageError as error:
                report.problems.append(str(error))
    return report


def _replay(
    copies: list[_Copy], service: Service, report: Report, progress: Callable[[int, int], None]
) -> None:
    def compare_events(chunk: EventChunk) -> None:
        report.events = chunk.end - 1
        for copy in copies:
            stored = next(copy.chunks, None)
            if stored == chunk:
                copy.report.events = report.events
            elif stored is not None:
                raise StorageError(
                    f"node {copy.report.node}: the events stored from number {chunk.first} on "
                    f"are not those that entry {chunk.index} gives"
                )

    # As in an election: the newest log of a quorum holds every committed entry.
    newest = max(copies, key=lambda copy: (copy.log.last_term, copy.log.last))
    commit = max(copy.log.commit_hint for copy in copies)
    if len(copies) >= newest.log.members.quorum:
        commit = max(commit, *(copy.applied for copy in copies))
    if commit > newest.log.last:
        raise StorageError(f"entry {commit} was committed, but no node holds it")

    machine = Machine(service, compare_events, lambda: None)
    for index in range(1, commit + 1):
        entry = newest.log.entry(index)
        for copy in copies:
            _compare_entry(copy, entry, newest.report.node)
        machine.apply(entry)
        report.entries = index
        progress(index, commit)

    for copy in copies:
        if (extra := next(copy.chunks, None)) and extra.index <= commit:
            node = copy.report.node
            raise StorageError(f"node {node} stores events from {extra.first} that no entry gives")
    digest = xxh3_128()
    for piece in machine.snapshot():
        digest.update(piece)
    report.state_hash = digest.hexdigest()


def _compare_entry(copy: _Copy, entry: Entry, source: int) -> None:
    same_term = copy.log.holds(entry.index, entry.term)
    if same_term and copy.log.entry(entry.index) == entry:
        copy.report.entries = entry.index
    elif same_term or entry.index <= copy.log.commit_hint:
        raise StorageError(f"nodes {copy.report.node} and {source} differ at entry {entry.index}")
