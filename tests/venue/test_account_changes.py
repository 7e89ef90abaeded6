"""A delayed or repeated `SetAccount` never undoes a later one, whatever the clocks say."""

import pytest

from quorumex.venue.schema import commands as c
from quorumex.venue.schema import internal_commands, reads
from support.venues import two_shards

HOUR = 3600 * 10**9
NOW = 500_000 * HOUR


class Shards:
    """Two shards with clocks of their own, between which a test copies kill switches."""

    def __init__(self, errors):
        self.venues = two_shards(rules=2)
        for venue, error in zip(self.venues, errors, strict=True):
            venue.time_ns = NOW + error

    def first_sent(self, *fields, at=NOW):
        seen = max(venue.account("ann").stamp for venue in self.venues)
        return c.Conditional(c.SetAccount("ann", *fields), at, None, seen)

    def apply(self, shard, command):
        return self.venues[shard].apply(command)[0][0].reason

    def sync(self):
        """Copy the pending kill switches, and return whether the account is enabled."""
        for origin, other in (self.venues, self.venues[::-1]):
            switches = origin.ask(reads.GetPendingSync(0)).switches
            other.apply(*map(internal_commands.CopyKillSwitch, switches))
        [enabled] = {venue.account("ann").enabled for venue in self.venues}
        return enabled


@pytest.fixture(params=[(0, 0), (HOUR, -HOUR), (-HOUR, HOUR)], ids=["right", "0 fast", "1 fast"])
def shards(request):
    shards = Shards(request.param)
    shards.apply(0, c.SetAccount("ann", False))
    assert not shards.sync()
    return shards


@pytest.mark.parametrize("is_synced", [False, True])
@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, 1), (1, 0)])
def test_a_delayed_enable_loses_to_a_later_disable(shards, first, second, is_synced):
    enable = shards.first_sent(True, at=NOW + HOUR)
    assert not shards.apply(second, shards.first_sent(False, at=NOW - HOUR))
    if is_synced:
        shards.sync()
    assert shards.apply(first, enable) == ("superseded" if is_synced or first == second else "")
    assert not shards.sync()
    assert not shards.apply(first, shards.first_sent(True, at=NOW - HOUR))
    assert shards.sync()


@pytest.mark.parametrize("has_version", [False, True])
@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, 1), (1, 0)])
def test_a_disable_wins_over_an_enable_that_it_has_not_seen(shards, first, second, has_version):
    enable, disable = shards.first_sent(True), shards.first_sent(False, at=NOW - HOUR)
    assert not shards.apply(first, enable)
    assert not shards.apply(second, disable if has_version else disable.command)
    assert not shards.sync()


@pytest.mark.parametrize("enabled", [False, True])
def test_a_repeat_succeeds_until_somebody_else_has_made_a_change(shards, enabled):
    change = shards.first_sent(enabled)
    assert [shards.apply(0, change), shards.apply(0, change), shards.sync()] == ["", "", enabled]
    shards.apply(1, shards.first_sent(not enabled))
    shards.sync()
    assert [shards.apply(shard, change) for shard in (0, 1)] == ["superseded"] * 2
    assert shards.sync() != enabled


def test_a_delayed_limit_loses_to_a_later_one_but_its_disable_holds(shards):
    shards.apply(0, shards.first_sent(True))
    alone, with_disable = shards.first_sent(None, "900"), shards.first_sent(False, "900")
    later = shards.first_sent(None, "10")
    outcomes = [shards.apply(0, each) for each in (later, later, alone, with_disable)]
    assert outcomes == ["", "", "superseded", ""]
    assert (shards.venues[0].account("ann").credit_limit, shards.sync()) == ("10", False)


@pytest.mark.parametrize("seen", [-1, 2**63 - 1])
def test_a_version_that_no_shard_gave_out_is_refused(shards, seen):
    assert shards.apply(0, c.Conditional(c.SetAccount("ann", True), NOW, None, seen)) == "bad_field"
