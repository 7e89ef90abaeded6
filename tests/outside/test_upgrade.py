"""This release beside the released one: a rolling upgrade, and the released data's protection."""

import shutil
from contextlib import closing
from itertools import count

import pytest

from promise.orders import ACME, bid, offer
from quorumex.chaos.check.ack_audit import AckAudit, Findings
from quorumex.chaos.load.runner import Load
from quorumex.chaos.load.traders import Traders
from quorumex.client import AddInstrument, UnavailableError
from quorumex.client.gateways import Gateway, Gateways
from quorumex.ops.config.file import ConfigFile
from quorumex.ops.local.launcher import is_serving
from support.deployments import Deployment, check_out_release
from support.processes import wait_for

pytestmark = pytest.mark.outside

NODES = ("node 1", "node 2", "node 3")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return check_out_release(tmp_path_factory.mktemp("released"))


@pytest.fixture
def site(tmp_path, released):
    """A deployment that the released commit has formed, with its nodes running that."""
    with Deployment(tmp_path / "site", released) as site:
        for node in (1, 2, 3):
            site.run("init", "--id", node, "--new-cluster", env=released)
        for name in NODES:
            site.start(name, released)
        assert site.wait_until_healthy()["newest_rules"] == 1
        yield site


def access_to(site):
    return ConfigFile(site.config).operator(site.gateways)


def wait_for_gateway(site, number):
    gateway = Gateway(site.gateways[number - 1], access_to(site))
    with gateway.channel:
        wait_for(lambda: is_serving(gateway), f"gateway {number}")


def assert_ledger_answers(site, bought):
    """Trade once more, and read the result through each gateway."""
    for gateway in site.gateways:
        with site.client(gateway) as client:
            client.execute(offer(1))
            client.execute(bid(str(qty := next(bought))))
            assert client.positions("ann")[0].qty == len(list(client.executions("ann"))) == qty
            assert client.rank("ann").account == "ann"


def wait_until_held_only_by(site, cause):
    def is_held(shard):
        assert shard["rules"] in (None, 1)
        return shard["rules_held_by"] and all(cause in hold for hold in shard["rules_held_by"])

    site.wait_for_status(is_held, f"a hold by {cause!r} alone")


@pytest.mark.timeout(600)
def test_a_released_cluster_is_upgraded_under_load_with_no_failed_call(site, released, tmp_path):
    hold, audit = site.root / "cluster.hold", AckAudit()
    for name in ("gateway 1", "gateway 2", "ledger"):
        site.start(name, released)
    wait_for_gateway(site, 1)
    wait_for_gateway(site, 2)

    def keep_trading():
        target = load.acknowledged + 200
        wait_for(lambda: load.check() or load.acknowledged >= target, "acknowledgements")

    def restart(name, env=None):
        site.start(name, env)
        if name.startswith("gateway"):
            wait_for_gateway(site, int(name[-1]))
        site.wait_until_healthy()
        keep_trading()

    with closing(Gateways(access_to(site), timeout_s=90)) as gateways:
        traders = Traders(7, "t", symbols=3, accounts=20)
        with Load(
            gateways, traders, batch=50, in_flight=8, rate=200, observer=audit.observe
        ) as load:
            keep_trading()
            for name in ("node 1", "gateway 1", "node 2", "node 3", "gateway 2"):
                restart(name)
            wait_until_held_only_by(site, "consumer on 127.0.0.1 has only version 1")

            hold.touch()
            restart("ledger")
            wait_until_held_only_by(site, "hold file")
            site.call("snapshot")
            rolled_back = site.wait_until_healthy()["leader"]
            restart(f"node {rolled_back}", released)
            site.call("transfer", "--to", rolled_back)
            keep_trading()
            assert f"node {rolled_back} has only version 1" in site.run("status").stdout
            restart(f"node {rolled_back}")
            assert site.status()["rules"] == 1

            hold.unlink()
            site.wait_for_status(lambda shard: shard["rules"] == 2, "the switch")
            keep_trading()
        logged = gateways.events(audit.first, audit.end - audit.first)
        assert audit.compare(logged) == Findings(0, 0)
    assert "ok: " in site.run("reconcile").stdout

    # The release can still watch and back up, but neither serve nor replicate.
    assert site.status(released)["leader"]
    site.call("backup", tmp_path / "backup", env=released)
    site.start("gateway 2", released)
    wait_for(lambda: "has only version 1; upgrade it" in site.log("gateway 2"), "the refusal")
    site.stop("gateway 1", "gateway 2", "ledger")
    site.start("node 3", released)
    assert site.exit_status("node 3") == 1
    assert "set of rules" in site.log("node 3")
    site.start("node 3")
    site.wait_until_healthy()
    site.stop(*NODES)
    assert "3 replicas are identical" in site.run("verify").stdout


def test_the_ledger_and_the_gateways_are_upgraded_in_any_order_and_rolled_back(site, released):
    bought = count(1)
    site.start("gateway 1", released)
    site.start("ledger", released)
    site.start("gateway 2")
    site.client().execute(AddInstrument(ACME))
    assert_ledger_answers(site, bought)
    for env in (None, released, None):
        site.start("ledger", env)
        site.start("gateway 1", released)  # It looks at the schema only when it connects.
        assert_ledger_answers(site, bought)
        if env is released:
            with pytest.raises(UnavailableError):
                site.client(site.gateways[1], timeout_s=1).portfolio("ann")
            assert "to be upgraded" in site.log("gateway 2")
    with site.client(site.gateways[1]) as client:
        assert len(list(client.finished_orders("ann"))) == 8
        assert sum(candle.volume for candle in client.candles(ACME)) == 8
        assert client.portfolio("ann").positions[0].qty == 8
    assert "ok: " in site.run("reconcile").stdout


@pytest.mark.parametrize("peers", ["released", "upgraded"])
def test_a_wiped_voter_of_a_released_cluster_stays_out(site, released, peers):
    site.wait_for_status(
        lambda shard: all(node["agreement"] for node in shard["nodes"]), "compared hashes"
    )
    site.stop("node 3")
    shutil.rmtree(site.root / "node-3")
    site.run("init", "--id", 3, "--new-cluster")
    for name in NODES[:2] if peers == "upgraded" else ():
        site.start(name)
    site.start("node 3")
    wait_for(lambda: "quorumex replace 3" in site.log("node 3"), "the refusal")
    assert site.status()["health"] != "healthy"


def test_a_released_node_has_no_peer_whose_promise_differs(site):
    site.config.write_text(site.config.read_text() + "[timing]\npromise_ms = 200\n")
    site.start("node 3")
    for name, refusal in (("node 1", "200 here, not 300"), ("node 3", "300 here, not 200")):
        wait_for(lambda: f"refused us: timing.promise_ms is {refusal}" in site.log(name))  # noqa: B023
    assert "not voting for 3000 ms" in site.log("node 3")


def test_nodes_that_the_release_restored_from_different_backups_refuse_each_other(
    site, released, tmp_path
):
    site.start("gateway 1", released)
    wait_for_gateway(site, 1)
    for backup in ("early", "late"):
        site.call("backup", tmp_path / backup, env=released)
    site.stop("gateway 1", *NODES)
    site.config.write_text(site.config.read_text().replace('"site"', '"restored"'))
    for node, backup in ((1, "early"), (2, "early"), (3, "late")):
        shutil.rmtree(site.root / f"node-{node}")
        site.run("restore", tmp_path / backup, "--id", node, env=released)
    assert "different origin" in site.run("verify", status=1).stderr

    site.start("node 1")
    site.start("node 2")
    site.start("node 3", released)
    wait_for(lambda: "node 3 has a different origin" in site.log("node 3"), "the refusal")
    shard = site.wait_for_status(lambda shard: shard["leader"], "a leader")
    assert shard["health"] == "degraded"
    assert shard["nodes"][2]["term"] < shard["nodes"][shard["leader"] - 1]["term"]
