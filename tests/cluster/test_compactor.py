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


def test_jobs_rest_longer_under_load_unless_a_snapshot_waits_for_them(compactor, held):
    def rests_of(job):
        held.rests.clear()
        job()
        return held.rests[:]

    compactor.tick(0)
    [(retention, _)] = held.jobs
    assert rests_of(retention) == [USUAL_REST]
    held.time_s = 1
    compactor.tick(100)
    assert rests_of(retention)[0] > USUAL_REST
    machine = SimpleNamespace(applied=100, next_event=1, time_ns=0, snapshot=lambda: [b"state"])
    compactor.take_snapshot(machine)
    assert rests_of(held.jobs[-1][0])[0] > USUAL_REST
    assert rests_of(retention) == [USUAL_REST]
