"""The ledger on Postgres, and ranks in Redis: python bench/ledger.py

Both servers are throwaway ones with their default settings, so Postgres syncs each commit.
"""

import socket
import time
from contextlib import closing, suppress
from random import Random
from statistics import quantiles

from harness import resident_mib, throwaway_cluster

from quorumex.chaos.harness.servers import PostgresServer, RedisServer
from quorumex.client import Client
from quorumex.client.router import Router
from quorumex.cluster.settings import Address
from quorumex.ops.config.file import Tunables
from quorumex.ops.local.child import Child
from quorumex.posttrade.settings import PostTrade
from quorumex.v1.commands_pb2 import Command

TRADES = 500_000
SYMBOLS = [f"S{number}" for number in range(50)]


def make_trades(gateways, pick_accounts):
    """Make `TRADES` trades, between the pairs of accounts that `pick_accounts` chooses."""
    random = Random(1)
    with closing(Router(gateways, with_events=False)) as router:
        router.submit([Command(add_instrument={"symbol": name}) for name in SYMBOLS])
        for first in range(0, TRADES, 500):
            commands = []
            for number in range(first, first + 500):
                order = {"symbol": random.choice(SYMBOLS), "price": str(random.randint(90, 110))}
                order["qty"] = random.randint(1, 100)
                for side, account in enumerate(pick_accounts(number, random), 1):
                    own = {"account": f"a{account}", "client_order_id": f"{number}-{side}"}
                    commands.append(Command(submit_order=order | own | {"side": side}))
            router.wait_for_room()
            answer = router.submit(commands)
        answer.result()


def wait_for_port(address):
    while True:
        with suppress(OSError), socket.create_connection((address.host, address.port)):
            return
        time.sleep(0.01)


def measure(name, settings, pick_accounts, accounts):
    """Print how fast the ledger catches up, its memory, and the latency of reading a rank.

    The ledger starts once the trades are in the log, and is timed until it has them all.
    """
    with (
        throwaway_cluster(tunables=Tunables(posttrade=settings)) as (cluster, gateways),
        Client(cluster.address, token=cluster.access.token, timeout_s=600) as client,
    ):
        make_trades(gateways, pick_accounts)
        arguments = ["ledger", "--config", str(cluster.file.path)]
        ledger = Child("ledger", arguments, cluster.root / "logs/ledger.log")
        ledger.start()
        try:
            wait_for_port(Address.parse(cluster.file.posttrade.metrics_listen))
            start = time.monotonic()
            client.positions("a0")
            stored_s = time.monotonic() - start
            client.rank("a0")
            ranked_s = time.monotonic() - start
            times_ms, random = [], Random(2)
            for _ in range(2000):
                start = time.perf_counter()
                assert client.rank(f"a{random.randrange(accounts)}", current=False)
                times_ms.append((time.perf_counter() - start) * 1000)
            cuts = quantiles(times_ms, n=100)
            print(f"{name}, {accounts} accounts: {TRADES / stored_s:.0f} trades/s; ", end="")
            print(f"ranked after {ranked_s:.0f} s; {resident_mib(ledger.pid)} MiB; ", end="")
            print(f"my rank p50 {cuts[49]:.2f} ms, p99 {cuts[98]:.2f} ms", flush=True)
        finally:
            ledger.ask_to_stop()
            ledger.wait()


def main():
    def few(_, random):
        return random.sample(range(1000), 2)

    def everybody(number, _):
        return 2 * number, 2 * number + 1

    measure("SQLite", PostTrade(), few, 1000)
    with PostgresServer() as postgres, RedisServer() as redis:
        for pick, accounts in ((few, 1000), (everybody, 2 * TRADES)):
            settings = PostTrade(postgres=(postgres.new_database(pick.__name__),), redis=redis.url)
            measure("Postgres and Redis", settings, pick, accounts)


if __name__ == "__main__":
    main()
