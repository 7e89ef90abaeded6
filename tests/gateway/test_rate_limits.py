"""The rate limiter's token buckets, on a fake clock."""

import asyncio

import pytest

from quorumex.gateway.auth import command_access, rate_limits
from quorumex.gateway.auth.principal import Principal
from quorumex.gateway.auth.rate_limits import RateLimiter
from quorumex.gateway.errors import CallError
from quorumex.gateway.settings import GatewaySettings, Tier
from quorumex.venue.schema.commands import Cancel, MassCancel, NewOrder, SetLimits

TIER = Tier(20, 40)
ANN = {("commands", "t", "ann"): 1}


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def taken(buckets, demand):
    """Repeat a demand until it is refused, and return (times granted, retry delay in ms)."""
    for count in range(10_000):
        try:
            buckets.take(TIER, demand)
        except CallError as error:
            return count, error.retry_ms
    raise AssertionError("it was never refused")


def test_the_default_tiers():
    tiers = {"trader": Tier(20, 40), "bot": Tier(50, 100), "agent": Tier(500, 1000)}
    assert GatewaySettings().all_tiers() == tiers | {"unlimited": None}


def test_a_burst_is_allowed_and_then_the_rate():
    buckets = RateLimiter(clock := Clock())
    assert taken(buckets, ANN) == (40, pytest.approx(50, abs=1))
    assert taken(buckets, {("cancels", "t", "ann"): 1})[0] == 40
    assert taken(buckets, {("commands", "other", "ann"): 1})[0] == 40
    clock.now += 0.5
    assert taken(buckets, ANN)[0] == 10
    clock.now += 3600
    assert taken(buckets, ANN)[0] == 40


def test_what_remains_is_what_can_be_taken():
    buckets, [key] = RateLimiter(clock := Clock()), ANN
    assert buckets.remaining(TIER, key) == 40
    buckets.take(TIER, {key: 33})
    clock.now += 0.12
    assert buckets.remaining(TIER, key) == taken(buckets, ANN)[0] == 9
    assert buckets.remaining(TIER, key) == 0


def test_a_stream_that_gives_up_waiting_is_refunded():
    async def give_up():
        waiting = asyncio.create_task(buckets.wait_for(TIER, {("commands", "t", "ann"): 1000}))
        await asyncio.sleep(0)
        assert taken(buckets, ANN)[0] == 0
        waiting.cancel()
        await asyncio.wait([waiting])

    buckets = RateLimiter(Clock())
    asyncio.run(give_up())
    assert taken(buckets, ANN)[0] == 40


def test_the_buckets_are_bounded(monkeypatch):
    monkeypatch.setattr(rate_limits, "MAX_BUCKETS", 2000)
    buckets = RateLimiter(clock := Clock())
    for number in range(2000):
        buckets.take(TIER, {("commands", "t", str(number)): 1})
    assert taken(buckets, ANN)[0] == 0
    clock.now += 2
    assert taken(buckets, ANN)[0] == 40


def test_commands_are_counted_by_account_and_cancels_apart():
    principal = Principal("bot", "t", frozenset(["trader"]), frozenset(["a", "b"]), TIER, 0)
    batch = [NewOrder(account, "X", "1", 1, 1) for account in "aabc"]
    batch += [Cancel("a", "X", "1"), MassCancel("a"), SetLimits()]
    assert command_access.authorize(principal, batch) == {
        ("commands", "t", "a"): 2,
        ("commands", "t", "b"): 1,
        ("cancels", "t", "a"): 2,
        ("commands", "t", "bot"): 2,  # What is forbidden costs the subject, not the account.
    }
