"""Keeps simulated traders busy against a cluster, and measures what is acknowledged.

At a set rate the load is *open*: a command's latency counts from when it was due, however late a
slow exchange has made it. Otherwise a batch is sent whenever one of those in flight is answered.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Final, Self

from hdrh.histogram import HdrHistogram

from quorumex.chaos.load.traders import Traders
from quorumex.client.errors import RefusedError
from quorumex.client.gateways import Gateways
from quorumex.client.router import Router
from quorumex.v1.commands_pb2 import Result
from quorumex.venue.schema.reject_reasons import FORBIDDEN

_MAX_LATENCY_US: Final = 3_600_000_000
_SAMPLES_PER_BATCH: Final = 4

Observer = Callable[[Sequence[Result]], None]


class Load:
    """Sends the traders' commands from a thread of its own, for the length of a `with` block.

    Leaving the block waits for what is in flight.
    """

    def __init__(
        self,
        gateways: Gateways,
        traders: Traders,
        *,
        batch: int,
        in_flight: int,
        rate: float = 0.0,
        observer: Observer | None = None,
    ) -> None:
        """Set the load's shape. At a `rate`, a batch has all that is due, up to `batch` commands.

        An observer sees each batch's results, with their events.
        """
        self.acknowledged = 0
        self.latency_us = new_histogram()
        self.elapsed_s = 0.0  # From the first command sent to the last acknowledged.
        self.longest_gap_s = 0.0  # Between two acknowledgements.
        self._router = Router(gateways, with_events=observer is not None)
        self._traders = traders
        self._batch = batch
        self._rate = rate
        self._observer = observer
        self._in_flight = in_flight
        self._slots = threading.Semaphore(in_flight)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="load", daemon=True)
        self._started_at = 0.0
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        try:
            listing = self._router.submit(self._traders.opening_commands()).result()[0]
            if listing.reason == FORBIDDEN:
                raise RefusedError(FORBIDDEN, "listing the symbols needs an operator's token")
        except BaseException:
            self._router.close()
            raise
        self._started_at = time.perf_counter()
        self._thread.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._stop.set()
        try:
            if error_type is None:
                self._thread.join()
                for _slot in range(self._in_flight):
                    self._slots.acquire()
                self.check()
                self._router.submit(self._traders.closing_commands()).result()
        finally:
            self._router.close()

    def check(self) -> None:
        """Raise the error of the first command that failed, if one has."""
        if self._error is not None:
            raise self._error

    def time_to_next_ack_s(self, disturb: Callable[[], None]) -> float:
        """Call `disturb`, and return the time from just before it to a later batch's answer."""
        start = time.perf_counter()
        disturb()
        self._router.submit([]).result()
        return time.perf_counter() - start

    def _run(self) -> None:
        sent = 0
        while not self._stop.is_set():
            if self._rate:
                self._slots.acquire()
                due_at = self._started_at + sent / self._rate
                if (early_s := due_at - time.perf_counter()) > 0 and self._stop.wait(early_s):
                    self._slots.release()
                    return
                count = min(self._batch, 1 + int((time.perf_counter() - due_at) * self._rate))
                send = self._prepare(count)
            else:
                count, send = self._batch, self._prepare(self._batch)
                self._slots.acquire()
                due_at = time.perf_counter()
            sent += count
            send().add_done_callback(partial(self._on_done, count, due_at))

    def _prepare(self, count: int) -> Callable[[], Future[Sequence[Any]]]:
        """Generate a batch, and return a function that sends it."""
        return partial(self._router.submit_encoded, self._traders.next_commands(count), count)

    def _on_done(self, count: int, due_at: float, future: Future[Sequence[Result]]) -> None:
        now = time.perf_counter()
        try:
            results = future.result()
            self.acknowledged += count
            self.longest_gap_s = max(self.longest_gap_s, now - self._started_at - self.elapsed_s)
            self.elapsed_s = now - self._started_at
            record(self.latency_us, now - due_at, count, self._rate)
            if self._observer is not None:
                self._observer(results)
        except Exception as error:
            self._error = self._error or error
            self._stop.set()
        finally:
            self._slots.release()


def new_histogram() -> HdrHistogram:
    return HdrHistogram(1, _MAX_LATENCY_US, 3)


def record(histogram: HdrHistogram, first_s: float, count: int, rate: float) -> None:
    """Add a batch's latencies to a histogram. `first_s` is that of its first command.

    At a `rate`, the commands were due one after another. The batch is then sampled as a few runs of
    commands, each with the latency of its earliest.
    """
    step = -(-count // _SAMPLES_PER_BATCH) if rate else count
    for place in range(0, count, step):
        latency_s = first_s - place / rate if rate else first_s
        histogram.record_value(round(latency_s * 1e6), min(step, count - place))
