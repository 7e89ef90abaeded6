"""A simulated gateway and its user: a production `LeaderRoute`, and a session that keeps it busy.

It pipelines batches, makes consistent reads and follows the events. All that it learns goes into
the workload's history, as the gateway would have translated it.
"""

from collections.abc import Callable
from functools import partial

from quorumex.chaos.check.history import Plain, Write
from quorumex.chaos.load.workload import BOOK_DEPTH, SYMBOLS, Workload, api_commands
from quorumex.chaos.sim.invariants import InvariantChecker
from quorumex.chaos.sim.world import Violation, World
from quorumex.cluster.protocol.leader_route import LeaderRoute, RoutedRequest
from quorumex.cluster.protocol.messages import (
    Body,
    Open,
    Query,
    ReadEvents,
    Request,
    Response,
    Status,
)
from quorumex.cluster.protocol.replies import (
    Answer,
    Applied,
    Done,
    Events,
    Opened,
    QueryReply,
    RefusalCause,
    Refused,
)
from quorumex.cluster.state_machine.inputs import Batch, SessionId
from quorumex.gateway.codec import to_api, to_venue
from quorumex.gateway.shards.client import expect
from quorumex.venue.schema.commands import encode
from quorumex.venue.schema.reads import BookView, GetBook, decode_view

_MAX_UNANSWERED = 6


class SimClient:
    """One client. It raises `Violation` on any answer that the protocol does not allow."""

    def __init__(
        self,
        number: int,
        world: World,
        workload: Workload,
        invariants: InvariantChecker,
        send: Callable[[int, Request], None],
    ) -> None:
        self.next_event = 1
        self._number = number
        self._world = world
        self._workload = workload
        self._invariants = invariants
        self._send = send
        self._route = LeaderRoute()
        self._handlers: dict[int, Callable[[Answer], None]] = {}  # By call.
        self._session: SessionId | None = None
        self._last_batch = 0
        self._unanswered: dict[int, tuple[RoutedRequest, Write | None]] = {}  # By batch number.
        self._log_time_ns = 0
        self._is_reading = False
        self._open_session()
        self._follow_events()

    @property
    def is_idle(self) -> bool:
        return self._session is not None and not self._unanswered and not self._is_reading

    def set_up(self) -> None:
        self._send_batch(self._workload.history.setup, None)

    def submit(self) -> None:
        """Send a new write, unless there is no session or too many are unanswered."""
        oldest = min(self._unanswered, default=self._last_batch + 1)
        if self._session is not None and self._last_batch + 1 - oldest < _MAX_UNANSWERED:
            write = self._workload.begin(self._number, self._world.time, self._log_time_ns)
            self._send_batch(write.commands, write)

    def read(self) -> None:
        """Read a random book, unless a read is under way."""
        if not self._is_reading:
            self._is_reading, symbol = True, self._world.rng.choice(SYMBOLS)
            query = Query(encode(GetBook(symbol, BOOK_DEPTH)))
            self._call(query, partial(self._on_book, self._world.time, symbol))

    def request_until_done(self, body: Body, then: Callable[[], None]) -> None:
        """Send a request again until it is answered with `Done`, and call `then`."""

        def answered(answer: Answer) -> None:
            if isinstance(answer, Done):
                then()
            elif isinstance(answer, Refused) and answer.cause is RefusalCause.NOT_YET:
                self._world.after(0.05, partial(self.request_until_done, body, then))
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
        """Handle the loss of the connection to a node."""
        self._route.lost(node)
        self._flush()

    def _call(self, body: Body, handler: Callable[[Answer], None]) -> RoutedRequest:
        call = self._route.call(body, with_events=True)
        self._handlers[call.id] = handler
        self._flush()
        return call

    def _flush(self) -> None:
        outbox, self._route.outbox = self._route.outbox, []
        for node, request in outbox:
            self._send(node, request)

    def _open_session(self) -> None:
        """Open a new session, and record the old one's unanswered writes as unknown."""

        def opened(answer: Answer) -> None:
            if not isinstance(answer, Opened):
                raise Violation(f"opening a session gave {answer}")
            self._session, self._last_batch = answer.session, 0

        for call, write in self._unanswered.values():
            self._route.finish(call.id)
            self._handlers.pop(call.id, None)
            if write is not None:
                self._workload.end(write, self._world.time, "unknown")
        self._session, self._unanswered = None, {}
        self._call(Open("client"), opened)

    def _send_batch(self, commands: list[Plain], write: Write | None) -> None:
        number = self._last_batch = self._last_batch + 1
        confirmed = min(self._unanswered, default=number) - 1
        request = to_venue.encode_batch(0, api_commands(commands))
        batch = Batch(expect(self._session, SessionId), "client", number, confirmed, request)
        self._unanswered[number] = self._call(batch, partial(self._on_batch, number)), write

    def _on_batch(self, number: int, answer: Answer) -> None:
        call, write = self._unanswered.pop(number)
        if isinstance(answer, Refused) and answer.cause is RefusalCause.UNKNOWN_SESSION:
            self._world.counts["expired sessions"] += 1
            if write is not None:
                is_refused = call.was_refused_outright(answer)
                self._workload.end(
                    write, self._world.time, "not_applied" if is_refused else "unknown"
                )
            self._open_session()
            return
        if not isinstance(answer, Applied):
            raise Violation(f"batch {number} was answered with {answer}")
        for chunk in answer.chunks:
            self._invariants.check_chunk(chunk)
            self._log_time_ns = chunk.time_ns
        if write is not None:
            self._world.counts["acknowledged"] += 1
            results = to_api.results_of(0, answer)
            self._workload.end(write, self._world.time, "acknowledged", results)

    def _on_book(self, sent_s: float, symbol: str, answer: Answer) -> None:
        if not isinstance(answer, QueryReply):
            raise Violation(f"a read was answered with {answer}")
        self._is_reading = False
        self._world.counts["reads"] += 1
        book = to_api.book(expect(decode_view(answer.reply), BookView))
        book.cursor.sequence = answer.next_event
        self._workload.record_read(self._number, sent_s, self._world.time, symbol, book)

    def _follow_events(self) -> None:
        def arrived(answer: Answer) -> None:
            if not isinstance(answer, Events):
                raise Violation(f"reading events gave {answer}")
            for chunk in answer.chunks:
                if chunk.first != self.next_event:
                    raise Violation(f"event {chunk.first} came in place of {self.next_event}")
                self._invariants.check_chunk(chunk)
                self.next_event = chunk.end
            self._world.after(self._world.rng.random() * 0.2, self._follow_events)

        self._call(ReadEvents(self.next_event), arrived)
