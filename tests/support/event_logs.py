"""Event logs that are made in this process, and a ledger that reads them as its process would."""

from collections import deque
from contextlib import closing, suppress
from random import Random

from xxhash import xxh3_64_intdigest

from quorumex.chaos.load.mixed_flow import MixedFlow
from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.posttrade.batch import Batch, Checkpoint
from quorumex.posttrade.errors import OutageError
from quorumex.posttrade.history import decode_for_ledger
from quorumex.posttrade.ledger import Ledger
from quorumex.posttrade.merge import furthest, take
from quorumex.venue.schema.events import decode_events
from quorumex.venue.schema.rules import RULES_VERSION
from support.processes import wait_for
from support.venues import LocalVenue, command_of

SECOND_NS = 10**9
START_NS = 1_900_000_000 * SECOND_NS  # 2030-03-17T17:46:40Z
SYMBOLS, ACCOUNTS = ["X", "Y"], ["ann", "bob", "cat"]


class LoggedVenue(LocalVenue):
    """A venue that keeps its events in chunks."""

    def __init__(self, shard=0):
        super().__init__(shard, RULES_VERSION)
        self.time_ns, self.epoch, self.chunks = START_NS, 1, []

    def emit(self, count, payload):
        before = self.chunks[-1].hash if self.chunks else 0
        digest = xxh3_64_intdigest(payload, before ^ self.time_ns)
        place = self.epoch, self.next_event, count, len(self.chunks) + 1, self.time_ns
        if count:
            self.chunks.append(EventChunk(*place, digest, payload))
        super().emit(count, payload)

    def log(self):
        """Yield the time, the sequence number and the content of each event."""
        for chunk in self.chunks:
            for sequence, event in enumerate(decode_events(chunk.payload), chunk.first):
                yield chunk.time_ns, sequence, event


def mixed_trading(seed, steps):
    """Return a venue that has had every type of order, over a few days."""
    random, venue = Random(seed), LoggedVenue()
    flow = MixedFlow(random, SYMBOLS, ACCOUNTS, "")
    for listing in flow.listings()[::-1]:
        venue.apply(command_of(listing))
    for _ in range(steps):
        if (roll := random.random()) < 0.01:
            venue.advance(random.choice([100, 1000, 40_000]) * SECOND_NS)
        elif roll < 0.15:
            venue.advance(random.randrange(SECOND_NS // 3))
        else:
            venue.apply(command_of(flow.next(venue.time_ns)))
    return venue


def open_ledger(settings, cluster="c"):
    """Open a ledger, once the last writer's lock has been freed."""

    def attempt():
        with suppress(OutageError):
            return Ledger(settings, cluster)

    return closing(wait_for(attempt))


def feed(ledger, *logs, size=50, epoch=1):
    """Apply what the ledger lacks of each shard's chunks, in batches of `size` from each."""
    while True:
        old, runs = ledger.checkpoint, []
        cut = old.cut.copy()
        for shard, chunks in enumerate(logs):
            due = [chunk for chunk in chunks if chunk.end > cut.next_event(shard)][:size]
            if due:
                runs += take(cut, shard, epoch, deque(due), decode_for_ledger)
        if not runs:
            return
        batch = Batch(Checkpoint(furthest(old.complete, cut.places), cut, migrated=old.migrated))
        batch.add_runs(runs, old.complete)
        ledger.apply(batch)
