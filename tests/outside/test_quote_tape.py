"""A day of real quotes drives pegs and trailing stops, beside a model that looks at every order."""

import csv
import lzma
from collections import Counter
from dataclasses import dataclass
from random import Random

import pytest

from quorumex.engine.order import BUY, SELL
from quorumex.engine.price import ONE
from quorumex.oms import pegs
from quorumex.venue.schema import commands as c
from quorumex.venue.schema import events as e
from support.venues import LocalVenue

pytestmark = pytest.mark.outside

TAPE = "AMZN_2012-06-21_34200000_57600000_orderbook_1.csv.xz"
CENT = ONE // 100


@dataclass
class NaivePeg:
    """A reference model of one peg. `see` returns what a quote makes it do, if anything."""

    sign: int  # 1 to buy.
    kind: int
    offset: int
    limit: int
    price: int = 0
    is_working: bool = False
    is_done: bool = False

    def see(self, bid, ask):
        near, far = (bid, ask)[:: self.sign]
        if self.kind == pegs.PRIMARY:
            price = near + self.sign * self.offset
        elif self.kind == pegs.MARKET:
            price = far + self.sign * self.offset
            if self.price and (price - self.price) * self.sign < 0:
                price = self.price
        else:
            price = (bid + ask) // 2 + self.offset
        if bid >= ask or price % CENT:
            was_working, self.is_working = self.is_working, False
            return ("withdraw",) if was_working else None
        if (price - self.limit) * self.sign > 0:
            self.is_done = True
            return "convert", self.limit
        if self.is_working and price == self.price:
            return None
        action = "replace" if self.is_working else "submit"
        self.price, self.is_working = price, True
        return action, price


@dataclass
class NaiveTrail:
    """A reference model of one trailing stop."""

    sign: int
    trigger: int
    trail: int
    best: int = 0
    is_done: bool = False

    def see(self, bid, ask):
        price = bid if self.trigger == c.ON_BID else ask
        self.best = (min if self.sign == 1 else max)(self.best or price, price)
        stop_price = self.best + self.sign * self.trail
        self.is_done = (price - stop_price) * self.sign >= 0
        return ("triggered", stop_price, price) if self.is_done else None


def new_order(random, name, side, bid):
    """Return a random peg or trailing stop, and its reference model."""
    sign, given = 1 if side == BUY else -1, c.Instructions(reference=c.EXTERNAL)
    order = c.NewOrder("a", "AMZN", name, side, 1, instructions=given)
    if random.random() < 0.5:
        given.trigger, given.trail = (
            random.choice([c.ON_BID, c.ON_ASK]),
            random.randint(1, 150) * CENT,
        )
        order.order_type = c.TRAILING_STOP
        return order, NaiveTrail(sign, given.trigger, given.trail)
    given.peg, given.offset = random.randint(1, 4), random.randint(-3, 3) * CENT
    order.order_type, order.price = c.PEG, bid + sign * random.randint(30, 90) * CENT
    return order, NaivePeg(sign, given.peg, given.offset, order.price)


def decisions(events):
    """Yield a (client id, decision) pair for each trigger and reprice, in the models' form."""
    actions = {pegs.SUBMIT: "submit", pegs.REPLACE: "replace", pegs.CONVERT: "convert"}
    for event in events:
        if isinstance(event, e.Triggered):
            yield event.client_id, ("triggered", event.stop_price, event.seen_price)
        elif isinstance(event, e.Repriced):
            is_hold = event.action == pegs.WITHDRAW
            yield (
                event.client_id,
                ("withdraw",) if is_hold else (actions[event.action], event.price),
            )


@pytest.mark.parametrize("side", [BUY, SELL])  # One side at a time, so that nothing trades.
def test_pegs_and_trailing_stops_follow_the_tape_as_the_model_does(market_data, side):
    with lzma.open(market_data / TAPE, "rt") as tape:
        rows = list(csv.reader(tape))[1:]
    venue, random, live, seen = LocalVenue(), Random(side), {}, Counter()
    venue.apply(c.AddInstrument("AMZN"))
    for number, row in enumerate(rows):
        bid, ask = (int(row[column]) * ONE // 10_000 for column in (2, 0))
        expected = [(name, order.see(bid, ask)) for name, order in live.items()]
        expected = [pair for pair in expected if pair[1]]
        expected.sort(key=lambda pair: pair[1][0] == "triggered")  # Pegs reprice first.
        assert list(decisions(venue.apply(c.SetQuote("AMZN", bid, ask))[1])) == expected
        seen.update(decision[0] for _, decision in expected)

        if number % 100 == 0:
            order, naive = new_order(random, str(number), side, bid)
            live[order.client_id] = naive
            first = naive.see(bid, ask) or (isinstance(naive, NaivePeg) and ("withdraw",))
            assert [each for _, each in decisions(venue.apply(order)[1])] == (
                [first] if first else []
            )
        live = {name: order for name, order in live.items() if not order.is_done}
        if number % 5000 == 0:
            venue.restore()
    assert len(rows) == 57_515
    assert (
        min(seen[name] for name in ("submit", "replace", "withdraw", "convert", "triggered")) > 50
    )
