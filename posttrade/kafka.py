"""The Kafka producer and consumer. They need the `kafka` extra; posttrade.proto has the format."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from google.protobuf.message import DecodeError

from quorumex.engine.price import MAX_PRICE, parse_price
from quorumex.posttrade.accounting import BUY, SELL, Fill, Mark
from quorumex.posttrade.batch import RESET_ACTION, Batch, Checkpoint
from quorumex.posttrade.errors import HaltError, OutageError
from quorumex.posttrade.merge import check_epoch, next_event
from quorumex.posttrade.settings import Kafka
from quorumex.v1.posttrade_pb2 import Progress, Record

_METADATA_TIMEOUT_S: Final = 3.0
_METADATA_INTERVAL_S: Final = 5.0
_MAX_RECORDS: Final = 50_000
_FLUSH_TIMEOUT_S: Final = 3.0
_PRODUCER_CONFIG: Final = {
    # Together these keep each partition in order, through any retries.
    "enable.idempotence": True,
    "enable.gapless.guarantee": True,
    "message.timeout.ms": 0,
    "partitioner": "murmur2_random",  # As Java's clients have it.
    "delivery.report.only.error": True,
}
_CONSUMER_CONFIG: Final = {"enable.auto.commit": False, "auto.offset.reset": "error"}

_quiet = logging.getLogger(f"{__name__}.library")  # It repeats each failure many times a second.
_quiet.disabled = True


class _Client:
    """What the producer and the consumer share: configuration, topic metadata and errors."""

    def __init__(
        self, make: Any, settings: Kafka, defaults: dict[str, Any], fixed: dict[str, Any]
    ) -> None:
        self._topic = settings.topic
        self._name = f"Kafka at {settings.brokers}"
        self._last_error = ""
        self._partitions: list[int] = []
        self._refreshed_at = 0.0
        config = defaults | {"reconnect.backoff.max.ms": 1000} | settings.options | fixed
        config |= {
            "bootstrap.servers": settings.brokers,
            "error_cb": self._record_error,
            "logger": _quiet,
        }
        try:
            self._client = make(config)
        except KafkaException as error:
            raise HaltError(f"posttrade.kafka.options: {error.args[0].str()}") from None

    def _record_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()

    def _refresh_metadata(self) -> None:
        """Fetch the topic's partitions, unless that was done in the last few seconds.

        An idle client notices an outage in no other way.
        """
        if time.monotonic() < self._refreshed_at + _METADATA_INTERVAL_S and self._partitions:
            return
        with self._as_outage():
            topic = self._client.list_topics(self._topic, _METADATA_TIMEOUT_S).topics[self._topic]
        if topic.error is not None:
            raise OutageError("kafka", f"{self._name}: topic {self._topic}: {topic.error.str()}")
        if self._partitions not in ([], sorted(topic.partitions)):
            raise OutageError("kafka", f"{self._name}: topic {self._topic} has new partitions")
        self._partitions, self._refreshed_at = sorted(topic.partitions), time.monotonic()

    @contextmanager
    def _as_outage(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise OutageError("kafka", f"{self._name}: {error.args[0].str()}") from None


class KafkaSink(_Client):
    """The producer, through which the publisher writes events to the topic."""

    def __init__(self, settings: Kafka, keep_waiting: Callable[[OutageError], None]) -> None:
        """Connect. `keep_waiting` is called while the brokers are silent, and may raise."""
        self._refusals: list[str] = []
        self._keep_waiting = keep_waiting
        fixed = _PRODUCER_CONFIG | {
            "on_delivery": lambda error, _: self._refusals.append(error.str())
        }
        super().__init__(Producer, settings, {"compression.type": "lz4"}, fixed)

    def send(self, records: Iterable[tuple[bytes, bytes]], progress: bytes) -> None:
        """Send (key, value) records, and then `progress`, if any, to every partition.

        It returns once the brokers have acknowledged all of them.
        """
        self._refresh_metadata()
        with self._as_outage():
            for key, value in records:
                self._produce(value, key=key)
            for partition in self._partitions if progress else ():
                self._produce(progress, partition=partition)
            self._flush()

    def close(self) -> None:
        self._client.purge()

    def _produce(self, value: bytes, **where: Any) -> None:
        try:
            self._client.produce(self._topic, value, **where)
        except BufferError:
            self._flush()
            self._client.produce(self._topic, value, **where)

    def _flush(self) -> None:
        while self._client.flush(_FLUSH_TIMEOUT_S) and not self._refusals:
            cause = self._last_error or "no answer"
            self._keep_waiting(OutageError("kafka", f"{self._name} acknowledges nothing: {cause}"))
        if self._refusals:
            raise OutageError("kafka", f"{self._name} refused a record: {self._refusals[0]}")


class KafkaSource(_Client):
    """The consumer, which turns the topic's records into batches for the ledger.

    The ledger stores the offsets itself, so this joins no consumer group.
    """

    def __init__(self, settings: Kafka, cluster: str, start: Checkpoint) -> None:
        super().__init__(Consumer, settings, {"group.id": "quorumex-ledger"}, _CONSUMER_CONFIG)
        self._cluster = cluster
        self._offsets = dict(start.offsets) if start.topic == settings.topic else {}
        self._complete = dict(start.complete)
        self._progress = dict(start.progress) if start.topic == settings.topic else {}

    def read(self, wait_s: float) -> Batch | None:
        """Return the records that arrive within `wait_s` as a batch, or None if none does."""
        is_first = not self._partitions
        self._refresh_metadata()
        with self._as_outage():
            if is_first:
                starts = ((n, self._offsets.get(n, 0)) for n in self._partitions)
                self._client.assign([TopicPartition(self._topic, *start) for start in starts])
            messages = self._client.consume(_MAX_RECORDS, wait_s)
        batch = Batch(Checkpoint())
        for message in messages:
            if (error := message.error()) is not None:
                raise self._explain(error, message.partition())
            try:
                self._take(Record.FromString(message.value() or b""), message.partition(), batch)
            except (DecodeError, ValueError) as error:
                where = f"offset {message.offset()} of {self._topic}[{message.partition()}]"
                raise HaltError(f"the record at {where} cannot be read: {error}") from None
            self._offsets[message.partition()] = message.offset() + 1
        self._advance()
        batch.checkpoint = Checkpoint(
            dict(self._complete),
            topic=self._topic,
            offsets=dict(self._offsets),
            progress=dict(self._progress),
        )
        return batch if messages else None

    def close(self) -> None:
        self._client.close()

    def _explain(self, error: KafkaError, partition: int) -> Exception:
        if error.code() != KafkaError._AUTO_OFFSET_RESET:
            return OutageError("kafka", f"{self._name}: {error.str()}")
        where = f"offset {self._offsets.get(partition, 0)} of {self._topic}[{partition}]"
        return HaltError(f"there is a gap: Kafka no longer has {where}")

    def _take(self, record: Record, partition: int, batch: Batch) -> None:
        if record.cluster != self._cluster:
            raise ValueError(f"it is of cluster {record.cluster[:64]!r}, not {self._cluster}")
        if record.HasField("progress"):
            self._take_progress(record.progress, partition)
            return
        if not record.HasField("event"):
            raise ValueError("it has neither an event nor progress")
        event = record.event
        check_epoch(self._complete, event.shard, record.epoch)
        if (kind := event.WhichOneof("kind")) == "trade":
            _take_trade(record, batch)
        elif kind == "operator_acted" and event.operator_acted.action == RESET_ACTION:
            batch.add_reset(event.tenant, event.time.ToNanoseconds())

    def _take_progress(self, progress: Progress, partition: int) -> None:
        """Note how far the publisher has got in this partition. Halt if it has skipped events."""
        known = self._progress.get(partition, {}), self._complete
        for first in progress.first:
            check_epoch(self._complete, first.shard, first.epoch)
            if first.sequence > (due := max(next_event(each, first.shard) for each in known)):
                missing = f"events {due} to {first.sequence - 1} of shard {first.shard}"
                raise HaltError(f"there is a gap: {self._topic}[{partition}] lacks {missing}")
        self._progress[partition] = {
            each.shard: (each.epoch, each.sequence) for each in progress.next
        }

    def _advance(self) -> None:
        """Move each shard's complete position up to the least that any partition has reported."""
        reported = [self._progress.get(partition, {}) for partition in self._partitions]
        for shard in set(reported[0]).intersection(*reported):
            least = min(each[shard] for each in reported)
            self._complete[shard] = max(least, self._complete.get(shard, least))


def _take_trade(record: Record, batch: Batch) -> None:
    """Validate one side of a trade, and add its fill and mark to the batch."""
    event, trade, side = record.event, record.event.trade, record.side
    price, buy, sell = parse_price(trade.price), trade.buy, trade.sell
    own = buy if side == BUY else sell
    texts = own.tenant, own.account, trade.symbol, own.client_order_id
    if side not in (BUY, SELL) or not 0 < price <= MAX_PRICE or trade.qty <= 0:
        raise ValueError("its trade has a bad side, price or quantity")
    if not own.account or "\0" in "".join(texts):
        raise ValueError("its trade has a bad name")
    _, epoch, _ = map(int, trade.trade_id.split("-"))
    key = own.tenant, own.account, event.time.ToNanoseconds(), event.shard, event.sequence, side
    batch.fills.append(Fill(*key, epoch, trade.symbol, texts[3], own.order_id, price, trade.qty))
    if buy.account != sell.account or buy.tenant != sell.tenant:
        batch.add_mark(trade.symbol, Mark(record.symbol_moves, event.sequence, price))
