"""A command with its first-send time is never carried out twice, and a new one is not refused."""

import pytest

from quorumex.engine.order import BUY, IOC, SELL
from quorumex.engine.price import ONE
from quorumex.venue.schema import commands as c
from quorumex.venue.schema import reads
from quorumex.venue.state import forgotten_ids
from support.venues import LocalVenue, move_symbol, two_shards

SECOND = 10**9
NOW = 1_800_000_000 * SECOND
REOPEN = c.SetMarketState("X", c.MARKET_CLOSED), c.SetMarketState("X", c.MARKET_OPEN)


def order(name, account="ann"):
    return c.NewOrder(account, "X", name, BUY, 1, ONE, tif=IOC)


def reasons(venue, *commands, **options):
    return [result.reason for result in venue.apply(*commands, **options)[0]]


def set_up(venue):
    venue.time_ns = NOW
    resting = c.NewOrder("ann", "X", "rests", SELL, 100, 9 * ONE, tif=2)
    listings = c.AddInstrument("X"), c.AddInstrument("Y")
    assert not any(
        reasons(venue, c.SetLimits(remembered_ids=3), *listings, resting, map_version=99)
    )
    return venue


def keep_others_busy(venue):
    for number in range(5):
        sent_ns = venue.time_ns + 10 * venue.shard + number
        name = str(sent_ns)
        busy = order(name), c.MassCancel("ann", request_id=name)
        timed = (c.Conditional(each, sent_ns) for each in busy)
        assert reasons(venue, *timed, tenant="other", map_version=99) == ["", ""]


@pytest.fixture
def venue():
    return set_up(LocalVenue(rules=2))


each_command = pytest.mark.parametrize(
    "command",
    [
        order("1"),
        c.MultiLeg("ann", "1", [c.Leg("X", BUY, 1, ONE), c.Leg("Y", BUY, 1, ONE)]),
        c.Reduce("ann", "X", "rests", 1, "r"),
        c.MassCancel("never seen", "X", request_id="r"),
    ],
    ids=lambda command: type(command).__name__,
)


@each_command
@pytest.mark.parametrize("later_s", [0, 3600])
def test_a_resend_is_refused_after_its_id_is_forgotten_and_after_a_restore(venue, command, later_s):
    sent = c.Conditional(command, NOW)
    assert reasons(venue, sent, sent) == ["", "duplicate"]
    venue.restore()
    venue.advance(later_s * SECOND)
    keep_others_busy(venue)
    assert reasons(venue, sent) == ["too_old"]
    before = venue.snapshot()
    venue.restore()
    assert venue.snapshot() == before
    assert reasons(venue, sent, c.Conditional(command, NOW + 1)) == ["too_old", ""]


def test_a_mark_is_raised_with_the_default_number_of_ids_too(venue, monkeypatch):
    monkeypatch.setattr(venue.venue._state.forgotten, "_grace_ns", 0)
    assert reasons(venue, sent := c.Conditional(order("1"), NOW)) == [""]
    keep_others_busy(venue)
    assert venue.venue._state.find_account("", "ann").high_water_ns == NOW
    assert reasons(venue, sent, c.Conditional(order("1", "bo"), NOW)) == ["too_old", ""]


def test_an_id_is_free_on_a_later_day_but_no_earlier_use_can_be_resent(venue):
    first, second = c.Conditional(order("1"), NOW), c.Conditional(order("1"), NOW - 1)
    [accepted], _ = venue.apply(first)
    venue.apply(*REOPEN)
    assert reasons(venue, first, second) == ["duplicate", ""]
    venue.apply(*REOPEN, order("1"), *REOPEN)
    [again], _ = venue.apply(first)
    assert (again.reason, again.order_id) == ("duplicate", accepted.order_id)


@pytest.mark.parametrize("later_s", [0, 3600])
@pytest.mark.parametrize("is_forgotten", [False, True])
@pytest.mark.parametrize("command", [order("1"), c.Reduce("ann", "X", "rests", 1, "r")])
def test_a_resend_is_refused_after_a_move(command, is_forgotten, later_s):
    source, target = two_shards(rules=2)
    assert reasons(set_up(source), sent := c.Conditional(command, NOW)) == [""]
    source.advance(later_s * SECOND)
    target.time_ns = source.time_ns
    if is_forgotten:
        keep_others_busy(source)
    move_symbol(source, target, "X")
    target.apply(c.SetMarketState("X", c.MARKET_OPEN))
    assert reasons(target, sent) == ["too_old" if is_forgotten else "duplicate"]
    target.apply(c.SetLimits(remembered_ids=1), map_version=99)
    keep_others_busy(target)
    assert reasons(target, sent) == ["too_old"]


def test_a_mass_cancel_is_not_repeated_on_a_shard_that_has_got_its_first_symbol_since():
    source, target = two_shards(rules=2)
    sent, target.time_ns = c.Conditional(c.MassCancel("ann", request_id="r"), NOW), NOW
    assert reasons(set_up(source), sent, map_version=99) == [""]
    move_symbol(source, target, "X")
    assert reasons(source, sent) == reasons(target, sent, map_version=99) == ["duplicate"]


@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize("done_at", ["source", "target", "both"])
def test_a_mass_cancel_that_only_one_end_of_a_move_has_done_is_too_old(done_at, is_timed):
    source, target = two_shards(rules=2)
    plain, target.time_ns = c.MassCancel("ann", side=BUY, request_id="r"), NOW
    sent = c.Conditional(plain, NOW) if is_timed else plain
    set_up(source)
    move_symbol(source, target, "Y")
    for name, shard in (("source", source), ("target", target)):
        if done_at in (name, "both"):
            assert reasons(shard, sent, map_version=99) == [""]
    move_symbol(source, target, "X")
    expected = ["duplicate" if done_at == "both" else "too_old"]
    assert reasons(target, sent, map_version=99) == expected
    target.restore()
    assert reasons(target, sent, map_version=99) == expected


def test_a_shard_on_old_rules_takes_no_symbol_from_one_on_new_rules():
    source, target = two_shards(rules=2)
    set_up(source).apply(c.Conditional(order("1"), NOW))
    target.rules = 1
    assert set(move_symbol(source, target, "X")) == {"bad_move"}
    assert target.ask(reads.ListInstruments()).instruments == []


def test_new_orders_are_taken_though_overtaken_or_timed_alike_or_after_a_fast_clock(venue):
    fast = c.Conditional(order("fast"), NOW + 9 * SECOND)
    alike = [c.Conditional(order(str(number)), NOW) for number in range(20)]
    slow = c.Conditional(order("slow"), NOW - 30 * SECOND)
    assert not any(reasons(venue, fast, *alike, slow))
    assert reasons(venue, fast, alike[0]) == ["too_old"] * 2


@pytest.mark.slow
def test_what_is_kept_of_forgotten_ids_is_bounded(venue):
    count = forgotten_ids._MAX_RECENT + 10
    venue.apply(*(c.Conditional(order(str(n)), NOW - count + n) for n in range(count)))
    assert len(venue.venue._state.forgotten.recent) == forgotten_ids._MAX_RECENT
    assert reasons(venue, c.Conditional(order("0"), NOW - count)) == ["too_old"]


@each_command
@pytest.mark.parametrize(
    ("sent_ns", "reason"),
    [
        (NOW + 11 * SECOND, "clock_ahead"),
        (2**64 - 1, "clock_ahead"),
        (0, "too_old"),
        (-1, "too_old"),
    ],
)
def test_a_time_that_cannot_be_right_is_refused(venue, command, sent_ns, reason):
    assert reasons(venue, c.Conditional(command, sent_ns)) == [reason]


def test_a_first_send_time_needs_an_id(venue):
    assert reasons(venue, c.Conditional(c.Cancel("ann", "X", "rests"), NOW)) == ["missing_field"]


def test_an_order_is_refused_after_its_deadline_unless_it_is_a_resend(venue):
    legs = c.MultiLeg("ann", "3", [c.Leg("X", BUY, 1, ONE), c.Leg("Y", BUY, 1, ONE)])
    sent, *late = (c.Conditional(each, NOW, NOW) for each in (order("1"), order("2"), legs))
    assert reasons(venue, sent) == [""]
    venue.advance(1)
    assert reasons(venue, sent, *late) == ["duplicate", "deadline_passed", "deadline_passed"]


def test_a_mass_cancel_that_is_sent_again_spares_what_came_after_its_first_round():
    source, target = two_shards(rules=2)
    set_up(source).apply(c.NewOrder("ann", "Y", "before", BUY, 1, ONE))
    target.time_ns = NOW
    move_symbol(source, target, "X")
    first = [shard.apply(c.MassCancel("ann", side=BUY))[0][0] for shard in (source, target)]
    assert first[0].reason == "wrong_shard"
    source.apply(c.NewOrder("ann", "Y", "after", BUY, 1, ONE))
    target.apply(c.SetMarketState("X", c.MARKET_OPEN), c.NewOrder("ann", "X", "too", BUY, 1, ONE))
    again = c.Conditional(c.MassCancel("ann"), before_order_ids=[each.order_id for each in first])
    gone = [shard.apply(again, map_version=99)[1] for shard in (source, target)]
    assert [[event.client_id for event in events] for events in gone] == [["before"], ["rests"]]


def test_a_mass_cancel_that_reaches_the_target_after_a_move_spares_what_the_source_took_since():
    source, target = two_shards(rules=2)
    target.time_ns, version = NOW, source.ask(reads.GetPendingSync(0)).map_version
    [at_source], _ = set_up(source).apply(c.MassCancel("ann"), map_version=version)
    source.apply(c.NewOrder("ann", "X", "later", BUY, 1, ONE, tif=2))
    move_symbol(source, target, "X")
    [at_target], events = target.apply(c.MassCancel("ann"), map_version=version)
    assert (at_target.reason, events) == ("wrong_shard", [])
    cutoffs = [at_source.order_id, at_target.order_id]
    again = c.Conditional(c.MassCancel("ann"), before_order_ids=cutoffs)
    assert target.apply(again, map_version=99)[1] == []
