"""Replacing, restarting, backing up and recovering a real cluster, mostly under load."""

import json
import os
import shutil
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from quorumex.client import AddInstrument, NewOrder, Side
from quorumex.client.gateways import Gateways
from quorumex.cluster.settings import Archive, Bootstrap, Snapshots, Storage
from quorumex.ops.config.file import Tunables
from quorumex.v1.admin_pb2 import FollowEventsRequest
from quorumex.v1.events_pb2 import Cursor
from support.clusters import (
    client_of,
    leader_of,
    running_cluster,
    stop_nodes,
    token_for,
    wait_until_replicas_agree,
)
from support.load import audited_load
from support.processes import background, json_lines, run, wait_for
from support.raw import batch, buy, connect, failure

SMALL = {"storage": Storage(segment_bytes=1 << 18), "snapshots": Snapshots(input_bytes=1 << 19)}
GOLDEN = Path(__file__).parent / "golden"


@pytest.fixture
def cluster(tmp_path):
    with running_cluster(tmp_path / "cluster", Tunables(**SMALL)) as cluster:
        yield cluster


def place(cluster, *order_ids):
    with client_of(cluster) as client:
        client.execute(AddInstrument("X"))
        for order_id in order_ids:
            client.execute(NewOrder("ann", "X", Side.BUY, 1, Decimal(1), id=order_id))


def open_ids(cluster):
    with client_of(cluster) as client:
        return [order.id for order in client.open_orders("ann")]


def dump(root, *arguments):
    return json_lines(run("journal", "dump", *arguments, "--dir", root).stdout)


def members(cluster):
    rows = json.loads(run("member", "list", "--dir", cluster.root, "--json").stdout)
    return {row["id"]: row["member"] for row in rows}


@pytest.mark.slow
def test_a_follower_with_a_lost_disk_is_replaced_and_then_the_leader_dies(cluster):
    with audited_load(cluster) as keep_trading:
        lost = wait_for(cluster.leader) % 3 + 1
        data = cluster.root / f"node-{lost}"
        wait_for(lambda: not (data / "inputs" / "0000000001.seg").exists(), "the archive")
        cluster.kill(cluster.nodes[lost])
        shutil.rmtree(data)
        cluster.start(cluster.nodes[lost])
        wait_for(lambda: f"quorumex replace {lost}" in cluster.nodes[lost].log.read_text())

        assert "node 4 has replaced" in run("replace", lost, "--dir", cluster.root).stdout
        assert members(cluster) == dict.fromkeys({1, 2, 3, 4} - {lost}, "voter")
        assert "copied snapshot" in cluster.nodes[4].log.read_text()
        cluster.kill(leader_of(cluster))
        keep_trading()
    assert dump(cluster.root, "events", "--id", 4, "--to", 1)[0]["sequence"] == 1


@pytest.mark.slow
def test_every_original_node_is_replaced_the_leader_too(cluster):
    place(cluster, "1")
    for node in (1, 2, 3):
        run("transfer", "--dir", cluster.root, "--to", node)
        run("replace", node, "--dir", cluster.root)
    assert members(cluster) == dict.fromkeys((4, 5, 6), "voter")
    assert open_ids(cluster) == ["1"]
    assert "has no node 1" in run("replace", 1, "--dir", cluster.root, status=2).stderr


@pytest.mark.slow
def test_members_by_hand(cluster):
    target = "--dir", cluster.root
    assert "never used twice" in run("member", "add", 3, "127.0.0.1:1", *target, status=2).stderr
    assert "needs 3 voters" in run("member", "remove", 3, *target, status=2).stderr
    run("member", "add", 7, cluster.address, *target)  # No node is there, so it stays a learner.
    assert members(cluster)[7] == "learner"
    run("member", "remove", 7, *target)
    assert members(cluster) == dict.fromkeys((1, 2, 3), "voter")


@pytest.mark.slow
def test_a_machine_with_a_new_disk_returns_at_its_own_address(cluster, tmp_path):
    place(cluster, "1")
    cluster.kill(cluster.nodes[3])
    config = tmp_path / "host3.toml"

    shutil.copytree(cluster.file.keys_dir, tmp_path / "keys")
    config.write_text(cluster.file.path.read_text())
    run("init", "--config", config, "--id", 3, "--join")
    assert "only under a new id" in run("node", "--config", config, "--id", 3, status=1).stderr

    config.write_text(config.read_text().replace("id = 3", "id = 4").replace("node-3", "node-4"))
    run("init", "--config", config, "--id", 4, "--join")
    env = os.environ | {"QUORUMEX_TOKEN": token_for(cluster, "sre", "operator")}
    with background("node", "--config", config, "--id", 4):
        address = cluster.file.shards[0].addresses[3]
        run("replace", 3, "--with", 4, "--address", address, "--connect", cluster.address, env=env)
        run("transfer", "--to", 4, "--connect", cluster.address, env=env)
        assert open_ids(cluster) == ["1"]


@pytest.mark.slow
def test_a_rolling_restart_fails_no_call(cluster):
    shutdown_logs = []
    with audited_load(cluster) as keep_trading:
        for node, child in cluster.nodes.items():
            run("transfer", "--dir", cluster.root, "--to", node)
            before = child.log.read_text()
            child.ask_to_stop()
            wait_for(lambda: not child.is_running)  # noqa: B023
            shutdown_logs.append(child.log.read_text().removeprefix(before))
            cluster.start(child)
            keep_trading()
    assert all("stopped at index" in log for log in shutdown_logs)
    assert any("it handed over" in log for log in shutdown_logs)


@pytest.mark.slow
def test_a_backup_under_load_restores_to_a_prefix_in_a_new_epoch(cluster, tmp_path):
    with connect(cluster) as raw:
        old_session = raw.open_session()
    with audited_load(cluster) as keep_trading:
        keep_trading()
        run("backup", tmp_path / "backup", "--dir", cluster.root)
        assert "not empty" in run("backup", tmp_path, "--dir", cluster.root, status=1).stderr
    original = dump(cluster.root, "events")

    run("restore", tmp_path / "backup", "--dir", tmp_path / "new")
    restored = dump(tmp_path / "new", "events")
    assert 6000 < len(restored) < len(original)
    assert restored == original[: len(restored)]

    with running_cluster(tmp_path / "new") as new, connect(new) as raw:
        result = raw.exchange.SubmitOrder(buy("T1", "after", price="200")).result
        assert result.first_event == len(restored) + 1
        assert not result.events[1].trade.trade_id.startswith("0-1-")
        assert failure(raw.trade, batch(old_session, 1))[1] == "UNKNOWN_SESSION"
        old_cursor = FollowEventsRequest(start=Cursor(epoch=1, sequence=5))
        assert failure(lambda: list(raw.admin.FollowEvents(old_cursor)))[1] == "WRONG_EPOCH"
        with closing(Gateways(new.access, 30)) as gateways:
            assert [event.sequence for event in gateways.events(1, 3)] == [1, 2, 3]
    assert "from the first entry" in run("verify", "--dir", tmp_path / "new").stdout


@pytest.mark.slow
def test_restore_to_a_chosen_index_with_the_archive_elsewhere(tmp_path):
    elsewhere = Tunables(archive=Archive(dir=str(tmp_path / "cold")))
    with running_cluster(tmp_path / "old", elsewhere) as cluster:
        place(cluster, "1")
        run("snapshot", "--dir", cluster.root)
        place(cluster, "2", "3")
        run("backup", tmp_path / "backup", "--dir", cluster.root)
    assert len(list((tmp_path / "cold").glob("*/node-*/inputs-*.zst"))) == 6
    [index] = (e["index"] for e in dump(tmp_path / "old", "events") if e.get("client_id") == "2")
    [entry] = dump(tmp_path / "old", "inputs", "--from", index, "--to", index)
    assert entry["inputs"][0]["request"]["commands"][0]["price"] == "1"

    restore = "restore", tmp_path / "backup", "--dir", tmp_path / "new"
    assert "the backup ends at" in run(*restore, "--index", 999, status=2).stderr
    run(*restore, "--index", index)
    assert "already holds a cluster" in run(*restore, status=1).stderr
    with running_cluster(tmp_path / "new") as new:
        assert open_ids(new) == ["1", "2"]

    pack = min((tmp_path / "backup" / "shard-0" / "archive").iterdir())
    pack.write_bytes(b"x" + pack.read_bytes()[1:])
    done = run("restore", tmp_path / "backup", "--dir", tmp_path / "third", status=1)
    assert f"{pack} is damaged" in done.stderr
    assert not list((tmp_path / "third").glob("node-*"))


@pytest.mark.slow
def test_recovery_from_the_one_node_that_is_left(cluster, tmp_path):
    place(cluster, "1")
    run("snapshot", "--dir", cluster.root)
    place(cluster, "2")
    survivor = cluster.root / f"node-{wait_for(cluster.leader)}"
    recover = "recover", survivor, "--dir", tmp_path / "new", "--accept-data-loss"
    assert "in use" in run(*recover, status=1).stderr
    cluster.kill(*cluster.nodes.values())
    run(*recover)
    with running_cluster(tmp_path / "new") as new:
        assert open_ids(new) == ["1", "2"]


@pytest.mark.parametrize("folder", ["snapshots", "archive"])
@pytest.mark.slow
def test_verify_covers_snapshots_and_archives(cluster, folder):
    place(cluster, "1")
    run("snapshot", "--dir", cluster.root)
    stop_nodes(cluster)
    copies = [min((cluster.root / f"node-{node}" / folder).iterdir()) for node in (1, 2, 3)]
    if folder == "snapshots":
        assert len({path.read_bytes() for path in copies}) == 1
    run("verify", "--dir", cluster.root)
    copies[1].write_bytes(b"x" + copies[1].read_bytes()[1:])
    assert f"{copies[1]} is damaged" in run("verify", "--dir", cluster.root, status=1).stderr


@pytest.mark.slow
def test_with_memory_durability_a_crashed_node_returns_under_a_new_id(tmp_path):
    slow_copies = Tunables(durability="memory", bootstrap=Bootstrap(bytes_per_second=1024))
    with running_cluster(tmp_path, slow_copies, restart=True) as cluster:
        place(cluster, "1")
        run("snapshot", "--dir", tmp_path)
        assert "acknowledged orders can be lost" in cluster.nodes[1].log.read_text()
        cluster.kill(cluster.nodes[2])
        wait_for(lambda: cluster.statuses().get(4), "a successor")
        cluster.kill(cluster.nodes[4])  # Killed while it copies, it is replaced too.
        wait_for(lambda: set(cluster.nodes) == {1, 3, 5}, "the replacement")
        assert "did not stop cleanly" in (tmp_path / "logs" / "node-2.log").read_text()
        place(cluster, "2")
        run("snapshot", "--dir", tmp_path)
    with running_cluster(tmp_path) as cluster:  # After a clean stop, no node needs replacing.
        wait_until_replicas_agree(cluster)
        assert open_ids(cluster) == ["1", "2"]


def test_the_golden_data_directory_still_opens(tmp_path):
    """The data comes from examples/orders.csv, four snapshots, a replacement and one more order."""
    root = shutil.copytree(GOLDEN, tmp_path / "golden")
    config = root / "cluster.toml"  # However old the data grows, retention must not delete it.
    config.write_text(config.read_text().replace("= 2592000000", f"= {1 << 50}"))
    assert "f6b880f9ffb30a0c2677c88564589be7" in run("verify", "--dir", root).stdout
    with running_cluster(root) as cluster, client_of(cluster) as client:
        with background("ledger", "--config", cluster.file.path):
            assert "ok: 4 fills" in run("reconcile", "--dir", root).stdout
        assert client.book("ACME").asks == ((Decimal("10.3"), 50), (11, 7))
        assert client.order("bob", "ACME", "b2").filled_qty == 1500
        wait_until_replicas_agree(cluster)
