"""What a rate limit holds back in the SDK, and which cancels overtake it. The clock is fake."""

import math
from decimal import Decimal

import pytest

from quorumex.client import (
    Amend,
    Cancel,
    CancelOnDisconnect,
    Leg,
    MassCancel,
    MultiLeg,
    NewOrder,
    NotAppliedError,
    Pause,
    Reduce,
    Replace,
    SetQuote,
    Side,
)
from quorumex.client.batches import Batches, Group
from quorumex.client.fast_encode import encode, request_of
from quorumex.client.overtaking import may_overtake, scope_of
from quorumex.client.throttle import Throttle
from quorumex.v1.exchange_pb2 import Allowance

TEN = Decimal(10)
LEGS = [Leg("B", Side.BUY, 1, TEN), Leg("A", Side.SELL, 1, TEN)]


def bid(name, account="ann", symbol="A", **fields):
    return NewOrder(account, symbol, Side.BUY, 1, TEN, id=name, **fields)


def cancel(name):
    return Cancel("ann", "A", name)


def scope(command):
    return scope_of(request_of(*encode(command)[:2]))


class Session:
    """A throttled session with a burst of 2, at 10 a second. A cancel of x is written "-x"."""

    def __init__(self, shard_count=1):
        self.now, self.throttle = 0.0, Throttle(2, shard_count)
        self.batches, self._added = Batches(2, self.throttle), 0

    def add(self, names):
        for name in names.split():
            self._added += 1
            command = cancel(name[1:]) if name[0] == "-" else bid(name)
            group = Group(name.encode(), 1, 100 + self._added, None, scope=scope(command))
            self.batches.add(group)

    def send(self):
        batch = self.batches.next_to_send(self.now)
        return batch and " ".join(group.data.decode() for group in batch.groups)

    def answer(self, remaining=None):
        groups = self.batches.answered(self.batches.confirmed + 1).groups
        reported = Allowance(remaining={"ann": remaining or 0}, per_second=10)
        scopes = [group.scope for group in groups]
        self.throttle.learn(scopes, Allowance() if remaining is None else reported, self.now)


@pytest.fixture
def session():
    """A session that has used up its allowance."""
    session = Session()
    session.add("a b")
    session.send()
    session.answer(remaining=0)
    return session


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        (cancel("1"), bid("2")),
        (cancel("1"), bid("2", take_profit=TEN)),
        (cancel("1"), Amend("ann", "A", "2", 5)),
        (cancel("1"), MultiLeg("ann", LEGS, "2")),
        (cancel("1"), bid("1", account="bob")),
        (cancel("1"), bid("1", symbol="B", group="g")),
        (MassCancel("ann"), bid("1", account="bob")),
        (MassCancel("ann", "C"), MultiLeg("ann", LEGS)),
        (MassCancel("ann", side=Side.SELL), bid("1")),
        (CancelOnDisconnect("ann"), bid("1")),
        (CancelOnDisconnect("ann"), MassCancel("ann")),
        (cancel("1"), cancel("2")),
        (cancel("1"), MassCancel("ann", "B")),
        (cancel("1"), MassCancel("bob")),
    ],
)
def test_a_cancel_overtakes_what_it_cannot_affect(later, earlier):
    assert may_overtake(scope(later), scope(earlier))


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        (cancel("1"), bid("1")),
        (cancel("1"), bid("1", stop_loss=TEN)),
        (cancel("1"), bid("2", group="g")),
        (cancel("1"), MultiLeg("ann", LEGS, "1")),
        *((cancel("1"), change("ann", "A", "1", 5)) for change in (Amend, Reduce, Replace)),
        (cancel("1"), Pause("ann", "A", "1")),
        (cancel("1"), cancel("1")),
        (cancel("1"), MassCancel("ann")),
        (cancel("1"), MassCancel("ann", "A", Side.SELL)),
        (MassCancel("ann", "A", Side.SELL), cancel("1")),
        (MassCancel("ann", "A"), MassCancel("ann")),
        (CancelOnDisconnect("ann", 0), CancelOnDisconnect("ann")),
        (cancel("1"), SetQuote("B", TEN, TEN)),
        (MassCancel("ann"), bid("1", symbol="B")),
        (MassCancel("ann", "A", Side.BUY), bid("1")),
        (MassCancel("ann", "A", Side.SELL), MultiLeg("ann", LEGS)),
        (MassCancel("ann", side=Side.SELL), bid("1", take_profit=TEN)),
        (MassCancel("ann", side=Side.SELL), bid("1", group="g")),
        (bid("1", account="bob"), bid("2")),
    ],
)
def test_nothing_else_overtakes(later, earlier):
    assert not may_overtake(scope(later), scope(earlier))


def test_orders_go_at_the_rate_and_cancels_at_once(session):
    session.add("c d -a e -b")
    assert [session.send(), session.send()] == ["-a -b", None]
    assert session.throttle.retry_at == pytest.approx(0.1)
    session.now = 0.1
    assert session.send() == "c"


def test_a_cancel_waits_for_its_own_order_and_holds_up_no_other_cancel(session):
    session.add("c d -d -c -a e")
    assert [session.send(), session.send()] == ["-a", None]
    session.now = 0.1
    assert [session.send(), session.send()] == ["c -c", None]


def test_within_the_limit_nothing_overtakes():
    session = Session()
    session.add("a -z b")
    assert [session.send(), session.send()] == ["a -z", "b"]


def test_an_allowance_does_not_grow_while_the_gateway_may_be_holding_a_batch(session):
    session.add("c d e")
    session.now = 0.1
    assert session.send() == "c"
    session.now = 60
    assert (session.send(), session.throttle.retry_at) == (None, math.inf)
    session.answer(remaining=1)
    assert [session.send(), session.send()] == ["d", None]


def test_shards_share_an_allowance():
    session = Session(shard_count=2)
    session.add("a b c d")
    session.send()
    session.answer(remaining=2)
    assert [session.send(), session.send()] == ["c", None]


def test_a_gateway_that_reports_nothing_is_sent_a_burst_at_a_time(session):
    session.add("c d e f")
    session.now = 0.1
    session.send()
    session.answer()
    assert [session.send(), session.send()] == ["d e", None]


def test_a_cancel_in_doubt_keeps_its_place_ahead(session):
    session.add("c -a")
    assert session.send() == "-a"
    session.batches.stream_ended(None)
    session.now = 0.1
    assert [session.send(), session.send()] == ["-a", "c"]


def test_an_order_that_returns_to_the_queue_is_not_overtaken_by_its_cancel(session):
    session.add("c")
    session.now = 0.1
    session.send()
    session.add("-c")
    session.batches.stream_ended(not_applied_from=2)
    assert session.send() == "c -c"


def test_an_order_that_was_overtaken_expires_on_time(session):
    session.add("c -a")
    session.send()
    assert session.batches.next_deadline() == 103
    session.batches.stream_ended(not_applied_from=2)
    [(group, error)] = session.batches.expire(103, "")
    assert (group.data, type(error), session.send()) == (b"c", NotAppliedError, "-a")


def test_what_is_held_back_for_a_symbol_can_be_withdrawn(session):
    session.add("c -c")
    session.batches.add(Group(b"other", 1, 200, None, scope=scope(bid("1", symbol="B"))))
    assert [group.data for group in session.batches.withdraw({"A"})] == [b"c", b"-c"]
    session.now = 0.1
    assert (session.batches.queued_cancels, session.send()) == (0, "other")
