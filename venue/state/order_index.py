"""Finds a live order by account, instrument and client id.

This is a chained hash table that keeps its links in the orders. It takes fewer cache misses and
less memory than nested dicts, and it can grow without a pause that would cost a leader its lease.
Its hashes differ between processes, but nothing iterates over it, so no replica can tell.
"""

from typing import Final, final

from mypy_extensions import i64

from quorumex.venue.state.account import Account
from quorumex.venue.state.event_writer import EventWriter
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import VenueOrder

_FIRST_SIZE: Final = 1 << 8
_KEY_MASK: Final = (1 << 40) - 1


@final
class OrderIndex:
    """A hash table of the live orders, keyed by `key_of`."""

    def __init__(self, events: EventWriter) -> None:
        self._events = events
        self._buckets: list[VenueOrder | None] = [None] * _FIRST_SIZE
        self._count = 0

    def find(
        self, key: i64, account: Account, instrument: Instrument, client_id: str
    ) -> VenueOrder | None:
        order = self._buckets[key & (len(self._buckets) - 1)]
        while order is not None:
            if (
                order.key == key
                and order.account is account
                and order.instrument is instrument
                and order.client_id == client_id
            ):
                return order
            order = order.next_in_bucket
        return None

    def add(self, order: VenueOrder) -> None:
        """Add an order. It must have its `key`, and no other order here may have its id."""
        if 2 * self._count >= len(self._buckets):
            self._grow()
        self._push(order)
        self._count += 1

    def discard(self, order: VenueOrder) -> None:
        slot = order.key & (len(self._buckets) - 1)
        before: VenueOrder | None = None
        current = self._buckets[slot]
        while current is not None and current is not order:
            before, current = current, current.next_in_bucket
        if current is None:
            return
        if before is None:
            self._buckets[slot] = order.next_in_bucket
        else:
            before.next_in_bucket = order.next_in_bucket
        order.next_in_bucket = None
        self._count -= 1

    def _push(self, order: VenueOrder) -> None:
        slot = order.key & (len(self._buckets) - 1)
        order.next_in_bucket = self._buckets[slot]
        self._buckets[slot] = order

    def _grow(self) -> None:
        old = self._buckets
        self._buckets = [None] * (2 * len(old))
        for slot in range(len(old)):
            order, old[slot] = old[slot], None
            while order is not None:
                following = order.next_in_bucket
                self._push(order)
                self._events.count_work()
                order = following


def key_of(account: Account, instrument: Instrument, client_id: str) -> i64:
    """Return the hash of an order's account, instrument and client id."""
    # Many accounts use the same ids on many symbols. Large odd factors spread those out.
    spread = i64(account.number) * 805_306_457 + i64(instrument.number) * 402_653_189
    text_hash: i64 = hash(client_id)
    return ((text_hash & _KEY_MASK) + spread) & _KEY_MASK
