"""The simulator's event queue, seeded randomness and clocks."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

_WALL_START_NS = 1_800_000_000 * 10**9


class Violation(Exception):
    """The system broke one of its guarantees."""


class World:
    """A discrete-event scheduler, with the run's random generator, counters and timeline."""

    def __init__(self, seed: int) -> None:
        self.rng = Random(seed)
        self.time = 0.0
        self.counts: Counter[str] = Counter()
        self.timeline: list[str] = []
        self._queue: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def after(self, delay_s: float, action: Callable[[], None]) -> None:
        self.at(self.time + delay_s, action)

    def at(self, time: float, action: Callable[[], None]) -> None:
        """Schedule an action. Those at one time run in the order in which they were scheduled."""
        heapq.heappush(self._queue, (time, next(self._order), action))

    def run(self, duration_s: float) -> None:
        end = self.time + duration_s
        while self._queue and self._queue[0][0] <= end:
            self.time, _, action = heapq.heappop(self._queue)
            action()
        self.time = end

    def run_until(self, condition: Callable[[], bool], limit_s: float, what: str) -> None:
        """Run until `condition` holds, and raise `Violation` if that takes over `limit_s`."""
        end = self.time + limit_s
        while not condition():
            if self.time >= end:
                raise Violation(f"{what} did not happen within {limit_s} s")
            self.run(0.02)

    def note(self, text: str) -> None:
        self.timeline.append(f"{self.time:8.3f}  {text}")


@dataclass
class SimClock:
    """A node's monotonic and wall clocks, which drift from simulated time by `rate`."""

    world: World
    rate: float
    offset_s: float = 0.0
    wall_offset_s: float = 0.0

    def now(self) -> float:
        return self.offset_s + self.world.time * self.rate

    def wall_ns(self) -> int:
        return _WALL_START_NS + int((self.wall_offset_s + self.world.time * self.rate) * 1e9)
