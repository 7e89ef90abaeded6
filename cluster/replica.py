"""A whole node, less its I/O: consensus, the state machine, the sequencer and the compactor.

Its driver, node.py and rounds.py, feeds it messages, requests and finished jobs, and a tick
soon after each `next_deadline`. After each round of those it must:

1. call `propose`, send `take_messages`, and write what `log` and `events` have to write;
2. call `work`, and send `responses`; go round again while `has_work`.

It applies committed entries only, and answers a client only after it has applied. If it has a
`snapshot_source`, its driver copies from that node and starts a new replica on what has arrived.
"""

import math
from dataclasses import dataclass, field
from random import Random
from typing import Final

from quorumex.cluster.clock import Clock
from quorumex.cluster.leader import membership
from quorumex.cluster.leader.preferred_leader import HOLD_DOWN_S, PreferredLeader
from quorumex.cluster.leader.reads import Reads
from quorumex.cluster.leader.sequencer import Responses, Sequencer
from quorumex.cluster.protocol.messages import (
    IDLE_STATUS_INTERVAL_S,
    STATUS_INTERVAL_S,
    ListFiles,
    ReadCopies,
    ReadEntries,
    ReadFile,
    ReadLogState,
    Request,
    Response,
    Status,
)
from quorumex.cluster.protocol.rules_gate import RECONNECT_S, RulesGate
from quorumex.cluster.raft.core import Raft
from quorumex.cluster.raft.leadership import FlowLimits
from quorumex.cluster.raft.messages import Message
from quorumex.cluster.repair.holdings import answer_from_store
from quorumex.cluster.service import Service
from quorumex.cluster.settings import ShardSettings
from quorumex.cluster.shard_clock import ShardClock
from quorumex.cluster.state_machine.divergence import DivergenceDetector, HashReport
from quorumex.cluster.state_machine.machine import StateMachine
from quorumex.cluster.state_machine.time_slicer import TimeSlicer
from quorumex.cluster.storage.compactor import Compactor, Workers
from quorumex.cluster.storage.entry_reads import read_entries
from quorumex.cluster.storage.store import Store
from quorumex.journal.errors import StorageError

_PERIODIC_SLACK_S: Final = 0.06  # So that a leader's periodic tasks go with a heartbeat.
_KEEPING_UP_S: Final = 0.25
_SNAPSHOT_TURN_S: Final = 0.05
_CLOCK_AGREEMENT_WAIT_S: Final = 10.0


@dataclass(frozen=True)
class Tuning:
    """Sizes that only the simulator changes, to reach rare paths often."""

    flow: FlowLimits = field(default_factory=FlowLimits)
    slice_s: float = 0.002
    reconnect_s: float = RECONNECT_S
    hold_down_s: float = HOLD_DOWN_S


class Replica:
    """Joins one member's `Raft`, state machine, store and compactor, and its sequencer if any."""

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
        self.is_stopping = False  # It is about to stop, and should not lead.
        self.reported_at = -math.inf  # When it last ran its periodic tasks.

        self._settings = settings
        self._clock = clock
        self._time_slicer = TimeSlicer(self._apply_and_read, clock, tuning.slice_s)
        self.machine = StateMachine(service, store.add_events, self._time_slicer.yield_point)
        snapshot = store.load_snapshot(self.machine)

        in_memory, now = settings.durability == "memory", clock.now()
        self.raft = Raft(
            me, log, settings.timing, tuning.flow, now, rng, acks_from_memory=in_memory
        )
        if snapshot is not None:  # If it is ahead of the log, it was copied from a peer.
            members = snapshot.members if snapshot.members.voters else log.members_at(log.base)
            self.raft.install(now, snapshot.index, snapshot.term, members)
        self.shard_clock = ShardClock(me, clock)
        extract = getattr(service, "extract_events", None)
        self.compactor = Compactor(
            store, self.raft, settings.archive, self.shard_clock, workers, extract
        )

        self.divergence = DivergenceDetector(self.machine.applied, self.machine.applied_hash)
        self.rules_gate = RulesGate(me, self.machine, now, tuning.reconnect_s)
        self._preferred_leader = PreferredLeader(self.raft, tuning.hold_down_s)
        self._serving_rules = 0  # A new shard's leader serves only once these are in force.
        self._reports: list[tuple[int, HashReport]] = []
        self._sequencer: Sequencer | None = None
        self._reported_index = 0
        self._snapshot_at: float | None = None  # Until then, nothing more is applied.
        self._awaits_repair = False  # The next entry was damaged. Each tick tries it again.
        self._commit_at_tick = self._catch_up_index = self.raft.commit
        self._caught_up_at = -math.inf
        self._events_fit_at = self._started_at = now

    def status(self) -> Status:
        is_snapshot_due = self._snapshot_at is not None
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
            self.compactor.is_busy or is_snapshot_due,
            # Whoever waits for this snapshot would take an earlier one's error for its own.
            "" if is_snapshot_due else self.compactor.housekeeping_error,
            members_committed=self.raft.commit >= self.log.members_index,
            rules=self.machine.rules,
            newest_rules=self.machine.newest_rules,
            rules_held_by=self.rules_gate.holds(self._clock.now()),
        )

    @property
    def is_serving(self) -> bool:
        """Whether this node leads, and has applied enough to take requests."""
        return self._current_sequencer() is not None and self.machine.rules >= self._serving_rules

    @property
    def is_full(self) -> bool:
        """Whether the driver should stop reading from clients."""
        return self._sequencer is not None and self._sequencer.is_full

    @property
    def queued_requests(self) -> int:
        return 0 if self._sequencer is None else self._sequencer.queued_requests

    @property
    def snapshot_source(self) -> int | None:
        """The node to copy from, if the log cannot bring our state up to date."""
        if self.raft.needs_snapshot:
            return self.raft.last_leader
        if self.machine.applied >= self.log.base:
            return None
        # Our snapshots are damaged. There may be no leader until we are back, so try each peer.
        peers = [node for node in self.log.members.voters if node != self.raft.me]
        return peers[int(self._clock.now()) % len(peers)]

    @property
    def oldest_useful_snapshot(self) -> int:
        """The lowest index of a snapshot that would be worth copying."""
        return self.raft.commit + 1 if self.raft.needs_snapshot else self.log.base

    def next_deadline(self, now: float) -> float:
        """Return when a tick is next needed. While it is busy, that is always now."""
        if self._is_busy():
            return now
        slack_s = _PERIODIC_SLACK_S if self.raft.leadership else 0.0
        deadline = min(self.raft.next_deadline, self._periodic_tasks_at(is_busy=False) + slack_s)
        if self.raft.leadership and (timer_ns := self.machine.timer_ns) is not None:
            time_ns = max(self.shard_clock.wall_ns(), self.machine.time_ns)
            return min(deadline, now + (timer_ns - time_ns) / 1e9)
        return deadline

    # Inputs

    def receive(self, peer: int, message: Message | HashReport) -> None:
        """Handle a message from a peer."""
        if isinstance(message, HashReport):
            self.divergence.heard(peer, message)
            self.shard_clock.heard(peer, message.wall_ns)
            self.rules_gate.heard(self._clock.now(), peer, message.newest_rules)
            if message.wanted_event is not None:  # Its readers come to us if we take over.
                self.compactor.holds.on_events(message.wanted_event, self._clock.now())
            return
        self.raft.receive(self._clock.now(), peer, message)
        if self.raft.is_mistaken_for_voter:
            raise StorageError(
                f"this node is empty, but node {self.raft.me} has been a voter before. "
                "It can return only under a new id: use `quorumex replace`"
            )

    def request(self, client: int, request: Request) -> None:
        """Handle a client's request. One that needs the leader is dropped if we do not serve."""
        now, body = self._clock.now(), request.body
        if isinstance(body, ListFiles | ReadFile):
            if isinstance(body, ReadFile) and body.for_snapshot <= self.log.snapshot_index:
                self.compactor.holds.on_snapshot(body.for_snapshot, now)
            self.responses.append((client, Response(request.id, self.store.packs.serve(body))))
        elif isinstance(body, ReadCopies | ReadLogState):
            copies = answer_from_store(self.store, self.raft.commit, body)
            self.responses.append((client, Response(request.id, copies)))
        elif isinstance(body, ReadEntries):
            stamps_entries = self.raft.has_lease(now) and self.shard_clock.is_known
            now_ns = self.shard_clock.wall_ns() if stamps_entries else 0
            answer = read_entries(self.log, body.first, self.raft.safe_commit, now_ns)
            self.responses.append((client, Response(request.id, answer)))
        elif (sequencer := self._current_sequencer()) and request.term == self.log.term:
            sequencer.take(now, client, request.id, body, with_events=request.with_events)

    def log_wrote(self, positions: list[int]) -> None:
        """Record that the log's last writes are synced, at these positions."""
        self.log.wrote(positions)
        self.raft.persisted(self._clock.now())

    def tick(self) -> None:
        """Run the timers of Raft, the compactor and the periodic tasks."""
        now, raft = self._clock.now(), self.raft
        self.shard_clock.update(self.log.members, self.machine.time_ns)
        self.compactor.trusts_time = self.shard_clock.was_agreed
        if self.machine.applied >= self._catch_up_index:
            self._catch_up_index, self._caught_up_at = raft.commit, now
        self._commit_at_tick, self._awaits_repair = raft.commit, False
        if not self.events.is_full:
            self._events_fit_at = now
        raft.tick(
            now,
            # A member with much still to apply would win, and then keep every client waiting.
            keeping_up=now - self._caught_up_at < _KEEPING_UP_S and not self.is_stopping,
            disk_stalled=now - self._events_fit_at > self._settings.timing.disk_stall_s,
        )
        if self.is_stopping and raft.leadership and not raft.is_transferring:
            membership.transfer(raft, raft.leadership, now, None)
        self._preferred_leader.tick(now)
        if self._snapshot_at is not None and now >= self._snapshot_at:
            self._snapshot_at = None
            self.compactor.take_snapshot(self.machine)
        self.compactor.tick(self.machine.applied)
        if now >= self._periodic_tasks_at(is_busy=self._is_busy()):
            self.reported_at, self._reported_index = now, self.machine.applied
            self.write_everything()
            self._compare_with_peers(now)

    def write_everything(self) -> None:
        """Queue the writes that nothing waits for: the commit index and the events."""
        self.log.store_commit()
        self.log.repeat_vote()
        self.events.write_soon()

    # Progress

    def propose(self) -> None:
        """Turn queued requests into log entries, if this node is serving and knows the time."""
        if (sequencer := self._current_sequencer()) and self._knows_time():
            wall_ns = self.shard_clock.wall_ns()
            if self.shard_clock.is_shared_by_all:  # Release 0.1.0 cannot read that input.
                sequencer.reset_time_if_due(wall_ns)
            if not self.compactor.is_snapshotting:
                sequencer.snapshot_if_due(wall_ns)
            sequencer.propose(self._clock.now(), wall_ns)

    def take_messages(self) -> list[tuple[int, Message | HashReport]]:
        """Return the pending messages as (destination node, message) pairs, and clear them."""
        messages = [*self.raft.outbox, *self._reports]
        self.raft.outbox.clear()
        self._reports.clear()
        return messages

    @property
    def has_work(self) -> bool:
        if self.events.is_full:
            return False
        return (
            self._time_slicer.is_suspended or self._can_apply() or self._next_reader() is not None
        )

    def work(self) -> bool:
        """Apply entries and answer reads for one slice of time. False if there were none."""
        if had_work := self.has_work:
            self._time_slicer.run_slice()
        if sequencer := self._current_sequencer():
            sequencer.reads.wake(self._clock.now())
        return had_work

    def close(self) -> None:
        self._time_slicer.abandon()

    def _knows_time(self) -> bool:
        """Whether the shard's time is certain enough to stamp an entry.

        A new epoch has one chance to set log time right. So if its first voters' clocks disagree,
        it waits a while for the others to start.
        """
        clock = self.shard_clock
        if not clock.is_known:
            return False
        if clock.was_agreed or not self.machine.may_reset_time:
            return True
        return self._clock.now() >= self._started_at + _CLOCK_AGREEMENT_WAIT_S

    def _is_busy(self) -> bool:
        """Whether anything is under way that ticks must watch over, or move on."""
        return (
            self.machine.applied < self.raft.commit
            or self.raft.needs_snapshot
            or self.is_stopping
            or self.events.is_full
            or self._snapshot_at is not None
            or self.compactor.is_busy
            or not self.shard_clock.is_known
        )

    def _periodic_tasks_at(self, *, is_busy: bool) -> float:
        is_idle = self.machine.applied == self._reported_index and not is_busy
        return self.reported_at + (IDLE_STATUS_INTERVAL_S if is_idle else STATUS_INTERVAL_S)

    def _apply_and_read(self) -> None:
        """Apply entries and answer reads in turn. It may be suspended inside either."""
        while True:
            if self._can_apply():
                self._apply_next()
            if (client := self._next_reader()) is not None and self._sequencer is not None:
                response = self._sequencer.reads.answer(self._clock.now(), client)
                if response is not None:
                    self.responses.append((client, response))
            if not self._can_apply() and self._next_reader() is None:
                return
            self._time_slicer.yield_point()

    def _apply_next(self) -> None:
        machine = self.machine
        if (entry := self.log.intact_entry(machine.applied + 1)) is None:
            self._awaits_repair = True
            return
        answers = machine.apply(entry)
        self.divergence.applied_next(machine.applied_hash)
        if machine.snapshot_index == machine.applied:
            self._schedule_snapshot()
        if sequencer := self._current_sequencer():
            sequencer.applied(machine.applied, answers)

    def _schedule_snapshot(self) -> None:
        """Take a snapshot: at once on the leader, and after a short delay on a follower.

        Taking one stops a node briefly, so followers take turns and a quorum keeps going.
        """
        raft = self.raft
        if raft.leadership:
            self.compactor.take_snapshot(self.machine)
        else:
            earlier = sum(n < raft.me and n != raft.last_leader for n in self.log.members.everyone)
            self._snapshot_at = self._clock.now() + _SNAPSHOT_TURN_S * (1 + earlier % 3)

    def _can_apply(self) -> bool:
        """Whether to apply the next entry now.

        Nobody waits for a follower to apply. So it does that after each tick, many entries at a
        time, and not between an append and its acknowledgement.
        """
        if self._snapshot_at is not None or self._awaits_repair:
            return False
        last = self.raft.commit if self.raft.leadership else self._commit_at_tick
        return self.log.base <= self.machine.applied < last

    def _next_reader(self) -> int | None:
        """Return the client whose read is next, or None. Reads need the lease."""
        sequencer = self._current_sequencer()
        client = None if sequencer is None else sequencer.reads.next_client()
        return client if client is not None and self.raft.has_lease(self._clock.now()) else None

    def _compare_with_peers(self, now: float) -> None:
        """Send peers our hashes, check theirs, and upgrade the rules if all members can."""
        machine, members, me = self.machine, self.log.members, self.raft.me
        digests = self.compactor.digests
        offer = machine.rules if self.is_stopping else self.rules_gate.offer(now)
        report = HashReport(machine.applied, machine.applied_hash, digests, offer)
        report.wall_ns = self._clock.wall_ns()
        if self.is_serving and (wanted := self.compactor.holds.oldest(now)[1]) < math.inf:
            report.wanted_event = int(wanted)
        self._reports += ((node, report) for node in members.everyone if node != me)
        self.divergence.check(now, members, digests)
        if sequencer := self._current_sequencer():
            sequencer.use_rules(min(offer, self.rules_gate.agreed(now, members)))

    def _current_sequencer(self) -> Sequencer | None:
        """Return this leader term's sequencer, or None if we are not serving.

        A leader creates it once it has applied all that earlier leaders answered.
        """
        raft, lead, machine = self.raft, self.raft.leadership, self.machine
        if self._sequencer is not None and self._sequencer.leadership is not lead:
            self._sequencer = None
        if self._sequencer is None and lead is not None and machine.applied >= lead.first_index:
            reads = Reads(machine, self.store, raft, self.compactor.holds, self.congested)
            self._sequencer = Sequencer(raft, lead, machine, reads, self._settings, self.responses)
            self._serving_rules = 0
            if self.rules_gate.is_new_shard:
                self._serving_rules = self.rules_gate.agreed(self._clock.now(), self.log.members)
                self._sequencer.use_rules(self._serving_rules)
        return self._sequencer
