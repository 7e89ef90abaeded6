"""Fixtures for all tests: real clusters, a symbol for each test, and recorded market data."""

import os
from pathlib import Path

import pytest

# As in the `quorumex` command. They must be set before gRPC is imported.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
for name in ("DIR", "CONNECT", "TOKEN", "CA", "TENANT"):  # Tests never reach the user's cluster.
    os.environ.pop(f"QUORUMEX_{name}", None)

from quorumex.ops.process.main import is_compiled  # noqa: E402
from support.clusters import running_cluster  # noqa: E402

ROOT = Path(__file__).parent.parent


def pytest_collection_modifyitems(config, items):
    if is_compiled():
        left_out = [item for item in items if item.get_closest_marker("interpreted")]
        items[:] = [item for item in items if item not in left_out]
        config.hook.pytest_deselected(items=left_out)


@pytest.fixture
def cluster(tmp_path):
    """A real cluster of this test's own. Nothing restarts a process but the test."""
    with running_cluster(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """A cluster shared by a module's tests, which inject no faults and use their own symbols."""
    with running_cluster(tmp_path_factory.mktemp("shared")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """A two-shard cluster shared by a module's tests, which must leave it healthy."""
    with running_cluster(tmp_path_factory.mktemp("sharded"), shards=2) as cluster:
        yield cluster


@pytest.fixture
def symbol(request):
    """A symbol of this test's own, made from its name."""
    return request.node.name[-40:]


@pytest.fixture
def market_data():
    """The folder of real order flow, which is not part of the project."""
    folder = Path(os.environ.get("QUORUMEX_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"there is no market data in {folder}; set QUORUMEX_TEST_DATA")
    return folder
