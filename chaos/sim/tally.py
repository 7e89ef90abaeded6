"""The service that the simulator replicates: it numbers its requests, and so shows any repeat.

A request is a name. Names that end in "timer" also set a timer, and names that end in "long" take
several breaths to apply.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator

import msgspec

from quorumex.cluster.service import Step

TIMER_NS = 200_000_000
FIRED = b"fired "
_LONG_BREATHS = 5


class Tally:
    rules = 1

    def __init__(self) -> None:
        self._count = 0
        self._timers: list[tuple[int, bytes]] = []

    def apply(self, step: Step, request: bytes) -> bytes:
        """Each request is one event. The reply is that event's number."""
        self._count += 1
        for _ in range(_LONG_BREATHS if request.endswith(b"long") else 0):
            step.breathe()
        if request.endswith(b"timer"):
            heapq.heappush(self._timers, (step.time_ns + TIMER_NS, request))
        step.emit(1, request)
        return b"%d" % self._count

    def next_timer_ns(self) -> int | None:
        return self._timers[0][0] if self._timers else None

    def fire_timers(self, step: Step) -> None:
        while self._timers and self._timers[0][0] <= step.time_ns:
            self._count += 1
            step.emit(1, FIRED + heapq.heappop(self._timers)[1])

    def query(self, request: bytes, breathe: Callable[[], None]) -> bytes:
        breathe()
        return b"%d" % self._count

    def snapshot(self) -> Iterator[bytes]:
        yield msgspec.msgpack.encode((self._count, sorted(self._timers)))

    def restore(self, pieces: Iterable[bytes]) -> None:
        shape = tuple[int, list[tuple[int, bytes]]]
        self._count, self._timers = msgspec.msgpack.decode(b"".join(pieces), type=shape)
