"""A whole node, less its I/O: consensus, the state machine and the leader's desk.

The process in node.py and the simulator drive it alike. They feed it messages, requests, ticks and
finished writes, and after each round of those:

1. call `propose`, send `raft.outbox`, and write what `log` and `events` have to write;
2. call `work`, and send `responses`; go round again while `has_work`.

It applies committed entries only, and answers a client only after it has applied.
"""

import math
from dataclasses import dataclass, field
from random import Random

from quorumex.cluster.clock import Clock
from quorumex.cluster.desk import Desk, Responses
from quorumex.cluster.events import EventLog
from quorumex.cluster.machine import Machine
from quorumex.cluster.protocol import Request, Status
from quorumex.cluster.raft.core import Raft
from quorumex.cluster.raft.leadership import FlowLimits
from quorumex.cluster.raft.log import RaftLog
from quorumex.cluster.raft.messages import Message
from quorumex.cluster.reads import Reads
from quorumex.cluster.service import Service
from quorumex.cluster.settings import ShardSettings
from quorumex.cluster.slicer import Slicer

_LAZY_WRITE_INTERVAL_S = 0.25
_KEEPING_UP_S = 0.25


@dataclass(frozen=True)
class Tuning:
    """Sizes that only the simulator changes, to reach rare paths often."""

    flow: FlowLimits = field(default_factory=FlowLimits)
    slice_s: float = 0.002


class Replica:
    def __init__(
        self,
        me: int,
        settings: ShardSettings,
        service: Service,
        log: RaftLog,
        events: EventLog,
        clock: Clock,
        rng: Random,
        tuning: Tuning,
    ) -> None:
        self.log = log
        self.events = events
        self.raft = Raft(me, log, settings.timing, tuning.flow, clock.now(), rng)
        self.responses: Responses = []
        self.congested: set[int] = set()  # Clients that are behind with reading their answers.

        self._settings = settings
        self._rules = service.rules
        self._clock = clock
        self._slicer = Slicer(self._apply_and_read, clock, tuning.slice_s)
        self.machine = Machine(service, events.add, self._slicer.breathe)
        self._desk: Desk | None = None
        self._lazy_write_at = -math.inf
        self._catch_up_index = self.raft.commit
        self._caught_up_at = -math.inf
        self._events_fit_at = clock.now()

    def status(self) -> Status:
        progress = self.raft.commit, self.machine.applied, self.machine.applied_hash
        return Status(self.raft.role.value, self.log.term, self.is_serving, *progress)

    @property
    def is_serving(self) -> bool:
        return self._current_desk() is not None

    @property
    def is_full(self) -> bool:
        return self._desk is not None and self._desk.is_full

    # Inputs

    def receive(self, peer: int, message: Message) -> None:
        self.raft.receive(self._clock.now(), peer, message)

    def request(self, client: int, request: Request) -> None:
        desk = self._current_desk()
        if desk is not None and request.term == self.log.term:
            desk.take(self._clock.now(), client, request)

    def log_wrote(self, positions: list[int]) -> None:
        self.log.wrote(positions)
        self.raft.persisted(self._clock.now())

    def tick(self) -> None:
        now = self._clock.now()
        if self.machine.applied >= self._catch_up_index:
            self._catch_up_index, self._caught_up_at = self.raft.commit, now
        if not self.events.is_full:
            self._events_fit_at = now
        self.raft.tick(
            now,
            # A member with much still to apply would win, and then keep every client waiting.
            keeping_up=now - self._caught_up_at < _KEEPING_UP_S,
            disk_stalled=now - self._events_fit_at > self._settings.timing.disk_stall_s,
        )
        if now >= self._lazy_write_at:
            self._lazy_write_at = now + _LAZY_WRITE_INTERVAL_S
            self.write_everything()

    def write_everything(self) -> None:
        """Also write what nothing waits for: the commit index and the events."""
        self.log.store_commit()
        self.events.write_soon()

    # Progress

    def propose(self) -> None:
        if desk := self._current_desk():
            desk.propose(self._clock.now(), self._clock.wall_ns(), self._rules)

    @property
    def has_work(self) -> bool:
        if self.events.is_full:
            return False
        return self._slicer.is_suspended or self._can_apply() or self._next_reader() is not None

    def work(self) -> None:
        """Apply entries and answer reads, for one slice of time."""
        if self.has_work:
            self._slicer.run_slice()
        if desk := self._current_desk():
            desk.reads.wake(self._clock.now())

    def close(self) -> None:
        self._slicer.abandon()

    def _apply_and_read(self) -> None:
        """Entries and reads take turns. This may be suspended inside either."""
        while True:
            if self._can_apply():
                entry = self.log.entry(self.machine.applied + 1)
                answers = self.machine.apply(entry)
                if desk := self._current_desk():
                    desk.applied(entry.index, answers)
            if (client := self._next_reader()) is not None and self._desk is not None:
                response = self._desk.reads.answer(client)
                self.responses.append((client, response))
            if not self._can_apply() and self._next_reader() is None:
                return
            self._slicer.breathe()

    def _can_apply(self) -> bool:
        return self.machine.applied < self.raft.commit

    def _next_reader(self) -> int | None:
        desk = self._current_desk()
        client = None if desk is None else desk.reads.next_client()
        return client if client is not None and self.raft.has_lease(self._clock.now()) else None

    def _current_desk(self) -> Desk | None:
        """A leader opens its desk once it has applied all that earlier leaders answered."""
        lead, machine = self.raft.leadership, self.machine
        if self._desk is not None and self._desk.leadership is not lead:
            self._desk = None
        if self._desk is None and lead is not None and machine.applied >= lead.first_index:
            reads, limits = Reads(machine, self.events, self.congested), self._settings.sessions
            self._desk = Desk(self.raft, lead, machine, self.events, reads, limits, self.responses)
        return self._desk
