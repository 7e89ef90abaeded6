"""Who stops when replicas differ."""

import pytest

from quorumex.cluster.raft.records import Members
from quorumex.cluster.state_machine.divergence import Agreement, DivergedError, Report

MEMBERS = Members((1, 2, 3))


@pytest.fixture
def agreement():
    """Of node 1, whose hash at each index is ten times that."""
    agreement = Agreement(0, 0)
    for index in range(1, 6):
        agreement.applied_next(10 * index)
    return agreement


def test_a_replica_with_an_ally_goes_on(agreement):
    agreement.heard(2, Report(3, 99, {7: "other"}, 1))
    agreement.heard(3, Report(4, 40, {7: "quorumex_trials"}, 1))
    for now in (0, 100):
        agreement.check(now, MEMBERS, {7: "quorumex_trials"})
    assert agreement.rules_of_all(MEMBERS, me=1, mine=2) == 1


def test_a_report_from_ahead_is_checked_on_getting_there(agreement):
    for node in (2, 3):
        agreement.heard(node, Report(6, 99, {}, 1))
    agreement.check(0, MEMBERS, {})
    agreement.applied_next(60)
    with pytest.raises(DivergedError, match="entry 6") as caught:
        agreement.check(0, MEMBERS, {})
    assert caught.value.is_outvoted


def test_two_that_differ_with_no_third_to_ask_both_stop(agreement):
    agreement.heard(2, Report(5, 99, {}, 1))
    agreement.heard(3, Report(2, 20, {}, 1))  # It agreed before the difference arose.
    agreement.check(0, MEMBERS, {})
    with pytest.raises(DivergedError, match="quorumex verify") as caught:
        agreement.check(4, MEMBERS, {})
    assert not caught.value.is_outvoted
