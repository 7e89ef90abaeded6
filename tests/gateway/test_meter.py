"""What one subject may cost a gateway, and how long work takes turns."""

import asyncio
from functools import partial
from types import SimpleNamespace

import pytest

from quorumex.gateway import scheduler
from quorumex.gateway.auth.principal import Principal
from quorumex.gateway.call import Call
from quorumex.gateway.errors import CallError
from quorumex.gateway.meter import MAX_HELD_BYTES, MAX_READS, UNIT_BYTES, Meter
from quorumex.gateway.settings import Tier
from quorumex.gateway.transport.request_intake import (
    MAX_BYTES_PER_SECOND,
    MAX_READING,
    MAX_WAITING_IN_DEBT,
    RequestIntake,
)
from quorumex.gateway.transport.slow_requests import MAX_SLOW_REQUESTS, RequestReader

ANN, BOB, ROOT = (
    Principal(name, "t", frozenset(), None, tier, 0)
    for name, tier in (("ann", Tier(20, 40)), ("bob", Tier(20, 40)), ("root", None))
)


def read(meter, principal, size_bytes, source=0, answered=None):
    """Start a read, whose result is the error or None."""

    async def fetch():
        if answered is not None:
            await answered.wait()
        return bytes(size_bytes)

    async def run():
        try:
            await meter.read(Call(principal, 90, lambda: None), source, fetch)
        except CallError as error:
            return error.reason, error.retry_ms

    return asyncio.create_task(run())


def test_a_large_read_is_charged_by_its_size_to_its_subject_alone():
    async def run():
        meter = Meter(lambda: clock.now)
        assert not any([await read(meter, ANN, UNIT_BYTES - 1) for _ in range(100)])
        assert not await read(meter, ANN, 60 * UNIT_BYTES)
        assert await read(meter, ANN, 1) == ("RATE_LIMITED", 1000)
        assert not any([await read(meter, who, 999 * UNIT_BYTES) for who in (BOB, ROOT, ROOT)])
        assert await read(meter, BOB, 1) == ("RATE_LIMITED", 5000)
        clock.now += 1
        assert not await read(meter, ANN, 1)

    clock = SimpleNamespace(now=0.0)
    asyncio.run(run())


def test_reads_that_come_together_cannot_outrun_their_charge_or_hold_up_another_source():
    async def run():
        meter, answered = Meter(lambda: 0.0), asyncio.Event()
        reads = [read(meter, ANN, 50 * UNIT_BYTES, 0, answered) for _ in range(40)]
        assert not await read(meter, ANN, 1, source=1)
        answered.set()
        assert (await asyncio.gather(*reads)).count(None) == MAX_READS

    asyncio.run(run())


def test_unsent_answers_count_against_their_subject_until_their_calls_end():
    async def stall():
        meter.hold(ANN, MAX_HELD_BYTES)
        await asyncio.Event().wait()

    async def run():
        nonlocal meter
        meter, stalled = Meter(), asyncio.create_task(stall())
        assert (await read(meter, ANN, 1))[0] == "OVERLOADED"
        assert not await read(meter, BOB, 1)
        stalled.cancel()
        async with meter.sending(ANN, UNIT_BYTES):
            assert not await read(meter, ANN, 1)

    meter = None
    asyncio.run(run())


def test_owners_take_turns_and_the_loop_runs_between_slices(monkeypatch):
    def steps(name, count):
        for _ in range(count):
            log.append(name)
            clock.now += 0.0015
            yield
        return 1 / (count - 1)

    def tick():
        clock.now += 0.001
        if log[-1:] != ["."]:
            log.append(".")
        asyncio.get_running_loop().call_soon(tick)

    async def run():
        turns = scheduler.Scheduler()
        jobs = [("a", 20), ("a", 20), ("b", 1), ("c", 999)]
        tasks = [asyncio.create_task(turns.run(name, steps(name, n))) for name, n in jobs]
        tick()
        with pytest.raises(ZeroDivisionError):
            await tasks[2]
        tasks[3].cancel()
        assert await asyncio.gather(*tasks[:2]) == [1 / 19] * 2

    log, clock = [], SimpleNamespace(now=0.0)
    monkeypatch.setattr(scheduler, "time", SimpleNamespace(monotonic=lambda: clock.now))
    asyncio.run(run())
    slices = "".join(log).split(".")
    assert max(map(len, slices)) <= 7
    assert "".join(slices).index("b") <= 3
    assert log.count("c") < 10


def test_a_caller_keeps_only_its_newest_unfinished_requests():
    async def run():
        reader, arrived = RequestReader(), asyncio.Event()

        async def message():
            await arrived.wait()
            return b"whole"

        context = SimpleNamespace(read=message)
        callers = ["bob", *["ann"] * (MAX_SLOW_REQUESTS + 2)]
        reads = [asyncio.create_task(reader.read(context, caller)) for caller in callers]
        for oldest in reads[1:3]:
            with pytest.raises(CallError, match="arrive slowly"):
                await oldest
        arrived.set()
        assert set(await asyncio.gather(reads[0], *reads[3:])) == {b"whole"}

    asyncio.run(run())


def take_in(intake, principal, message):
    """Start reading a request, whose result is its size or the error's reason."""

    async def run():
        try:
            context, call = SimpleNamespace(read=message), Call(principal, 90, lambda: None)
            return len(await intake.read(context, call))
        except CallError as error:
            return error.reason

    return asyncio.create_task(run())


def test_once_a_subject_has_sent_too_much_a_few_calls_wait_and_the_rest_are_refused_unread():
    async def large():
        reads.append(None)
        return bytes(size)

    async def run():
        intake = RequestIntake(lambda: 0.0)
        assert [await take_in(intake, ANN, large) for _ in range(5)] == [size] * 5
        waiting = [take_in(intake, ANN, large) for _ in range(MAX_WAITING_IN_DEBT)]
        assert await take_in(intake, ANN, large) == "RATE_LIMITED"
        assert len(reads) == 5
        assert {await take_in(intake, who, large) for who in (BOB, *[ROOT] * 9)} == {size}
        assert set(await asyncio.gather(*waiting)) == {size}

    reads, size = [], MAX_BYTES_PER_SECOND // 4
    asyncio.run(run())


def test_a_burst_is_read_in_turn_with_another_subjects_call():
    async def message(who):
        await asyncio.sleep(0)
        order.append(who)
        return b"x"

    async def run():
        intake = RequestIntake()
        calls = [take_in(intake, who, partial(message, who)) for who in (*[ANN] * 1000, BOB)]
        assert await asyncio.gather(*calls) == [1] * 1001

    order = []
    asyncio.run(run())
    assert order.index(BOB) == MAX_READING


def test_calls_do_not_wait_behind_requests_that_never_finish():
    async def run():
        intake, never = RequestIntake(lambda: 0.0), asyncio.Event()
        calls = [take_in(intake, ANN, never.wait) for _ in range(1000)]
        outcomes = await asyncio.gather(*calls[2 * MAX_READING :])
        assert set(outcomes) == {"RATE_LIMITED"}

    asyncio.run(run())
