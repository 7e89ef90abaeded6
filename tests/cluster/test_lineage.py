"""Which data directories admit each other, and what `verify` and `status` make of them."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from quorumex.cluster.offline.history import StoredHistory
from quorumex.cluster.offline.restore import Restore
from quorumex.cluster.offline.verify import verify
from quorumex.cluster.protocol.admission import Admission, DisownedError
from quorumex.cluster.protocol.messages import Status
from quorumex.cluster.raft.records import DATA, NOOP, Entry, Members
from quorumex.cluster.settings import Address, ShardSettings
from quorumex.cluster.state_machine.inputs import Proposal, encode
from quorumex.cluster.storage.data_dir import NodeFiles
from quorumex.gateway.services.shard_health import describe
from quorumex.venue.service import Venue

SETTINGS = ShardSettings(
    cluster="c", shard=0, addresses={node: Address("127.0.0.1", node) for node in (1, 2, 3)}
)


class Node:
    """A node's data directory, with the admission that a process would run on it."""

    def __init__(self, root: Path, node, backup=None, *, founding=True, settings=SETTINGS):
        """A `backup` is the times of the entries to restore."""
        self.files = NodeFiles(settings, node, root / f"node-{node}")
        shutil.rmtree(self.files.root, ignore_errors=True)
        if backup is None:
            self.files.create(founding=founding)
        else:
            source = StoredHistory(NodeFiles(settings, node, root / "no-packs").packs())
            for index, time_ns in enumerate(backup, 1):
                source.log.append(Entry(index, 1, DATA, encode(Proposal(time_ns, []))))
            restore = Restore(source, None, settings.cluster, Venue(0))
            self.files.create(founding=True, fill=lambda to: restore.fill(to, lambda *_: None))
        self.log = self.files.history(with_events=False).log
        self.restart()

    def restart(self):
        lineage = self.files.lineage.open(self.files.packs(), self.log)
        self.admission = Admission(lineage, self.log, self.files.lineage.write)
        return self

    def as_released(self):
        (self.files.root / "lineage.json").unlink()
        return self.restart()

    def with_an_entry(self):
        self.log.append(Entry(self.log.last + 1, self.log.term + 1, NOOP))
        return self

    def check(self, other):
        return self.admission.check(other.admission.lineage)

    def status(self, *, serving=False):
        progress = self.log.last, self.log.last, 0, self.log.members, 1, 0, False, ""
        return Status("follower", 1, serving, *progress, lineage=self.admission.lineage)


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("odd_backup", [(10, 20, 30), (10, 25), None])
def test_nodes_of_different_origin_refuse_each_other(tmp_path, odd_backup, is_released):
    nodes = Node(tmp_path, 1, (10, 20)), Node(tmp_path, 2, (10, 20)), Node(tmp_path, 3, odd_backup)
    first, second, odd = (node.as_released() if is_released else node for node in nodes)
    assert (first.check(second), second.check(first)) == ("", "")
    assert "different origin" in first.check(odd)
    assert "different origin" in odd.check(first)
    assert "different origin" in verify([node.files for node in nodes], Venue(0)).problems[0]

    shard = describe(SETTINGS, {1: first.status(serving=True), 2: second.status(), 3: odd.status()})
    assert (shard.health, shard.nodes[2].agreement) == ("degraded", "differs")
    assert "node 3 has a different origin" in shard.problems[0]

    assert not first.check(Node(tmp_path, 3, (10, 20)))


def test_founders_must_name_the_same_founders(tmp_path):
    more = replace(SETTINGS, addresses=SETTINGS.addresses | {4: Address("127.0.0.1", 4)})
    assert "different origin" in Node(tmp_path, 1).check(Node(tmp_path, 4, settings=more))


@pytest.mark.parametrize("backup", [None, (10, 20)])
def test_a_wiped_voter_is_refused_even_by_a_restarted_peer_that_never_met_it(tmp_path, backup):
    first, second, third = (Node(tmp_path, node, backup) for node in (1, 2, 3))
    assert not first.check(third)
    assert not second.check(first)
    wiped = Node(tmp_path, 3, backup)
    assert "quorumex replace 3" in second.restart().check(wiped)
    with pytest.raises(DisownedError, match="quorumex replace 3"):
        wiped.check(second)
    assert "initialised again" in verify([second.files, wiped.files], Venue(0)).problems[0]


def test_released_data_admits_the_voters_that_have_data_and_no_other(tmp_path):
    first, second = (Node(tmp_path, node).with_an_entry().as_released() for node in (1, 2))
    assert not first.check(second)
    assert "quorumex replace 3" in first.check(Node(tmp_path, 3))
    assert "quorumex replace 2" in first.check(Node(tmp_path, 2).with_an_entry())


@pytest.mark.parametrize("has_run", [False, True])
def test_a_late_founder_that_met_the_wiped_voter_first(tmp_path, has_run):
    first, late, third = (Node(tmp_path, node) for node in (1, 2, 3))
    assert not first.with_an_entry().check(third)
    wiped = Node(tmp_path, 3)
    assert not late.check(wiped)
    if has_run:
        assert "different histories" in first.check(late.with_an_entry())
    else:
        assert not late.check(first)
        assert "quorumex replace 3" in late.check(wiped)


def test_a_node_left_over_from_an_earlier_cluster_stops_nobody(tmp_path):
    leftover = Node(tmp_path, 3).with_an_entry()
    assert not leftover.check(Node(tmp_path, 1))
    first = Node(tmp_path, 1)
    assert not first.check(Node(tmp_path / "elsewhere", 3))
    assert first.check(leftover)


def test_a_learner_takes_its_leaders_origin_and_may_start_again_until_it_votes(tmp_path):
    leader, odd = Node(tmp_path, 1, (10, 20)), Node(tmp_path, 3)
    for _ in range(2):
        learner = Node(tmp_path, 4, founding=False)
        assert (learner.check(odd), learner.check(leader), leader.check(learner)) == ("", "", "")
    learner.admission.join(1)
    assert "different origin" in learner.restart().check(odd)

    leader.log.rebase(9, 9, Members((1, 2, 4), highest_id=4), keep_tail=False)
    assert not leader.check(learner)
    assert "quorumex replace 4" in leader.check(Node(tmp_path, 4, founding=False))
