"""The leader lease: how it is renewed, when it lapses, and the follower promises that back it.

Each append makes its follower *promise* to help elect nobody for `promise_ms`. The follower's
answer carries the time at which the leader sent that append. Once a quorum has answered, the leader
holds the lease until `Timing.lease_s` after that time. This is shorter than a promise by enough to
allow for clock drift, so the lease ends before anyone else can be elected. No I/O.
"""

import math

from quorumex.cluster.settings import Timing


class Lease:
    """The leader's side: the time until which no other member can be elected."""

    def __init__(self, timing: Timing, now: float) -> None:
        self.end = -math.inf
        self._lease_s = timing.lease_s
        self._first_due = now + timing.lease_s

    def renew(self, acked_at: list[float], quorum: int) -> None:
        """Extend the lease as far as the answers of a quorum allow.

        `acked_at` holds, for each other voter, when the newest append that it answered was sent.
        The lease runs from a time of *sending*, because no promise can have started before that.
        """
        acked_at.sort(reverse=True)
        quorum_acked_at = acked_at[quorum - 2]  # The leader is one of the quorum.
        self.end = max(self.end, quorum_acked_at + self._lease_s)

    @property
    def lapses_at(self) -> float:
        """When the leader must step down. A new leader has one lease period to get its first."""
        return max(self.end, self._first_due)

    def has_lapsed(self, now: float) -> bool:
        return now >= self.lapses_at


class Promise:
    """The follower's side: until `end`, it grants no vote or pre-vote, and does not campaign.

    Only a leadership transfer overrides it, because the old leader has then given up its lease.
    """

    def __init__(self, timing: Timing, now: float) -> None:
        self.end = now
        self._timing = timing

    def renew(self, now: float) -> None:
        self.end = now + self._timing.promise_s
