"""Finds entries in a stored history by their log time, and the reverse."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Final

from quorumex.cluster.offline.history import StoredHistory
from quorumex.cluster.raft.records import DATA
from quorumex.cluster.state_machine.inputs import Batch, OpenSession, ResetTime, decode_proposal
from quorumex.journal.errors import DamageError
from quorumex.journal.pack_store import Span

_LOOK_BACK_ENTRIES: Final = 256  # An entry without a stamp takes that of one so near before it.


def index_at(history: StoredHistory, time_ns: int) -> int | None:
    """Return the last entry that left log time at `time_ns` or earlier, which may be 0.

    If log time has been set back, that is the last time that it passed there. Returns None if the
    history has a gap there.
    """
    snapshots = history.packs.snapshots
    earlier = (s.last for s in reversed(snapshots.sizes) if snapshots.time_ns(s) <= time_ns)
    index = next(earlier, 0)
    index = max((at for at, ns in _resets(history, index) if ns <= time_ns), default=index)
    for entry in history.entries(index + 1):
        if entry.index != index + 1:
            return None
        if entry.kind == DATA and decode_proposal(entry.data).time_ns > time_ns:
            return index
        index = entry.index
    return index if index >= history.commit else None


def earliest_time(history: StoredHistory, start_ns: int) -> int:
    """Return a history's first time, given that of its start: it may have been set back since."""
    return min([start_ns, *(time_ns for _, time_ns in _resets(history, 0))])


def time_from(history: StoredHistory, first: int) -> int:
    """Return the first stamp from entry `first` on, or 0 if there is none."""
    return next(_stamps(history, first), 0)


def end_time(history: StoredHistory) -> int:
    """Return the time of a history's last stamp or snapshot, or 0 if it has neither."""
    last, snapshots = max(history.commit, history.log.last), history.packs.snapshots
    if stamps := deque(_stamps(history, max(1, last - _LOOK_BACK_ENTRIES)), maxlen=1):
        return stamps[0]
    return snapshots.open(max(snapshots.sizes)).index.time_ns if snapshots.sizes else 0


def _resets(history: StoredHistory, after: int) -> Iterator[tuple[int, int]]:
    """Yield the index and stamp of each entry past `after` that sets log time back.

    One comes between the start of an epoch, where a pack ends, and the first entry for a client.
    """
    for span in history.entry_spans():
        if span.first > after:
            with suppress(DamageError):  # It may lie beyond the time that is wanted.
                yield from _resets_at_start(history, span)


def _resets_at_start(history: StoredHistory, span: Span) -> Iterator[tuple[int, int]]:
    for entry in takewhile(lambda entry: entry.index <= span.last, history.entries(span.first)):
        if entry.kind == DATA:
            proposal = decode_proposal(entry.data)
            kinds = set(map(type, proposal.inputs))
            if ResetTime in kinds:
                yield entry.index, proposal.time_ns
            if kinds & {OpenSession, Batch}:
                return


def _stamps(history: StoredHistory, first: int) -> Iterator[int]:
    entries = (entry for entry in history.entries(first) if entry.kind == DATA)
    return (decode_proposal(entry.data).time_ns for entry in entries)
