"""The simulated network: ordered one-way links that can be cut, stalled or reconnected."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from quorumex.chaos.sim.world import World


@dataclass
class Wire:
    """One direction of a connection. Like TCP, it keeps order until it is reset."""

    cut_until: float = 0.0
    stalled_until: float = 0.0
    busy_until: float = 0.0
    generation: int = 0  # Raising this loses what is on its way.


class Network:
    def __init__(self, world: World) -> None:
        self.latency_s = 0.001
        self.wires: defaultdict[tuple[object, object], Wire] = defaultdict(Wire)
        self._world = world

    def send(self, source: object, target: object, deliver: Callable[[], None]) -> None:
        world, wire = self._world, self.wires[source, target]
        if world.time < wire.cut_until:
            return
        generation = wire.generation
        arrival = max(world.time, wire.stalled_until) + world.rng.random() * self.latency_s
        wire.busy_until = max(wire.busy_until, arrival)
        world.at(wire.busy_until, lambda: deliver() if wire.generation == generation else None)

    def cut(self, source: object, target: object, duration_s: float) -> None:
        wire = self.wires[source, target]
        wire.cut_until = max(wire.cut_until, self._world.time + duration_s)
        wire.generation += 1

    def reconnect(self, source: object, target: object) -> None:
        """Start a new connection. What is on the old one arrives late, and so out of order."""
        wire = self.wires[source, target]
        wire.busy_until = wire.stalled_until = 0.0

    def heal(self) -> None:
        for wire in self.wires.values():
            wire.cut_until = wire.stalled_until = 0.0
