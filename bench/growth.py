"""What each of the venue's operations costs for each item, at one size and at ten times it.

python bench/growth.py                     # 25,000 and 250,000 levels or orders
python bench/growth.py --size 100000 -k cancel
python bench/growth.py --against FOLDER    # plain flow, beside the build that is installed there

Costs are CPU time in one process, the least of a few rounds. "Longest" is the longest time between
two yield points at the larger size, setting up included. It fails if a ratio is above 1.5.
"""

import argparse
import gc
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from itertools import islice

from harness import ACCOUNTS, SYMBOLS, Step, logged

from quorumex.chaos.load.traders import Traders
from quorumex.engine.order import BUY, FOK, GTD, SELL
from quorumex.engine.price import ONE
from quorumex.gateway.codec.to_venue import encode_batch
from quorumex.venue.schema import commands as c
from quorumex.venue.schema import reads
from quorumex.venue.service import Venue

MAX_RATIO = 1.5
CALLS = 2000  # Of an operation that is measured by the call.
MAX_SYMBOLS = 10_000
TOP = 10_000_000 * ONE


class Market(Step):
    """A venue with the symbol X, which times its calls and the gaps between their yield points."""

    def __init__(self) -> None:
        super().__init__()
        self.venue = Venue()
        self.spent_s = self.longest_s = self._since = 0.0
        self.send([c.AddInstrument("X", ONE)])

    def breathe(self) -> None:
        now = time.thread_time()
        self.longest_s, self._since = max(self.longest_s, now - self._since), now

    def timed(self, call: Callable, *arguments: object) -> bytes:
        start = self._since = time.thread_time()
        reply = call(*arguments)
        self.breathe()
        self.spent_s += self._since - start
        return reply

    def send(self, commands: Iterable) -> None:
        commands = iter(commands)
        while batch := list(islice(commands, 1000)):
            reply = self.timed(self.venue.apply, self, c.encode(c.CommandBatch(0, 1, "", batch)))
            rejected = [result for result in c.decode_results(reply) if result.reason]
            assert not rejected, rejected[0]

    def ask(self, question: reads.Question) -> reads.View:
        view = reads.decode_view(self.timed(self.venue.query, c.encode(question), self.breathe))
        assert not isinstance(view, reads.NotFound), view
        return view

    def ready(self) -> None:
        """End the setting up: only what follows counts."""
        gc.collect(1)
        self.spent_s = 0.0


Case = Callable[[Market, int], int]
"""Sets up a market of a size, calls `ready`, does the work, and returns the number of items."""

CASES: dict[str, tuple[Case, str]] = {}


def case(grows: str) -> Callable[[Case], Case]:
    def register(work: Case) -> Case:
        CASES[work.__name__.replace("_", " ")] = work, grows
        return work

    return register


def bids(count: int, first: int = 0, **fields) -> Iterable[c.NewOrder]:
    """Return bids of one account, each at a level below the one before."""
    numbers = range(first, first + count)
    return (c.NewOrder("a", "X", str(n), BUY, 1, TOP - n * ONE, **fields) for n in numbers)


def all_at_once(market: Market, orders: Iterable, *commands) -> None:
    market.send(orders)
    market.ready()
    market.send(commands)
    assert market.venue.readings()["open_orders"] == 0


@case("levels")
def far_insert(market: Market, size: int) -> int:
    market.send(bids(size * 9 // 10))
    market.ready()
    market.send(bids(size // 10, size))
    return size // 10


@case("levels")
def mass_cancel(market: Market, size: int) -> int:
    all_at_once(market, reversed(list(bids(size))), c.MassCancel("a"))
    return size


@case("levels")
def kill_switch(market: Market, size: int) -> int:
    all_at_once(market, bids(size), c.SetAccount("a", enabled=False))
    return size


@case("levels")
def sweep(market: Market, size: int) -> int:
    all_at_once(market, bids(size), c.NewOrder("b", "X", "1", SELL, size, ONE))
    return size


@case("levels")
def closing_auction(market: Market, size: int) -> int:
    market.send([c.SetMarketState("X", c.MARKET_AUCTION)])
    market.send([c.NewOrder("b", "X", "1", SELL, size // 2, ONE)])
    all_at_once(market, bids(size), c.SetMarketState("X", c.MARKET_CLOSED))
    return size


@case("levels")
def unfillable_fok(market: Market, size: int) -> int:
    orders = (c.NewOrder("b", "X", str(n), SELL, size + 1, ONE, tif=FOK) for n in range(CALLS + 1))
    market.send([*bids(size), next(orders)])
    market.ready()
    market.send(orders)
    return CALLS


def read_after_each_change(market: Market, size: int, question: reads.Question) -> int:
    market.ask(question)
    market.ready()
    for n in range(CALLS):
        market.send([c.Cancel("a", "X", str(n * 7919 % size))])
        market.ask(question)
    return CALLS


@case("levels")
def indicative_price(market: Market, size: int) -> int:
    market.send([c.SetMarketState("X", c.MARKET_AUCTION), *bids(size)])
    market.send(c.NewOrder("b", "X", str(n), SELL, 1, TOP - n * ONE) for n in range(0, size, 2))
    return read_after_each_change(market, size, reads.GetBook("X", 10))


@case("levels")
def book_behind_hidden_levels(market: Market, size: int) -> int:
    market.send([*bids(size, hidden=True), *bids(10, size)])
    return read_after_each_change(market, size, reads.GetBook("X", 10))


@case("levels")
def whole_book_in_pages(market: Market, size: int) -> int:
    market.send(bids(size))
    market.ready()
    below = 0
    while page := market.ask(reads.GetLevels("X", below, 0, 5000)).bids:
        below = page[-1][0]
    return size


@case("orders")
def open_orders_in_pages(market: Market, size: int) -> int:
    market.send(bids(size))
    market.ready()
    after = 0
    while page := market.ask(reads.ListOpenOrders("", "a", "", after, 1000)).orders:
        after = page[-1].order_id
    return size


@case("orders")
def exposure(market: Market, size: int) -> int:
    market.send(bids(size))
    return read_after_each_change(market, size, reads.GetAccounts([("", "a")]))


@case("orders")
def expiry(market: Market, size: int) -> int:
    market.send(bids(size, tif=GTD, expire_ns=2))
    market.ready()
    market.time_ns = 2
    market.timed(market.venue.fire_timers, market)
    assert market.venue.readings()["open_orders"] == 0
    return size


@case("orders")
def stop_cascade(market: Market, size: int) -> int:
    given = c.Instructions(stop_price=ONE)
    market.send(
        c.NewOrder("a", "X", str(n), SELL, 1, None, c.STOP, instructions=given) for n in range(size)
    )
    bid = c.NewOrder("b", "X", "1", BUY, size + 1, ONE)
    all_at_once(market, [bid], c.NewOrder("c", "X", "1", SELL, 1, ONE))
    return size


def list_symbols(market: Market, count: int) -> list[str]:
    symbols = ["X", *(f"S{n}" for n in range(1, count))]
    market.send(c.AddInstrument(symbol, ONE) for symbol in symbols)
    return symbols


@case("symbols")
def listing(market: Market, size: int) -> int:
    market.ready()
    return len(list_symbols(market, size))


@case("symbols")
def list_instruments(market: Market, size: int) -> int:
    list_symbols(market, size)
    market.ready()
    return sum(len(market.ask(reads.ListInstruments()).instruments) for _ in range(5))


@case("symbols")
def mass_cancel_by_symbol(market: Market, size: int) -> int:
    symbols = list_symbols(market, size)
    orders = (c.NewOrder("a", each, str(n), BUY, 1, ONE) for n in range(5) for each in symbols)
    all_at_once(market, orders, *(c.MassCancel("a", symbol) for symbol in symbols))
    return size


def measure(work: Case, size: int) -> tuple[float, float]:
    """Return the seconds for each item, and the longest between two yield points."""
    market = Market()
    items = work(market, size)
    market.timed(gc.collect, 1)  # Or only the larger size would pay for what it leaves.
    figures = market.spent_s / items, market.longest_s
    market.send(c.MassCancel(account) for account in "ab")  # Only ended orders are freed.
    return figures


def report_growth(size: int, rounds: int, word: str) -> bool:
    """Print a row for each operation, and return whether every ratio is within the target."""
    print(f"{'operation':28}{'size':>16}{'us each':>9}{'at 10x':>9}{'ratio':>7}{'longest':>10}")
    ratios = []
    for name, (work, grows) in CASES.items():
        if word not in name:
            continue
        small = min(size, MAX_SYMBOLS // 10) if grows == "symbols" else size
        runs = [(*measure(work, small), *measure(work, 10 * small)) for _ in range(rounds)]
        cost, _, later_cost, longest = map(min, zip(*runs, strict=True))
        ratios.append(later_cost / cost)
        figures = (
            f"{cost * 1e6:9.2f}{later_cost * 1e6:9.2f}{ratios[-1]:7.2f}{longest * 1e3:7.1f} ms"
        )
        print(f"{name:28}{small:>8} {grows:7}{figures}", flush=True)
    return max(ratios) <= MAX_RATIO


def serve_plain_flow() -> None:
    """For each line of input, apply some of `quorumex bench`'s load and print a command's cost."""
    traders, venue, step = Traders(1, "b", symbols=SYMBOLS, accounts=ACCOUNTS), Venue(), Step()
    venue.apply(step, encode_batch(0, traders.opening_commands()))
    for _ in sys.stdin:
        batches = [logged(traders.next_commands(1000)) for _ in range(5)]
        start = time.thread_time()
        for batch in batches:
            venue.apply(step, batch)
        print((time.thread_time() - start) / 5000, flush=True)


def report_plain_flow(other_build: str) -> None:
    """Print the cost of plain flow in this build and another, whose processes take turns."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    runs: list[list[float]] = [[], []]
    for _ in range(5):
        workers = [
            subprocess.Popen([sys.executable, __file__, "--serve"], env=os.environ | extra, **pipes)
            for extra in ({}, {"PYTHONPATH": other_build})
        ]
        for _ in range(50):
            for worker, costs in zip(workers, runs, strict=True):
                print(file=worker.stdin, flush=True)
                costs.append(float(worker.stdout.readline()))
        for worker in workers:
            worker.communicate()
    ours, theirs = map(statistics.median, runs)
    print(f"plain flow: {ours * 1e9:.0f} ns a command, against {theirs * 1e9:.0f} ns")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=25_000, help="the smaller number of orders")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("-k", default="", help="run only the operations with this in their names")
    parser.add_argument("--against", metavar="FOLDER", help="from `pip install --target FOLDER`")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.size <= CALLS or not any(options.k in name for name in CASES):
        parser.error(f"--size must be above {CALLS}, and -k in one of: {', '.join(CASES)}")
    gc.set_threshold(20_000, 5, 2**31 - 1)  # As in a node.
    if options.serve:
        serve_plain_flow()
    elif options.against:
        report_plain_flow(options.against)
    elif not report_growth(options.size, options.rounds, options.k):
        sys.exit(f"a ratio is above {MAX_RATIO}")


if __name__ == "__main__":
    main()
