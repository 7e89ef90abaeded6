"""The shard's time of day: what a quorum of its voters' wall clocks agree on. No I/O.

Log time never goes back, so one entry stamped by a fast clock would stop every timer until the
true time had caught up. A node therefore takes the time from its own wall clock only while a quorum
bears it out. The members tell each other their clocks a few times a second, and a late report makes
a clock look slow, never fast. So while only a minority of the clocks is wrong, the shard's time is
never more than `TOLERANCE_NS` ahead of a right one.

While no quorum agrees (one of three voters is down, and another is wrong), the time runs on from
the last agreed one by the monotonic clock, but stays between the clocks that were heard.
"""

from typing import Final

from quorumex.cluster.clock import Clock
from quorumex.cluster.raft.records import Members

TOLERANCE_NS: Final = 500_000_000

_REPORT_LIFETIME_S: Final = 3.0


class ShardClock:
    """A `Clock` whose time of day is the shard's. Call `update` on every tick."""

    def __init__(self, me: int, own: Clock) -> None:
        self.now = own.now
        self.is_known = False  # A quorum's clocks have been heard lately.
        self.was_agreed = False  # A quorum's clocks have agreed, since this node started.
        self.skew_s = 0.0  # How far this node's wall clock is ahead of the shard's time.
        self._me = me
        self._own = own
        self._reports: dict[int, tuple[int, float]] = {}  # By peer: its time, and when it came.
        self._time = 0, own.now()  # The shard's time, and when it was worked out.

    @property
    def is_shared_by_all(self) -> bool:
        """Whether every peer that has been heard runs a release that reports its clock."""
        return all(wall_ns for wall_ns, _ in self._reports.values())

    def wall_ns(self) -> int:
        return _aged(*self._time, self.now())

    def heard(self, peer: int, wall_ns: int) -> None:
        """Record a peer's wall clock. Release 0.1.0 reports none, which is 0."""
        self._reports[peer] = wall_ns, self.now()

    def update(self, members: Members, log_time_ns: int) -> None:
        """Work the shard's time out again."""
        now, own_ns = self.now(), self._own.wall_ns()
        self._reports = {
            peer: report
            for peer, report in self._reports.items()
            if now < report[1] + _REPORT_LIFETIME_S
        }
        times = {
            peer: _aged(wall_ns, at, now) if wall_ns else own_ns
            for peer, (wall_ns, at) in self._reports.items()
        } | {self._me: own_ns}
        latest_first = sorted((times[n] for n in members.voters if n in times), reverse=True)
        expected_ns = _aged(*self._time, now)
        if not self.was_agreed:  # Log time is all there is to go by, and it grows during a replay.
            expected_ns = max(expected_ns, log_time_ns)
        self.is_known = len(latest_first) >= members.quorum
        if self.is_known:
            reached_ns = latest_first[members.quorum - 1]  # A quorum has come at least this far.
            if sum(_agree(each, reached_ns) for each in latest_first) >= members.quorum:
                self.was_agreed = True
                expected_ns = own_ns if _agree(own_ns, reached_ns) else reached_ns
            else:
                expected_ns = max(reached_ns, min(expected_ns, latest_first[0]))
        self._time = expected_ns, now
        self.skew_s = (own_ns - expected_ns) / 1e9 if self.is_known else 0.0


def _agree(first_ns: int, second_ns: int) -> bool:
    return abs(first_ns - second_ns) <= TOLERANCE_NS


def _aged(wall_ns: int, at: float, now: float) -> int:
    return wall_ns + int((now - at) * 1e9)
