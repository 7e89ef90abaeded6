"""Rebuilds the public books from the ticks alone."""

from collections import Counter, defaultdict

from quorumex.venue.schema import events as e


class Tape:
    """The books as a market data subscriber would see them."""

    def __init__(self):
        self._sequences = Counter()
        self._levels = defaultdict(dict)  # By symbol and side.
        self._states = {}
        self._last_prices = Counter()

    def follow(self, ticks, events):
        """Apply one step's ticks, and assert that its prints match its trades."""
        prints = []
        for tick in ticks:
            self._sequences[tick.symbol] += 1
            assert tick.sequence == self._sequences[tick.symbol]
            if tick.kind == e.STATE:
                self._states[tick.symbol] = tick.qty
            elif tick.kind >= e.PRINT:
                self._last_prices[tick.symbol] = tick.price
                prints.append((tick.symbol, tick.price, tick.qty, tick.kind - e.PRINT))
            else:
                levels = self._levels[tick.symbol, tick.kind]
                assert levels.pop(tick.price, 0) != tick.qty, "it tells of something unseen"
                if tick.qty:
                    levels[tick.price] = tick.qty
        trades = (event for event in events if isinstance(event, e.Trade))
        assert prints == [(t.symbol, t.price, t.qty, t.aggressor) for t in trades]

    def check(self, books):
        for symbol, book in books.items():
            assert dict(book.bids) == self._levels[symbol, e.BID]
            assert dict(book.asks) == self._levels[symbol, e.ASK]
            ours = self._states[symbol], self._last_prices[symbol], self._sequences[symbol]
            assert (book.state, book.last_price, book.feed_sequence) == ours
