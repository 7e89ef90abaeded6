"""A continuous backup to a real S3 server, from which a destroyed cluster is restored to a time."""

import itertools
import json
import shutil
import signal
import time
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from quorumex.client import (
    AddInstrument,
    NewOrder,
    SetAccount,
    Side,
    TimeInForce,
)
from quorumex.cluster.settings import Archive, Snapshots, Storage
from quorumex.ops.backup.settings import BackupSettings
from quorumex.ops.config.file import Tunables
from quorumex.posttrade.settings import Fee, PostTrade
from support.clusters import client_of, move_symbol, running_cluster, symbols_on
from support.processes import background, run, wait_for
from support.s3 import ACCESS_KEY, BUCKET, SECRET_KEY, S3Server
from support.web import fetch, metric

pytestmark = pytest.mark.outside

X, Y = (next(symbols_on(shard, 2, "X")) for shard in (0, 1))
URL = f"s3://{BUCKET}/market"
TUNABLES = Tunables(
    storage=Storage(1 << 16),
    snapshots=Snapshots(input_bytes=1 << 12),
    archive=Archive(max_bytes=0),
    posttrade=PostTrade(fees=(Fee(Decimal(3)),)),
    backup=BackupSettings(URL, interval_ms=500),
)


@pytest.fixture
def s3(tmp_path, monkeypatch):
    with S3Server(tmp_path / "s3") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def trade(client, count):
    """Make trades in both symbols, and leave orders on both books."""
    for number, symbol in itertools.product(range(count), (X, Y)):
        client.send(NewOrder("ann", symbol, Side.BUY, 3, 10 + number % 7, tif=TimeInForce.GTC))
        last = client.send(NewOrder("bob", symbol, Side.SELL, 2, 10))
        assert not last.result().rejected


def books_and_ledger(client):
    return {
        "books": [(book.bids, book.asks) for book in map(client.book, (X, Y))],
        "orders": list(client.open_orders("ann")),
        "shards": {each.symbol: each.shard for each in client.instruments()},
        "enabled": [client.account(name).enabled for name in ("ann", "cat")],
        "positions": [client.positions(name) for name in ("ann", "bob")],
        "fills": [list(client.executions(name)) for name in ("ann", "bob")],
        "ranks": client.leaderboard(),
    }


def reading(cluster, name):
    return metric(cluster.file.backup.metrics_listen, f"quorumex_backup_{name}")


def test_two_trimmed_shards_are_restored_from_s3_to_a_chosen_second(s3, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    with running_cluster(old, TUNABLES, shards=2) as cluster, client_of(cluster) as client:
        cluster.backup.ask_to_stop()  # It is to find the archives trimmed.
        cluster.backup.wait()
        for symbol in (X, Y):
            client.execute(AddInstrument(symbol))
        while list(old.glob("node-*/archive/events-*01-*")) or not list(old.glob("*/*/extract-*")):
            trade(client, 5)
        cluster.start(cluster.backup)
        wait_for(lambda: fetch(cluster.file.backup.metrics_listen, "/readyz")[0] == 200, "a backup")
        with background("ledger", "--config", cluster.file.path):
            assert "another backup" in run("backup", URL, "--dir", old, status=1).stderr
            move_symbol(cluster, client, X, 1)
            client.execute(SetAccount("cat", enabled=False))
            trade(client, 10)
            then, second = books_and_ledger(client), int(time.time()) + 2
            wait_for(lambda: time.time() > second + 0.5, "the chosen second to pass")

        s3.stop()
        move_symbol(cluster, client, Y, 0)
        client.execute(SetAccount("ann", credit_limit=1_000_000))
        client.execute(SetAccount("cat", enabled=True))
        trade(client, 10)
        wait_for(lambda: reading(cluster, "failures_total"), "the outage to be noticed")
        assert "does not answer" in run("restore", URL, "--dir", new, status=1).stderr
        ended = time.time()
        s3.start()
        wait_for(lambda: reading(cluster, "complete_timestamp_seconds") > ended, "it to catch up")
        cluster.backup.signal(signal.SIGKILL)
        logs = "".join(path.read_text() for path in old.glob("logs/*.log"))
    shutil.rmtree(old)
    assert SECRET_KEY not in logs
    assert ACCESS_KEY not in logs

    manifest = s3.client.get_object(Bucket=BUCKET, Key="market/backup.json")["Body"].read()
    assert datetime.fromisoformat(json.loads(manifest)["time"]).timestamp() > ended - 0.001
    assert run("verify", URL).stdout.count("the backup is intact") == 2
    chosen = datetime.fromtimestamp(second, UTC).isoformat()
    said = run("restore", URL, "--time", chosen, "--dir", new).stdout
    assert all(f"shard {shard} gives up entries" in said for shard in (0, 1))
    with running_cluster(new, shards=2, ledger=True) as cluster, client_of(cluster) as client:
        assert books_and_ledger(client) == then
    assert then["positions"][0][0].fees
