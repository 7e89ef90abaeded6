"""Decides which copy of a symbol is the newest, and which moves the shards' histories lack.

A shard takes part in a move only once its map has that move, and gets a later map only after it has
done its part. So a listing is current as of its shard's map version, and a departure as of its
move's number. The highest of these is the newest copy, and it descends from all the others.
"""

import math
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from quorumex.cluster.offline.history import StoredHistory
from quorumex.cluster.state_machine.inputs import Batch, decode_proposal
from quorumex.journal.errors import StorageError
from quorumex.ops.admin.replay import Replay
from quorumex.ops.admin.shard_summary import LoggedMove, ShardSummary, newest_map, summarize_venue
from quorumex.venue.schema.commands import decode_batch
from quorumex.venue.schema.internal_commands import ImportChunk
from quorumex.venue.schema.symbol_map import Move

_Age = tuple[int, int]  # A map version, and then one of these steps of a move.
_LISTED, _DEPARTED, _ARRIVED = range(3)


class Migration(NamedTuple):
    """A symbol as it left a shard."""

    move: Move
    chunks: list[bytes]


class Placement(NamedTuple):
    """The shard that is to list a symbol, and where the newest copy of the symbol is.

    If it is neither listed there nor in a migration, no history holds it.
    """

    shard: int
    is_listed: bool = False
    migration: Migration | None = None


class Step(NamedTuple):
    """A departure or an arrival that `shard` has to log.

    It leads to the logged arrival of move number `before`, if to any. Steps of all symbols must be
    logged in that order, or a reader of the logs could wait on two shards for each other.
    """

    before: float
    symbol: str
    shard: int
    source: int
    target: int


def place(
    symbol: str, summaries: Mapping[int, ShardSummary], histories: Mapping[int, StoredHistory]
) -> Placement:
    """Find the newest copy of a symbol: a listing, or the migration of its last departure."""
    best, best_age = Placement(newest_map(summaries).shard_of(symbol)), (-2, _LISTED)
    for shard, summary in summaries.items():
        if symbol in summary.listed and (age := _listing_age(symbol, shard, summary)) > best_age:
            best, best_age = Placement(shard, is_listed=True), age
    for shard, summary in summaries.items():
        if symbol not in summary.listed and (summary.map.version, _DEPARTED) > best_age:
            left = _last_departure(symbol, shard, summary, histories[shard])
            if left is not None and (age := (left.move.number, _DEPARTED)) > best_age:
                best, best_age = Placement(left.move.target, migration=left), age
    return best


def _listing_age(symbol: str, shard: int, summary: ShardSummary) -> _Age:
    """Return how recent a listing is. One that its own shard's map disowns is the oldest."""
    move = summary.map.move
    if move is not None and (move.symbol, move.target) == (symbol, shard):
        return summary.map.version, _ARRIVED
    return summary.map.version if summary.map.shard_of(symbol) == shard else -1, _LISTED


def _last_departure(
    symbol: str, shard: int, summary: ShardSummary, history: StoredHistory
) -> Migration | None:
    """Return the symbol as it last left this shard, if the history still reaches back to then."""
    move, moves = summary.map.move, summary.moves.get(symbol)
    if summary.holds_chunks and move is not None and (move.symbol, move.source) == (symbol, shard):
        return Migration(move, Replay(shard, history).migration_chunks())
    if not moves or moves[-1].source != shard:
        return None
    try:
        replay = Replay(shard, history, moves[-1].entry)
    except StorageError:
        return None
    move, chunks = summarize_venue(replay.venue).map.move, replay.migration_chunks()
    if move is None or not chunks or (move.symbol, move.source) != (symbol, shard):
        return None
    return Migration(move, chunks)


def missing_steps(
    symbol: str,
    summaries: Mapping[int, ShardSummary],
    histories: Mapping[int, StoredHistory],
    placement: Placement,
) -> list[Step]:
    """Return the steps that make the symbol's logged moves one path to its placement.

    The ledger and the publisher wait at an arrival until they have read a departure for it. There
    are no steps if events have been deleted, since the logs cannot be read from their start then.
    The arrival of the placement's migration is left to the caller.
    """
    if not all(summary.has_all_moves for summary in summaries.values()):
        return []
    unread = {shard: deque(summary.moves.get(symbol, ())) for shard, summary in summaries.items()}
    source = at = newest_map(summaries).home_of(symbol)  # They differ on the way to `at`.
    steps: list[Step] = []
    goal, left = placement.shard, placement.migration

    def add(target: int, before: float = math.inf) -> None:
        """Log the arrival that is due, or else a departure to `target`."""
        nonlocal source, at
        steps.append(Step(before, symbol, at, source, target))
        source, at = at, target

    while waiting := [shard for shard, moves in unread.items() if moves]:
        if unread[at]:
            move = unread[at].popleft()
            if (move.target == at) == (source == at):
                return []  # No path can be made: it has been listed twice before.
            source, at = at, move.target
        else:
            number, _, shard = min(
                (_number_of(unread[s][0], histories[s]), unread[s][0].time_ns, s) for s in waiting
            )
            add(shard if source == at else at, number)
    if placement.is_listed:
        return steps if source == at == goal and all(s.shard != goal for s in steps) else []
    if source != at != goal:
        add(at)
    if source == at == goal and left is not None:
        add(left.move.source)
        add(at)
    if source == at != goal:
        add(goal)
    if source != at and left is None:
        add(goal)
    return steps


def _number_of(arrival: LoggedMove, history: StoredHistory) -> int:
    """Return the number of the move that an arrival ended, or 0 if its entry is gone."""
    entry = next(history.entries(arrival.entry), None)
    if entry is not None and entry.index == arrival.entry:
        for item in decode_proposal(entry.data).inputs:
            with suppress(msgspec.DecodeError):  # Another sender's batch may hold anything.
                for command in decode_batch(item.request).commands if type(item) is Batch else ():
                    if isinstance(command, ImportChunk):
                        return command.move
    return 0
