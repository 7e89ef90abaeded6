"""Polls a cluster's status in a drill: who leads, who is down, and whether the replicas agree."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Final, Self

from quorumex.chaos.drills.record import LeaderSeen
from quorumex.client.access import Access
from quorumex.client.errors import QuorumexError
from quorumex.client.gateways import Gateways
from quorumex.ops.admin.members import get_status, mark
from quorumex.v1.admin_pb2 import GetStatusResponse, NodeStatus

_INTERVAL_S: Final = 0.1
_TIMEOUT_S: Final = 3.0

Shards = list[list[NodeStatus]]  # The members of each shard.


class ClusterObserver:
    """Polls from a thread of its own, for the length of a `with` block."""

    def __init__(self, access: Access, clock: Callable[[], float]) -> None:
        self.leaders: list[LeaderSeen] = []
        self.disagreements: dict[int, str] = {}  # The first of each shard.
        self._gateways = Gateways(access, _TIMEOUT_S)
        self._clock = clock
        self._latest: tuple[float, Shards] = (-1.0, [])  # When it was asked for, and the answer.
        self._down_s: dict[int, float] = {}  # When each node was last seen down.
        self._compared_s: dict[int, float] = {}  # When each shard was last seen all at one index.
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._gateways.close()
        self._thread.join()

    def shards(self, since_s: float = -1.0) -> Shards:
        """Return the shards as last seen, or an empty list if that was before `since_s`."""
        asked_s, shards = self._latest
        return shards if asked_s >= since_s else []

    def mark(self, shard: int, text: str) -> None:
        """Put a mark, a remark about a shard, on the dashboard."""
        mark(self._gateways, shard, text)

    def has_compared_all(self, since_s: float) -> bool:
        """Whether every shard has had all its nodes' hashes compared since `since_s`."""
        shards = range(len(self.shards()))
        return bool(shards) and all(self._compared_s.get(n, -1.0) >= since_s for n in shards)

    def seen_down_since(self, since_s: float) -> set[int]:
        return {node for node, at_s in self._down_s.items() if at_s >= since_s}

    def _run(self) -> None:
        while not self._stop.is_set():
            asked_s = self._clock()
            with suppress(QuorumexError, ValueError):  # The latter, once the channel is closed.
                shards = members_of(get_status(self._gateways))
                for shard, nodes in enumerate(shards):
                    self._note(shard, nodes, asked_s)
                self._latest = asked_s, shards
            self._stop.wait(_INTERVAL_S)

    def _note(self, shard: int, nodes: list[NodeStatus], asked_s: float) -> None:
        leader = leader_among(nodes)
        if leader and all(leader.term > seen.term for seen in self.leaders if seen.shard == shard):
            self.leaders.append(LeaderSeen(asked_s, leader.id, leader.term, shard))
        self._down_s = self._down_s | {n.id: self._clock() for n in nodes if n.role == "down"}
        first_at: dict[int, NodeStatus] = {}
        for node in (node for node in nodes if node.role != "down"):
            first = first_at.setdefault(node.applied_index, node)
            if first.state_hash != node.state_hash:
                text = f"nodes {first.id} and {node.id} differ at index {node.applied_index}"
                self.disagreements = {shard: text} | self.disagreements
        if len(first_at) == 1 and all(node.role != "down" for node in nodes):
            self._compared_s[shard] = asked_s


def members_of(status: GetStatusResponse) -> Shards:
    return [[node for node in shard.nodes if node.member] for shard in status.shards]


def leader_among(nodes: list[NodeStatus]) -> NodeStatus | None:
    """Return the node that leads in the highest term, if any leads."""
    return max((n for n in nodes if n.role == "leader"), key=lambda n: n.term, default=None)
