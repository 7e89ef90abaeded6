"""Breaks a simulated cluster at random.

Each seed draws a few kinds of fault rather than all of them, and some seeds inject just as a node
votes or changes its role. Both reach states that an even mixture seldom does.
"""

from collections.abc import Callable

from quorumex.chaos.sim.cluster import SimCluster
from quorumex.chaos.sim.node import SimNode
from quorumex.cluster.storage.archive import EVENTS, INPUTS


class Faults:
    """Injects faults until `stop`. The timeline names each fault after its method."""

    def __init__(self, cluster: SimCluster) -> None:
        self._cluster = cluster
        self._world = world = cluster.world
        self._rng = rng = world.rng
        self._is_active = True
        kinds: list[Callable[[SimNode, float], None]] = [
            self._kill,
            self._cut_power,
            self._cut_all_power,
            self._tear_a_write,
            self._freeze,
            self._isolate,
            self._deafen,
            self._cut_one_way,
            self._cut_both_ways,
            self._delay_from,
            self._delay_to,
            self._reorder,
            self._hang_disk,
            self._fail_fsync,
            self._jump_wall_clock,
            self._hang_up_client,
            self._hide_from_clients,
            self._transfer,
            self._crash_in_housekeeping,
            self._fill_disk,
            self._damage_snapshot,
            self._damage_journal,
            self._lose_disk,
            self._replace,
        ]
        self._kinds = rng.sample(kinds, rng.choice((2, 3, 4, 6, len(kinds))))
        self._kinds += rng.choice(([], [self._transfer], [self._cut_power, self._cut_both_ways]))
        self._interval_s = rng.choice((0.1, 0.25, 0.5))
        self._longest_s = rng.choice((0.15, 0.5, 1.0, 2.5))
        self._transition_fault_chance = rng.choice((0.0, 0.1, 0.3, 0.6))

        cluster.network.latency_s = rng.choice((0.001, 0.005, 0.02))
        cluster.disk_latency_s = rng.choice((0.001, 0.001, 0.01, 0.01, 0.04, 0.04, 0.3))
        cluster.request_interval_s = rng.choice((0.02, 0.05, 0.3))
        cluster.on_transition, cluster.on_crash = self._inject_at_transition, self._restart_later
        world.after(0.1, self._inject_periodically)

    def stop(self) -> None:
        self._is_active = False

    def _inject_periodically(self) -> None:
        if self._is_active:
            next_s = self._rng.expovariate(1 / self._interval_s)
            self._world.after(next_s, self._inject_periodically)
            leader = self._cluster.leader()
            anyone = self._rng.choice(self._cluster.living())
            self._inject(leader if leader and self._rng.random() < 0.5 else anyone)

    def _inject_at_transition(self, node: SimNode) -> None:
        """Perhaps inject a fault into a node that has just voted or changed its role."""
        if self._rng.random() < self._transition_fault_chance:
            delay_s = (
                self._rng.choice((0, 3)) * self._rng.random() * self._cluster.network.latency_s
            )
            self._world.after(delay_s, lambda: self._inject(node))

    def _inject(self, node: SimNode) -> None:
        if self._is_active and not node.is_gone:
            fault, duration_s = self._rng.choice(self._kinds), self._rng.random() * self._longest_s
            name = fault.__name__.strip("_").replace("_", " ")
            self._world.note(f"FAULT {name}: node {node.id}, {duration_s:.3f} s")
            self._world.counts["faults"] += 1
            fault(node, duration_s)

    def _restart_later(self, node: SimNode) -> None:
        def restart() -> None:
            if self._is_active and node.replica is None and self._rng.random() < 0.1:
                node.disk.operations_left = self._rng.randrange(8)  # It dies again, recovering.
            node.start()

        delays_s = 0.002, 0.05, self._rng.random() * self._longest_s
        self._world.after(self._rng.choice(delays_s), restart)

    def _others(self, node: SimNode) -> list[int]:
        return [other.id for other in self._cluster.living() if other is not node]

    def _kill(self, node: SimNode, _: float) -> None:
        node.kill()

    def _cut_power(self, node: SimNode, _: float) -> None:
        node.kill(power_loss=True)

    def _cut_all_power(self, _node: SimNode, _: float) -> None:
        self._world.counts["blackouts"] += 1
        for node in self._cluster.nodes.values():
            node.kill(power_loss=True)

    def _tear_a_write(self, node: SimNode, _: float) -> None:
        node.loses_power_in_next_write = True

    def _freeze(self, node: SimNode, duration_s: float) -> None:
        node.freeze(duration_s)

    def _isolate(self, node: SimNode, duration_s: float) -> None:
        self._deafen(node, duration_s)
        for other in self._others(node):
            self._cluster.network.cut(node.id, other, duration_s)

    def _deafen(self, node: SimNode, duration_s: float) -> None:
        """Cut every link to a node from its peers."""
        for other in self._others(node):
            self._cluster.network.cut(other, node.id, duration_s)

    def _cut_one_way(self, node: SimNode, duration_s: float) -> None:
        self._cluster.network.cut(node.id, self._rng.choice(self._others(node)), duration_s)

    def _cut_both_ways(self, node: SimNode, duration_s: float) -> None:
        other = self._rng.choice(self._others(node))
        self._cluster.network.cut(node.id, other, duration_s)
        self._cluster.network.cut(other, node.id, duration_s)

    def _delay_from(self, node: SimNode, duration_s: float) -> None:
        for other in self._others(node):
            self._stall(node.id, other, duration_s * self._rng.random())

    def _delay_to(self, node: SimNode, duration_s: float) -> None:
        for other in self._others(node):
            self._stall(other, node.id, duration_s * self._rng.random())

    def _reorder(self, node: SimNode, duration_s: float) -> None:
        ends = node.id, self._rng.choice(self._others(node))
        self._stall(*ends, 2 * duration_s)
        self._world.after(duration_s / 2, lambda: self._cluster.network.reconnect(*ends))

    def _stall(self, source: object, target: object, duration_s: float) -> None:
        self._cluster.network.links[source, target].stalled_until = self._world.time + duration_s

    def _hang_disk(self, node: SimNode, duration_s: float) -> None:
        node.disk_hung_until = self._world.time + duration_s

    def _fail_fsync(self, node: SimNode, _: float) -> None:
        node.disk.fail_next_sync = True

    def _jump_wall_clock(self, node: SimNode, _: float) -> None:
        node.clock.wall_offset_s += self._rng.uniform(-10, 10)

    def _hang_up_client(self, node: SimNode, _: float) -> None:
        if connections := self._cluster.clients_of(node.id):
            self._cluster.hang_up(self._rng.choice(connections))

    def _hide_from_clients(self, node: SimNode, duration_s: float) -> None:
        """Stall the other nodes' replies to one client, so that it stays with a deposed leader."""
        for other in self._others(node):
            for connection in self._cluster.clients_of(other)[:1]:
                self._stall(other, f"connection {connection}", 2 * duration_s)

    def _transfer(self, node: SimNode, _: float) -> None:
        if leader := self._cluster.leader():
            successor = self._rng.choice(self._others(leader))
            leader.feed(lambda replica: replica.raft.transfer(leader.clock.now(), successor))

    def _crash_in_housekeeping(self, node: SimNode, _: float) -> None:
        node.schedule_crash(self._rng.randrange(40), power_loss=self._rng.random() < 0.5)

    def _fill_disk(self, node: SimNode, duration_s: float) -> None:
        node.disk.is_full = True
        self._world.after(duration_s, lambda: setattr(node.disk, "is_full", False))

    def _damage_snapshot(self, _node: SimNode, _: float) -> None:
        """Flip a bit of a snapshot, always on node 1: if every copy were damaged, nothing could
        help.
        """
        node = self._cluster.nodes[1]
        folder = node.disk.folder("snapshots")
        if names := [name for name in sorted(folder.names()) if name.endswith(".lz4")]:
            file = folder.open(self._rng.choice(names[-2:]))
            file.flip(self._rng.randrange(file.size()))
            node.kill()

    def _damage_journal(self, node: SimNode, _: float) -> None:
        """Flip one bit of a synced journal. There is one operator, so one loss at a time."""
        name = self._rng.choice((INPUTS, EVENTS))
        if not self._can_lose(node) or node.replica is None:
            return
        node.kill(power_loss=True)
        folder = node.disk.folder(name)
        if segments := [each for each in sorted(folder.names()) if each.endswith(".seg")]:
            file = folder.open(self._rng.choice(segments[-2:]))
            if used := len(file.read(0, file.size()).rstrip(b"\0")):
                file.flip(self._rng.choice((used - 1, self._rng.randrange(used))))
                node.damaged = name
                node.start()

    def _can_lose(self, node: SimNode) -> bool:
        """Whether this node's data can be destroyed while the shard can still repair it."""
        cluster = self._cluster
        is_calm = not cluster.is_replacing and not any(each.damaged for each in cluster.living())
        return is_calm and node.id != 1 and cluster.leader() is not None

    def _lose_disk(self, node: SimNode, duration_s: float) -> None:
        if self._can_lose(node):
            node.is_gone = True
            node.kill()
            self._replace(node, duration_s)

    def _replace(self, node: SimNode, _: float) -> None:
        if not self._cluster.is_replacing and not any(n.damaged for n in self._cluster.living()):
            self._cluster.replace(node)
