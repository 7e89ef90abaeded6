"""The promises, checked after every step and once more at the end. A broken one raises."""

from collections.abc import Iterable

from quorumex.chaos.sim.node import SimNode
from quorumex.chaos.sim.tally import FIRED, TIMER_NS
from quorumex.chaos.sim.world import Violation
from quorumex.cluster.events import EventChunk
from quorumex.cluster.replica import Replica


class Checker:
    def __init__(self) -> None:
        self.newest_seen = 0  # The highest event number that any client has been told of.
        self._seen: dict[int, bytes] = {}  # What clients were told each event is.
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

    def saw_event(self, number: int, name: bytes) -> None:
        """A client was told this, in a reply or while following the events."""
        if self._seen.setdefault(number, name) != name:
            raise Violation(f"event {number} was both {self._seen[number]!r} and {name!r}")
        self.newest_seen = max(self.newest_seen, number)

    def saw_count(self, count: int, at_least: int) -> None:
        if count < at_least:
            raise Violation(f"a stale read: {count} events, after a client had heard of {at_least}")

    def at_end(self, log: list[EventChunk]) -> None:
        """`log` is every event, from a healed cluster in which all timers have had time to fire."""
        for number, name in self._seen.items():
            if number > len(log) or log[number - 1].payload != name:
                raise Violation(f"{name!r} was acknowledged as event {number}, and is lost")

        times_ns: dict[bytes, int] = {}
        last_of_session: dict[bytes, int] = {}
        now_ns = 0
        for chunk in log:
            name = chunk.payload
            if name in times_ns:
                raise Violation(f"{name!r} happened twice")
            if chunk.time_ns < now_ns:
                raise Violation(f"log time went back at event {chunk.first}")
            times_ns[name] = now_ns = chunk.time_ns
            if name.startswith(FIRED):
                if now_ns < times_ns[name.removeprefix(FIRED)] + TIMER_NS:
                    raise Violation(f"{name!r} came early")
            else:
                session, batch, _ = name.split(b"/")
                if int(batch) != last_of_session.get(session, 0) + 1:
                    raise Violation(f"{name!r} was applied out of order")
                last_of_session[session] = int(batch)
        for name in times_ns:
            if name.endswith(b"timer") and FIRED + name.removeprefix(FIRED) not in times_ns:
                raise Violation(f"the timer of {name!r} never fired")
