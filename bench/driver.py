"""Loads a server through a lean client, and measures it. Quorumex and etcd get the same one."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from harness import cpu_s
from hdrh.histogram import HdrHistogram

from quorumex.chaos.load.runner import new_histogram, record

MAX_WARM_UP_S = 1.0

Ticket = tuple[int, float, float]  # A request's operations, when the first was due, and when sent.


class Channel(Protocol):
    """A client that makes up its own requests, and never waits for an answer unasked."""

    def send(self, count: int, ticket: Ticket) -> None:
        """Queue a request for `count` operations."""

    def poll(self, wait_s: float) -> list[tuple[Ticket, bool]]:
        """Write what is queued. Return the requests that have ended, and whether each succeeded."""


class Load(Protocol):
    """Whatever `measure` can run."""

    acknowledged: int
    latency_us: HdrHistogram

    def run_for(self, seconds: float) -> None: ...


class Trial(NamedTuple):
    """The throughput, latency and CPU cost that one run measured."""

    rate: float
    latency_us: HdrHistogram
    cpu_us: dict[str, float]  # CPU time per operation, by process.
    snapshots: int = 0
    elections: int = 0

    def ms(self, percentile: float) -> float:
        return self.latency_us.get_value_at_percentile(percentile) / 1000


class Driver:
    """Keeps `in_flight` requests of `batch` operations unanswered, on the caller's thread.

    At a `rate` the load is open: a request holds all that is due, up to `batch`, and latency counts
    from when each operation was due, however late a slow server has made it.
    """

    def __init__(self, channel: Channel, *, batch: int, in_flight: int, rate: float = 0.0) -> None:
        self.acknowledged = 0
        self.latency_us = new_histogram()
        self._channel, self._batch, self._room, self._rate = channel, batch, in_flight, rate
        self._sent = 0
        self._newest_answered = 0.0  # When the newest request that has been answered was sent.
        self._started_at = time.perf_counter()

    def run_for(self, seconds: float) -> None:
        now = time.perf_counter()
        end = now + seconds
        while now < end:
            ended = self._channel.poll(self._send_what_is_due())
            now = time.perf_counter()
            self._room += len(ended)
            for (count, due_at, sent_at), has_succeeded in ended:
                if has_succeeded:
                    self.acknowledged += count
                    self._newest_answered = max(self._newest_answered, sent_at)
                    record(self.latency_us, now - due_at, count, self._rate)

    def time_to_next_ack_s(self, disturb: Callable[[], None]) -> float:
        """Call `disturb`, and return the time until a request that was sent after it is answered.

        etcd drops a put that it has passed to a dead leader, so a new one is sent every 10 ms.
        """
        start = time.perf_counter()
        disturb()
        disturbed_at = time.perf_counter()
        while self._newest_answered < disturbed_at:
            self._room += 1
            self.run_for(0.01)
        return time.perf_counter() - start

    def _send_what_is_due(self) -> float:
        """Queue requests while there is room, and return how long there is until the next."""
        while self._room:
            now = due_at = time.perf_counter()
            count = self._batch
            if self._rate:
                due_at = self._started_at + self._sent / self._rate
                if due_at > now:
                    return due_at - now
                count = min(count, 1 + int((now - due_at) * self._rate))
            self._channel.send(count, (count, due_at, now))
            self._sent += count
            self._room -= 1
        return 0.01


def measure(load: Load, servers: dict[str, list[int]], seconds: float) -> Trial:
    """Run a load for `seconds`, after a warm-up. `servers` has the process ids of each role."""
    load.run_for(min(MAX_WARM_UP_S, seconds / 4))
    load.latency_us.reset()
    first = load.acknowledged
    shares, elapsed_s = cpu_shares({"client": [os.getpid()]} | servers, load.run_for, seconds)
    if not (rate := (load.acknowledged - first) / elapsed_s):
        raise RuntimeError(f"nothing was acknowledged in {elapsed_s:.1f} s")
    return Trial(rate, load.latency_us, {name: 1e6 * each / rate for name, each in shares.items()})


def cpu_shares(
    roles: dict[str, list[int]], run_for: Callable[[float], None], seconds: float
) -> tuple[dict[str, float], float]:
    """Call `run_for`, and return the share of a core that each role used, and the time taken."""

    def used_s() -> dict[str, float]:
        return {name: sum(map(cpu_s, pids)) for name, pids in roles.items()}

    before, start = used_s(), time.perf_counter()
    run_for(seconds)
    elapsed_s, after = time.perf_counter() - start, used_s()
    return {name: (after[name] - before[name]) / elapsed_s for name in roles}, elapsed_s
