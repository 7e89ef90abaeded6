"""What we rely on in pysyncobj. If one of these fails, read cluster/raft/library.py first."""

import hashlib
import importlib.metadata
from pathlib import Path

import pytest
from pysyncobj import syncobj

from quorumex.cluster.raft.library import RaftLibrary
from quorumex.cluster.raft.log import RaftLog
from quorumex.cluster.raft.messages import Append, VoteRequest
from quorumex.cluster.raft.records import DATA, NOOP, Entry


@pytest.fixture
def log():
    return RaftLog(read=None)


@pytest.fixture
def library(log):
    library = RaftLibrary(1, log)
    library.set_voters([1, 2, 3])
    return library


def append(term, prev, entries, commit=0):
    return 2, Append(term, *prev, entries, commit, 0.0, 0), commit


def test_it_is_the_code_that_was_studied():
    assert importlib.metadata.version("pysyncobj") == "0.3.17"
    source = Path(syncobj.__file__).read_text()
    assert hashlib.sha256(source.encode()).hexdigest()[:16] == "e8bdf06797085d73"


def test_its_journal_factory_is_put_back(log):
    factory = syncobj.createJournal
    RaftLibrary(1, log)
    assert syncobj.createJournal is factory
    assert log.written == 0


def test_a_campaign_stores_the_vote_and_a_win_appends_a_no_op(library, log):
    library.campaign()
    assert (log.term, log.vote, library.is_leader) == (1, 1, False)
    library.count_vote(2, term=1)
    assert library.is_leader
    assert log.entry(1) == Entry(1, 1, NOOP)


def test_the_quorum_follows_the_voters(library):
    library.set_voters([1, 2, 3, 4, 5])
    library.campaign()
    library.count_vote(2, term=1)
    assert not library.is_leader
    library.count_vote(3, term=1)
    assert library.is_leader


def test_it_grants_one_vote_a_term_and_only_to_a_log_as_new(library, log):
    assert library.match_and_append(*append(1, (0, 0), [Entry(1, 1, DATA, b"a")]))
    assert not library.consider_vote(2, VoteRequest(2, 0, 0, handed_over=False))
    assert library.consider_vote(3, VoteRequest(2, 1, 1, handed_over=False))
    assert not library.consider_vote(2, VoteRequest(2, 1, 1, handed_over=False))
    assert (log.term, log.vote) == (2, 3)


def test_it_matches_logs_and_replaces_only_what_conflicts(library, log):
    entries = [Entry(index, 1, DATA, b"old") for index in (1, 2, 3)]
    assert not library.match_and_append(*append(1, (1, 1), entries[1:]))
    assert library.match_and_append(*append(1, (0, 0), entries))
    assert not library.match_and_append(*append(2, (3, 2), []))
    assert library.match_and_append(*append(2, (0, 0), entries[:1]))
    assert log.last == 3
    assert library.match_and_append(*append(2, (1, 1), [Entry(2, 2, DATA, b"new")], commit=1))
    assert (log.last, log.entry(2).data, library.commit) == (2, b"new", 1)


def test_it_commits_only_its_own_term_and_only_what_is_synced(library, log):
    library.match_and_append(*append(1, (0, 0), [Entry(1, 1, DATA, b"a")]))
    library.campaign()
    library.count_vote(2, term=2)
    log.append(Entry(3, 2, DATA, b"b"))
    library.count_ack(2, 1)
    library.advance_commit(durable=3)
    assert library.commit == 0
    library.count_ack(2, 3)
    library.advance_commit(durable=2)
    assert library.commit == 2


def test_it_steps_down_without_forgetting_its_vote(library, log):
    library.campaign()
    library.count_vote(2, term=1)
    library.follow(term=1)
    assert (library.is_leader, log.term, log.vote) == (False, 1, 1)
