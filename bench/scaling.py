"""What a command costs a venue in this process, as the market grows.

The cases take turns at short runs, so that a machine whose speed drifts is the same for all.
"""

import statistics
import time
from collections.abc import Iterator

from harness import ACCOUNTS, RESTING, SYMBOLS, Step, logged

from quorumex.chaos.load.traders import Traders
from quorumex.gateway.codec.to_venue import encode_batch
from quorumex.venue.schema.commands import decode_results
from quorumex.venue.service import Venue

CASES = {
    "the usual market": (RESTING, SYMBOLS, ACCOUNTS),
    "10 times the resting orders": (10 * RESTING, SYMBOLS, ACCOUNTS),
    "10 times the symbols": (RESTING, 10 * SYMBOLS, ACCOUNTS),
    "10 times the accounts": (RESTING, SYMBOLS, 10 * ACCOUNTS),
    "100 times the resting orders": (100 * RESTING, SYMBOLS, ACCOUNTS),
}
RUNS = 40
BATCHES = 50  # In each run.


def costs_s() -> dict[str, float]:
    """Return the median CPU time of a command in each case."""
    flows = {name: _flow(*sizes) for name, sizes in CASES.items()}
    runs = [{name: next(flow) for name, flow in flows.items()} for _ in range(RUNS)]
    return {name: statistics.median(run[name] for run in runs) for name in CASES}


def mix() -> tuple[float, float]:
    """Return the shares of commands that trade and that are rejected, in the usual market."""
    traders, venue, step = _market(RESTING, SYMBOLS, ACCOUNTS)
    replies = (venue.apply(step, logged(traders.next_commands(1000))) for _ in range(500))
    results = [result for reply in replies for result in decode_results(reply)]
    trading = sum(bool(result.filled and result.event_count > 1) for result in results)
    return trading / len(results), sum(bool(result.reason) for result in results) / len(results)


def _market(resting: int, symbols: int, accounts: int) -> tuple[Traders, Venue, Step]:
    traders = Traders(1, "bench", symbols, accounts, "abcdef-", resting)
    venue, step = Venue(), Step()
    venue.apply(step, encode_batch(0, traders.opening_commands()))
    for _ in range(resting // 1000):
        venue.apply(step, logged(traders.next_commands(1000, only_adds=True)))
    return traders, venue, step


def _flow(resting: int, symbols: int, accounts: int) -> Iterator[float]:
    traders, venue, step = _market(resting, symbols, accounts)
    while True:
        batches = [logged(traders.next_commands(1000)) for _ in range(BATCHES)]
        start = time.process_time()
        for batch in batches:
            venue.apply(step, batch)
        yield (time.process_time() - start) / BATCHES / 1000
