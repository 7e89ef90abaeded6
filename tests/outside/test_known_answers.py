"""Real and published order flow, whose right answers are known."""

import csv
import hashlib
import lzma
import os
import subprocess
from itertools import islice
from pathlib import Path

import pytest

from support.clusters import leader_of, stop_nodes, wait_until_replicas_agree
from support.processes import QUORUMEX, background, json_lines, run

pytestmark = pytest.mark.outside

NASDAQ = "AAPL_2012-06-21_34200000_37800000_message_50.csv.xz"
SOURCE = Path(__file__).parents[2] / "src"


def test_the_nasdaq_hour_through_a_leader_kill(market_data, cluster):
    replay = market_data / NASDAQ, "--format", "lobster"
    with background("send", *replay, "--dir", cluster.root) as send:
        # It cannot run far ahead of what is read here, so the kill comes in mid-flow.
        head = [send.stdout.readline() for _ in range(10_000)]
        leader = leader_of(cluster)
        cluster.kill(leader)
        sent = "".join(head) + send.stdout.read()
        assert send.wait() == 0
        assert "3984 of 4067 executions" in send.stderr.read()
    assert json_lines(sent) == json_lines(run("match", *replay).stdout)

    cluster.start(leader)
    wait_until_replicas_agree(cluster)
    stop_nodes(cluster)
    assert "3 replicas are identical" in run("verify", "--dir", cluster.root).stdout


def write_consensus_workload(market_data, path, count=None):
    """Write the workload, or its first commands, as an order file."""
    ops = {"n": "new", "i": "new", "c": "cancel", "r": "replace"}
    with (
        lzma.open(market_data / "consensus-normal.csv.xz", "rt") as workload,
        path.open("w") as out,
    ):
        out.write("op,account,symbol,id,side,price,qty,tif,stp\ninstrument,,X\n")
        rows = csv.reader(workload)
        next(rows)
        for kind, side, order_id, price, qty in islice(rows, count):
            side_word = {"b": "buy", "s": "sell", "": ""}[side]
            extra = {"n": ",allow", "i": "ioc,allow"}.get(kind, ",")
            out.write(f"{ops[kind]},a,X,{order_id},{side_word},{price},{qty},{extra}\n")
    return path


def test_both_builds_give_the_same_events_for_the_start_of_the_workload(market_data, tmp_path):
    orders, digests = write_consensus_workload(market_data, tmp_path / "orders.csv", 100_000), set()
    for build, path in (("compiled", ""), ("interpreted", str(SOURCE))):
        environment = os.environ | {"PYTHONPATH": path}
        assert f"({build})" in run("--version", env=environment).stdout
        events = run("match", orders, env=environment).stdout
        assert '"event":"trade"' in events
        digests.add(hashlib.sha256(events.encode()).digest())
    assert len(digests) == 1


@pytest.mark.timeout(600)
def test_the_consensus_workload(market_data, tmp_path):
    command = [*QUORUMEX, "match", write_consensus_workload(market_data, tmp_path / "orders.csv")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as match:
        trades = json_lines("".join(line for line in match.stdout if '"event":"trade"' in line))

    digest = hashlib.sha256()
    for trade in trades:
        resting = "sell" if trade["aggressor"] == "buy" else "buy"
        ids = f"{trade[resting]},{trade[trade['aggressor']]}"
        digest.update(f"{trade['price']},{trade['qty']},{ids}\n".encode())
    assert len(trades) == 62_474
    assert digest.hexdigest() == "b55fc92c16e55f8ab991f3be2b2ce41adb90d2f6cc4ed40f390bad984eee24ed"
