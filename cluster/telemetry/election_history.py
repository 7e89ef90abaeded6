"""Works out why this node came to lead, how long orders stalled, and why it stopped. No I/O."""

import math
from collections import deque
from typing import Final

from quorumex.cluster.raft.roles import Reason, Role, RoleChange
from quorumex.cluster.telemetry.vitals import ElectionCause, LeaderTerm, StepDownCause

_KEPT: Final = 16
_STEP_DOWN_CAUSES: Final = {
    Reason.HANDED_OVER: StepDownCause.TRANSFER,
    Reason.LEASE_LAPSED: StepDownCause.LEASE_LAPSED,
    Reason.DISK_STALLED: StepDownCause.DISK_STALLED,
}


class ElectionHistory:
    """This node's recent leader terms, and what it has seen of other leaders."""

    def __init__(self, me: int, promise_s: float) -> None:
        self.recent: deque[LeaderTerm] = deque(maxlen=_KEPT)
        self.leader = 0  # The last leader that was seen, which may be this node.
        self.seen_at = -math.inf
        self._me = me
        self._promise_s = promise_s
        self._silence = -math.inf, -math.inf  # The leader's last long silence: from, until.
        self._leader_disconnected = False
        self._cause = ElectionCause.STARTUP
        self._is_leading = False

    def saw_leader(self, now: float, node: int) -> None:
        if self.leader == node != self._me and now > self.seen_at + self._promise_s:
            self._silence = self.seen_at, now
        self.leader, self.seen_at, self._leader_disconnected = node, now, False

    def lost_link(self, node: int) -> None:
        self._leader_disconnected |= node == self.leader

    def changed(self, change: RoleChange, *, is_stopping: bool) -> StepDownCause | None:
        """Record a change of role. If it ends our leader term, return the cause."""
        if change.reason is Reason.INHERITED:
            self._cause = ElectionCause.TRANSFER
        elif change.role is Role.CANDIDATE:
            self._cause = self._cause_of_timeout()
        if not self._is_leading:
            return None
        ending = _STEP_DOWN_CAUSES.get(change.reason, StepDownCause.DEPOSED)
        if ending is StepDownCause.TRANSFER and is_stopping:
            ending = StepDownCause.SHUTDOWN
        self._is_leading, self.recent[-1].ending = False, ending
        return ending

    def serving(self, now: float, wall_ns: int, term: int) -> LeaderTerm | None:
        """Record that this node is serving. If that begins a leader term, return the term."""
        leader_term = None
        if not self._is_leading:
            # Heartbeats that come in one burst after a silence had only been held up.
            is_burst = self.seen_at < self._silence[1] + self._promise_s
            since = self._silence[0] if is_burst else self.seen_at
            stall_ms = math.ceil((now - since) * 1000) if self.leader else 0
            leader_term = LeaderTerm(term, self._cause, self.leader, wall_ns, stall_ms)
            self.recent.append(leader_term)
            self._is_leading = True
        self.saw_leader(now, self._me)
        return leader_term

    def _cause_of_timeout(self) -> ElectionCause:
        if not self.leader:
            return ElectionCause.STARTUP
        if self.leader == self._me:
            return ElectionCause.REELECTED
        return (
            ElectionCause.LEADER_LOST if self._leader_disconnected else ElectionCause.LEADER_SILENT
        )
