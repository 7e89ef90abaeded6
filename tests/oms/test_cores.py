"""The OMS's cores, as tables: what goes in, and what must come out."""

from random import Random

import pytest

from quorumex.engine.order import BUY, SELL
from quorumex.engine.price import ONE
from quorumex.oms import pegs
from quorumex.oms.algos import Pov, Twap, Vwap
from quorumex.oms.groups import ENTRY, STOP_LOSS, TAKE_PROFIT, Bracket, Group
from quorumex.oms.hours import DAY_S, Hours
from quorumex.oms.pegs import CONVERT, NOTHING, REPLACE, SUBMIT, WITHDRAW, Grid, Peg, Quote
from quorumex.oms.stop_triggers import Stop, Stops

GRID = Grid(tick=2, lowest=90, highest=120, has_half_ticks=False)


@pytest.mark.parametrize(
    ("kind", "side", "offset", "limit", "bid", "ask", "expected"),
    [
        (pegs.PRIMARY, BUY, 2, 0, 100, 108, (102, "", False)),
        (pegs.PRIMARY, SELL, 2, 0, 100, 108, (106, "", False)),
        (pegs.MARKET, BUY, -2, 0, 100, 108, (106, "", False)),
        (pegs.MARKET, SELL, -2, 0, 100, 108, (102, "", False)),
        (pegs.MIDPOINT, BUY, 2, 0, 100, 108, (106, "", False)),
        (pegs.DARK, SELL, 2, 0, 100, 108, (106, "", False)),
        (pegs.MIDPOINT, BUY, 0, 0, 100, 106, (0, "half_tick", False)),
        (pegs.PRIMARY, BUY, 0, 0, 100, 0, (0, "one_sided", False)),
        (pegs.PRIMARY, BUY, 0, 0, 100, 100, (0, "locked_or_crossed", False)),
        (pegs.PRIMARY, BUY, 0, 0, 102, 100, (0, "locked_or_crossed", False)),
        (pegs.PRIMARY, BUY, -12, 0, 100, 108, (0, "outside_band", False)),
        (pegs.PRIMARY, BUY, 0, 100, 100, 108, (100, "", False)),
        (pegs.PRIMARY, BUY, 0, 98, 100, 108, (98, "", True)),
        (pegs.PRIMARY, SELL, 0, 110, 100, 108, (110, "", True)),
    ],
)
def test_a_peg_is_priced(kind, side, offset, limit, bid, ask, expected):
    assert (
        pegs.target_price(Peg(kind, side, offset, limit), Quote(bid, ask, True), GRID) == expected
    )


def test_a_market_peg_from_quote_to_quote():
    peg = Peg(pegs.MARKET, BUY, -2, 110)
    for ask, is_open, action, price in [
        (104, False, NOTHING, 0),
        (104, True, SUBMIT, 102),
        (104, True, NOTHING, 102),
        (108, True, REPLACE, 106),
        (104, True, NOTHING, 106),  # It does not retreat,
        (0, True, WITHDRAW, 106),
        (102, True, SUBMIT, 106),  # even after a hold.
        (114, True, CONVERT, 110),
    ]:
        assert (peg.decide(Quote(100, ask, is_open), GRID), peg.price) == (action, price)
        peg.placed()


@pytest.mark.parametrize(
    ("side", "stop_price", "trail", "prices"),
    [
        (SELL, 95, 0, [100, 96, 95]),
        (BUY, 105, 0, [104, 90, 106]),
        (SELL, 0, 5, [100, 96, 110, 106, 105]),
        (BUY, 0, 5, [100, 104, 90, 94, 99]),
    ],
)
def test_a_stop_fires_on_the_last_price_and_not_before(side, stop_price, trail, prices):
    stops, stop = Stops(lambda: None), Stop(1, side, stop_price, trail)
    stops.add(stop)
    assert [stops.tick(price) for price in prices] == [[]] * (len(prices) - 1) + [[stop]]


def test_a_price_costs_no_work_for_stops_that_only_follow_it():
    work = []
    stops, random = Stops(lambda: work.append(1)), Random(1)
    for number in range(1000):
        stops.add(Stop(number, SELL, 0, random.randint(50, 90)))
    assert [stops.tick(price) for price in range(100, 200)] == [[]] * 100
    assert work == []


@pytest.mark.parametrize(
    ("algo", "qty", "fills", "slices"),
    [
        (Twap(1, 0, 30, 3), 10, [4, 3, 3], [4, 3, 3]),
        (Twap(10, 0, 40, 4), 20, [10, 10, 0, 0], [10, 10, 0, 0]),
        (Twap(1, 0, 30, 3), 9, [1, 0, 8], [3, 5, 8]),
        (Vwap(1, 0, 30, [1, 2, 1]), 10, [2, 5, 3], [2, 5, 3]),
        (Vwap(10, 0, 30, [0, 1, 2]), 100, [0, 30, 70], [0, 30, 70]),
        (Pov(1, 0, 10, 25 * ONE), 60, [25, 20, 15], [25, 25, 15]),
    ],
)
def test_slices(algo, qty, fills, slices):
    """Others trade 100 before each slice."""
    volume = 0
    for filled, expected in zip(fills, slices, strict=True):
        assert algo.next_slice(qty, volume + 100) == expected
        qty, volume = qty - filled, volume + 100 + filled
        algo.sent(expected - filled, volume)


def test_a_pause_moves_the_slices_to_come():
    twap = Twap(1, 100, 30, 3)
    twap.next_slice(9, 0)
    twap.pause(105, 0)
    twap.resume(200, 0)
    assert twap.due_ns(201) == 205


def test_a_group_is_decided_once():
    group = Group()
    group.members += [1, 2, 3]
    assert (group.decide(2), group.decide(1)) == ([1, 3], [])


def test_a_bracket_covers_what_is_filled_and_not_closed():
    bracket = Bracket(1, 110, 90)
    bracket.order_ids[1:] = 2, 3
    bracket.filled(ENTRY, 30)
    bracket.filled(TAKE_PROFIT, 10)
    assert (bracket.exposure, bracket.end(STOP_LOSS), bracket.end(ENTRY)) == (20, [1, 2], [])


@pytest.mark.parametrize(
    ("utc_s", "state", "next_s"),
    [
        (0, "closed", 100),
        (100, "open", 200),
        (200, "closed", DAY_S + 100),
        (DAY_S + 150, "closed", DAY_S + 200),  # A holiday.
        (2 * DAY_S + 150, "closed", 2 * DAY_S + 200),  # A Saturday.
        (4 * DAY_S, "closed", 4 * DAY_S + 10),  # The clocks go forward by 95 seconds,
        (4 * DAY_S + 10, "open", 4 * DAY_S + 105),  # past the open.
    ],
)
def test_hours(utc_s, state, next_s):
    hours = Hours([(100, 1), (200, 0)], [1, 2, 3, 4, 5], [1], [(0, 0), (4 * DAY_S + 10, 95)])
    assert ["closed", "open"][hours.state_at(utc_s * 10**9)] == state
    assert hours.next_ns(utc_s * 10**9) == next_s * 10**9
