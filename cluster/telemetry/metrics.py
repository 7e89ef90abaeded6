"""A node's metrics. Their names are public, and docs/monitoring.md lists them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from quorumex.cluster.telemetry.histogram import Histogram
from quorumex.cluster.telemetry.vitals import ElectionCause, StepDownCause

SECONDS: Final = (
    0.00025,
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    10,
)
_BYTES: Final = tuple(4**power for power in range(4, 12))


class NodeMetrics:
    """The Prometheus metrics that the observer updates."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        gauge = partial(Gauge, namespace="quorumex_node", registry=self.registry)
        counter = partial(Counter, namespace="quorumex_node", registry=self.registry)
        histogram = partial(Histogram, namespace="quorumex_node", registry=self.registry)

        self.has_leader = gauge("has_leader", "1 if it leads, or hears from a leader.")
        self.is_leader = gauge("is_leader", "1 if it holds the lease.")
        self.term = gauge("term", "Its Raft term.")
        self.lease = gauge("lease_remaining_seconds", "What is left of its lease.")
        self.voters = gauge("voters", "The voters of its shard.")
        self.answering = gauge("answering_voters", "On a leader: the voters that store entries.")
        self.elected = counter("leader_changes", "Elections that it has won.", ["cause"])
        self.stepped_down = counter("step_downs", "Times that it has stopped leading.", ["cause"])
        self.stall = gauge("last_stall_seconds", "How long orders waited before it last took over.")
        self.commit_index = gauge("commit_index", "The last entry that it knows to be committed.")
        self.commit_lag = gauge("commit_lag_entries", "How far that is behind its leader's.")
        self.apply_lag = gauge("apply_lag_entries", "Committed entries that it has yet to apply.")
        self.behind = gauge("behind_seconds", "The time since it last kept up with its leader.")
        self.queued = gauge("queued_requests", "Requests that wait to be put in an entry.")
        self.mismatches = gauge("hash_mismatches", "The peers whose hashes differ from its own.")
        self.failing = gauge("housekeeping_failing", "1 if its last snapshot or archive failed.")
        self.copied = gauge("bootstrap_ratio", "How much it has of a snapshot that it is copying.")
        self.skew = gauge("clock_skew_seconds", "How far its clock is ahead of the shard's time.")
        self.log_time_ahead = gauge("log_time_ahead_seconds", "How far log time is in the future.")
        self.marks = counter("marks", "Remarks that it was sent, such as a drill's faults.")
        self.fsync = histogram(
            "fsync_duration_seconds",
            "A write to a journal, with its fsync.",
            ["journal"],
            buckets=SECONDS,
        )
        self.commit = histogram(
            "commit_duration_seconds", "From proposing an entry to committing it.", buckets=SECONDS
        ).labels()
        self.round_trip = histogram(
            "peer_round_trip_seconds", "From an append to its answer.", ["peer"], buckets=SECONDS
        )
        self.entry_size = histogram(
            "entry_size_bytes", "The entries that it proposes.", buckets=_BYTES
        ).labels()
        for cause in ElectionCause:
            self.elected.labels(cause)
        for ending in StepDownCause:
            self.stepped_down.labels(ending)


class DiskMetrics(Collector):
    """Collects disk usage on the scraper's thread, so that a slow disk cannot hold the node up."""

    def __init__(self, folders: dict[str, Path]) -> None:
        self._folders = folders

    def collect(self) -> Iterator[Metric]:
        def family(name: str, meaning: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"quorumex_node_{name}", meaning, labels=["folder"])

        stored = family("stored_bytes", "The size of its files.")
        free = family("disk_free_bytes", "The room on a folder's file system.")
        size = family("disk_size_bytes", "The size of a folder's file system.")
        for name, folder in self._folders.items():
            with suppress(OSError):
                usage = shutil.disk_usage(folder)
                free.add_metric([name], usage.free)
                size.add_metric([name], usage.used + usage.free)
                stored.add_metric([name], sum(file.st_size for file in _stats(folder)))
        yield from (stored, free, size)
        times = [file.st_mtime for file in _stats(self._folders["snapshots"], ".lz4")]
        meaning = "When its newest snapshot was written. 0 if it has none."
        yield GaugeMetricFamily(
            "quorumex_node_snapshot_timestamp_seconds", meaning, max(times, default=0)
        )


def _stats(folder: Path, suffix: str = "") -> Iterator[os.stat_result]:
    for path in folder.glob(f"*{suffix}"):
        with suppress(OSError):  # Retention may have just deleted it.
            yield path.stat()
