"""The simulated network: ordered one-way links that can be cut, stalled or reconnected."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from quorumex.chaos.sim.world import World


@dataclass
class Link:
    """One direction of a connection. Like TCP, it keeps order until it is reset."""

    cut_until: float = 0.0
    stalled_until: float = 0.0
    busy_until: float = 0.0
    generation: int = 0  # Raising this loses what is on its way.


class Network:
    """Delivers each message after a random latency, unless its link is cut."""

    def __init__(self, world: World) -> None:
        self.latency_s = 0.001
        self.links: defaultdict[tuple[object, object], Link] = defaultdict(Link)
        self._world = world

    def send(self, source: object, target: object, deliver: Callable[[], None]) -> None:
        world, link = self._world, self.links[source, target]
        if world.time < link.cut_until:
            return
        generation = link.generation
        arrival = max(world.time, link.stalled_until) + world.rng.random() * self.latency_s
        link.busy_until = max(link.busy_until, arrival)
        world.at(link.busy_until, lambda: deliver() if link.generation == generation else None)

    def cut(self, source: object, target: object, duration_s: float) -> None:
        """Cut one direction for a time, and lose what is on its way."""
        link = self.links[source, target]
        link.cut_until = max(link.cut_until, self._world.time + duration_s)
        link.generation += 1

    def reconnect(self, source: object, target: object) -> None:
        """Start a new connection. What is on the old one arrives late, and so out of order."""
        link = self.links[source, target]
        link.busy_until = link.stalled_until = 0.0

    def heal(self) -> None:
        for link in self.links.values():
            link.cut_until = link.stalled_until = 0.0
