"""Breaks a simulated cluster at random.

Each seed draws a few kinds of fault rather than all of them, and some seeds inject one just as a
node votes or changes its role, or as a bot sends a command. All this reaches states that an even
mixture seldom does.
"""

from collections.abc import Callable

from msgspec.structs import replace

from quorumex.chaos.sim.cluster import SimCluster
from quorumex.chaos.sim.damage import KINDS
from quorumex.chaos.sim.node import SimNode
from quorumex.chaos.sim.runtime import threads
from quorumex.chaos.sim.server import SimServer
from quorumex.client.gateways import Gateways
from quorumex.cluster.settings import Timing
from quorumex.ops.admin import drain, members

Fault = Callable[[SimNode, float], None]
"""Injects one fault on or around a node, for at most so many seconds."""


class Faults:
    """Injects faults from its creation until `stop`, and restarts whatever has died."""

    def __init__(self, cluster: SimCluster) -> None:
        self._cluster = cluster
        self._network = cluster.network
        self._world = world = cluster.world
        self._rng = rng = world.rng
        self._is_active = True
        of_nodes: list[Fault] = [
            *(self._kill, self._terminate, self._freeze),
            *(self._cut_power, self._cut_all_power, self._tear_a_write),
            *(self._isolate, self._cut_inbound, self._cut_one_way, self._cut_both_ways),
            *(self._delay_from, self._delay_to, self._reorder),
            *(self._hang_disk, self._fail_fsync, self._fill_disk, self._crash_in_housekeeping),
            *(self._flip_bits, self._destroy_sector, self._destroy_last_writes, self._lose_disk),
            *(self._nudge_wall_clock, self._set_wall_clock_far_off),
            *(self._transfer, self._replace, self._reinitialise, self._change_lease),
            *(self._set_priority, self._drain),
        ]
        of_the_rest: list[Fault] = [
            *(self._kill_gateway, self._terminate_gateway, self._freeze_gateway),
            *(self._cut_gateway_off, self._hide_from_gateways),
            *(self._delay_gateway, self._stall_gateway),
            *(self._cut_client_off, self._delay_replies, self._kill_ledger),
            self._add_shard,
        ]
        self._kinds = rng.sample(of_nodes, rng.choice((2, 3, 4, 6, len(of_nodes))))
        self._kinds += rng.choice(([], [self._transfer], [self._cut_power, self._cut_both_ways]))
        self._kinds += rng.sample(
            of_the_rest, rng.choice((2, 4, 11) if cluster.bots else (0, 1, 2))
        )
        self._kinds += [self._upgrade] if cluster.profile.starts_on_old_rules else []
        self._kinds += [self._stall_gateway] if len(cluster.gateways) > 1 else []
        self._by_name = {_name_of(fault): fault for fault in (*of_nodes, *of_the_rest)}
        self._aim_chance = 0.0
        if names := cluster.profile.only_faults:
            self._kinds = [self._by_name[name] for name in names]
        elif cluster.bots:
            self._aim_chance = rng.choice((0.0, 0.15, 0.4))
        self._interval_s = rng.choice((0.1, 0.25, 0.5))
        self._longest_s = rng.choice((0.15, 0.5, 1.0, 2.5))
        self._transition_chance = rng.choice((0.0, 0.1, 0.3, 0.6))
        cluster.network.latency_s = rng.choice((0.001, 0.005, 0.02))
        cluster.disk_latency_s = rng.choice((0.001, 0.001, 0.01, 0.01, 0.04, 0.04, 0.3))
        cluster.request_interval_s = rng.choice(cluster.profile.request_intervals_s)
        cluster.on_transition, cluster.on_crash = self._on_transition, self._restart_later
        cluster.aim_fault = self._aim
        world.after(0.1, self._keep_injecting)

    def stop(self) -> None:
        self._is_active = False

    def _keep_injecting(self) -> None:
        if self._is_active:
            self._world.after(self._rng.expovariate(1 / self._interval_s), self._keep_injecting)
            anyone = self._rng.choice(self._cluster.living())
            leader = self._cluster.leader(anyone.shard)
            self._inject(leader if leader and self._rng.random() < 0.5 else anyone)

    def _on_transition(self, node: SimNode) -> None:
        if self._rng.random() < self._transition_chance:
            reach_s = self._rng.choice((0, 3)) * self._network.latency_s
            reach_s += self._rng.choice((0, 1)) * self._cluster.disk_latency_s
            self._world.after(self._rng.random() * reach_s, lambda: self._inject(node))

    def _aim(self, name: str, shard: int) -> None:
        """Sometimes inject this fault on a shard's leader, while a command is on its way."""
        leader = self._cluster.leader(shard)
        if leader and self._aim_chance and self._rng.random() < self._aim_chance:
            delay_s = self._rng.random() * self._rng.choice((1, 8)) * self._network.latency_s
            self._world.after(delay_s, lambda: self._inject(leader, self._by_name[name]))

    def _inject(self, node: SimNode, fault: Fault | None = None) -> None:
        if self._is_active and not node.is_gone:
            fault = fault or self._rng.choice(self._kinds)
            duration_s = self._rng.random() * self._longest_s
            self._world.note(f"FAULT {_name_of(fault)}: node {node.id}, {duration_s:.3f} s")
            self._world.counts["faults"] += 1
            fault(node, duration_s)

    def _restart_later(self, server: SimServer) -> None:
        def restart() -> None:
            may_die_again = self._is_active and server.process is None
            if may_die_again and isinstance(server, SimNode) and self._rng.random() < 0.1:
                server.disk.operations_left = self._rng.randrange(8)  # In the middle of recovery.
            server.start()

        delays_s = 0.002, 0.05, self._rng.random() * self._longest_s
        self._world.after(self._rng.choice(delays_s), restart)

    def _peers(self, node: SimNode) -> list[int]:
        return [other.id for other in self._cluster.living(node.shard) if other is not node]

    def _a_gateway(self) -> SimServer:
        return self._rng.choice(self._cluster.gateways)

    # Processes

    def _kill(self, node: SimNode, _: float) -> None:
        node.kill()

    def _terminate(self, node: SimNode, _: float) -> None:
        node.terminate()

    def _freeze(self, node: SimNode, duration_s: float) -> None:
        node.freeze(duration_s)

    def _cut_power(self, node: SimNode, _: float) -> None:
        node.kill(power_loss=True)

    def _cut_all_power(self, _node: SimNode, _: float) -> None:
        self._world.counts["blackouts"] += 1
        for node in self._cluster.nodes.values():
            node.kill(power_loss=True)

    def _tear_a_write(self, node: SimNode, _: float) -> None:
        node.loses_power_in_next_write = True

    # The network between nodes

    def _isolate(self, node: SimNode, duration_s: float) -> None:
        self._cut_inbound(node, duration_s)
        for peer in self._peers(node):
            self._network.cut(node.id, peer, duration_s)

    def _cut_inbound(self, node: SimNode, duration_s: float) -> None:
        for peer in self._peers(node):
            self._network.cut(peer, node.id, duration_s)

    def _cut_one_way(self, node: SimNode, duration_s: float) -> None:
        self._network.cut(node.id, self._rng.choice(self._peers(node)), duration_s)

    def _cut_both_ways(self, node: SimNode, duration_s: float) -> None:
        peer = self._rng.choice(self._peers(node))
        self._network.cut(node.id, peer, duration_s)
        self._network.cut(peer, node.id, duration_s)

    def _delay_from(self, node: SimNode, duration_s: float) -> None:
        for peer in self._peers(node):
            self._network.stall(node.id, peer, duration_s * self._rng.random())

    def _delay_to(self, node: SimNode, duration_s: float) -> None:
        for peer in self._peers(node):
            self._network.stall(peer, node.id, duration_s * self._rng.random())

    def _reorder(self, node: SimNode, duration_s: float) -> None:
        self._send_late(node.id, self._rng.choice(self._peers(node)), duration_s)

    def _send_late(self, source: int | str, target: int, duration_s: float) -> None:
        """Hold messages back until later ones have overtaken them on a new connection."""
        self._network.stall(source, target, 2 * duration_s)
        self._world.after(duration_s / 2, lambda: self._network.reconnect(source, target))

    # Disks

    def _hang_disk(self, node: SimNode, duration_s: float) -> None:
        node.disk_hung_until = self._world.time + duration_s

    def _fail_fsync(self, node: SimNode, _: float) -> None:
        node.disk.fail_next_sync = True

    def _fill_disk(self, node: SimNode, duration_s: float) -> None:
        node.disk.is_full = True
        self._world.after(duration_s, lambda: setattr(node.disk, "is_full", False))

    def _crash_in_housekeeping(self, node: SimNode, _: float) -> None:
        node.schedule_crash(self._rng.randrange(40), power_loss=self._rng.random() < 0.5)

    def _flip_bits(self, node: SimNode, _: float) -> None:
        """Flip a bit on each of several nodes, in files of one kind. Some must then start on it."""
        nodes, kind = self._cluster.living(node.shard), self._rng.choice(KINDS)
        if self._are_members_settled():
            for each in self._rng.sample(nodes, self._rng.randint(2, len(nodes))):
                self._cluster.damage.flip_bit(each, kind)
                self._maybe_kill(each)

    def _destroy_sector(self, node: SimNode, _: float) -> None:
        if self._are_members_settled():
            self._cluster.damage.destroy_sector(node, self._rng.choice(KINDS))
            self._maybe_kill(node)

    def _destroy_last_writes(self, node: SimNode, _: float) -> None:
        """Make a node forget its latest votes and entries."""
        if self._are_members_settled():
            node.kill(power_loss=True)
            self._cluster.damage.destroy_last_writes(node)

    def _maybe_kill(self, node: SimNode) -> None:
        if self._rng.random() < 0.4:
            node.kill(power_loss=self._rng.random() < 0.5)

    def _lose_disk(self, node: SimNode, duration_s: float) -> None:
        if self._can_lose(node):
            node.is_gone = True
            node.kill()
            self._replace(node, duration_s)

    def _can_lose(self, node: SimNode) -> bool:
        """Whether a node's data may be destroyed. There is one operator, so one loss at a time."""
        has_leader = self._cluster.leader(node.shard) is not None
        return (
            self._is_operator_free()
            and node is not self._cluster.first_node(node.shard)
            and has_leader
        )

    def _is_operator_free(self) -> bool:
        is_damaged = any(map(self._cluster.damage.is_on, self._cluster.living()))
        return self._are_members_settled() and not is_damaged

    def _are_members_settled(self) -> bool:
        return not self._cluster.is_changing_members and self._cluster.misfounded is None

    # Clocks

    def _nudge_wall_clock(self, node: SimNode, _: float) -> None:
        node.clock.wall_offset_s = self._rng.uniform(-0.2, 0.2)

    def _set_wall_clock_far_off(self, node: SimNode, _: float) -> None:
        error_s = self._rng.choice((10, 3600, 400 * 86_400)) * self._rng.choice((-1, 1, 1))
        self._cluster.first_node(node.shard).clock.wall_offset_s = error_s

    # Operators

    def _transfer(self, node: SimNode, _: float) -> None:
        if leader := self._cluster.leader(node.shard):
            successor = self._rng.choice(self._peers(leader))
            leader.feed(lambda replica: replica.raft.transfer(leader.clock.now(), successor))

    def _set_priority(self, node: SimNode, _: float) -> None:
        priority = self._rng.choice((0, 1, 2))

        def job(gateways: Gateways) -> None:
            members.set_priority(gateways, [node.id], priority)
            self._world.counts["priorities"] += 1

        self._cluster.try_in_background(f"prioritiser of node {node.id}", job)

    def _drain(self, node: SimNode, duration_s: float) -> None:
        """Drain a voter, restart it once that is said to be safe, and mostly undrain it."""
        is_undone, leader = self._rng.random() < 0.7, self._cluster.leader(node.shard)

        def job(gateways: Gateways) -> None:
            drain.drain(gateways, [node.id], 1.0)
            self._world.counts["drains"] += 1
            self._world.after(0, lambda: self._inject(node, self._terminate))
            if is_undone:
                threads.sleep(duration_s)
                drain.undrain(gateways, [node.id])

        if leader and leader.replica and node.id in leader.replica.log.members.voters:
            self._cluster.try_in_background(f"drainer of node {node.id}", job)

    def _replace(self, node: SimNode, _: float) -> None:
        if self._is_operator_free():
            self._cluster.replace(node)

    def _reinitialise(self, node: SimNode, _: float) -> None:
        if self._can_lose(node):
            self._cluster.reinitialise(node)

    def _change_lease(self, node: SimNode, _: float) -> None:
        """Restart a node with another `promise_ms`, and heartbeats to match."""
        promise_ms = self._rng.choice((150, 300, 300, 900, 2000))
        timing = Timing(promise_ms // self._rng.choice((3, 6)), promise_ms)
        node.files.settings = replace(node.files.settings, timing=timing)
        self._rng.choice((node.kill, node.terminate))()

    def _add_shard(self, _node: SimNode, _: float) -> None:
        cluster = self._cluster
        if self._is_operator_free() and len(cluster.invariants) == cluster.profile.shards < 3:
            cluster.add_shard()

    def _upgrade(self, node: SimNode, _: float) -> None:
        self._cluster.upgrade(node)

    # Gateways, clients and the ledger

    def _kill_gateway(self, _node: SimNode, _: float) -> None:
        self._a_gateway().kill(power_loss=self._rng.random() < 0.3)

    def _terminate_gateway(self, _node: SimNode, _: float) -> None:
        self._a_gateway().terminate()

    def _freeze_gateway(self, _node: SimNode, duration_s: float) -> None:
        self._a_gateway().freeze(2 * duration_s)

    def _cut_gateway_off(self, node: SimNode, duration_s: float) -> None:
        gateway = self._a_gateway()
        for target in (node.id, *self._rng.choice(([], self._peers(node)))):
            self._network.cut(gateway.host, target, duration_s)

    def _delay_gateway(self, node: SimNode, duration_s: float) -> None:
        self._send_late(self._a_gateway().host, node.id, duration_s)

    def _stall_gateway(self, node: SimNode, duration_s: float) -> None:
        """Hold a gateway's requests back until its clients have given up and gone to another."""
        gateway = self._a_gateway()
        for target in (node.id, *self._peers(node)):
            self._network.stall(gateway.host, target, 0.5 + duration_s)

    def _hide_from_gateways(self, node: SimNode, duration_s: float) -> None:
        """Let a gateway hear nothing from a node's peers, so it stays with a deposed leader."""
        gateway = self._a_gateway()
        for peer in self._peers(node):
            self._network.stall(peer, gateway.host, 2 * duration_s)

    def _cut_client_off(self, _node: SimNode, duration_s: float) -> None:
        gateway = self._a_gateway()
        for client in self._cluster.client_hosts:
            if self._rng.random() < 0.5:
                self._network.cut(client, gateway.host, duration_s)

    def _delay_replies(self, _node: SimNode, duration_s: float) -> None:
        gateway = self._a_gateway()
        for client in self._cluster.client_hosts:
            self._network.stall(gateway.host, client, 2 * duration_s * self._rng.random())

    def _kill_ledger(self, _node: SimNode, _: float) -> None:
        for ledger in self._cluster.ledgers:
            ledger.kill()


def _name_of(fault: Fault) -> str:
    return fault.__name__.strip("_").replace("_", " ")
