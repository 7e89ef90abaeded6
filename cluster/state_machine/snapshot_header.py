"""The first piece of every snapshot."""

import msgspec

from quorumex.cluster.raft.records import Members
from quorumex.journal.errors import NewerFormatError

SNAPSHOT_VERSION = 1


class SnapshotHeader(msgspec.Struct, array_like=True):
    """Where in the log and the events a snapshot was taken."""

    version: int
    index: int
    term: int
    members: Members  # Empty if they are still those that founded the epoch.
    epoch: int
    rules: int
    time_ns: int
    next_event: int
    event_hash: int


def read_header(piece: bytes, name: str) -> SnapshotHeader:
    """Decode a snapshot's first piece. Raises `NewerFormatError`, naming `name`, if too new."""
    if (version := msgspec.msgpack.decode(piece)[0]) > SNAPSHOT_VERSION:
        raise NewerFormatError(name, version, SNAPSHOT_VERSION)
    return msgspec.msgpack.decode(piece, type=SnapshotHeader)
