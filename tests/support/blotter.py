"""Follows every order from the events alone, and asserts what must hold of any order flow."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from quorumex.engine.order import BUY, FOK, SELL
from quorumex.oms import pegs
from quorumex.oms.groups import STOP_LOSS
from quorumex.venue.schema import commands as c


@dataclass
class Line:
    names: tuple
    side: int
    open: int
    limit: int
    tif: int = 0
    kind: int = c.LIMIT
    given: c.Instructions = field(default_factory=c.Instructions)
    entry: "Line | None" = None  # Of a bracket's exit.
    filled: int = 0
    exposure: int = 0
    is_held: bool = False
    best: int = 0  # The price of a market peg, or the stop price of a trailing stop.
    unsliced: int | None = None  # Of a TWAP or VWAP, until its size is changed.
    slice_left: int = 0

    def accepts(self, price):
        return not self.limit or (price <= self.limit if self.side == BUY else price >= self.limit)

    def ratchet(self, price, direction):
        assert not self.best or (price - self.best) * direction >= 0, "it moved the wrong way"
        self.best = price


class Blotter:
    def __init__(self):
        self.lines = {}  # By order id.
        self.seen = Counter()  # What has been put to the test.
        self._group_winners = {}

    def follow(self, events):
        for event in events:
            self.seen[type(event).__name__] += 1
            getattr(self, f"_{type(event).__name__.lower()}", lambda _: None)(event)

    def check(self, orders, books):
        """Between commands, given the venue's views of all open orders and all books."""
        expected = {order_id: line.open for order_id, line in self.lines.items() if line.open}
        assert {order.order_id: order.open for order in orders} == expected
        for order in orders:
            line = self.lines[order.order_id]
            assert not order.working_price or line.accepts(order.working_price)
            assert not (line.is_held and order.working_price)
            assert line.entry is None or line.open == line.entry.exposure
            if line.kind == c.TRAILING_STOP and line.is_held and order.stop_price:
                line.ratchet(order.stop_price, 1 if line.side == SELL else -1)
                self.seen["trailing"] += 1
        for symbol, book in books.items():
            working = [order for order in orders if order.symbol == symbol and not order.held]
            bids, asks = ([o for o in working if o.side == side] for side in (BUY, SELL))
            if book.state == c.MARKET_OPEN and bids and asks:
                assert max(o.working_price for o in bids) < min(o.working_price for o in asks)
            _check_displayed(dict(book.bids), bids)
            _check_displayed(dict(book.asks), asks)

    def _accepted(self, event):
        names = event.account, event.symbol
        line = Line(names, event.side, event.qty, event.price, event.tif, event.order_type)
        line.given = event.instructions or line.given
        line.is_held = line.kind in (c.STOP, c.STOP_LIMIT, c.TRAILING_STOP)
        line.unsliced = event.qty if line.kind in (c.TWAP, c.VWAP) else None
        assert self.lines.setdefault(event.order_id, line) is line

    def _exitsized(self, event):
        entry = self.lines[event.entry_order_id]
        new = Line(entry.names, event.side, 0, event.price, entry=entry)
        if event.exit == STOP_LOSS:
            new.limit, new.is_held = 0, True
        self.lines.setdefault(event.order_id, new).open = event.qty

    def _amended(self, event):
        line = self.lines[event.order_id]
        if event.open != line.open:
            line.unsliced = None
        line.open, line.limit = event.open, event.price

    def _triggered(self, event):
        line = self.lines[event.order_id]
        assert line.is_held, "it was released twice"
        assert (event.seen_price - event.stop_price) * (1 if line.side == BUY else -1) >= 0
        line.is_held, line.limit = False, event.price

    def _repriced(self, event):
        line = self.lines[event.order_id]
        assert event.action == pegs.WITHDRAW or line.accepts(event.price)
        if line.given.peg == pegs.MARKET and event.action in (pegs.SUBMIT, pegs.REPLACE):
            line.ratchet(event.price, 1 if line.side == BUY else -1)
            self.seen["ratchet"] += 1

    def _sliced(self, event):
        line = self.lines[event.order_id]
        assert 0 < event.qty <= min(line.open, line.given.display_qty or line.open)
        if line.unsliced is not None:
            line.unsliced -= event.qty - line.slice_left
        line.slice_left = event.qty

    def _trade(self, event):
        for fill, side in ((event.buy, BUY), (event.sell, SELL)):
            line = self.lines[fill.order_id]
            line.open, line.filled = line.open - event.qty, line.filled + event.qty
            assert (line.side, line.open) == (side, fill.open)
            assert line.open >= 0
            assert line.accepts(event.price)
            assert not line.is_held
            (line.entry or line).exposure += -event.qty if line.entry else event.qty
            assert (line.entry or line).exposure >= 0
            if line.given.group:
                group = *line.names, line.given.group
                assert self._group_winners.setdefault(group, line) is line
                self.seen["group"] += 1
            if line.kind >= c.TWAP:
                line.slice_left -= event.qty
                assert line.slice_left >= 0
                if not line.open:
                    self._check_slices(line)

    def _cancelled(self, event):
        line = self.lines[event.order_id]
        assert event.qty == line.open > 0
        assert line.tif != FOK or not line.filled
        if event.reason == "unfilled":
            self._check_slices(line)
        line.open = 0

    def _check_slices(self, line):
        assert not line.unsliced, "the slices do not add up to the parent"
        self.seen["slices"] += line.unsliced is not None


def _check_displayed(displayed, orders):
    least, most = defaultdict(int), defaultdict(int)
    for order in orders:
        display_qty = order.instructions and order.instructions.display_qty
        if not order.hidden:
            least[order.working_price] += 1 if display_qty else order.open
            most[order.working_price] += min(order.open, display_qty or order.open)
    assert displayed.keys() == most.keys()
    assert all(least[price] <= qty <= most[price] for price, qty in displayed.items())
