"""The ledger's arithmetic: average cost, profit and fees."""

from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from random import Random

import pytest

from quorumex.engine.price import ONE
from quorumex.posttrade.pnl import BUY, SELL, Fees, Fill, Mark, Position
from quorumex.posttrade.settings import Fee


def fill(signed_qty, price, time_ns=0):
    side = BUY if signed_qty > 0 else SELL
    return Fill("t", "a", time_ns, 0, 1, side, 1, "X", "id", 1, price, abs(signed_qty))


@pytest.mark.parametrize(
    ("trades", "qty", "cost", "realised", "unrealised_at_12"),
    [
        ([(10, 10), (10, 14)], 20, 240, 0, 0),
        ([(10, 10), (10, 14), (-5, 15)], 15, 180, 15, 0),
        ([(-10, 10), (4, 8)], -6, 60, 8, -12),
        ([(10, 10), (-25, 11)], -15, 165, 10, -15),
        ([(10, 10), (-10, 9)], 0, 0, -10, 0),
        ([(1, 10), (2, 11), (-1, 12)], 2, 22, 2, 2),  # 32/3 is rounded down, and nothing is lost.
    ],
)
def test_average_cost(trades, qty, cost, realised, unrealised_at_12):
    position = Position()
    for trade in trades:
        position.add(fill(*trade))
    assert (position.qty, position.cost, position.realised) == (qty, cost, realised)
    assert position.unrealised(Mark(0, 1, 12)) == unrealised_at_12


@pytest.mark.parametrize("seed", range(5))
def test_it_stays_within_rounding_of_exact_fractions_and_loses_no_cash(seed):
    random, position = Random(seed), Position()
    held, average, cash = 0, Fraction(0), 0
    for count in range(1, 300):
        qty, price = random.choice([1, -1]) * random.randint(1, 50), random.randint(1, 10**18)
        position.add(fill(qty, price))
        if held * qty >= 0:
            average = (average * abs(held) + price * abs(qty)) / abs(held + qty)
        elif abs(qty) > abs(held):
            average = Fraction(price)
        held, cash = held + qty, cash - qty * price
        assert abs(position.cost - average * abs(held)) <= count
        assert position.realised + position.unrealised(Mark(0, 1, 7)) == cash + held * 7


def test_fees_follow_their_schedule_and_their_cap():
    later = datetime(1970, 1, 1, 0, 1, tzinfo=UTC)
    fees = Fees([Fee(Decimal(10), Decimal(3), later), Fee(Decimal("2.5"))])
    assert fees.of(fill(1000, 10 * ONE)) == 2.5 * ONE
    assert fees.of(fill(-100, 10 * ONE, 60 * 10**9)) == ONE
    assert fees.of(fill(1000, 10 * ONE, 60 * 10**9)) == 3 * ONE
    assert Fees([]).of(fill(1000, ONE)) == 0
