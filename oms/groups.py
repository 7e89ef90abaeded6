"""Contingent orders: one-cancels-all groups, and brackets."""

from typing import Final, final

from mypy_extensions import mypyc_attr

# The parts of a bracket. The exits' numbers equal those of the public API.
ENTRY: Final = 0
TAKE_PROFIT: Final = 1
STOP_LOSS: Final = 2


@final
@mypyc_attr(acyclic=True)
class Group:
    """A one-cancels-all group: the first member to fill, trigger or be cancelled ends the rest."""

    def __init__(self) -> None:
        self.members: list[int] = []  # Order ids, until it is decided.
        self.is_decided = False
        self.remembered = 0  # How many of its orders' ids the venue still remembers.

    def decide(self, order_id: int) -> list[int]:
        """Record that this order filled, triggered or was cancelled. Return those to cancel."""
        losers = [member for member in self.members if member != order_id]
        self.members, self.is_decided = [], True
        return losers


@final
@mypyc_attr(acyclic=True)
class Bracket:
    """An entry order with a take-profit exit, a stop-loss exit, or both.

    The exits cover its `exposure`: what the entry has filled, less what they have closed.
    """

    def __init__(self, entry_id: int, take_profit: int, stop_loss: int) -> None:
        """Take the two exits' prices. Either may be NO_PRICE, for no such exit."""
        self.take_profit = take_profit
        self.stop_loss = stop_loss
        self.order_ids = [entry_id, 0, 0]  # By part. 0 for an exit that is not open.
        self.exposure = 0
        self.is_live = True  # Until its stop fires or it is cancelled.

    def filled(self, part: int, qty: int) -> None:
        self.exposure += qty if part == ENTRY else -qty

    def end(self, part: int) -> list[int]:
        """End the bracket, and return the ids of its other orders, which are to be cancelled.

        `part` is the one that has been cancelled, or the stop that has fired.
        """
        if not self.is_live:
            return []
        self.is_live = False
        return [each for each in self.order_ids if each and each != self.order_ids[part]]

    def is_done(self) -> bool:
        """Whether it has no exit open, and none to place. Ask only once its entry has finished."""
        has_exit = self.order_ids[TAKE_PROFIT] != 0 or self.order_ids[STOP_LOSS] != 0
        return not (has_exit or (self.is_live and self.exposure > 0))
