"""The forked child that writes a snapshot: one that hangs is killed, and a slow one is not."""

import asyncio
import os
import signal
import time

import pytest

from quorumex.cluster import workers

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def outcomes(*jobs):
    """Run each job in a forked child, one after another, and return their errors."""

    async def run():
        pool, errors = workers.OsWorkers(lambda on_done, error: on_done(error)), asyncio.Queue()
        found = []
        try:
            for job in jobs:
                pool.in_forked_child(job, errors.put_nowait)
                found.append(await asyncio.wait_for(errors.get(), 20))
        finally:
            pool.close()
        return found

    return asyncio.run(run())


def stop():
    os.kill(os.getpid(), signal.SIGSTOP)


def spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("job", "limit", "cause"),
    [(stop, "_MAX_IDLE_S", "made no progress"), (spin, "_MAX_WITHOUT_IO_S", "wrote nothing")],
)
def test_a_child_that_hangs_is_killed_and_the_next_one_works(monkeypatch, job, limit, cause):
    monkeypatch.setattr(workers, "_POLL_S", 0.02)
    monkeypatch.setattr(workers, limit, 0.5)
    hung, following = outcomes(job, lambda: None)
    assert isinstance(hung, OSError)
    assert cause in str(hung)
    assert following is None


def test_a_child_that_keeps_writing_may_outlast_the_limits(monkeypatch, tmp_path):
    def write_slowly():
        for _ in range(200):
            (tmp_path / "draft").write_bytes(b"x")
            time.sleep(0.01)

    for name, value in {"_POLL_S": 0.02, "_MAX_IDLE_S": 1, "_MAX_WITHOUT_IO_S": 1}.items():
        monkeypatch.setattr(workers, name, value)
    assert outcomes(write_slowly) == [None]
