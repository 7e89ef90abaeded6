"""The shard's time follows a quorum of its clocks, whichever one is wrong."""

import pytest

from quorumex.cluster.raft.records import Members
from quorumex.cluster.shard_clock import ShardClock

SECOND, HOUR = 10**9, 3600 * 10**9
START = 1_800_000_000 * SECOND
VOTERS = Members((1, 2, 3), learners=(4,))


class Clocks:
    """Node 1's view of the shard. Each node's wall clock has an error of its own."""

    def __init__(self):
        self.elapsed_s, self.own_error = 0.0, 0
        self.shard = ShardClock(1, self)

    def now(self):
        return self.elapsed_s

    def wall_ns(self):
        return self.true_ns + self.own_error

    @property
    def true_ns(self):
        return START + int(self.elapsed_s * SECOND)

    def error_after(self, seconds, own, peers):
        """Let time pass with these errors, and return the error of the shard's time."""
        self.elapsed_s, self.own_error = self.elapsed_s + seconds, own
        for peer, error in peers.items():
            self.shard.heard(peer, self.true_ns + error)
        self.shard.update(VOTERS, START)
        return self.shard.wall_ns() - self.true_ns


@pytest.mark.parametrize("error", [HOUR, -HOUR])
@pytest.mark.parametrize("wrong", [1, 2])
@pytest.mark.parametrize("third_is_up", [True, False])
def test_one_wrong_clock_does_not_move_the_time(error, wrong, third_is_up):
    clocks = Clocks()
    assert clocks.error_after(0, 0, {2: 0, 3: 0}) == 0
    for _ in range(10):
        peers = {2: error * (wrong == 2)} | ({3: 0} if third_is_up else {})
        assert clocks.error_after(1, error * (wrong == 1), peers) == 0
    assert clocks.shard.skew_s == error / SECOND * (wrong == 1)


def test_a_node_that_starts_with_a_fast_clock_and_one_peer_takes_the_peers():
    assert Clocks().error_after(100, HOUR, {2: 0}) == 0


def test_the_time_follows_a_quorum_that_is_set_together():
    clocks = Clocks()
    clocks.error_after(0, 0, {2: 0, 3: 0})
    assert clocks.error_after(1, 0, {2: HOUR, 3: HOUR}) == HOUR


def test_the_time_is_unknown_until_a_quorum_of_voters_is_heard_and_once_they_fall_silent():
    clocks = Clocks()
    clocks.error_after(0, HOUR, {4: HOUR})
    assert not clocks.shard.is_known
    clocks.error_after(1, 0, {2: 0})
    assert clocks.shard.is_known
    assert clocks.error_after(60, HOUR, {}) == 0
    assert not clocks.shard.is_known


def test_a_peer_of_the_first_release_does_not_keep_the_time_unknown():
    clocks = Clocks()
    clocks.shard.heard(2, 0)
    assert clocks.error_after(0, 0, {}) == 0
    assert clocks.shard.is_known
    assert not clocks.shard.is_shared_by_all
