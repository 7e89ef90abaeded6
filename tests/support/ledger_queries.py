"""Whole answers to the ledger's paged queries, and naive calculations to compare them with."""

from collections import defaultdict
from contextlib import closing
from functools import partial

from msgspec.structs import astuple, replace

from quorumex.posttrade import statement
from quorumex.posttrade.blocks import END_OF_TIME_NS, Window
from quorumex.posttrade.market_history import INTERVALS_S, SECOND_NS
from quorumex.posttrade.reader import Reader
from quorumex.venue.schema.events import Trade

DAY_NS = 86_400 * SECOND_NS


def paged(read, size=37, start_ns=0, end_ns=END_OF_TIME_NS):
    """Return the keys and entries of all the pages of a query, oldest first."""
    found, before = [], (end_ns, 0, 0, 0)
    while before is not None:
        page = read(Window(size, start_ns, before))
        entries = page.value or []
        assert len(entries) <= size
        found += entries
        before = entries[-1][0] if len(entries) == size else page.scanned_to
    return found[::-1]


def trades_of(venue, symbol):
    log = venue.log()
    return [(at, n, t) for at, n, t in log if isinstance(t, Trade) and t.symbol == symbol]


def naive_bar(trades):
    prices = [trade.price for _, _, trade in trades]
    return (
        *(trades[0][0], trades[-1][0], prices[0], max(prices), min(prices), prices[-1]),
        len(trades),
        sum(trade.qty for _, _, trade in trades),
        sum(trade.qty * trade.price for _, _, trade in trades),
    )


def assert_candles(reader, venue, symbol):
    trades = trades_of(venue, symbol)
    for interval_s in INTERVALS_S.values():
        groups, width = defaultdict(list), interval_s * SECOND_NS
        for each in trades:
            groups[each[0] // width * width].append(each)
        found = paged(partial(reader.candles, symbol, interval_s))
        assert [(key[0], astuple(bar)) for key, bar in found] == [
            (start, naive_bar(own)) for start, own in groups.items()
        ]


def whole_statement(reader, holder, start_ns, size):
    lines, at = [], statement.Bookmark()
    while at is not None:
        request = statement.Request(holder, start_ns, start_ns + DAY_NS, size, at)
        page, _, at = reader.statement(request).value
        lines += page
    return lines


def everything(settings, cluster, symbols, accounts, days, tenant=""):
    """Return the answer to every query."""
    found = {}
    with closing(Reader(settings, cluster)) as reader:
        for symbol in symbols:
            found["day", symbol] = reader.day(symbol).value
            found["trades", symbol] = paged(partial(reader.trades, symbol))
            for interval_s in INTERVALS_S.values():
                found[interval_s, symbol] = paged(partial(reader.candles, symbol, interval_s))
        for name in accounts:
            who = tenant, name
            found["positions", name] = reader.holdings(*who).positions
            found["fills", name] = paged(partial(reader.page, *who, ""))
            orders = paged(partial(reader.orders, *who))
            found["orders", name] = [(key, replace(o, is_stored=False)) for key, o in orders]
            found["statements", name] = [whole_statement(reader, who, at, 1000) for at in days]
    return found
