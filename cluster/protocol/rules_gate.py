"""Decides when a shard may switch to a newer version of its service's rules. No I/O.

Each node *offers* the newest version that it, its operator and its clients allow. The leader
switches to the lowest offer, once it has a recent one from every member. Clients connect to every
node, so one that only a follower can see holds the switch back too.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from quorumex.cluster.raft.records import Members
from quorumex.cluster.state_machine.machine import FIRST_RULES, StateMachine

RECONNECT_S: Final = 10.0
"""How long a client has to come back, after it has lost a node or the node has started."""

_OFFER_LIFE_S: Final = 1.0
_LONGEST_PROBE_S: Final = 1.5


@dataclass
class _OldClient:
    """A connected client that lacks this node's newest rules."""

    host: str
    rules: int
    counts_from: float  # Until then it may be a status probe, which is forgotten when it leaves.


class RulesGate:
    """Tracks what holds back a switch of rules on one node, and the offers of its peers."""

    def __init__(
        self, me: int, machine: StateMachine, now: float, reconnect_s: float = RECONNECT_S
    ) -> None:
        self.is_held = False  # By the operator.
        self.is_founder = False  # A release that knows this gate made the node as a founder.
        self._me = me
        self._machine = machine
        self._reconnect_s = reconnect_s
        self._waits_until = now + reconnect_s
        self._clients: dict[int, _OldClient] = {}
        self._departures: dict[tuple[str, int], float] = {}  # Until when, by host and rules.
        self._offers: dict[int, tuple[int, float]] = {}  # By peer: its offer, and when it came.

    @property
    def is_new_shard(self) -> bool:
        """Whether the shard has yet to apply its first input, and so has no clients to wait for."""
        return self.is_founder and not self._machine.time_ns

    def client_connected(self, now: float, client: int, host: str, rules: int) -> None:
        if rules < self._machine.newest_rules:
            self._clients[client] = _OldClient(host, rules, now + _LONGEST_PROBE_S)

    def client_uses_service(self, client: int) -> None:
        """Record that a client is no status probe."""
        if old := self._clients.get(client):
            old.counts_from = -math.inf

    def client_copies_files(self, client: int) -> None:
        """Record that a client is a backup or a new node, to which the rules mean nothing."""
        self._clients.pop(client, None)

    def client_left(self, now: float, client: int) -> None:
        if (old := self._clients.pop(client, None)) and now >= old.counts_from:
            recent = {who: at for who, at in self._departures.items() if now < at}
            self._departures = recent | {(old.host, old.rules): now + self._reconnect_s}

    def heard(self, now: float, peer: int, offer: int) -> None:
        self._offers[peer] = offer, now

    def lost(self, peer: int) -> None:
        """Expire a peer's offer, because it may come back as an older release."""
        if peer in self._offers:
            self.heard(-math.inf, peer, self._offers[peer][0])

    def offer(self, now: float) -> int:
        """Return the newest version that this node allows."""
        return min((rules for rules, _ in self._limits(now)), default=self._machine.newest_rules)

    def holds(self, now: float) -> list[str]:
        """Return a sentence for each thing on this node that holds the switch back."""
        if self._machine.rules == self._machine.newest_rules:
            return []
        return sorted({reason for _, reason in self._limits(now)})

    def agreed(self, now: float, members: Members) -> int:
        """Return the newest version that every member allows.

        A new shard does not wait for a founder that has yet to start.
        """
        versions = [self.offer(now)]
        for peer in members.everyone:
            offer, heard_at = self._offers.get(peer, (self._machine.newest_rules, -math.inf))
            if peer != self._me:
                is_current = self.is_new_shard or now < heard_at + _OFFER_LIFE_S
                versions.append(offer if is_current else FIRST_RULES)
        return min(versions)

    def _limits(self, now: float) -> Iterator[tuple[int, str]]:
        """Yield each limit on this node's offer, with its reason."""
        in_force = self._machine.rules
        if self.is_held:
            yield in_force, f"node {self._me} has an operator's hold file"
        if now < self._waits_until and not self.is_new_shard:
            yield in_force, f"node {self._me} has just started, and waits for its clients"
        for old in self._clients.values():
            yield old.rules, f"a gateway or consumer on {old.host} has only version {old.rules}"
        for (host, rules), until in self._departures.items():
            if now < until:
                yield rules, f"a gateway or consumer on {host} with version {rules} may reconnect"
