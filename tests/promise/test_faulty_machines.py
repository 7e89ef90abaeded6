"""A shard goes on when one node's clock is wrong, or its snapshots hang."""

import pytest

from promise.orders import ACME, bid, offer
from quorumex.client import OrderType
from support.deployments import CLOCK_AN_HOUR_FAST
from support.processes import TIMEOUT_S, wait_for

pytestmark = pytest.mark.slow

FIRST_CHILD_HANGS = """
import os, signal
def fork(right=os.fork):
    os.fork = right
    if not (child := right()):
        signal.raise_signal(signal.SIGSTOP)
    return child
os.fork = fork
"""


def test_timers_go_on_after_a_leader_whose_clock_is_an_hour_fast(site):
    client = site.client()
    site.start("node 1", prelude=CLOCK_AN_HOUR_FAST)
    site.wait_for_status(lambda shard: shard["nodes"][0]["agreement"], "node 1")
    site.call("transfer", "--to", 1)
    client.execute(offer(2))
    site.stop("node 1")
    client.execute(bid("twap", qty=2, type=OrderType.TWAP, duration_ms=200, slices=2))
    wait_for(lambda: client.order("ann", ACME, "twap").filled_qty == 2, "the second slice")


def test_snapshots_go_on_after_one_hangs(site):
    site.start("node 1", prelude=FIRST_CHILD_HANGS)
    site.wait_for_status(lambda shard: shard["nodes"][0]["agreement"], "node 1")
    hung = site.call("snapshot", "--timeout", TIMEOUT_S, status=1)
    site.call("snapshot", "--timeout", TIMEOUT_S)
    assert "made no progress" in hung.stderr
