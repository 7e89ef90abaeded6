"""Wrong wall clocks on a simulated cluster, seen through the SDK and `status`."""

from datetime import time
from decimal import Decimal

import pytest

from quorumex.chaos.sim.cluster import SimCluster
from quorumex.chaos.sim.disaster import Disaster
from quorumex.chaos.sim.runtime import threads
from quorumex.client import (
    AddInstrument,
    CancelOnDisconnect,
    Client,
    MarketState,
    NewOrder,
    OrderStatus,
    OrderType,
    Schedule,
    SetSchedule,
    Side,
    Weekday,
)
from quorumex.cluster.settings import Archive, Snapshots
from quorumex.cluster.state_machine.inputs import Proposal, TakeSnapshot, encode
from quorumex.ops.admin.members import get_status
from support.simulation import request, simulated_cluster

HOUR_S = 3600


def through_sdk(cluster: SimCluster, job):
    def run(_):
        access = cluster.access("operator")
        with Client(access.addresses, token=access.token) as client:
            return job(client)

    return cluster.as_operator("the job", run)


def start_timers(client):
    """Start a TWAP and a cancel-on-disconnect, which both end after five seconds."""
    bid = "T", Side.BUY, 5, Decimal(1)
    twap = NewOrder("ann", *bid, id="twap", type=OrderType.TWAP, duration_ms=5000, slices=5)
    for command in (AddInstrument("T"), twap, NewOrder("bob", *bid, id="bid")):
        assert not client.execute(command).rejected
    assert not client.execute(CancelOnDisconnect("bob", 5000)).rejected


def open_after(client, seconds):
    threads.sleep(seconds)
    orders = client.order("ann", "T", "twap"), client.order("bob", "T", "bid")
    return [order.status is OrderStatus.OPEN for order in orders]


def problems(cluster):
    return list(cluster.as_operator("status", get_status).shards[0].problems)


def stamp_ahead(cluster, seconds):
    """Log an entry as a leader of release 0.1.0 does whose clock is fast."""
    leader = cluster.leader()
    cluster.invariants[0].emitted = lambda *_: None
    entry = encode(Proposal(leader.clock.wall_ns() + seconds * 10**9, []))
    leader.feed(lambda replica: replica.raft.propose(leader.clock.now(), entry))
    cluster.world.run(1)
    assert problems(cluster)[0].startswith("log time is")


@pytest.mark.parametrize(("error_s", "word"), [(HOUR_S, "fast"), (-HOUR_S, "slow")])
def test_one_wrong_clock_does_not_move_log_time(error_s, word):
    with simulated_cluster(1) as cluster:
        cluster.set_up()
        leader = cluster.leader()
        leader.clock.wall_offset_s = error_s
        through_sdk(cluster, start_timers)
        assert problems(cluster) == [f"the clock of node {leader.id} is {HOUR_S} s {word}"]
        assert through_sdk(cluster, lambda client: open_after(client, 2)) == [True, True]
        leader.clock.wall_offset_s = 0
        assert through_sdk(cluster, lambda client: open_after(client, 4)) == [False, False]
        assert problems(cluster) == []


def test_a_fast_clock_does_not_age_its_nodes_archive():
    with simulated_cluster(1, snapshots=Snapshots(input_bytes=5000), archive=Archive()) as cluster:
        cluster.set_up()
        cluster.request_interval_s = 0.05
        cluster.world.run(2)
        cluster.nodes[1].clock.wall_offset_s = 400 * 24 * HOUR_S
        cluster.world.run(2)
        assert cluster.nodes[1].packs().events.holding(1)


def test_a_new_epoch_sets_log_time_right_and_timers_keep_what_they_had_left():
    def start_with_a_schedule(client):
        hours = Schedule("UTC", open=time(7), close=time(9), days=list(Weekday))
        client.execute(AddInstrument("S"))
        client.execute(SetSchedule("S", hours))
        start_timers(client)
        return client.book("S").state

    with simulated_cluster(1) as first:  # Its time of day is 08:00.
        first.set_up()
        first.invariants[0].emitted = lambda *_: None
        for node in first.living():
            node.clock.wall_offset_s = 5 * HOUR_S
        first.world.run(1)
        assert through_sdk(first, start_with_a_schedule) is MarketState.CLOSED
        for node in first.living():
            node.clock.wall_offset_s = 0
        assert through_sdk(first, lambda client: open_after(client, 8)) == [True, True]
        [problem] = problems(first)
        assert problem.startswith("log time is 179")

        second = Disaster(first).restore(with_mistake=False)
        assert through_sdk(second, lambda client: open_after(client, 1)) == [True, True]
        assert through_sdk(second, lambda client: open_after(client, 5)) == [False, False]
        assert through_sdk(second, lambda client: client.book("S").state) is MarketState.OPEN
        assert problems(second) == []


def test_log_time_in_the_future_does_not_age_the_archive_of_a_node_that_starts():
    with simulated_cluster(1, snapshots=Snapshots(input_bytes=5000), archive=Archive()) as first:
        first.set_up()
        first.request_interval_s = 0.05
        first.world.run(1)
        first.request_interval_s = None
        first.world.run(1)
        stamp_ahead(first, 400 * 24 * HOUR_S)
        second = Disaster(first).restore(with_mistake=False)
        second.world.run(1)
        assert all(node.packs().events.holding(1) for node in second.living())


def test_timers_run_after_a_restart_with_one_clock_slow_and_the_third_node_down():
    with simulated_cluster(1, snapshots=Snapshots()) as cluster:
        cluster.set_up()
        request(cluster.leader(), TakeSnapshot())
        cluster.world.run(10)
        through_sdk(cluster, start_timers)
        cluster.world.run(1)
        cluster.nodes[1].clock.wall_offset_s = -HOUR_S
        for node in cluster.living():
            node.kill()
        cluster.nodes[1].start()
        cluster.nodes[2].start()
        assert through_sdk(cluster, lambda client: open_after(client, 7)) == [False, False]


def test_a_new_epoch_sets_log_time_right_though_the_fast_clock_starts_before_the_third_node():
    with simulated_cluster(1) as first:
        first.set_up()
        stamp_ahead(first, HOUR_S)
        second = Disaster(first).restore(with_mistake=False)
        fast, _, late = second.living()
        fast.clock.wall_offset_s, late.is_gone = HOUR_S, True
        second.world.run(0.1)
        late.is_gone = False
        second.world.after(3, late.start)
        through_sdk(second, start_timers)
        assert through_sdk(second, lambda client: open_after(client, 7)) == [False, False]
        assert problems(second) == [f"the clock of node {fast.id} is {HOUR_S} s fast"]
