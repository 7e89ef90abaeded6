"""The simulator passes a fixed set of seeds, and some short scenarios of faults."""

from collections import Counter

import pytest

from quorumex.chaos.sim.run import simulate, simulate_all
from quorumex.chaos.sim.service import AlwaysYieldingVenue
from quorumex.cluster.node import _Node
from quorumex.cluster.protocol.messages import Query
from quorumex.cluster.replica import Replica, Tuning
from quorumex.cluster.settings import Snapshots
from quorumex.cluster.storage import event_log
from support.marks import slow
from support.planting import Bug
from support.simulation import request, simulated_cluster, work_off


@pytest.mark.parametrize("seed", [*range(5), *slow(*range(5, 10))])
def test_seed(seed):
    outcome = simulate(seed)
    assert outcome.violation is None, "\n".join(outcome.timeline[-40:])
    assert outcome.counts["faults"] > 0
    assert outcome.counts["acknowledged"] >= 20


@pytest.mark.slow
def test_a_seed_replays_exactly():
    here = [simulate(5), simulate(6)]
    assert here == list(simulate_all(range(5, 7), jobs=2))
    assert here[0].timeline != here[1].timeline


@pytest.fixture
def busy():
    with simulated_cluster(seed=1, snapshots=Snapshots()) as cluster:
        cluster.set_up()
        cluster.request_interval_s = 0.01
        cluster.expect_progress(limit_s=3)
        yield cluster
        cluster.heal_and_check()


def test_a_flapping_link_leaves_a_healthy_leader_alone(busy):
    leader = busy.leader()
    term, follower = leader.replica.log.term, leader.id % 3 + 1
    for _ in range(5):
        busy.network.cut(leader.id, follower, 0.7)
        busy.world.run(1)
    assert (busy.leader(), leader.replica.log.term) == (leader, term)


def test_the_shard_goes_on_when_the_leaders_disk_hangs(busy):
    leader = busy.leader()
    leader.disk_hung_until = busy.world.time + 10
    busy.expect_progress(limit_s=3)
    assert busy.leader() is not leader


def test_a_failed_fsync_stops_the_node(busy):
    leader = busy.leader()
    leader.disk.fail_next_sync = True
    busy.expect_progress(limit_s=3)
    assert leader.replica is None


def test_a_jump_of_the_wall_clock_causes_no_election(busy):
    leader = busy.leader()
    for jump_s in (-1000, 2000):
        leader.clock.wall_offset_s += jump_s
        busy.expect_progress(limit_s=3)
    assert busy.world.counts["elections"] == 1


@pytest.mark.parametrize("guarded", [True, pytest.param(False, marks=pytest.mark.interpreted)])
def test_a_frozen_leader_answers_no_read_when_it_wakes(busy, guarded, monkeypatch):
    leader, stale_answers = busy.leader(), []

    def read():
        request(leader, Query(b""))
        stale_answers.extend(work_off(leader))
        monkeypatch.undo()

    if not guarded:
        Bug(Replica, "_next_reader", "self.raft.has_lease(self._clock.now())", "True").plant(
            monkeypatch
        )
    leader.freeze(3)
    leader.process.deliver(read)
    busy.expect_progress(limit_s=2.5)
    busy.world.run(3)
    assert bool(stale_answers) != guarded


@pytest.mark.parametrize("seed", range(5))
def test_a_leader_is_elected_on_slow_disks(seed):
    with simulated_cluster(seed) as cluster:
        hold = 0.4  # Each write waits for the next multiple of this.

        def slow_down():
            for node in cluster.nodes.values():
                node.disk_hung_until = cluster.world.time + hold
            cluster.world.after(hold + 0.002, slow_down)

        slow_down()
        cluster.set_up()
        cluster.request_interval_s = 0.01
        # Not `expect_progress`: a seed may give every client a timeout shorter than a commit.
        raft = cluster.leader().replica.raft
        goal = raft.commit + 10
        cluster.world.run_until(lambda: raft.commit >= goal, 15, "progress")


@pytest.mark.interpreted
def test_a_leader_that_cannot_store_events_makes_way(busy, monkeypatch):
    leader = busy.leader()
    monkeypatch.setattr(event_log, "_MAX_UNWRITTEN_BYTES", 200_000)
    leader.replica.events.take_writes = list
    busy.world.run_until(lambda: busy.leader() not in (None, leader), 30, "a new leader")
    busy.expect_progress(limit_s=3)
    leader.kill()


def test_a_client_that_stops_reading_holds_up_only_its_own_reads(busy):
    leader = busy.leader()
    leader.replica.congested.add(0)
    request(leader, Query(b""))
    answered_before = busy.world.counts["reads"]
    busy.expect_progress(limit_s=3)
    assert busy.world.counts["reads"] > answered_before

    leader.replica.congested.clear()
    assert len(work_off(leader)) == 1


def test_a_step_that_takes_many_leases_causes_no_election(monkeypatch):
    apply = AlwaysYieldingVenue.apply

    def apply_slowly(venue, step, request):
        for _ in range(5000):  # Each takes 0.2 ms.
            step.breathe()
        return apply(venue, step, request)

    monkeypatch.setattr(AlwaysYieldingVenue, "apply", apply_slowly)
    with simulated_cluster(seed=1) as cluster:
        cluster.tuning = Tuning(slice_s=0)
        cluster.set_up()
        assert cluster.world.time > 1.3
        assert cluster.world.counts["elections"] == 1


def test_an_idle_shard_is_asked_nothing_and_wakes_for_little_but_heartbeats(monkeypatch):
    calls = Counter()

    def count(name):
        method = getattr(_Node, name)
        monkeypatch.setattr(_Node, name, lambda *given: calls.update([name]) or method(*given))

    count("_tick")
    count("on_request")
    with simulated_cluster(seed=1, snapshots=Snapshots()) as cluster:
        cluster.world.run(12)
        assert cluster.leader()
        assert calls["on_request"]
        calls.clear()
        cluster.world.run(10)
    assert not calls["on_request"]
    assert 180 < calls["_tick"] < 300  # The leader's 20 heartbeats a second, and some reports.


def test_a_blackout_at_any_moment_loses_nothing(busy):
    busy.disk_latency_s = 0.02
    for _ in range(10):
        busy.world.run(busy.world.rng.random() / 10)
        for node in busy.living():
            node.kill(power_loss=True)
            node.start()
        busy.expect_progress(limit_s=5)


def test_an_uncommitted_tail_is_not_applied_after_a_restart(busy):
    leader = busy.leader()
    for other in busy.nodes:
        busy.network.cut(leader.id, other, 5)
        busy.network.cut(other, leader.id, 5)
    busy.world.run(0.2)
    committed = leader.replica.raft.commit
    leader.kill()
    leader.start()
    busy.world.run(0.2)
    assert leader.replica.machine.applied <= committed < leader.replica.log.last
