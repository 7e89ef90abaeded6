"""A client's route to whichever node leads a shard. No I/O: the gateway and the simulator share it.

Calls go to the node that is serving in the highest term. Whenever that changes, every unanswered
call is sent again, in the order in which it was made. Sessions make the repeats harmless.
"""

from dataclasses import dataclass

from quorumex.cluster.protocol.messages import Body, Request, Status
from quorumex.cluster.protocol.replies import RefusalCause, Refused


@dataclass(slots=True)
class RoutedRequest:
    id: int
    body: Body
    with_events: bool
    attempts: int = 0  # While this is 0, no node has seen the call.

    def was_refused_outright(self, refusal: Refused) -> bool:
        """Whether it is certain not to have applied. An earlier attempt might have."""
        return self.attempts == 1 and refusal.cause is not RefusalCause.REPLY_FORGOTTEN


class LeaderRoute:
    def __init__(self) -> None:
        self.outbox: list[tuple[int, Request]] = []  # Each after the id of the node to send it to.
        self.leader: int | None = None
        self._term = 0
        self._serving: dict[int, int] = {}  # Terms, by node.
        self._calls: dict[int, RoutedRequest] = {}
        self._last_id = 0

    def call(self, body: Body, *, with_events: bool = False) -> RoutedRequest:
        self._last_id += 1
        call = self._calls[self._last_id] = RoutedRequest(self._last_id, body, with_events)
        self._send(call)
        return call

    def finish(self, call_id: int) -> None:
        """Never send this call again, because it has been answered or given up."""
        self._calls.pop(call_id, None)

    def heard(self, node: int, status: Status) -> None:
        if status.serving:
            self._serving[node] = status.term
            self._choose_leader()
        else:
            self.lost(node)

    def lost(self, node: int) -> None:
        """Call this when a connection ends: whatever was on its way may have gone with it."""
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
