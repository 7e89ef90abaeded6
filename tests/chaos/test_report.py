"""The figures and the verdict, from a stored record with its faults and waits changed."""

from pathlib import Path

import pytest

from quorumex.chaos.check.history import History, Write
from quorumex.chaos.drills import record
from quorumex.chaos.drills.report.verdict import judge
from quorumex.chaos.drills.script import Limits

GOLDEN = Path(__file__).parents[1] / "system" / "golden-drill"


@pytest.mark.parametrize(
    ("quorum_lost_s", "waits", "failover_ms"),
    [
        (None, [(0, 0.9, "acknowledged"), (0.95, 1.4, "acknowledged")], 400),
        (None, [(1, 2, "unknown"), (2, 2.5, "acknowledged"), (2.5, 2.6, "acknowledged")], 1500),
        (1, [(0.9, 5.2, "acknowledged")], 200),
        (4, [(1, 1.7, "acknowledged"), (3.9, 5.2, "acknowledged")], 700),
    ],
)
def test_a_failover_is_the_longest_wait_while_one_was_possible(quorum_lost_s, waits, failover_ms):
    observed = record.load(GOLDEN)
    observed.has_log = False
    observed.facts.faults = [record.FaultSpan("kill", "", 1, quorum_lost_s, 5, 6)]
    observed.history = History([], writes=[Write("", 0, at, [], *end) for at, *end in waits])
    assert judge(observed, Limits()).figures.failover_ms == failover_ms


def test_a_broken_promise_is_harm_and_a_missed_limit_is_not():
    observed = record.load(GOLDEN)
    slow = judge(observed, Limits(max_failover_ms=1))
    assert (slow.verdict, slow.shows_harm) == ("failed", False)
    observed.history.log.pop()
    assert judge(observed, Limits()).shows_harm
