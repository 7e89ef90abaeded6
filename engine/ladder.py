"""One side of a book: its price levels, in order."""

from typing import final

from quorumex.engine.order import BUY, Level, Order


@final
class Ladder:
    def __init__(self, side: int) -> None:
        self.side = side
        self.levels: list[Level] = []  # Best last, because that is where the changes are.

    def rank(self, price: int) -> int:
        return price if self.side == BUY else -price

    def best(self) -> Level | None:
        return self.levels[-1] if self.levels else None

    def qty_at(self, price: int) -> int:
        slot = self._slot(self.rank(price))
        if slot < len(self.levels) and self.levels[slot].price == price:
            return self.levels[slot].qty
        return 0

    def add(self, order: Order) -> None:
        rank = self.rank(order.price)
        slot = self._slot(rank)
        if slot == len(self.levels) or self.levels[slot].rank != rank:
            self.levels.insert(slot, Level(order.price, rank))
        self.levels[slot].join(order)

    def remove(self, order: Order, level: Level) -> None:
        level.leave(order)
        if level.first is None:
            self.levels.pop(self._slot(level.rank))

    def _slot(self, rank: int) -> int:
        """Where the level of this rank is, or would go."""
        levels = self.levels
        low, high = 0, len(levels)
        while low < high:
            middle = (low + high) >> 1
            if levels[middle].rank < rank:
                low = middle + 1
            else:
                high = middle
        return low
