"""A closed symbol moves between shards with all its state."""

from collections import defaultdict
from random import Random

import msgspec
import pytest

from quorumex.chaos.load.mixed_flow import MixedFlow
from quorumex.cluster.protocol.messages import MAX_REQUEST_BYTES
from quorumex.engine.order import BUY, DAY, GTC, SELL
from quorumex.engine.price import ONE, parse_amount
from quorumex.venue.schema import commands as c
from quorumex.venue.schema import events as e
from quorumex.venue.schema import internal_commands, reads, snapshot_rows
from quorumex.venue.schema.symbol_map import OWNER, Move, SymbolMap
from support.marks import slow
from support.venues import LocalVenue, command_of, move_symbol, two_shards

from .fleet import Fleet

SYMBOLS, ACCOUNTS = ["X", "Y", "Z"], ["ann", "bob", "cat"]


class SymbolHistories:
    """Each symbol's events and ticks, with its order ids replaced by 1, 2, 3, ..."""

    def __init__(self):
        self.records = defaultdict(list)
        self._ids = defaultdict(lambda: {0: 0})

    def follow(self, host):
        for event in host.events():
            if (symbol := getattr(event, "symbol", "")) and not isinstance(event, e.SymbolMoved):
                self.records[symbol].append(self._plain(symbol, event))
        for tick in host.ticks():
            self.records[tick.symbol, "feed"].append(tick)

    def _plain(self, symbol, record):
        fields, ids = msgspec.structs.asdict(record), self._ids[symbol]
        for name, value in fields.items():
            if name.endswith("order_id"):
                fields[name] = ids.setdefault(value, len(ids))
            elif isinstance(value, e.Fill):
                fields[name] = self._plain(symbol, value)
        return type(record), fields | {"trade_sequence": 0, "message": ""}


class Comparison:
    """Gives the same commands to a fleet, and to one venue in which nothing moves."""

    def __init__(self, seed):
        self.random, rules = Random(seed), 1 + seed % 2
        self.flow = MixedFlow(self.random, SYMBOLS, ACCOUNTS, "", uses_rules_2=rules > 1)
        self.lone = LocalVenue(rules=rules)
        self.expected, self.found = SymbolHistories(), SymbolHistories()
        self.fleet = Fleet(self.random, 3, on_step=self._on_step, rules=rules)
        self.sent = []

    async def play(self, moves):
        fleet, random = self.fleet, self.random
        await fleet.settle()
        for listing in self.flow.listings():
            self.send(command_of(listing))
        for name in ACCOUNTS:
            ample = c.SetAccount(name, credit_limit=str(10**9))
            fleet.apply(OWNER, ample)
            self.lone.apply(ample)
        for _ in range(moves):
            await fleet.settle()
            for _ in range(60):
                self._trade()
            symbol = random.choice(SYMBOLS)
            self.send(c.SetMarketState(symbol, c.MARKET_CLOSED))
            await self.move(symbol, random.randrange(3))
            self.send(c.SetMarketState(symbol, random.choice([c.MARKET_OPEN, c.MARKET_AUCTION])))
            assert self.found.records == self.expected.records
            for name in ACCOUNTS:
                parts = [parse_amount(host.account(name).exposure) for host in fleet.hosts]
                assert sum(parts) == parse_amount(self.lone.account(name).exposure)

    async def move(self, symbol, target):
        self.fleet.apply(OWNER, internal_commands.BeginMove(symbol, target))
        await self.fleet.settle()
        assert self._holders(symbol) == [target] == [self.fleet.map.shard_of(symbol)]

    def send(self, command):
        legs = getattr(command, "legs", [getattr(command, "command", command)])
        shards = {self.fleet.map.shard_of(leg.symbol) for leg in legs if leg.symbol}
        if len(shards) < 2:
            self.lone.apply(command)
            self.expected.follow(self.lone)
            for shard in shards or range(3):
                self.fleet.apply(shard, command)

    def _trade(self):
        random = self.random
        if random.random() < 0.1:
            ns = random.randrange(200_000_000)
            self.lone.advance(ns)
            self.expected.follow(self.lone)
            self.fleet.advance(ns)
        elif self.sent and random.random() < 0.1:
            self.send(random.choice(self.sent[-200:]))
        else:
            command = command_of(self.flow.next(self.lone.time_ns))
            if getattr(command, "tif", None) in (0, DAY) and random.random() < 0.7:
                command.tif = GTC
            if hasattr(command, "request_id"):
                command.request_id = str(len(self.sent))
            self.sent.append(command)
            self.send(command)

    def _on_step(self, host):
        self.found.follow(host)
        for event in host.events():
            if isinstance(event, e.SymbolMoved):
                assert len(self._holders(event.symbol)) == (host.shard == event.to_shard)

    def _holders(self, symbol):
        books = [host.ask(reads.GetBook(symbol, 0)) for host in self.fleet.hosts]
        return [shard for shard, book in enumerate(books) if isinstance(book, reads.BookView)]


def assert_has_only_accounts(host):
    kinds = {type(row) for piece in host.snapshot() for row in snapshot_rows.decode_rows(piece)}
    kinds -= {snapshot_rows.DepartureRow, snapshot_rows.WorkRow}
    assert kinds <= {snapshot_rows.Counters, snapshot_rows.AccountRow, snapshot_rows.RequestRow}
    state = host.venue._state
    assert [symbol for _, _, symbol, _ in state.requests if symbol] == []
    assert (state.open_order_count, state.index._count, state._groups) == (0, 0, {})
    assert host.venue.next_timer_ns() is None
    for account in state.accounts():
        assert (account.oldest, host.account(account.name).exposure) == (None, "0")
        assert (account.credit_line.priced_value, account.credit_line.unpriced_qty) == (0, {})


@pytest.mark.parametrize("seed", [*range(3), *slow(*range(3, 20))])
def test_moves_change_nothing_that_a_symbol_does(seed):
    async def play():
        await comparison.play(moves=16)
        for symbol in SYMBOLS:
            comparison.send(c.SetMarketState(symbol, c.MARKET_CLOSED))
            await comparison.move(symbol, 1)

    comparison = Comparison(seed)
    fleet = comparison.fleet
    fleet.run(play())
    for shard in (0, 2):
        assert_has_only_accounts(fleet.hosts[shard])
        assert_has_only_accounts(fleet.twins[shard])
    assert min(fleet.seen[reason] for reason in ("superseded", "duplicate")) > 0


# One move, step by step: X goes from shard 0 to shard 1.

MOVE = Move(2, "X", 0, 1)
BEFORE = SymbolMap(1, 1, [[], []], {"Y": 1})
DURING = SymbolMap(2, 1, [[], []], {"Y": 1}, MOVE)
AFTER = SymbolMap(3, 1, [[], []], {"X": 1, "Y": 1})
ORDER = c.NewOrder("a", "X", "1", BUY, 5, ONE, tif=GTC)


@pytest.fixture
def source():
    host = LocalVenue(0)
    host.apply(internal_commands.AdoptMap(BEFORE), c.AddInstrument("X", ONE), ORDER)
    return host


@pytest.fixture
def target():
    host = LocalVenue(1)
    host.apply(internal_commands.AdoptMap(DURING))
    return host


def depart(source):
    """Close X and have it leave `source`. Return the commands that deliver it."""
    source.apply(c.SetMarketState("X", c.MARKET_CLOSED), internal_commands.AdoptMap(DURING))
    source.yield_count = 0
    source.apply(internal_commands.ExportSymbol(MOVE.number))
    migration = source.ask(reads.GetMigrationChunks(0, 1 << 40))
    return [
        internal_commands.ImportChunk(MOVE.number, n, migration.count, p)
        for n, p in enumerate(migration.chunks)
    ]


def reasons(host, *commands, map_version=2):
    return [result.reason for result in host.apply(*commands, map_version=map_version)[0]]


def cancels(events):
    return [event.reason for event in events if isinstance(event, e.Cancelled)]


def test_a_symbol_on_its_way_is_on_no_shard_and_cannot_be_listed(source, target):
    depart(source)
    source.apply(c.SetLimits(max_accounts=1), map_version=2)
    of_new_account = c.NewOrder("b", "X", "1", BUY, 5, ONE)
    for host in (source, target):
        commands = c.AddInstrument("X"), c.Cancel("a", "X", "1"), of_new_account
        assert reasons(host, *commands) == ["wrong_shard"] * 3
        assert host.events() == []


def test_a_refusal_to_depart_stands(source):
    begin = internal_commands.AdoptMap(DURING), internal_commands.ExportSymbol(MOVE.number)
    assert reasons(source, *begin) == ["", "bad_move"]
    assert reasons(source, c.SetMarketState("X", c.MARKET_CLOSED), *begin) == ["", "", "bad_move"]
    assert reasons(source, c.Cancel("a", "X", "1")) == [""]


def test_a_chunk_that_is_damaged_or_out_of_place_is_refused(source, target):
    first, last = depart(source)
    wrong = [{"piece": b"junk"}, {"piece": first.piece[:-1]}, {"piece": last.piece}, {"count": 1}]
    for fields in wrong:
        assert reasons(target, msgspec.structs.replace(first, **fields)) == ["bad_move"]
    target.apply(last, first, first, last, last)
    assert target.ask(reads.GetBook("X", 1)).bids == [(ONE, 5)]


def test_a_mass_cancel_cannot_miss_orders_on_their_way(source):
    depart(source)
    for version in (1, 2):
        assert reasons(source, c.MassCancel("a"), map_version=version) == ["wrong_shard"]
    assert reasons(source, internal_commands.AdoptMap(AFTER), c.MassCancel("a"), map_version=3) == [
        "",
        "",
    ]


@pytest.mark.parametrize("is_enabled_again", [False, True])
def test_the_kill_switch_catches_orders_on_their_way(source, target, is_enabled_again):
    deliveries = depart(source)
    target.apply(c.SetAccount("a", False), c.SetAccount("a", is_enabled_again))
    target.restore()
    assert cancels(target.apply(*deliveries)[1]) == ["account_disabled"]


def test_a_kill_switch_from_before_the_order_spares_it(source, target):
    source.apply(c.SetAccount("a", False), c.SetAccount("a", True))
    source.apply(c.NewOrder("a", "X", "2", BUY, 5, ONE, tif=GTC))
    target.apply(
        *map(internal_commands.CopyKillSwitch, source.ask(reads.GetPendingSync(0)).switches)
    )
    assert cancels(target.apply(*depart(source))[1]) == []


@pytest.mark.parametrize("is_back", [False, True])
def test_a_disconnection_catches_orders_on_their_way(source, target, is_back):
    for host in (source, target):
        host.apply(c.CancelOnDisconnect("a", 2000))
    deliveries = depart(source)
    target.advance(2 * 10**9)
    if is_back:
        target.apply(c.CancelOnDisconnect("a", 2000))
    target.restore()
    assert cancels(target.apply(*deliveries)[1]) == ["disconnected"]


@pytest.mark.parametrize("is_switched_off", [False, True])
def test_cancel_on_disconnect_follows_orders_to_a_shard_that_never_heard_of_it(
    source, target, is_switched_off
):
    source.apply(c.CancelOnDisconnect("a", 2000))
    deliveries = depart(source)
    if is_switched_off:
        target.apply(c.CancelOnDisconnect("a", 0))
    target.apply(*deliveries)
    assert cancels(target.advance(2 * 10**9)) == ([] if is_switched_off else ["disconnected"])


def test_a_schedule_goes_on_where_the_symbol_arrives(source, target):
    schedule = c.Schedule("UTC", None, 10, None, 20, [], [])
    source.apply(c.SetSchedule("X", schedule, [(0, 0)]))
    target.apply(*depart(source))
    assert source.venue.next_timer_ns() is None
    assert target.advance(10 * 10**9) == [e.MarketStateChanged("X", c.MARKET_OPEN)]


def test_the_credit_that_a_symbol_used_is_not_left_free(source, target):
    credit = internal_commands.Credit("", "a", 1, 0, "20", ["12", "8"])
    for host in (source, target):
        host.apply(internal_commands.TakeShare(credit, may_grow=True))
    target.apply(*depart(source))
    assert source.account("a").credit_share == "7"
    assert (target.account("a").exposure, target.account("a").is_sync_pending) == ("5", True)


def test_legs_on_several_shards_are_refused(source):
    def legs(client_id, *symbols):
        return c.MultiLeg("a", client_id, [c.Leg(symbol, SELL, 1, 9 * ONE) for symbol in symbols])

    source.apply(c.AddInstrument("Z", ONE))
    [refusal], [event] = source.apply(legs("m", "Z", "Y"))
    assert refusal.reason == event.reason == "legs_on_several_shards"
    assert "Z and Y" in refusal.message
    assert reasons(source, legs("m", "Y", "Z"), legs("m", "Z", "X")) == ["wrong_shard", ""]
    depart(source)
    again, other = legs("m", "Z", "X"), legs("n", "Z", "X")
    assert reasons(source, again, other) == ["duplicate", "legs_on_several_shards"]


def test_the_move_of_a_large_symbol_keeps_yielding(source, target):
    count = 10_000
    source.apply(*(c.NewOrder("a", "X", f"n{n}", BUY, 1, ONE, tif=GTC) for n in range(count)))
    source.apply(*(c.Cancel("a", "X", f"n{n}", f"r{n}") for n in range(count // 2)))
    deliveries = depart(source)
    target.apply(*deliveries)
    # Packing and removing are each a pass over all of it, and so are reading and linking.
    assert min(source.yield_count, target.yield_count) >= 3 * count // 1024
    assert target.ask(reads.GetBook("X", 1)).bids == [(ONE, 5 + count // 2)]


def test_a_chunk_fits_a_request_however_large_the_orders(source, target):
    weights = c.Instructions(duration_ms=10**6, profile=[10**18] * c.MAX_PROFILE_WEIGHTS)
    fields = {"order_type": c.VWAP, "tif": GTC, "instructions": weights}
    source.apply(*(c.NewOrder("a", "X", f"n{n}", BUY, 1, **fields) for n in range(500)))
    deliveries = depart(source)
    sizes = [len(delivery.piece) for delivery in deliveries]
    assert max(sizes) * 8 < MAX_REQUEST_BYTES < sum(sizes)
    target.apply(*deliveries)
    assert target.venue.readings()["open_orders"] == 501


def test_the_map_stays_small_enough_to_copy(source):
    crowded = SymbolMap(2, 1, [[], []], {f"{n:064}": 1 for n in range(10_000)})
    away, home = internal_commands.BeginMove("X", 1), internal_commands.BeginMove("0" * 64, 0)
    assert reasons(source, internal_commands.AdoptMap(crowded), away, home) == ["", "bad_move", ""]


def test_a_command_that_was_routed_before_its_symbol_left_is_rejected_after_it_has_returned():
    home, away = two_shards(rules=2)
    home.apply(c.AddInstrument("X"), c.AddInstrument("Y"))
    before = home.ask(reads.GetPendingSync(0)).map_version
    move_symbol(home, away, "X")
    move_symbol(away, home, "X", owner=home)
    after = home.ask(reads.GetPendingSync(0)).map_version
    cancels = c.Cancel("a", "X", "1"), c.Cancel("a", "Y", "1")
    home.restore()
    for version, reason in ((before, "wrong_shard"), (after, "unknown_order")):
        results, _ = home.apply(*cancels, map_version=version)
        assert [result.reason for result in results] == [reason, "unknown_order"]
