"""The `publisher` process: it sends every event to Kafka, at least once and in order.

The checkpoint moves only when the brokers have acknowledged everything before it.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Final

import msgspec

from quorumex.gateway.codec import to_api
from quorumex.journal.directory import DirectoryLock, make_directory, read_json, write_atomically
from quorumex.ops.config.file import ConfigFile
from quorumex.ops.consumers.runner import Runner
from quorumex.posttrade.errors import HaltError, OutageError
from quorumex.posttrade.extras import require
from quorumex.posttrade.merge import Cut, Run
from quorumex.v1.posttrade_pb2 import Record
from quorumex.v1.types_pb2 import SIDE_BUY, SIDE_SELL
from quorumex.venue.schema.events import AboutOrder, AccountChanged, InstrumentAdded, Trade

FORMAT_VERSION: Final = 1


class PublisherCheckpoint(msgspec.Struct):
    """How far the publisher has got. It is stored as JSON, by field name."""

    format: int
    cluster: str
    cut: Cut


def publish(file: ConfigFile, runner: Runner) -> None:
    """Send events to Kafka from the checkpoint on, until it fails or is asked to stop."""
    require("confluent_kafka", "kafka")
    from quorumex.posttrade.kafka import KafkaSink

    def keep_waiting(error: OutageError) -> None:
        runner.failed(error)

    kafka, cluster = file.posttrade.kafka, file.config.cluster
    make_directory(folder := Path(file.posttrade.dir, "publisher"))
    path = folder / f"{kafka.topic}.json"
    with DirectoryLock(folder), closing(KafkaSink(kafka, keep_waiting)) as sink:
        start = _read_checkpoint(path, cluster)
        runner.complete = start.places
        with runner.log_from(start) as read:
            while True:
                runner.check()
                runs, cut = read()
                sink.send(
                    records(cluster, runs, cut), _progress(cluster, start, cut) if runs else b""
                )
                if runs:
                    published = PublisherCheckpoint(FORMAT_VERSION, cluster, cut)
                    write_atomically(path, msgspec.json.encode(published))
                    start, runner.complete = cut, cut.places
                runner.worked("kafka")


def records(cluster: str, runs: Iterable[Run], cut: Cut) -> Iterator[tuple[bytes, bytes]]:
    """Yield the Kafka (key, value) pairs for these events. A trade gives one for each side."""
    for run in runs:
        epoch = cut.places[run.shard][0]
        for sequence, event in enumerate(run.events, run.first):
            api_event = to_api.event(run.shard, run.chunk, sequence, event)
            record = Record(cluster=cluster, epoch=epoch, event=api_event)
            if isinstance(event, Trade):
                record.symbol_moves = run.moves_of(event.symbol)
                for record.side, fill in ((SIDE_BUY, event.buy), (SIDE_SELL, event.sell)):
                    yield _account_key(fill), record.SerializeToString()
            elif isinstance(event, AboutOrder | AccountChanged) and event.account:
                yield _account_key(event), record.SerializeToString()
            else:
                about = event.terms if isinstance(event, InstrumentAdded) else event
                symbol = getattr(about, "symbol", "")
                key = f"symbol/{symbol}" if symbol else f"shard/{run.shard}"
                yield key.encode(), record.SerializeToString()


def _account_key(party: Any) -> bytes:
    return f"account/{party.tenant}/{party.account}".encode()


def _progress(cluster: str, start: Cut, cut: Cut) -> bytes:
    """Encode the progress record, which says that events from `start` to `cut` have been sent."""
    record = Record(cluster=cluster)
    record.progress.SetInParent()
    for shard, (epoch, sequence) in sorted(cut.places.items()):
        record.progress.next.add(shard=shard, epoch=epoch, sequence=sequence)
        record.progress.first.add(shard=shard, epoch=epoch, sequence=start.next_event(shard))
    return record.SerializeToString()


def _read_checkpoint(path: Path, cluster: str) -> Cut:
    if not path.exists():
        return Cut()
    published = read_json(path, PublisherCheckpoint, FORMAT_VERSION)
    if published.cluster != cluster:
        raise HaltError(f"{path} is the checkpoint of cluster {published.cluster}, not {cluster}")
    return published.cut
