"""An auction: all that can trade does so at one price, with no self-trade prevention.

The price is that of the most volume, then the least imbalance, then the nearest to the last price,
then the lower. Trading the most volume is what leaves the book uncrossed.
"""

from heapq import merge
from typing import final

from quorumex.engine.book import Book
from quorumex.engine.ladder import Sides
from quorumex.engine.order import BUY, NO_PRICE, SELL, Level, Order, drain


@final
class Auction:
    """The price and volume, as the book stands. With no volume there is no price."""

    def __init__(self, book: Book, joining: Sides, left_out: set[Order]) -> None:
        """`joining` is the book's `at_open` or `at_close`. `left_out` is as if it were gone."""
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
        """The orders that accept the price, by priority: market orders first."""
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
        """Trade the volume, if there is any. The auction is then spent, and holds no order."""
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
        """Candidates come lowest first, so a full tie goes to the lower."""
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
    level = order.level
    return 0 if level is None else -level.rank, order.hidden, order.turn
