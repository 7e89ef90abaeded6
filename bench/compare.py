"""Quorumex beside etcd, nanobook and liquibook. docs/benchmarks.md explains each part.

python bench/compare.py [PART ...]

QUORUMEX_TEST_DATA names the folder that has the consensus workload.
"""

import os
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from statistics import median

import engines
import plot
import quorumex_trials
import scaling
from etcd import MAX_BATCH, Puts, put_through_grpcio_us, throwaway_etcd
from harness import cpu_s
from quorumex_trials import IN_FLIGHT, Trial

from quorumex.ops.process.main import is_compiled

ROUNDS = 3
PEAK_S = 20
TRIALS = 20
HELD_RATE = 50_000
FAILOVER_RATE = 10_000  # etcd can keep this up with a node down.
OUR_RATES = (1000, 10_000, 25_000, 50_000, 75_000, 100_000)
ETCD_RATES = (1000, 10_000, 20_000, 30_000)
OVERLOAD_S = 600
PLOT = Path("build/latency.svg")


def show(name: str, text: str) -> None:
    print(f"  {name:<40} {text}", flush=True)


def spread(values: Sequence[float], form: str = ",.0f") -> str:
    """Format values as "median (least to greatest)"."""
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def ratio(name: str, over: Sequence[float], under: Sequence[float]) -> None:
    """Print the spread of the ratios of two series, taken round by round."""
    show(name, spread([a / b for a, b in zip(over, under, strict=True)], ".2f"))


def ms(trial: Trial, percentile: float) -> float:
    """Return a percentile of the trial's latency, in milliseconds."""
    return trial.latency_us.get_value_at_percentile(percentile) / 1000


def show_cpu(trials: Sequence[Trial]) -> None:
    costs = {name: median(trial.cpu_us[name] for trial in trials) for name in trials[0].cpu_us}
    show("  CPU for each, us", ", ".join(f"{name} {us:.1f}" for name, us in costs.items()))


def etcd_trial(seconds: float, **shape: float) -> Trial:
    """Measure puts on a new etcd cluster. `shape` holds the options of `Puts`."""
    with throwaway_etcd() as etcd, closing(Puts(etcd.leader(), **shape)) as puts:
        pids = [process.pid for process in etcd.processes.values()]
        client_s, nodes_s = time.process_time(), sum(map(cpu_s, pids))
        puts.run_until(lambda: puts.elapsed_s > seconds)
        used = {"client": time.process_time() - client_s, "nodes": sum(map(cpu_s, pids)) - nodes_s}
        cpu_us = {name: used_s / puts.acknowledged * 1e6 for name, used_s in used.items()}
        return Trial(puts.acknowledged / puts.elapsed_s, puts.latency_us, cpu_us)


@cache
def peak() -> float:
    """Acknowledged a second, at most"""
    rounds = [
        (
            quorumex_trials.trial(PEAK_S, batch=1000, in_flight=8),
            etcd_trial(PEAK_S / 2, batch=MAX_BATCH, in_flight=32),
            etcd_trial(PEAK_S / 4, batch=1, in_flight=256),
        )
        for _ in range(ROUNDS)
    ]
    names, rates = ("Quorumex", "etcd, 128 puts to a transaction", "etcd, single puts"), []
    for name, trials in zip(names, zip(*rounds, strict=True), strict=True):
        rates.append([trial.rate for trial in trials])
        show(name, spread(rates[-1]))
        show_cpu(trials)
    ratio("Quorumex / etcd batched", rates[0], rates[1])
    trading, rejected = scaling.mix()
    show("Our commands", f"{trading:.1%} trade, {rejected:.1%} are rejected")
    return median(rates[0])


def single() -> None:
    """One in flight, p50 in ms"""
    trials, lean, through_grpcio = [], [], []
    for _ in range(ROUNDS):
        trials.append(quorumex_trials.trial(4, batch=1, in_flight=1))
        lean.append(ms(etcd_trial(4, batch=1, in_flight=1), 50))
        with throwaway_etcd() as etcd:
            through_grpcio.append(put_through_grpcio_us(etcd.leader(), 4) / 1000)
    show("Quorumex", spread(orders := [ms(trial, 50) for trial in trials], ".2f"))
    show_cpu(trials)
    show("etcd, through grpcio", spread(through_grpcio, ".2f"))
    show("etcd, with the lean client", spread(lean, ".2f"))
    ratio("Quorumex / etcd through grpcio", orders, through_grpcio)


def held() -> None:
    """50,000 a second for 60 s"""
    trial = quorumex_trials.trial(60, batch=1000, in_flight=IN_FLIGHT, rate=HELD_RATE)
    latencies = f"p50 {ms(trial, 50):.1f} ms, p99 {ms(trial, 99):.1f} ms"
    show("Quorumex", f"{trial.rate:,.0f} a second, {latencies}, snapshots: {trial.snapshots}")
    show_cpu([trial])


def curve() -> None:
    """Latency against load"""
    points: dict[str, list[tuple[int, float, float]]] = {"Quorumex": [], "etcd": []}
    for rate in sorted({*OUR_RATES, *ETCD_RATES}):
        trials = {}
        if rate in OUR_RATES:
            trials["Quorumex"] = quorumex_trials.trial(
                6, batch=1000, in_flight=IN_FLIGHT, rate=rate
            )
        if rate in ETCD_RATES:
            trials["etcd"] = etcd_trial(6, batch=MAX_BATCH, in_flight=8, rate=rate)
        for name, trial in trials.items():
            points[name].append((rate, ms(trial, 50), ms(trial, 99)))
            show(f"{name} at {rate:,}", f"p50 {ms(trial, 50):.1f} ms, p99 {ms(trial, 99):.1f} ms")
    plot.draw(points, PLOT)
    show("The plot", str(PLOT))


def engine() -> None:
    """The consensus workload, in commands a second"""
    folder = Path(os.environ.get("QUORUMEX_TEST_DATA", "."))
    if not (folder / engines.FILE).exists():
        show("Skipped", f"set QUORUMEX_TEST_DATA to a folder that has {engines.FILE}")
        return
    rates = engines.rates(folder, ROUNDS)
    for name, values in rates.items():
        show(name, spread(values))
    fastest = max("nanobook", "liquibook", key=lambda name: median(rates[name]))
    for name in ("our book", "our venue"):
        ratio(f"{name} / {fastest}", rates[name], rates[fastest])


def etcd_failovers_s(count: int) -> list[float]:
    """Kill etcd's leader `count` times, and return each time to the next acknowledgement.

    The client is connected to a follower, and never waits for a put that has been lost.
    """
    times = []
    with throwaway_etcd() as etcd:
        for _ in range(count):
            leader = etcd.leader()
            follower = next(port for port in etcd.ports if port != leader)
            with closing(Puts(follower, batch=MAX_BATCH, in_flight=8, rate=FAILOVER_RATE)) as puts:
                puts.run_until(lambda puts=puts: puts.elapsed_s > 0.5)
                times.append(puts.time_to_next_ack_s(lambda leader=leader: etcd.kill(leader)))
            etcd.start(leader)
    return times


def failover() -> None:
    """SIGKILL of the leader to the next acknowledgement, in ms"""
    orders, puts = [], []
    for _ in range(2):
        orders += quorumex_trials.failovers_s(TRIALS // 2, FAILOVER_RATE)
        puts += etcd_failovers_s(TRIALS // 2)
    show("Quorumex", spread([1000 * each for each in orders]))
    show("etcd", spread([1000 * each for each in puts]))
    show("Quorumex / etcd", f"{median(orders) / median(puts):.2f}")


def transfer() -> None:
    """The longest stall in a planned transfer, in ms"""
    for rate in (FAILOVER_RATE, HELD_RATE):
        show(
            f"At {rate:,}",
            spread([1000 * s for s in quorumex_trials.transfer_stalls_s(TRIALS, rate)]),
        )


def growth() -> None:
    """The venue's CPU time for a command"""
    costs = scaling.costs_s()
    for name, cost_s in costs.items():
        show(name, f"{cost_s * 1e6:.2f} us, {cost_s / next(iter(costs.values())):.2f} times")


def overload() -> None:
    """Ten minutes at twice the peak"""
    most = peak()
    found = quorumex_trials.overload(OVERLOAD_S, 2 * most)
    show("Acknowledged a second, by minute", spread(found.rates))
    show("Of the peak", f"{sum(found.rates) / len(found.rates) / most:.0%}")
    show("Largest process by minute, MiB", " ".join(map(str, found.peak_mib)))
    show("Elections", str(found.elections))


# Each part's docstring is printed as the heading of its figures.
PARTS = (peak, single, held, curve, engine, failover, transfer, growth, overload)


def main(names: list[str]) -> None:
    parts = {part.__name__: part for part in PARTS}
    if unknown := set(names) - set(parts):
        sys.exit(f"there is no part {min(unknown)}; choose from {', '.join(parts)}")
    if shutil.which("etcd") is None:
        sys.exit("etcd is not on the PATH; on Debian, install etcd-server")
    if not is_compiled():
        sys.exit("this Quorumex is interpreted; run `make bench`")
    for name in names or parts:
        print(parts[name].__doc__, flush=True)
        parts[name]()


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
