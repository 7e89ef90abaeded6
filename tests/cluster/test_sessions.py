"""Sessions apply each batch exactly once, in order, and in bounded memory."""

import pytest

from quorumex.cluster.protocol.replies import Applied, RefusalCause
from quorumex.cluster.state_machine import sessions as module
from quorumex.cluster.state_machine.inputs import Batch, CloseSession, OpenSession, SessionId
from quorumex.cluster.state_machine.sessions import WINDOW_BATCHES, Sessions

SECOND = 10**9


class Table:
    """A session table, and the requests that it has applied."""

    def __init__(self):
        self.sessions = Sessions(epoch=1)
        self.applied = []

    def open(self, time_s=0, max_open=10):
        return self.sessions.open(OpenSession("alice", max_open, 60_000), time_s * SECOND)

    def send(self, session, number, request=b"r", *, confirmed=0, owner="alice", time_s=0):
        self.sessions.expire(time_s * SECOND, lambda: None)
        batch = Batch(session, owner, number, confirmed, request)
        return self.sessions.apply_once(batch, time_s * SECOND, self._apply)

    def _apply(self, request):
        self.applied.append(request)
        return Applied(request, 1, len(self.applied), 1)


@pytest.fixture
def table():
    return Table()


@pytest.fixture
def session(table):
    return table.open().session


def test_a_repeat_gets_the_first_reply_whatever_it_holds(table, session):
    first = table.send(session, 1, b"a")
    table.send(session, 2, b"b")
    assert table.send(session, 1, b"other") == first
    assert table.applied == [b"a", b"b"]


def test_a_gap_is_refused_and_uses_up_nothing(table, session):
    assert table.send(session, 2).cause is RefusalCause.OUT_OF_ORDER
    table.send(session, 1, b"a")
    table.send(session, 2, b"b")
    assert table.applied == [b"a", b"b"]


def test_a_confirmed_or_old_reply_is_dropped_and_never_applied_again(table, session):
    table.send(session, 1)
    table.send(session, 2, confirmed=99)
    assert table.send(session, 1).cause is RefusalCause.REPLY_FORGOTTEN
    assert isinstance(table.send(session, 2), Applied)
    for number in range(3, 3 + WINDOW_BATCHES):
        table.send(session, number)
    assert table.send(session, 2).cause is RefusalCause.REPLY_FORGOTTEN
    assert isinstance(table.send(session, 3), Applied)
    assert len(table.applied) == 2 + WINDOW_BATCHES


@pytest.mark.interpreted
def test_the_oldest_replies_go_when_all_sessions_together_hold_too_much(table, monkeypatch):
    monkeypatch.setattr(module, "REPLY_BUDGET_BYTES", 3000)
    opened = [table.open().session for _ in range(3)]
    for session in opened:
        table.send(session, 1, bytes(1000))
    assert [isinstance(table.send(s, 1), Applied) for s in opened] == [False, True, True]
    assert len(table.applied) == 3


def test_only_the_owner_in_this_epoch_can_use_or_close_a_session(table, session):
    assert table.send(session, 1, owner="mallory").cause is RefusalCause.UNKNOWN_SESSION
    assert table.send(SessionId(2, session.number), 1).cause is RefusalCause.UNKNOWN_SESSION
    table.sessions.close(CloseSession(session, "mallory"))
    assert isinstance(table.send(session, 1), Applied)
    table.sessions.close(CloseSession(session, "alice"))
    assert table.send(session, 1).cause is RefusalCause.UNKNOWN_SESSION


def test_a_session_expires_by_log_time_since_its_last_use(table, session):
    idle = table.open().session
    table.send(session, 1, time_s=59)
    assert isinstance(table.send(session, 2, time_s=118), Applied)
    assert table.send(idle, 1, time_s=118).cause is RefusalCause.UNKNOWN_SESSION


def test_at_the_cap_no_more_are_opened(table, session):
    assert table.open(max_open=1).cause is RefusalCause.TOO_MANY_SESSIONS
    assert isinstance(table.send(session, 1), Applied)
