"""The simulated network: reliable, ordered connections over wires that can be cut or stalled."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from quorumex.chaos.sim.runtime.process import Host, Process
from quorumex.chaos.sim.runtime.world import World

Address = tuple[str, int]
Accept = Callable[["Endpoint"], None]

_KEEPALIVE_S = 2.0  # Then a peer notices that a machine has lost power.


@dataclass
class Wire:
    """One direction between two hosts. Like TCP, it keeps order."""

    cut_until: float = 0.0
    stalled_until: float = 0.0
    busy_until: float = 0.0
    dialled: "dict[Endpoint, None]" = field(default_factory=dict)  # From its source to its target.


class Endpoint:
    """One end of a connection. Its callbacks run as its process."""

    def __init__(self, process: Process, wire: Wire) -> None:
        self.process = process
        self.peer = self
        self.is_open = True
        self.on_message: Callable[[Any], object] = lambda _: None
        self.on_close: Callable[[], object] = lambda: None
        self._wire = wire
        self._is_reset = False
        process.resources[self] = self._on_crash

    def send(self, message: object) -> None:
        if self.is_open and self.process.is_alive:
            self.carry(partial(self.peer._receive, message))

    def close(self) -> None:
        """Close this end. The peer hears of it after everything that was sent before."""
        if self._shut():
            self.carry(self.peer._hang_up)

    def reset(self) -> None:
        """Break the connection at both ends, and lose whatever is on its way."""
        for end in (self, self.peer):
            end._is_reset = True
            end.process.after(0, end._hang_up)

    def abandon(self) -> None:
        """Tell this end that the connection broke, while what it has sent may still arrive."""
        self.carry(self.peer._hang_up)
        self.process.after(0, self._hang_up)

    def carry(self, action: Callable[[], object]) -> None:
        """Run an action as the peer's process, once it has crossed the wire."""
        world, wire = self.process.world, self._wire
        latency_s = world.rng.random() * self.process.network.latency_s
        wire.busy_until = max(wire.busy_until, max(world.time, wire.stalled_until) + latency_s)
        world.at(wire.busy_until, partial(self._arrive, action))

    def _arrive(self, action: Callable[[], object]) -> None:
        if self.peer.process.is_alive:
            self.peer.process.deliver(action)
        elif self.is_open:  # The machine answers for a process that is gone.
            self.process.deliver(self._hang_up)

    def _receive(self, message: object) -> None:
        if self.is_open and not self._is_reset:
            self.on_message(message)

    def _hang_up(self) -> None:
        if self._shut():
            self.on_close()

    def _on_crash(self) -> None:
        if not self.process.lost_power:
            self.close()
        elif self._shut():
            self.peer.process.after(_KEEPALIVE_S, self.peer._hang_up)

    def _shut(self) -> bool:
        was_open, self.is_open = self.is_open, False
        self.process.resources.pop(self, None)
        self._wire.dialled.pop(self, None)
        return was_open


class Network:
    def __init__(self, world: World) -> None:
        self.latency_s = 0.001
        self.wires: defaultdict[tuple[Host, Host], Wire] = defaultdict(Wire)
        self._world = world
        self._listeners: dict[Address, tuple[Process, Accept]] = {}

    def listen(self, process: Process, address: Address, accept: Accept) -> None:
        self._listeners[address] = process, accept

    def stop_listening(self, address: Address) -> None:
        self._listeners.pop(address, None)

    def connect(self, process: Process, address: Address) -> Endpoint:
        """Open a connection. Raises `ConnectionRefusedError` if nothing can be reached there."""
        server, accept = self._listeners.get(address, (None, None))
        if server is None or accept is None or not (server.is_alive and process.is_alive):
            raise ConnectionRefusedError("Connection refused")
        outward = self.wires[process.host, server.host]
        if self._world.time < outward.cut_until:
            raise ConnectionRefusedError("No route to host")
        near = Endpoint(process, outward)
        far = Endpoint(server, self.wires[server.host, process.host])
        near.peer, far.peer, outward.dialled[near] = far, near, None
        near.carry(lambda: accept(far) if far.is_open else None)
        return near

    def cut(self, source: Host, target: Host, duration_s: float) -> None:
        """Reset the connections that `source` has opened to `target`, and refuse new ones.

        A node sends to a peer only on a connection that it has opened, so this cuts one way.
        """
        wire = self.wires[source, target]
        wire.cut_until = max(wire.cut_until, self._world.time + duration_s)
        for endpoint in list(wire.dialled):
            endpoint.reset()

    def stall(self, source: Host, target: Host, duration_s: float) -> None:
        """Hold back what `source` sends to `target` for a while."""
        self.wires[source, target].stalled_until = self._world.time + duration_s

    def reconnect(self, source: Host, target: Host) -> None:
        """Make `source` dial again. What is on the old connections arrives late, out of order."""
        wire = self.wires[source, target]
        for endpoint in list(wire.dialled):
            endpoint.abandon()
        wire.busy_until = wire.stalled_until = 0.0

    def heal(self) -> None:
        for wire in self.wires.values():
            wire.cut_until = wire.stalled_until = 0.0
