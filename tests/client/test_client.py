"""The SDK against a real cluster."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest

from quorumex.client import (
    AddInstrument,
    Amend,
    AsyncClient,
    Cancel,
    Client,
    MarketState,
    MassCancel,
    NewOrder,
    NotAppliedError,
    OrderStatus,
    Reduce,
    RefusedError,
    Replace,
    SetAccount,
    SetMarketState,
    Side,
    TimeInForce,
    UnavailableError,
    many,
)
from quorumex.client.access import by_preference
from quorumex.ops.local.layout import free_base_port
from quorumex.v1.exchange_pb2 import CloseSessionRequest
from support.clusters import client_of
from support.processes import wait_for

TEN = Decimal(10)


@pytest.fixture
def client(shared_cluster, symbol):
    with client_of(shared_cluster) as client:
        assert not client.execute(AddInstrument(symbol)).rejected
        yield client


def test_an_order_from_entry_to_lookup(client, symbol):
    ask = NewOrder("ann", symbol, Side.SELL, 100, Decimal("10.250"))
    assert client.execute(ask).status is OrderStatus.OPEN
    assert client.execute(Amend("ann", symbol, ask.id, qty=90)).open_qty == 90
    assert client.execute(Reduce("ann", symbol, ask.id, 10)).open_qty == 80
    assert client.execute(Replace("ann", symbol, ask.id, price=Decimal("1.05E+1"))).open_qty == 80

    [trade] = client.execute(NewOrder("bob", symbol, Side.BUY, 30, Decimal(11), id="b")).trades
    assert (trade.price, trade.qty, trade.buy_id, trade.sell_id) == (10.5, 30, "b", ask.id)
    book = client.book(symbol)
    assert (book.bids, book.asks, book.last_price) == ((), ((Decimal("10.5"), 50),), 10.5)

    assert client.execute(Cancel("ann", symbol, ask.id)).cancelled[0].qty == 50
    finished = client.order("ann", symbol, ask.id)
    assert (finished.status, finished.filled_qty) == (OrderStatus.CANCELLED, 30)
    assert client.order("bob", symbol, ask.id) is None


def test_a_rejection_is_a_result(client, symbol):
    result = client.execute(NewOrder("ann", symbol, Side.BUY, 1, Decimal("10.001")))
    assert (result.rejected, result.reason, result.status) == (True, "off_tick", None)
    assert "10.001" in result.message
    with pytest.raises(RefusedError, match="not listed"):
        client.book("unlisted")


def test_admin_commands(client, symbol):
    client.execute(NewOrder(symbol, symbol, Side.BUY, 1, TEN))
    client.execute(SetMarketState(symbol, MarketState.HALTED))
    [listed] = [each for each in client.instruments() if each.symbol == symbol]
    assert (listed.tick, listed.state) == (Decimal("0.01"), MarketState.HALTED)
    assert client.execute(SetAccount(symbol, enabled=False)).cancelled


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"price": 10.25}, TypeError, "NewOrder.price: use a Decimal, not float"),
        ({"side": "long"}, ValueError, "NewOrder.side: 'long' is not one of buy, sell"),
        ({"qty": 10**30}, ValueError, "NewOrder.qty"),
        ({"expire_at": datetime(2030, 1, 1)}, TypeError, "with a time zone"),  # noqa: DTZ001
        ({"id": "x" * 4_000_000}, ValueError, "too much for one batch"),
    ],
)
def test_what_cannot_be_sent_is_refused_at_once(client, symbol, fields, error, message):
    order = {"account": "ann", "symbol": symbol, "side": Side.BUY, "qty": 1, "price": TEN}
    with pytest.raises(error, match=message):
        client.send(NewOrder(**order | fields))


def test_commands_of_many_threads_keep_their_order(client, symbol):
    def place(account):
        orders = [NewOrder(account, symbol, Side.BUY, 1, TEN, id=str(n)) for n in range(1200)]
        return [future.result().order_id for future in list(map(client.send, orders))]

    with ThreadPoolExecutor() as pool:
        for order_ids in pool.map(place, ["t1", "t2", "t3"]):
            assert order_ids == sorted(order_ids)
    assert [order.id for order in client.open_orders("t2", symbol)] == list(map(str, range(1200)))


def test_events_too_many_for_one_reply_are_fetched(client, symbol):
    ids = [f"{n:064}" for n in range(9000)]
    for order_id in ids:
        client.send(NewOrder("whale", symbol, Side.BUY, 1, TEN, id=order_id))
    future = client.send(MassCancel("whale"))
    client.close()
    assert [gone.id for gone in future.result(timeout=0).cancelled] == ids


def test_an_order_expires_on_time_with_no_other_traffic(client, symbol):
    expiry = datetime.now(UTC) + timedelta(seconds=1)
    order = NewOrder("ann", symbol, Side.BUY, 1, TEN, tif=TimeInForce.GTD, expire_at=expiry)
    if not client.execute(order).rejected:  # A very slow machine may already be too late.
        wait_for(lambda: client.order("ann", symbol, order.id).status is OrderStatus.CANCELLED)
    assert datetime.now(UTC) >= expiry


def test_a_session_that_has_ended_is_replaced_unnoticed(client, symbol):
    request = CloseSessionRequest(session=client._router._dispatcher.pipelines[0]._session)
    client._gateways.current.exchange.CloseSession(request)
    assert not client.execute(NewOrder("ann", symbol, Side.BUY, 1, TEN)).rejected
    assert len(client.open_orders("ann", symbol)) == 1


def test_closing_waits_for_what_was_sent(shared_cluster, client, symbol):
    with client_of(shared_cluster) as other:
        future = other.send(NewOrder("ann", symbol, Side.BUY, 1, TEN))
    assert future.result(timeout=0).status is OrderStatus.OPEN
    with pytest.raises(NotAppliedError, match="closed"):
        other.execute(Cancel("ann", symbol, "1"))


def test_a_dead_gateway_is_passed_over(shared_cluster, client, symbol):
    addresses = [dead := f"127.0.0.1:{free_base_port()}", shared_cluster.address]
    account = next(n for n in map(str, count()) if by_preference(addresses, n)[0] == dead)
    with Client(addresses, token=shared_cluster.access.token, account=account) as other:
        assert not other.execute(NewOrder("ann", symbol, Side.BUY, 1, TEN)).rejected


def test_with_no_gateway_nothing_is_in_doubt():
    with Client(f"127.0.0.1:{free_base_port()}", timeout_s=0.5) as client:
        with pytest.raises(NotAppliedError):
            client.execute(Cancel("ann", "X", "1"))
        [outcome] = client.execute_many([Cancel("ann", "X", "1")])
        assert isinstance(outcome, NotAppliedError)
        with pytest.raises(UnavailableError):
            client.book("X")


def test_asyncio(shared_cluster, client, symbol):
    async def trade():
        async with AsyncClient(shared_cluster.address, token=shared_cluster.access.token) as client:
            orders = [NewOrder("aio", symbol, Side.BUY, 1, TEN) for _ in range(300)]
            results = await asyncio.gather(*map(client.execute, orders))
            assert [o.order_id for o in await client.open_orders("aio")] == [
                result.order_id for result in results
            ]
            assert (await client.order("aio", symbol, orders[0].id)).open_qty == 1
            assert symbol in [each.symbol for each in await client.instruments()]
            return await client.book(symbol)

    assert asyncio.run(trade()).bids == ((TEN, 300),)


@pytest.fixture(params=["blocking", "asyncio", "generator"])
def each_outcome(request, shared_cluster, client):
    """A function that calls `execute_many`, and passes each outcome to a callback."""

    def blocking(commands, see):
        for outcome in client.execute_many(commands):
            see(outcome)

    async def generate(commands):
        for command in commands:
            yield command

    async def on_a_loop(commands, see):
        async with AsyncClient(shared_cluster.address, token=shared_cluster.access.token) as other:
            commands = commands if request.param == "asyncio" else generate(commands)
            async for outcome in other.execute_many(commands):
                see(outcome)

    return blocking if request.param == "blocking" else lambda *a: asyncio.run(on_a_loop(*a))


def test_many_commands_have_an_outcome_each_in_order(each_outcome, symbol):
    good, bad = NewOrder("ann", symbol, Side.BUY, 1, TEN), NewOrder("ann", symbol, Side.BUY, 1, 1.5)
    outcomes = []
    each_outcome([good, bad, "text", good, Cancel("ann", symbol, good.id)], outcomes.append)
    placed, *refused, repeated, cancelled = outcomes
    assert (placed.open_qty, repeated.reason, len(cancelled.cancelled)) == (1, "duplicate", 1)
    assert [type(each) for each in refused] == [NotAppliedError] * 2
    assert "NewOrder.price: use a Decimal" in str(refused[0])


def test_many_commands_are_read_only_so_far_ahead(each_outcome, symbol, monkeypatch):
    def orders():
        for number in range(250):
            assert number - len(outcomes) < 50
            yield NewOrder("ann", symbol, Side.BUY, number + 1, TEN)
        raise OSError("the file cannot be read")

    monkeypatch.setattr(many, "MAX_AHEAD", 50)
    outcomes = []
    with pytest.raises(OSError, match="cannot be read"):
        each_outcome(orders(), outcomes.append)
    assert [result.open_qty for result in outcomes] == list(range(1, 251))


def test_many_commands_that_nobody_iterates_over_give_a_warning():
    for client in (Client("127.0.0.1:1"), AsyncClient("127.0.0.1:1")):
        with pytest.warns(RuntimeWarning, match="sent nothing"):
            client.execute_many([Cancel("ann", "X", "1")])
        with pytest.raises(TypeError, match="not iterable"):
            client.execute_many(Cancel("ann", "X", "1"))
        getattr(client, "_client", client).close()


def test_the_examples_in_the_docs_run(shared_cluster, capsys, monkeypatch):
    monkeypatch.setenv("QUORUMEX_TOKEN", shared_cluster.access.token())
    text = (Path(__file__).parents[2] / "docs" / "sdk.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example.replace("127.0.0.1:7400", shared_cluster.address), {})
    assert "40 at 10.25" in capsys.readouterr().out
