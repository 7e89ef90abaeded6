"""A simulated machine. It drives a production `Replica` in the order that the real process does."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from quorumex.chaos.sim.disk import Killed, SimDisk
from quorumex.chaos.sim.service import AlwaysYieldingVenue
from quorumex.chaos.sim.world import SimClock, World
from quorumex.cluster.protocol.messages import ListFiles, ReadFile, Response, Status
from quorumex.cluster.protocol.replies import Answer
from quorumex.cluster.raft.log import first_records
from quorumex.cluster.raft.messages import Message
from quorumex.cluster.raft.records import Members
from quorumex.cluster.replica import Replica, Tuning
from quorumex.cluster.settings import MAX_CLOCK_DRIFT, ShardSettings
from quorumex.cluster.state_machine.divergence import HashReport
from quorumex.cluster.storage.archive import EVENTS, INPUTS, NodePacks
from quorumex.cluster.storage.compactor import Job, OnDone
from quorumex.cluster.storage.snapshot_transfer import SnapshotTransfer, TransferError
from quorumex.cluster.storage.store import Store
from quorumex.journal.errors import DamageError
from quorumex.journal.journal import Journal
from quorumex.journal.segment import SECTOR_BYTES

_SEGMENT_BYTES = 16 << 10
_STEP_S = 0.0002  # What a slice of work takes.


class Environment(Protocol):
    """What a node needs of the simulated cluster around it."""

    world: World
    settings: ShardSettings
    tuning: Tuning
    cache_bytes: int
    disk_latency_s: float

    def send_to_peer(self, source: int, target: int, message: Message | HashReport) -> None: ...

    def ask_for_files(self, asker: int, source: int, request: ListFiles | ReadFile) -> Answer: ...

    def send_to_client(self, source: int, client: int, message: Response | Status) -> None: ...

    def clients_of(self, node: int) -> list[int]: ...

    def node_acted(self, node: "SimNode", replica: Replica) -> None: ...

    def node_crashed(self, node: "SimNode") -> None: ...

    def node_is_damaged(self, node: "SimNode", error: DamageError) -> None: ...


@dataclass
class _Process:
    """All that dies with a node's process."""

    replica: Replica
    journals: dict[str, Journal]
    writing: dict[str, list[bytes]] = field(default_factory=dict)
    inbox: deque[Callable[[], object]] = field(default_factory=deque)  # Fills while it is frozen.
    announced: tuple[bool, int] = (False, 0)
    work_is_scheduled: bool = False
    is_copying: bool = False
    has_copied: bool = False


@dataclass
class _ScheduledCrash:
    """A crash that is due after a number of background disk operations."""

    operations: int
    power_loss: bool


class SimNode:
    """A node's disk and clock, and its process while one is running."""

    def __init__(self, node_id: int, environment: Environment, members: Members) -> None:
        """Create the node's journals. With no `members`, it waits to be added to the shard."""
        self.id = node_id
        self.disk = SimDisk()
        self.is_gone = False
        self.damaged: str | None = None  # The journal in which a bit has been flipped.
        self.frozen_until = 0.0
        self.disk_hung_until = 0.0
        self.loses_power_in_next_write = False
        self.scheduled_crash: _ScheduledCrash | None = None
        self._environment = environment
        self._world = world = environment.world
        self._process: _Process | None = None
        drift = world.rng.choice((-1.0, 1.0, world.rng.uniform(-1, 1))) * MAX_CLOCK_DRIFT
        self.clock = SimClock(world, 1 + drift)

        journals = self.journals()
        for journal in journals.values():
            journal.create()
        journals[INPUTS].append(first_records(members))

    @property
    def replica(self) -> Replica | None:
        return None if self._process is None else self._process.replica

    def journals(self) -> dict[str, Journal]:
        return {
            name: Journal(self.disk.folder(name), f"{self.id}/{name}", _SEGMENT_BYTES)
            for name in (INPUTS, EVENTS)
        }

    def packs(self) -> NodePacks:
        return NodePacks(self.disk.folder("snapshots"), self.disk.folder("archive"))

    def start(self) -> None:
        if self._process is not None or self.is_gone:
            return
        environment, rng, journals = self._environment, self._world.rng, self.journals()
        self.clock.offset_s, self.frozen_until = rng.uniform(0, 1000), 0.0
        try:
            store = Store(journals[INPUTS], journals[EVENTS], self.packs(), environment.cache_bytes)
            replica = Replica(
                self.id,
                environment.settings,
                AlwaysYieldingVenue(),
                store,
                self.clock,
                self,
                rng,
                environment.tuning,
            )
        except (Killed, OSError):
            environment.node_crashed(self)
            return
        except DamageError as error:
            environment.node_is_damaged(self, error)
            return
        self.disk.operations_left = self.damaged = None
        self._world.counts["torn writes"] += any(j.torn_bytes for j in journals.values())
        self._process = _Process(replica, journals)
        self._tick(self._process)

    def schedule_crash(self, operations: int, *, power_loss: bool) -> None:
        """Crash after this many more disk operations of housekeeping or snapshot transfer."""
        self.scheduled_crash = _ScheduledCrash(operations, power_loss)

    def in_background(self, job: Job, on_done: OnDone) -> None:
        self._later(lambda: self._finish_job(job, on_done))

    def in_forked_child(self, job: Job, on_done: OnDone) -> None:
        self._world.counts["snapshots"] += 1
        try:
            error = self._run_job(job)
        except Killed:  # Only the child has died.
            error = OSError("its process was killed")
        self._later(lambda: self.feed(lambda _: on_done(error)))

    def kill(self, *, power_loss: bool = False) -> None:
        """End the process.

        Each write that was under way completes in part, in full or not at all.
        """
        process, self._process = self._process, None
        if process is not None:
            process.replica.close()
            for name, records in process.writing.items():
                self.disk.operations_left = self._world.rng.choice((0, 1, 1, 1, 2, 4, 6, 7, 9, 99))
                with suppress(Killed, OSError):
                    process.journals[name].append(records)
            self.disk.operations_left = None
        if power_loss:
            self.disk.lose_power(self._world.rng)
        if process is not None:
            self._environment.node_crashed(self)

    def freeze(self, duration_s: float) -> None:
        if process := self._process:
            self.frozen_until = max(self.frozen_until, self._world.time + duration_s)
            self._world.at(self.frozen_until, partial(self._drain, process))

    def feed(self, action: Callable[[Replica], object]) -> None:
        """Give the running process an input."""
        if process := self._process:
            self._feed(process, partial(action, process.replica))

    def _later(self, action: Callable[[], None]) -> None:
        """Run an action after a random delay, unless the process has died by then."""
        process = self._process
        delay_s = self._world.rng.random() * self._world.rng.choice((0.001, 0.02, 0.3))
        self._world.after(delay_s, lambda: action() if process is self._process else None)

    def _finish_job(self, job: Job, on_done: OnDone) -> None:
        power_loss = self.scheduled_crash is not None and self.scheduled_crash.power_loss
        try:
            error = self._run_job(job)
        except Killed:
            self.kill(power_loss=power_loss)
        else:
            self.feed(lambda _: on_done(error))

    def _run_job(self, job: Job) -> Exception | None:
        """Run a background job, counting towards a scheduled crash, and return its error if any."""
        scheduled_crash = self.scheduled_crash
        self.disk.operations_left = None if scheduled_crash is None else scheduled_crash.operations
        try:
            job()
        except (OSError, TransferError) as error:
            return error
        finally:
            left, self.disk.operations_left = self.disk.operations_left, None
            self.scheduled_crash = (
                None
                if scheduled_crash is None or left is None
                else _ScheduledCrash(left, scheduled_crash.power_loss)
            )
        return None

    def _copy_if_needed(self, process: _Process) -> None:
        """Start a snapshot transfer if the replica needs one. The node restarts once it is done."""
        replica = process.replica
        source = replica.snapshot_source
        replica.compactor.is_paused = source is not None or process.is_copying
        if source is None or process.is_copying or not replica.compactor.is_idle:
            return
        copy = SnapshotTransfer(
            partial(self._environment.ask_for_files, self.id, source), self.packs()
        )
        steps = copy.steps(at_least=replica.oldest_useful_snapshot)

        def step() -> None:
            process.has_copied = next(steps, None) is None

        def on_done(error: Exception | None) -> None:
            if process.has_copied:
                self._world.note(f"node {self.id} has copied snapshot {copy.index}")
                self._world.counts["installs"] += 1
                self._later(self.kill)
            elif error is None:
                self.in_background(step, on_done)
            else:
                process.is_copying = False

        process.is_copying = True
        self.in_background(step, on_done)

    def _feed(self, process: _Process, action: Callable[[], object]) -> None:
        process.inbox.append(action)
        self._drain(process)

    def _drain(self, process: _Process) -> None:
        while process is self._process and process.inbox and self._world.time >= self.frozen_until:
            process.inbox.popleft()()
            if process is self._process:
                self._round(process)

    def _tick(self, process: _Process) -> None:
        def tick() -> None:
            self._world.after(self._world.rng.uniform(0.005, 0.03), partial(self._tick, process))
            process.replica.tick()
            self._copy_if_needed(process)

        if process is self._process and self._world.time < self.frozen_until:
            # On waking, it gets to its sockets before it notices the time.
            self._world.at(self.frozen_until + _STEP_S * 5, partial(self._tick, process))
        else:
            self._feed(process, tick)

    def _round(self, process: _Process) -> None:
        """Do what follows each input: propose, send, start writes, work a slice, and reply."""
        environment, replica = self._environment, process.replica
        replica.propose()
        for peer, message in replica.take_messages():
            environment.send_to_peer(self.id, peer, message)
        self._write(process, INPUTS, replica.log.take_writes(), replica.log_wrote)
        self._write(process, EVENTS, replica.events.take_writes(), replica.events.wrote)

        had_work = replica.has_work
        replica.work()
        for client, response in replica.responses:
            environment.send_to_client(self.id, client, response)
        replica.responses.clear()
        if (status := (replica.is_serving, replica.log.term)) != process.announced:
            process.announced = status
            for client in environment.clients_of(self.id):
                environment.send_to_client(self.id, client, replica.status())
        if (had_work or replica.has_work) and not process.work_is_scheduled:
            process.work_is_scheduled = True
            resume = partial(setattr, process, "work_is_scheduled", False)
            self._world.after(_STEP_S, partial(self._feed, process, resume))
        environment.node_acted(self, replica)

    def _write(
        self, process: _Process, name: str, records: list[bytes], done: Callable[[list[int]], None]
    ) -> None:
        """Append records to a journal after the disk's latency, and give `done` their positions."""

        def finish() -> None:
            if process is not self._process:
                return
            if self._world.time < self.disk_hung_until:
                self._world.at(self.disk_hung_until, finish)
                return
            if self.loses_power_in_next_write and len(b"".join(records)) > SECTOR_BYTES:
                self.loses_power_in_next_write = False
                self.kill(power_loss=True)
                return
            try:
                positions = process.journals[name].append(process.writing.pop(name))
            except OSError as error:
                self._world.note(f"node {self.id} stops: {error}")
                self.kill()
            else:
                self._feed(process, partial(done, positions))

        if records:
            process.writing[name] = records
            self._world.after(self._world.rng.random() * self._environment.disk_latency_s, finish)
