"""One shard is recovered, after losing its quorum or to a poison entry, while the other trades."""

import itertools
import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from quorumex.client import (
    AddInstrument,
    NewOrder,
    QuorumexError,
    SetAccount,
    Side,
    TimeInForce,
)
from quorumex.ops.backup.reader import Backup
from quorumex.ops.backup.settings import BackupSettings
from quorumex.ops.config.file import Tunables
from support.clusters import client_of, move_symbol, running_cluster, symbols_on
from support.processes import run, wait_for
from support.runbook import follow_runbook

STEADY, COMING = itertools.islice(symbols_on(0, 2, "A"), 2)
STAYING, GOING = itertools.islice(symbols_on(1, 2, "B"), 2)

# Every node's venue gets a bug, which one order brings out.
BUG = """
import sys
if sys.orig_argv[4:5] == ["node"]:
    from quorumex.venue import service

    class Venue:
        def __init__(self, shard, real=service.Venue):
            self._real = real(shard)

        def __getattr__(self, name):
            return getattr(self._real, name)

        def apply(self, step, request):
            return self._real.apply(step, request) if b"poison" not in request else 1 // 0

    service.Venue = Venue
"""
HOSTS = {  # They are all this machine, and the test starts the nodes.
    "ssh": 'shift; bash -c "$*"',
    "scp": 'cp -r "${2#*:}" "${3#*:}"',
    "chown": "true",
    "systemctl": 'echo "$*" >> systemctl.log',
}


def buy(symbol, id, account="ann"):
    return NewOrder(account, symbol, Side.BUY, 1, 10, id=id, tif=TimeInForce.GTC)


def open_ids(client, symbol):
    return [order.id for order in client.open_orders("ann", symbol)]


@contextmanager
def trading_on_shard_0(cluster):
    """Trade throughout the block, and check that no call failed and that no order was lost."""
    stop = Event()

    def trade(client):
        for number in itertools.count():
            assert not client.execute(buy(STEADY, str(number), "steady")).rejected
            if stop.wait(0.1):
                return number + 1

    with client_of(cluster) as client, ThreadPoolExecutor(1) as thread:
        count = thread.submit(trade, client)
        try:
            yield
        finally:
            stop.set()
        assert count.result() == len(list(client.open_orders("steady", STEADY))) > 1


def follow(heading, cluster, folder, **variables):
    """Follow a section of the runbook for shard 1, whose nodes are down, and start them."""
    (folder / "state").mkdir(parents=True)
    variables |= {"config": cluster.file.path, "site": cluster.file.path, "state": folder / "state"}
    variables |= {"shard": 1, "nodes": "a:4 b:5 c:6", "as_quorumex": "quorumex"}
    variables["survivor"] = f"a:{cluster.root}/node-4"
    said = follow_runbook(heading, folder, env=variables, stand_ins=HOSTS)
    if heading == "Poison entry":
        said += follow_runbook(
            "Multi-host recovery", folder, block=1, env=variables, stand_ins=HOSTS
        )
    calls = (folder / "systemctl.log").read_text().splitlines()
    assert calls == [f"{verb} quorumex-node@{n}" for verb in ("stop", "start") for n in (4, 5, 6)]
    for node in (4, 5, 6):
        cluster.start(cluster.nodes[node])
    return said


@pytest.mark.slow
def test_a_shard_is_recovered_from_a_survivor_a_poison_entry_and_a_backup(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(BUG)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{os.environ.get('PYTHONPATH', '')}")
    root, backup = tmp_path / "cluster", tmp_path / "backup"
    tunables = Tunables(backup=BackupSettings(str(backup), interval_ms=500))
    with (
        running_cluster(root, tunables, shards=2, ledger=True) as cluster,
        client_of(cluster) as client,
    ):
        for symbol in (STEADY, COMING, STAYING, GOING):
            client.execute(AddInstrument(symbol))
            client.execute(buy(symbol, "old"))
        shard_1 = [cluster.nodes[node] for node in (4, 5, 6)]
        in_place = "--shard", 1, "--dir", root, "--accept-data-loss"
        with trading_on_shard_0(cluster):
            assert "is not lost" in run("recover", root / "node-4", *in_place, status=1).stderr

            # Node 4 misses an order, a trade, two moves and a kill switch. It alone survives.
            wait_for(lambda: len({s.commit_index for s in cluster.statuses(1).values()}) == 1)
            cluster.kill(shard_1[0])
            client.execute(buy(STAYING, "lost"))
            client.execute(NewOrder("bob", STAYING, Side.SELL, 1, 10, id="lost"))
            client.execute(buy(GOING, "kept"))
            move_symbol(cluster, client, GOING, 0)
            move_symbol(cluster, client, COMING, 1)
            client.execute(SetAccount("cat", enabled=False))
            assert client.positions("bob")
            cluster.kill(*shard_1)
            for node in (5, 6):
                shutil.rmtree(root / f"node-{node}")
            said = follow("Multi-host recovery", cluster, tmp_path / "first")
            assert re.search(r"shard 1 gives up anything acknowledged after entry \d+ and 20", said)
            held = [open_ids(client, symbol) for symbol in (STAYING, GOING, COMING)]
            assert held == [["old"], ["old", "kept"], ["old"]]
            assert client.execute(buy(STAYING, "x", "cat")).reason == "account_disabled"
            assert not client.execute(buy(STAYING, "before")).rejected
            assert not client.positions("bob")

            with client_of(cluster, timeout_s=3) as sender, pytest.raises(QuorumexError):
                sender.execute(buy(STAYING, "poison"))
            wait_for(lambda: sum(child.is_running for child in shard_1) < 2, "the crashes")
            crashes = (child.explain_exit() for child in shard_1 if not child.is_running)
            [entry] = {re.search(r"entry (\d+) cannot be applied", each)[1] for each in crashes}
            cluster.kill(*shard_1)
            said = follow("Poison entry", cluster, tmp_path / "second", entry=entry)
            assert '"client_id":"poison"' in said
            assert re.search(f"shard 1 gives up entr(y|ies) {entry}", said)
            assert not client.execute(buy(STAYING, "after")).rejected

            now_ns = time.time_ns()
            wait_for(lambda: Backup(str(backup)).time_range()[1] > now_ns, "the backup to follow")
            cluster.kill(*shard_1)
            for node in (4, 5, 6):
                shutil.rmtree(root / f"node-{node}")
            assert "where the backup ends" in run("recover", backup, *in_place).stdout
            for child in shard_1:
                cluster.start(child)
            assert open_ids(client, STAYING) == ["old", "before", "after"]
        run("reconcile", "--dir", root)
    assert "before a recovery: the backup is intact" in run("verify", backup).stdout
