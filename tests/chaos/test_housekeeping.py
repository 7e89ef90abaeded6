"""Snapshots, archives, bootstrap and membership, as short scenarios on the simulator.

Each scenario ends with the cluster healing, and the checker finding nothing lost or doubled.
"""

import math
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from quorumex.chaos.sim.runtime.disk import SimDisk
from quorumex.cluster.protocol.messages import (
    AddMember,
    ReadEvents,
    ReadFile,
    RemoveMember,
)
from quorumex.cluster.protocol.replies import RefusalCause
from quorumex.cluster.settings import Archive, Snapshots
from quorumex.cluster.state_machine.inputs import TakeSnapshot
from quorumex.cluster.storage.archive import SNAPSHOT
from quorumex.cluster.storage.compactor import Compactor
from quorumex.cluster.storage.snapshot_transfer import SnapshotTransfer
from quorumex.journal.errors import StorageError
from quorumex.journal.pack_store import PackStore
from quorumex.ops.admin.backup import take_snapshot
from support.marks import slow
from support.planting import Bug
from support.simulation import (
    a_follower,
    ask,
    more_snapshots,
    request,
    restart,
    simulated_cluster,
    stop,
    until,
)

FREQUENT_SNAPSHOTS = Snapshots(input_bytes=15_000)
DEFAULT_ARCHIVE = Archive()


@contextmanager
def scenario(archive=DEFAULT_ARCHIVE, *, heals=True, before=lambda cluster: None, **profile):
    with simulated_cluster(3, snapshots=FREQUENT_SNAPSHOTS, archive=archive, **profile) as cluster:
        cluster.on_crash = lambda node: cluster.world.after(0.05, node.start)
        cluster.set_up()
        before(cluster)
        cluster.request_interval_s = 0.04
        more_snapshots(cluster, 4)
        yield cluster
        if heals:
            cluster.heal_and_check()


@pytest.fixture
def cluster():
    with scenario() as cluster:
        yield cluster


@pytest.fixture
def no_wait_budget():
    with scenario(Archive(wait_budget_bytes=0)) as cluster:
        yield cluster


def damage_snapshots(node, newest):
    folder = node.disk.folder("snapshots")
    for name in sorted(name for name in folder.names() if name.endswith(".lz4"))[-newest:]:
        folder.open(name).flip(20)


def test_replicas_store_the_same_bytes_for_a_snapshot(cluster):
    cluster.request_interval_s = None
    cluster.world.run(4)
    span = max(cluster.leader().packs().snapshots.sizes)
    assert len({n.packs().snapshots.read_bytes(span, 0, 1 << 30) for n in cluster.living()}) == 1


def test_the_journals_stay_bounded_and_old_events_stay_readable(cluster):
    leader, sizes = cluster.leader(), []
    for _ in range(30):
        more_snapshots(cluster, 1)
        sizes.append(sum(journal.size_bytes() for journal in leader.journals().values()))
        assert len(leader.packs().snapshots.sizes) <= 5
    assert max(sizes[15:]) <= 1.5 * max(sizes[:15])
    assert leader.replica.events.first > 100
    assert ask(cluster, ReadEvents(1)).chunks[0].first == 1


@pytest.mark.parametrize("power_loss", [False, True])
@pytest.mark.slow
def test_a_crash_at_every_step_of_snapshot_archive_and_trim(cluster, power_loss):
    node = a_follower(cluster)
    for step in range(45):  # More disk operations than one round of housekeeping has.
        until(cluster, lambda: node.replica and not node.replica.compactor.is_busy)
        node.schedule_crash(step, power_loss=power_loss)
        until(cluster, lambda: node.scheduled_crash is None)


def test_a_pack_whose_name_was_never_synced_is_not_relied_on(cluster, monkeypatch):
    node, publish = a_follower(cluster), PackStore.publish

    def die_before_the_sync(pack_store, span):
        if pack_store is node.replica.store.packs.events:
            node.disk.operations_left = 1
        publish(pack_store, span)

    with monkeypatch.context() as patch:
        patch.setattr(PackStore, "publish", die_before_the_sync)
        cluster.on_crash = lambda _: patch.undo()
        until(cluster, lambda: node.replica is None)
    node.start()
    archive = node.disk.folder("archive")
    assert archive._synced_files == archive._files


@pytest.mark.parametrize("has_guard", [True, False])
def test_a_snapshot_is_not_published_before_its_log_is_on_disk(monkeypatch, has_guard):
    if not has_guard:
        Bug(Compactor, "tick", " and self._is_on_disk(draft)", "").plant(monkeypatch)
    with scenario(heals=False) as cluster:
        node = a_follower(cluster)
        until(cluster, lambda: not node.replica.compactor.is_busy)
        node.disk_hung_until, replica = math.inf, node.replica
        until(cluster, lambda: replica.machine.applied > replica.log.synced_index + 5)
        for _ in range(2):  # An earlier one may be under way.
            node.feed(lambda _: replica.compactor.take_snapshot(replica.machine))
            cluster.world.run(1)
        assert (node.packs().snapshots.last <= replica.log.synced_commit) == has_guard


@pytest.mark.parametrize(
    "step", [*range(0, 60, 15), *slow(*(n for n in range(0, 60, 3) if n % 15))]
)
def test_a_crash_at_every_step_of_an_install(no_wait_budget, step):
    cluster = no_wait_budget
    node = a_follower(cluster)
    stop(node)
    until(cluster, lambda: cluster.leader().replica.log.base > node.packs().snapshots.last + 100)
    node.schedule_crash(step, power_loss=True)
    restart(node)
    until(cluster, lambda: node.scheduled_crash is None)


def test_a_damaged_snapshot_falls_back_to_the_one_before(cluster):
    node = a_follower(cluster)
    stop(node)
    *_, previous, _ = node.packs().snapshots.sizes
    damage_snapshots(node, newest=1)
    restart(node)
    assert node.replica.machine.snapshot_index >= previous.last
    more_snapshots(cluster, 1)
    assert any("trying the snapshot before" in line for line in cluster.world.timeline)
    assert cluster.world.counts["installs"] == 0


def test_with_every_snapshot_damaged_a_node_is_repaired_from_a_peer(cluster):
    node = a_follower(cluster)
    until(cluster, lambda: node.replica.log.base > 0 and not node.replica.log.is_rebasing)
    stop(node)
    damage_snapshots(node, newest=99)
    restart(node)
    assert node.replica.machine.applied == 0
    until(cluster, lambda: cluster.world.counts["installs"] == 1)


@pytest.mark.slow
def test_a_node_is_repaired_even_if_no_leader_can_be_elected_without_it(cluster):
    node, behind = (each for each in cluster.living() if each is not cluster.leader())
    until(cluster, lambda: min(each.replica.log.base for each in cluster.living()) > 0)
    leader = cluster.leader()
    until(cluster, lambda: not any(each.replica.compactor.is_busy for each in cluster.living()))
    cluster.network.cut(leader.id, behind.id, 1)
    until(cluster, lambda: node.replica.log.synced_index > behind.replica.log.last)
    stop(leader)
    stop(node)
    damage_snapshots(node, newest=99)
    restart(node)
    cluster.expect_progress(limit_s=10)
    restart(leader)


@pytest.mark.slow
def test_a_full_disk_fails_snapshots_and_archives_until_there_is_space(cluster, monkeypatch):
    def no_space(*_):
        raise OSError(28, "No space left on device")

    leader, write_draft = cluster.leader(), PackStore.write_draft
    for kind in (SNAPSHOT, "events"):
        with monkeypatch.context() as patch:
            patch.setattr(
                PackStore,
                "write_draft",
                lambda pack_store, *rest, kind=kind: (
                    no_space if pack_store.kind == kind else write_draft
                )(pack_store, *rest),
            )
            until(cluster, lambda: "No space left" in leader.replica.status().housekeeping_error)
            cluster.expect_progress(limit_s=3)
            cluster.world.run(15)
            assert leader.packs().complete_snapshots()  # A peer can still be brought up.
        more_snapshots(cluster, 2)
        until(cluster, lambda: not leader.replica.status().housekeeping_error)


def test_a_snapshot_on_demand_does_not_fail_with_the_error_of_the_last(monkeypatch):
    def no_space(*_):
        raise OSError(28, "No space left on device")

    with simulated_cluster(3) as cluster:
        cluster.set_up()
        with monkeypatch.context() as patch:
            patch.setattr(PackStore, "write_draft", no_space)
            request(cluster.leader(), TakeSnapshot())
            nodes = cluster.nodes.values()
            until(cluster, lambda: all(n.replica.status().housekeeping_error for n in nodes))
        index = cluster.as_operator("a snapshot", take_snapshot)
        assert [node.replica.log.snapshot_index for node in nodes] == [index] * 3


def test_a_deposed_leaders_tail_gives_way_to_one_installed_snapshot():
    with scenario(Archive(wait_budget_bytes=0)) as cluster:
        old = cluster.leader()
        for other in cluster.nodes:
            cluster.network.cut(old.id, other, 1000)
            cluster.network.cut(other, old.id, 1000)
        until(cluster, lambda: cluster.leader() not in (None, old))
        assert old.replica.log.last > old.replica.raft.commit
        until(cluster, lambda: cluster.leader().replica.log.base > old.replica.log.last)
        cluster.request_interval_s = None
        cluster.network.heal()
        cluster.world.run(20)
        assert cluster.world.counts["installs"] == 1
        assert old.replica.machine.applied == cluster.leader().replica.machine.applied


@pytest.mark.parametrize(("budget_bytes", "waits"), [(1 << 30, True), (0, False)])
def test_retention_waits_for_a_slow_copy_within_its_budget(budget_bytes, waits):
    with scenario(Archive(wait_budget_bytes=budget_bytes)) as cluster:
        leader = cluster.leader().replica
        wanted = leader.log.snapshot_index
        for _ in range(10):
            answer = ask(cluster, ReadFile(SNAPSHOT, wanted, wanted, 0, for_snapshot=wanted))
            more_snapshots(cluster, 1)
        assert (hasattr(answer, "data"), leader.log.base <= wanted) == (waits, waits)


@pytest.mark.parametrize("limit", [{"max_bytes": 0}, {"max_age_ms": 0}])
@pytest.mark.parametrize(("budget_bytes", "waits"), [(1 << 30, True), (0, False)])
@pytest.mark.slow
def test_retention_waits_for_a_reader_within_its_budget(limit, budget_bytes, waits):
    def read(cluster):
        ask(cluster, ReadEvents(1))

    archive = Archive(**limit, wait_budget_bytes=budget_bytes)
    with scenario(archive, heals=False, before=read) as cluster:
        more_snapshots(cluster, 8)
        cluster.world.run(6)
        answer = ask(cluster, ReadEvents(1))
        assert (getattr(answer, "cause", None) is not RefusalCause.EVENTS_GONE) == waits
        assert bool(a_follower(cluster).packs().events.holding(1)) == waits


def test_a_copy_that_is_cut_short_goes_on_where_it_stopped(cluster):
    source, target = cluster.leader().packs(), cluster.nodes[1].disk.folder("copy")
    packs = type(source)(target, target)
    first_try = SnapshotTransfer(source.serve, packs).steps()
    arrived = sum(next(first_try) for _ in range(4))
    first_try.close()
    packs.refresh()
    assert not packs.snapshots.sizes
    rest = sum(SnapshotTransfer(source.serve, packs).steps())
    packs.refresh()
    assert arrived + rest == sum(sum(pack_store.sizes.values()) for pack_store in packs)
    assert packs.snapshots.last == source.complete_snapshots()[-1].last


def test_a_copy_does_not_trust_what_a_failed_fsync_left_in_memory(cluster):
    source, disk = cluster.leader().packs(), SimDisk()
    target = type(source)(disk.folder("copy"), disk.folder("copy"))
    disk.fail_next_sync = True
    with pytest.raises(OSError, match="Input/output"):
        list(SnapshotTransfer(source.serve, target).steps())
    list(SnapshotTransfer(source.serve, target).steps())
    disk.lose_power(cluster.world.rng)
    target.refresh()
    [snapshot] = target.snapshots.sizes
    assert list(target.snapshots.open(snapshot).records())


def test_a_pack_that_one_source_lacks_is_taken_from_the_next(cluster):
    first, second = (node.packs() for node in cluster.living()[:2])
    hole, folder = min(first.inputs.sizes), cluster.nodes[1].disk.folder("copy")
    first.inputs.remove(hole)
    target = type(first)(folder, folder)
    for source in (first, second):
        copy = SnapshotTransfer(source.serve, target)
        list(copy.steps())
        target.refresh()
        assert bool(copy.skipped) == (source is first) != target.inputs.covers(hole)


def test_a_change_through_an_isolated_leader_is_made_once_and_outlasts_a_blackout(cluster):
    leader = cluster.leader()
    for other in cluster.nodes:
        cluster.network.cut(leader.id, other, 2)
    cluster.replace(leader)
    until(cluster, lambda: not cluster.is_changing_members)
    for node in cluster.living():
        node.kill(power_loss=True)
    cluster.expect_progress(limit_s=5)
    members = cluster.leader().replica.log.members
    assert (set(members.voters), members.learners) == ({1, 2, 3, 4} - {leader.id}, ())


def test_an_unsafe_change_is_refused(cluster):
    for change, message in (
        (AddMember(2, "elsewhere:1"), "an id is never used twice"),
        (AddMember(9, "nonsense"), "is not an address"),
        (RemoveMember(9), "there is no node 9"),
        (RemoveMember(2), "needs 3 voters"),
    ):
        assert message in ask(cluster, change).message


@pytest.mark.parametrize("shows_in_events", [True, False])
def test_a_replica_that_diverges_stops_within_seconds(shows_in_events):
    with scenario(heals=False) as cluster:
        node = a_follower(cluster)
        # The replicas must notice by themselves.
        cluster.invariants[0].after_step = cluster.invariants[0].emitted = lambda *_: None
        state = node.replica.machine._service._venue._state
        if shows_in_events:
            state.last_order_id += 1
        else:
            state.limits = replace(state.limits, max_pegs=4999)
        with pytest.raises(StorageError, match=r"has diverged.*quorumex replace") as caught:
            cluster.world.run(3)
        assert caught.value.__context__.is_outvoted


def test_new_rules_switch_on_once_every_member_has_them():
    with scenario(starts_on_old_rules=True) as cluster:
        for node in cluster.living():
            cluster.world.run(2)
            assert {each.replica.machine.rules for each in cluster.living()} == {1}
            cluster.upgrade(node)
        until(cluster, lambda: cluster.has_newest_rules)
