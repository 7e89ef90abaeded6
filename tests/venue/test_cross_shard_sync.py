"""Credit limits and kill switches reach every shard, whatever faults the gateways meet."""

from itertools import count
from random import Random

import pytest

from quorumex.engine.order import BUY, GTC
from quorumex.engine.price import ONE, parse_amount
from quorumex.gateway.errors import CallError
from quorumex.gateway.shards import migration
from quorumex.venue.schema import commands as c
from quorumex.venue.schema import internal_commands, reads
from quorumex.venue.schema.internal_commands import Credit, KillSwitch
from quorumex.venue.schema.symbol_map import OWNER, SymbolMap
from support.marks import slow
from support.venues import LocalVenue

from .fleet import Fleet

SEEDS = [*range(8), *slow(*range(8, 40))]
SYMBOLS = ["A", "B", "D", "E"]


class Scenario:
    """Two shards that trade, and two that are added in the course of the test."""

    def __init__(self, seed, on_step=lambda host: None, rules=1):
        self.random = Random(seed)
        self.fleet = Fleet(self.random, 2, spares=2, rules=rules, on_step=on_step)
        self._ids = map(str, count())

    async def open(self):
        await self.fleet.settle()
        for symbol in SYMBOLS:
            self.on_symbol(c.AddInstrument(symbol, ONE))

    def on_symbol(self, command):
        return self.fleet.apply(self.fleet.map.shard_of(command.symbol), command)[0]

    def any_shard(self):
        return self.random.randrange(len(self.fleet.map.shards))

    def buy(self, symbol=None, qty=None):
        symbol, qty = symbol or self.random.choice(SYMBOLS), qty or self.random.randint(1, 40)
        return self.on_symbol(c.NewOrder("a", symbol, next(self._ids), BUY, qty, ONE, tif=GTC))

    def fill(self, symbol):
        """Buy until the symbol's shard refuses any more."""
        for qty in (1000, 100, 10, 1):
            while not self.buy(symbol, qty).reason:
                pass

    def symbol_on(self, shard):
        return next(symbol for symbol in SYMBOLS if self.fleet.map.shard_of(symbol) == shard)

    async def set_limit(self, limit, shard=OWNER):
        """Set the limit, and give the gateways time to do all that they can."""
        self.fleet.apply(shard, c.SetAccount("a", credit_limit=str(limit)))
        for _ in range(300):
            await self.fleet.turn()

    def exposure(self):
        return sum(parse_amount(view.exposure) for view in self.views()) // ONE

    async def random_step(self):
        """Perhaps add a shard, move a symbol, cause a fault or trade; then let the gateways run."""
        random, fleet = self.random, self.fleet
        choice, symbol, shards = random.random(), random.choice(SYMBOLS), len(fleet.map.shards)
        if choice < 0.01 and shards < len(fleet.hosts):
            fleet.apply(OWNER, internal_commands.AddShard(shards, []))
        elif choice < 0.04:
            self.on_symbol(c.SetMarketState(symbol, c.MARKET_CLOSED))
            fleet.apply(OWNER, internal_commands.BeginMove(symbol, self.any_shard()))
        elif choice < 0.08:
            self.on_symbol(c.SetMarketState(symbol, c.MARKET_OPEN))
        elif choice < 0.11:
            fleet.down = set() if fleet.down or choice < 0.1 else {self.any_shard()}
        elif choice < 0.2:  # The shards' clocks differ.
            shard, ns = self.any_shard(), random.randrange(1000)
            fleet.hosts[shard].advance(ns)
            fleet.twins[shard].advance(ns)
        elif choice < 0.3:
            self.buy()
        await fleet.turn()

    def views(self):
        return [host.account("a") for host in self.fleet.hosts[: len(self.fleet.map.shards)]]

    def switch_stamps(self):
        accounts = [host.venue._state.find_account("", "a") for host in self.fleet.hosts]
        return [account.switch_stamp if account else 0 for account in accounts]

    def open_ids(self):
        pages = [host.ask(reads.ListOpenOrders("", "a", "", 0, 1000)) for host in self.fleet.hosts]
        return {order.order_id for page in pages for order in page.orders}


@pytest.mark.parametrize("seed", SEEDS)
def test_shares_never_add_up_to_more_than_the_limit(seed):
    limits = []  # The last one that was known to be in force everywhere, and all since.

    def check(_):
        if limits:
            shares = [parse_amount(view.credit_share) or 0 for view in scenario.views()]
            assert sum(shares) <= max(limits) * ONE

    async def settle():
        await scenario.fleet.settle()
        [limit] = {view.credit_limit for view in scenario.views()}
        limits[:] = [int(limit)]
        return sum(parse_amount(view.credit_share) for view in scenario.views())

    async def play():
        await scenario.open()
        scenario.fleet.apply(OWNER, c.SetAccount("a", credit_limit="1000"))
        await settle()
        for _ in range(6):
            for _ in range(100):
                if scenario.random.random() < 0.03:
                    limits.append(scenario.random.choice([300, 1000, 1000, 1000]))
                    command = c.SetAccount("a", credit_limit=str(limits[-1]))
                    scenario.fleet.apply(scenario.any_shard(), command)
                await scenario.random_step()
            assert await settle() > limits[0] * ONE - len(scenario.views()), "some has been lost"

    scenario = Scenario(seed, check)
    scenario.fleet.run(play())


@pytest.mark.parametrize("seed", SEEDS)
def test_exposure_never_passes_the_limit(seed):
    allowed = []  # What was allowed when a limit was last in force everywhere, and limits since.

    def check(_):
        assert not allowed or scenario.exposure() <= max(allowed)

    async def settle():
        await fleet.settle()
        views = scenario.views()
        [limit] = {int(view.credit_limit) for view in views}
        allowed[:] = [max(limit, scenario.exposure())]
        shares = sum(parse_amount(view.credit_share) for view in views)
        assert shares > limit * ONE - len(views), "some has been lost"

    async def play():
        await scenario.open()
        fleet.apply(OWNER, c.SetAccount("a", credit_limit="1000"))
        await settle()
        for _ in range(6):
            for _ in range(100):
                choice, symbol = random.random(), random.choice(SYMBOLS)
                if choice < 0.04:
                    allowed.append(random.choice([300, 1000, 1000, 1000]))
                    command = c.SetAccount("a", credit_limit=str(allowed[-1]))
                    fleet.apply(scenario.any_shard(), command)
                elif choice < 0.1:
                    scenario.on_symbol(c.MassCancel("a", symbol))
                else:
                    scenario.buy(symbol, random.choice([5, 30, 100, 250]))
                await scenario.random_step()
            await settle()

    scenario = Scenario(seed, check, rules=2)
    fleet, random = scenario.fleet, scenario.random
    fleet.run(play())


@pytest.mark.parametrize("rules", [1, 2])
@pytest.mark.parametrize("limit", [1000, 800, 300])
def test_a_shard_that_is_down_keeps_its_exposure(rules, limit):
    async def play():
        await scenario.open()
        for qty in (500, 200):
            await scenario.set_limit(1000)
            assert not scenario.buy(scenario.symbol_on(1), qty).reason
        scenario.fleet.down, allowed = {1}, max(limit, 700)
        await scenario.set_limit(limit)
        scenario.fill(scenario.symbol_on(0))
        assert scenario.exposure() <= allowed
        await scenario.fleet.settle()
        for symbol in SYMBOLS:
            scenario.fill(symbol)
        assert scenario.exposure() == allowed

    scenario = Scenario(0, rules=rules)
    scenario.fleet.run(play())


@pytest.mark.parametrize("rules", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_orders_placed_after_the_exposures_were_read_count(rules, seed):
    def fill_once_split(host):
        if waiting and any(each.shares for each in host.ask(reads.GetPendingSync(0)).credits):
            scenario.fill(waiting.pop())

    async def play():
        await scenario.open()
        await scenario.set_limit(1000)
        scenario.buy(scenario.symbol_on(0), 400)
        waiting.append(scenario.symbol_on(1))
        await scenario.set_limit(1000)
        for symbol in SYMBOLS:
            scenario.fill(symbol)
        assert 900 <= scenario.exposure() <= 1000

    waiting = []
    scenario = Scenario(seed, fill_once_split, rules)
    scenario.fleet.run(play())


@pytest.mark.parametrize("rules", [1, 2])
def test_a_symbol_between_two_shards_keeps_its_exposure(rules, monkeypatch):
    async def fail(*_):
        raise CallError.gave_up("it is lost")

    async def play():
        await scenario.open()
        await scenario.set_limit(1000)
        scenario.buy(moving := scenario.symbol_on(0), 400)
        monkeypatch.setattr(migration, "_deliver", fail)
        scenario.on_symbol(c.SetMarketState(moving, c.MARKET_CLOSED))
        scenario.fleet.apply(OWNER, internal_commands.BeginMove(moving, 1))
        while scenario.exposure():
            await scenario.fleet.turn()
        await scenario.set_limit(1000)
        for symbol in SYMBOLS:
            scenario.fill(symbol)
        monkeypatch.undo()
        await scenario.fleet.settle()
        for symbol in SYMBOLS:
            scenario.fill(symbol)
        assert scenario.exposure() == 1000

    scenario = Scenario(0, rules=rules)
    scenario.fleet.run(play())


def test_raising_a_limit_while_a_shard_is_down_leaves_the_others_their_shares():
    async def play():
        await scenario.open()
        await scenario.set_limit(1000)
        scenario.fleet.down = {1}
        for limit in (1000, 2000):
            await scenario.set_limit(limit)
            assert scenario.views()[0].credit_share == "500"

    scenario = Scenario(0, rules=2)
    scenario.fleet.run(play())


def test_a_late_growth_does_not_restore_the_share_that_a_symbol_took_away():
    host, growth = (
        shard(0),
        internal_commands.TakeShare(Credit("", "a", 1, 0, "6", ["2"] * 3), True),
    )
    host.rules = 2
    host.apply(c.AddInstrument("X"), c.AddInstrument("Y"), growth)
    host.apply(c.NewOrder("a", "X", "1", BUY, 2, ONE, tif=GTC))
    host.apply(c.SetMarketState("X", c.MARKET_CLOSED), internal_commands.BeginMove("X", 1))
    host.apply(internal_commands.ExportSymbol(2), growth)
    assert host.account("a").credit_share == "0"


@pytest.mark.parametrize("seed", SEEDS)
def test_no_order_outlives_a_kill_switch(seed):
    async def play():
        await scenario.open()
        for _ in range(6):
            must_be_cancelled = set()
            for _ in range(100):
                if scenario.random.random() < 0.04:
                    is_enabled, origin = scenario.random.random() < 0.6, scenario.any_shard()
                    before = scenario.open_ids()
                    scenario.fleet.apply(origin, c.SetAccount("a", is_enabled))
                    stamps = scenario.switch_stamps()  # A slow clock can make it count as earlier.
                    if not is_enabled and stamps[origin] == max(stamps):
                        must_be_cancelled |= before
                await scenario.random_step()
            await scenario.fleet.settle()
            [is_enabled] = {view.enabled for view in scenario.views()}
            assert scenario.open_ids().isdisjoint(must_be_cancelled)
            assert is_enabled or not scenario.open_ids()

    scenario = Scenario(seed)
    scenario.fleet.run(play())


def shard(number, count=3):
    host = LocalVenue(number)
    host.apply(internal_commands.AdoptMap(SymbolMap(1, 1, [[]] * count, {"X": number})))
    return host


def test_a_kill_switch_that_is_undone_before_it_spreads_still_cancels():
    origin, other = shard(0), shard(1)
    other.apply(c.AddInstrument("X", ONE), c.NewOrder("a", "X", "1", BUY, 1, ONE))
    origin.apply(c.SetAccount("a", False), c.SetAccount("a", True))
    [switch] = origin.ask(reads.GetPendingSync(0)).switches
    _, [_, cancelled] = other.apply(internal_commands.CopyKillSwitch(switch))
    assert cancelled.reason == "account_disabled"
    other.apply(c.NewOrder("a", "X", "2", BUY, 1, ONE))
    assert other.apply(internal_commands.CopyKillSwitch(switch))[1] == []


def test_a_pending_sync_that_is_superseded_lasts_until_every_shard_has_the_newer_one():
    origin = shard(0)
    origin.apply(c.SetAccount("a", False, "9"))
    switch, credit = KillSwitch("", "a", 99, False, 99), Credit("", "a", 99, 0, "6", ["2"] * 3)
    origin.apply(
        internal_commands.CopyKillSwitch(switch),
        internal_commands.TakeShare(credit, may_grow=False),
    )
    pending = origin.ask(reads.GetPendingSync(0))
    assert (pending.switches, pending.credits) == ([switch], [credit])
    origin.apply(internal_commands.EndSync(switch, credit, 3))
    assert not origin.account("a").is_sync_pending


def test_a_shard_takes_no_split_among_shards_that_it_has_not_heard_of():
    credit = Credit("", "a", 1, 0, "6", ["2"] * 3)
    [result], _ = shard(1, count=2).apply(internal_commands.TakeShare(credit, may_grow=False))
    assert result.reason == "superseded"


def test_a_late_shrink_leaves_the_share_of_a_shard_with_no_symbols():
    host, credit, shares = shard(2), Credit("", "a", 1, 0, "6", ["2"] * 3), []
    for may_grow in (False, True, False):
        host.apply(internal_commands.TakeShare(credit, may_grow))
        shares.append(host.account("a").credit_share)
    assert shares == ["0", "2", "2"]


def test_a_new_shard_that_has_no_map_yet_does_not_take_the_whole_limit():
    host = LocalVenue(2)
    host.apply(c.SetAccount("a", False, "9"))
    pending = host.ask(reads.GetPendingSync(0))
    assert (host.account("a").credit_share, len(pending.switches), len(pending.credits)) == (
        "0",
        1,
        1,
    )


def test_closing_the_last_symbol_asks_for_a_new_split():
    host = shard(0)
    host.apply(c.AddInstrument("X"), c.AddInstrument("Y"))
    host.apply(internal_commands.TakeShare(Credit("", "a", 1, 0, "6", ["2"] * 3), may_grow=True))
    for symbol, is_sync_pending in (("X", False), ("Y", True)):
        host.apply(c.SetMarketState(symbol, c.MARKET_CLOSED))
        assert host.account("a").is_sync_pending == is_sync_pending


@pytest.mark.parametrize("seed", range(3))
def test_the_default_limit_holds_across_shards_and_gives_way_to_an_operators(seed):
    scenario = Scenario(seed, rules=2)

    async def play():
        await scenario.open()
        for shard in range(2):
            scenario.fleet.apply(shard, c.Conditional(c.SetQuotas(default_credit_limit="1000")))
        for symbol in SYMBOLS:  # Neither shard has heard from the other yet.
            scenario.fill(symbol)
        await scenario.fleet.settle()
        for symbol in SYMBOLS:
            scenario.fill(symbol)
        assert scenario.exposure() == 1000
        # Its sender read the account's version before the account had the default.
        raised = c.Conditional(c.SetAccount("a", credit_limit="3000"), seen_stamp=0)
        assert scenario.fleet.apply(1, raised)[0].reason == ""
        await scenario.fleet.settle()
        assert [view.credit_limit for view in scenario.views()] == ["3000", "3000"]

    scenario.fleet.run(play())


@pytest.mark.parametrize("then", ["nothing", "a move", "a new shard"])
def test_the_default_limit_counts_the_exposure_that_an_account_had_before(then):
    scenario = Scenario(0, rules=2)
    fleet = scenario.fleet

    async def play():
        await scenario.open()
        here, there = scenario.symbol_on(0), scenario.symbol_on(1)
        scenario.buy(there, 900 if then == "nothing" else 450)
        if then != "nothing":
            scenario.buy(here, 450)
        for shard in range(2):
            fleet.apply(shard, c.Conditional(c.SetQuotas(default_credit_limit="1000")))
        if then == "a new shard":
            fleet.apply(OWNER, internal_commands.AddShard(2, []))
            await fleet.settle()
            fleet.apply(2, c.Conditional(c.SetQuotas(default_credit_limit="1000")))
        if then != "nothing":
            moved, target = (here, 1) if then == "a move" else (SYMBOLS[-1], 2)
            scenario.on_symbol(c.SetMarketState(moved, c.MARKET_CLOSED))
            fleet.apply(OWNER, internal_commands.BeginMove(moved, target))
            await fleet.settle()
            scenario.on_symbol(c.SetMarketState(moved, c.MARKET_OPEN))
        await fleet.settle()
        for symbol in reversed(SYMBOLS):
            scenario.fill(symbol)
        assert 990 < scenario.exposure() <= 1000

    fleet.run(play())
