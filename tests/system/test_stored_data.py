"""What `verify` and a starting node make of data that has been tampered with."""

import shutil
from contextlib import closing
from decimal import Decimal

import pytest
from msgspec.structs import replace

from quorumex.client import AddInstrument, NewOrder, Side
from quorumex.cluster.raft.records import Entry, decode_record, encode
from quorumex.cluster.settings import Storage
from quorumex.cluster.storage.event_chunk import decode_chunk
from quorumex.ops.config.file import ConfigFile, Tunables
from quorumex.ops.local.layout import LaunchError
from support.clusters import client_of, running_cluster, stop_nodes, wait_until_replicas_agree
from support.processes import run

ORDERS = 150


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    small_segments = Tunables(storage=Storage(segment_bytes=1 << 16))
    with running_cluster(tmp_path_factory.mktemp("original"), small_segments) as cluster:
        with client_of(cluster) as client:
            client.execute(AddInstrument("X"))
            for number in range(ORDERS):
                client.execute(NewOrder("ann", "X", Side.BUY, 1, Decimal(1), id=f"order-{number}"))
        wait_until_replicas_agree(cluster)
        assert "in use" in run("verify", "--dir", cluster.root, status=1).stderr
        stop_nodes(cluster)
    return cluster.root


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def damage(root, node, journal):
    path = min((root / f"node-{node}" / journal).glob("*.seg"))
    path.write_bytes(path.read_bytes().replace(b"order-7", b"order-8", 1))
    return path


def rewrite(root, node, name, change):
    """Pass each record of a node's journal through `change`, and store it with a valid checksum."""
    files = ConfigFile(root / "cluster.toml").node_files(node)
    records = [change(record) for _, record in files.journal(name).scan()]
    for segment in (files.root / name).iterdir():
        segment.unlink()
    with closing(files.journal(name)) as journal:
        journal.create()
        journal.append(records)


def assert_every_order_is_there(cluster):
    with client_of(cluster) as client:
        assert client.book("X").bids == ((1, ORDERS),)


@pytest.mark.parametrize("journal", ["inputs", "events"])
def test_damage_is_reported_with_file_and_offset_and_repaired_at_start(root, journal):
    path = damage(root, 2, journal)
    assert f"{path} is damaged at offset" in run("verify", "--dir", root, status=1).stderr
    with running_cluster(root) as cluster:
        wait_until_replicas_agree(cluster)
        assert f"{path} is damaged at offset" in cluster.nodes[2].log.read_text()
        assert f"repaired {path}" in cluster.nodes[2].log.read_text()
        assert_every_order_is_there(cluster)
        stop_nodes(cluster)
    run("verify", "--dir", root)


def test_a_cluster_with_no_intact_quorum_does_not_start(root):
    shutil.rmtree(root / "node-1" / "inputs")
    shutil.rmtree(root / "node-2")
    with pytest.raises(LaunchError, match="did not start"), running_cluster(root):
        pass
    assert not (root / "node-2").exists()
    said = run("node", "--config", root / "cluster.toml", "--id", 1, status=3).stderr
    assert "inputs is missing or empty. Replace it with `quorumex replace 1`" in said


def test_events_are_rebuilt_from_the_inputs(root):
    shutil.rmtree(root / "node-1" / "events")
    with running_cluster(root) as cluster:
        wait_until_replicas_agree(cluster)
        assert_every_order_is_there(cluster)
    rows = run("verify", "--dir", root).stdout.splitlines()[1:4]
    assert {row.split()[2] for row in rows} == {
        str(ORDERS + 3)
    }  # And the listing, its audit and its opening.


def test_verify_notices_replicas_with_different_inputs(root):
    def change(data):
        record = decode_record(data)
        if isinstance(record, Entry):
            return encode(replace(record, data=record.data.replace(b"order-70", b"order-xx")))
        return data

    rewrite(root, 3, "inputs", change)
    assert "differ at entry" in run("verify", "--dir", root, status=1).stderr


def test_verify_notices_events_that_the_inputs_do_not_give(root):
    def change(data):
        chunk = decode_chunk(data)
        return encode(replace(chunk, payload=chunk.payload.replace(b"order-70", b"order-xx")))

    rewrite(root, 3, "events", change)
    assert "node 3: the events stored from" in run("verify", "--dir", root, status=1).stderr
    assert "the replica is intact" in run("verify", "--dir", root, "--id", 1).stdout
