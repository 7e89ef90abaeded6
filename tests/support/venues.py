"""A venue in this process, for tests that need no cluster."""

import io
import json

from quorumex.cli.orderfile.match import StandaloneVenue
from quorumex.cli.orderfile.native import NativeReader
from quorumex.cli.orderfile.printer import Printer
from quorumex.cli.orderfile.source import Source
from quorumex.gateway.codec.to_venue import translate
from quorumex.v1.commands_pb2 import Command
from quorumex.venue.schema import commands, reads
from quorumex.venue.schema.events import decode_events, decode_ticks
from quorumex.venue.service import Venue


class LocalVenue:
    """Hosts a venue as a cluster would, and serves as the `Step` of each call."""

    rules = 1

    def __init__(self, shard=0):
        self.shard = shard
        self.venue = Venue(shard)
        self.time_ns = 0
        self.next_event = 1
        self.payloads = []
        self.yield_count = 0

    def emit(self, count, payload):
        assert len(decode_events(payload)) == count
        self.payloads.append(payload)
        self.next_event += count

    def breathe(self):
        self.yield_count += 1

    def apply(self, *batch, tenant="", map_version=1):
        """Apply a batch of commands, and return its results and its events."""
        self.payloads.clear()
        request = commands.encode(
            commands.CommandBatch(self.shard, map_version, tenant, list(batch))
        )
        self.reply = self.venue.apply(self, request)
        return commands.decode_results(self.reply), self.events()

    def advance(self, ns):
        """Move the clock on, fire the timers that are due, and return their events."""
        self.payloads.clear()
        self.time_ns += ns
        self.venue.fire_timers(self)
        return self.events()

    def events(self):
        return [event for payload in self.payloads for event in decode_events(payload)]

    def ticks(self):
        return [tick for payload in self.payloads for tick in decode_ticks(payload)]

    def ask(self, question):
        return reads.decode_view(self.venue.query(commands.encode(question), self.breathe))

    def account(self, name):
        return self.ask(reads.GetAccounts([("", name)])).accounts[0]

    def snapshot(self):
        return list(self.venue.snapshot())

    def restore(self):
        """Replace the venue with one restored from its snapshot."""
        self.venue = restored(self.venue, self.shard)


def command_of(plain):
    """Translate an API command, given as a dict, into the venue's form."""
    [command] = translate([Command(**plain)])
    return command


def restored(venue, shard=0):
    copy = Venue(shard)
    copy.restore(venue.snapshot())
    return copy


def match_file(path, warn=None):
    """Return the events that `quorumex match` prints for an order file."""
    out = io.BytesIO()
    lone = StandaloneVenue(Printer(out, lambda *_: None, lambda _: None), time_ns=0)
    lone.run(NativeReader(Source(path), warn or (lambda _: None)).steps())
    return [json.loads(line) for line in out.getvalue().splitlines()]
