"""Quotas through the API: callers at theirs are told which, and the kill switch still works."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from quorumex.client import AddInstrument, NewOrder, SetAccount, SetLimits, Side
from quorumex.cluster.settings import SessionLimits
from quorumex.ops.config.file import Tunables
from quorumex.v1.admin_pb2 import GetLimitsRequest
from quorumex.v1.commands_pb2 import SetLimitsRequest
from quorumex.v1.exchange_pb2 import CloseSessionRequest
from support.clusters import client_of, running_cluster, token_for
from support.processes import wait_for
from support.raw import batch, connect, failure

pytestmark = pytest.mark.slow

SESSIONS = {"max_open": 7, "max_per_tenant": 5, "max_per_subject": 3}


def flood(raw):
    """Ask for ten sessions at once, and return those opened and the refusals' messages."""
    with ThreadPoolExecutor(10) as threads:
        calls = [threads.submit(raw.open_session) for _ in range(10)]
    refusals = [error for call in calls if (error := call.exception())]
    assert all(error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED for error in refusals)
    opened = [call.result() for call in calls if not call.exception()]
    return opened, {error.details().rpartition(": ")[2] for error in refusals}


def test_each_caller_meets_its_own_quota_and_an_operator_always_has_a_session(tmp_path):
    with running_cluster(tmp_path, Tunables(sessions=SessionLimits(**SESSIONS))) as cluster:

        def flood_as(subject, tenant):
            with connect(cluster, token_for(cluster, subject, tenant=tenant)) as raw:
                opened, messages = flood(raw)
                return len(opened), *messages

        with connect(cluster, token_for(cluster, "ann", tenant="one")) as ann:
            opened, messages = flood(ann)
            assert (len(opened), *messages) == (3, "sessions.max_per_subject is 3")
            ann.exchange.CloseSession(CloseSessionRequest(session=opened[0]))
            assert len(flood(ann)[0]) == 1
            assert failure(ann.admin.SetLimits, SetLimitsRequest(account_work=1))[1] == "FORBIDDEN"
        assert flood_as("bob", "one") == (2, "sessions.max_per_tenant is 5")
        assert 0 < flood_as("cat", "two")[0] <= 2  # The shard is full.

        with connect(cluster) as operator:
            sessions = [operator.open_session() for _ in range(4)]
            assert failure(operator.trade, batch(sessions[0], 1))[1] == "UNKNOWN_SESSION"
            assert len(operator.trade(batch(sessions[1], 1))) == 1
            with client_of(cluster) as client:
                client.execute(AddInstrument(symbol="X"))
                assert not client.execute(SetLimits(account_open_orders=1)).reason
                terms = {"account": "ann", "symbol": "X", "side": Side.BUY, "qty": 1, "price": 1}
                results = [client.execute(NewOrder(id=name, **terms)) for name in "12"]
                assert [result.reason for result in results] == [None, "quota_exceeded"]
                assert not client.execute(SetAccount(account="ann", enabled=False)).reason
                assert not client.open_orders("ann")
            quotas = operator.admin.GetLimits(GetLimitsRequest()).limits.quotas
            assert (quotas.account_open_orders, quotas.account_pegs) == (1, 2500)


def test_idle_sessions_leave_a_quota_on_a_shard_where_nothing_else_happens(tmp_path):
    limits = SessionLimits(**SESSIONS, idle_timeout_ms=1000)
    with (
        running_cluster(tmp_path, Tunables(sessions=limits)) as cluster,
        connect(cluster, token_for(cluster, "ann")) as ann,
    ):
        assert flood(ann)[0]
        wait_for(lambda: flood(ann)[0], "a session")
