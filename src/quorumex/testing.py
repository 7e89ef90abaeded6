"""Test your own trading code against a real cluster that fails on purpose.

This is a pytest plugin, which gives the `quorumex_cluster` fixture. `Cluster` also works alone, as
a context manager.
"""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from quorumex.chaos.kit.cluster import Cluster

__all__ = ["Cluster"]

_CLUSTER = pytest.StashKey["Cluster"]()


def __getattr__(name: str) -> object:
    # Every pytest run loads this module, and most have no use for gRPC.
    if name != "Cluster":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from quorumex.chaos.kit.cluster import Cluster

    return Cluster


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("quorumex")
    group.addoption(
        "--quorumex-backend",
        choices=("local", "testcontainers"),
        default="local",
        help="Where the quorumex_cluster fixture runs its nodes. Default: local processes.",
    )
    group.addoption(
        "--quorumex-image", default="quorumex", help="The image for testcontainers to run."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "quorumex(instruments): what quorumex_cluster lists")


@pytest.fixture
def quorumex_cluster(request: pytest.FixtureRequest) -> "Iterator[Cluster]":
    """Three nodes and a gateway, for this test alone. Their logs are kept if it fails."""
    from quorumex.chaos.kit.cluster import Cluster

    marker, option = request.node.get_closest_marker("quorumex"), request.config.getoption
    arguments, named = (marker.args, marker.kwargs) if marker else ((), {})
    where = {"backend": option("quorumex_backend"), "image": option("quorumex_image")}
    with Cluster(*arguments, **{**where, **named}) as cluster:
        request.node.stash[_CLUSTER] = cluster
        yield cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    cluster = item.stash.get(_CLUSTER, None)
    if cluster is not None and report.failed and report.when != "teardown":
        cluster.keep_logs = True
        report.sections.append(("Quorumex", f"The cluster's logs are kept in {cluster.logs}"))
    return report
