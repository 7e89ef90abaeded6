"""How the compactor paces its jobs, and reports those that fail or hang."""

from types import SimpleNamespace

import pytest

from quorumex.cluster.storage.compactor import USUAL_REST, Compactor
from support.histories import config_at


class HeldJobs:
    """A clock, and workers whose jobs run only when the test says."""

    def __init__(self):
        self.time_s, self.jobs, self.rests = 0.0, [], []

    def now(self):
        return self.time_s

    def wall_ns(self):
        return 0

    def in_background(self, job, on_done):
        self.jobs.append((job, on_done))

    in_forked_child = in_background

    def paced(self, items, rest_ratio):
        self.rests.append(rest_ratio())
        return iter(items)


@pytest.fixture
def held():
    return HeldJobs()


@pytest.fixture
def compactor(held, tmp_path):
    files = config_at(tmp_path, 1, "c").node_files(1)
    files.create(founding=True)
    store, raft = files.open_store(), SimpleNamespace(leadership=None)
    yield Compactor(store, raft, files.settings.archive, held, held)
    store.input_journal.close()
    store.event_journal.close()


def test_a_background_job_that_hangs_is_reported_until_it_ends(compactor, held):
    compactor.tick(0)
    held.time_s = 100
    compactor.tick(0)
    assert not compactor.housekeeping_error
    held.time_s = 200
    compactor.tick(0)
    assert "retention has made no progress" in compactor.housekeeping_error
    assert compactor.is_failing
    [(job, on_done)] = held.jobs
    job()
    on_done(None)
    assert (compactor.housekeeping_error, compactor.is_failing) == ("", False)


def test_another_attempt_does_not_end_a_failure(compactor, held):
    compactor.take_snapshot(SimpleNamespace(applied=1, next_event=1))
    held.jobs.pop()[1](OSError("it was killed"))
    compactor.take_snapshot(SimpleNamespace(applied=2, next_event=1))
    assert held.jobs
    assert compactor.is_failing


@pytest.mark.parametrize(
    ("interval_s", "entries", "rests_longer"), [(60, 100, True), (60, 1, False), (10, 100, False)]
)
def test_jobs_rest_longer_under_load_if_there_is_time(
    compactor, held, interval_s, entries, rests_longer
):
    def longest_rest(job):
        held.rests.clear()
        job()
        return max(held.rests, default=0)

    compactor.tick(0)
    [(retention, _)] = held.jobs
    held.time_s = interval_s
    compactor.tick(entries)
    machine = SimpleNamespace(applied=entries, next_event=1, time_ns=0, snapshot=lambda: [b"state"])
    compactor.take_snapshot(machine)
    snapshot, on_done = held.jobs[-1]
    assert (longest_rest(snapshot) > USUAL_REST) == rests_longer
    assert longest_rest(retention) == USUAL_REST  # The snapshot is waiting for it.
    on_done(OSError("it was killed"))
    assert (longest_rest(retention) > USUAL_REST) == rests_longer
