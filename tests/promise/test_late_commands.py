"""A command that is resent or delayed takes effect once, and in its turn."""

import pytest

from promise.orders import ACME, ALSO_ON_0, bid, offer, open_ids
from quorumex.client import (
    Cancel,
    MarketState,
    MassCancel,
    OutcomeUnknownError,
    QuorumexError,
    SetAccount,
    SetLimits,
    SetMarketState,
    TimeInForce,
)
from support.grpc_proxy import GrpcProxy

pytestmark = pytest.mark.slow


def test_an_order_that_is_resent_after_its_id_is_forgotten_fills_once(site):
    operator, order = site.client(), bid("once", tif=TimeInForce.IOC)
    operator.execute(SetLimits(remembered_ids=2))
    operator.execute(ask := offer(10))
    with GrpcProxy(site.gateways[0]) as proxy:
        proxy.hold("Trade", lambda: proxy.refused.add("Trade"))
        client = site.client(proxy.address, timeout_s=3)
        with pytest.raises(OutcomeUnknownError):
            client.execute(order)
        proxy.deliver()
        for number in range(3):
            operator.execute(bid(str(number), ALSO_ON_0, tif=TimeInForce.IOC))
        again = operator.execute(order)
    assert operator.order("bob", ACME, ask.id).filled_qty == 1
    assert again.reason == "too_old"


def test_an_enable_that_is_delayed_does_not_undo_a_later_disable(two_shards):
    operator = two_shards.client()
    with GrpcProxy(two_shards.gateways[0]) as proxy:
        proxy.hold("SetAccount")
        assert not two_shards.client(proxy.address).execute(SetAccount("ann", True)).rejected
        operator.execute(SetAccount("ann", enabled=False))
        proxy.deliver()
    assert operator.execute(bid("after")).rejected


def test_an_order_does_not_follow_its_cancel_when_the_token_callback_raises(site):
    def token():
        if errors:
            raise errors[0]
        return site.token

    errors = []
    with GrpcProxy(site.gateways[0]) as proxy:
        proxy.hold("Trade", lambda: errors.append(OSError("the issuer is down")))
        client = site.client(proxy.address, token=token)
        with pytest.raises(OutcomeUnknownError):
            client.execute(bid("held"))
        errors.clear()
        assert client.execute(Cancel("ann", ACME, "held")).reason == "unknown_order"
        proxy.deliver()
        assert open_ids(client) == []


def test_a_mass_cancel_that_meets_a_move_spares_a_later_order(two_shards):
    def move():
        operator.execute(SetMarketState(ACME, MarketState.CLOSED))
        two_shards.call("move", ACME, "--to", 1)

    operator = two_shards.client()
    with GrpcProxy(two_shards.gateways[0]) as proxy:
        client = two_shards.client(proxy.address)
        client.execute(bid("earlier"))
        proxy.hold("Trade", move)
        cancel, later = client.send(MassCancel("ann")), client.send(bid("later", ALSO_ON_0))
        assert not cancel.result().rejected
        assert not later.result().rejected
    assert open_ids(operator) == ["later"]


def test_trades_that_cannot_be_fetched_are_not_taken_for_none(site):
    with site.client() as client:
        for number in range(9000):
            client.send(bid(f"{number:064}"))
    with GrpcProxy(site.gateways[0]) as proxy:
        proxy.refused.add("FollowEvents")
        result = site.client(proxy.address).execute(offer(9000))
    assert result.filled_qty == 9000
    with pytest.raises(QuorumexError, match="was applied"):
        len(result.trades)
