"""A call auction: all that can trade does so at one price, with no self-trade prevention.

The price is the one that trades the most volume. Ties go to the least imbalance, then to the price
nearest the last trade, then to the lower. Trading the most volume leaves the book uncrossed.
"""

from heapq import merge
from typing import final

from quorumex.engine.book import Book
from quorumex.engine.ladder import Sides
from quorumex.engine.order import BUY, NO_PRICE, SELL, Level, Order, drain


@final
class Auction:
    """One auction's price and volume, computed from the book as it stands.

    If nothing can trade, `volume` is 0 and `price` is NO_PRICE.
    """

    def __init__(self, book: Book, joining: Sides, left_out: set[Order]) -> None:
        """Find the price for the book's limit and market orders, together with `joining`.

        `joining` is the book's `at_open` or `at_close`. Orders in `left_out` take no part.
        """
        self.price = NO_PRICE
        self.volume = 0
        self._book = book
        self._taking_part = [book.limits, book.at_market, joining]
        self._imbalance = 0
        self._left_out = left_out
        self._qty_left_out: dict[Level | None, int] = {}
        for order in left_out:
            self._qty_left_out[order.level] = self._qty_left_out.get(order.level, 0) + order.open
            book.listener.count_work()
        self._find_price()

    def queue(self, side: int) -> list[Order]:
        """Return one side's orders that accept the price, by priority: market orders first."""
        if not self.volume:
            return []
        worst_rank = self._book.limits.of(side).rank(self.price)
        queues = [sides.of(side).orders(worst_rank) for sides in self._taking_part]
        merged = []
        for order in merge(*queues, key=priority):
            if order not in self._left_out:
                merged.append(order)
            self._book.listener.count_work()
        return merged

    def uncross(self) -> None:
        """Trade the volume, if there is any. Afterwards the auction must not be used again."""
        buys, sells = drain(self.queue(BUY)), drain(self.queue(SELL))
        self._left_out.clear()
        buy, sell = next(buys, None), next(sells, None)
        while buy is not None and sell is not None:
            self._book.cross(buy, sell, self.price)
            if buy.open == 0:
                buy = next(buys, None)
            if sell.open == 0:
                sell = next(sells, None)

    def _find_price(self) -> None:
        demand = supply = 0
        ascending: list[list[tuple[int, int, int]]] = []  # Price, size bid, size offered.
        for sides in self._taking_part:
            bids, asks = [], []
            for level in sides.bids.levels:
                qty = level.qty - self._qty_left_out.get(level, 0)
                demand += qty
                if qty and level.price != NO_PRICE:
                    bids.append((level.price, qty, 0))
                self._book.listener.count_work()
            for level in reversed(sides.asks.levels):
                qty = level.qty - self._qty_left_out.get(level, 0)
                if level.price == NO_PRICE:
                    supply += qty
                elif qty:
                    asks.append((level.price, 0, qty))
                self._book.listener.count_work()
            ascending += (bids, asks)

        # Going up, asks count from their own price on, and bids up to theirs.
        candidate, bid_here = NO_PRICE, 0
        for price, bid, offered in merge(*ascending):
            if price != candidate:
                self._consider(candidate, demand, supply)
                demand -= bid_here
                candidate, bid_here = price, 0
            bid_here += bid
            supply += offered
            self._book.listener.count_work()
        self._consider(candidate or self._book.last_price, demand, supply)

    def _consider(self, price: int, demand: int, supply: int) -> None:
        """Adopt a candidate price if it beats the best so far.

        Candidates come lowest first, so a full tie goes to the lower.
        """
        volume, imbalance, last = min(demand, supply), abs(demand - supply), self._book.last_price
        if price == NO_PRICE or volume == 0 or volume < self.volume:
            return
        is_nearer = last != NO_PRICE and abs(price - last) < abs(self.price - last)
        if (
            volume > self.volume
            or imbalance < self._imbalance
            or (imbalance == self._imbalance and is_nearer)
        ):
            self.price, self.volume, self._imbalance = price, volume, imbalance


def priority(order: Order) -> tuple[int, bool, int]:
    """Return an order's sort key: best price first, then displayed before hidden, then time."""
    level = order.level
    return 0 if level is None else -level.rank, order.hidden, order.turn
