"""The figures and the verdict, from a stored record with its faults and waits changed."""

import gzip
import re
from pathlib import Path

import pytest

from quorumex.chaos.check.history import History, Write
from quorumex.chaos.drills import record
from quorumex.chaos.drills.report.formats import summary
from quorumex.chaos.drills.report.html import page
from quorumex.chaos.drills.report.plots import Plots
from quorumex.chaos.drills.report.verdict import judge
from quorumex.chaos.drills.script import Limits
from quorumex.journal.errors import StorageError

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


def judged(waits, spans, limits=Limits()):  # noqa: B008
    observed = record.load(GOLDEN)
    observed.has_log, observed.facts.faults = False, spans
    writes = [Write("", client, at, [], *end) for client, at, *end in waits]
    observed.history = History([], writes=writes)
    return judge(observed, limits), observed.history


def test_a_stall_is_shown_whole_though_most_of_it_was_no_failover():
    waits = [(0, 1, 11, "unknown"), (1, 1.5, 11.5, "acknowledged"), (0, 11, 12, "acknowledged")]
    waits += [(0, 12, 12.1, "acknowledged"), (0, 20, 21, "acknowledged")]
    span = record.FaultSpan("kill", "", 1, quorum_lost_s=1, healed_s=9.5, recovered_s=13)
    report, history = judged(waits, [span], Limits(max_failover_ms=3000, max_stall_ms=5000))
    figures = report.figures
    assert (figures.failover_ms, figures.stall_ms, figures.stalls_ms) == (2500, 11_000, [11_000])
    assert figures.stalled_ms == 12_000
    assert [check.name for check in report.checks if check.result == "failed"] == ["max_stall_ms"]
    assert "11000 ms at the longest, 12000 ms in all" in "\n".join(summary(report))
    assert all(text in page(report, history) for text in ("11,000 ms", "<dfn>failover</dfn>"))


def test_a_stall_that_never_ends_counts():
    report, _ = judged([(0, 1, 11, "unknown"), (0, 11, 21, "not_applied")], [])
    assert report.figures.stall_ms == 20_000


def test_the_latency_plot_breaks_its_lines_where_nothing_was_acknowledged():
    waits = [(0, at, at + 0.01, "acknowledged") for at in (0.1, 0.3, 0.5, 3.1, 5.1, 5.3)]
    drawn = Plots(*judged([*waits, (1, 1.1, 2, "unknown")], [])).latency()
    lines = re.findall(r'class="median" points="(.*?)"', drawn)
    assert [len(set(points.split())) for points in lines] == [3, 1, 2]
    assert drawn.count('class="unanswered"') == 1


def test_a_record_that_unpacks_to_far_more_than_a_real_one_is_refused(tmp_path):
    (tmp_path / record.FILE_NAME).write_bytes(gzip.compress(b" " * (1 << 20)) * 101)
    with pytest.raises(StorageError, match="100 times its packed size"):
        record.load(tmp_path)
