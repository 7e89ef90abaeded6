"""Both ends of the topic, against librdkafka's mock cluster."""

import os
from contextlib import closing

import pytest

from quorumex.chaos.harness.backend import reserved_port
from quorumex.chaos.harness.servers import mock_kafka
from quorumex.posttrade.batch import Checkpoint
from quorumex.posttrade.errors import HaltError, OutageError
from quorumex.posttrade.settings import Kafka
from quorumex.v1.posttrade_pb2 import Record
from support.clusters import wait_for
from support.ledgers import NEEDS_SERVERS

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
