"""The cluster view under real faults. bench/dashboard.py times how soon it shows a failover."""

import re
import signal
import sqlite3
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from msgspec.structs import replace

from quorumex.chaos.harness.backend import reserved_port
from quorumex.client import NewOrder, Side
from quorumex.client.gateways import Gateways
from quorumex.cluster.settings import Address
from quorumex.ops.admin import members
from quorumex.ops.config.file import ConfigFile
from quorumex.ops.local.child import Child
from support.clusters import leader_of
from support.processes import TIMEOUT_S

pytestmark = pytest.mark.outside


def cross(client, symbol, qty):
    client.execute(NewOrder("bob", symbol, Side.SELL, qty, Decimal(10)))
    client.execute(NewOrder("ann", symbol, Side.BUY, qty, Decimal(10)))


def stall_shown_s(tab):
    amount, unit = re.search(r"stalled for ([\d.]+) (m?s)", tab.text(".why")).groups()
    return float(amount) / (1000 if unit == "ms" else 1)


@contextmanager
def starting_probe(address):
    """Answer at a node's metrics address as its process does while it loads its state."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(503)
            self.end_headers()
            self.wfile.write(b"it is starting\n")

    at = Address.parse(address)
    with HTTPServer((at.host, at.port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield
        finally:
            server.shutdown()


def test_a_killed_leader_is_explained_and_is_not_down_while_it_starts(tab, cluster):
    tab.open()
    tab.see(".summary", "Healthy")
    assert not tab.button("Transfer").count()
    cluster.kill(old := leader_of(cluster))
    tab.see(".why", f"{old.name} went down")
    tab.see(".leader", f"{leader_of(cluster).name} leads")
    tab.see(".why", "Orders stalled for")
    tab.see(".alarms", f"{old.name} is down")

    tab.page.set_viewport_size({"width": 1024, "height": 300})
    tab.page.evaluate("scrollTo(0, document.body.scrollHeight)")
    assert tab.page.evaluate("scrollY") > 100
    assert 0 < tab.page.locator(".alarms li").first.bounding_box()["y"] < 100

    with starting_probe(cluster.file.node(int(old.name.split()[1])).metrics_listen):
        tab.see(".alarms", f"{old.name} is starting")
        assert "Starting" in tab.text(".nodes .pill")
        assert "Down" not in tab.text(".nodes")
    cluster.start(old)
    tab.see(".summary", "Healthy")


def test_an_outage_keeps_its_length_and_cause_through_a_restart_of_the_dashboard(tab, cluster):
    tab.open()
    tab.see(".summary", "Healthy")
    leader = leader_of(cluster)
    cluster.kill(*(followers := [node for node in cluster.nodes.values() if node is not leader]))
    killed_at = time.time()
    cause = f"went down, which left {leader.name} without a quorum"
    tab.see(".why", cause)
    tab.see(".summary", "1 shard down")

    cluster.kill(cluster.dashboard)
    tab.see(".summary", "Not connected")
    tab.see(".alarms", "server does not answer")
    cluster.start(cluster.dashboard)
    restarted_at = time.time()
    tab.see(".alarms", "has taken no orders for")
    tab.see(".why", cause)
    assert stall_shown_s(tab) >= restarted_at - killed_at - 0.5  # The page rounds it.
    [shard] = tab.page.request.get(f"{tab.url}api/cluster").json()["shards"]
    assert shard["outage"]["start_s"] < killed_at + 0.5

    elapsed_s = time.time() - killed_at
    for node in followers:
        cluster.start(node)
    tab.see(".summary", "Healthy")
    assert cause in tab.text(".why")
    assert stall_shown_s(tab) >= elapsed_s - 0.5

    with closing(Gateways(cluster.access, TIMEOUT_S)) as gateways:
        for number in range(6):
            members.mark(gateways, 0, f"note {number}")
    tab.see(".events", "note 5")
    assert cause not in tab.text(".shard .events")
    tab.button("Show all").click()
    tab.see(".shard .events tr", re.compile(rf"\d s.*{cause}"))
    assert "frozen" not in tab.text(".shard .events tr:has-text('without a quorum')")


def test_a_gateway_that_cannot_reach_the_nodes_is_not_healthy(tab, cluster, symbol):
    tab.trade(symbol, "sre", "operator")
    tab.see(".summary", "Healthy")
    cluster.kill(cluster.gateway)
    tab.see(".alarms", f"Gateway {cluster.address} does not answer")
    tab.see(".alarms", "may be out of date")
    tab.order("Buy", 1, "1")
    tab.see(".outcome", f"Not placed: buy 1 {symbol} at 1. No gateway answers")

    with ExitStack() as cleanup:
        nodes = tuple(
            replace(node, address=f"127.0.0.1:{cleanup.enter_context(reserved_port())}")
            for node in cluster.file.config.nodes
        )
        lost = ConfigFile(cluster.root / "lost.toml", replace(cluster.file.config, nodes=nodes))
        lost.write()
        arguments = ["gateway", "--config", str(lost.path)]
        gateway = Child("lost gateway", arguments, cluster.root / "logs" / "lost.log")
        gateway.start()
        cleanup.callback(cluster.kill, gateway)
        tab.see(".alarms", f"Gateway {cluster.address} cannot reach any shard's leader")
        tab.see(".summary", "No gateway")
        tab.see(".alarms", "may be out of date: the gateway cannot reach")
    cluster.start(cluster.gateway)
    tab.see(".summary", "Healthy")
    tab.see_no(".alarms li")
    tab.go("Cluster")
    tab.see("#incidents", f"Gateway {cluster.address}")


def test_a_stalled_or_dead_ledger_does_not_pass_for_current(tab, cluster, client, symbol):
    cross(client, symbol, 7)
    tab.open("ann", view="Ledger")
    tab.see("#positions td", re.compile("^7$"))
    tab.see(".summary", "Healthy")
    cluster.ledger.signal(signal.SIGSTOP)
    cross(client, symbol, 5)
    tab.see(".alarms", "These figures are not current: the ledger is")
    tab.see("#positions.stale")
    tab.see(".summary", "Ledger down")
    cluster.ledger.signal(signal.SIGCONT)
    tab.see("#positions:not(.stale) td", re.compile("^12$"))
    tab.see(".summary", "Healthy")

    with closing(sqlite3.connect(Path(cluster.file.posttrade.dir, "ledger.sqlite"))) as database:
        database.execute("BEGIN IMMEDIATE")  # The process lives, but can store nothing.
        cross(client, symbol, 1)
        tab.see(".summary", "Ledger degraded")
    tab.see(".summary", "Healthy")

    cluster.kill(cluster.ledger)
    tab.see(".alarms", "Ledger does not answer")
    cluster.start(cluster.ledger)
    tab.see(".summary", "Healthy")


def test_each_tile_gives_the_reason_that_applies_to_it(tab):
    def three_shards(report):
        healthy = report["shards"][0] | {"health": "healthy", "problems": [], "outage": None}
        healthy["elections"][-1]["explanation"] = "node 2 handed over"
        report["shards"] = [deepcopy(healthy) | {"id": number} for number in range(3)]
        report["shards"][1] |= {"health": "degraded", "problems": ["node 5 has diverged"]}
        outage = {"start_s": report["time_s"] - 30, "is_bound": True, "cause": ""}
        down = {"health": "down", "leader": 0, "problems": ["no leader: 0 of 3 nodes answer"]}
        report["shards"][2] |= down | {"outage": outage}
        report["processes"][0] |= {"state": "up", "problem": ""}

    tab.alter_cluster(three_shards)
    tab.open()
    tab.see(".summary", "1 shard down")
    reasons = tab.page.locator("button.tile > :last-child").all_text_contents()
    assert reasons[0].startswith("Node 2 handed over")
    assert reasons[1:] == ["Node 5 has diverged", "No leader: 0 of 3 nodes answer"]
    tab.see(".alarms", "has not reached shard 2's leader for at least 30 s, but gateway")


def test_an_operator_moves_the_leader_and_takes_a_snapshot(tab, cluster):
    tab.open("sre", "operator")
    tab.see(".summary", "Healthy")
    old = leader_of(cluster)
    tab.confirm("Transfer leadership…", "Transfer", "leads shard 0")
    tab.see(".why", f"{old.name} handed over")
    tab.confirm("Snapshot…", "Take snapshot", "has a snapshot")
