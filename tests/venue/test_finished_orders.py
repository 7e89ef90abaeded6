"""Finished orders are remembered exactly as far as the limit says, wherever their blocks end."""

from random import Random

import pytest

from quorumex.engine.order import BUY, IOC, SELL
from quorumex.engine.price import ONE
from quorumex.venue.schema import commands as c
from quorumex.venue.schema import events, reads
from support.venues import LocalVenue


def unfilled(name):
    return c.NewOrder("ann", "X", str(name), BUY, 1, ONE, tif=IOC)


@pytest.mark.parametrize("limit", [1, 1023, 1024, 2500])
def test_an_id_is_a_duplicate_for_as_long_as_it_is_remembered(limit):
    random, host, twin, remembered = Random(limit), LocalVenue(), LocalVenue(), {}
    for each in (host, twin):
        each.apply(c.AddInstrument("X"), c.SetLimits(remembered_ids=limit))
    for _ in range(12):
        names = [random.randrange(3 * limit + 1) for _ in range(700)]
        twin.restore()
        results, _ = host.apply(*map(unfilled, names))
        assert twin.apply(*map(unfilled, names))[0] == results
        for name, result in zip(names, results, strict=True):
            assert result.reason == ("duplicate" if name in remembered else "")
            assert remembered.setdefault(name, result.order_id) == result.order_id
            if len(remembered) > limit:
                del remembered[next(iter(remembered))]
        assert twin.snapshot() == host.snapshot()


def test_an_id_that_was_used_on_two_days_names_the_later_order():
    host = LocalVenue()
    new_day = c.SetMarketState("X", c.MARKET_CLOSED), c.SetMarketState("X", c.MARKET_OPEN)
    results, _ = host.apply(c.AddInstrument("X"), unfilled("a"), *new_day, unfilled("a"))
    host.apply(*map(unfilled, range(1000)))
    for _ in range(2):
        [order] = host.ask(reads.GetOrder("", "ann", "X", "a")).orders
        assert order.order_id == results[-1].order_id != results[1].order_id
        host.restore()


def test_an_entry_is_not_finished_before_its_last_fill_has_been_covered():
    host = LocalVenue()
    given = c.Instructions(duration_ms=2, slices=2, take_profit=10 * ONE)
    entry = c.NewOrder("ann", "X", "e", BUY, 2, None, c.TWAP, stp=4, instructions=given)
    host.apply(c.AddInstrument("X"), c.NewOrder("bo", "X", "1", SELL, 1, 9 * ONE), entry)
    _, trade, new_exit = host.advance(1_000_000)
    assert (trade.buy.client_id, trade.sell.client_id) == ("e", "e")
    assert (type(new_exit), new_exit.qty) == (events.ExitSized, 1)
