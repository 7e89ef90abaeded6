"""Today's code opens what each release stored, and gives the answers that the release gave.

make_data.py wrote the data: two shards, their ledger, a publisher's checkpoint and a backup.
"""

import json
import lzma
from contextlib import closing
from pathlib import Path

import pytest

from quorumex.v1.posttrade_pb2 import Record
from released import kafka, scenario
from released.local_cluster import up
from support.processes import wait_for

RELEASES = sorted(Path(__file__).with_name("data").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def folder(release, tmp_path):
    return scenario.unpack(release / "stored.tar.xz", tmp_path)


@pytest.fixture
def answers(release):
    return json.loads(lzma.decompress((release / "answers.json.xz").read_bytes()))


def assert_same(found, recorded, where):
    """Compare two answers. Today's may have fields that the release did not."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert key in found, where
            assert_same(found[key], value, f"{where}: {key}")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), where
        for index, value in enumerate(recorded):
            assert_same(found[index], value, f"{where}[{index}]")
    else:
        assert found == recorded, where


@pytest.mark.parametrize("node", scenario.NODES)
@pytest.mark.parametrize("log", ["inputs", "events"])
def test_journal_dump_prints_what_the_release_printed(folder, log, node):
    recorded = (folder / f"{log}-of-node-{node}.jsonl").read_text()
    assert scenario.dump(folder / "cluster", log, node).splitlines() == recorded.splitlines()


def test_the_cluster_verifies_starts_and_trades_and_its_ledger_continues(folder, answers):
    ledger = folder / "cluster" / "posttrade" / "ledger.sqlite"
    stored = ledger.read_bytes()
    assert_same(scenario.resume_cluster(folder), answers["cluster"], "cluster")
    assert ledger.read_bytes() != stored, "the new trades went to some other ledger"


@pytest.mark.slow
def test_the_backup_restores_and_trades(folder, answers):
    assert_same(scenario.restore_backup(folder), answers["backup"], "backup")


@pytest.mark.outside
def test_the_publisher_continues_from_its_checkpoint(folder):
    confluent_kafka = pytest.importorskip("confluent_kafka")
    root, first = folder / "cluster", {}
    stored = kafka.checkpoint(root)
    expected = {int(shard): sequence for shard, (_, sequence) in stored["places"].items()}
    assert min(expected.values()) > 1

    def has_progress_of_both_shards():
        message = consumer.poll(0.1)
        if message is not None and not message.error():
            for cursor in Record.FromString(message.value()).progress.first:
                first.setdefault(cursor.shard, cursor.sequence)
        return len(first) == 2

    with up(root), kafka.publishing(root) as brokers:
        wait_for(lambda: kafka.checkpoint(root) != stored, "the checkpoint to move")
        settings = {"bootstrap.servers": brokers, "group.id": "test", "enable.auto.commit": False}
        with closing(confluent_kafka.Consumer(settings)) as consumer:
            consumer.assign([confluent_kafka.TopicPartition(kafka.TOPIC, 0, 0)])
            wait_for(has_progress_of_both_shards, "a Progress record")
    assert first == expected
