"""Decides which peers a node admits, and keeps its own lineage up to date. No I/O."""

from collections.abc import Callable

from msgspec.structs import replace

from quorumex.cluster.protocol.lineage import Lineage, conflict, lost_data
from quorumex.cluster.protocol.messages import Status
from quorumex.cluster.raft.log import RaftLog


class DisownedError(Exception):
    """A peer has shown that this node, which is empty, has the id of a voter that ran before."""


class Admission:
    """Checks peers' lineages against this node's, and pins the voters that pass.

    Pins spread from peer to peer, so a node also knows the voters that it has never met.
    """

    def __init__(self, stored: Lineage, log: RaftLog, save: Callable[[Lineage], None]) -> None:
        """`save` must return only once a lineage is on disk."""
        self.refusals: dict[int, str] = {}  # Why each member was refused, until it is admitted.
        self.has_origin = bool(stored.origin.epoch)
        self._stored = stored
        self._log = log
        self._save = save
        self._admitted: dict[int, Lineage] = {}

    @property
    def lineage(self) -> Lineage:
        return replace(self._stored, is_empty=self._log.last <= self._stored.origin.index)

    def has_admitted(self, peer: int) -> bool:
        return peer in self._admitted

    def check(self, theirs: Lineage) -> str:
        """Return why a peer is refused, or admit it and return "". Raises `DisownedError`."""
        ours = self.lineage
        if refusal := conflict(ours, theirs):
            # A peer that is itself disowned proves nothing, and must not stop this node.
            is_witness = theirs.origin.matches(ours.origin) and not ours.disowns(theirs)
            if ours.is_empty and is_witness and theirs.disowns(ours):
                raise DisownedError(refusal)
            self._admitted.pop(theirs.node, None)
            if theirs.node in self._log.members.everyone:
                self.refusals[theirs.node] = refusal
            return refusal
        self.refusals.pop(theirs.node, None)
        self._admitted[theirs.node] = theirs
        if self.has_origin:
            self._store(replace(self._stored, pins=self._pins_with(theirs)))
        return ""

    def check_status(self, peer: int, status: Status) -> str:
        """Like `check`, for a peer whose release keeps no lineage.

        Such a peer pins nobody, so an empty voter that it has run without must judge itself. It
        has lost its data if the peer remembers its hashes, and a new founder cannot rule that out.
        """
        ours, theirs, log = self.lineage, status.lineage_as(peer), self._log
        has_missed_entries = ours.is_empty and log.members.voters and status.commit_index > log.last
        if has_missed_entries and ours.origin.matches(theirs.origin):
            if ours.node in status.vitals.agrees_with:
                raise DisownedError(lost_data(ours.node, peer))
            if ours.is_founder:
                return lost_data(ours.node, peer)
        return self.check(theirs)

    def join(self, leader: int) -> None:
        """Take the origin and the pins of the leader that has made this node a learner."""
        if (theirs := self._admitted.get(leader)) and theirs.origin.epoch:
            self._store(replace(self._stored, origin=theirs.origin, pins=self._pins_with(theirs)))
            self.has_origin = True

    def _pins_with(self, theirs: Lineage) -> dict[int, str]:
        """Return our pins with a peer's added, less those of members that have been removed."""
        ours, members = self.lineage, self._log.members
        pins = dict(ours.pins)
        # An empty node may have met a wiped voter first. A peer that has data knows better.
        defers = ours.is_empty and not theirs.is_empty
        for node, pin in theirs.pins.items():
            if defers or not pins.get(node):
                pins[node] = pin or pins.get(node, pin)
        if theirs.incarnation and theirs.node in members.voters:
            pins[theirs.node] = theirs.incarnation
        return {
            node: pin
            for node, pin in sorted(pins.items())
            if node != ours.node and (node in members.everyone or node > members.highest_id)
        }

    def _store(self, lineage: Lineage) -> None:
        if lineage != self._stored:
            self._save(lineage)
            self._stored = lineage
