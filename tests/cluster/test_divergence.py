"""Divergence detection: which replica stops when their hashes differ."""

import pytest

from quorumex.cluster.raft.records import Members
from quorumex.cluster.state_machine.divergence import DivergedError, DivergenceDetector, HashReport

MEMBERS = Members((1, 2, 3))


@pytest.fixture
def divergence():
    """Return the detector of node 1, whose hash at each index is ten times the index."""
    divergence = DivergenceDetector(0, 0)
    for index in range(1, 6):
        divergence.applied_next(10 * index)
    return divergence


def test_a_replica_that_a_quorum_agrees_with_goes_on(divergence):
    divergence.heard(2, HashReport(3, 99, {7: "other"}, 1))
    divergence.heard(3, HashReport(4, 40, {7: "same"}, 1))
    for now in (0, 100):
        divergence.check(now, MEMBERS, {7: "same"})
    assert divergence.peers_by_agreement({7: "same"}) == ([3], [2])


def test_a_report_from_ahead_is_checked_on_getting_there(divergence):
    for node in (2, 3):
        divergence.heard(node, HashReport(6, 99, {}, 1))
    divergence.check(0, MEMBERS, {})
    divergence.applied_next(60)
    with pytest.raises(DivergedError, match="entry 6") as caught:
        divergence.check(0, MEMBERS, {})
    assert caught.value.is_outvoted


def test_two_that_differ_with_no_third_to_ask_both_stop(divergence):
    divergence.heard(2, HashReport(5, 99, {}, 1))
    divergence.heard(3, HashReport(2, 20, {}, 1))  # It agreed before the difference arose.
    divergence.check(0, MEMBERS, {})
    with pytest.raises(DivergedError, match="quorumex verify") as caught:
        divergence.check(4, MEMBERS, {})
    assert not caught.value.is_outvoted
