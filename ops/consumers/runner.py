"""Runs a consumer on a thread, since its libraries block, and starts it again after an outage."""

import asyncio
import gc
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Final

from prometheus_client import CollectorRegistry, Counter, Gauge

from quorumex.cluster.net.auth import LinkAuth
from quorumex.cluster.telemetry.probes import Probes
from quorumex.gateway.shards.pool import ShardPool
from quorumex.ops.config.file import ConfigFile
from quorumex.ops.consumers.tail import LogTail
from quorumex.ops.watch_only_pool import watch_only_pool
from quorumex.posttrade.errors import OutageError
from quorumex.posttrade.merge import Cut, Decode, Places, Run, next_event
from quorumex.venue.schema.events import decode_events

WAIT_S: Final = 0.1
_FIRST_BACKOFF_S: Final = 0.1
_MAX_BACKOFF_S: Final = 5.0
_IDLE_AFTER_READS: Final = 10
_IDLE_WAIT_S: Final = 0.5
_SAMPLE_S: Final = 0.5
_STOP_TIMEOUT_S: Final = 5.0  # Then the thread is abandoned, which is harmless at any point.
_LINGER_S: Final = 0.1  # Reading each entry as it commits would cost the leader too much.
_BUSY_LINGER_S: Final = 0.5
_FULL_BATCH_EVENTS: Final = 250_000
_FULL_ANSWER_EVENTS: Final = 2000

_log = logging.getLogger(__name__)

ReadLog = Callable[[], tuple[list[Run], Cut]]


class Stopped(Exception):
    """The process has been asked to stop."""


class Runner:
    """A consumer's link to its process: the event logs, retries, readiness, metrics and stopping.

    It is made on the event loop. All but `keep_sampling` is called on the consumer's thread.
    """

    def __init__(self, shards: ShardPool, probes: Probes) -> None:
        self.complete: Places = {}  # How far the consumer has got. It updates this itself.
        self.stopping = threading.Event()
        self._shards = shards
        self._loop = asyncio.get_running_loop()
        self._errors: dict[str, str] = {"": "it is starting"}  # By dependency.
        self._backoffs_s: dict[str, float] = {}
        registry = CollectorRegistry()
        metric_options: dict[str, Any] = {"namespace": "quorumex_posttrade", "registry": registry}
        self._lag = Gauge(
            "lag_events", "Events that it has yet to store.", ["shard"], **metric_options
        )
        self._failures = Counter(
            "failures", "Failed attempts to use a server.", ["dependency"], **metric_options
        )
        for dependency in ("database", "kafka", "redis"):
            self._failures.labels(dependency)
        probes.collectors.append(registry)
        probes.check_ready = lambda: "; ".join(list(self._errors.values()))

    def check(self) -> None:
        """Raise `Stopped` if the process has been asked to stop."""
        if self.stopping.is_set():
            raise Stopped

    def failed(self, error: OutageError) -> float:
        """Record an outage, which makes the process unready. Return how long to back off."""
        self.check()
        name = error.dependency
        pause_s = self._backoffs_s.get(name, _FIRST_BACKOFF_S)
        self._backoffs_s[name] = min(2 * pause_s, _MAX_BACKOFF_S)
        self._failures.labels(name).inc()
        if self._errors.get(name) != str(error):
            _log.warning("%s; trying again", error, extra={"event": "outage", "dependency": name})
        self._errors[name] = str(error)
        return pause_s

    def worked(self, name: str) -> None:
        """Record that a dependency has answered, which ends any outage of it."""
        self._errors.pop("", None)
        self._backoffs_s.pop(name, None)
        if self._errors.pop(name, None):
            _log.info("%s works again", name, extra={"event": "recovery", "dependency": name})

    @contextmanager
    def log_from(self, start: Cut, decode: Decode = decode_events) -> Iterator[ReadLog]:
        """Yield a function that blocks for the next runs of events, and the cut at their end."""
        tail = LogTail(self._shards, start, decode)

        count = empty_reads = 0

        async def gather() -> tuple[list[Run], Cut]:
            """Collect the next batch of runs.

            A transaction writes a page for each account, so a busy log is read in large batches.
            """
            nonlocal count, empty_reads
            is_idle = empty_reads >= _IDLE_AFTER_READS
            is_far_behind = self._is_behind(tail.cut, _FULL_BATCH_EVENTS)
            if count < _FULL_BATCH_EVENTS and not (is_idle or is_far_behind):
                await asyncio.sleep(_BUSY_LINGER_S if count > _FULL_ANSWER_EVENTS else _LINGER_S)
            runs: list[Run] = []
            count = 0
            while count < _FULL_BATCH_EVENTS:
                runs += (more := await tail.read(_IDLE_WAIT_S if is_idle and not runs else WAIT_S))
                count += (size := sum(len(run.events) for run in more))
                if not more or (
                    size < _FULL_ANSWER_EVENTS
                    and not self._is_behind(tail.cut, _FULL_ANSWER_EVENTS)
                ):
                    break
            empty_reads = 0 if runs else empty_reads + 1
            return runs, tail.cut.copy()

        prefetch = asyncio.run_coroutine_threadsafe(gather(), self._loop)

        def read() -> tuple[list[Run], Cut]:
            """Return the batch that was being collected, and start on the next meanwhile."""
            nonlocal prefetch
            found = prefetch.result()
            prefetch = asyncio.run_coroutine_threadsafe(gather(), self._loop)
            return found

        try:
            yield read
        finally:
            prefetch.cancel()
            asyncio.run_coroutine_threadsafe(tail.close(), self._loop)

    def keep_running(self, session: Callable[["Runner"], None]) -> None:
        """Run `session`, and again after each outage, until the process is asked to stop."""
        while not self.stopping.is_set():
            try:
                try:
                    session(self)
                except OutageError as error:
                    self.stopping.wait(self.failed(error))
            except Stopped:
                return

    async def keep_sampling(self) -> None:
        """Update the gauges of lag, until cancelled."""
        while True:
            for shard in self._shards:
                lag = shard.next_event - next_event(self.complete, shard.id)
                self._lag.labels(shard.id).set(max(0, lag))
            await asyncio.sleep(_SAMPLE_S)

    def _is_behind(self, cut: Cut, events: int) -> bool:
        return any(s.next_event - cut.next_event(s.id) > events for s in self._shards)


async def run_consumer(
    file: ConfigFile, session: Callable[[Runner], None], stop: asyncio.Event, probes: Probes
) -> None:
    """Connect to the shards, and run `session` on a thread until `stop` is set or it fails.

    `session` is expected to loop until it raises. It is started again after an `OutageError`.
    """
    LinkAuth(file.shards[0].security)  # Say what is missing before anything starts.
    gc.set_threshold(100_000, 10, 100)
    ended: Future[None] = Future()
    async with asyncio.TaskGroup() as tasks:
        shards = watch_only_pool(file, tasks)
        runner = Runner(shards, probes)
        shards.start()
        shards.spawn(runner.keep_sampling())

        def work() -> None:
            try:
                runner.keep_running(session)
                ended.set_result(None)
            except Exception as error:
                ended.set_exception(error)

        threading.Thread(target=work, name="consumer", daemon=True).start()
        thread_ended, asked = asyncio.wrap_future(ended), asyncio.create_task(stop.wait())
        await asyncio.wait((thread_ended, asked), return_when=asyncio.FIRST_COMPLETED)
        asked.cancel()
        runner.stopping.set()
        await asyncio.wait((thread_ended,), timeout=_STOP_TIMEOUT_S)
        await shards.close()
    if thread_ended.done():
        thread_ended.result()
