"""Reads what a stopped shard knows of the things that span shards, and checks that shards agree."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Final, NamedTuple

from quorumex.cluster.offline.history import StoredHistory
from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.ops.admin.replay import Progress, Replay, no_progress
from quorumex.venue.schema import snapshot_rows as rows
from quorumex.venue.schema.commands import encode
from quorumex.venue.schema.events import Limits, Quotas, SymbolMoved
from quorumex.venue.schema.extracts import skim_events
from quorumex.venue.schema.internal_commands import Credit, KillSwitch
from quorumex.venue.schema.symbol_map import SymbolMap
from quorumex.venue.service import Venue

_MOVED_PREFIX: Final = encode(SymbolMoved("", 0, 0))[:2]  # A payload without it has no move.

AccountKey = tuple[str, str]  # A tenant and an account.


class LoggedMove(NamedTuple):
    """A symbol's departure or arrival, and the index and time of the entry that caused it."""

    source: int
    target: int
    entry: int
    time_ns: int


@dataclass
class ShardSummary:
    """One shard's symbol map, listings, kill switches, credit limits and past moves."""

    map: SymbolMap = field(default_factory=SymbolMap)
    limits: Limits = field(default_factory=Limits)
    quotas: Quotas = field(default_factory=Quotas)
    rules: int = 0  # The version in force, if it is known.
    last_order_id: int = 0
    listed: dict[str, int] = field(default_factory=dict)  # Each symbol's market state.
    holds_chunks: bool = False
    switches: dict[AccountKey, KillSwitch] = field(default_factory=dict)
    credits: dict[AccountKey, Credit] = field(default_factory=dict)
    pending_credits: set[AccountKey] = field(default_factory=set)
    moves: dict[str, list[LoggedMove]] = field(default_factory=dict)  # By symbol, oldest first.
    has_all_moves: bool = False  # Every event is kept, whole or in an extract.

    def note_moves(self, chunk: EventChunk) -> None:
        """Add the departures and arrivals among a chunk's events to `moves`."""
        for event in skim_events(chunk.payload) if _MOVED_PREFIX in chunk.payload else ():
            if type(event) is SymbolMoved and event.from_shard != event.to_shard:
                move = LoggedMove(event.from_shard, event.to_shard, chunk.index, chunk.time_ns)
                self.moves.setdefault(event.symbol, []).append(move)


def summarize_venue(venue: Venue) -> ShardSummary:
    """Summarize a venue's state. The result has no `moves`, which only events tell."""
    found = ShardSummary()
    for row in chain.from_iterable(map(rows.decode_rows, venue.snapshot())):
        if isinstance(row, rows.Counters):
            found.map, found.limits, found.last_order_id = row.map, row.limits, row.last_order_id
        elif isinstance(row, rows.QuotasRow):
            found.quotas = row.quotas
        elif isinstance(row, rows.AccountRow):
            key = row.tenant, row.name
            if row.switch_stamp:
                found.switches[key] = KillSwitch(
                    *key, row.switch_stamp, row.enabled, row.kill_stamp
                )
            if row.credit is not None:
                found.credits[key] = row.credit
        elif isinstance(row, rows.PendingSyncRow) and not row.is_switch:
            found.pending_credits.add((row.tenant, row.account))
        elif isinstance(row, rows.InstrumentRow):
            found.listed[row.terms.symbol] = row.state
        elif isinstance(row, rows.MigrationChunkRow):
            found.holds_chunks = True
        elif isinstance(row, rows.OrderRow):  # Only orders follow.
            break
    return found


def summarize_replay(replay: Replay) -> ShardSummary:
    """Summarize the state that a replay has reached, and the rules that it is on."""
    found = summarize_venue(replay.venue)
    found.rules = replay.machine.rules
    return found


def summarize_history(
    shard: int, history: StoredHistory, progress: Progress = no_progress
) -> ShardSummary:
    """Summarize a shard as all of its history leaves it, committed or not."""
    recent = ShardSummary()
    replay = Replay(shard, history, progress=progress, on_chunk=recent.note_moves)
    found, due = summarize_replay(replay), 1
    for chunk in history.chunks(1, or_extracts=True):
        if chunk.first >= replay.first_event:
            break
        found.note_moves(chunk)
        if chunk.first == due:
            due = chunk.end
    for symbol, moves in recent.moves.items():
        found.moves.setdefault(symbol, []).extend(moves)
    found.has_all_moves = due == replay.first_event
    return found


def newest_map(summaries: Mapping[int, ShardSummary]) -> SymbolMap:
    """Return the map with the highest version that any of the shards holds."""
    return max((summaries[shard].map for shard in sorted(summaries)), key=lambda each: each.version)


def known_symbols(summaries: Iterable[ShardSummary]) -> list[str]:
    """Return, in order, every symbol that a shard lists or knows to have moved."""
    symbols: set[str] = set()
    for summary in summaries:
        symbols.update(summary.listed, summary.moves, summary.map.placed)
        if summary.map.move is not None:
            symbols.add(summary.map.move.symbol)
    return sorted(symbols)


def listing_problems(summaries: Mapping[int, ShardSummary]) -> list[str]:
    """Describe each symbol that is not listed exactly once, where the newest map has it.

    A move may be under way. Nothing is assumed of a shard that has not been summarized.
    """
    newest, problems = newest_map(summaries), []
    for symbol in known_symbols(summaries.values()):
        listing = [shard for shard in sorted(summaries) if symbol in summaries[shard].listed]
        allowed, is_in_transit = [newest.shard_of(symbol)], False
        if (move := newest.move) is not None and move.symbol == symbol:
            allowed, source = [move.source, move.target], summaries.get(move.source)
            is_in_transit = source is not None and source.holds_chunks and source.map.move == move
        mapped = f"the symbol map has it on shard {allowed[0]}"
        if len(listing) > 1:
            problems.append(f"{symbol} is listed on shards {' and '.join(map(str, listing))}")
        elif listing and listing[0] not in allowed and newest.version:
            problems.append(f"{symbol} is listed on shard {listing[0]}, but {mapped}")
        elif not listing and not is_in_transit and all(shard in summaries for shard in allowed):
            problems.append(f"{symbol} is listed on no shard, though {mapped}")
    return problems
