"""A node that joins a shard."""

from decimal import Decimal

import pytest

from quorumex.client import NewOrder, Side
from quorumex.cluster.settings import Bootstrap
from quorumex.ops.config.file import Tunables
from support.clusters import running_cluster
from support.processes import background, run

pytestmark = pytest.mark.outside


@pytest.fixture
def cluster(browser, tmp_path):
    """A cluster of this test's own, in which a copy does not end."""
    slow = Tunables(bootstrap=Bootstrap(bytes_per_second=1024))
    with running_cluster(tmp_path, slow, dashboard=True) as cluster:
        yield cluster


def test_a_new_node_is_shown_copying_and_never_as_down(tab, cluster, client, symbol):
    for _ in range(2000):
        answer = client.send(NewOrder("ann", symbol, Side.BUY, 1, Decimal(1)))
    answer.result()
    run("snapshot", "--dir", cluster.root)
    tab.open()
    tab.see(".shard .pill", "Healthy")
    row, seen = ".nodes tbody tr:nth-child(4)", []
    with background("replace", 3, "--dir", cluster.root):
        tab.until(lambda: seen.append(tab.text(row)) or "Copying" in seen[-1])
    assert not [text for text in seen if "Down" in text]
