"""A leader's desk: clients' requests, from their arrival to their answers.

A desk lasts for one term of leadership. When that ends it is thrown away, unanswered requests and
all; clients see the change of status and send them again to the next leader, in the same order.
"""

from collections import deque
from dataclasses import dataclass

from msgspec.structs import replace

from quorumex.cluster.answers import Answer, Applied, Cause, Refused, Transferring
from quorumex.cluster.errors import PeerError, ensure
from quorumex.cluster.events import EventLog
from quorumex.cluster.inputs import Batch, Input, OpenSession, Proposal, encode
from quorumex.cluster.machine import Machine
from quorumex.cluster.protocol import (
    MAX_REQUEST_BYTES,
    Open,
    Query,
    ReadEvents,
    Request,
    Response,
    Transfer,
)
from quorumex.cluster.raft.core import Raft
from quorumex.cluster.raft.leadership import Leadership
from quorumex.cluster.reads import EVENTS_PER_ANSWER_BYTES, Reads
from quorumex.cluster.settings import SessionLimits

_ENTRY_BYTES = 1 << 20  # An entry ends with the input that takes it past this.
_MAX_UNAPPLIED_BYTES = 4 << 20
_MAX_QUEUED_BYTES = 4 << 20
_GATEWAY_SESSIONS = 1024
_INPUT_OVERHEAD_BYTES = 256

Responses = list[tuple[int, Response]]  # Each after the id of the client to send it to.


@dataclass(slots=True)
class _Ticket:
    client: int
    request: Request
    weight_bytes: int = 0


class Desk:
    def __init__(
        self,
        raft: Raft,
        leadership: Leadership,
        machine: Machine,
        events: EventLog,
        reads: Reads,
        limits: SessionLimits,
        responses: Responses,
    ) -> None:
        self.leadership = leadership
        self.reads = reads
        self._raft = raft
        self._machine = machine
        self._events = events
        self._limits = limits
        self._responses = responses
        self._queued: deque[tuple[_Ticket, Input]] = deque()
        self._queued_bytes = 0
        self._proposed: dict[int, list[_Ticket]] = {}  # By index.
        self._proposed_bytes = 0

    @property
    def is_full(self) -> bool:
        """Stop reading from clients until this is false again."""
        return self._queued_bytes > _MAX_QUEUED_BYTES

    def take(self, now: float, client: int, request: Request) -> None:
        ticket, body = _Ticket(client, request), request.body
        if isinstance(body, Query | ReadEvents):
            self.reads.add(now, client, request.id, body)
        elif isinstance(body, Transfer):
            self._respond(ticket, self._transfer(now, body.heir))
        elif isinstance(body, Open):
            max_open = self._limits.max_open + (_GATEWAY_SESSIONS if body.for_gateway else 0)
            self._queue(ticket, OpenSession(body.owner, max_open, self._limits.idle_timeout_ms))
        else:
            self._queue(ticket, body)

    def propose(self, now: float, wall_ns: int, rules: int) -> None:
        """Turn the queue into entries. Inputs gather during a write, so batches need no timer."""
        raft = self._raft
        if raft.is_transferring or not raft.has_lease(now):
            return
        while self._entry_is_due(wall_ns):
            tickets, inputs, size = [], [], 0
            while self._queued and size < _ENTRY_BYTES:
                ticket, item = self._queued.popleft()
                tickets.append(ticket)
                inputs.append(item)
                size += ticket.weight_bytes
            self._queued_bytes -= size
            self._proposed_bytes += size
            index = raft.propose(now, encode(Proposal(wall_ns, rules, inputs)))
            ensure(index is not None, "a leader with a lease can propose")
            self._proposed[raft.log.last] = tickets

    def applied(self, index: int, answers: list[Answer]) -> None:
        if (tickets := self._proposed.pop(index, None)) is None:
            return
        for ticket, answer in zip(tickets, answers, strict=True):
            self._proposed_bytes -= ticket.weight_bytes
            if ticket.request.with_events and isinstance(answer, Applied):
                self._respond(ticket, self._with_events(answer))
            else:
                self._respond(ticket, answer)

    def _queue(self, ticket: _Ticket, item: Input) -> None:
        size = len(item.owner) + (len(item.request) if isinstance(item, Batch) else 0)
        if size > MAX_REQUEST_BYTES:
            raise PeerError(f"a request of {size} bytes is past the limit of {MAX_REQUEST_BYTES}")
        ticket.weight_bytes = size + _INPUT_OVERHEAD_BYTES
        self._queued.append((ticket, item))
        self._queued_bytes += ticket.weight_bytes

    def _entry_is_due(self, wall_ns: int) -> bool:
        if self._queued:
            return self._proposed_bytes < _MAX_UNAPPLIED_BYTES and (
                not self._raft.log.is_writing or self._queued_bytes >= _ENTRY_BYTES
            )
        timer_ns = self._machine.timer_ns
        return (
            timer_ns is not None
            and timer_ns <= max(wall_ns, self._machine.time_ns)
            and not self._proposed
        )

    def _transfer(self, now: float, heir: int | None) -> Transferring | Refused:
        raft, voters = self._raft, self._raft.log.members.voters
        if heir == raft.me:
            return Transferring(heir)
        if heir is not None and heir not in voters:
            names = ", ".join(map(str, voters))
            return Refused(Cause.BAD_TRANSFER, f"node {heir} is not one of the voters, {names}")
        for node in self.leadership.possible_heirs(now):
            if heir in (None, node) and raft.transfer(now, node):
                return Transferring(node)
        who = "every follower" if heir is None else f"node {heir}"
        return Refused(Cause.HEIR_NOT_READY, f"{who} is down or far behind")

    def _with_events(self, answer: Applied) -> Applied:
        end = answer.first_event + answer.event_count
        chunks = self._events.read(answer.first_event, end, EVENTS_PER_ANSWER_BYTES)
        if sum(chunk.weight_bytes for chunk in chunks) >= EVENTS_PER_ANSWER_BYTES:
            return answer
        return replace(answer, chunks=chunks)

    def _respond(self, ticket: _Ticket, answer: Answer) -> None:
        self._responses.append((ticket.client, Response(ticket.request.id, answer)))
