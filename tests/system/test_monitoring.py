"""Metrics, probes, logs and `status` tell the truth about real processes."""

import asyncio
import json
import re
import signal
from decimal import Decimal
from pathlib import Path

import pytest
from prometheus_client import generate_latest

from quorumex.chaos.harness.backend import LocalProcesses
from quorumex.chaos.harness.cluster import HarnessCluster
from quorumex.chaos.harness.fault_flags import SLOW_DISK
from quorumex.client import AddInstrument, Cancel, Client, NewOrder, OrderType, Side
from quorumex.cluster.telemetry.probes import Probes
from quorumex.ops.backup.continuous import BackupMetrics
from quorumex.ops.config.file import Tunables
from quorumex.ops.process import probes
from support.clusters import client_of, leader_of, running_cluster
from support.planting import environment_with
from support.processes import background, json_lines, run, wait_for
from support.web import fetch, metric

DOCS = Path(__file__).parents[2] / "docs"


def at(cluster, node):
    """Return the address of a node's metrics and probes."""
    return cluster.file.node(node).metrics_listen


def shard_status(cluster):
    return json.loads(run("status", "--dir", cluster.root, "--json").stdout)["shards"][0]


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("shared"), ledger=True) as cluster:
        yield cluster


def test_the_manual_lists_every_metric_and_no_other(shared_cluster):
    file = shared_cluster.file
    addresses = at(shared_cluster, 1), file.gateway.metrics_listen, file.posttrade.metrics_listen
    wait_for(lambda: fetch(addresses[2], "/readyz")[0] == 200, "the ledger")
    text = "".join(fetch(address, "/metrics")[1] for address in addresses)
    backups = generate_latest(BackupMetrics().registry).decode()
    text += re.sub(r".*_created.*", "", backups)  # As a process serves them.
    served = set(re.findall(r"^# TYPE (quorumex_\w+)", text, re.MULTILINE))
    listed = set()
    for section in (DOCS / "monitoring.md").read_text().split("\n### ")[1:]:
        prefix = re.search(r"start with `(\w+)`", section)[1]
        cells = re.findall(r"^\| (`.*?) \|", section.partition("\n## ")[0], re.MULTILINE)
        listed |= {prefix + name for name in re.findall(r"`(\w+)", " ".join(cells))}
    assert served == listed - {"quorumex_certificate_expiry_timestamp_seconds"}  # It needs TLS.


def test_orders_are_counted(shared_cluster):
    gateway, node = shared_cluster.file.gateway.metrics_listen, at(shared_cluster, 1)
    with client_of(shared_cluster) as client, client.follow("ann"):
        client.execute(AddInstrument("X"))
        before = metric(gateway, "quorumex_gateway_commands_total")
        client.execute(
            NewOrder("ann", "X", Side.BUY, 1, type=OrderType.STOP, stop_price=Decimal(9))
        )
        client.execute(Cancel("ann", "X", "?"))
        assert metric(gateway, "quorumex_gateway_commands_total") == before + 2
        assert metric(gateway, "quorumex_gateway_rejections_total", reason="unknown_order") == 1
        wait_for(lambda: metric(node, "quorumex_oms_held_stops", shard="0", node="1") == 1)
        wait_for(lambda: metric(gateway, "quorumex_gateway_subscribers", feed="orders") == 1)


def test_a_failover_and_a_lost_quorum_show_everywhere(cluster):
    wait_for(lambda: shard_status(cluster)["health"] == "healthy")
    assert shard_status(cluster)["nodes"][0]["metrics_url"] == f"http://{at(cluster, 1)}/metrics"
    with background("status", "--dir", cluster.root, "--watch") as watch:
        cluster.kill(old := leader_of(cluster))
        assert any(f"{old.name} went down" in line for line in watch.stdout)
        watch.send_signal(signal.SIGINT)
        assert (watch.wait(), watch.stderr.read().strip()) == (130, "")

    status = shard_status(cluster)
    new = status["leader"]
    assert (status["health"], status["problems"]) == ("degraded", [f"{old.name} is down"])
    assert metric(at(cluster, new), "quorumex_node_leader_changes_total", cause="leader_lost") == 1
    assert 0 < metric(at(cluster, new), "quorumex_node_lease_remaining_seconds") <= 0.27
    wait_for(lambda: metric(at(cluster, new), "quorumex_node_answering_voters") == 2)
    logged = json_lines(cluster.nodes[new].log.read_text())
    assert "leader_lost" in [line["cause"] for line in logged if line.get("event") == "elected"]

    cluster.kill(cluster.nodes[new])
    [last] = (node for node, child in cluster.nodes.items() if child.is_running)
    for address in (at(cluster, last), cluster.file.gateway.metrics_listen):
        wait_for(lambda: "leader" in fetch(address, "/readyz")[1])  # noqa: B023
        assert [fetch(address, path)[0] for path in ("/readyz", "/livez")] == [503, 200]
    assert metric(at(cluster, last), "quorumex_node_has_leader") == 0
    assert shard_status(cluster)["health"] == "down"


@pytest.mark.slow
def test_the_nodes_that_outvote_a_replica_report_it(cluster, tmp_path, monkeypatch):
    cluster.kill(cluster.nodes[3])
    monkeypatch.setenv("PYTHONPATH", environment_with("OTHER_HASHES", tmp_path)["PYTHONPATH"])
    cluster.start(cluster.nodes[3])
    monkeypatch.undo()
    wait_for(lambda: fetch(at(cluster, 3), "/readyz")[0] == 200)
    with client_of(cluster) as client:
        client.execute(AddInstrument("SPLIT"))
    wait_for(lambda: not cluster.nodes[3].is_running)
    wait_for(lambda: metric(at(cluster, 1), "quorumex_node_hash_mismatches") == 1)
    wait_for(lambda: shard_status(cluster)["problems"] == ["node 3 has diverged"])


@pytest.mark.slow
def test_a_node_whose_disk_stalls_is_not_ready(tmp_path):
    with (
        HarnessCluster(tmp_path, LocalProcesses(tmp_path), Tunables()) as harness,
        Client(harness.addresses, token=harness.access.token) as client,
    ):
        harness.fault_flags.set(SLOW_DISK, 2, ms=600_000)
        client.execute(AddInstrument("X"))
        wait_for(lambda: "its disk has stalled" in harness.statuses()[2].vitals.unready)
        harness.fault_flags.set(SLOW_DISK, 2, ms=0)
        wait_for(lambda: not harness.statuses()[2].vitals.unready)


def test_a_stalled_loop_fails_readiness_and_then_liveness(monkeypatch):
    server = probes.ProbeServer("node", Probes(check_ready=lambda: ""))

    def statuses_of_probes():
        return [server.answer(path)[0] for path in ("/readyz", "/livez")]

    async def stall():
        beating = asyncio.create_task(server.keep_beating())
        await asyncio.sleep(0)
        assert statuses_of_probes() == [200, 200]
        monkeypatch.setattr(probes, "UNREADY_STALL_S", 0.01)
        wait_for(lambda: statuses_of_probes() == [503, 200])  # It blocks the loop.
        monkeypatch.setattr(probes, "DEAD_STALL_S", 0.01)
        assert statuses_of_probes() == [503, 503]
        beating.cancel()

    asyncio.run(stall())
