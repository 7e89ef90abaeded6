"""Every order type at once, with a twin venue that keeps being restored from its snapshot."""

from random import Random

import pytest

from quorumex.chaos.load.mixed_flow import MixedFlow
from quorumex.engine.order import AT_OPEN, BUY, SELL
from quorumex.engine.price import ONE, parse_amount
from quorumex.venue.schema import commands as c
from quorumex.venue.schema import events as e
from quorumex.venue.schema import reads
from support.blotter import Blotter
from support.marks import slow
from support.venues import LocalVenue, command_of

from .exposure import Exposures
from .invariants import DayInvariants
from .tape import Tape

SYMBOLS, ACCOUNTS = ["X", "Y"], ["ann", "bob", "cat"]


def play(seed, steps, rules):
    random = Random(seed)
    flow, blotter = MixedFlow(random, SYMBOLS, ACCOUNTS, "", uses_rules_2=rules > 1), Blotter()
    host, twin = LocalVenue(rules=rules), LocalVenue(rules=rules)
    exposures, tape, day = Exposures(), Tape(), DayInvariants()
    opening = flow.listings()
    for _ in range(steps):
        if random.random() < 0.1:
            twin.restore()
            assert twin.snapshot() == host.snapshot()
        if not opening and random.random() < 0.15:
            ns = random.randrange(300_000_000)
            events = host.advance(ns)
            twin.advance(ns)
        else:
            sent = opening.pop() if opening else flow.next(host.time_ns)
            command = command_of(sent)
            if not opening and random.random() < 0.01:
                limit = random.choice(["unlimited", "3000", "6000", "9000"])
                command = c.SetAccount(random.choice(ACCOUNTS[1:]), credit_limit=limit)
            elif not opening and rules > 1 and random.random() < 0.003:
                band = random.randint(2, 9) * ONE, random.randint(96, 104) * ONE
                command = c.AddInstrument("Y", ONE, None, None, *band, c.HALF_TICKS)
            [result], events = host.apply(command)
            twin.apply(command)
            assert twin.reply == host.reply == c.encode([result])
            if isinstance(command, c.MultiLeg) and not result.reason:
                check_all_or_none(events[: len(command.legs)], events, blotter.seen)
        assert twin.payloads == host.payloads
        for payload in host.payloads:
            assert c.encode((e.decode_events(payload), e.decode_ticks(payload))) == payload
        blotter.follow(events)
        exposures.follow(events)
        tape.follow(host.ticks(), events)
        if rules > 1:
            day.follow(events)
        blotter.seen.update(getattr(event, "reason", "") for event in events)
        if not opening:
            pages = [host.ask(reads.ListOpenOrders("", name, "", 0, 1000)) for name in ACCOUNTS]
            books = {symbol: host.ask(reads.GetBook(symbol, 100)) for symbol in SYMBOLS}
            blotter.check(orders := [order for page in pages for order in page.orders], books)
            if rules > 1:
                day.check(orders)
            tape.check(books)
            counted = host.ask(reads.ListManaged("", "", 0)).counts
            assert counted.items() < host.venue.readings().items()
            assert counted.items() < twin.venue.readings().items()
            for name, page in zip(ACCOUNTS, pages, strict=True):
                least, most = exposures.bounds(name, page.orders, books)
                assert least <= parse_amount(host.account(name).exposure) <= most
                assert twin.account(name) == host.account(name)
    return blotter.seen + day.seen


def check_all_or_none(legs, events, seen):
    trades = [event for event in events if isinstance(event, e.Trade)]
    filled = [
        sum(t.qty for t in trades if leg.order_id in (t.buy.order_id, t.sell.order_id))
        for leg in legs
    ]
    assert filled in ([leg.qty for leg in legs], [0] * len(legs))
    seen["all legs" if any(filled) else "no leg"] += 1


@pytest.mark.parametrize("seed", [*range(6), *slow(*range(6, 40))])
def test_what_must_hold_of_any_mix_of_orders(seed):
    seen = play(seed, 1500, rules := 2 if seed % 3 else 1)
    if rules > 1:
        assert all(seen[name] for name in ("covered", "banded trade", "fired today", "BandChanged"))
    exercised = "Triggered Repriced Sliced ExitSized Amended trailing ratchet group slices"
    assert [name for name in (*exercised.split(), "no leg", "credit_limit") if not seen[name]] == []


def naive_auction(orders, last_price):
    def volume_and_imbalance(price):
        demand = sum(o.qty for o in orders if o.side == BUY and (o.price or price) >= price)
        supply = sum(o.qty for o in orders if o.side == SELL and (o.price or price) <= price)
        return min(demand, supply), abs(demand - supply)

    def rank(price):
        volume, imbalance = volume_and_imbalance(price)
        return -volume, imbalance, abs(price - last_price), price

    price = min({order.price for order in orders if order.price} or {last_price}, key=rank)
    volume = volume_and_imbalance(price)[0]
    return [(price, volume)] if volume else []


def test_an_auction_finds_the_price_that_trying_every_price_finds():
    random, crossed = Random(1), 0
    for _ in range(500):
        host, last_price = LocalVenue(), random.randint(1, 8) * ONE
        first = [c.NewOrder(f"{side}", "X", "first", side, 1, last_price) for side in (BUY, SELL)]
        host.apply(c.AddInstrument("X", ONE), *first, c.SetMarketState("X", c.MARKET_AUCTION))
        orders = []
        for number in range(random.randint(1, 8)):
            price = random.randint(0, 8) * ONE or None
            side, qty = random.choice([BUY, SELL]), random.randint(1, 3)
            kind, tif = c.LIMIT if price else c.MARKET, random.choice([0, AT_OPEN])
            orders.append(c.NewOrder("a", "X", str(number), side, qty, price, kind, tif))
        _, events = host.apply(*orders, c.SetMarketState("X", c.MARKET_OPEN))
        found = [(event.price, event.qty) for event in events if isinstance(event, e.Uncrossed)]
        assert found == naive_auction(orders, last_price)
        crossed += len(found)
    assert crossed > 200
