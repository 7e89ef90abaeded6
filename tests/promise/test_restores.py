"""No acknowledged order is lost to a node or a shard that has another history."""

import shutil

import pytest

from promise.orders import ACME, bid, open_ids
from quorumex.client import Cancel, MarketState, SetMarketState, UnavailableError
from support.deployments import Deployment
from support.processes import wait_for

pytestmark = pytest.mark.slow


def test_a_node_restored_from_a_later_backup_is_refused_and_loses_no_order(site, tmp_path):
    site.call("backup", tmp_path / "early")
    with site.client() as client:
        for number in range(20):
            client.execute(bid(f"late-{number}"))
    site.call("backup", tmp_path / "late")
    site.close()

    with Deployment(tmp_path / "new") as new:
        for node, backup in ((1, "early"), (2, "early"), (3, "late")):
            new.run("restore", tmp_path / backup, "--id", node)
        for name in ("node 1", "node 2", "gateway 1"):
            new.start(name)
        client = new.client()
        client.execute(bid("acknowledged"))
        new.start("node 3")
        shard = new.wait_for_status(lambda s: s["nodes"][2]["pid"] and s["leader"], "node 3")
        new.call("backup", tmp_path / "again")
        new.kill(f"node {shard['leader']}")
        new.start(f"node {shard['leader']}")
        assert open_ids(client) == ["acknowledged"]

        assert shard["health"] == "degraded"
        [problem] = (problem for problem in shard["problems"] if "node 3" in problem)
        assert "different origin" in problem
        assert "quorumex replace" in problem
        assert "different origin" in new.log("node 3")
        new.stop("gateway 1", *new.nodes.values())
        assert "different origin" in new.run("verify", status=1).stderr


def test_shards_restored_from_different_backups_do_not_trade(two_shards, tmp_path):
    old = two_shards
    with old.client() as client:
        client.execute(bid("cancelled"))
        old.call("backup", tmp_path / "early")
        client.execute(SetMarketState(ACME, MarketState.CLOSED))
        old.call("move", ACME, "--to", 1)
        client.execute(Cancel("ann", ACME, "cancelled"))
    old.call("backup", tmp_path / "late")
    old.close()

    def refusal():
        try:
            assert open_ids(client) == []
        except UnavailableError as error:
            return "restored from different histories" in str(error)

    with Deployment(tmp_path / "new", shards=2) as new:
        new.run("restore", tmp_path / "early", "--id=1", "--id=2", "--id=3")
        new.run("restore", tmp_path / "late", "--id=4", "--id=5", "--id=6")
        for name in new.nodes.values():
            new.start(name)
        wait_for(lambda: all(shard["leader"] for shard in new.shards()), "both leaders")
        new.start("gateway 1")
        client = new.client(timeout_s=1)
        wait_for(refusal, "the gateway to say why")
        assert "restored from different histories" in new.status()["problems"][0]


def test_a_voter_that_is_wiped_and_founded_again_does_not_rejoin(site):
    site.wait_for_status(lambda s: all(node["agreement"] for node in s["nodes"]), "agreement")
    site.stop("node 3")
    shutil.rmtree(site.root / "node-3")
    site.run("init", "--id", 3, "--new-cluster")
    site.start("node 3")
    wait_for(lambda: site.has_ended("node 3"), "the wiped node to stop")
    assert "quorumex replace 3" in site.log("node 3")


def test_recovering_from_a_survivor_that_missed_a_move_revives_no_order(two_shards, tmp_path):
    old = two_shards
    with old.client() as client:
        client.execute(bid("cancelled"))
        survivors = [old.root / f"node-{old.status()['leader']}"]
        old.stop(f"node {old.status()['leader']}")
        client.execute(SetMarketState(ACME, MarketState.CLOSED))
        old.call("move", ACME, "--to", 1)
        client.execute(SetMarketState(ACME, MarketState.OPEN))
        client.execute(Cancel("ann", ACME, "cancelled"))
        client.execute(bid("later"))
    survivors.append(old.root / f"node-{old.shards()[1]['leader']}")
    old.close()

    with Deployment(tmp_path / "new", shards=2) as new:
        new.run("recover", *survivors, "--accept-data-loss", *(f"--id={n}" for n in new.nodes))
        new.start_all()
        assert open_ids(new.client()) == ["later"]
