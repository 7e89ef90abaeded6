"""Each way for leadership to change gets its own cause, and its own explanation."""

import pytest

from quorumex.cluster.raft.roles import Reason, Role, RoleChange
from quorumex.cluster.telemetry.election_history import ElectionHistory
from quorumex.gateway.services.shard_health import elections


def win(history, now, term, reason=Reason.NO_LEADER):
    history.changed(RoleChange(Role.CANDIDATE, term, reason, 0), is_stopping=False)
    history.changed(RoleChange(Role.LEADER, term, Reason.WON, 0), is_stopping=False)
    return history.serving(now, 0, term)


@pytest.mark.parametrize(
    ("ending", "is_stopping", "disconnects", "cause", "explanation"),
    [
        (None, False, True, "leader_lost", "node 1 went down"),
        (None, False, False, "leader_silent", "node 1 went silent"),
        (Reason.LATER_TERM, False, False, "leader_silent", "node 1 went silent"),
        (Reason.DISK_STALLED, False, False, "leader_silent", "its disk stalled"),
        (Reason.LEASE_LAPSED, False, False, "leader_silent", "lease lapsed"),
        (Reason.HANDED_OVER, False, False, "transfer", "node 1 handed over"),
        (Reason.HANDED_OVER, True, True, "transfer", "node 1 was stopping"),
    ],
)
def test_a_change_of_leader(ending, is_stopping, disconnects, cause, explanation):
    old, new = ElectionHistory(1, 0.3), ElectionHistory(2, 0.3)
    first = win(old, 1, 1)
    new.saw_leader(4, 1)
    new.lost_link(1 if disconnects else 3)
    if ending:
        old.changed(RoleChange(Role.FOLLOWER, 1, ending, 2), is_stopping=is_stopping)
    second = win(new, 4.5, 2, Reason.INHERITED if cause == "transfer" else Reason.NO_LEADER)
    before, after = elections({1: (1, first), 2: (2, second)})
    assert (before.cause, before.stall_ms) == ("startup", 0)
    assert (after.cause, after.stall_ms) == (cause, 500)
    assert explanation in after.explanation


def test_a_leader_that_wins_again_counts_its_stall_from_when_it_last_served():
    history = ElectionHistory(1, 0.3)
    win(history, 1, 1)
    assert history.serving(7, 0, 1) is None
    history.changed(RoleChange(Role.FOLLOWER, 1, Reason.LEASE_LAPSED, 0), is_stopping=False)
    leader_term = win(history, 9, 2)
    assert (leader_term.cause, leader_term.stall_ms) == ("reelected", 2000)


def test_heartbeats_that_were_held_up_do_not_shorten_the_stall():
    history = ElectionHistory(2, 0.3)
    for now in (1, 7, 7.001):
        history.saw_leader(now, 1)
    assert win(history, 7.5, 2).stall_ms == 6500
