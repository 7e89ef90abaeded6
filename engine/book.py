"""One symbol's book, and matching by price, then displayed before hidden, then time.

The book trusts its caller to have validated everything. It tells its listener of each fill and
cancellation as it happens, and is consistent whenever it does. It is never left crossed.
"""

from typing import Final, final

from quorumex.engine.ladder import Ladder
from quorumex.engine.order import (
    ALLOW,
    BUY,
    CANCEL_INCOMING,
    CANCEL_RESTING,
    CANCELLED,
    FILLED,
    FOK,
    IOC,
    NO_PRICE,
    SELL,
    Order,
)

# Why the book itself cancels.
UNFILLED: Final = "unfilled"
SELF_TRADE: Final = "self_trade"


class Listener:
    def traded(self, resting: Order, incoming: Order, qty: int) -> None:
        """At the resting order's price. Either order may now be `FILLED`."""
        raise NotImplementedError

    def cancelled(self, order: Order, qty: int, reason: str) -> None:
        raise NotImplementedError

    def worked(self) -> None:
        """One unit of work that has nothing else to report."""
        raise NotImplementedError


@final
class Book:
    def __init__(self, listener: Listener) -> None:
        self.bids = Ladder(BUY)
        self.asks = Ladder(SELL)
        self.last_price = NO_PRICE
        self._listener = listener

    def ladder(self, side: int) -> Ladder:
        return self.bids if side == BUY else self.asks

    def opposite(self, side: int) -> Ladder:
        return self.asks if side == BUY else self.bids

    def would_cross(self, side: int, price: int) -> bool:
        ladder = self.opposite(side)
        best = ladder.best()
        return best is not None and best.rank >= ladder.rank(price)

    def enter(self, order: Order, limit: int) -> None:
        """Trade at `limit` or better; then rest what is left, or cancel it."""
        if order.tif != FOK or self._can_fill(order, limit):
            self._match(order, limit)
        if order.open == 0:
            return
        if order.tif in (IOC, FOK) or order.price == NO_PRICE:
            self.cancel(order, UNFILLED)
        else:
            self.ladder(order.side).add(order)

    def withdraw(self, order: Order) -> None:
        """Take an order out of its queue, if it is in one. It stays open."""
        level = order.level
        if level is not None:
            self.ladder(order.side).remove(order, level)

    def shrink(self, order: Order, qty: int) -> None:
        """Take `qty` off a resting order, which keeps its place."""
        level = order.level
        if level is None or qty >= order.open:
            raise AssertionError("only a resting order shrinks, and never to nothing")
        level.shrink(order, qty)

    def cancel(self, order: Order, reason: str) -> None:
        self.withdraw(order)
        qty = order.open
        order.open, order.status = 0, CANCELLED
        self._listener.cancelled(order, qty, reason)

    def resting(self, side: int) -> list[Order]:
        """Every order of one side, in the order in which they would trade."""
        orders: list[Order] = []
        for level in reversed(self.ladder(side).levels):
            order = level.first
            while order is not None:
                orders.append(order)
                self._listener.worked()
                order = order.behind
        return orders

    def _match(self, order: Order, limit: int) -> None:
        ladder = self.opposite(order.side)
        worst_rank = ladder.rank(limit)
        while order.open > 0:
            level = ladder.best()
            resting = None if level is None else level.first
            if level is None or resting is None or level.rank < worst_rank:
                return
            if resting.owner == order.owner and order.stp != ALLOW:
                if order.stp != CANCEL_INCOMING:
                    self.cancel(resting, SELF_TRADE)
                if order.stp != CANCEL_RESTING:
                    self.cancel(order, SELF_TRADE)
                continue

            qty = min(order.open, resting.open)
            level.shrink(resting, qty)
            resting.filled += qty
            order.open -= qty
            order.filled += qty
            if resting.open == 0:
                resting.status = FILLED
                ladder.remove(resting, level)
            if order.open == 0:
                order.status = FILLED
            self.last_price = level.price
            self._listener.traded(resting, order, qty)

    def _can_fill(self, order: Order, limit: int) -> bool:
        """Walk the queue as `_match` would, counting only what would really trade."""
        ladder = self.opposite(order.side)
        worst_rank, wanted = ladder.rank(limit), order.open
        for level in reversed(ladder.levels):
            if level.rank < worst_rank:
                break
            resting = level.first
            while resting is not None:
                if resting.owner != order.owner or order.stp == ALLOW:
                    wanted -= resting.open
                    if wanted <= 0:
                        return True
                elif order.stp != CANCEL_RESTING:
                    return False
                self._listener.worked()
                resting = resting.behind
        return False
