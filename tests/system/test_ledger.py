"""From an order to the ledger and back, embedded and through Kafka, Postgres and Redis."""

import asyncio
import csv
import json
import os
import re
import shlex
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path

import pytest

from quorumex.client import AddInstrument, AsyncClient, NewOrder, Side, Standing, UnavailableError
from quorumex.ops.config.file import Tunables
from quorumex.ops.local.layout import free_base_port
from quorumex.posttrade.partition import LedgerPartition, partition_count, partition_of
from quorumex.posttrade.settings import Fee
from quorumex.v1.posttrade_pb2 import Record
from support.clusters import client_of, running_cluster, token_for
from support.ledgers import BACK_ENDS, NEEDS_SERVERS, BackEnd
from support.processes import background, json_lines, run, wait_for
from support.web import fetch, metric

ROOT = Path(__file__).parents[2]


@contextmanager
def with_ledger(back_end, root):
    settings = back_end.new_settings(root / "posttrade", kafka=True, fees=(Fee(Decimal(10)),))
    with running_cluster(root, Tunables(posttrade=settings), ledger=True) as cluster:
        yield cluster


@pytest.fixture(scope="module", params=BACK_ENDS)
def cluster(request, tmp_path_factory):
    with (
        BackEnd(request.param) as back_end,
        with_ledger(back_end, tmp_path_factory.mktemp("c")) as cluster,
    ):
        yield cluster


@pytest.fixture
def tenant(request):
    return request.node.originalname[-30:]


@pytest.fixture
def client(cluster, tenant):
    with client_of(cluster, tenant=tenant) as client:
        client.execute(AddInstrument(tenant))
        yield client


def trade(client, symbol, buyer, seller, qty, price, **fields):
    client.send(NewOrder(seller, symbol, Side.SELL, qty, Decimal(price)))
    return client.send(NewOrder(buyer, symbol, Side.BUY, qty, Decimal(price), **fields))


def command(cluster, tenant, *arguments, **options):
    env = os.environ | {"QUORUMEX_TENANT": tenant}
    return run(*arguments, "--dir", cluster.root, env=env, **options).stdout


def test_positions_and_ranks_are_current_and_kept_to_their_tenant(cluster, client, tenant):
    trade(client, tenant, "ann", "bob", 100, 10)
    trade(client, tenant, "bob", "ann", 40, 12).result()
    [held] = client.positions("ann")
    assert (held.qty, held.average_cost, held.mark) == (60, 10, 12)
    assert (held.realised, held.unrealised, held.fees) == (80, 120, Decimal("1.48"))
    assert client.rank("bob") == Standing(2, "bob", Decimal("-201.48"))
    assert json.loads(command(cluster, tenant, "leaderboard", "--json")) == [
        {"rank": 1, "account": "ann", "profit": "198.52"},
        {"rank": 2, "account": "bob", "profit": "-201.48"},
    ]
    with client_of(cluster, token_for(cluster, "ann", tenant="other")) as other_tenant:
        assert other_tenant.positions("ann") == other_tenant.leaderboard() == []
        assert (other_tenant.rank("ann"), list(other_tenant.executions("ann"))) == (None, [])

    command(cluster, tenant, "leaderboard", "--reset")
    assert client.leaderboard() == []
    trade(client, tenant, "bob", "cy", 10, 20).result()
    assert [(each.account, each.profit) for each in client.leaderboard()] == [
        (name, Decimal("-0.2")) for name in ("bob", "cy")
    ]
    assert client.positions("ann")[0].unrealised == 600


def test_history_is_paged_and_exported_as_text(cluster, client, tenant):
    for _ in range(1000):
        trade(client, tenant, "ann", "bob", 1, 10)
    last = trade(client, tenant, "ann", "bob", 2, 10, id='=1+1,"x"').result().trades[0]

    async def ids():
        async with AsyncClient(cluster.address, token=cluster.access.token, tenant=tenant) as other:
            return [each.trade_id async for each in other.executions("ann")]

    rows = list(csv.DictReader(command(cluster, tenant, "trades", "ann", "--csv").splitlines()))
    assert [row["trade_id"] for row in rows] == asyncio.run(ids())
    assert len({row["trade_id"] for row in rows}) == 1001
    assert (rows[0]["trade_id"], rows[0]["id"], rows[0]["fee"]) == (
        last.trade_id,
        """'=1+1,"x\"""",
        "0.02",
    )


def test_reconcile_finds_a_difference(cluster, client, tenant):
    trade(client, tenant, "ann", "bob", 5, 10).result()
    assert "sum to zero" in command(cluster, tenant, "reconcile")
    settings = cluster.file.posttrade
    for account, change in (("ann", "positions SET realised = '5'"), ("bob", "fills SET qty = 6")):
        number = partition_of(tenant, account, partition_count(settings))
        with closing(LedgerPartition(settings, cluster.file.config.cluster, number)) as part:
            part.db.run(f"UPDATE {change} WHERE tenant = ? AND account = ?", tenant, account)
    assert command(cluster, tenant, "reconcile", status=1).splitlines() == [
        f"ann of {tenant}, in {tenant}: realised is 0.000000005, not 0",
        f"bob of {tenant}, in {tenant}: its trade history differs",
        f"{tenant} sums to 0 held and a profit of 0.000000005",
    ]


def test_trading_goes_on_without_it_and_it_catches_up(cluster, client, tenant):
    client.leaderboard()
    cluster.kill(*(down := [cluster.ledger, *filter(None, [cluster.publisher])]))
    assert trade(client, tenant, "ann", "bob", 5, 10).result().trades
    with (
        client_of(cluster, tenant=tenant, timeout_s=1) as impatient,
        pytest.raises(UnavailableError, match="behind"),
    ):
        impatient.positions("ann")
    assert client.positions("ann", current=False) == []
    for process in down:
        cluster.start(process)
    assert client.positions("ann")[0].qty == 5


def on_servers(test):
    """Mark a test as needing the Postgres and Redis servers and Kafka's client."""
    for mark in NEEDS_SERVERS:
        test = mark(test)
    return test


@on_servers
def test_an_outage_of_postgres_shows_and_passes_and_kafka_has_its_keys(tmp_path):
    from confluent_kafka import Consumer, TopicPartition

    with (
        BackEnd("servers") as servers,
        with_ledger(servers, tmp_path) as cluster,
        client_of(cluster) as client,
    ):
        client.execute(AddInstrument("X"))
        client.leaderboard()
        servers.postgres.kill()
        trade(client, "X", "ann", "bob", 5, 10).result()
        at = cluster.file.posttrade.metrics_listen
        wait_for(lambda: "Postgres at" in fetch(at, "/readyz")[1])
        wait_for(lambda: metric(at, "quorumex_posttrade_lag_events") == 3)
        assert "outage" in [
            line.get("event") for line in json_lines(cluster.ledger.log.read_text())
        ]
        servers.postgres.start()
        assert client.positions("bob")[0].qty == -5
        wait_for(lambda: metric(at, "quorumex_posttrade_lag_events") == 0)

        kafka, kinds = cluster.file.posttrade.kafka, {}
        with closing(
            Consumer({"bootstrap.servers": kafka.brokers, "group.id": "test"})
        ) as consumer:
            partitions = consumer.list_topics(kafka.topic).topics[kafka.topic].partitions
            consumer.assign([TopicPartition(kafka.topic, number, 0) for number in partitions])
            while sum(map(len, kinds.values())) < 7:
                if (message := consumer.poll()).key():
                    kind = Record.FromString(message.value()).event.WhichOneof("kind")
                    kinds.setdefault(message.key().decode(), []).append(kind)
    assert kinds == {
        "symbol/X": ["instrument_added", "market_state_changed"],
        "shard/0": ["operator_acted"],
        "account/default/ann": ["accepted", "trade"],
        "account/default/bob": ["accepted", "trade"],
    }


@pytest.mark.slow
def test_the_competition_recipe(tmp_path):
    """Run each command of docs/competition.md in turn, the long-running ones in the background."""
    script = "".join(
        re.findall(r"```sh\n(.*?)```", (ROOT / "docs/competition.md").read_text(), re.DOTALL)
    )
    port = free_base_port()
    script = script.replace("0.0.0.0:8400", f"127.0.0.1:{port + 90}").replace(
        "0.0.0.0:8499", f"127.0.0.1:{port + 91}"
    )
    script = script.replace("HOST:8400", f"127.0.0.1:{port + 90}").replace(
        "contest", str(tmp_path / "contest")
    )
    script = script.replace("examples/", f"{ROOT}/examples/")

    def asks(env):
        return json.loads(run("book", "ACME", "--json", env=env).stdout)["asks"]

    env, leaderboards = dict(os.environ), []
    with ExitStack() as running:
        for line in script.replace("\\\n", "").splitlines():
            words = shlex.split(line, comments=True)
            if words[0] == "export":
                with (tmp_path / "tokens.csv").open() as tokens:
                    token = next(csv.DictReader(tokens))["token"]
                env |= dict(
                    word.replace("TOKEN_FROM_THE_ORGANISER", token).split("=") for word in words[1:]
                )
            elif words[1] in ("up", "gateway", "dashboard", "traders"):
                more = ["--base-port", port] if words[1] == "up" else []
                process = running.enter_context(background(*words[1:], *more))
                running.callback(process.wait)
                running.callback(process.terminate)
                said = process.stdout if more else process.stderr
                assert any(re.search("ready|listening|trading", line) for line in said)
            else:
                if words[1] == "order":
                    wait_for(partial(asks, env))
                    for price, reason in ((10_000, "outside_band"), (110, "credit_limit")):
                        huge = "order", "buy", 1_000_000, "ACME", price, "--account", "ada"
                        assert reason in run(*huge, env=env).stdout
                printed = run(
                    *words[1 : words.index(">") if ">" in words else None], env=env, cwd=tmp_path
                ).stdout
                if ">" in words:
                    (tmp_path / words[-1]).write_text(printed)
                if words[1] == "leaderboard" and "--reset" not in words:
                    leaderboards.append(re.findall(r"ada|maker|taker", printed))
        assert json.loads(run("positions", "ada", "--json", env=env).stdout)[0]["qty"] == 10
    assert leaderboards == [["ada"], ["ada"], []]
