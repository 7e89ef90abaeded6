"""Nodes that hold another history, or have lost their own, never take part in a shard."""

import shutil
from decimal import Decimal

import pytest

from quorumex.client import AddInstrument, Client, NewOrder, Side, UnavailableError
from support.clusters import client_of, running_cluster, wait_until_replicas_agree
from support.deployments import Deployment
from support.processes import run, wait_for


def order(order_id):
    return NewOrder("ann", "X", Side.BUY, 1, Decimal(1), id=order_id)


def wipe_and_init(cluster, node):
    shutil.rmtree(cluster.root / f"node-{node}")
    cluster.file.node_files(node).create(founding=True)


@pytest.mark.slow
def test_a_node_restored_from_a_later_backup_is_refused_and_loses_no_order(tmp_path):
    with running_cluster(tmp_path / "old") as old, client_of(old) as client:
        client.execute(AddInstrument("X"))
        run("backup", tmp_path / "early", "--dir", old.root)
        for number in range(20):
            client.execute(order(f"late-{number}"))
        run("backup", tmp_path / "late", "--dir", old.root)

    with Deployment(tmp_path / "new") as site:
        for node, backup in ((1, "early"), (2, "early"), (3, "late")):
            site.run("restore", tmp_path / backup, "--id", node)
        for name in ("node 1", "node 2", "gateway 1"):
            site.start(name)
        with Client(site.gateways[0], token=site.access.token, timeout_s=90) as client:
            client.execute(order("acknowledged"))
            site.start("node 3")
            shard = site.wait_for_status(lambda s: s["nodes"][2]["pid"] and s["leader"], "node 3")
            assert shard["health"] == "degraded"
            [problem] = (problem for problem in shard["problems"] if "node 3" in problem)
            assert "different origin" in problem
            assert "quorumex replace" in problem

            site.call("backup", tmp_path / "again")
            site.start(f"node {shard['leader']}")
            assert [each.id for each in client.open_orders("ann")] == ["acknowledged"]
        assert "different origin" in site.log("node 3")
        site.stop("gateway 1", "node 1", "node 2", "node 3")
        assert "different origin" in site.run("verify", status=1).stderr


@pytest.mark.parametrize("peers_run", [True, False])
@pytest.mark.slow
def test_a_wiped_voter_that_is_initialised_again_never_votes(cluster, peers_run):
    with client_of(cluster) as client:
        client.execute(AddInstrument("X"))
    wait_until_replicas_agree(cluster)
    wiped, *peers = cluster.nodes.values()
    cluster.kill(wiped, *([] if peers_run else peers))
    wipe_and_init(cluster, 1)
    cluster.start(wiped)
    if not peers_run:
        wait_for(lambda: cluster.statuses()[1], "the wiped node")
        cluster.start(peers[0])

    def has_joined():
        status = cluster.statuses()[1]
        return status and status.applied_index

    wait_for(lambda: not wiped.is_running or has_joined(), "the wiped node to stop")
    assert wiped.must_be_replaced
    assert "initialised again" in wiped.explain_exit()
    cluster.kill(*peers)
    alone = run("node", "--config", cluster.file.path, "--id", 1, status=3)
    assert "quorumex replace 1" in alone.stderr


@pytest.mark.slow
def test_a_gateway_does_not_follow_a_majority_that_was_initialised_again(cluster):
    with client_of(cluster) as client:
        client.execute(AddInstrument("X"))
    cluster.kill(*cluster.nodes.values())
    for node in (1, 2):
        wipe_and_init(cluster, node)
        cluster.start(cluster.nodes[node])
    wait_for(cluster.leader, "the wiped nodes to elect a leader")
    with client_of(cluster, timeout_s=0.5) as client:

        def refusal():
            with pytest.raises(UnavailableError) as caught:
                client.book("X")
            return "does not follow node" in str(caught.value)

        wait_for(refusal, "the gateway to say why")
