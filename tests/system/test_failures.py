"""Real processes die, freeze and come back. Nothing acknowledged is lost, or applied twice."""

import signal
from decimal import Decimal

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from quorumex.chaos.check.ack_audit import AckAudit, Findings
from quorumex.client import (
    AddInstrument,
    NewOrder,
    NotAppliedError,
    OutcomeUnknownError,
    Reduce,
    Side,
)
from quorumex.v1.events_pb2 import Event
from quorumex.v1.exchange_pb2 import GetBookRequest
from support.clusters import client_of, leader_of, start_all
from support.load import audited_load
from support.processes import run, wait_for
from support.raw import batch, buy, connect, failure


def test_the_leader_is_killed_again_and_again(cluster):
    with audited_load(cluster) as keep_trading:
        for _ in range(3):
            leader = leader_of(cluster)
            cluster.kill(leader)
            keep_trading()
            cluster.start(leader)


def test_all_three_nodes_are_killed_at_once(cluster):
    with audited_load(cluster) as keep_trading:
        for _ in range(2):
            cluster.kill(*cluster.nodes.values())
            start_all(cluster)
            keep_trading()


def test_the_gateway_is_killed(cluster):
    with audited_load(cluster):
        cluster.kill(cluster.gateway)
        cluster.start(cluster.gateway)


def test_the_leader_is_frozen_and_wakes_up(cluster):
    with audited_load(cluster) as keep_trading:
        leader = leader_of(cluster)
        leader.signal(signal.SIGSTOP)
        keep_trading()
        leader.signal(signal.SIGCONT)


@pytest.mark.slow
def test_leadership_is_transferred_to_each_node(cluster):
    with audited_load(cluster) as keep_trading:
        for node in (1, 2, 3):
            assert (
                f"node {node} leads" in run("transfer", "--dir", cluster.root, "--to", node).stdout
            )
            keep_trading()


def test_the_audit_notices_a_loss_and_a_repeat():
    events = [Event(sequence=number, accepted={"qty": number}) for number in (1, 2, 3)]
    audit = AckAudit()
    audit.observe([type("Result", (), {"events": [events[0], events[2]]})])
    assert audit.compare(events) == Findings(lost=0, doubled=1)
    assert audit.compare([events[0], Event(sequence=3)]) == Findings(lost=1, doubled=0)


def test_a_stock_client_rides_out_a_failover_with_no_retry_of_its_own(cluster):
    with connect(cluster) as raw:
        raw.list("X")
        leader = leader_of(cluster)
        leader.signal(signal.SIGSTOP)  # So that the call is forwarded, and never answered.
        assert raw.exchange.SubmitOrder(buy("X", "1"), timeout=60).result.open_qty == 10
        cluster.kill(leader)
        assert raw.exchange.GetBook(GetBookRequest(symbol="X")).bids[0].qty == 10


@pytest.mark.slow
def test_with_no_quorum_calls_fail_in_time_and_say_that_nothing_was_applied(cluster):
    def is_unhealthy():
        answer = health_pb2_grpc.HealthStub(raw.channel).Check(health_pb2.HealthCheckRequest())
        return answer.status == health_pb2.HealthCheckResponse.NOT_SERVING

    with connect(cluster) as raw, client_of(cluster, timeout_s=3) as client:
        raw.list("X")
        session = raw.open_session()
        client.execute(AddInstrument("X"))
        cluster.kill(cluster.nodes[1], cluster.nodes[2])
        wait_for(is_unhealthy)

        no_leader = "UNAVAILABLE", "NO_LEADER", "not_applied"
        assert failure(raw.exchange.SubmitOrder, buy("X", "1"), timeout=2) == no_leader
        assert failure(raw.trade, batch(session, 1, buy("X", "2")), timeout=2)[1] == "NO_LEADER"
        assert failure(raw.exchange.GetBook, GetBookRequest(), timeout=2)[:2] == no_leader[:2]
        with pytest.raises(NotAppliedError, match="no leader"):
            client.execute(NewOrder("ann", "X", Side.BUY, 1, Decimal(1)))
        done = run("order", "buy", 1, "X", 1, "--dir", cluster.root, "--timeout", 2, status=1)
        assert "not applied: shard 0 has no leader (1 of 3 nodes answer)" in done.stderr

        start_all(cluster)
        cluster.wait_until_ready()
        assert not client.execute(AddInstrument("Y")).rejected
        assert client.book("X").bids == ()


def test_a_forwarded_command_that_gets_no_answer_has_an_unknown_outcome(cluster):
    with connect(cluster) as raw, client_of(cluster, timeout_s=4) as client:
        raw.list("X")
        client.execute(NewOrder("bob", "X", Side.BUY, 10, Decimal(1), id="b"))
        for node in cluster.nodes.values():
            node.signal(signal.SIGSTOP)
        reduce = Reduce("bob", "X", "b", 1, request_id="once")
        future = client.send(reduce)
        code, _, outcome = failure(raw.exchange.SubmitOrder, buy("X", "1"), timeout=2)
        assert (code, outcome) == ("DEADLINE_EXCEEDED", "unknown")
        with pytest.raises(OutcomeUnknownError):
            future.result()

        for node in cluster.nodes.values():
            node.signal(signal.SIGCONT)
        cluster.wait_until_ready()
        client.execute(reduce)
        raw.exchange.SubmitOrder(buy("X", "1"))
        assert client.book("X").bids == ((10, 10), (1, 9))
