"""Stop and trailing stop orders: prices go in, and the stops that they fire come out.

Both sides share one rule by counting a buy's prices as negative. In those terms a stop fires when
the price is at or below its *level*, and a trailing stop's level is its *peak*, the highest price
since it was entered, less its trail.

Trailing stops with one peak form a cohort, which moves as one. So a price costs two comparisons
unless it fires a stop or sets a peak, and a new peak costs the same however many stops follow it.
"""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import mypyc_attr
from sortedcontainers import SortedList

from quorumex.engine.order import BUY, NO_PRICE
from quorumex.engine.price import MAX_PRICE

_LOWEST: Final = -3 * MAX_PRICE  # Below every level.
_HIGHEST: Final = MAX_PRICE + 1
_NO_PEAK: Final = -_HIGHEST  # The peak of a trailing stop that has seen no price yet.


@final
@mypyc_attr(acyclic=True)  # It leaves its cohort when it finishes.
class Stop:
    """The trigger of one stop order: a fixed price, or a trail behind the best price seen."""

    def __init__(self, order_id: int, side: int, stop_price: int, trail: int) -> None:
        """Take either a `stop_price`, or a `trail` with NO_PRICE as the stop price."""
        self.order_id = order_id
        self.sign = -1 if side == BUY else 1
        self.trail = trail
        self.level = self.sign * stop_price  # For a trailing stop, only once it has fired.
        self.cohort: Cohort | None = None  # While it is trailing.

    def stop_price(self) -> int:
        """Return the price at which it fires, or NO_PRICE if it trails and none could yet."""
        cohort = self.cohort
        level = self.level if cohort is None else cohort.peak - self.trail
        price = self.sign * level
        return price if 0 < price <= MAX_PRICE else NO_PRICE

    def extreme(self) -> int:
        """Return the best price that it has seen while trailing, or NO_PRICE."""
        cohort = self.cohort
        return NO_PRICE if cohort is None or cohort.peak == _NO_PEAK else self.sign * cohort.peak

    def would_fire(self, first: int, last: int) -> bool:
        """Whether it would fire on prices that move one way only, from `first` to `last`."""
        first, last, cohort = self.sign * first, self.sign * last, self.cohort
        if cohort is None:
            return min(first, last) <= self.level
        return first <= cohort.peak - self.trail or last <= max(first, cohort.peak) - self.trail


@final
class Cohort:
    """The trailing stops of one side that share a peak."""

    def __init__(self, peak: int) -> None:
        self.peak = peak
        self.members: SortedList[tuple[int, int, Stop]] = SortedList()  # By trail and order id.

    def level(self) -> int:
        """Return the level of the member that would fire first."""
        return self.peak - self.members[0][0]

    def join(self, stop: Stop) -> None:
        stop.cohort = self
        self.members.add((stop.trail, stop.order_id, stop))


@final
class Stops:
    """The stops that watch one series of prices."""

    def __init__(self, count_work: Callable[[], None]) -> None:
        self._buys = _Side(count_work)
        self._sells = _Side(count_work)

    def add(self, stop: Stop, extreme: int = NO_PRICE) -> None:
        """Add a stop, which cannot fire until the next `tick`.

        `extreme` is the best price that a trailing stop has already seen, if any.
        """
        self._side_of(stop).add(stop, _NO_PEAK if extreme == NO_PRICE else stop.sign * extreme)

    def remove(self, stop: Stop) -> None:
        self._side_of(stop).remove(stop)

    def is_moved_by(self, price: int) -> bool:
        """Whether `tick` at this price would fire a stop or set a new peak."""
        return price != NO_PRICE and (
            self._sells.is_moved_by(price) or self._buys.is_moved_by(-price)
        )

    def tick(self, price: int) -> list[Stop]:
        """Remove and return the stops that fire. The same price again changes nothing."""
        return self._sells.tick(price) + self._buys.tick(-price)

    def _side_of(self, stop: Stop) -> "_Side":
        return self._buys if stop.sign < 0 else self._sells


@final
class _Side:
    """The stops of one side. Its prices are signed: negative for buys."""

    def __init__(self, count_work: Callable[[], None]) -> None:
        self._count_work = count_work
        self._fixed: SortedList[tuple[int, int, Stop]] = SortedList()  # By level and order id.
        self._cohorts: dict[int, Cohort] = {}  # By peak.
        self._peaks: SortedList[int] = SortedList()
        self._levels: SortedList[tuple[int, int]] = SortedList()  # Each cohort's level and peak.
        self._highest_level = _LOWEST
        self._lowest_peak = _HIGHEST

    def is_moved_by(self, price: int) -> bool:
        return price <= self._highest_level or price > self._lowest_peak

    def add(self, stop: Stop, peak: int) -> None:
        if stop.trail:
            cohort = self._take_cohort(peak)
            cohort.join(stop)
            self._put_cohort(cohort)
        else:
            self._fixed.add((stop.level, stop.order_id, stop))
        self._update_bounds()

    def remove(self, stop: Stop) -> None:
        cohort = stop.cohort
        if cohort is None:
            self._fixed.remove((stop.level, stop.order_id, stop))
        else:
            self._take_cohort(cohort.peak).members.remove((stop.trail, stop.order_id, stop))
            stop.cohort = None
            self._put_cohort(cohort)
        self._update_bounds()

    def tick(self, price: int) -> list[Stop]:
        fired: list[Stop] = []
        if not self.is_moved_by(price):
            return fired
        if price > self._lowest_peak:
            self._raise_peaks(price)
        while self._fixed and self._fixed[-1][0] >= price:
            fired.append(self._fixed.pop()[2])
            self._count_work()
        while self._levels and self._levels[-1][0] >= price:
            cohort = self._take_cohort(self._levels[-1][1])
            while cohort.members and cohort.level() >= price:
                stop = cohort.members.pop(0)[2]
                stop.level, stop.cohort = cohort.peak - stop.trail, None
                fired.append(stop)
                self._count_work()
            self._put_cohort(cohort)
        self._update_bounds()
        return fired

    def _raise_peaks(self, price: int) -> None:
        """Merge every cohort whose peak is below this price into one, with it as the peak."""
        merged = self._take_cohort(price)
        while self._peaks and self._peaks[0] < price:
            other = self._take_cohort(self._peaks[0])
            if len(other.members) > len(merged.members):
                merged, other = other, merged  # So a stop moves only when its cohort doubles.
            for _, _, stop in other.members:
                merged.join(stop)
                self._count_work()
        merged.peak = price
        self._put_cohort(merged)

    def _take_cohort(self, peak: int) -> Cohort:
        """Unindex the cohort with this peak, or make one, to change. `_put_cohort` puts it back."""
        cohort = self._cohorts.pop(peak, None)
        if cohort is None:
            return Cohort(peak)
        self._peaks.remove(peak)
        self._levels.remove((cohort.level(), peak))
        return cohort

    def _put_cohort(self, cohort: Cohort) -> None:
        if cohort.members:
            self._cohorts[cohort.peak] = cohort
            self._peaks.add(cohort.peak)
            self._levels.add((cohort.level(), cohort.peak))

    def _update_bounds(self) -> None:
        self._highest_level = max(
            self._fixed[-1][0] if self._fixed else _LOWEST,
            self._levels[-1][0] if self._levels else _LOWEST,
        )
        self._lowest_peak = self._peaks[0] if self._peaks else _HIGHEST
