"""One side of a book: its price levels, in order."""

from collections.abc import Iterator
from typing import Final, cast, final

from quorumex.engine.level_tree import FANOUT, Branch, Node
from quorumex.engine.listener import Listener
from quorumex.engine.order import BUY, MAX_QTY, NO_PRICE, SELL, Level, Order
from quorumex.engine.price import MAX_PRICE

_MARKET_RANK: Final = MAX_PRICE + 1


@final
class Ladder:
    """The price levels of one side. Finding, adding or summing them takes logarithmic time."""

    def __init__(self, side: int, listener: Listener) -> None:
        self.side = side
        self._listener = listener
        self._root = Branch(0, [])
        self._best: Level | None = None
        self._best_quoting: Level | None = None  # No better level counts towards the quote.
        self._largest_qty = 0  # No level has ever held more.

    def rank(self, price: int) -> int:
        """Return a sort key for a price: higher is better on either side, and market is best."""
        if price == NO_PRICE:
            return _MARKET_RANK
        return price if self.side == BUY else -price

    def best(self) -> Level | None:
        return self._best

    def quote(self) -> int:
        """Return the best price among the orders that are displayed and not pegged, or NO_PRICE."""
        level = self._best_quoting
        if level is not None and not level.quoting_count:
            level = self._best_quoting = self._find_quoting()
        return NO_PRICE if level is None else level.price

    def has_room(self, price: int, added_qty: int) -> bool:
        """Whether a price level can take `added_qty` more without passing MAX_QTY."""
        if self._largest_qty + added_qty <= MAX_QTY:
            return True
        level = self._nearest(self.rank(price))
        queued = level.qty if level is not None and level.price == price else 0
        return queued + added_qty <= MAX_QTY

    def qty_down_to(self, worst_rank: int) -> int:
        """Return the total quantity, shown or not, of the levels at `worst_rank` or better."""
        if self._best is None:
            return 0
        self._add_up(self._root)
        node: Node = self._root
        qty = 0
        while isinstance(node, Branch):
            node = node.children[node.slot(worst_rank)]
            qty += node.better_qty
        return qty + node.qty if node.rank >= worst_rank else qty

    def levels(
        self, best_rank: int = _MARKET_RANK, *, displayed_only: bool = False
    ) -> Iterator[Level]:
        """Yield the levels from `best_rank` down. The ladder must not change meanwhile."""
        if displayed_only:
            self._add_up(self._root)
        best_rank = max(-_MARKET_RANK, min(best_rank, _MARKET_RANK))  # A branch's have 64 bits.
        stack: list[Node] = [self._root]
        while stack:
            node = stack.pop()
            if displayed_only and not node.displayed_qty:
                continue
            if isinstance(node, Branch):
                stack += node.children[: node.slot(best_rank) + 1]
            elif node.rank <= best_rank:
                yield cast(Level, node)

    def orders(self, worst_rank: int = -MAX_PRICE, *, with_market: bool = True) -> list[Order]:
        """Return the orders down to `worst_rank`, in the order in which they would trade."""
        orders: list[Order] = []
        for level in self.levels(_MARKET_RANK if with_market else MAX_PRICE):
            if level.rank < worst_rank:
                break
            order = level.first
            while order is not None:
                orders.append(order)
                self._listener.count_work()
                order = order.behind
        return orders

    def add(self, order: Order) -> Level:
        level = self._level_at(order.price)
        level.join(order)
        self._largest_qty = max(self._largest_qty, level.qty)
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
            self._delete(level)

    def tally(self, price: int, qty: int) -> None:
        """Add to a level's quantity, or take from it, in a ladder that holds no orders."""
        level = self._level_at(price)
        level.qty += qty
        level.changed()
        if not level.qty:
            self._delete(level)

    def _nearest(self, rank: int) -> Level | None:
        """Return the level of this rank, or else the one beside which it would go, if any."""
        if self._best is None:
            return None
        node: Node = self._root
        while isinstance(node, Branch):
            node = node.children[node.slot(rank)]
        return cast(Level, node)

    def _level_at(self, price: int) -> Level:
        """Return the level at this price, adding it if need be."""
        rank = self.rank(price)
        nearest = self._nearest(rank)
        if nearest is not None and nearest.rank == rank:
            return nearest
        level = Level(price, rank)
        if nearest is None:
            self._root.insert(0, level)
        else:
            branch = cast(Branch, nearest.parent)
            branch.insert(0 if rank < nearest.rank else branch.slot(rank) + 1, level)
            self._split_if_full(branch)
        if self._best is None or rank > self._best.rank:
            self._best = level
        return level

    def _split_if_full(self, branch: Branch) -> None:
        while len(branch.children) > FANOUT:
            better, parent = branch.split(), branch.parent
            if parent is None:
                self._root = Branch(0, [branch, better])
                return
            parent.insert(parent.slot(better.rank) + 1, better)
            branch = parent

    def _delete(self, level: Level) -> None:
        """Remove a level whose change has been marked, and the branches that this leaves empty."""
        node: Node = level
        while (parent := node.parent) is not None:
            parent.remove(parent.slot(level.rank))
            if parent.children:
                break
            node = parent
        while len(self._root.children) == 1 and isinstance(only := self._root.children[0], Branch):
            self._root, only.parent = only, None
        if level is self._best:
            node = self._root
            while isinstance(node, Branch) and node.children:
                node = node.children[-1]
            self._best = node if isinstance(node, Level) else None

    def _find_quoting(self) -> Level | None:
        if self._best is None or self._best.quoting_count:
            return self._best
        self._add_up(self._root)
        node: Node = self._root
        while isinstance(node, Branch) and node.quoting_count:
            slot = len(node.children) - 1
            while not node.children[slot].quoting_count:
                slot -= 1
            node = node.children[slot]
        return node if isinstance(node, Level) else None

    def _add_up(self, branch: Branch) -> None:
        """Bring the totals of a branch, and of all below it, up to date."""
        if branch.is_stale:
            for child in branch.children:
                if not isinstance(child, Branch):
                    break
                self._add_up(child)
            branch.add_up()
            self._listener.count_work()


@final
class Sides:
    """A ladder of bids, and one of asks."""

    def __init__(self, listener: Listener) -> None:
        self.bids = Ladder(BUY, listener)
        self.asks = Ladder(SELL, listener)

    def of(self, side: int) -> Ladder:
        return self.bids if side == BUY else self.asks

    def is_empty(self) -> bool:
        return self.bids.best() is None and self.asks.best() is None

    def orders(self) -> list[Order]:
        return self.bids.orders() + self.asks.orders()
