"""What a read or a command costs does not grow with what it leaves alone. Costs are in steps."""

import sys
from random import Random

import pytest

from quorumex.chaos.load.mixed_flow import MixedFlow
from quorumex.engine.order import BUY, FOK, SELL
from quorumex.engine.price import ONE
from quorumex.venue.schema import commands as c
from quorumex.venue.schema import reads
from quorumex.venue.state import account, open_order_index
from support.venues import LocalVenue, command_of, move_symbol, two_shards

SMALL, LARGE = 400, 4000
TOP = 10_000 * ONE


def deep_market(levels):
    """Return a venue whose account "a" has `levels` orders on each side of three books."""
    host = LocalVenue(rules=2)
    host.apply(*(c.AddInstrument(symbol, ONE) for symbol in ("lit", "dark", "call", "empty")))
    host.apply(c.SetMarketState("call", c.MARKET_AUCTION))
    for n in range(1, levels + 1):
        group = c.Instructions(group=str(n // 2))
        results, _ = host.apply(
            c.NewOrder("a", "lit", str(n), BUY, 1, TOP - n * ONE),
            c.NewOrder("a", "dark", str(n), BUY, 1, TOP - n * ONE, hidden=True),
            c.NewOrder("a", "call", str(n), 1 + n // 2 % 2, 1, n * ONE, instructions=group),
        )
        assert not any(result.reason for result in results)
    stop = c.Instructions(stop_price=ONE, trigger=c.ON_BID)
    host.apply(c.NewOrder("b", "dark", "stop", SELL, 1, None, c.STOP, instructions=stop))
    return host


@pytest.fixture(scope="module")
def markets():
    return deep_market(SMALL), deep_market(LARGE)


def enter_and_cancel(host, symbol, name, price, **fields):
    order = c.NewOrder("a", symbol, name, BUY, 1, price, **fields)
    results, _ = host.apply(order, c.Cancel("a", symbol, name))
    assert not any(result.reason for result in results)


def unfillable(host, name):
    [result], _ = host.apply(c.NewOrder("b", "lit", name, SELL, 10**6, ONE, tif=FOK))
    assert (result.reason, result.filled) == ("", 0)


def indicative(host, name):
    enter_and_cancel(host, "call", name, ONE, instructions=c.Instructions(group=name))
    assert host.ask(reads.GetBook("call", 1)).indicative_price


def exposure(host, name):
    enter_and_cancel(host, "lit", name, ONE)
    assert host.account("a").exposure != "0"


OPERATIONS = {
    "far insert": lambda host, name: enter_and_cancel(host, "lit", name, ONE),
    "quote behind hidden levels": lambda host, name: enter_and_cancel(host, "dark", name, TOP),
    "unfillable FOK": unfillable,
    "indicative price": indicative,
    "exposure": exposure,
    "hidden book": lambda host, _: host.ask(reads.GetBook("dark", 10)).bids,
    "far page of levels": lambda host, _: host.ask(reads.GetLevels("lit", 2 * ONE, 0, 9)).bids,
    "last page of orders": lambda host, _: host.ask(reads.ListOpenOrders("", "a", "", 10**6, 9)),
    "orders of no symbol": lambda host, _: host.ask(reads.ListOpenOrders("", "a", "empty", 0, 9)),
    "mass cancel of a symbol": lambda host, _: host.apply(c.MassCancel("a", "empty")),
    "mass cancel of a side": lambda host, _: host.apply(c.MassCancel("a", "lit", SELL)),
}


def lines_run(work, *arguments):
    count, before = 0, sys.gettrace()

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        work(*arguments)
    finally:
        sys.settrace(before)
    return count


@pytest.mark.interpreted
@pytest.mark.parametrize("name", OPERATIONS)
def test_ten_times_the_book_costs_less_than_twice_as_much(markets, name):
    costs = []
    for host in markets:
        OPERATIONS[name](host, f"{name} 1")  # The first may build an index.
        costs.append(lines_run(OPERATIONS[name], host, f"{name} 2"))
    assert costs[1] < 2 * costs[0]


def test_pages_of_levels_make_up_the_book(markets):
    host, bids, below = markets[0], [], 0
    while page := host.ask(reads.GetLevels("lit", below, 0, 70)).bids:
        bids, below = bids + page, page[-1][0]
    assert bids == [(TOP - n * ONE, 1) for n in range(1, SMALL + 1)]
    asks = host.ask(reads.GetBook("call", 9)).asks
    assert host.ask(reads.GetLevels("call", 0, asks[2][0], 6)).asks == asks[3:]
    beyond = host.ask(reads.GetLevels("call", (1 << 64) - 1, (1 << 64) - 1, 1))
    assert (len(beyond.bids), beyond.asks) == (1, [])


def test_a_page_of_orders_ends_early_if_their_profiles_are_long():
    host, given = LocalVenue(), c.Instructions(duration_ms=10**6, profile=[ONE] * 1000)
    orders = [
        c.NewOrder("a", "X", str(n), BUY, 9, ONE, c.VWAP, instructions=given) for n in range(30)
    ]
    host.apply(c.AddInstrument("X"), *orders)
    page = host.ask(reads.ListOpenOrders("", "a", "", 0, 1000))
    rest = host.ask(reads.ListOpenOrders("", "a", "", page.orders[-1].order_id, 1000))
    assert (len(page.orders), page.more, len(rest.orders), rest.more) == (20, True, 10, False)


@pytest.mark.interpreted
@pytest.mark.parametrize("seed", range(2))
def test_what_is_kept_between_reads_agrees_with_working_it_out_afresh(seed, monkeypatch):
    monkeypatch.setattr(open_order_index, "_BLOCK_ORDERS", 3)
    random, symbols, names = Random(seed), ["X", "Y"], ["ann", "bob"]
    flow, keeps, fresh = MixedFlow(random, symbols, names, ""), LocalVenue(), LocalVenue()
    opening = flow.listings()
    for step in range(700):
        command = command_of(opening.pop() if opening else flow.next(0))
        if step % 70 == 69:
            command = c.SetMarketState(random.choice(symbols), c.MARKET_AUCTION)
        elif isinstance(command, c.NewOrder) and command.price and not command.instructions:
            command.instructions = c.Instructions(group=str(step // 40))
        name, symbol = random.choice(names), random.choice(symbols)
        questions = [
            reads.GetBook(symbol, 5),
            reads.GetAccounts([("", name)]),
            reads.ListOpenOrders("", name, random.choice(("", symbol)), step // 3, 9),
        ]
        outcomes = []
        for host, most_walked in ((keeps, 0), (fresh, 10**6)):
            monkeypatch.setattr(account, "MAX_WALKED_ORDERS", most_walked)
            outcomes.append((host.apply(command), *map(host.ask, questions)))
        assert outcomes[0] == outcomes[1]
        for instrument in fresh.venue._state.instruments.values():
            instrument.triggers.left_out.clear()


def test_a_large_account_is_still_searched_in_order_after_a_symbol_arrives():
    source, target = two_shards(2)
    source.apply(c.AddInstrument("X"), c.AddInstrument("Y"))
    for symbol in "XY":
        source.apply(*(c.NewOrder("a", symbol, str(n), BUY, 1, ONE, tif=2) for n in range(300)))
    for symbol in "YX":
        move_symbol(source, target, symbol)
        page = target.ask(reads.ListOpenOrders("", "a", "", 250, 1000)).orders
    assert [order.order_id for order in page] == list(range(251, 601))
