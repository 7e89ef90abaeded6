"""A whole node, less its I/O: consensus, the state machine, the leader's desk and housekeeping.

The process in node.py and the simulator drive it alike. They feed it messages, requests, ticks and
finished jobs, and after each round of those:

1. call `propose`, send `take_messages`, and write what `log` and `events` have to write;
2. call `work`, and send `responses`; go round again while `has_work`.

It applies committed entries only, and answers a client only after it has applied. If it has a
`snapshot_source`, its driver copies from that node and starts a new replica on what has arrived.
"""

import math
from dataclasses import dataclass, field
from random import Random

from quorumex.cluster.clock import Clock
from quorumex.cluster.leader import membership
from quorumex.cluster.leader.reads import Reads
from quorumex.cluster.leader.sequencer import Desk, Responses
from quorumex.cluster.protocol.messages import ListFiles, ReadFile, Request, Response, Status
from quorumex.cluster.raft.core import Raft
from quorumex.cluster.raft.leadership import FlowLimits
from quorumex.cluster.raft.messages import Message
from quorumex.cluster.service import Service
from quorumex.cluster.settings import ShardSettings
from quorumex.cluster.state_machine.divergence import Agreement, Report
from quorumex.cluster.state_machine.machine import Machine
from quorumex.cluster.state_machine.time_slicer import Slicer
from quorumex.cluster.storage.compactor import Keeper, Workers
from quorumex.cluster.storage.store import Store
from quorumex.journal.errors import StorageError

_CHORES_INTERVAL_S = 0.25
_KEEPING_UP_S = 0.25
_SNAPSHOT_TURN_S = 0.05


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
        store: Store,
        clock: Clock,
        workers: Workers,
        rng: Random,
        tuning: Tuning,
    ) -> None:
        self.store = store
        self.log = log = store.log
        self.events = store.events
        self.responses: Responses = []
        self.congested: set[int] = set()  # Clients that are behind with reading their answers.
        self.is_retiring = False  # It is about to stop, and should not lead.

        self._settings = settings
        self._clock = clock
        self._slicer = Slicer(self._apply_and_read, clock, tuning.slice_s)
        self.machine = Machine(service, store.events.add, self._slicer.breathe)
        snapshot = store.load_snapshot(self.machine)

        in_memory, now = settings.durability == "memory", clock.now()
        self.raft = Raft(
            me, log, settings.timing, tuning.flow, now, rng, acks_from_memory=in_memory
        )
        if snapshot is not None:  # If it is ahead of the log, it was copied from a peer.
            members = snapshot.members if snapshot.members.voters else log.members_at(log.base)
            self.raft.install(now, snapshot.index, snapshot.term, members)
        self.keeper = Keeper(store, self.raft, settings.archive, clock, workers)

        self.agreement = Agreement(self.machine.applied, self.machine.applied_hash)
        self._reports: list[tuple[int, Report]] = []
        self._desk: Desk | None = None
        self._chores_at = -math.inf
        self._snapshot_at: float | None = None  # Until then, nothing more is applied.
        self._catch_up_index = self.raft.commit
        self._caught_up_at = -math.inf
        self._events_fit_at = now

    def status(self) -> Status:
        return Status(
            self.raft.role.value,
            self.log.term,
            self.is_serving,
            self.raft.commit,
            self.machine.applied,
            self.machine.applied_hash,
            self.log.members,
            self.machine.epoch,
            self.log.snapshot_index,
            self.keeper.is_busy or self._snapshot_at is not None,
            self.keeper.trouble,
        )

    @property
    def is_serving(self) -> bool:
        return self._current_desk() is not None

    @property
    def is_full(self) -> bool:
        return self._desk is not None and self._desk.is_full

    @property
    def queued_requests(self) -> int:
        return 0 if self._desk is None else self._desk.queued_requests

    @property
    def snapshot_source(self) -> int | None:
        """The node to copy from, if the log cannot bring our state up to date."""
        if self.raft.needs_snapshot:
            return self.raft.last_leader
        if self.machine.applied >= self.log.base:
            return None
        # Our own are damaged. There may be no leader until we are back, so try each peer in turn.
        peers = [node for node in self.log.members.voters if node != self.raft.me]
        return peers[int(self._clock.now()) % len(peers)]

    @property
    def oldest_useful_snapshot(self) -> int:
        return self.raft.commit + 1 if self.raft.needs_snapshot else self.log.base

    # Inputs

    def receive(self, peer: int, message: Message | Report) -> None:
        if isinstance(message, Report):
            self.agreement.heard(peer, message)
            if message.wanted_event is not None:  # Its readers come to us if we take over.
                self.keeper.holds.on_events(message.wanted_event, self._clock.now())
            return
        self.raft.receive(self._clock.now(), peer, message)
        if self.raft.is_mistaken_for_voter:
            raise StorageError(
                f"this node is empty, but node {self.raft.me} has been a voter before. "
                "It can return only under a new id: use `quorumex replace`"
            )

    def request(self, client: int, request: Request) -> None:
        now, body = self._clock.now(), request.body
        if isinstance(body, ListFiles | ReadFile):
            if isinstance(body, ReadFile) and body.for_snapshot <= self.log.snapshot_index:
                self.keeper.holds.on_snapshot(body.for_snapshot, now)
            self.responses.append((client, Response(request.id, self.store.shelves.serve(body))))
        elif (desk := self._current_desk()) and request.term == self.log.term:
            desk.take(now, client, request.id, body, with_events=request.with_events)

    def log_wrote(self, positions: list[int]) -> None:
        self.log.wrote(positions)
        self.raft.persisted(self._clock.now())

    def tick(self) -> None:
        now, raft = self._clock.now(), self.raft
        if self.machine.applied >= self._catch_up_index:
            self._catch_up_index, self._caught_up_at = raft.commit, now
        if not self.events.is_full:
            self._events_fit_at = now
        raft.tick(
            now,
            # A member with much still to apply would win, and then keep every client waiting.
            keeping_up=now - self._caught_up_at < _KEEPING_UP_S and not self.is_retiring,
            disk_stalled=now - self._events_fit_at > self._settings.timing.disk_stall_s,
        )
        if self.is_retiring and raft.leadership and not raft.is_transferring:
            membership.transfer(raft, raft.leadership, now, None)
        if self._snapshot_at is not None and now >= self._snapshot_at:
            self._snapshot_at = None
            self.keeper.take_snapshot(self.machine)
        self.keeper.tick(self.machine.applied)
        if now >= self._chores_at:
            self._chores_at = now + _CHORES_INTERVAL_S
            self.write_everything()
            self._compare_with_peers(now)

    def write_everything(self) -> None:
        """Also write what nothing waits for: the commit index and the events."""
        self.log.store_commit()
        self.events.write_soon()

    # Progress

    def propose(self) -> None:
        if desk := self._current_desk():
            wall_ns = self._clock.wall_ns()
            if not self.keeper.is_snapshotting:
                desk.snapshot_if_due(wall_ns)
            desk.propose(self._clock.now(), wall_ns)

    def take_messages(self) -> list[tuple[int, Message | Report]]:
        """Each after the id of the node to send it to."""
        messages = [*self.raft.outbox, *self._reports]
        self.raft.outbox.clear()
        self._reports.clear()
        return messages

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
                self._apply_next()
            if (client := self._next_reader()) is not None and self._desk is not None:
                response = self._desk.reads.answer(client)
                self.responses.append((client, response))
            if not self._can_apply() and self._next_reader() is None:
                return
            self._slicer.breathe()

    def _apply_next(self) -> None:
        machine = self.machine
        answers = machine.apply(self.log.entry(machine.applied + 1))
        self.agreement.applied_next(machine.applied_hash)
        if machine.snapshot_index == machine.applied:
            self._plan_snapshot()
        if desk := self._current_desk():
            desk.applied(machine.applied, answers)

    def _plan_snapshot(self) -> None:
        """Taking one stops a node briefly. Followers take turns, so that a quorum keeps going."""
        raft = self.raft
        if raft.leadership:
            self.keeper.take_snapshot(self.machine)
        else:
            earlier = sum(n < raft.me and n != raft.last_leader for n in self.log.members.everyone)
            self._snapshot_at = self._clock.now() + _SNAPSHOT_TURN_S * (1 + earlier % 3)

    def _can_apply(self) -> bool:
        if self._snapshot_at is not None:
            return False
        return self.log.base <= self.machine.applied < self.raft.commit

    def _next_reader(self) -> int | None:
        desk = self._current_desk()
        client = None if desk is None else desk.reads.next_client()
        return client if client is not None and self.raft.has_lease(self._clock.now()) else None

    def _compare_with_peers(self, now: float) -> None:
        machine, members, me = self.machine, self.log.members, self.raft.me
        digests = self.keeper.digests
        report = Report(machine.applied, machine.applied_hash, digests, machine.newest_rules)
        if self.is_serving and (wanted := self.keeper.holds.oldest(now)[1]) < math.inf:
            report.wanted_event = int(wanted)
        self._reports += ((node, report) for node in members.everyone if node != me)
        self.agreement.check(now, members, digests)
        if desk := self._current_desk():
            desk.use_rules(self.agreement.rules_of_all(members, me, machine.newest_rules))

    def _current_desk(self) -> Desk | None:
        """A leader opens its desk once it has applied all that earlier leaders answered."""
        raft, lead, machine = self.raft, self.raft.leadership, self.machine
        if self._desk is not None and self._desk.leadership is not lead:
            self._desk = None
        if self._desk is None and lead is not None and machine.applied >= lead.first_index:
            reads = Reads(machine, self.store, raft, self.keeper.holds, self.congested)
            self._desk = Desk(raft, lead, machine, reads, self._settings, self.responses)
        return self._desk
