"""Keeps simulated traders busy against a cluster, and measures what is acknowledged."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Self

from hdrh.histogram import HdrHistogram

from quorumex.chaos.traders import Traders
from quorumex.client.gateways import Gateways
from quorumex.client.router import Router
from quorumex.v1.commands_pb2 import Result
from quorumex.v1.exchange_pb2 import TradeRequest

_MAX_LATENCY_US = 3_600_000_000

Observer = Callable[[TradeRequest, Sequence[Result]], None]


class Load:
    """Runs on a thread of its own from entry to exit. Exit waits for what is in flight."""

    def __init__(
        self,
        gateways: Gateways,
        traders: Traders,
        *,
        batch: int,
        in_flight: int,
        pause_s: float = 0.0,
        observer: Observer | None = None,
    ) -> None:
        """An observer sees each batch with its results, and their events."""
        self.acknowledged = 0
        self.latency_us = HdrHistogram(1, _MAX_LATENCY_US, 3)
        self.elapsed_s = 0.0  # From the first command sent to the last acknowledged.
        self._router = Router(gateways, with_events=observer is not None)
        self._traders = traders
        self._batch = batch
        self._pause_s = pause_s
        self._observer = observer
        self._slots = threading.Semaphore(in_flight)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="load", daemon=True)
        self._started_at = 0.0
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        try:
            self._router.submit(self._traders.opening_commands()).result()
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
                self._router.wait_until_idle()
                self.check()
                self._router.submit(self._traders.closing_commands()).result()
        finally:
            self._router.close()

    def check(self) -> None:
        """Raise the error of the first command that failed, if one has."""
        if self._error is not None:
            raise self._error

    def time_to_next_ack_s(self, disturb: Callable[[], None]) -> float:
        """Time from just before `disturb` until something sent after it is acknowledged."""
        start = time.perf_counter()
        disturb()
        self._router.submit([]).result()
        return time.perf_counter() - start

    def _run(self) -> None:
        while not self._stop.wait(self._pause_s):
            request = self._traders.next_commands(self._batch)
            data = request.SerializeToString()
            self._slots.acquire()
            on_done = partial(self._on_done, request, time.perf_counter())
            self._router.submit_encoded(data, self._batch).add_done_callback(on_done)

    def _on_done(
        self, request: TradeRequest, sent_at: float, future: Future[Sequence[Result]]
    ) -> None:
        now = time.perf_counter()
        self._slots.release()
        if error := future.exception():
            self._error = self._error or error
            self._stop.set()
            return
        self.acknowledged += self._batch
        self.elapsed_s = now - self._started_at
        self.latency_us.record_value(int((now - sent_at) * 1e6), self._batch)
        if self._observer is not None:
            self._observer(request, future.result())
