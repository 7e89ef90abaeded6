"""A node's data directory: an identity, a journal of inputs, and a journal of events."""

import logging
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from quorumex.cluster.events import EventLog
from quorumex.cluster.raft.log import RaftLog, founding_record
from quorumex.cluster.settings import ShardSettings
from quorumex.journal.directory import DataDirectory, Identity, is_claimed, make_directory
from quorumex.journal.errors import StorageError
from quorumex.journal.journal import Journal

INPUTS = "inputs"
EVENTS = "events"

_log = logging.getLogger(__name__)


def found(settings: ShardSettings, node: int, root: Path) -> None:
    """Prepare the directory of a founding member. No other node ever votes on an empty log."""
    make_directory(root)
    with _lock(settings, node, root) as directory:
        if is_claimed(root):
            raise StorageError(f"{root} already holds node {node}")
        if any(directory.journal(name).exists() for name in (INPUTS, EVENTS)):
            raise StorageError(f"{root} holds a journal but no identity.json; move it away first")
        directory.create_journal(EVENTS).close()
        with closing(directory.create_journal(INPUTS)) as inputs:
            inputs.append([founding_record(list(settings.addresses))])
        directory.claim()


def open_directory(settings: ShardSettings, node: int, root: Path) -> DataDirectory:
    if not is_claimed(root):
        raise StorageError(
            f"{root} holds no data of node {node}. For a new cluster, run `quorumex init` first. "
            "If this node has lost its disk, do not: it would vote without what it has "
            "acknowledged, and orders could be lost"
        )
    return _lock(settings, node, root)


class Storage:
    """Both journals, open for appending, and the logs loaded from them."""

    def __init__(self, directory: DataDirectory) -> None:
        self.input_journal = directory.journal(INPUTS)
        self.event_journal = directory.journal(EVENTS)
        self.log = RaftLog(self.input_journal.read)
        self.events = EventLog(self.event_journal.read)
        _recover(INPUTS, self.input_journal, self.log.load)
        if not self.log.members.voters:
            raise StorageError(f"{directory.root / INPUTS} has lost all its records")
        if not self.event_journal.exists():
            _log.warning("the event journal is missing; rebuilding it from the inputs")
            directory.create_journal(EVENTS).close()
        _recover(EVENTS, self.event_journal, self.events.load)


def _lock(settings: ShardSettings, node: int, root: Path) -> DataDirectory:
    identity = Identity(settings.cluster, settings.shard, node)
    return DataDirectory(root, identity, settings.storage.segment_bytes)


def _recover(name: str, journal: Journal, load: Callable[[int, bytes], None]) -> None:
    journal.open(load)
    if journal.torn_bytes:
        _log.warning("dropped an unfinished write of %d bytes from %s", journal.torn_bytes, name)
