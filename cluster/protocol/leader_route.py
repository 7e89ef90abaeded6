"""A client's route to whichever node leads a shard. It does no I/O.

Calls go to the node that is serving in the highest term. Whenever that changes, every unanswered
call is sent again, in the order in which it was made. Sessions make the repeats harmless.
"""

from quorumex.cluster.protocol.messages import Body, Request, Status
from quorumex.cluster.protocol.replies import RefusalCause, Refused


class RoutedRequest:
    """An unanswered call, and how many times it has been sent."""

    def __init__(self, call_id: int, body: Body, *, with_events: bool) -> None:
        self.id = call_id
        self.body = body
        self.with_events = with_events
        self.attempts = 0  # While this is 0, no node has seen the call.

    def was_refused_outright(self, refusal: Refused) -> bool:
        """Whether this refusal proves that the call was never applied.

        After a resend it does not, because an earlier attempt might have been.
        """
        return self.attempts == 1 and refusal.cause is not RefusalCause.REPLY_FORGOTTEN


class LeaderRoute:
    """Tracks which node is serving, and puts the calls for it in `outbox`."""

    def __init__(self) -> None:
        self.outbox: list[tuple[int, Request]] = []  # (Destination node, request) pairs.
        self.leader: int | None = None
        self._term = 0
        self._serving: dict[int, int] = {}  # Terms, by node.
        self._calls: dict[int, RoutedRequest] = {}
        self._last_id = 0

    def call(self, body: Body, *, with_events: bool = False) -> RoutedRequest:
        """Start a call: it is sent at once if there is a leader, and otherwise when there is."""
        self._last_id += 1
        call = RoutedRequest(self._last_id, body, with_events=with_events)
        self._calls[call.id] = call
        self._send(call)
        return call

    def finish(self, call_id: int) -> None:
        """Never send this call again, because it has been answered or given up."""
        self._calls.pop(call_id, None)

    def heard(self, node: int, status: Status) -> None:
        """Update the choice of leader from a node's status."""
        if status.serving:
            self._serving[node] = status.term
            self._choose_leader()
        else:
            self.lost(node)

    def lost(self, node: int) -> None:
        """Stop routing to a node, because it has stopped serving or its connection has ended.

        Whatever was in flight to it may have been lost.
        """
        self._serving.pop(node, None)
        self._choose_leader()

    def _choose_leader(self) -> None:
        leader = max(self._serving, key=self._serving.__getitem__, default=None)
        term = 0 if leader is None else self._serving[leader]
        if (leader, term) != (self.leader, self._term):
            self.leader, self._term = leader, term
            for call in self._calls.values():
                self._send(call)

    def _send(self, call: RoutedRequest) -> None:
        if self.leader is not None:
            call.attempts += 1
            request = Request(call.id, self._term, call.body, call.with_events)
            self.outbox.append((self.leader, request))
