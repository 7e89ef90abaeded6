"""Prometheus gauges of the venue's size: symbols, accounts, and open orders by kind."""

from collections.abc import Iterator
from typing import Final

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from quorumex.cluster.telemetry.probes import Probes
from quorumex.venue.service import Venue

_GAUGES: Final = {
    "symbols": ("venue_symbols", "Listed symbols."),
    "accounts": ("venue_accounts", "Known accounts."),
    "open_orders": ("venue_open_orders", "Open orders, held ones included."),
    "pegs": ("oms_pegs", "Open pegged orders."),
    "stops": ("oms_held_stops", "Stops that have yet to be released."),
    "algos": ("oms_algos", "Open TWAP, VWAP and POV orders."),
}


class VenueGauges(Collector):
    """Exports the venue's latest readings.

    The node calls it to take them, so a scraper's thread never touches the venue.
    """

    def __init__(self, venue: Venue, probes: Probes) -> None:
        self._venue = venue
        self._latest: dict[str, int] = {}
        probes.collectors.append(self)

    def __call__(self) -> dict[str, int]:
        self._latest = self._venue.readings()
        return self._latest

    def collect(self) -> Iterator[Metric]:
        for key, (name, meaning) in _GAUGES.items() if self._latest else ():
            yield GaugeMetricFamily(f"quorumex_{name}", meaning, self._latest[key])
