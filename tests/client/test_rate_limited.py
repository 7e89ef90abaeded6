"""Cancels and a rate limit, on a real cluster. After its burst, the limit lets nothing through."""

import asyncio
from decimal import Decimal

import pytest

from quorumex.client import (
    AddInstrument,
    AsyncClient,
    Cancel,
    MassCancel,
    NewOrder,
    NotAppliedError,
    Side,
)
from quorumex.gateway.settings import GatewaySettings, Tier
from quorumex.ops.config.file import Tunables
from support.clusters import client_of, running_cluster, token_for

BURST = 5
TIERS = {"stuck": Tier(0.01, BURST), "brisk": Tier(200, BURST)}


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    tunables = Tunables(gateway=GatewaySettings(tiers=TIERS))
    with running_cluster(tmp_path_factory.mktemp("limited"), tunables) as cluster:
        with client_of(cluster) as operator:
            operator.execute(AddInstrument("A"))
        yield cluster


def bids(account, count):
    return [NewOrder(account, "A", Side.BUY, 1, Decimal(10)) for _ in range(count)]


def cancel(order):
    return Cancel(order.account, order.symbol, order.id)


def test_a_cancel_overtakes_orders_that_are_held_back_but_not_its_own(limited):
    client, orders = client_of(limited, token_for(limited, "ann", tier="stuck")), bids("ann", 10)
    try:
        for order in orders[:BURST]:
            client.execute(order)
        held = list(map(client.send, orders[BURST:]))  # They fill the queue.
        assert client.execute(cancel(orders[0])).cancelled
        held.append(client.send(cancel(orders[-1])))
        assert client.execute(cancel(orders[1])).cancelled
        held.append(client.send(MassCancel("ann")))
        assert len(client.open_orders("ann")) == BURST - 2
    finally:
        client._disconnect(wait=False)
    assert {type(each.exception()) for each in held} == {NotAppliedError}


def test_a_cancel_overtakes_tasks_that_wait_for_room(limited):
    async def trade():
        client = AsyncClient(limited.address, token=token_for(limited, "bob", tier="stuck"))
        orders = bids("bob", 30)
        try:
            await client.execute(orders[0])
            commands = [*orders[1:], cancel(orders[-1]), cancel(orders[0])]
            *_, following, overtaking = tasks = [
                asyncio.create_task(client.execute(each)) for each in commands
            ]
            assert (await overtaking).cancelled
        finally:
            await client.__aexit__(asyncio.CancelledError)
        await asyncio.gather(*tasks, return_exceptions=True)
        assert isinstance(following.exception(), NotAppliedError)

    asyncio.run(trade())


def test_what_is_held_back_arrives_in_order(limited):
    orders = bids("cat", 60)
    commands = [*orders[:30], cancel(orders[29]), MassCancel("cat"), *orders[30:]]
    with client_of(limited, token_for(limited, "cat", tier="brisk")) as client:
        results = list(client.execute_many(commands))
        assert [order.id for order in client.open_orders("cat")] == [o.id for o in orders[30:]]
    assert [len(result.cancelled) for result in results[30:32]] == [1, 29]
