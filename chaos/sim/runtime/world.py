"""Simulated time: one queue of actions, one source of randomness, and the machines' clocks."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

_WALL_START_NS = 1_800_000_000 * 10**9


class Violation(Exception):
    """The system broke one of its promises."""


class World:
    """Runs actions in order of simulated time, and keeps a timeline and counts of what happened."""

    def __init__(self, seed: int) -> None:
        self.rng = Random(seed)
        self.time = 0.0
        self.counts: Counter[str] = Counter()
        self.timeline: list[str] = []
        self._queue: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    @property
    def wall_ns(self) -> int:
        """The true time of day."""
        return _WALL_START_NS + int(self.time * 1e9)

    def after(self, delay_s: float, action: Callable[[], object]) -> None:
        self.at(self.time + delay_s, action)

    def at(self, time: float, action: Callable[[], object]) -> None:
        """Schedule an action. Those at one time run in the order in which they were scheduled."""
        heapq.heappush(self._queue, (time, next(self._order), action))

    def run(self, duration_s: float) -> None:
        end = self.time + duration_s
        while self._queue and self._queue[0][0] <= end:
            self.time, _, action = heapq.heappop(self._queue)
            action()
        self.time = end

    def run_until(self, condition: Callable[[], object], limit_s: float, what: str) -> None:
        """Run until the condition holds. It is a violation if that takes more than `limit_s`."""
        end = self.time + limit_s
        while not condition():
            if self.time >= end:
                raise Violation(f"{what} did not happen within {limit_s} s")
            self.run(0.02)

    def drop_actions(self) -> None:
        self._queue.clear()

    def note(self, text: str) -> None:
        self.timeline.append(f"{self.time:8.3f}  {text}")


@dataclass
class SimClock:
    """One machine's clocks. The monotonic one drifts, and the wall clock can be set wrong."""

    world: World
    rate: float = 1.0
    offset_s: float = 0.0
    wall_offset_s: float = 0.0

    def now(self) -> float:
        return self.offset_s + self.world.time * self.rate

    def wall_ns(self) -> int:
        return self.world.wall_ns + int(self.wall_offset_s * 1e9)
