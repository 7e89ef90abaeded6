"""The event log: what the service emitted, numbered from 1 and readable from any number.

Events are derived from the inputs, so they are written lazily and nothing waits for them. A
restart replays the inputs, checks that they give the stored events again, and adds what was lost.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Final

import msgspec

from quorumex.cluster.errors import ensure
from quorumex.cluster.storage.event_chunk import EventChunk, decode_chunk

_WRITE_AT_BYTES: Final = 1 << 20
_MAX_UNWRITTEN_BYTES: Final = 32 << 20
_CHUNK_OVERHEAD_BYTES: Final = 192
_CHUNKS_PER_DISK_READ: Final = 256

_encode = msgspec.msgpack.Encoder().encode


def weight_bytes(chunk: EventChunk) -> int:
    """Return roughly what a chunk costs in memory."""
    return len(chunk.payload) + _CHUNK_OVERHEAD_BYTES


class EventLog:
    """An index of the event journal, with the newest chunks cached and written behind."""

    def __init__(
        self, read_many: Callable[[Iterable[int]], Iterator[bytes]], cache_bytes: int = 4 << 20
    ) -> None:
        self.first = 1  # The log holds the events from here
        self.end = 1  # up to here. Earlier ones are in the archive, or gone.
        self._read_many = read_many
        self._hash = 0
        self._firsts = array("q")  # One per chunk.
        self._indexes = array("q")  # One per chunk.
        self._positions = array("q")  # One per chunk on disk.
        self._recent: deque[EventChunk] = deque()  # The newest chunks, all unwritten ones included.
        self._cache_room_bytes = cache_bytes
        self._waiting: list[EventChunk] = []
        self._writing: list[EventChunk] = []
        self._unwritten_bytes = 0
        self._write_due = False

    @property
    def is_full(self) -> bool:
        """Whether the disk is so far behind that applying must stop until it catches up."""
        return self._unwritten_bytes > _MAX_UNWRITTEN_BYTES

    def add(self, chunk: EventChunk) -> None:
        """Append a chunk. One that is already stored, as in a replay, is only checked."""
        if chunk.first < self.end:
            same = chunk.end < self.end or (chunk.end, chunk.hash) == (self.end, self._hash)
            ensure(same, "replaying the inputs gives the stored events")
            return
        self._index(chunk)
        self._recent.append(chunk)
        self._waiting.append(chunk)
        self._cache_room_bytes -= weight_bytes(chunk)
        self._unwritten_bytes += weight_bytes(chunk)

    def read(
        self, first: int, end: int, max_bytes: int, yield_point: Callable[[], None] = lambda: None
    ) -> tuple[EventChunk, ...]:
        """Return whole chunks with the events from `first` up to `end`.

        It stops early once `max_bytes` is passed.
        """
        chunks: list[EventChunk] = []
        while self.first <= first < min(end, self.end) and max_bytes > 0:
            slot = bisect_right(self._firsts, first) - 1
            from_end = len(self._firsts) - slot
            if from_end <= len(self._recent):
                found = [self._recent[-from_end]]
            else:
                found = self._read_from_disk(slot, end, max_bytes)
                yield_point()
            for chunk in found:
                chunks.append(chunk)
                first, max_bytes = chunk.first + chunk.count, max_bytes - weight_bytes(chunk)
        return tuple(chunks)

    def end_through(self, index: int) -> int:
        """Return the number of the first event that an entry after `index` has caused, or will."""
        slot = bisect_right(self._indexes, index)
        return self._firsts[slot] if slot < len(self._firsts) else self.end

    def skip_to(self, end: int, rolling_hash: int) -> None:
        """Empty the log and continue from event `end`, as after a snapshot that is ahead of it.

        Call it only while loading.
        """
        self.first, self.end, self._hash = end, end, rolling_hash
        del self._firsts[:], self._indexes[:], self._positions[:]

    @property
    def written_end(self) -> int:
        """The number of the first event that is not on disk yet."""
        written = len(self._positions)
        return self._firsts[written] if written < len(self._firsts) else self.end

    def positions(self, first: int, end: int) -> tuple[Sequence[int], Sequence[int]]:
        """Return the first events and positions of the written chunks that start in this range."""
        slots = slice(bisect_left(self._firsts, first), bisect_left(self._firsts, end))
        return self._firsts[slots], self._positions[slots]

    def trim(self, first: int) -> int:
        """Forget what is before `first`, and return the position from which the journal is needed.

        The last written chunk always stays, so that a restart knows where the events end.
        """
        count = min(bisect_left(self._firsts, first), len(self._positions) - 1)
        if count < 0:
            return 0
        del self._firsts[:count], self._indexes[:count], self._positions[:count]
        self.first = self._firsts[0]
        return self._positions[0]

    # The disk's side, as in `RaftLog`.

    def load(self, position: int, data: bytes) -> None:
        chunk = decode_chunk(data)
        if chunk.first > self.end:  # The events in between were archived, or came in a snapshot.
            self.skip_to(chunk.first, 0)
        self._index(chunk)
        self._positions.append(position)

    @property
    def is_writing(self) -> bool:
        return self._unwritten_bytes > 0

    def write_soon(self) -> None:
        """Have `take_writes` return the waiting chunks, however few they are."""
        self._write_due = bool(self._waiting)

    def take_writes(self) -> list[bytes]:
        if self._writing or not (self._write_due or self._unwritten_bytes >= _WRITE_AT_BYTES):
            return []
        self._writing, self._waiting, self._write_due = self._waiting, [], False
        return [_encode(chunk) for chunk in self._writing]

    def wrote(self, positions: list[int]) -> None:
        self._positions.extend(positions)
        self._unwritten_bytes -= sum(weight_bytes(chunk) for chunk in self._writing)
        self._writing = []
        while self._cache_room_bytes < 0 and len(self._recent) > len(self._waiting):
            self._cache_room_bytes += weight_bytes(self._recent.popleft())

    def _read_from_disk(self, slot: int, end: int, max_bytes: int) -> list[EventChunk]:
        """Return the chunk in this slot and a few after it, within the limits of `read`."""
        chunks: list[EventChunk] = []
        for record in self._read_many(self._positions[slot : slot + _CHUNKS_PER_DISK_READ]):
            chunks.append(chunk := decode_chunk(record))
            max_bytes -= weight_bytes(chunk)
            if max_bytes <= 0 or chunk.first + chunk.count >= end:
                break
        return chunks

    def _index(self, chunk: EventChunk) -> None:
        ensure(chunk.first == self.end, "events are numbered without gaps")
        self._firsts.append(chunk.first)
        self._indexes.append(chunk.index)
        self.end, self._hash = self.end + chunk.count, chunk.hash
