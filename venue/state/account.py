"""An account on one shard: its open orders, kill switch, credit line and disconnect timer."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final, final

from quorumex.engine.order import NO_PRICE
from quorumex.engine.price import format_price
from quorumex.venue.managed.managed_order import ManagedOrder
from quorumex.venue.schema.commands import TWAP, encode
from quorumex.venue.schema.events import AccountChanged
from quorumex.venue.schema.internal_commands import Credit
from quorumex.venue.schema.snapshot_rows import TimerKey
from quorumex.venue.state.holdings import Holdings
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.open_order_index import ALL_SYMBOLS, OpenOrderIndex

if TYPE_CHECKING:
    from quorumex.venue.state.order import VenueOrder

# What cancel-on-disconnect knows of an account on this shard.
NO_HEARTBEAT: Final = 0
CONNECTED: Final = 1
TIMED_OUT: Final = 2  # Its timer has fired, and no heartbeat has come since.

MAX_WALKED_ORDERS: Final = 256  # An account with more keeps what it would take a walk to work out.


@final
class CreditLine:
    """An account's share of its credit limit, and what its open orders count against that."""

    def __init__(self, share: int) -> None:
        self.share = share
        self.changed: dict[VenueOrder, None] = {}  # To be counted again.
        self.priced_value = 0
        self.unpriced_qty: dict[Instrument, int] = {}  # Valued at the mark, whenever asked.

    def charge(self, order: "VenueOrder", price: int, qty: int) -> None:
        """Count an order against the line. NO_PRICE values it at the mark."""
        order.charged_price, order.charged_qty = price, qty
        self._add(order.instrument, price, qty)

    def release(self, order: "VenueOrder") -> None:
        """Stop counting an order against the line."""
        self.changed.pop(order, None)
        if order.charged_qty:
            self._add(order.instrument, order.charged_price, -order.charged_qty)
            order.charged_qty = 0

    def _add(self, instrument: Instrument, price: int, qty: int) -> None:
        if price != NO_PRICE:
            self.priced_value += price * qty
        elif total := self.unpriced_qty.pop(instrument, 0) + qty:
            self.unpriced_qty[instrument] = total


@final
class Account(Holdings):
    """A tenant's account on this shard, with a linked list of its open orders."""

    def __init__(self, number: int, tenant: str, name: str) -> None:
        super().__init__()
        self.number = number  # Tells accounts apart inside this process. It is never stored.
        self.encoded_names = encode(tenant) + encode(name)
        self.enabled = True
        self.credit_line: CreditLine | None = None  # While it has a credit limit.
        # What keeps the value of its orders: its credit line or, if it is large, one of no share.
        self.valuation: CreditLine | None = None
        self.oldest: VenueOrder | None = None  # The ends of its list of open orders.
        self.newest: VenueOrder | None = None
        self.tenant_holdings = Holdings()  # Shared with the rest of its tenant.
        self.work_paid_ns = 0  # When its work quota will have paid for all that it was charged.
        self._index: OpenOrderIndex | None = None
        # Every order reads the fields above, so they are kept together, in few cache lines.
        self.tenant = tenant
        self.name = name
        self.switch_stamp = 0  # The stamp of the last change to `enabled`.
        self.kill_stamp = 0  # The stamp of the last time that it was disabled.
        self.credit: Credit | None = None
        self.positions_cost = 0
        self.high_water_ns = 0  # See forgotten_ids.py.
        self.last_move = 0  # The last move that took some of its open orders away, or brought some.
        self.disconnect_ms = 0
        self.connection_state = NO_HEARTBEAT
        self.timed_out_in_move = 0  # The move that was under way when its timer last fired.
        self.timer: TimerKey | None = None  # When it counts as disconnected.

    def as_event(self) -> AccountChanged:
        """Return the event that reports its current settings."""
        limit = "" if self.credit is None else self.credit.limit
        share = "" if self.credit_line is None else format_price(self.credit_line.share)
        names = self.tenant, self.name
        return AccountChanged(*names, self.enabled, self.disconnect_ms, limit, share)

    def last_stamp(self) -> int:
        """Return the stamp of the last change to its kill switch or its credit limit."""
        return max(self.switch_stamp, 0 if self.credit is None else self.credit.stamp)

    def is_large(self) -> bool:
        return self.open_orders > MAX_WALKED_ORDERS

    def set_credit_line(self, credit_line: CreditLine | None) -> None:
        self.credit_line = self.valuation = credit_line

    def select(
        self, instrument: Instrument | None, side: int, after_id: int = 0
    ) -> "Iterator[VenueOrder]":
        """Return its open orders that follow `after_id`, in order of entry.

        No instrument means every symbol, and side 0 both sides. None may end meanwhile.
        """
        is_filtered = instrument is not None or side != 0 or after_id != 0
        if not (is_filtered and self.is_large()):
            return self._walk(instrument, side, after_id)
        if self._index is None:
            index = OpenOrderIndex()
            for order in self._walk(None, 0, 0):
                index.add(order)
                order.instrument.book.listener.count_work()
            self._index = index
        number = ALL_SYMBOLS if instrument is None else instrument.number
        return self._index.select(number, side, after_id)

    def link(self, order: "VenueOrder") -> None:
        """Append an order to the account's open orders."""
        newest = order.older = self.newest
        if newest is None:
            self.oldest = order
        else:
            newest.newer = order
            if self._index is not None and order.order_id > newest.order_id:
                self._index.add(order)
            else:  # A symbol's arrival brings older orders.
                self._index = None
        self.newest = order
        self._count(order, 1)
        order.changed()

    def unlink(self, order: "VenueOrder") -> None:
        """Remove an order from the account's open orders, and from its credit line."""
        if self.valuation is not None:
            self.valuation.release(order)
        if self._index is not None:
            self._index.remove(order)
        self._count(order, -1)
        if not self.open_orders:
            self._index, self.valuation = None, self.credit_line
        older, newer = order.older, order.newer
        if older is None:
            self.oldest = newer
        else:
            older.newer = newer
        if newer is None:
            self.newest = older
        else:
            newer.older = older
        order.older, order.newer = None, None

    def count_slices(self, managed: ManagedOrder, slices: int) -> None:
        """Set how many slices one of its orders counts for."""
        added, managed.counted_slices = slices - managed.counted_slices, slices
        self.slices += added
        self.tenant_holdings.slices += added

    def _count(self, order: "VenueOrder", sign: int) -> None:
        tenant, managed = self.tenant_holdings, order.managed
        self.open_orders += sign
        tenant.open_orders += sign
        if managed is not None:
            self.count_slices(managed, managed.slices_at(order.open) if sign > 0 else 0)
            if managed.order_type >= TWAP:
                self.algos += sign
                tenant.algos += sign

    def _walk(
        self, instrument: Instrument | None, side: int, after_id: int
    ) -> "Iterator[VenueOrder]":
        order = self.oldest
        while order is not None:
            is_named = instrument is None or order.instrument is instrument
            if is_named and side in (0, order.side) and order.order_id > after_id:
                yield order
            order = order.newer
