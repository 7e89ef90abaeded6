"""Orders whose fates are tied: one-cancels-all groups, and brackets."""

from typing import Final, final

from mypy_extensions import mypyc_attr

# The parts of a bracket. The exits' numbers equal those of the public API.
ENTRY: Final = 0
TAKE_PROFIT: Final = 1
STOP_LOSS: Final = 2


@final
@mypyc_attr(acyclic=True)
class Group:
    def __init__(self) -> None:
        self.members: list[int] = []  # Order ids, until it is decided.
        self.is_decided = False
        self.remembered = 0  # How many of its orders' ids the venue still remembers.

    def decide(self, order_id: int) -> list[int]:
        """This order has filled, triggered or been cancelled. Returns the orders to cancel."""
        losers = [member for member in self.members if member != order_id]
        self.members, self.is_decided = [], True
        return losers


@final
@mypyc_attr(acyclic=True)
class Bracket:
    """An entry's exits cover its `exposure`: what it has filled, less what they have closed."""

    def __init__(self, entry_id: int, take_profit: int, stop_loss: int) -> None:
        """Either price may be NO_PRICE."""
        self.take_profit = take_profit
        self.stop_loss = stop_loss
        self.order_ids = [entry_id, 0, 0]  # By part. 0 for an exit that is not open.
        self.exposure = 0
        self.is_live = True  # Until its stop fires or it is cancelled.

    def filled(self, part: int, qty: int) -> None:
        self.exposure += qty if part == ENTRY else -qty

    def end(self, part: int) -> list[int]:
        """This part has been cancelled, or is the stop and has fired. Returns those to cancel."""
        if not self.is_live:
            return []
        self.is_live = False
        return [each for each in self.order_ids if each and each != self.order_ids[part]]

    def is_done(self) -> bool:
        """Given that its entry has finished: it has no exit open, and none to place."""
        has_exit = self.order_ids[TAKE_PROFIT] != 0 or self.order_ids[STOP_LOSS] != 0
        return not (has_exit or (self.is_live and self.exposure > 0))
