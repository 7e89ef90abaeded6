"""What a book tells its owner, and what it asks."""

from typing import Final

from quorumex.engine.order import Level, Order

# Why the engine itself cancels.
UNFILLED: Final = "unfilled"
SELF_TRADE: Final = "self_trade"


class MatchPreview:
    """Foresees which resting orders the listener would cancel in the course of one sweep."""

    def would_trade(self, resting: Order) -> None:
        """The sweep's next fill is against this order."""

    def is_gone(self, resting: Order) -> bool:
        """Whether the fills so far would have got this order cancelled."""
        return False


class Listener:
    """It may cancel orders from inside `traded`, `crossed` and `cancelled`, but not enter any."""

    def traded(self, resting: Order, incoming: Order, qty: int) -> None:
        """At the resting order's price. Either order may now be `FILLED`."""
        raise NotImplementedError

    def crossed(self, buy: Order, sell: Order, price: int, qty: int) -> None:
        """A trade in an auction."""
        raise NotImplementedError

    def cancelled(self, order: Order, qty: int, reason: str) -> None:
        raise NotImplementedError

    def replenished(self, iceberg: Order) -> None:
        """Its slice has traded out, and the next one has joined the back of the level."""
        raise NotImplementedError

    def displayed(self, order: Order, level: Level) -> None:
        """This order has changed the quantity that a level of the book shows."""
        raise NotImplementedError

    def are_rivals(self, one: Order, other: Order) -> bool:
        """Whether two orders of one owner may not trade with each other, whatever their `stp`."""
        raise NotImplementedError

    def preview(self, incoming: Order) -> MatchPreview:
        raise NotImplementedError

    def count_work(self) -> None:
        """One unit of work that has nothing else to report."""
        raise NotImplementedError
