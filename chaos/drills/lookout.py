"""Keeps asking a cluster how it is: who leads, who is down, and whether the replicas agree."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Final, Self

from quorumex.chaos.drills.record import LeaderSeen
from quorumex.client.access import Access
from quorumex.client.errors import QuorumexError
from quorumex.client.gateways import Gateways
from quorumex.ops.members import get_status
from quorumex.v1.admin_pb2 import NodeStatus

_INTERVAL_S: Final = 0.1
_TIMEOUT_S: Final = 3.0


class Lookout:
    def __init__(self, access: Access, clock: Callable[[], float]) -> None:
        self.leaders: list[LeaderSeen] = []
        self.disagreements: list[str] = []
        self.has_compared_all = False  # Every node's hash with every other's, at one index.
        self._gateways = Gateways(access, _TIMEOUT_S)
        self._clock = clock
        self._latest: tuple[float, list[NodeStatus]] = (-1.0, [])  # After when it was asked for.
        self._down_s: dict[int, float] = {}  # When each node was last seen down.
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._gateways.close()
        self._thread.join()

    def nodes(self, since_s: float = -1.0) -> list[NodeStatus]:
        """The members as they were last seen, or none if that was before `since_s`."""
        asked_s, nodes = self._latest
        return nodes if asked_s >= since_s else []

    def seen_down_since(self, since_s: float) -> set[int]:
        return {node for node, at_s in self._down_s.items() if at_s >= since_s}

    def _run(self) -> None:
        while not self._stop.is_set():
            asked_s = self._clock()
            with suppress(QuorumexError, ValueError):  # The latter, once the channel is closed.
                nodes = get_status(self._gateways).shards[0].nodes
                self._note([node for node in nodes if node.member], asked_s)
            self._stop.wait(_INTERVAL_S)

    def _note(self, nodes: list[NodeStatus], asked_s: float) -> None:
        leader = leader_among(nodes)
        if leader and (not self.leaders or leader.term > self.leaders[-1].term):
            self.leaders.append(LeaderSeen(asked_s, leader.id, leader.term))
        self._down_s = self._down_s | {n.id: self._clock() for n in nodes if n.role == "down"}
        first_at: dict[int, NodeStatus] = {}
        for node in (node for node in nodes if node.role != "down"):
            first = first_at.setdefault(node.applied_index, node)
            if first.state_hash != node.state_hash and not self.disagreements:
                where = f"at index {node.applied_index}"
                self.disagreements.append(f"nodes {first.id} and {node.id} differ {where}")
        self.has_compared_all = len(first_at) == 1 and all(node.role != "down" for node in nodes)
        self._latest = asked_s, nodes


def leader_among(nodes: list[NodeStatus]) -> NodeStatus | None:
    return max((n for n in nodes if n.role == "leader"), key=lambda n: n.term, default=None)
