"""Resends, deadlines and delayed commands, through the SDK and unary calls on two shards."""

import asyncio
from contextlib import closing
from copy import copy
from datetime import timedelta
from decimal import Decimal
from itertools import islice

import pytest

from quorumex.client import (
    AddInstrument,
    AsyncClient,
    MarketState,
    MassCancel,
    NewOrder,
    NotAppliedError,
    OutcomeUnknownError,
    Reduce,
    SetAccount,
    SetLimits,
    SetMarketState,
    Side,
    TimeInForce,
    direct,
    map_cache,
    submissions,
)
from quorumex.client.gateways import Gateways
from quorumex.client.submissions import settle
from quorumex.ops.admin import shards
from support.clusters import client_of, symbols_on
from support.processes import wait_for
from support.raw import batch, buy, connect

TEN = Decimal(10)


def bid(account, symbol, tif=TimeInForce.GTC, **fields):
    return NewOrder(account, symbol, Side.BUY, 10, TEN, tif=tif, **fields)


def move(cluster, symbol, shard):
    with closing(Gateways(cluster.access, 90)) as gateways:
        shards.move(gateways, symbol, shard)


@pytest.fixture
def client(sharded):
    with closing(Gateways(sharded.access, 90)) as gateways:
        wait_for(lambda: list(gateways.symbol_map().rules) == [2, 2], "the newest rules")
    with client_of(sharded) as client:
        client.execute(SetLimits(remembered_ids=2))
        yield client


def execute_unanswered(client, command, monkeypatch):
    """Execute a command, and lose its answer."""

    def lose(sent, _, conditions):
        settle(sent, OutcomeUnknownError(), conditions)

    with monkeypatch.context() as patch, pytest.raises(OutcomeUnknownError):  # noqa: PT012
        for module in (direct, submissions):
            patch.setattr(module, "settle", lose)
        client.execute(command)


def resend_once_forgotten(client, order):
    for _ in range(3):
        assert not client.execute(bid("other", order.symbol, TimeInForce.IOC)).rejected
    return client.execute(order)


def test_a_resend_never_executes_from_any_client(sharded, client, symbol, monkeypatch):
    client.execute(AddInstrument(symbol))
    client.execute(bid(symbol, symbol, id="rests"))
    lost = bid(symbol, symbol, TimeInForce.IOC, id="1"), Reduce(symbol, symbol, "rests", 1, "r")
    for command in lost:
        execute_unanswered(client, command, monkeypatch)
    for number in range(3):
        assert not client.execute(bid("other", symbol, TimeInForce.IOC)).rejected
        assert not client.execute(MassCancel("other", symbol, request_id=str(number))).rejected
    with client_of(sharded) as other:
        again = [client.execute(each) for each in lost] + [other.execute(copy(e)) for e in lost]
    assert [result.reason for result in again] == ["too_old"] * 4
    assert client.order(symbol, symbol, "rests").open_qty == 9


@pytest.mark.parametrize("cancelled", ["future", "task", "task that has its result"])
def test_an_order_whose_caller_gave_up_is_in_doubt(sharded, client, symbol, cancelled):
    async def give_up():
        async with AsyncClient(sharded.address, token=sharded.access.token) as other:
            if cancelled == "future":
                (await other.send(order)).cancel()
                return
            task = asyncio.create_task(other.execute(order))
            await asyncio.sleep(0)
            if cancelled == "task":
                task.cancel()
            else:
                other._client._router.wait_until_idle()
                asyncio.get_running_loop().call_soon(task.cancel)
            with pytest.raises(asyncio.CancelledError):
                await task

    client.execute(AddInstrument(symbol))
    order = bid(symbol, symbol, TimeInForce.IOC, id="1")
    asyncio.run(give_up())
    assert resend_once_forgotten(client, copy(order)).reason == "too_old"


def test_an_order_whose_wait_was_interrupted_is_in_doubt(client, symbol, monkeypatch):
    def interrupt(future):
        future.exception()
        raise KeyboardInterrupt

    client.execute(AddInstrument(symbol))
    order = bid(symbol, symbol, TimeInForce.IOC, id="1")
    with monkeypatch.context() as patch:
        send = client.send
        patch.setattr(client, "send", lambda command: interrupt(send(command)))
        with pytest.raises(KeyboardInterrupt):
            client.execute(order)
    assert resend_once_forgotten(client, copy(order)).reason == "too_old"


def test_an_id_is_free_the_next_day_but_not_for_a_resend(client, symbol):
    first = bid(symbol, symbol, TimeInForce.IOC, id="1")
    reopening = SetMarketState(symbol, MarketState.CLOSED), SetMarketState(symbol, MarketState.OPEN)
    for command in (AddInstrument(symbol), first, *reopening):
        assert not client.execute(command).rejected
    assert [client.execute(each).reason for each in (first, copy(first))] == ["duplicate", None]


def test_deadlines_and_given_times_hold_and_a_wrong_clock_is_corrected(client, symbol):
    client.execute(AddInstrument(symbol))
    now, hour = client.now(), timedelta(hours=1)
    assert client.execute(bid(symbol, symbol, deadline=now - hour)).reason == "deadline_passed"
    assert not client.execute(bid(symbol, symbol, deadline=now + hour, first_sent_at=now)).rejected
    client._router.conditions.clock.set_by_gateway(int((now + hour).timestamp() * 1e9))
    order = bid(symbol, symbol)
    assert [client.execute(order).reason for _ in range(2)] == ["clock_ahead", None]


def test_a_cluster_that_reports_no_rules_is_sent_no_conditions(
    sharded, client, symbol, monkeypatch
):
    def as_released(*arguments):
        known = fetch(*arguments)
        known.ClearField("rules")
        known.ClearField("time")
        return known

    fetch = Gateways.symbol_map
    client.execute(AddInstrument(symbol))
    with client_of(sharded) as early:
        with monkeypatch.context() as patch:
            patch.setattr(Gateways, "symbol_map", as_released)
            with pytest.raises(NotAppliedError, match="version 2 of the rules"):
                early.execute(bid(symbol, symbol, deadline=early.now() + timedelta(hours=1)))
            execute_unanswered(early, order := bid(symbol, symbol, TimeInForce.IOC), monkeypatch)
        for _ in range(3):
            client.execute(bid("other", symbol, TimeInForce.IOC))
        assert early.execute(order).reason == "too_old"


def test_an_unknown_field_is_refused_on_the_stream_and_in_a_unary_call(sharded, client, symbol):
    name = next(symbols_on(0, 2, symbol))
    client.execute(AddInstrument(name))
    odd = buy(name, "1")
    odd.MergeFromString(b"\xa0\x06\x01")
    with connect(sharded) as raw:
        assert raw.exchange.SubmitOrder(odd).result.reason == "unsupported"
        [response] = raw.trade(batch(raw.open_session(), 1, odd, buy(name, "1")))
    assert [result.reason for result in response.results] == ["unsupported", ""]


@pytest.mark.parametrize("has_arrived", [False, True])
def test_a_retried_enable_does_not_undo_a_later_disable(
    sharded, client, symbol, monkeypatch, has_arrived
):
    def delayed(request, timeout):
        if has_arrived:
            send(request, timeout=timeout)
        with client_of(sharded) as other:
            assert not other.send(SetAccount(symbol, enabled=False)).result().rejected
        return send(request, timeout=timeout)

    admin = client._gateways.current.admin
    send = admin.SetAccount
    with monkeypatch.context() as patch:
        patch.setattr(admin, "SetAccount", delayed)
        assert client.execute(SetAccount(symbol, enabled=True)).reason == "superseded"
    assert not client.account(symbol).enabled
    assert not client.execute(SetAccount(symbol, enabled=True)).rejected
    assert client.account(symbol).enabled


def test_a_mass_cancel_that_meets_a_move_takes_earlier_orders_only(
    sharded, client, symbol, monkeypatch
):
    monkeypatch.setattr(map_cache, "_FRESH_S", 3600)
    moved, staying = islice(symbols_on(0, 2, symbol), 2)
    for command in (AddInstrument(moved), AddInstrument(staying), bid(symbol, moved)):
        client.execute(command)
    client.execute(SetMarketState(moved, MarketState.CLOSED))
    move(sharded, moved, 1)
    with client_of(sharded) as other:
        other.execute(SetMarketState(moved, MarketState.OPEN))
    earlier = [bid(symbol, name, id="earlier") for name in (moved, staying)]
    later = [bid(symbol, name, id="later") for name in (moved, staying)]
    with client._router._changed:  # All are sent by the old map.
        sent = [client.send(each) for each in (*earlier, MassCancel(symbol), *later)]
    results = [each.result() for each in sent]
    assert [order.id for order in client.open_orders(symbol)] == ["later"] * 2
    assert (len(results[2].cancelled), results[2].order_id) == (3, None)
