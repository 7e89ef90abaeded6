"""Trials of failover and overload. Each has a new cluster, as `quorumex up` runs it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from harness import ACCOUNTS, RESTING, SYMBOLS, resident_mib, throwaway_cluster, wait_for

from quorumex.chaos.load.runner import Load
from quorumex.chaos.load.traders import Traders
from quorumex.client.gateways import Gateways
from quorumex.ops.local.launcher import LocalCluster
from quorumex.v1.admin_pb2 import TransferLeadershipRequest

IN_FLIGHT = 2  # Unanswered batches in a fixed-rate trial: the SDK's own limit for small ones.
OVERLOAD_STREAMS = 4


class Overload(NamedTuple):
    """What a run at more than the peak rate measured."""

    rates: list[float]  # This and `peak_mib` have a value for each tenth of the run.
    peak_mib: list[int]
    elections: int


default_cluster = partial(throwaway_cluster, dashboard=True, ledger=True)


def traders(number: int = 0, of: int = 1) -> Traders:
    """Return the order generator for stream `number`, of `of` streams that share the market."""
    return Traders(1 + number, "bench", SYMBOLS, ACCOUNTS, f"abcde{number}-", RESTING // of)


def peak_rate(seconds: float) -> float:
    """Return the most commands a second that the load of `overload` has acknowledged."""
    with (
        default_cluster() as (_, gateways),
        Load(gateways, traders(), batch=1000, in_flight=8) as load,
    ):
        time.sleep(seconds)
    return load.acknowledged / load.elapsed_s


@contextmanager
def under_load(rate: float) -> Iterator[tuple[LocalCluster, Gateways, Load]]:
    with (
        default_cluster() as (cluster, gateways),
        Load(gateways, traders(), batch=1000, in_flight=IN_FLIGHT, rate=rate) as load,
    ):
        yield cluster, gateways, load


def failovers_s(count: int, rate: float) -> list[float]:
    """Kill the leader `count` times, and return each time to the next acknowledgement."""
    times = []
    with under_load(rate) as (cluster, _, load):
        for _ in range(count):
            leader = cluster.nodes[wait_for(partial(_leader_if_caught_up, cluster))]
            time.sleep(0.5)
            times.append(load.time_to_next_ack_s(partial(cluster.kill, leader)))
            cluster.start(leader)
    return times


def transfer_stalls_s(count: int, rate: float) -> list[float]:
    """Transfer leadership `count` times, and return each one's longest gap in acknowledgements."""
    stalls = []
    with under_load(rate) as (cluster, gateways, load):
        for _ in range(count):
            wait_for(partial(_leader_if_caught_up, cluster))
            time.sleep(0.5)
            load.longest_gap_s = 0.0
            gateways.current.admin.TransferLeadership(TransferLeadershipRequest(), timeout=10)
            load.time_to_next_ack_s(lambda: None)
            stalls.append(load.longest_gap_s)
    return stalls


def overload(seconds: float, rate: float) -> Overload:
    """Offer `rate` commands a second, on streams that send as far ahead as the gateway allows."""
    with default_cluster() as (cluster, gateways), ExitStack() as cleanup:
        term = term_of(cluster)
        each = {"batch": 1000, "in_flight": 16, "rate": rate / OVERLOAD_STREAMS}
        loads = [
            cleanup.enter_context(Load(gateways, traders(number, OVERLOAD_STREAMS), **each))
            for number in range(OVERLOAD_STREAMS)
        ]
        pids = [cluster.gateway.pid, *(node.pid for node in cluster.nodes.values())]
        samples, peaks = [(time.monotonic(), sum(load.acknowledged for load in loads))], []
        for _ in range(10):
            peak_mib = 0
            while time.monotonic() < samples[-1][0] + seconds / 10:
                time.sleep(0.5)
                peak_mib = max(peak_mib, *(resident_mib(pid, with_child=False) for pid in pids))
            samples.append((time.monotonic(), sum(load.acknowledged for load in loads)))
            peaks.append(peak_mib)
        rates = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(samples)]
        return Overload(rates, peaks, term_of(cluster) - term)


def term_of(cluster: LocalCluster) -> int:
    return max(status.term for status in cluster.statuses().values() if status)


def _leader_if_caught_up(cluster: LocalCluster) -> int | None:
    statuses = cluster.statuses()
    if not all(status and not status.vitals.unready for status in statuses.values()):
        return None
    applied = [status.applied_index for status in statuses.values()]
    leaders = [node for node, status in statuses.items() if status.serving]
    return leaders[0] if leaders and max(applied) - min(applied) < 200 else None
