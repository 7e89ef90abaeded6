"""A ledger outlives retention, restores and gaps, under `up` and with nobody's help."""

import re
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from quorumex.client import AddInstrument, NewOrder, Side
from quorumex.cluster.settings import Archive, Storage
from quorumex.ops.config.file import Tunables
from quorumex.posttrade.settings import Fee
from support.clusters import client_of, running_cluster
from support.ledgers import BACK_ENDS, BackEnd
from support.processes import run, wait_for

pytestmark = pytest.mark.slow

SMALL = Storage(1 << 16)
NONE_KEPT = Archive(max_bytes=0, wait_budget_bytes=0)
FIRST_EVENTS = "archive/events-000000000000001-*"


def trade(client, count, price):
    for _ in range(count):
        client.send(NewOrder("bob", "X", Side.SELL, 1, Decimal(price)))
        last = client.send(NewOrder("ann", "X", Side.BUY, 1, Decimal(price)))
    assert last.result().trades


def trade_and_archive(cluster, client):
    trade(client, 400, 10)
    run("snapshot", "--dir", cluster.root)


def answers(client):
    return (
        client.positions("ann"),
        client.leaderboard(),
        client.ticker("X"),
        list(client.executions("bob")),
        list(client.public_trades("X")),
        list(client.candles("X", "1s")),
    )


@pytest.mark.parametrize("kind", BACK_ENDS)
def test_the_ledger_of_a_trimmed_cluster_is_rewound_after_a_restore_or_rebuilt(tmp_path, kind):
    old, new, backup = tmp_path / "old", tmp_path / "new", tmp_path / "backup"
    with BackEnd(kind) as back_end:
        settings = back_end.new_settings(tmp_path / "ledger", kafka=True, fees=(Fee(Decimal(1)),))
        tunables = Tunables(storage=SMALL, archive=NONE_KEPT, posttrade=settings)
        with running_cluster(old, tunables, ledger=True) as cluster, client_of(cluster) as client:
            client.execute(AddInstrument("X"))
            while list(old.glob(f"*/{FIRST_EVENTS}")) or not list(old.glob("*/*/extract-*")):
                trade_and_archive(cluster, client)
            then = answers(client)
            run("backup", backup, "--dir", old)
            client.reset_leaderboard()
            trade(client, 5, 20)
            assert client.ticker("X").last == client.positions("ann")[0].mark == 20

        run("restore", backup, "--dir", new)
        with (
            running_cluster(new, tunables, ledger=True, restart=True) as cluster,
            client_of(cluster) as client,
        ):
            assert answers(client) == then
            trade(client, 7, 30)
            assert client.positions("ann")[0].qty == then[0][0].qty + 7
            assert "sum to zero" in run("reconcile", "--dir", new).stdout
            removed = re.findall(r"(\d+) fills are removed", cluster.ledger.log.read_text())
            assert sum(map(int, removed)) == 10
            if not settings.postgres:
                then = answers(client)
                Path(settings.dir).rename(tmp_path / "lost")
                assert answers(client) == then


def test_up_waits_at_a_gap_until_the_packs_are_copied_back(tmp_path):
    root, backup, said = tmp_path / "cluster", tmp_path / "backup", []
    with running_cluster(root, Tunables(storage=SMALL)) as cluster, client_of(cluster) as client:
        client.execute(AddInstrument("X"))
        rounds = 0
        while list(root.glob("node-*/events/0000000001.seg")):
            trade_and_archive(cluster, client)
            rounds += 1
        run("backup", backup, "--dir", root)
    for pack in root.glob(f"*/{FIRST_EVENTS}"):  # As the first release's retention did.
        pack.unlink()

    with (
        running_cluster(root, ledger=True, restart=True, report=said.append) as cluster,
        client_of(cluster) as client,
    ):
        wait_for(lambda: any("not restarting" in line for line in said), "`up` to give up")
        assert ["gap at event 1 of shard 0" in line for line in said if "gap" in line] == [True]
        [pack] = backup.glob(f"shard-0*/**/{Path(FIRST_EVENTS).name}")
        for archive in root.glob("node-*/archive"):
            shutil.copy(pack, archive)
        assert client.positions("ann")[0].qty == 400 * rounds
        assert "sum to zero" in run("reconcile", "--dir", root).stdout
