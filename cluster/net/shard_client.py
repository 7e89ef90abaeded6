"""The client of a shard's nodes: a `LeaderRoute` on real sockets, whose calls survive failover.

It stays connected to every node, so it hears of a new leader the moment there is one. It keeps to
the history of the first leader that it follows, and ignores any node that holds another,
unless that is a recovery of the shard: then it moves to the new history, for good.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from quorumex.cluster.net.link import Link
from quorumex.cluster.net.peers import addresses_of
from quorumex.cluster.protocol.leader_route import LeaderRoute, RoutedRequest
from quorumex.cluster.protocol.lineage import Lineage, conflict
from quorumex.cluster.protocol.messages import (
    CLIENT,
    FEATURES,
    MAX_READS_PER_CLIENT,
    Body,
    Introduction,
    Mark,
    Request,
    Response,
    Status,
)
from quorumex.cluster.protocol.replies import Answer
from quorumex.cluster.raft.records import Members
from quorumex.cluster.settings import Address, ShardSettings
from quorumex.cluster.state_machine.inputs import Batch

_CALL_OVERHEAD_BYTES = 1024
_MAX_PENDING_BYTES = MAX_READS_PER_CLIENT * _CALL_OVERHEAD_BYTES


@dataclass(slots=True)
class Pending:
    """A call that has been started, and the future for its answer."""

    call: RoutedRequest
    answer: asyncio.Future[Answer]
    weight_bytes: int
    started_at: float


class ShardClient:
    """Sends calls to a shard's leader, and tracks its nodes' statuses and membership."""

    def __init__(self, settings: ShardSettings, rules: int) -> None:
        """`rules` is the newest version of the service's rules that the caller implements."""
        self.settings = self._configured = settings
        self.statuses: dict[int, Status] = {}  # The latest of each node that is connected.
        self.heard_at: dict[int, float] = {}
        self.last_statuses: dict[int, Status] = {}  # The last status of each node that was lost.
        # Returns why a node with this status must not be followed, whatever its peers hold, or "".
        self.objection: Callable[[Status], str] = lambda _: ""
        self._introduction = Introduction(FEATURES, rules)
        self._lineage: Lineage | None = None  # The latest leader's.
        self._foreign: dict[int, str] = {}  # Why each node of another history is ignored.
        self._loop = asyncio.get_running_loop()
        self._route = LeaderRoute()
        self._pending: dict[int, Pending] = {}
        self._pending_bytes = 0
        self._changed = asyncio.Event()
        self._known_leader: int | None = None
        self._members = Members()
        self._links: dict[int, Link] = {}
        self._connect(settings.addresses)

    @property
    def leader(self) -> int | None:
        return self._route.leader

    @property
    def rules(self) -> int:
        """The newest version of the service's rules that a node has applied. It never goes back."""
        statuses = (*self.statuses.values(), *self.last_statuses.values())
        return max((status.rules for status in statuses), default=1)

    @property
    def has_room(self) -> bool:
        """Whether the unanswered calls are within their limit, so that another may start."""
        return self._pending_bytes < _MAX_PENDING_BYTES

    @property
    def pending_count(self) -> int:
        return len(self._pending)

    @property
    def refusals(self) -> dict[int, str]:
        """The reason that each node gave for refusing our connection, by node."""
        return {node: link.refusal for node, link in self._links.items() if link.refusal}

    def explain_no_leader(self) -> str:
        for node, refusal in self.refusals.items():
            return f"node {node} refuses this gateway: {refusal}"
        for node, cause in self._foreign.items():
            advice = "If the whole shard has been made anew, restart this gateway"
            return f"this gateway does not follow node {node}: {cause}. {advice}"
        up, size = len(self.statuses), len(self._links)
        return f"shard {self.settings.shard} has no leader ({up} of {size} nodes answer)"

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition on `leader` or `has_room`."""
        while not condition():
            await self._changed.wait()

    def start(self, body: Body, *, with_events: bool = False) -> Pending:
        """Send a call, now or when there is a leader, and again to each new one until `finish`."""
        size = _CALL_OVERHEAD_BYTES + (len(body.request) if isinstance(body, Batch) else 0)
        call = self._route.call(body, with_events=with_events)
        pending = Pending(call, self._loop.create_future(), size, time.monotonic())
        self._pending[call.id] = pending
        self._pending_bytes += size
        self._flush()
        return pending

    def finish(self, pending: Pending) -> None:
        """Stop trying. After this, `pending.call.attempts` is final."""
        if self._pending.pop(pending.call.id, None) is not None:
            self._route.finish(pending.call.id)
            had_room = self.has_room
            self._pending_bytes -= pending.weight_bytes
            if self.has_room and not had_room:
                self._notify()

    async def ask(self, body: Body) -> Answer:
        """Wait for room, send a call, and return its answer. It has no timeout."""
        await self.until(lambda: self.has_room)
        pending = self.start(body)
        try:
            return await pending.answer
        finally:
            self.finish(pending)

    def mark(self, text: str) -> None:
        """Send every connected node a mark: an annotation for its log and vitals."""
        for link in self._links.values():
            link.send(Request(0, 0, Mark(text)))

    def close(self) -> None:
        for link in self._links.values():
            link.close()

    def _on_message(self, node: int, message: Response | Status) -> None:
        if isinstance(message, Status):
            if cause := self.objection(message):
                self._foreign[node] = cause
                self._lost(node)
                return
            last = self.statuses.get(node)
            is_checked = last is not None and last.lineage and last.lineage == message.lineage
            if not is_checked and self._ignores(node, message):
                return
            self.statuses[node], self.heard_at[node] = message, self._loop.time()
            self._route.heard(node, message)
            if node == self.leader:
                self._keep_to(message.lineage_as(node))
            self._follow(message.members, is_leaders=node == self.leader)
            self._flush()
        elif pending := self._pending.get(message.id):
            self.finish(pending)
            if not pending.answer.done():
                pending.answer.set_result(message.answer)

    def _ignores(self, node: int, status: Status) -> bool:
        """Whether a node holds another history than our leaders have. If so, forget its status."""
        theirs = status.lineage_as(node)
        has_had_leader = status.commit_index > theirs.origin.index
        if self._lineage and has_had_leader and theirs.origin.supersedes(self._lineage.origin):
            self._members = Members()
            self._keep_to(theirs)
        cause = "" if self._lineage is None else conflict(self._lineage, theirs)
        self._foreign.pop(node, None)
        if cause:
            self._foreign[node] = cause
            self._lost(node)
            self.last_statuses.pop(node, None)
        return bool(cause)

    def _keep_to(self, leaders: Lineage) -> None:
        """Take the leader's lineage as the shard's, unless it tells less than the last did."""
        if not leaders.incarnation and self._lineage is not None:
            return
        leaders = replace(leaders, pins=leaders.pins | {leaders.node: leaders.incarnation})
        if leaders != self._lineage:
            self._lineage = leaders
            for node, status in (self.last_statuses | self.statuses).items():
                self._ignores(node, status)

    def _follow(self, members: Members, *, is_leaders: bool) -> None:
        """Update the links to match a reported membership.

        Any node may tell us of a new member, but only the leader that one has gone.
        """
        has_new_member = self.leader is None and members.highest_id > max(self._links)
        if members == self._members or not (is_leaders or has_new_member):
            return
        addresses = self.settings.addresses | addresses_of(members, self._configured)
        if is_leaders:
            self._members, addresses = members, {n: addresses[n] for n in members.everyone}
        self._connect(addresses)

    def _connect(self, addresses: dict[int, Address]) -> None:
        dialled, self.settings = (
            self.settings.addresses,
            replace(self.settings, addresses=addresses),
        )
        for node in [node for node in self._links if dialled[node] != addresses.get(node)]:
            self._links.pop(node).close()
            self._foreign.pop(node, None)
            self._lost(node)
        for node in addresses.keys() - self._links:
            handlers = partial(self._on_message, node), partial(self._lost, node)
            self._links[node] = Link(
                self.settings,
                CLIENT,
                node,
                addresses[node],
                *handlers,
                introduce=lambda: self._introduction,
            )

    def _lost(self, node: int) -> None:
        if node in self.statuses:
            self.last_statuses[node] = self.statuses.pop(node)
        self._route.lost(node)
        self._flush()

    def _flush(self) -> None:
        for node, request in self._route.outbox:
            if link := self._links.get(node):
                link.send_soon(request)
        self._route.outbox.clear()
        if self.leader != self._known_leader:
            self._known_leader = self.leader
            self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
