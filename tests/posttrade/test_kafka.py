"""Both ends of the topic, against librdkafka's mock cluster."""

import os
from contextlib import closing

import pytest
from msgspec.structs import replace

from quorumex.chaos.harness.backend import reserved_port
from quorumex.chaos.harness.servers import mock_kafka
from quorumex.posttrade.batch import Checkpoint
from quorumex.posttrade.errors import HaltError, OutageError
from quorumex.posttrade.settings import Kafka
from quorumex.v1.posttrade_pb2 import Record
from support.ledgers import NEEDS_SERVERS
from support.processes import wait_for

pytestmark = NEEDS_SERVERS


def consume(settings, *values):
    from quorumex.posttrade.kafka import KafkaSink, KafkaSource

    with closing(KafkaSink(settings, lambda _: None)) as sink:
        sink.send([(b"key", value) for value in values], b"")
    with closing(KafkaSource(settings, "c", Checkpoint({0: (1, 1)}))) as source:
        wait_for(lambda: source.read(0.1) and False, "it to stop")


def record(**fields):
    return Record(
        **{"cluster": "c", "epoch": 1, "event": {"sequence": 1}} | fields
    ).SerializeToString()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (b"\xff\xff", r"offset 1 of quorumex-events\[\d\] cannot be read"),
        (record(event=None), "neither an event nor progress"),
        (record(cluster="d"), "of cluster 'd', not c"),
        (record(side=1, event={"trade": {"price": "x"}}), "bad side, price or quantity"),
        (record(epoch=2), "from epoch 1 to 2"),
        (record(event=None, progress={"first": [{"epoch": 1, "sequence": 9}]}), "events 1 to 8"),
    ],
)
def test_a_record_that_cannot_be_used_stops_the_consumer(value, message):
    with mock_kafka() as brokers, pytest.raises(HaltError, match=message):
        consume(Kafka(brokers), record(), value, record())


def test_a_gap_left_by_retention_stops_the_consumer():
    bulky = [record(event={"tenant": os.urandom(300_000).hex()}) for _ in range(20)]
    with mock_kafka() as brokers, pytest.raises(HaltError, match="no longer has offset 0"):
        consume(Kafka(brokers), *bulky)


def test_brokers_that_are_down_are_an_outage_and_a_bad_option_is_not():
    from quorumex.posttrade.kafka import KafkaSink

    with reserved_port() as port:
        with pytest.raises(OutageError, match=f"Kafka at 127.0.0.1:{port}"):
            consume(Kafka(f"127.0.0.1:{port}"), record())
        with pytest.raises(HaltError, match="nonesuch"):
            KafkaSink(Kafka(f"127.0.0.1:{port}", options={"nonesuch": "1"}), print)


def publish(brokers, first, end):
    """Send the buyer's side of trades `first` up to `end` as one batch, spread over partitions."""
    from quorumex.posttrade.kafka import KafkaSink

    trade = {"trade_id": "0-1-1", "symbol": "X", "price": "1", "qty": 1, "buy": {"account": "a"}}
    records = [
        (b"%d" % n, record(side=1, event={"sequence": n, "trade": trade}))
        for n in range(first, end)
    ]
    span = {"first": [{"epoch": 1, "sequence": first}], "next": [{"epoch": 1, "sequence": end}]}
    with closing(KafkaSink(Kafka(brokers), lambda _: None)) as sink:
        sink.send(records[::-1], record(event=None, progress=span))


def read_until(source, end):
    """Read until all before event `end` is complete. Return the fills' numbers and checkpoint."""
    numbers = set()

    def read():
        if batch := source.read(0.1):
            numbers.update(fill.sequence for fill in batch.fills)
            return batch.checkpoint.complete == {0: (1, end)} and batch.checkpoint
        return None

    return numbers, wait_for(read)


def resume(brokers, start, end):
    from quorumex.posttrade.kafka import KafkaSource

    with closing(KafkaSource(Kafka(brokers), "c", start)) as source:
        return read_until(source, end)


@pytest.mark.parametrize("has_fingerprints", [True, False])
@pytest.mark.parametrize(("first", "end"), [(1, 401), (101, 401), (1, 11)])
def test_a_recreated_topic_never_has_records_skipped(has_fingerprints, first, end):
    with mock_kafka() as old, mock_kafka() as new:
        publish(old, 1, 101)
        _, start = resume(old, Checkpoint(), 101)
        if not has_fingerprints:
            start = replace(start, fingerprints={})
        publish(new, first, end)
        if has_fingerprints or end < 101:
            with pytest.raises(HaltError, match="has been recreated"):
                resume(new, start, end)
        else:
            assert resume(new, start, end)[0] >= set(range(101, end))


@pytest.mark.parametrize("has_fingerprints", [True, False])
def test_the_same_topic_is_resumed_at_its_offsets(has_fingerprints):
    with mock_kafka() as brokers:
        publish(brokers, 1, 101)
        _, start = resume(brokers, Checkpoint(), 101)
        if not has_fingerprints:
            start = replace(start, fingerprints={})
        publish(brokers, 101, 201)
        assert resume(brokers, start, 201)[0] == set(range(101, 201))


def test_a_topic_that_is_recreated_under_a_running_consumer_stops_it():
    from quorumex.posttrade.kafka import KafkaSource, _Lookup

    with mock_kafka() as old, mock_kafka() as new:
        publish(old, 1, 101)
        with closing(KafkaSource(Kafka(old), "c", Checkpoint())) as source:
            read_until(source, 101)
            # The mock cannot delete a topic. Records go on arriving, but the earlier ones differ.
            publish(new, 1, 401)
            source._lookup.close()
            source._lookup = _Lookup(Kafka(new))
            publish(old, 101, 401)
            with pytest.raises(HaltError, match="has been recreated"):
                read_until(source, 401)
