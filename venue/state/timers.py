"""The venue's timers: order expiries, algo slices, trading schedules and cancel-on-disconnect."""

from typing import Final, final

from sortedcontainers import SortedList

from quorumex.venue.state.account import Account
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import VenueOrder

EXPIRY: Final = 1
SLICE: Final = 2
SCHEDULE: Final = 3
DISCONNECT: Final = 4

Timer = tuple[int, int, int, VenueOrder | Instrument | Account]
"""Deadline, order id, kind and subject. No two agree in the first three."""


@final
class Timers:
    """A queue of timers, by deadline and then in order of entry."""

    def __init__(self) -> None:
        self._timers: SortedList[Timer] = SortedList()
        self._firing: Timer | None = None

    def add(self, timer: Timer) -> None:
        self._timers.add(timer)

    def remove(self, timer: Timer) -> None:
        """Remove a timer if it is queued. The one that is firing no longer is."""
        self._timers.discard(timer)

    def next_ns(self) -> int | None:
        return self._timers[0][0] if self._timers else None

    def take_due(self, now_ns: int) -> Timer | None:
        """Remove and return the next timer that is due. Call it until it returns None."""
        due_ns = self.next_ns()
        self._firing = self._timers.pop(0) if due_ns is not None and due_ns <= now_ns else None
        return self._firing

    def earliest_ns(self, order_id: int, now_ns: int) -> int:
        """Return the earliest deadline for this order that sorts after all timers already fired."""
        firing = self._firing
        if firing is None:
            return now_ns + 1
        return firing[0] if order_id > firing[1] else firing[0] + 1
