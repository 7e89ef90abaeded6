"""Credit limits, revoked keys and the audit trail hold through failures."""

from contextlib import suppress
from decimal import Decimal

import grpc
import pytest

from promise.orders import ACME, ON_1, bid, open_ids
from quorumex.client import QuorumexError, SetAccount
from quorumex.v1.admin_pb2_grpc import AdminServiceStub
from quorumex.v1.commands_pb2 import SetLimitsRequest, SubmitOrderRequest
from quorumex.v1.exchange_pb2_grpc import ExchangeServiceStub
from support.processes import TIMEOUT_S, wait_for

pytestmark = pytest.mark.slow


def test_a_split_of_credit_allows_for_the_exposure_of_a_shard_that_is_down(two_shards):
    site, client, limit = two_shards, two_shards.client(), Decimal(1000)
    for qty in (500, 250):
        client.execute(SetAccount("ann", credit_limit=limit))
        assert not client.execute(bid(str(qty), ON_1, qty)).rejected
    site.kill("node 4", "node 5", "node 6")
    with pytest.raises(QuorumexError):
        site.client(timeout_s=3).execute(SetAccount("ann", credit_limit=limit))
    for node in (4, 5, 6):
        site.start(f"node {node}")
    client.execute(SetAccount("bob", credit_limit=limit))  # It is split after ann's.
    for number in range(20):
        client.execute(bid(str(number), qty=25))
    assert 750 < sum(client.account("ann").exposures) <= limit


def test_a_stream_stops_trading_once_its_key_is_revoked(site):
    def is_refused():
        with suppress(QuorumexError):
            return not client.execute(bid("again"))
        return True

    client = site.client()
    assert not is_refused()
    site.run("keys", "--revoke")
    wait_for(is_refused, "the stream to end")


def test_a_unary_order_that_waits_out_an_outage_does_not_outlive_its_key(site):
    site.kill(*site.nodes.values())
    order = SubmitOrderRequest(account="ann", symbol=ACME, side="SIDE_BUY", qty=1, price="1")
    order.client_order_id = "waiting"
    with grpc.insecure_channel(site.gateways[0]) as channel:
        submit = ExchangeServiceStub(channel).SubmitOrder
        waiting = submit.future(order, metadata=site.metadata, timeout=600)
        with pytest.raises(grpc.RpcError):  # The first call has been admitted by then.
            submit(order, metadata=site.metadata, timeout=1)
        site.run("keys", "--revoke")
        assert waiting.exception(TIMEOUT_S).code() == grpc.StatusCode.UNAUTHENTICATED
    for name in site.nodes.values():
        site.start(name)
    token = site.run("token", "ann").stdout.strip()
    assert open_ids(site.client(token=token)) == []


def test_a_command_for_all_shards_is_audited_though_the_first_loses_its_leader(two_shards):
    site = two_shards
    site.freeze("node 1", "node 2", "node 3")
    with grpc.insecure_channel(site.gateways[0]) as channel, pytest.raises(grpc.RpcError):
        AdminServiceStub(channel).SetLimits(
            SetLimitsRequest(max_pegs=4321), metadata=site.metadata, timeout=3
        )
    site.kill("node 1", "node 2", "node 3", "gateway 1")
    site.start_all()
    assert "4321" in site.call("actions", "--timeout", 90).stdout
