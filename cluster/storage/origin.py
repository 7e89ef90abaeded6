"""Works out a node's origin from its packs and its log."""

from contextlib import suppress

from quorumex.cluster.protocol.lineage import Origin
from quorumex.cluster.raft.log import RaftLog
from quorumex.cluster.raft.records import DATA, decode_entry
from quorumex.cluster.state_machine.inputs import BeginEpoch, decode_proposal
from quorumex.cluster.state_machine.machine import FIRST_EPOCH
from quorumex.cluster.state_machine.snapshot_header import read_header
from quorumex.cluster.storage.archive import NodePacks
from quorumex.journal.errors import DamageError
from quorumex.journal.pack_store import Span


def origin_of(packs: NodePacks, log: RaftLog) -> Origin:
    """Return as much of a node's origin as its data shows. That never includes the founders.

    The digest is known for as long as the node keeps the snapshot that began its epoch.
    """
    for span in packs.snapshots.sizes:
        with suppress(DamageError):
            pack = packs.snapshots.open(span)
            epoch = read_header(next(pack.records()), packs.snapshots.path(span)).epoch
            if epoch != FIRST_EPOCH and _begins_epoch(packs, span):
                return Origin(epoch, span.last, pack.index.digest)
            return Origin(epoch)
    return Origin(FIRST_EPOCH) if log.members.voters and not log.base else Origin()


def _begins_epoch(packs: NodePacks, snapshot: Span) -> bool:
    """Whether the archive shows that the last entry before a snapshot began an epoch."""
    if (span := packs.inputs.holding(snapshot.last)) is None:
        return False
    with suppress(DamageError):
        for entry in map(decode_entry, packs.inputs.open(span).records_around(snapshot.last)):
            if entry.index == snapshot.last and entry.kind == DATA:
                inputs = decode_proposal(entry.data).inputs
                return any(isinstance(item, BeginEpoch) for item in inputs)
    return False
