"""Repair from peers, as short scenarios on the simulator."""

from contextlib import contextmanager

import pytest

from quorumex.chaos.sim.runtime.world import Violation
from quorumex.cluster.protocol.messages import ReadEvents, ReadFile
from quorumex.cluster.protocol.replies import RefusalCause, Refused
from quorumex.cluster.raft.records import Entry, decode_record
from quorumex.cluster.repair import repairer
from quorumex.cluster.repair.log_rebuild import LogRebuild, SilenceError
from quorumex.cluster.repair.sources import Peer
from quorumex.cluster.settings import Archive, Snapshots
from quorumex.cluster.state_machine.inputs import TakeSnapshot
from quorumex.cluster.storage.archive import NodePacks
from quorumex.cluster.storage.extracts import extract_pack
from quorumex.journal import pack
from quorumex.ops.admin.backup import take_snapshot
from quorumex.ops.admin.members import get_status
from quorumex.venue.service import Venue
from support.simulation import (
    a_follower,
    ask,
    more_snapshots,
    request,
    restart,
    simulated_cluster,
    stop,
    until,
    work_off,
)

GARBAGE = b"\xee" * 6  # Too much to be corrected without a copy.


@contextmanager
def scenario(*, snapshots=0, **profile):
    """Yield a busy cluster with no caches, which has taken this many snapshots."""
    every = Snapshots(input_bytes=15_000 if snapshots else 1 << 30)
    with simulated_cluster(3, snapshots=every, **profile) as cluster:
        cluster.cache_bytes = 0
        cluster.on_crash = lambda node: cluster.world.after(0.05, node.start)
        cluster.set_up()
        cluster.request_interval_s = 0.04
        cluster.expect_progress(5)
        more_snapshots(cluster, snapshots)
        yield cluster


def entries_of(node):
    """Return the file, offset and size of each entry in a node's journal, by index."""
    journal = node.files.journal("inputs")
    return {
        record.index: (journal.open_segment(position >> 32), position % (1 << 32), len(data))
        for position, data in journal.scan()
        if isinstance(record := decode_record(data), Entry)
    }


def damage_entry(node, index):
    """Garble the end of an entry, and return a function that says whether it is back."""
    file, offset, size = entries_of(node)[index]
    original = file.read(offset, 12 + size)
    file.overwrite(offset + 12 + size - len(GARBAGE), GARBAGE)
    return lambda: file.read(offset, 12 + size) == original


def destroy_entry(node, index):
    """Destroy the sector in which an entry starts, headers and all."""
    file, offset, _ = entries_of(node)[index]
    file.overwrite(offset - offset % 512, b"\xee" * 512)


def pack_file(node, store, span):
    folder, _, name = store.path(span).partition("/")
    return node.disk.folder(folder).open(name)


def rest(cluster):
    cluster.request_interval_s = None
    cluster.world.run(1.5)


def said(cluster, text):
    return sum(text in line for line in cluster.world.timeline)


def problems(cluster):
    return "; ".join(cluster.as_operator("status", get_status).shards[0].problems)


def test_damage_that_is_partly_mended_keeps_the_simulator_from_harming_a_second_node():
    with scenario() as cluster:
        rest(cluster)
        first, second, _ = cluster.living()
        first.kill()
        second.kill()
        cluster.damage.destroy_last_writes(first)
        [mark] = cluster.damage._marks
        mark.file.overwrite(mark.offset, mark.original[:100])
        cluster.damage.destroy_last_writes(second)
        assert (cluster.damage.is_on(first), cluster.damage.is_on(second)) == (True, False)


def test_every_node_is_mended_while_it_runs():
    with scenario() as cluster:
        processes, term = [n.process for n in cluster.living()], cluster.leader().replica.log.term
        are_back = [damage_entry(node, 10 + node.id) for node in cluster.living()]
        until(cluster, lambda: cluster.world.counts["repairs"] == 3)
        assert all(is_back() for is_back in are_back)
        assert [node.process for node in cluster.living()] == processes
        assert cluster.leader().replica.log.term == term
        cluster.heal_and_check()


@pytest.mark.parametrize("harm", [damage_entry, destroy_entry])
def test_nodes_that_all_start_damaged_repair_each_other(harm):
    with scenario() as cluster:
        rest(cluster)
        for node in cluster.living():
            stop(node)
            harm(node, 5 * node.id)
        for node in cluster.nodes.values():
            restart(node)
        cluster.heal_and_check()
        assert said(cluster, "its log was rebuilt") == (3 if harm is destroy_entry else 0)


@pytest.mark.slow
def test_nodes_whose_sectors_are_destroyed_restart_one_at_a_time():
    with scenario() as cluster:
        leader = cluster.leader()
        for node in (node for node in cluster.living() if node is not leader):
            destroy_entry(node, 5 * node.id)
        lapses = said(cluster, "lease lapsed")
        until(cluster, lambda: said(cluster, "its log was rebuilt") == 2)
        assert said(cluster, "lease lapsed") == lapses
        cluster.heal_and_check()


def test_a_node_that_is_repairing_its_log_says_why_and_holds_up_no_snapshot(monkeypatch):
    def wait(_):
        raise SilenceError("node 9 does not answer")

    monkeypatch.setattr(LogRebuild, "records", wait)
    with scenario() as cluster:
        stop(node := a_follower(cluster))
        destroy_entry(node, 5)
        restart(node)
        until(cluster, lambda: said(cluster, "is not repaired yet"))
        assert "is damaged, and node 9 does not answer" in problems(cluster)
        assert cluster.as_operator("a snapshot", lambda gateways: take_snapshot(gateways, 0))


def test_a_node_that_has_lost_its_last_writes_elects_nobody_until_all_its_peers_answer():
    with scenario() as cluster:
        leader = cluster.leader()
        node, behind = (each for each in cluster.living() if each is not leader)
        stop(behind)
        cluster.expect_progress(5)  # Only the leader and this node have these.
        stop(leader)
        stop(node)
        destroy_entry(node, max(entries_of(node)))
        restart(node)
        restart(behind)
        cluster.world.run(12)
        assert (node.replica, cluster.leader()) == (None, None)
        assert said(cluster, f"not repaired yet: node {leader.id} does not answer")
        restart(leader)
        cluster.heal_and_check()


def test_a_zeroed_last_write_that_the_scrubber_has_found_is_not_taken_for_a_torn_one():
    with scenario() as cluster:
        leader = cluster.leader()
        node, behind = (each for each in cluster.living() if each is not leader)
        stop(behind)  # So that the node does not restart by itself.
        cluster.expect_progress(5)
        rest(cluster)
        file, offset, _ = entries_of(node)[last := max(entries_of(node))]
        file.overwrite(start := offset - offset % 512, bytes(file.size() - start))
        until(cluster, lambda: said(cluster, "is not repaired yet"))
        cluster.world.run(0.1)
        stop(leader)
        stop(node)
        restart(node)
        restart(behind)
        cluster.world.run(5)
        assert (node.replica, cluster.leader()) == (None, None)
        restart(leader)
        until(cluster, lambda: node.replica)
        assert node.replica.log.last >= last
        cluster.heal_and_check()


def test_an_uncommitted_entry_that_no_peer_has_is_dropped():
    with scenario() as cluster:
        leader = cluster.leader()
        for other in cluster.nodes:
            cluster.network.cut(leader.id, other, 1)
        until(cluster, lambda: leader.replica.log.synced_index > leader.replica.raft.commit + 1)
        stop(leader)
        damage_entry(leader, max(entries_of(leader)))
        restart(leader)
        cluster.heal_and_check()
        assert said(cluster, "its log was rebuilt") == 1


@pytest.mark.slow
def test_a_committed_entry_that_no_peer_has_stops_only_a_node_that_must_start_on_it():
    with scenario() as cluster:
        for node in cluster.living():
            damage_entry(node, 10)
        until(cluster, lambda: said(cluster, "no peer has an intact copy of entry 10") == 3)
        cluster.expect_progress(5)
        assert not cluster.world.counts["restarts for repair"]
        a_follower(cluster).kill()
        with pytest.raises(Violation, match=r"cannot be repaired: .* entry 10.*quorumex replace"):
            cluster.world.run(20)


@pytest.mark.slow
def test_a_snapshot_lets_a_shard_go_on_without_an_entry_that_no_node_has():
    with scenario() as cluster:
        for node in cluster.living():
            damage_entry(node, 10)
        until(cluster, lambda: said(cluster, "no peer has an intact copy of entry 10") == 3)
        request(leader := cluster.leader(), TakeSnapshot())
        work_off(leader)
        until(cluster, lambda: said(cluster, "its log was rebuilt") == 3)
        cluster.expect_progress(5)
        until(cluster, lambda: not problems(cluster))
        assert cluster.as_operator("a snapshot", lambda gateways: take_snapshot(gateways, 0))


def test_a_peer_of_another_history_is_no_source():
    with scenario() as cluster:
        wiped, node, _ = cluster.living()
        stop(node)
        destroy_entry(node, max(entries_of(node)))
        cluster.reinitialise(wiped)
        restart(node)
        cluster.world.run(12)
        assert node.replica is None
        assert said(cluster, f"not repaired yet: node {wiped.id} does not answer")


def test_peers_of_the_first_release_supply_an_entry_once_they_have_archived_it(monkeypatch):
    monkeypatch.setattr(Peer, "serves_journals", False)
    with scenario(snapshots=1) as cluster:
        node = a_follower(cluster)
        is_back = damage_entry(node, node.replica.log.synced_index - 1)
        until(cluster, is_back)
        cluster.heal_and_check()
        assert not cluster.world.counts["restarts for repair"]


def test_damage_that_the_compactor_or_a_reader_meets_first_is_repaired(monkeypatch):
    monkeypatch.setattr(repairer, "scrub", lambda *_: None)
    with scenario(snapshots=2) as cluster:
        node, leader = a_follower(cluster), cluster.leader()
        until(cluster, damage_entry(node, node.replica.log.synced_index))
        events = leader.packs().events
        pack_file(leader, events, min(events.sizes)).overwrite(20, GARBAGE)
        request(leader, ReadEvents(1))
        assert work_off(leader) == []
        until(cluster, lambda: cluster.world.counts["repairs"] == 2)
        assert ask(cluster, ReadEvents(1)).chunks[0].first == 1
        cluster.heal_and_check()


def test_packs_are_repaired_though_no_copy_is_whole_and_a_missing_one_comes_back(monkeypatch):
    monkeypatch.setattr(pack, "_FRAME_BYTES", 1)
    with scenario(snapshots=3) as cluster:
        rest(cluster)
        originals = {}
        for node in cluster.living():
            packs = node.packs()
            for store in (packs.snapshots, packs.inputs, packs.events):
                file = pack_file(node, store, span := max(store.sizes))
                originals[store, span] = list(store.open(span).records())
                file.overwrite(store.open(span).index.frames[node.id - 1].offset, GARBAGE)
        gone = list(packs.inputs.sizes)[1]
        originals[packs.inputs, gone] = list(packs.inputs.open(gone).records())
        packs.inputs.remove(gone)
        until(cluster, lambda: cluster.world.counts["repairs"] == 9 and said(cluster, "fill a gap"))
        for (store, span), original in originals.items():
            assert list(store.open(span).records()) == original


def test_a_gap_in_an_archive_is_filled_and_raises_no_alert():
    with scenario(snapshots=3) as cluster:
        stop(node := a_follower(cluster))
        events = node.packs().events
        events.remove(gone := list(events.sizes)[1])
        restart(node)
        until(cluster, lambda: said(cluster, "to fill a gap"))
        assert gone in node.packs().events.sizes
        assert not said(cluster, "is missing")


def test_an_archive_that_no_peer_has_is_reported_and_stops_nobody():
    with scenario(snapshots=2) as cluster:
        for node in cluster.living():
            events = node.packs().events
            pack_file(node, events, min(events.sizes)).overwrite(20, GARBAGE)
        until(cluster, lambda: said(cluster, "no peer has an intact copy of event 1") == 3)
        assert ask(cluster, ReadEvents(1)).cause is RefusalCause.EVENTS_GONE
        assert problems(cluster).count("is damaged, and no peer has") == 3
        cluster.disk_latency_s = 0.1  # So that the nodes are seen to be busy with the snapshot.
        assert cluster.as_operator("a snapshot", lambda gateways: take_snapshot(gateways, 0))
        cluster.expect_progress(5)


def test_damaged_events_that_peers_have_trimmed_give_way_to_their_extract():
    with scenario(snapshots=3) as cluster:
        rest(cluster)
        leader = cluster.leader()
        span = list(leader.packs().events.sizes)[1]
        for node in (node for node in cluster.living() if node is not leader):
            stop(node)
            extract_pack(node.packs(), span, Venue.extract_events)
            node.packs().events.remove(span)
            restart(node)
            cluster.world.run(0.5)
        pack_file(leader, leader.packs().events, span).overwrite(20, GARBAGE)
        request(leader, ReadEvents(span.first))
        until(cluster, lambda: said(cluster, "only its extract"))
        assert not problems(cluster)
        answer = ask(cluster, ReadEvents(span.first, or_extracts=True))
        assert cluster.leader() is leader
        assert answer.chunks[0].first == span.first


@pytest.mark.parametrize("copies", [1, 2])
def test_events_that_did_not_come_with_a_snapshot_are_not_taken_for_damage(monkeypatch, copies):
    """The source's retention deletes the newest pack of events while the node copies."""

    def serve_all_but_events(packs, request):
        if isinstance(request, ReadFile) and request.kind == "events":
            return Refused(RefusalCause.NO_SUCH_FILE, "it has been deleted")
        return serve(packs, request)

    serve = NodePacks.serve
    with scenario(snapshots=2, archive=Archive(wait_budget_bytes=0)) as cluster:
        monkeypatch.setattr(NodePacks, "serve", serve_all_but_events)
        node = a_follower(cluster)
        for count in range(1, copies + 1):
            last = node.replica.log.last
            stop(node)
            until(cluster, lambda last=last: cluster.leader().replica.log.base > last)
            restart(node)
            until(cluster, lambda count=count: cluster.world.counts["installs"] == count)
            until(cluster, lambda: node.replica and node.replica.events.is_writing)
            node.replica.events.write_soon()
            until(cluster, lambda: node.replica.events.written_end > node.replica.events.first)
            assert node.replica.events.first > node.packs().events.last + 1
        stop(node)
        restart(node)
        assert not said(cluster, "lost its oldest")


def test_an_event_journal_without_its_oldest_segment_is_made_again():
    with scenario() as cluster:
        node = a_follower(cluster)
        until(cluster, lambda: len(node.files.journal("events").numbers()) > 2)
        stop(node)
        folder = node.disk.folder("events")
        folder.remove(min(folder.names()))
        node.disk.was_damaged = True
        restart(node)
        assert said(cluster, "lost its oldest")
        until(cluster, lambda: node.replica.events.end > 1)
        assert node.replica.events.first == 1
