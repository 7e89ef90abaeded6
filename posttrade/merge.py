"""Merges all the shards' event logs into one stream. No I/O.

Each shard's events stay in order, and so do each symbol's: a shard's log is not read past a
symbol's arrival until its departure has been read from the other's.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.posttrade.errors import HaltError
from quorumex.venue.schema.events import Event, SymbolMoved, decode_events

Decode = Callable[[bytes], list[Event]]
Places = dict[int, tuple[int, int]]  # By shard: its epoch, and the next event's sequence number.


def next_event(places: Places, shard: int) -> int:
    """Return the sequence number of a shard's next event: 1 if none has been read."""
    return places[shard][1] if shard in places else 1


class Cut(msgspec.Struct):
    """A position in the merged stream: how far each shard has been read. It is stored as JSON."""

    places: Places = {}
    # By symbol: how many departures and arrivals have been read, and the shard it last moved to.
    moves: dict[str, tuple[int, int]] = {}

    def next_event(self, shard: int) -> int:
        return next_event(self.places, shard)

    def copy(self) -> "Cut":
        return Cut(dict(self.places), dict(self.moves))


class Run(NamedTuple):
    """Consecutive events of one chunk."""

    shard: int
    chunk: EventChunk
    first: int
    events: list[Event]
    moves: dict[str, tuple[int, int]]  # `Cut.moves`, as of the first event.

    def moves_of(self, symbol: str) -> int:
        """Return how many moves between shards a symbol had completed by this run."""
        return self.moves[symbol][0] // 2 if symbol in self.moves else 0


def take(
    cut: Cut, shard: int, epoch: int, chunks: deque[EventChunk], decode: Decode = decode_events
) -> list[Run]:
    """Advance the cut through a shard's chunks, and return the runs of events that it passes.

    It stops at a symbol's arrival whose departure has not been read. Chunks that have been read to
    their end are removed from `chunks`.
    """
    check_epoch(cut.places, shard, epoch)
    runs = []
    while chunks:
        chunk, first = chunks[0], cut.next_event(shard)
        events = _decoded(shard, chunk, first, decode)
        # A run ends before a move, and a move is a run of its own.
        kinds = list(map(type, events))
        count = max(1, kinds.index(SymbolMoved)) if SymbolMoved in kinds else len(events)
        # A recovery replaces a listing by a move from a shard to itself, which orders nothing.
        if isinstance(move := events[0], SymbolMoved) and move.from_shard != move.to_shard:
            seen, target = cut.moves.get(move.symbol, (0, -1))
            if move.to_shard == shard and not (seen % 2 and target == shard):
                break
            cut.moves = cut.moves | {move.symbol: (seen + 1, move.to_shard)}
        runs.append(Run(shard, chunk, first, events[:count], cut.moves))
        cut.places[shard] = epoch, first + count
        if count == len(events):
            chunks.popleft()
    return runs


def check_epoch(places: Places, shard: int, epoch: int) -> None:
    """Raise `HaltError` if a shard's epoch is not the one in which it was last read."""
    if shard in places and places[shard][0] != epoch:
        raise HaltError(
            f"shard {shard} has gone from epoch {places[shard][0]} to {epoch}: it has been "
            "restored or recovered, and may lack trades that were read from it"
        )


def _decoded(shard: int, chunk: EventChunk, first: int, decode: Decode) -> list[Event]:
    """Return a chunk's events from `first` on. Raise `HaltError` for a gap or a bad chunk."""
    if not chunk.first <= first < chunk.end:
        raise HaltError(f"shard {shard} gave event {chunk.first} where {first} was due")
    try:
        events = decode(chunk.payload)
        if len(events) != chunk.count:
            raise ValueError(f"there are {len(events)}")
    except ValueError as error:
        named = f"events {chunk.first} to {chunk.end - 1} of shard {shard}"
        raise HaltError(f"{named} cannot be read: {error}") from None
    return events[first - chunk.first :]
