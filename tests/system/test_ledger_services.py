"""A ledger and a gateway, behind PgBouncer in transaction mode and on a Redis cluster."""

from decimal import Decimal

import pytest

from quorumex.chaos.harness import servers
from quorumex.client import AddInstrument, NewOrder, Side
from quorumex.ops.config.file import Tunables
from quorumex.posttrade.settings import PostTrade
from support.clusters import client_of, running_cluster
from support.processes import run
from support.redis_cluster import ask, redis_cluster

LACKING = servers.missing("pgbouncer")
pytestmark = [pytest.mark.outside, pytest.mark.skipif(bool(LACKING), reason=f"it needs {LACKING}")]

ACCOUNTS = [f"trader-{number:02}" for number in range(20)]


def test_trades_are_stored_and_ranked_and_leave_nothing_in_the_pooled_sessions(tmp_path):
    import psycopg

    with (
        servers.PostgresServer() as postgres,
        servers.PgBouncer(postgres, 2) as pooler,
        redis_cluster("any") as nodes,
    ):
        direct = postgres.new_database("ledger")
        settings = PostTrade(str(tmp_path / "posttrade"), (f"{pooler.url}/ledger",), nodes[1].url)
        with (
            running_cluster(tmp_path, Tunables(posttrade=settings), ledger=True) as cluster,
            client_of(cluster) as client,
        ):
            client.execute(AddInstrument("X"))
            for price in range(10, 18):  # More often than psycopg takes to prepare a statement.
                client.send(NewOrder("house", "X", Side.SELL, 1000, Decimal(price)))
                for qty, account in enumerate(ACCOUNTS, 1):
                    client.send(NewOrder(account, "X", Side.BUY, qty, Decimal(price)))
                client.execute(NewOrder("sweeper", "X", Side.BUY, 790, Decimal(price)))
                assert client.positions(ACCOUNTS[-1])[0].qty == 20 * (price - 9)
            ranked = [(each.account, each.profit) for each in client.leaderboard()]
            gains = [(account, 28 * qty) for qty, account in enumerate(ACCOUNTS, 1)]
            assert ranked == [("sweeper", 28 * 790), *gains[::-1], ("house", -28 * 1000)]
            assert client.rank("house").rank == 22
            assert "336 fills" in run("reconcile", "--dir", cluster.root).stdout
            head = f"quorumex:{{{cluster.file.config.cluster}}}:head"
            assert [key for node in nodes for key in ask(node, "KEYS", "*:head")] == [head]
            with psycopg.connect(direct) as db:
                temporary = "SELECT relname FROM pg_class WHERE relpersistence = 't'"
                assert db.execute(temporary).fetchall() == []
