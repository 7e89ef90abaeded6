"""Where the ledger's batches come from: the event logs, or Kafka beside them."""

import math
from contextlib import ExitStack, closing
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from quorumex.cluster.state_machine.machine import FIRST_EPOCH
from quorumex.ops.config.file import ConfigFile
from quorumex.ops.consumers.log_reader import WAIT_S
from quorumex.ops.consumers.runner import Runner
from quorumex.ops.consumers.tail import LogTail
from quorumex.posttrade.batch import Batch, Checkpoint
from quorumex.posttrade.errors import HaltError
from quorumex.posttrade.extras import require
from quorumex.posttrade.history import decode_for_ledger
from quorumex.posttrade.merge import Cut, Places, Run, furthest, has_reached, next_event
from quorumex.posttrade.pnl import Fill

if TYPE_CHECKING:
    from quorumex.posttrade.kafka import KafkaSource


class LogSource:
    """Reads the ledger's batches from the event logs."""

    def __init__(self, start: Checkpoint, runner: Runner, cleanup: ExitStack) -> None:
        if self._takes_fills_from_log(start):  # Kafka may have been behind the logs.
            start = replace(start, cut=start.cut.not_past(start.complete))
        self._last = start
        tail = partial(LogTail, start=start.cut, decode=decode_for_ledger, may_skip=self._may_skip)
        self._log = cleanup.enter_context(runner.log_from(tail))

    def read(self) -> Batch | None:
        """Return the next batch, or None if a short wait brings none."""
        runs, cut = self._log.read()
        if not runs:
            return None
        return self._batch_of(runs, cut)

    def _batch_of(self, runs: list[Run], cut: Cut) -> Batch:
        last = self._last
        self._last = replace(last, complete=furthest(last.complete, cut.places), cut=cut)
        (batch := Batch(self._last)).add_runs(runs, last.complete)
        return batch

    def _takes_fills_from_log(self, start: Checkpoint) -> bool:
        return True

    def _may_skip(self, shard: int, end: int) -> bool:
        return end <= next_event(self._last.complete, shard)  # Their fills are stored.


class TopicSource(LogSource):
    """Takes fills from Kafka, and the rest from the event logs, whose order that needs.

    After a fork the topic has records of another history, and may lack some of this one. Fills then
    come from the logs too, until the ledger is past all that was published before.
    """

    def __init__(
        self, file: ConfigFile, start: Checkpoint, runner: Runner, cleanup: ExitStack
    ) -> None:
        require("confluent_kafka", "kafka")
        self._ends: Places = {}
        # A new ledger has no checkpoint that would show the topic to be another cluster's.
        self._checked_from_ns = -math.inf if start.complete else math.inf
        if start.is_off_topic or not start.complete:
            ends = runner.logs().ends
            if start.is_off_topic or any(epoch != FIRST_EPOCH for epoch, _ in ends.values()):
                self._ends = ends
                complete = {n: (at[0], next_event(start.complete, n)) for n, at in ends.items()}
                start = replace(start, complete=complete, is_off_topic=True)
        super().__init__(start, runner, cleanup)
        self._file = file
        self._runner = runner
        self._cleanup = cleanup
        self._topic: KafkaSource | None = None

    def read(self) -> Batch | None:
        return self._catch_up() if self._last.is_off_topic else self._read_both()

    def _catch_up(self) -> Batch:
        batch = self._batch_of(*self._log.read())
        batch.checkpoint.is_off_topic = not has_reached(batch.checkpoint.complete, self._ends)
        return batch

    def _read_both(self) -> Batch | None:
        from quorumex.posttrade.kafka import KafkaSource

        if self._topic is None:
            source = KafkaSource(self._file.posttrade.kafka, self._file.config.cluster, self._last)
            self._topic = self._cleanup.enter_context(closing(source))
        batch = self._topic.read(WAIT_S)
        self._runner.worked("kafka")
        if batch is not None and batch.fills:
            self._check_is_logged(min(batch.fills, key=attrgetter("time_ns")))
        runs, cut = self._log.read() if self._log.is_ready else ([], self._last.cut)
        if batch is None and not runs:
            return None
        batch = batch or Batch(self._last)
        batch.checkpoint = replace(batch.checkpoint, cut=cut, migrated=self._last.migrated)
        batch.add_runs(runs, cut.places)
        self._last = batch.checkpoint
        return batch

    def _check_is_logged(self, fill: Fill) -> None:
        """Raise `HaltError` if the oldest fill so far is not in the logs.

        A cluster that is made anew under its old name numbers its events as the old one did.
        """
        if fill.time_ns >= self._checked_from_ns:
            return
        logs = self._runner.logs()
        epoch, end = logs.ends.get(fill.shard, (fill.epoch, 0))
        chunk = logs.chunk_at(fill.shard, fill.sequence) if fill.sequence < end else None
        is_other = fill.sequence >= end or (chunk is not None and chunk.time_ns != fill.time_ns)
        if is_other and epoch == fill.epoch:
            raise HaltError(
                f"the topic has a trade as event {fill.sequence} of shard {fill.shard}, which this "
                "cluster has not logged. Set another kafka.topic, and publish again"
            )
        self._checked_from_ns = fill.time_ns

    def _takes_fills_from_log(self, start: Checkpoint) -> bool:
        return start.is_off_topic

    def _may_skip(self, shard: int, end: int) -> bool:
        return not self._last.is_off_topic or super()._may_skip(shard, end)
