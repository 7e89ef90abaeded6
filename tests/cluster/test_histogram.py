"""Our histogram is scraped exactly as the library's is."""

import prometheus_client

from quorumex.cluster.telemetry.histogram import Histogram


def scraped(kind):
    registry = prometheus_client.CollectorRegistry()
    histogram = kind(
        "size", "Sizes.", ["peer"], buckets=(0.5, 1, 4**11), namespace="n", registry=registry
    )
    for peer, value in ((1, 0), (1, 0.5), (1, 0.75), (2, 1), (2, 1e9), (3, 1)):
        histogram.labels(peer).observe(value)
    histogram.remove(3)
    page = prometheus_client.generate_latest(registry).decode()
    return [line for line in page.splitlines() if "_created" not in line]


def test_it_gives_the_page_that_the_librarys_gives():
    assert scraped(Histogram) == scraped(prometheus_client.Histogram)
