"""The order management (OMS) state of an order that is more than a plain limit or market order."""

from typing import Final, final

from mypy_extensions import mypyc_attr

from quorumex.engine.order import NO_PRICE
from quorumex.oms.algos import Algo, Pov, Twap, Vwap
from quorumex.oms.groups import ENTRY, STOP_LOSS, Bracket, Group
from quorumex.oms.pegs import Peg
from quorumex.oms.stop_triggers import Stop
from quorumex.venue.schema.commands import EXTERNAL, ON_LAST, TWAP, VWAP, Instructions
from quorumex.venue.schema.snapshot_rows import Firing

NS_PER_MS: Final = 1_000_000


@final
@mypyc_attr(acyclic=True)  # It names other orders only by their ids.
class ManagedOrder:
    """An order's instructions, and the stop, peg, algo, group and bracket that carry them out.

    A stop, peg or algo is dropped when its work is done: a released stop trades as a plain order.
    """

    def __init__(self, order_type: int, instructions: Instructions, is_hidden: bool) -> None:
        self.order_type = order_type
        self.instructions = instructions
        self.is_hidden = is_hidden  # A peg is also hidden while it is at a half tick.
        self.is_external: bool = instructions.reference == EXTERNAL
        self.trigger: int = instructions.trigger or ON_LAST
        self.paused = False
        self.slices = 1 if instructions.display_qty else 0  # How many it has shown or sent.
        self.counted_slices = 0  # What it counts for against the quotas of slices.
        self.stop: Stop | None = None
        self.firing: Firing | None = None  # From when its stop fires until it is released.
        self.peg: Peg | None = None
        self.algo: Algo | None = None
        self.due_ns = 0  # When its algo's next slice is due. 0 while it is paused or asleep.
        self.group: Group | None = None
        self.bracket: Bracket | None = None
        self.part = ENTRY  # Its part in its bracket.
        self.exit_tif = 0  # For an entry, its exits' own time in force, if they have one.

    def slices_at(self, open_qty: int) -> int:
        """Return the slices of an iceberg of this open size, the weights of a VWAP, or else 0."""
        given = self.instructions
        display_qty: int = given.display_qty or 0
        return -(-open_qty // display_qty) if display_qty else len(given.profile or ())

    def exit_terms(self) -> tuple[int, int, int]:
        """Return the take-profit, stop-loss and `exit_tif` of an entry's bracket, or else zeros."""
        bracket = self.bracket
        if bracket is None or self.part != ENTRY:
            return NO_PRICE, NO_PRICE, 0
        return bracket.take_profit, bracket.stop_loss, self.exit_tif

    def is_held_stop(self) -> bool:
        """Whether it is a stop that has not been released, even if it has fired."""
        return self.stop is not None

    def has_fixed_stop(self) -> bool:
        """Whether it is a held stop that does not trail."""
        return self.stop is not None and not self.stop.trail

    def is_pegged(self) -> bool:
        return self.peg is not None

    def is_algo(self) -> bool:
        return self.algo is not None

    def is_direct(self) -> bool:
        """Whether it goes straight to the book: no stop, peg or algo decides when or where."""
        return self.stop is None and self.peg is None and self.algo is None

    def cancels_others_on_firing(self) -> bool:
        """Whether the firing of its stop ends the rest of a group or a bracket."""
        return self.group is not None or self.part == STOP_LOSS

    def is_group_decided(self) -> bool:
        return self.group is not None and self.group.is_decided

    def shares_group_with(self, other: "ManagedOrder") -> bool:
        return self.group is not None and self.group is other.group

    def new_stop(self, order_id: int, side: int) -> Stop:
        given = self.instructions
        return Stop(order_id, side, given.stop_price or NO_PRICE, given.trail or 0)

    def new_peg(self, side: int, limit: int) -> Peg:
        return Peg(self.instructions.peg or 0, side, self.instructions.offset or 0, limit)

    def new_bracket(self, order_id: int) -> Bracket:
        given = self.instructions
        return Bracket(order_id, given.take_profit or NO_PRICE, given.stop_loss or NO_PRICE)

    def new_algo(self, lot: int, start_ns: int) -> Algo:
        given = self.instructions
        duration_ns = (given.duration_ms or 0) * NS_PER_MS
        if self.order_type == TWAP:
            return Twap(lot, start_ns, duration_ns, given.slices or 0)
        if self.order_type == VWAP:
            return Vwap(lot, start_ns, duration_ns, given.profile or [])
        return Pov(lot, start_ns, (given.interval_ms or 0) * NS_PER_MS, given.percent or 0)
