"""The adapter to pysyncobj. Nothing outside this file knows which Raft library is in use.

The library decides votes, terms, log matching and the commit index, and nothing else. As shipped
it can lose acknowledged writes (docs/architecture.md lists how), so it is boxed in:

- It sees only dicts built here, never bytes from the network.
- It sees the log as headers, one at a time, so it cannot read a payload or truncate.
- It believes that no member is connected, so it never builds an append or a snapshot.
- It has no timers: it campaigns, or counts acks, exactly when it is ticked.

Three seams are private: `syncobj.createJournal`, `SyncObj._poller` and `SyncObj.__doChangeCluster`.
The version is pinned, and tests/cluster/test_library_contract.py fails if what we rely on moves.
"""

import math
from collections.abc import Iterable
from typing import Any, Final

from mypy_extensions import mypyc_attr
from pysyncobj import SyncObj, SyncObjConf, syncobj
from pysyncobj.transport import Transport

from quorumex.cluster.errors import ensure
from quorumex.cluster.raft.log import RaftLog
from quorumex.cluster.raft.messages import Append, VoteRequest
from quorumex.cluster.raft.records import NOOP, Entry

_LIBRARY_NOOP: Final = b"\x01"
_NOBODY: Final = -1

_Header = tuple[bytes, int, int]  # command, index, term


class RaftLibrary:
    """One pysyncobj instance, driven by method calls instead of sockets and timers."""

    def __init__(self, me: int, log: RaftLog) -> None:
        self._journal = _JournalView(log)
        self._wire = _Wire()
        conf = _Conf(
            autoTick=False,
            raftMinTimeout=-1,
            raftMaxTimeout=-1,
            appendEntriesPeriod=0,
            leaderFallbackTimeout=math.inf,
            logCompactionMinEntries=math.inf,
            logCompactionMinTime=math.inf,
        )
        create_journal = syncobj.createJournal
        syncobj.createJournal = lambda _: self._journal
        try:
            self._raft = SyncObj(me, [], conf, nodeClass=_Node, transport=self._wire)
        finally:
            syncobj.createJournal = create_journal
        self._raft._poller = _NoSockets()
        self._me = me
        # These copy the library's state after each call, since they are read far more often.
        self.commit = 0
        self.is_leader = False
        self._read_state()
        # It campaigns only if it is connected to someone, and sends appends only to members.
        self._wire._onNodeConnected(_Node(_NOBODY))

    def set_voters(self, voters: Iterable[int]) -> None:
        wanted = set(voters) - {self._me}
        for node in self._raft.otherNodes ^ wanted:
            self._raft._SyncObj__doChangeCluster(["add" if node in wanted else "rem", node])

    def follow(self, term: int, commit: int = 0) -> None:
        """Stop leading or campaigning, and adopt `term` and `commit` if they are higher."""
        self._feed(_NOBODY, {"type": "append_entries", "term": term, "commit_index": commit})

    def campaign(self) -> None:
        """Start a new term, and vote for ourselves in it."""
        ensure(not self.is_leader, "a leader does not campaign")
        self._raft.doTick(0)
        self._wire.sent.clear()
        self._read_state()

    def consider_vote(self, candidate: int, request: VoteRequest) -> bool:
        """Return whether we vote for this candidate. A vote is recorded in the log."""
        message = {
            "type": "request_vote",
            "term": request.term,
            "last_log_term": request.last_term,
            "last_log_index": request.last_index,
        }
        return bool(self._feed(candidate, message))

    def count_vote(self, voter: int, term: int) -> None:
        """Count a vote for us. The library counts every call, so make one per voter."""
        self._feed(voter, {"type": "response_vote", "term": term})

    def match_and_append(self, leader: int, append: Append, commit: int) -> bool:
        """Store the entries and raise the commit index, or return False if the logs differ."""
        message = {
            "type": "append_entries",
            "term": append.term,
            "prevLogIdx": append.prev_index,
            "prevLogTerm": append.prev_term,
            "entries": [(entry, entry.index, entry.term) for entry in append.entries],
            "commit_index": commit,
        }
        return bool(self._feed(leader, message)[0]["success"])

    def count_ack(self, voter: int, index: int) -> None:
        """Record that a voter's log matches ours up to `index`."""
        if index <= self.commit:  # The library only ever counts acks of later entries.
            return
        message = {
            "type": "next_node_idx",
            "next_node_idx": index + 1,
            "reset": False,
            "success": True,
        }
        self._feed(voter, message)

    def advance_commit(self, durable: int) -> None:
        """Advance the commit index, counting our own log only up to `durable`.

        The library counts the leader as holding its whole log, so it is shown only that part.
        """
        ensure(self.is_leader, "only a leader counts acks")
        self._journal.visible_last = durable
        self._raft.doTick(0)
        self._journal.visible_last = None
        self._read_state()

    def _feed(self, sender: int, message: dict[str, Any]) -> list[dict[str, Any]]:
        """Deliver one message, and return what the library sent because of it."""
        self._wire._onMessageReceived(_Node(sender), message)
        answers, self._wire.sent = self._wire.sent, []
        self._read_state()
        return answers

    def _read_state(self) -> None:
        self.commit, self.is_leader = int(self._raft.raftCommitIndex), bool(self._raft._isLeader())


@mypyc_attr(native_class=False)
class _Node(int):
    """A node id, in the shape of the library's node class."""

    @property
    def id(self) -> int:
        return int(self)


@mypyc_attr(native_class=False)
class _Conf(SyncObjConf):  # type: ignore[misc]
    """The library's configuration, without its validation."""

    def validate(self) -> None:
        """Accept anything: the timeouts that switch its timers off would not pass."""


@mypyc_attr(native_class=False)
class _Wire(Transport):  # type: ignore[misc]
    """A transport that only collects what the library sends."""

    def __init__(self) -> None:
        super().__init__(None, None, None)
        self.sent: list[dict[str, Any]] = []

    def send(self, _node: int, message: dict[str, Any]) -> bool:
        ensure(message["type"] != "append_entries", "the library builds no appends")
        self.sent.append(message)
        return True


class _NoSockets:
    """In place of the library's poller, which would make a system call at every tick."""

    def poll(self, timeout_s: float) -> None:
        pass


class _JournalView:
    """Our log in the shape of the library's journal, whose slot 0 is our base."""

    def __init__(self, log: RaftLog) -> None:
        self._log = log
        self.visible_last: int | None = None

    def __len__(self) -> int:
        return self._log.last - self._log.base + 1

    def __getitem__(self, slot: int | slice) -> _Header | list[_Header]:
        log = self._log
        if isinstance(slot, slice):
            index = log.base + slot.start
            return [self._header(index)] if index <= log.last else []
        if slot == 0:
            return self._header(log.base)
        return self._header(log.last if self.visible_last is None else self.visible_last)

    def add(self, command: Entry | bytes, index: int, term: int) -> None:
        # A repeated append must not drop the entries that came after it.
        if not self._log.holds(index, term):
            self._log.append(command if isinstance(command, Entry) else Entry(index, term, NOOP))

    def getCurrentTerm(self) -> int:
        return self._log.term

    def getVotedForNodeId(self) -> int | None:
        return self._log.vote

    def setCurrentTerm(self, term: int, candidate: int | None) -> None:
        self._log.set_vote(term, candidate)

    def getRaftCommitIndex(self) -> int:
        return self._log.commit_hint

    def setRaftCommitIndex(self, index: int) -> None:
        self._log.note_commit(index)

    def onOneSecondTimer(self) -> None:
        """Do nothing. The library's own journal flushes here."""

    def _header(self, index: int) -> _Header:
        return _LIBRARY_NOOP, index, self._log.term_at(index)
