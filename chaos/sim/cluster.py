"""A whole simulated shard: nodes, clients, the network between them, and the final checks."""

import itertools
from collections.abc import Callable
from functools import partial

from quorumex.chaos.check.checker import check
from quorumex.chaos.load.workload import Workload
from quorumex.chaos.sim.client import SimClient
from quorumex.chaos.sim.invariants import InvariantChecker
from quorumex.chaos.sim.network import Network
from quorumex.chaos.sim.node import SimNode
from quorumex.chaos.sim.world import Violation, World
from quorumex.cluster.offline.history import StoredHistory
from quorumex.cluster.protocol.messages import (
    AddMember,
    ListFiles,
    ReadFile,
    RemoveMember,
    Request,
    Response,
    Status,
)
from quorumex.cluster.protocol.replies import Answer
from quorumex.cluster.raft.leadership import FlowLimits
from quorumex.cluster.raft.messages import Message, TakeOver, VoteGrant
from quorumex.cluster.raft.records import Members
from quorumex.cluster.replica import Replica, Tuning
from quorumex.cluster.settings import Archive, SessionLimits, ShardSettings, Snapshots
from quorumex.cluster.state_machine.divergence import HashReport
from quorumex.cluster.storage.archive import EVENTS
from quorumex.cluster.storage.event_log import EventChunk
from quorumex.cluster.storage.snapshot_transfer import TransferError
from quorumex.gateway.codec.to_api import events_of
from quorumex.journal.errors import DamageError

_CLIENTS = 3
_REDIAL_S = 0.05
_SETTLE_LIMIT_S = 20.0


class SimCluster:
    """A shard that starts healthy and idle, and is its nodes' `Environment`.

    Sizes and limits vary with the seed, to reach rare paths.
    """

    def __init__(
        self,
        seed: int,
        size: int = 3,
        snapshots: Snapshots | None = None,
        archive: Archive | None = None,
    ) -> None:
        self.world = world = World(seed)
        self.network = Network(world)
        self.invariants = InvariantChecker()
        self.workload = Workload(world.rng, "")
        self.disk_latency_s = 0.001
        self.request_interval_s: float | None = None  # While set, the clients keep busy.
        self.on_transition: Callable[[SimNode], None] = lambda _: None  # A vote, or a new role.
        self.on_crash: Callable[[SimNode], None] = lambda _: None

        rng, ids = world.rng, range(1, size + 1)
        sessions = SessionLimits(idle_timeout_ms=rng.choice((3000, 3_600_000, 3_600_000)))
        self.settings = ShardSettings(
            cluster="simulated",
            shard=0,
            addresses={},
            sessions=sessions,
            snapshots=snapshots or Snapshots(2000, rng.choice((3000, 10_000, 40_000, 1 << 30))),
            archive=archive or Archive(wait_budget_bytes=rng.choice((0, 1 << 30))),
        )
        flow = rng.choice((FlowLimits(), FlowLimits(1, 2000), FlowLimits(1000, 5000)))
        self.tuning = Tuning(flow, slice_s=rng.choice((0.0, 1.0)))
        self.cache_bytes = rng.choice((0, 2000, 1 << 20))

        self._connection_ids = itertools.count(1)
        self._connections: dict[int, tuple[int, int]] = {}  # Client and node, by connection id.
        self.nodes: dict[int, SimNode] = {}
        self.clients = [
            SimClient(
                client, world, self.workload, self.invariants, partial(self._send_request, client)
            )
            for client in range(_CLIENTS)
        ]
        self.is_replacing = False
        for node in ids:
            self._add_node(node, Members(tuple(ids), highest_id=size))
        self._traded_from = 0  # The first event after the setup.

    def set_up(self) -> None:
        """Elect a leader and list the symbols. The clients can then be made busy."""
        client = self.clients[0]
        self.world.run_until(lambda: client.is_idle, _SETTLE_LIMIT_S, "the first election")
        client.set_up()
        self.world.run_until(lambda: client.is_idle, _SETTLE_LIMIT_S, "the setup")
        self._traded_from = max(r.machine.next_event for n in self.living() if (r := n.replica))
        self._keep_clients_busy()

    def replace(self, old: SimNode) -> None:
        """Replace a node as an operator does: add one, wait until it votes, remove the old one."""
        new, operator = self._add_node(max(self.nodes) + 1, Members()), self.clients[0]
        self.is_replacing = True

        def once_it_votes() -> None:
            replica = new.replica
            if replica is not None and new.id in replica.log.members_at(replica.raft.commit).voters:
                operator.request_until_done(RemoveMember(old.id), finish)
            else:
                self.world.after(0.1, once_it_votes)

        def finish() -> None:
            self.world.note(f"node {new.id} has replaced node {old.id}")
            self.world.counts["replacements"] += 1
            old.is_gone, self.is_replacing = True, False
            old.kill()

        operator.request_until_done(AddMember(new.id, f"simulated:{new.id}"), once_it_votes)

    def living(self) -> list[SimNode]:
        """Return the nodes that are not gone for good, whether or not they are running."""
        return [node for node in self.nodes.values() if not node.is_gone]

    def leader(self) -> SimNode | None:
        """Return the node that leads in the highest term, if any leads."""
        terms = {
            node: replica.log.term
            for node in self.nodes.values()
            if (replica := node.replica) and replica.raft.leadership
        }
        return max(terms, key=terms.__getitem__, default=None)

    def expect_progress(self, limit_s: float) -> None:
        """Run until 20 more writes are acknowledged. It is a violation to take over `limit_s`."""
        target = self.world.counts["acknowledged"] + 20
        self.world.run_until(
            lambda: self.world.counts["acknowledged"] >= target, limit_s, "progress"
        )

    def heal_and_check(self) -> None:
        """End every fault, and require that all settles with nothing lost or doubled."""
        world = self.world
        self.network.heal()
        self.network.latency_s = self.disk_latency_s = 0.001
        self.on_transition, self.on_crash = (
            lambda _: None,
            lambda node: world.after(0.1, node.start),
        )
        latest_ns = max(node.clock.wall_ns() for node in self.nodes.values())
        for node in self.nodes.values():
            node.disk_hung_until, node.disk.operations_left = 0.0, None
            node.disk.fail_next_sync = node.loses_power_in_next_write = False
            node.disk.is_full, node.scheduled_crash = False, None
            # Log time never goes back, so timers wait until the leader's clock has caught up.
            node.clock.wall_offset_s += (latest_ns - node.clock.wall_ns()) / 1e9 + 3600
            node.start()
        self.request_interval_s = 0.02
        self.expect_progress(_SETTLE_LIMIT_S)
        world.run_until(lambda: not self.is_replacing, _SETTLE_LIMIT_S, "the replacement")

        self.request_interval_s = None
        world.run_until(lambda: all(c.is_idle for c in self.clients), _SETTLE_LIMIT_S, "quiet")
        world.run_until(self._has_settled, _SETTLE_LIMIT_S, "agreement")
        replicas = [replica for node in self.living() if (replica := node.replica)]
        logs = [
            list(StoredHistory(n.packs(), *n.journals().values()).chunks(1)) for n in self.living()
        ]
        states = [list(replica.machine.snapshot()) for replica in replicas]
        if logs.count(logs[0]) != len(logs) or states.count(states[0]) != len(states):
            raise Violation("the replicas hold different events or states")
        self._check_history(logs[0])

    def close(self) -> None:
        for node in self.nodes.values():
            if node.replica is not None:
                node.replica.close()

    def hang_up(self, connection: int) -> None:
        """Close a connection. Its client loses what was on its way to it, and dials again."""
        if connection in self._connections:
            client, node = self._connections.pop(connection)
            self.clients[client].lost(node)
            self.world.after(_REDIAL_S, partial(self._dial, client, node))

    # The nodes' `Environment`

    def send_to_peer(self, source: int, target: int, message: Message | HashReport) -> None:
        node = self.nodes[target]
        self.network.send(source, target, lambda: node.feed(lambda r: r.receive(source, message)))
        if isinstance(message, VoteGrant | TakeOver):
            self.on_transition(self.nodes[source])

    def ask_for_files(self, asker: int, source: int, request: ListFiles | ReadFile) -> Answer:
        replica = self.nodes[source].replica
        if replica is None or self.world.time < self.network.links[source, asker].cut_until:
            raise TransferError("the connection was closed")
        replica.request(0, Request(0, 0, request))
        return replica.responses.pop()[1].answer

    def send_to_client(self, source: int, client: int, message: Response | Status) -> None:
        def deliver() -> None:
            if client in self._connections:
                self.clients[self._connections[client][0]].receive(source, message)

        self.network.send(source, f"connection {client}", deliver)

    def clients_of(self, node: int) -> list[int]:
        return [key for key, (_, target) in self._connections.items() if target == node]

    def node_acted(self, node: SimNode, replica: Replica) -> None:
        """Note a node's role changes and warnings, and check the invariants."""
        while replica.raft.role_changes:
            change = replica.raft.role_changes.popleft()
            self.world.note(f"node {node.id} is {change}")
            self.world.counts["elections"] += change.role == "leader"
            self.on_transition(node)
        while replica.store.warnings:
            self.world.note(f"node {node.id}: {replica.store.warnings.pop(0)}")
        self.invariants.after_step(node, replica, self.nodes.values())

    def node_crashed(self, node: SimNode) -> None:
        for connection in self.clients_of(node.id):
            self.hang_up(connection)
        self.on_crash(node)

    def node_is_damaged(self, node: SimNode, error: DamageError) -> None:
        """Repair a node that will not start, as the manual tells an operator to."""
        self.world.note(f"node {node.id} does not start: {error}")
        self.world.counts["damaged journals"] += 1
        if node.damaged is None:
            raise Violation(f"node {node.id} took a torn write for damage: {error}")
        if node.damaged == EVENTS:
            node.damaged = None
            node.disk.wipe(EVENTS)
            self.on_crash(node)
        else:
            node.is_gone = True
            self.replace(node)

    def _check_history(self, log: list[EventChunk]) -> None:
        for chunk in log:
            self.invariants.check_chunk(chunk)
            self.workload.record_log(events_of(0, chunk, self._traded_from, chunk.end))
        for finding in check(self.workload.history):
            raise Violation(finding.message)

    def _add_node(self, node_id: int, members: Members) -> SimNode:
        node = self.nodes[node_id] = SimNode(node_id, self, members)
        self.world.after(0, node.start)
        for client in range(_CLIENTS):
            self._dial(client, node_id)
        return node

    def _dial(self, client: int, node: int) -> None:
        if self.nodes[node].is_gone:
            return
        if self.nodes[node].replica is None:
            self.world.after(_REDIAL_S, partial(self._dial, client, node))
            return
        connection = next(self._connection_ids)
        self._connections[connection] = client, node
        self.nodes[node].feed(lambda r: self.send_to_client(node, connection, r.status()))

    def _send_request(self, client: int, node: int, request: Request) -> None:
        target, process = self.nodes[node], self.nodes[node].replica
        for connection, ends in self._connections.items():
            if ends == (client, node):
                take = partial(Replica.request, client=connection, request=request)
                # What was sent before a hang-up may still arrive, but only at the same process.
                deliver = partial(_feed_if_alive, target, process, take)
                self.network.send(f"connection {connection}", node, deliver)

    def _keep_clients_busy(self) -> None:
        rng, interval_s = self.world.rng, self.request_interval_s
        self.world.after(rng.expovariate(1 / (interval_s or 0.05)), self._keep_clients_busy)
        if interval_s is not None:
            for _ in range(rng.choice((1, 1, 1, 5))):
                rng.choice(self.clients).submit()
            rng.choice(self.clients).read()

    def _has_settled(self) -> bool:
        """Whether every node has applied and stored the same log, and every client has read it."""
        replicas = [node.replica for node in self.living()]
        ends = {
            (r.machine.applied, r.log.last, r.events.written_end) if r else None for r in replicas
        }
        if len(ends) > 1 or (end := ends.pop()) is None:
            return False
        if any(r and (r.machine.timer_ns or r.events.is_writing) for r in replicas):
            return False
        return end[0] == end[1] and all(client.next_event == end[2] for client in self.clients)


def _feed_if_alive(
    node: SimNode, process: Replica | None, action: Callable[[Replica], None]
) -> None:
    if node.replica is process:
        node.feed(action)
