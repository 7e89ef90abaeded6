"""What the OMS costs in one process: to plain flow, with many stops held, and in repricing pegs.

python bench/oms.py

Each case has a process of its own. They take turns at short runs, so that a machine whose speed
drifts is the same for all, and each figure is the median CPU time of its runs.
"""

import gc
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from harness import Step, logged

from quorumex.chaos.load.traders import Traders
from quorumex.engine.price import ONE
from quorumex.gateway.codec.to_venue import encode_batch
from quorumex.venue.schema import commands as c
from quorumex.venue.service import Venue

ROUNDS = 5
RUNS = 70  # In each round.
BATCHES = 10  # In each run.
STOPS = 100_000
PEGS = 5000
CASES = ("flow", "stops", "pegs")


def apply(venue: Venue, commands: list) -> int:
    """Apply commands that must all be accepted, and return the number of events."""
    results = c.decode_results(venue.apply(Step(), c.encode(c.CommandBatch(0, 1, "", commands))))
    assert not any(result.reason for result in results), results
    return sum(result.event_count for result in results)


def stop(number: int) -> "c.NewOrder":
    """Return a stop that is too far from the market to fire.

    By `number`, a third each watch the last price, the bid and the ask. Half are fixed, and half
    trail.
    """
    side, away, trigger = 1 + number % 2, (50 + number % 40) * ONE, 1 + number % 3
    if number % 4 < 2:
        kind, given = c.STOP, {"stop_price": 100 * ONE + (away if side == 1 else -away)}
    else:
        kind, given = c.TRAILING_STOP, {"trail": away}
    instructions = c.Instructions(trigger=trigger, **given)
    return c.NewOrder("s", "B1", str(number), side, 100, None, kind, instructions=instructions)


def flow(stops: int) -> Iterator[float]:
    """Yield each run's CPU seconds per command, for `quorumex bench`'s load on one symbol."""
    traders, venue, step = Traders(1, "b", symbols=1, accounts=1000), Venue(), Step()
    venue.apply(step, encode_batch(0, traders.opening_commands()))
    if stops:
        assert apply(venue, [stop(number) for number in range(stops)]) == stops
    for _ in range(RUNS):
        batches = [logged(traders.next_commands(1000)) for _ in range(BATCHES)]
        start = time.process_time()
        for batch in batches:
            venue.apply(step, batch)
        yield (time.process_time() - start) / BATCHES / 1000
    if stops:
        assert apply(venue, [c.MassCancel("s")]) == stops  # None has fired.


def reprice() -> Iterator[float]:
    """Yield each run's CPU seconds for one quote that moves every peg."""
    venue = Venue()
    apply(venue, [c.AddInstrument("X", ONE), c.SetQuote("X", 1000 * ONE, 1010 * ONE)])
    for number in range(PEGS):
        given = c.Instructions(peg=1, offset=-(number % 500) * ONE, reference=c.EXTERNAL)
        side = 1 + number % 2
        apply(venue, [c.NewOrder("p", "X", str(number), side, 1, None, c.PEG, instructions=given)])
    for move in range(1, RUNS + 1):
        start = time.process_time()
        events = apply(venue, [c.SetQuote("X", (1000 + move) * ONE, (1010 + move) * ONE)])
        yield time.process_time() - start
        assert events == 1 + PEGS


def one_round(times: list[list[float]]) -> None:
    """Start a process for each case, run them in turn, and append their figures to `times`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([sys.executable, __file__, case], **pipes) for case in CASES]
    for _ in range(RUNS):
        for worker, runs in zip(workers, times, strict=True):
            print(file=worker.stdin, flush=True)
            runs.append(float(worker.stdout.readline()))
    for worker in workers:
        worker.communicate("\n")
        assert worker.returncode == 0


def main() -> None:
    times: list[list[float]] = [[] for _ in CASES]
    for _ in range(ROUNDS):
        one_round(times)
    plain, with_stops, pegs = map(statistics.median, times)
    print(f"plain flow: {plain * 1e9:.0f} ns a command")
    print(f"with {STOPS} stops held: {with_stops * 1e9:.0f} ns, {with_stops / plain - 1:.1%} more")
    print(f"repricing {PEGS} pegs: {pegs * 1000:.1f} ms")


def work(case: str) -> None:
    """Be one case's worker process: do a run for each line of input, and print its figure."""
    gc.set_threshold(20_000, 5, 2**31 - 1)  # As in a node.
    runs = reprice() if case == "pegs" else flow(STOPS if case == "stops" else 0)
    for _ in sys.stdin:
        print(next(runs, None), flush=True)


if __name__ == "__main__":
    work(sys.argv[1]) if sys.argv[1:] else main()
