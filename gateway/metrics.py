"""A gateway's metrics. Their names are public, and docs/monitoring.md lists them."""

import collections
from functools import partial
from typing import Final

from prometheus_client import CollectorRegistry, Counter, Gauge

from quorumex.cluster.telemetry.histogram import Histogram
from quorumex.cluster.telemetry.metrics import SECONDS

REGISTRY: Final = CollectorRegistry()
_gauge = partial(Gauge, namespace="quorumex_gateway", registry=REGISTRY)
_counter = partial(Counter, namespace="quorumex_gateway", registry=REGISTRY)
_histogram = partial(Histogram, namespace="quorumex_gateway", registry=REGISTRY)

HAS_LEADER: Final = _gauge("has_leader", "1 if it is in touch with the shard's leader.", ["shard"])
PENDING: Final = _gauge("pending_requests", "Requests that await the shard's answer.", ["shard"])
SUBSCRIBERS: Final = _gauge("subscribers", "Open feeds and private streams.", ["feed"])
CONSUMER_LAG: Final = _gauge(
    "consumer_lag_events", "Events that its feeds have yet to read.", ["shard", "consumer"]
)
FAILED_CALLS: Final = _counter("failed_calls", "Calls and streams that ended in error.", ["reason"])
_COMMANDS: Final = _counter("commands", "Commands answered, rejected ones included.", ["shard"])
_REJECTIONS: Final = _counter("rejections", "Commands that were rejected.", ["reason"])
_BATCH_SIZE: Final = _histogram(
    "batch_size_commands", "The commands in a batch.", buckets=(1, 3, 10, 30, 100, 300, 1000)
).labels()
_BATCH_DURATION: Final = _histogram(
    "batch_duration_seconds", "From forwarding a batch to its answer.", ["shard"], buckets=SECONDS
)


class ShardMetrics:
    """The metrics of the batches that go to one shard."""

    def __init__(self, shard: int) -> None:
        self._commands = _COMMANDS.labels(shard)
        self._duration = _BATCH_DURATION.labels(shard)

    def answered(self, commands: int, reasons: list[str], taken_s: float) -> None:
        """Record one answered batch. `reasons` has the code of each rejection in it."""
        self._commands.inc(commands)
        self._duration.observe(taken_s)
        _BATCH_SIZE.observe(commands)
        for reason, count in collections.Counter(reasons).items() if reasons else ():
            _REJECTIONS.labels(reason).inc(count)
