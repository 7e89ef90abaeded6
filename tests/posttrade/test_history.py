"""The ledger's history equals a naive calculation from the events, on SQLite and on Postgres."""

from collections import Counter
from contextlib import closing
from decimal import Decimal
from functools import cache, partial
from random import Random

import pytest
from msgspec.structs import replace

from quorumex.posttrade import blocks, fill_pages, order_history, statement
from quorumex.posttrade.batch import Checkpoint
from quorumex.posttrade.blocks import END_OF_TIME_NS, Window
from quorumex.posttrade.errors import HaltError
from quorumex.posttrade.forks import Logs
from quorumex.posttrade.pnl import AUCTION, BUY, MAKER, SELL, TAKER, Fill
from quorumex.posttrade.reader import Reader
from quorumex.posttrade.rewind import rewind
from quorumex.posttrade.settings import Fee
from quorumex.venue.schema import commands as c
from quorumex.venue.schema import events as e
from quorumex.venue.schema import reads
from support.event_logs import (
    ACCOUNTS,
    SECOND_NS,
    START_NS,
    SYMBOLS,
    LoggedVenue,
    feed,
    mixed_trading,
    open_ledger,
)
from support.ledger_queries import (
    DAY_NS,
    assert_candles,
    everything,
    paged,
    trades_of,
    whole_statement,
)
from support.ledgers import BACK_ENDS, BackEnd

DAYS = range(START_NS // DAY_NS * DAY_NS - DAY_NS, START_NS + 5 * DAY_NS, DAY_NS)
FEES = (Fee(Decimal(2), maker_bps=Decimal(-1), taker_bps=Decimal(3)),)
traded = cache(partial(mixed_trading, steps=1500))


@pytest.fixture(scope="module", params=BACK_ENDS)
def back_end(request):
    with BackEnd(request.param) as back_end:
        yield back_end


@pytest.fixture
def settings(back_end, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_ENTRIES", 5)
    monkeypatch.setattr(order_history, "_SPARE_ENTRIES", 20)
    return back_end.new_settings(tmp_path, fees=FEES, mark_volume=30)


@pytest.fixture(scope="module")
def stored(back_end, tmp_path_factory):
    """A venue, and a reader of its ledger, which was restarted and given events twice."""
    settings, venue = back_end.new_settings(tmp_path_factory.mktemp("l"), fees=FEES), traded(1)
    for end in (*range(200, len(venue.chunks), 400), None):
        with open_ledger(settings) as ledger:
            ledger.checkpoint = Checkpoint() if end == 600 else ledger.checkpoint
            feed(ledger, venue.chunks[:end])
    with closing(Reader(settings, "c")) as reader:
        yield venue, reader


@pytest.mark.parametrize("symbol", SYMBOLS)
def test_candles_and_public_trades(stored, symbol):
    venue, reader = stored
    assert_candles(reader, venue, symbol)
    trades, random = trades_of(venue, symbol), Random(1)
    assert len(trades) > 100
    for start_ns, end_ns in [(0, END_OF_TIME_NS)] + [
        sorted(at for at, _, _ in random.sample(trades, 2)) for _ in range(5)
    ]:
        found = paged(partial(reader.trades, symbol), 7, start_ns, end_ns)
        assert [(p.time_ns, p.sequence, p.side, p.price, p.qty) for _, p in found] == [
            (at, n, t.aggressor, t.price, t.qty) for at, n, t in trades if start_ns <= at < end_ns
        ]
    assert reader.trades("unlisted", Window(1)).value is None


@pytest.mark.parametrize("scanned", [3, 20, 10_000])
@pytest.mark.parametrize("account", ACCOUNTS)
def test_executions_by_symbol_and_time_have_their_liquidity_and_its_fee(
    stored, account, scanned, monkeypatch
):
    monkeypatch.setattr(fill_pages, "SCANNED_PER_PAGE", scanned)
    venue, reader = stored
    for symbol in SYMBOLS:
        due = []
        for at, n, trade in trades_of(venue, symbol):
            for side, fill in ((BUY, trade.buy), (SELL, trade.sell)):
                kind, bps = (TAKER, 3) if side == trade.aggressor else (MAKER, -1)
                kind, bps = (kind, bps) if trade.aggressor else (AUCTION, 2)
                fee = int(Decimal(trade.qty * trade.price * bps) / 10_000)
                due += [(at, n, side, kind, fee)] * (fill.account == account)
        start_ns, end_ns = due[5][0], due[-5][0]
        found = paged(partial(reader.page, "", account, symbol), 7, start_ns, end_ns)
        assert [(f.time_ns, f.sequence, f.side, f.liquidity, f.fee) for _, f in found] == [
            each for each in due if start_ns <= each[0] < end_ns
        ]
    assert not reader.page("other", account, "", Window(1)).value


@pytest.mark.parametrize("account", ACCOUNTS)
def test_each_order_that_is_not_open_is_finished_once(stored, account):
    venue, reader = stored
    begun, filled, value, prices = set(), Counter(), Counter(), {}
    for _, _, event in venue.log():
        if isinstance(event, e.Accepted | e.ExitSized) and event.account == account:
            begun.add(event.order_id)
        if isinstance(event, e.Accepted | e.Amended):
            prices[event.order_id] = event.price
        for fill in (event.buy, event.sell) if isinstance(event, e.Trade) else ():
            filled[fill.order_id] += event.qty
            value[fill.order_id] += event.qty * event.price
    still_open = venue.ask(reads.ListOpenOrders("", account, "", 0, 1000)).orders
    found = [order for _, order in paged(partial(reader.orders, "", account), 7)]
    assert sorted(o.order_id for o in found) == sorted(begun - {o.order_id for o in still_open})
    for order in found:
        assert (order.filled, order.value) == (filled[order.order_id], value[order.order_id])
        if not order.exit and len([o for o in found if o.client_id == order.client_id]) == 1:
            assert order.price == prices[order.order_id]
            assert bool(order.reason) == bool(order.cancelled)
    assert {order.exit for order in found} == {0, 1, 2}
    assert not reader.orders("other", account, Window(1)).value


@pytest.mark.parametrize("size", [1, 1000])
def test_a_statement_leads_from_one_days_positions_to_the_next(stored, size):
    _, reader = stored
    fills = [fill for _, fill in paged(partial(reader.page, "", "ann", ""))]
    held, realised, busy_days = Counter(), Counter(), 0
    for start_ns in DAYS:
        lines = whole_statement(reader, ("", "ann"), start_ns, size)
        openings, own, closings = (
            [line for line in lines if isinstance(line, kind)]
            for kind in (statement.Opening, Fill, statement.Closing)
        )
        assert lines == openings + own + closings
        assert own == [fill for fill in fills if 0 <= fill.time_ns - start_ns < DAY_NS]
        assert Counter({symbol: position.qty for symbol, position in openings}) == held
        for fill in own:
            held[fill.symbol] += fill.qty if fill.side == BUY else -fill.qty
        assert Counter({symbol: position.qty for symbol, position in closings}) == held
        for symbol, position in closings:
            assert position.fees == sum(fill.fee for fill in own if fill.symbol == symbol)
            realised[symbol] += position.realised
        busy_days += bool(own)
    assert busy_days > 1
    assert realised == {s: p.realised for s, p, _ in reader.holdings("", "ann").positions}


def test_a_day_runs_from_open_to_close_and_keeps_the_close_before_it(settings):
    venue = LoggedVenue()

    def day_after(*commands):
        venue.advance(SECOND_NS)
        assert not any(result.reason for result in venue.apply(*commands)[0])
        with open_ledger(settings) as ledger, closing(Reader(settings, "c")) as reader:
            feed(ledger, venue.chunks)
            day = reader.day("X").value
        return day.bar and day.bar.volume, day.previous_close, day.official_close

    def trade(qty, price):
        orders = (("ann", BUY), ("bob", SELL))
        return [c.NewOrder(name, "X", str(qty), side, qty, price * 10**9) for name, side in orders]

    closed, opened, halted, auction = (c.SetMarketState("X", state) for state in range(1, 5))
    assert day_after(c.AddInstrument("X")) == (None, 0, 0)
    assert day_after(*trade(1, 10), halted, opened, *trade(2, 11)) == (3, 0, 0)
    assert day_after(auction, *trade(4, 12), closed) == (7, 0, 12 * 10**9)
    assert day_after(opened) == (None, 12 * 10**9, 0)
    assert day_after(closed) == (None, 12 * 10**9, 12 * 10**9)
    assert day_after(auction, *trade(5, 13), opened) == (5, 12 * 10**9, 0)


@pytest.mark.parametrize("step_s", [1, -1], ids=["time goes on", "time is set back"])
def test_holdings_at_a_cursor_have_just_the_fills_before_it(settings, step_s):
    venue = LoggedVenue()
    venue.apply(c.AddInstrument("X"))

    def buy(*sizes):
        venue.time_ns += step_s * SECOND_NS
        for qty in sizes:
            for name, side in (("ann", BUY), ("bob", SELL)):
                venue.apply(c.NewOrder(name, "X", str(qty), side, qty, 10**9))
        feed(ledger, venue.chunks)
        return reader.holdings("", "ann")

    with open_ledger(settings) as ledger, closing(Reader(settings, "c")) as reader:
        earlier, then = buy(1, 2, 4), buy(8, 16)
        buy(32)
        assert reader.holdings_at("", "ann", earlier, then.complete).positions[0][1].qty == 31


def test_the_ledger_of_an_unrelated_cluster_is_left_as_it_is(settings):
    ours, theirs = traded(1).chunks, traded(2).chunks[:300]
    theirs = [replace(c, time_ns=c.time_ns + 1, hash=c.hash ^ 1) for c in theirs]
    with open_ledger(settings) as ledger:
        feed(ledger, ours[:300])
        with pytest.raises(HaltError, match="no history in common with other"):
            rewind(ledger, "other", logs_of(theirs, epoch=1))
    with closing(Reader(settings, "c")) as reader:
        assert reader.holdings("", "ann").complete == {0: (1, ours[300].first)}


def logs_of(chunks, epoch):
    by_event = {n: chunk for chunk in chunks for n in range(chunk.first, chunk.end)}
    return Logs({0: (epoch, chunks[-1].end)}, lambda _, sequence: by_event.get(sequence))


@pytest.mark.parametrize("kept", [40, 700])
def test_a_rewound_ledger_equals_one_that_never_read_the_lost_events(
    back_end, settings, tmp_path, kept
):
    chunks = traded(2).chunks
    with open_ledger(settings) as ledger:
        feed(ledger, chunks)
        assert rewind(ledger, "restored", logs_of(chunks[:kept], epoch=2))
    fresh = back_end.new_settings(tmp_path / "fresh", fees=FEES, mark_volume=30)
    answers = partial(everything, cluster="restored", symbols=SYMBOLS, accounts=ACCOUNTS, days=DAYS)
    for end in (kept, kept + 200):
        later = [*chunks[:kept], *(replace(chunk, epoch=2) for chunk in chunks[kept:end])]
        for each in (settings, fresh):
            with open_ledger(each, "restored") as ledger:
                feed(ledger, later, epoch=2)
        assert answers(settings) == answers(fresh)
