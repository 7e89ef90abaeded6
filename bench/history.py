"""The ledger's history with ten million trades: python bench/history.py [sqlite|postgres] [TRADES]

The events are made up in this process, and go through the ledger's own decoder and batches. The
pages are then read from a real gateway. Ten million trades take about 5 GB of disk.
"""

import gc
import sys
import tempfile
import time
from collections import Counter, deque
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from random import Random
from statistics import median

from harness import throwaway_cluster

from quorumex.chaos.harness.servers import PostgresServer
from quorumex.client.gateways import Gateway
from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.ops.config.file import Tunables
from quorumex.posttrade.batch import batch_of
from quorumex.posttrade.history import decode_for_ledger
from quorumex.posttrade.ledger import Ledger
from quorumex.posttrade.merge import take
from quorumex.posttrade.settings import PostTrade
from quorumex.v1 import posttrade_pb2 as api
from quorumex.venue.schema.commands import encode
from quorumex.venue.schema.events import Accepted, Fill, Trade

START_S = 1_900_000_000
TRADES_PER_SECOND = 1000  # Of log time.
TRADES_PER_CHUNK = 250
CHUNKS_PER_BATCH = 333  # As in a ledger that is behind: 250,000 events.
TURNS = 7
CALLS = 40


def make_payloads():
    """Return a batch's payloads: pairs of orders that trade, of 1,000 accounts in 50 symbols."""
    random, payloads, order_id = Random(1), [], 0
    for _ in range(CHUNKS_PER_BATCH):
        events = []
        for _ in range(TRADES_PER_CHUNK):
            symbol, fills = f"S{random.randrange(50)}", []
            qty, price = random.randint(1, 100), random.randint(90, 110) * 10**9
            for side, number in enumerate(random.sample(range(1000), 2), 1):
                order_id += 1
                fills.append(Fill("default", f"a{number}", f"{order_id}-{side}", order_id, 0))
                names = "default", f"a{number}", symbol, fills[-1].client_id, order_id
                events.append(Accepted(*names, side, qty, price, 1, False, 1, None))
            events.append(Trade(symbol, price, qty, 2, *fills))
        payloads.append(encode((events, ())))
    return payloads


def store_batch(ledger, payloads):
    """Store the payloads as the next events, and return the trades a second."""
    cut, chunks, count = ledger.checkpoint.cut.copy(), deque(), 3 * TRADES_PER_CHUNK
    for number, payload in enumerate(payloads):
        first = cut.next_event(0) + number * count
        time_ns = START_S * 10**9 + first * 10**9 // (3 * TRADES_PER_SECOND)
        chunks.append(EventChunk(1, first, count, first, time_ns, first, payload))
    start = time.perf_counter()
    ledger.apply(batch_of(take(cut, 0, 1, chunks, decode_for_ledger), cut))
    return len(payloads) * TRADES_PER_CHUNK / (time.perf_counter() - start)


def fill(settings, other_settings, trades):
    """Store this many trades, and then print the rate in turns with a ledger that is new."""
    payloads = make_payloads()
    with closing(Ledger(settings, "history")) as full:
        for _ in range(0, trades, CHUNKS_PER_BATCH * TRADES_PER_CHUNK):
            store_batch(full, payloads)
        with closing(Ledger(other_settings, "history")) as new:
            turns = [[store_batch(each, payloads) for each in (full, new)] for _ in range(TURNS)]
    rates = map(median, zip(*turns, strict=True))
    print("trades a second: {:.0f} when full, {:.0f} when new".format(*rates), flush=True)


def requests(random, trades):
    """Return a request of each kind for 1,000 entries, at a random place in the history."""
    span_s = trades // TRADES_PER_SECOND
    end_s = START_S + random.randrange(span_s // 2, span_s)
    page = {"page_size": 1000, "end_time": {"seconds": end_s}}
    account, symbol = f"a{random.randrange(1000)}", f"S{random.randrange(50)}"
    date = datetime.fromtimestamp(end_s, UTC).date().isoformat()
    return {
        "ListExecutions": api.ListExecutionsRequest(account=account, **page),
        "ListExecutions by symbol": api.ListExecutionsRequest(
            account=account, symbol=symbol, **page
        ),
        "ListFinishedOrders": api.ListFinishedOrdersRequest(account=account, **page),
        "ListPublicTrades": api.ListPublicTradesRequest(symbol=symbol, **page),
        "ListCandles": api.ListCandlesRequest(symbol=symbol, interval="1s", **page),
        "GetTicker": api.GetTickerRequest(symbol=symbol),
        "GetStatement": api.GetStatementRequest(account=account, date=date),
    }


def time_pages(settings, trades):
    """Give the ledger to a new cluster, and print how long its gateway takes over each page."""
    with throwaway_cluster(tunables=Tunables(posttrade=settings)) as (cluster, _):
        with closing(Ledger(settings, "history")) as ledger, ledger.fenced():
            ledger.states[0].cluster = cluster.file.config.cluster
            ledger.partitions[0].put_state(ledger.states[0])
        gateway, random, times_ms = Gateway(cluster.address, cluster.access), Random(2), {}
        sizes = Counter()
        with gateway.channel:
            gateway.ledger.GetTicker(api.GetTickerRequest(symbol="S0"))  # It has to connect.
            for _ in range(CALLS):
                for name, request in requests(random, trades).items():
                    start = time.perf_counter()
                    answer = getattr(gateway.ledger, name.split()[0])(request, timeout=60)
                    times_ms.setdefault(name, []).append((time.perf_counter() - start) * 1000)
                    sizes[name] += answer.ByteSize()
    for name, own in times_ms.items():
        print(f"{name}, {sizes[name] // CALLS} bytes: ", end="")
        print(f"median {median(own):.1f} ms, slowest of {CALLS} {max(own):.1f} ms")


def main(kind="sqlite", trades="10_000_000"):
    gc.set_threshold(100_000, 10, 100)  # As in the ledger's process.
    with ExitStack() as cleanup:
        server = cleanup.enter_context(PostgresServer()) if kind == "postgres" else None
        full, new = (
            PostTrade(
                dir=cleanup.enter_context(tempfile.TemporaryDirectory()),
                postgres=(server.new_database(name),) if server else (),
            )
            for name in ("history", "fresh")
        )
        fill(full, new, int(trades))
        time_pages(full, int(trades))


if __name__ == "__main__":
    main(*sys.argv[1:])
