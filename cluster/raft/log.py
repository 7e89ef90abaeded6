"""The Raft log: changed at once in memory, and written behind in the same order.

Every change is one journal record and gets the next *write number*. Whoever owns the disk calls
`take_writes`, appends them to the journal, and calls `wrote`. Recent entries stay in memory; older
ones are read back on demand.
"""

from array import array
from collections.abc import Callable

from quorumex.cluster.errors import ensure
from quorumex.cluster.raft.records import (
    MEMBERS,
    Base,
    Commit,
    Entry,
    Members,
    Record,
    Vote,
    decode_entry,
    decode_members,
    decode_record,
    encode,
)

_UNWRITTEN = -1
_ENTRY_OVERHEAD_BYTES = 128


def weight_bytes(entry: Entry) -> int:
    """Roughly what an entry costs in memory, so that limits bound empty entries too."""
    return len(entry.data) + _ENTRY_OVERHEAD_BYTES


def founding_record(voters: list[int]) -> bytes:
    """The first record in the journal of each member that founds a group."""
    return encode(Base(0, 0, Members(tuple(sorted(voters))), keep_tail=False))


class RaftLog:
    def __init__(self, read: Callable[[int], bytes], cache_bytes: int = 16 << 20) -> None:
        self.term = 0
        self.vote: int | None = None
        self.base = 0  # The log holds the entries from base + 1 to last.
        self.last = 0
        self.commit_hint = 0
        self.written = 0  # The newest write number,
        self.synced = 0  # and the newest that is on disk.
        self.unsynced_bytes = 0

        self._read = read
        self._terms = array("q", [0])  # These two start at the base.
        self._positions = array("q", [_UNWRITTEN])
        self._members = [(0, Members())]  # Each with the index at which it took effect.
        self._cache: dict[int, Entry] = {}  # The entries from _first_cached to last.
        self._first_cached = 1
        self._cache_room_bytes = cache_bytes
        self._waiting: list[Record] = []
        self._writing: list[Record] = []
        self._commit = 0

    # Reading

    @property
    def members(self) -> Members:
        """A change counts from the moment it is appended, and is undone if it is truncated."""
        return self._members[-1][1]

    @property
    def members_index(self) -> int:
        return self._members[-1][0]

    @property
    def last_term(self) -> int:
        return self._terms[-1]

    def term_at(self, index: int) -> int:
        ensure(self.base <= index <= self.last, "a term is read from within the log")
        return self._terms[index - self.base]

    def holds(self, index: int, term: int) -> bool:
        return self.base <= index <= self.last and self._terms[index - self.base] == term

    def is_in_memory(self, index: int) -> bool:
        return index >= self._first_cached

    def entry(self, index: int) -> Entry:
        ensure(self.base < index <= self.last, "an entry is read from within the log")
        entry = self._cache.get(index)
        if entry is None:
            entry = decode_entry(self._read(self._positions[index - self.base]))
            ensure(entry.index == index, "an entry is where it was put")
        return entry

    # Changing

    def append(self, entry: Entry) -> None:
        """Store an entry, in place of any at its index and after."""
        self.unsynced_bytes += weight_bytes(entry)
        self._change(entry)

    def set_vote(self, term: int, candidate: int | None) -> None:
        self._change(Vote(term, candidate))

    def rebase(self, index: int, term: int, members: Members, *, keep_tail: bool) -> None:
        self._change(Base(index, term, members, keep_tail))

    def note_commit(self, index: int) -> None:
        """Nothing depends on storing this soon, so it waits for a write that is needed anyway."""
        self._commit = index

    def store_commit(self) -> None:
        if self._commit > self.commit_hint:
            self._change(Commit(self._commit))

    # The disk's side

    def load(self, position: int, data: bytes) -> None:
        """Replay one record of the journal."""
        record = decode_record(data)
        self._apply(record)
        self._place(record, position)

    @property
    def is_writing(self) -> bool:
        return self.synced < self.written

    def take_writes(self) -> list[bytes]:
        """The records to append next. Empty while the last ones taken are still being written."""
        if self._writing or not self._waiting:
            return []
        self.store_commit()
        self._writing, self._waiting = self._waiting, []
        return [encode(record) for record in self._writing]

    def wrote(self, positions: list[int]) -> None:
        for record, position in zip(self._writing, positions, strict=True):
            self._place(record, position)
            if isinstance(record, Entry):
                self.unsynced_bytes -= weight_bytes(record)
        self.synced += len(self._writing)
        self._writing = []

    def _change(self, record: Record) -> None:
        self._apply(record)
        self._waiting.append(record)
        self.written += 1

    def _apply(self, record: Record) -> None:
        match record:
            case Entry():
                self._add(record)
            case Vote():
                self.term, self.vote = record.term, record.candidate
            case Commit():
                self.commit_hint = record.index
            case Base():
                self._move_base(record)

    def _add(self, entry: Entry) -> None:
        ensure(self.base < entry.index <= self.last + 1, "the log has no gaps")
        if entry.index <= self.last:
            self._truncate(entry.index - 1)
        self.last = entry.index
        self._terms.append(entry.term)
        self._positions.append(_UNWRITTEN)
        self._cache[entry.index] = entry
        self._cache_room_bytes -= weight_bytes(entry)
        if entry.kind == MEMBERS:
            self._members.append((entry.index, decode_members(entry.data)))

    def _truncate(self, last: int) -> None:
        for index in range(max(last + 1, self._first_cached), self.last + 1):
            self._uncache(index)
        self._first_cached = min(self._first_cached, last + 1)
        del self._terms[last + 1 - self.base :], self._positions[last + 1 - self.base :]
        self._members = [change for change in self._members if change[0] <= last]
        self.last = last

    def _move_base(self, base: Base) -> None:
        if not base.keep_tail:
            self._truncate(self.base)
        for index in range(self._first_cached, min(base.index, self.last) + 1):
            self._uncache(index)
        kept = base.index + 1 - self.base
        self._terms = array("q", [base.term]) + self._terms[kept:]
        self._positions = array("q", [_UNWRITTEN]) + self._positions[kept:]
        later = [change for change in self._members if change[0] > base.index]
        self._members = [(base.index, base.members), *later]
        self._first_cached = max(self._first_cached, base.index + 1)
        self.base, self.last = base.index, max(self.last, base.index)

    def _place(self, record: Record, position: int) -> None:
        """Note where a record went, unless it has been replaced since, and trim the cache."""
        if not isinstance(record, Entry) or not self.holds(record.index, record.term):
            return
        self._positions[record.index - self.base] = position
        while (
            self._cache_room_bytes < 0
            and self._first_cached <= self.last
            and self._positions[self._first_cached - self.base] != _UNWRITTEN
        ):
            self._uncache(self._first_cached)
            self._first_cached += 1

    def _uncache(self, index: int) -> None:
        self._cache_room_bytes += weight_bytes(self._cache.pop(index))
