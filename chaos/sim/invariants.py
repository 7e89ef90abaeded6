"""Raft's safety invariants, checked inside every simulated node after every step."""

from collections.abc import Iterable

from quorumex.chaos.sim.node import SimNode
from quorumex.chaos.sim.world import Violation
from quorumex.cluster.replica import Replica
from quorumex.cluster.storage.event_log import EventChunk


class InvariantChecker:
    """Checks for one leader a term, one lease at a time, and one entry and state at each index."""

    def __init__(self) -> None:
        self._seen_chunks: dict[int, EventChunk] = {}  # By first event.
        self._leaders: dict[int, Replica] = {}  # By term.
        self._committed_terms: list[int] = [0]  # By index.
        self._hashes: dict[int, int] = {}  # By applied index.

    def after_step(self, node: SimNode, replica: Replica, nodes: Iterable[SimNode]) -> None:
        raft, log, machine = replica.raft, replica.log, replica.machine
        if raft.leadership and self._leaders.setdefault(log.term, replica) is not replica:
            raise Violation(f"term {log.term} has two leaders")
        if raft.has_lease(node.clock.now()):
            for other in nodes:
                rival = None if other is node else other.replica
                if rival is not None and rival.raft.has_lease(other.clock.now()):
                    raise Violation(f"nodes {node.id} and {other.id} both hold the lease")

        terms = self._committed_terms
        if raft.commit > log.last:
            raise Violation(f"node {node.id} has lost committed entry {raft.commit}")
        known = min(raft.commit, len(terms) - 1)
        if log.term_at(known) != terms[known]:
            raise Violation(f"two different entries were committed at index {known}")
        terms += map(log.term_at, range(len(terms), raft.commit + 1))
        if self._hashes.setdefault(machine.applied, machine.applied_hash) != machine.applied_hash:
            raise Violation(f"node {node.id} has diverged by index {machine.applied}")

    def check_chunk(self, chunk: EventChunk) -> None:
        """Check that a chunk equals every earlier copy: in a reply, a stream or the final log."""
        if self._seen_chunks.setdefault(chunk.first, chunk) != chunk:
            raise Violation(f"clients were told two different things about event {chunk.first}")
