"""The replicated state machine: committed entries in, answers and events out.

It wraps the service in what every service needs: log time, timers, sessions and event numbers.
All of it follows from the entries alone, so every replica holds the same.
"""

from collections.abc import Callable, Iterator

from xxhash import xxh3_64_intdigest

from quorumex.cluster.answers import Answer, Applied, QueryReply
from quorumex.cluster.errors import ensure
from quorumex.cluster.events import EventChunk
from quorumex.cluster.inputs import Batch, Input, OpenSession, decode_proposal, encode
from quorumex.cluster.raft.records import DATA, Entry
from quorumex.cluster.service import Service
from quorumex.cluster.sessions import Sessions
from quorumex.journal.errors import NewerFormatError

FIRST_EPOCH = 1


class Machine:
    """It is also the `Step` that the service is given."""

    def __init__(
        self, service: Service, publish: Callable[[EventChunk], None], breathe: Callable[[], None]
    ) -> None:
        self.breathe = breathe
        self.epoch = FIRST_EPOCH
        self.time_ns = 0
        self.rules = 0
        # These three describe the last whole entry, so they may be read while a step breathes.
        self.applied = 0
        self.applied_hash = 0
        self.timer_ns: int | None = None

        self._service = service
        self._publish = publish
        self._sessions = Sessions(self.epoch)
        self._next_event = 1
        self._event_hash = 0

    def apply(self, entry: Entry) -> list[Answer]:
        """Apply the next entry, and return one answer for each of its inputs."""
        ensure(entry.index == self.applied + 1, "entries are applied in order")
        answers = self._apply_proposal(entry) if entry.kind == DATA else []
        self.applied, self.applied_hash = entry.index, self._event_hash
        self.timer_ns = self._service.next_timer_ns()
        return answers

    def query(self, request: bytes) -> QueryReply:
        return QueryReply(self._service.query(request, self.breathe), self.epoch, self._next_event)

    def emit(self, count: int, payload: bytes) -> None:
        if count > 0:
            header = self.epoch, self._next_event, count, self.applied + 1, self.time_ns
            seed = xxh3_64_intdigest(encode(header), self._event_hash)
            self._event_hash = xxh3_64_intdigest(payload, seed)
            self._next_event += count
            self._publish(EventChunk(*header, self._event_hash, payload))

    def snapshot(self) -> Iterator[bytes]:
        """All replicated state, in pieces that are the same on every replica."""
        yield encode(
            (self.epoch, self.applied, self.time_ns, self.rules, self._next_event, self._event_hash)
        )
        yield from self._sessions.snapshot()
        yield from self._service.snapshot()

    def _apply_proposal(self, entry: Entry) -> list[Answer]:
        proposal = decode_proposal(entry.data)
        if proposal.rules > self._service.rules:
            raise NewerFormatError(f"entry {entry.index}", proposal.rules, self._service.rules)
        self.rules = proposal.rules
        self.time_ns = max(self.time_ns, proposal.time_ns)  # Leaders' wall clocks differ, and jump.
        self._sessions.expire(self.time_ns, self.breathe)
        if self.timer_ns is not None and self.timer_ns <= self.time_ns:
            self._service.fire_timers(self)
        return [self._apply_input(item) for item in proposal.inputs]

    def _apply_input(self, item: Input) -> Answer:
        self.breathe()
        if isinstance(item, Batch):
            return self._sessions.apply_once(item, self.time_ns, self._apply_request)
        if isinstance(item, OpenSession):
            return self._sessions.open(item, self.time_ns)
        return self._sessions.close(item)

    def _apply_request(self, request: bytes) -> Applied:
        first = self._next_event
        reply = self._service.apply(self, request)
        return Applied(reply, self.epoch, first, self._next_event - first)
