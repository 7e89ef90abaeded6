"""A venue in this process, for tests that need no cluster."""

import io
import json

from quorumex.cli.orderfile.match import StandaloneVenue
from quorumex.cli.orderfile.native import NativeReader
from quorumex.cli.orderfile.printer import Printer
from quorumex.cli.orderfile.source import Source
from quorumex.gateway.codec.to_venue import translate
from quorumex.v1.commands_pb2 import Command
from quorumex.venue.schema import commands, internal_commands, reads
from quorumex.venue.schema.events import decode_events, decode_ticks
from quorumex.venue.service import Venue


class LocalVenue:
    """Hosts a venue as a cluster would, and serves as the `Step` of each call."""

    def __init__(self, shard=0, rules=1):
        self.shard = shard
        self.rules = rules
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


def two_shards(rules):
    """Return the venues of a cluster whose second shard was added, and so has no symbols."""
    first, second = LocalVenue(0, rules), LocalVenue(1, rules)
    first.apply(internal_commands.CreateMap([[]]))
    first.apply(internal_commands.AddShard(1, []))
    second.apply(internal_commands.AdoptMap(first.ask(reads.GetPendingSync(0)).map))
    return first, second


def move_symbol(source, target, symbol, owner=None):
    """Close a symbol and move it, and return the reject reason of each delivery.

    `owner` is shard 0, if that is not the source.
    """
    owner = owner or source
    source.apply(commands.SetMarketState(symbol, commands.MARKET_CLOSED))
    owner.apply(internal_commands.BeginMove(symbol, target.shard))
    known = owner.ask(reads.GetPendingSync(0)).map
    number, adopt = known.move.number, internal_commands.AdoptMap(known)
    source.apply(adopt, internal_commands.ExportSymbol(number))
    chunks = source.ask(reads.GetMigrationChunks(0, 1 << 30)).chunks
    deliveries = [
        internal_commands.ImportChunk(number, n, len(chunks), each) for n, each in enumerate(chunks)
    ]
    results, _ = target.apply(adopt, *deliveries)
    owner.apply(internal_commands.EndMove(number, has_arrived=True))
    for shard in (source, target):
        shard.apply(internal_commands.AdoptMap(owner.ask(reads.GetPendingSync(0)).map))
    return [result.reason for result in results[1:]]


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
