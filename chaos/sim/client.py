"""A simulated gateway and its user: a production `Route`, and a session that keeps it busy.

It pipelines batches, makes consistent reads and follows the events, and tells the checker all
that it learns.
"""

from collections.abc import Callable
from functools import partial

from quorumex.chaos.sim.checker import Checker
from quorumex.chaos.sim.world import Violation, World
from quorumex.cluster.answers import (
    Answer,
    Applied,
    Cause,
    Done,
    Events,
    Opened,
    QueryReply,
    Refused,
)
from quorumex.cluster.inputs import Batch, SessionId
from quorumex.cluster.protocol import Body, Open, Query, ReadEvents, Request, Response, Status
from quorumex.cluster.route import Route

_MAX_UNANSWERED = 6


class SimClient:
    def __init__(
        self, world: World, checker: Checker, send: Callable[[int, Request], None]
    ) -> None:
        self.next_event = 1
        self._world = world
        self._checker = checker
        self._send = send
        self._route = Route()
        self._handlers: dict[int, Callable[[Answer], None]] = {}  # By call.
        self._session: SessionId | None = None
        self._last_batch = 0
        self._unanswered: dict[int, int] = {}  # Calls, by batch number.
        self._is_reading = False
        self._open_session()
        self._follow_events()

    @property
    def is_idle(self) -> bool:
        return self._session is not None and not self._unanswered and not self._is_reading

    def submit(self) -> None:
        session, number = self._session, self._last_batch + 1
        confirmed = min(self._unanswered, default=number) - 1
        if session is None or number - confirmed > _MAX_UNANSWERED:
            return
        kind = self._world.rng.choice(("plain", "plain", "timer", "long", "wide" * 400))
        name = f"{session.number}/{number}/{kind}".encode()
        batch = Batch(session, "client", number, confirmed, name)
        self._last_batch = number
        self._unanswered[number] = self._call(batch, partial(self._on_batch, batch))

    def read(self) -> None:
        if not self._is_reading:
            self._is_reading = True
            self._call(Query(b""), partial(self._on_count, self._checker.newest_seen))

    def insist(self, body: Body, then: Callable[[], None]) -> None:
        """Ask until it is done."""

        def answered(answer: Answer) -> None:
            if isinstance(answer, Done):
                then()
            elif isinstance(answer, Refused) and answer.cause is Cause.NOT_YET:
                self._world.after(0.05, partial(self.insist, body, then))
            else:
                raise Violation(f"{body} was answered with {answer}")

        self._call(body, answered)

    def receive(self, node: int, message: Response | Status) -> None:
        if isinstance(message, Status):
            self._route.heard(node, message)
        elif handler := self._handlers.pop(message.id, None):
            self._route.finish(message.id)
            handler(message.answer)
        self._flush()

    def lost(self, node: int) -> None:
        self._route.lost(node)
        self._flush()

    def _call(self, body: Body, handler: Callable[[Answer], None]) -> int:
        call = self._route.call(body, with_events=True)
        self._handlers[call.id] = handler
        self._flush()
        return call.id

    def _flush(self) -> None:
        outbox, self._route.outbox = self._route.outbox, []
        for node, request in outbox:
            self._send(node, request)

    def _open_session(self) -> None:
        def opened(answer: Answer) -> None:
            if not isinstance(answer, Opened):
                raise Violation(f"opening a session gave {answer}")
            self._session, self._last_batch = answer.session, 0

        for call in self._unanswered.values():
            self._route.finish(call)
            self._handlers.pop(call, None)
        self._session, self._unanswered = None, {}
        self._call(Open("client"), opened)

    def _on_batch(self, batch: Batch, answer: Answer) -> None:
        del self._unanswered[batch.number]
        if isinstance(answer, Refused) and answer.cause is Cause.UNKNOWN_SESSION:
            self._world.counts["expired sessions"] += 1
            self._open_session()
            return
        if not isinstance(answer, Applied) or any(
            c.payload != batch.request for c in answer.chunks
        ):
            raise Violation(f"batch {batch.number} was answered with {answer}")
        self._world.counts["acknowledged"] += 1
        self._checker.saw_event(int(answer.reply), batch.request)

    def _on_count(self, at_least: int, answer: Answer) -> None:
        if not isinstance(answer, QueryReply):
            raise Violation(f"a read was answered with {answer}")
        self._is_reading = False
        self._world.counts["reads"] += 1
        self._checker.saw_count(int(answer.reply), at_least)

    def _follow_events(self) -> None:
        def arrived(answer: Answer) -> None:
            if not isinstance(answer, Events):
                raise Violation(f"reading events gave {answer}")
            for chunk in answer.chunks:
                if chunk.first != self.next_event:
                    raise Violation(f"event {chunk.first} came in place of {self.next_event}")
                self._checker.saw_event(chunk.first, chunk.payload)
                self.next_event = chunk.end
            self._world.after(self._world.rng.random() * 0.2, self._follow_events)

        self._call(ReadEvents(self.next_event), arrived)
