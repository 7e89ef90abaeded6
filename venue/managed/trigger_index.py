"""One symbol's managed orders, indexed by what each is waiting for."""

from collections.abc import Callable
from heapq import heappush
from typing import TYPE_CHECKING, Final, final

from sortedcontainers import SortedList

from quorumex.engine.order import NO_PRICE
from quorumex.oms.groups import STOP_LOSS
from quorumex.oms.pegs import Quote
from quorumex.oms.stops import Stop, Stops
from quorumex.venue.managed.managed_order import Plan
from quorumex.venue.schema.commands import ON_ASK, ON_BID, ON_LAST
from quorumex.venue.schema.snapshot_rows import Firing

if TYPE_CHECKING:
    from quorumex.venue.state.order import Ticket

# The series of prices that stops can watch.
LAST: Final = ON_LAST
BID: Final = ON_BID
ASK: Final = ON_ASK
OUTSIDE_BID: Final = 4
OUTSIDE_ASK: Final = 5

NEVER_QUOTED: Final = Quote(-1, -1, False)


@final
class Watch:
    def __init__(self, worked: Callable[[], None]) -> None:
        # The dicts are by order id, and all but the last two are in order of entry.
        self.orders: dict[int, Ticket] = {}  # A bracket's entry stays until its exits have gone.
        self.inside_pegs: dict[int, Ticket] = {}
        self.outside_pegs: dict[int, Ticket] = {}
        self.uncovered: dict[int, Ticket] = {}  # Entries with new fills. Empty between commands.
        self.sleepers: dict[int, Ticket] = {}  # POVs with no timer, until something happens.
        self.inside = self.outside = NEVER_QUOTED  # The quotes that the pegs were priced from.
        self.wave = 0  # Counts releases: stops that fire between the same two are one wave.
        self.fired_count = 0
        self.stop_count = 0  # These two are only for those who watch the node.
        self.algo_count = 0
        self.tied: list[int] = []  # A heap of stops that have just fired, and end other orders.
        self._fired: SortedList[tuple[int, int]] = SortedList()
        self._stops: list[Stops | None] = [None] * (OUTSIDE_ASK + 1)
        self._worked = worked

    def pegs_like(self, plan: Plan) -> "dict[int, Ticket]":
        return self.outside_pegs if plan.is_external else self.inside_pegs

    def add_stop(self, plan: Plan, stop: Stop, extreme: int = NO_PRICE) -> None:
        if plan.stop is None:
            self.stop_count += 1
        plan.stop = stop
        if plan.firing is not None:
            self._fired.add((plan.firing.wave, stop.order_id))
            self.fired_count += 1
        else:
            self._stops_for(plan).add(stop, extreme)

    def drop_stop(self, plan: Plan) -> None:
        stop = plan.stop
        if stop is None:
            return
        if plan.firing is not None:
            self._fired.remove((plan.firing.wave, stop.order_id))
            self.fired_count -= 1
        else:
            self._stops_for(plan).remove(stop)
        plan.stop = plan.firing = None
        self.stop_count -= 1

    def tick(self, series: int, price: int, trade_event: int) -> None:
        """Queue the stops that this price fires. The caller must then see to `tied`."""
        stops = self._stops[series]
        if stops is None or not stops.is_moved_by(price):
            return
        firing = Firing(self.wave, price, trade_event)
        for stop in stops.tick(price):
            plan = self.orders[stop.order_id].managed()
            plan.firing = firing
            self.add_stop(plan, stop)
            if plan.group is not None or plan.part == STOP_LOSS:
                heappush(self.tied, stop.order_id)
            self._worked()

    def next_fired(self) -> "Ticket":
        self.wave += 1
        return self.orders[self._fired[0][1]]

    def _stops_for(self, plan: Plan) -> Stops:
        series = plan.trigger
        if plan.is_external and series != LAST:
            series = OUTSIDE_BID if series == BID else OUTSIDE_ASK
        stops = self._stops[series]
        if stops is None:
            stops = self._stops[series] = Stops(self._worked)
        return stops
