"""A Prometheus histogram that is cheap enough to observe on the path of an order.

The library's own takes two locks for each observation. Here only one thread may observe a series,
while any may scrape it.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import INF, floatToGoString


class Series:
    """The observations that have the same labels."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.counts = [0] * len(bounds)
        self.total = 0.0
        self._bounds = bounds

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self._bounds, value)] += 1
        self.total += value


class Histogram(Collector):
    """A family of `Series`, one for each set of label values."""

    def __init__(
        self,
        name: str,
        meaning: str,
        labels: Sequence[str] = (),
        *,
        buckets: Sequence[float],
        namespace: str,
        registry: CollectorRegistry,
    ) -> None:
        self._name = f"{namespace}_{name}"
        self._meaning = meaning
        self._labels = labels
        self._bounds = [*map(float, buckets), INF]
        self._series: dict[tuple[object, ...], Series] = {}
        registry.register(self)

    def labels(self, *values: object) -> Series:
        """Return the series with these label values, which is added if it is new."""
        return self._series.get(values) or self._series.setdefault(values, Series(self._bounds))

    def remove(self, *values: object) -> None:
        self._series.pop(values, None)

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(self._name, self._meaning, labels=self._labels)
        for values, series in self._series.copy().items():
            counts = accumulate(series.counts.copy())
            buckets = list(zip(map(floatToGoString, self._bounds), counts, strict=True))
            family.add_metric(list(map(str, values)), buckets, series.total)
        yield family
