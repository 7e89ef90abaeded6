"""A whole simulated shard: nodes, clients, the network between them, and the checker."""

import itertools
from collections.abc import Callable
from functools import partial

from quorumex.chaos.sim.checker import Checker
from quorumex.chaos.sim.client import SimClient
from quorumex.chaos.sim.node import SimNode
from quorumex.chaos.sim.tally import TIMER_NS
from quorumex.chaos.sim.world import Network, Violation, World
from quorumex.cluster.protocol import Request, Response, Status
from quorumex.cluster.raft.leadership import FlowLimits
from quorumex.cluster.raft.messages import Message, TakeOver, VoteGrant
from quorumex.cluster.replica import Replica, Tuning
from quorumex.cluster.settings import Address, SessionLimits, ShardSettings

_CLIENTS = 2
_REDIAL_S = 0.05
_SETTLE_LIMIT_S = 20.0


class SimCluster:
    """It starts healthy and idle. Sizes and limits vary with the seed, to reach rare paths."""

    def __init__(self, seed: int, size: int = 3) -> None:
        self.world = world = World(seed)
        self.network = Network(world)
        self.checker = Checker()
        self.disk_latency_s = 0.001
        self.request_interval_s: float | None = None  # While set, the clients keep busy.
        self.on_milestone: Callable[[SimNode], None] = lambda _: None  # A vote, or a new role.
        self.on_death: Callable[[SimNode], None] = lambda _: None

        rng, ids = world.rng, range(1, size + 1)
        sessions = SessionLimits(idle_timeout_ms=rng.choice((3000, 3_600_000, 3_600_000)))
        addresses = {node: Address("simulated", node) for node in ids}
        self.settings = ShardSettings("simulated", 0, addresses, sessions=sessions)
        flow = rng.choice((FlowLimits(), FlowLimits(1, 2000), FlowLimits(1000, 5000)))
        self.tuning = Tuning(flow, slice_s=rng.choice((0.0, 1.0)))
        self.cache_bytes = rng.choice((0, 2000, 1 << 20))

        self._connection_ids = itertools.count(1)
        self._connections: dict[int, tuple[int, int]] = {}  # Client and node, by connection id.
        self.nodes = {node: SimNode(node, self) for node in ids}
        self.clients = [
            SimClient(world, self.checker, partial(self._send_request, client))
            for client in range(_CLIENTS)
        ]
        for node in self.nodes.values():
            node.start()
            for client in range(_CLIENTS):
                self._dial(client, node.id)
        self._keep_clients_busy()

    def leader(self) -> SimNode | None:
        """The node that leads in the highest term."""
        terms = {
            node: replica.log.term
            for node in self.nodes.values()
            if (replica := node.replica) and replica.raft.leadership
        }
        return max(terms, key=terms.__getitem__, default=None)

    def expect_progress(self, limit_s: float) -> None:
        target = self.world.counts["acknowledged"] + 20
        self.world.run_until(
            lambda: self.world.counts["acknowledged"] >= target, limit_s, "progress"
        )

    def heal_and_check(self) -> None:
        """End every fault, and require that all settles with nothing lost or doubled."""
        world = self.world
        self.network.heal()
        self.network.latency_s = self.disk_latency_s = 0.001
        self.on_milestone, self.on_death = lambda _: None, lambda node: world.after(0.1, node.start)
        latest_ns = max(node.clock.wall_ns() for node in self.nodes.values())
        for node in self.nodes.values():
            node.disk_hung_until, node.disk.operations_left = 0.0, None
            node.disk.fail_next_sync = node.loses_power_in_next_write = False
            # Log time never goes back, so timers wait until the leader's clock has caught up.
            node.clock.wall_offset_s += (latest_ns - node.clock.wall_ns()) / 1e9 + 3600
            node.start()
        self.request_interval_s = 0.02
        self.expect_progress(_SETTLE_LIMIT_S)

        self.request_interval_s = None
        world.run_until(lambda: all(c.is_idle for c in self.clients), _SETTLE_LIMIT_S, "quiet")
        world.run(2 * TIMER_NS / 1e9)
        world.run_until(self._has_settled, _SETTLE_LIMIT_S, "agreement")
        replicas = [replica for node in self.nodes.values() if (replica := node.replica)]
        logs = [list(r.events.read(1, r.events.end, 1 << 60)) for r in replicas]
        states = [list(replica.machine.snapshot()) for replica in replicas]
        if logs.count(logs[0]) != len(logs) or states.count(states[0]) != len(states):
            raise Violation("the replicas hold different events or states")
        self.checker.at_end(logs[0])

    def close(self) -> None:
        for node in self.nodes.values():
            if node.replica is not None:
                node.replica.close()

    def hang_up(self, connection: int) -> None:
        """The client loses what was on its way to it, and dials again."""
        if connection in self._connections:
            client, node = self._connections.pop(connection)
            self.clients[client].lost(node)
            self.world.after(_REDIAL_S, partial(self._dial, client, node))

    # What a node needs of its surroundings

    def send_to_peer(self, source: int, target: int, message: Message) -> None:
        node = self.nodes[target]
        self.network.send(source, target, lambda: node.feed(lambda r: r.receive(source, message)))
        if isinstance(message, VoteGrant | TakeOver):
            self.on_milestone(self.nodes[source])

    def send_to_client(self, source: int, client: int, message: Response | Status) -> None:
        def deliver() -> None:
            if client in self._connections:
                self.clients[self._connections[client][0]].receive(source, message)

        self.network.send(source, f"connection {client}", deliver)

    def clients_of(self, node: int) -> list[int]:
        return [key for key, (_, target) in self._connections.items() if target == node]

    def node_acted(self, node: SimNode, replica: Replica) -> None:
        while replica.raft.role_changes:
            role, term, cause = replica.raft.role_changes.popleft()
            self.world.note(f"node {node.id} is {role} in term {term}: {cause}")
            self.world.counts["elections"] += role == "leader"
            self.on_milestone(node)
        self.checker.after_step(node, replica, self.nodes.values())

    def node_died(self, node: SimNode) -> None:
        for connection in self.clients_of(node.id):
            self.hang_up(connection)
        self.on_death(node)

    def _dial(self, client: int, node: int) -> None:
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
        replicas = [node.replica for node in self.nodes.values()]
        ends = {(r.machine.applied, r.log.last, r.events.end) if r else None for r in replicas}
        if len(ends) > 1 or (end := ends.pop()) is None:
            return False
        return end[0] == end[1] and all(client.next_event == end[2] for client in self.clients)


def _feed_if_alive(
    node: SimNode, process: Replica | None, action: Callable[[Replica], None]
) -> None:
    if node.replica is process:
        node.feed(action)
