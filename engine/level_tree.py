"""The nodes of the B+ tree in which a ladder keeps its price levels.

Each branch has the totals of the levels below it. A change only marks the branches above it as
stale, and the totals are added up again when somebody asks, so plain matching pays next to nothing
for them. Branches split when full, and go when empty. They never merge: the height still grows only
with the logarithm of the number of levels ever added.
"""

from typing import Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64, mypyc_attr

FANOUT: Final = 64


@mypyc_attr(acyclic=True)  # It is unlinked when it empties, so the collector need not track it.
class Node:
    """A price level, or a branch that stands for a range of them."""

    def __init__(self, rank: int) -> None:
        self.rank = rank  # Higher is better, on either side. A branch's is where its range starts.
        self.qty = 0
        self.displayed_qty = 0
        self.quoting_count = 0  # How many of its orders are displayed and not pegged.
        self.better_qty = 0  # That of its better siblings, unless its parent is stale.
        self.parent: Branch | None = None

    def changed(self) -> None:
        """Mark the totals above this node as stale."""
        branch = self.parent
        while branch is not None and not branch.is_stale:
            branch.is_stale = True
            branch = branch.parent


@final
@mypyc_attr(acyclic=True)
class Branch(Node):
    """Up to FANOUT levels, or as many branches, from worst to best."""

    def __init__(self, rank: int, children: list[Node]) -> None:
        super().__init__(rank)
        self.children = children
        # Theirs again, side by side: a search of the children themselves would miss the cache.
        self._ranks = vec[i64]([child.rank for child in children])
        self.is_stale = True  # If so, all the branches above it are too.
        for child in children:
            child.parent = self

    def slot(self, rank: i64) -> i64:
        """Return the index of the last child that starts at or below `rank`, or else 0."""
        ranks = self._ranks
        low: i64 = 1
        high: i64 = len(ranks)
        while low < high:
            middle = (low + high) >> 1
            if ranks[middle] <= rank:
                low = middle + 1
            else:
                high = middle
        return low - 1

    def insert(self, slot: i64, child: Node) -> None:
        self.children.insert(slot, child)
        ranks = self._ranks = append(self._ranks, 0)
        for later in range(i64(len(ranks)) - 1, slot, -1):
            ranks[later] = ranks[later - 1]
        ranks[slot] = child.rank
        child.parent = self
        child.changed()

    def remove(self, slot: i64) -> None:
        self.children.pop(slot).parent = None
        self._ranks, _ = pop(self._ranks, slot)

    def split(self) -> "Branch":
        """Move the better half of the children to a new branch, and return it."""
        half = len(self.children) >> 1
        better, self.children = self.children[half:], self.children[:half]
        self._ranks = self._ranks[:half]
        return Branch(better[0].rank, better)

    def add_up(self) -> None:
        """Recompute the totals from those of the children, none of which may be stale."""
        qty = displayed_qty = quoting_count = 0
        for child in reversed(self.children):
            child.better_qty = qty
            qty += child.qty
            displayed_qty += child.displayed_qty
            quoting_count += child.quoting_count
        self.qty, self.displayed_qty, self.quoting_count = qty, displayed_qty, quoting_count
        self.is_stale = False
