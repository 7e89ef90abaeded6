"""The parts of the benchmark that have a target. Each measures etcd too, turn about with us."""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

import etcd
import public_api
from driver import Trial, cpu_shares
from quorumex_trials import IN_FLIGHT, default_cluster
from report import ratio, show, spread

SECONDS, ROUNDS = 10.0, 3
HELD_RATE, HELD_S = 20_000, 300.0
MAX_ETCD_HELD_S = 60.0  # It keeps every revision, and would outgrow its default quota.
SETTLE_S = 2.0

Run = Callable[[float], Trial]
single_puts = partial(etcd.trial, batch=1, in_flight=256)


def sdk(seconds: float = SECONDS, rounds: int = ROUNDS) -> None:
    """Client.send from one process, 4,000 in flight, beside etcd's single puts"""
    ours = partial(public_api.trial, public_api.sdk, in_flight=4000)
    _compare_rates(ours, single_puts, 3, seconds, rounds)


def async_sdk(seconds: float = SECONDS, rounds: int = ROUNDS) -> None:
    """AsyncClient.send from one process, 4,000 in flight, beside etcd's single puts"""
    ours = partial(public_api.trial, public_api.async_sdk, in_flight=4000)
    _compare_rates(ours, single_puts, 2, seconds, rounds)


def websocket(seconds: float = SECONDS, rounds: int = ROUNDS) -> None:
    """256 WebSocket connections, one order in flight on each, beside etcd's single puts"""
    ours = partial(public_api.trial, public_api.websockets, in_flight=256)
    _compare_rates(ours, single_puts, 1, seconds, rounds)


def unary(seconds: float = SECONDS, rounds: int = ROUNDS) -> None:
    """Unary gRPC, 256 in flight, beside etcd's single puts"""
    ours = partial(public_api.trial, public_api.unary, in_flight=256)
    _compare_rates(ours, single_puts, 0.3, seconds, rounds)


def single_unary(seconds: float = SECONDS, rounds: int = ROUNDS) -> None:
    """One unary call in flight, beside one put"""
    _compare_latencies(public_api.unary, 1.25, seconds, rounds)


def single_websocket(seconds: float = SECONDS, rounds: int = ROUNDS) -> None:
    """One order in flight on WebSocket, beside one put"""
    _compare_latencies(public_api.websockets, 1, seconds, rounds)


def batches(seconds: float = 2 * SECONDS, rounds: int = ROUNDS) -> None:
    """Batches of 1,000 on the Trade stream, beside etcd's puts at 128 to a transaction"""
    ours = partial(public_api.trial, public_api.trade_stream, batch=1000, in_flight=8)
    theirs = partial(etcd.trial, batch=etcd.MAX_BATCH, in_flight=32)
    _compare_rates(ours, theirs, 2, seconds, rounds)


def held(seconds: float = HELD_S, rounds: int = 1) -> None:
    """20,000 a second on the Trade stream, from when each was due, beside etcd's batched puts"""
    orders, puts = _in_turns(
        partial(ours_at, HELD_RATE),
        lambda seconds: etcd_at(HELD_RATE, min(seconds, MAX_ETCD_HELD_S)),
        seconds,
        rounds,
    )
    _show_figures(orders, puts, "a second", lambda trial: trial.rate, ",.0f")
    for percentile, target_ms in ((50, 5), (99, 25)):
        ours, theirs = ([trial.ms(percentile) for trial in each] for each in (orders, puts))
        show(f"Quorumex, p{percentile} in ms", spread(ours, ".2f"), f"under {target_ms}")
        show(f"etcd, p{percentile} in ms", spread(theirs, ".2f"))
        ratio("Quorumex / etcd", ours, theirs)
    show("Our snapshots", spread([trial.snapshots for trial in orders]))


def idle(seconds: float = 3 * SECONDS, rounds: int = 1) -> None:
    """An idle cluster of one shard, with every process of `quorumex up`, beside an idle etcd"""
    _compare_idle(1, 5, seconds, rounds)


def idle_shards(seconds: float = 3 * SECONDS, rounds: int = 1) -> None:
    """An idle cluster of eight shards, with every process of `quorumex up`, beside an idle etcd"""
    _compare_idle(8, 25, seconds, rounds)


PARTS = (
    *(sdk, async_sdk, websocket, unary, single_unary, single_websocket),
    *(batches, held, idle, idle_shards),
)


def ours_at(rate: float, seconds: float) -> Trial:
    shape = {"batch": 1000, "in_flight": IN_FLIGHT, "rate": rate}
    return public_api.trial(public_api.trade_stream, seconds, **shape)


def etcd_at(rate: float, seconds: float) -> Trial:
    return etcd.trial(seconds, batch=etcd.MAX_BATCH, in_flight=8, rate=rate)


def _in_turns(ours: Callable, theirs: Callable, seconds: float, rounds: int) -> Sequence[Sequence]:
    return list(zip(*((ours(seconds), theirs(seconds)) for _ in range(rounds)), strict=True))


def _compare_rates(ours: Run, theirs: Run, least: float, seconds: float, rounds: int) -> None:
    orders, puts = _in_turns(ours, theirs, seconds, rounds)
    rates = _show_figures(orders, puts, "a second", lambda trial: trial.rate, ",.0f")
    ratio("Quorumex / etcd", *rates, f"at least {least}")


def _compare_latencies(load: Callable, most: float, seconds: float, rounds: int) -> None:
    ours = partial(public_api.trial, load, in_flight=1)
    orders, puts = _in_turns(ours, partial(etcd.trial, batch=1, in_flight=1), seconds, rounds)
    latencies = _show_figures(orders, puts, "p50 in ms", lambda trial: trial.ms(50), ".2f")
    ratio("Quorumex / etcd", *latencies, f"at most {most}")


def _show_figures(
    orders: Sequence[Trial], puts: Sequence[Trial], unit: str, figure: Callable, form: str
) -> list[list[float]]:
    """Print each system's figure and CPU costs, and return the figures of both."""
    figures = []
    for name, trials in (("Quorumex", orders), ("etcd", puts)):
        figures.append([figure(trial) for trial in trials])
        show(f"{name}, {unit}", spread(figures[-1], form))
        show("  CPU for each, us", _by_role([trial.cpu_us for trial in trials]))
        if elections := sum(trial.elections for trial in trials):
            show("  Elections", str(elections))
    return figures


def _compare_idle(shards: int, most: float, seconds: float, rounds: int) -> None:
    def percents(roles: dict[str, list[int]], seconds: float) -> dict[str, float]:
        time.sleep(SETTLE_S)
        shares, _ = cpu_shares(roles, time.sleep, seconds)
        return {name: 100 * share for name, share in shares.items()}

    def ours(seconds: float) -> dict[str, float]:
        with default_cluster(shards=shards) as (cluster, _):
            return percents(public_api.servers_of(cluster) | {"launcher": [os.getpid()]}, seconds)

    def theirs(seconds: float) -> dict[str, float]:
        with etcd.throwaway_etcd() as cluster:
            return percents(cluster.servers(), seconds)

    totals, (our_runs, their_runs) = [], _in_turns(ours, theirs, seconds, rounds)
    for name, runs, target in (("Quorumex", our_runs, f"at most {most}"), ("etcd", their_runs, "")):
        totals.append([sum(run.values()) for run in runs])
        show(f"{name}, % of a core", spread(totals[-1], ".1f"), target)
        show("  By role", _by_role(runs))
    ratio("Quorumex / etcd", *totals)


def _by_role(runs: Sequence[dict[str, float]]) -> str:
    return ", ".join(f"{name} {median(run[name] for run in runs):.1f}" for name in runs[0])
