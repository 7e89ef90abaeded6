"""Quorumex beside etcd, nanobook and liquibook. docs/benchmarks.md explains each part.

QUORUMEX_TEST_DATA names the folder that has the consensus workload.
"""

import argparse
import inspect
import os
import shutil
import sys
from pathlib import Path
from statistics import median

import engines
import etcd
import plot
import quorumex_trials
import scaling
import targets
from report import ratio, show, spread

from quorumex.ops.process.main import is_compiled

PEAK_S = 20
TRIALS = 20
HIGH_RATE = 50_000
FAILOVER_RATE = 10_000  # etcd can keep this up with a node down.
OUR_RATES = (1000, 10_000, 25_000, 50_000, 75_000, 100_000)
ETCD_RATES = (1000, 10_000, 20_000, 30_000)
PLOT = Path("build/latency.svg")


def curve(seconds: float = 6) -> None:
    """Latency against load"""
    points: dict[str, list[tuple[int, float, float]]] = {"Quorumex": [], "etcd": []}
    for rate in sorted({*OUR_RATES, *ETCD_RATES}):
        trials = {}
        if rate in OUR_RATES:
            trials["Quorumex"] = targets.ours_at(rate, seconds)
        if rate in ETCD_RATES:
            trials["etcd"] = targets.etcd_at(rate, seconds)
        for name, trial in trials.items():
            points[name].append((rate, trial.ms(50), trial.ms(99)))
            show(f"{name} at {rate:,}", f"p50 {trial.ms(50):.1f} ms, p99 {trial.ms(99):.1f} ms")
    plot.draw(points, PLOT)
    show("The plot", str(PLOT))


def engine(rounds: int = targets.ROUNDS) -> None:
    """The consensus workload, in commands a second"""
    folder = Path(os.environ.get("QUORUMEX_TEST_DATA", "."))
    if not (folder / engines.FILE).exists():
        show("Skipped", f"set QUORUMEX_TEST_DATA to a folder that has {engines.FILE}")
        return
    rates = engines.rates(folder, rounds)
    for name, values in rates.items():
        show(name, spread(values))
    fastest = max("nanobook", "liquibook", key=lambda name: median(rates[name]))
    for name in ("our book", "our venue"):
        ratio(f"{name} / {fastest}", rates[name], rates[fastest])


def failover() -> None:
    """SIGKILL of the leader to the next acknowledgement, in ms"""
    orders, puts = [], []
    for _ in range(2):
        orders += quorumex_trials.failovers_s(TRIALS // 2, FAILOVER_RATE)
        puts += etcd.failovers_s(TRIALS // 2, FAILOVER_RATE)
    show("Quorumex", spread([1000 * each for each in orders]))
    show("etcd", spread([1000 * each for each in puts]))
    show("Quorumex / etcd", f"{median(orders) / median(puts):.2f}")


def transfer() -> None:
    """The longest stall in a planned transfer, in ms"""
    for rate in (FAILOVER_RATE, HIGH_RATE):
        show(
            f"At {rate:,}",
            spread([1000 * s for s in quorumex_trials.transfer_stalls_s(TRIALS, rate)]),
        )


def growth() -> None:
    """The venue's CPU time for a command"""
    costs = scaling.costs_s()
    for name, cost_s in costs.items():
        show(name, f"{cost_s * 1e6:.2f} us, {cost_s / next(iter(costs.values())):.2f} times")
    trading, rejected = scaling.mix()
    show("Of the commands", f"{trading:.1%} trade, {rejected:.1%} are rejected")


def overload(seconds: float = 600) -> None:
    """Twice the peak rate, in ten periods"""
    most = quorumex_trials.peak_rate(min(PEAK_S, seconds))
    found = quorumex_trials.overload(seconds, 2 * most)
    show("Acknowledged a second", spread(found.rates))
    show("Of the peak", f"{sum(found.rates) / len(found.rates) / most:.0%}")
    show("Largest process, MiB", " ".join(map(str, found.peak_mib)))
    show("Elections", str(found.elections))


# Each part's docstring is printed as the heading of its figures.
PARTS = (*targets.PARTS, curve, engine, failover, transfer, growth, overload)


def main() -> None:
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(parts)}; targets is the first ten")
    parser.add_argument("--seconds", type=float, help="the length of each timed trial")
    parser.add_argument("--rounds", type=int, help="how many trials each system has")
    given = vars(parser.parse_intermixed_args())
    groups = {name: [part] for name, part in parts.items()} | {"targets": targets.PARTS}
    names = given.pop("parts") or list(parts)
    options = {name: value for name, value in given.items() if value is not None}
    if unknown := set(names) - set(groups):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(groups)}")
    if not all(value > 0 for value in options.values()):
        parser.error("--seconds and --rounds must be above 0")
    if shutil.which("etcd") is None:
        sys.exit("etcd is not on the PATH; on Debian, install etcd-server")
    if not is_compiled():
        print("This Quorumex is interpreted, and so slower than the one that `make bench` builds.")
    print("The parts with a target, and the curve, use the default config and a trader's token")
    print("whose tier is `unlimited`, which lifts the rate limit. Results come with their events.")
    for part in (part for name in names for part in groups[name]):
        print(f"\n{part.__name__}: {part.__doc__}", flush=True)
        part(**{n: v for n, v in options.items() if n in inspect.signature(part).parameters})


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
