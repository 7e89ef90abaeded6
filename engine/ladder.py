"""One side of a book: its price levels, in order."""

from typing import Final, final

from quorumex.engine.listener import Listener
from quorumex.engine.order import BUY, NO_PRICE, SELL, Level, Order
from quorumex.engine.price import MAX_PRICE

_MARKET_RANK: Final = MAX_PRICE + 1


@final
class Ladder:
    """The price levels of one side, sorted from worst to best."""

    def __init__(self, side: int, listener: Listener) -> None:
        self.side = side
        self.levels: list[Level] = []  # Best last, because that is where the changes are.
        self._listener = listener
        self._best_quoting: Level | None = None  # No better level counts towards the quote.

    def rank(self, price: int) -> int:
        """Return a sort key for a price: higher is better on either side, and market is best."""
        if price == NO_PRICE:
            return _MARKET_RANK
        return price if self.side == BUY else -price

    def best(self) -> Level | None:
        return self.levels[-1] if self.levels else None

    def quote(self) -> int:
        """Return the best price among the orders that are displayed and not pegged, or NO_PRICE."""
        level = self._best_quoting
        if level is not None and not level.quoting_count:
            slot = self._slot(level.rank) - 1
            while slot >= 0 and not self.levels[slot].quoting_count:
                self._listener.count_work()
                slot -= 1
            level = self._best_quoting = self.levels[slot] if slot >= 0 else None
        return NO_PRICE if level is None else level.price

    def qty_at(self, price: int) -> int:
        slot = self._slot(self.rank(price))
        if slot < len(self.levels) and self.levels[slot].price == price:
            return self.levels[slot].qty
        return 0

    def orders(self, worst_rank: int = -MAX_PRICE) -> list[Order]:
        """Return the orders down to `worst_rank`, in the order in which they would trade."""
        orders: list[Order] = []
        for level in reversed(self.levels):
            if level.rank < worst_rank:
                break
            order = level.first
            while order is not None:
                orders.append(order)
                self._listener.count_work()
                order = order.behind
        return orders

    def add(self, order: Order) -> Level:
        rank = self.rank(order.price)
        slot = self._slot(rank)
        if slot == len(self.levels) or self.levels[slot].rank != rank:
            self.levels.insert(slot, Level(order.price, rank))
        level = self.levels[slot]
        level.join(order)
        self.update_quote(level)
        return level

    def update_quote(self, level: Level) -> None:
        """Make this level the quote, if it has a displayed, unpegged order and is the best such."""
        quoted = self._best_quoting
        if level.quoting_count and (quoted is None or level.rank >= quoted.rank):
            self._best_quoting = level

    def remove(self, order: Order, level: Level) -> None:
        level.leave(order)
        if level.first is None:
            self.levels.pop(self._slot(level.rank))

    def _slot(self, rank: int) -> int:
        """Return the index at which the level of this rank is, or would be inserted."""
        levels = self.levels
        low, high = 0, len(levels)
        while low < high:
            middle = (low + high) >> 1
            if levels[middle].rank < rank:
                low = middle + 1
            else:
                high = middle
        return low


@final
class Sides:
    """A ladder of bids, and one of asks."""

    def __init__(self, listener: Listener) -> None:
        self.bids = Ladder(BUY, listener)
        self.asks = Ladder(SELL, listener)

    def of(self, side: int) -> Ladder:
        return self.bids if side == BUY else self.asks

    def orders(self) -> list[Order]:
        return self.bids.orders() + self.asks.orders()
