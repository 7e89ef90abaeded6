"""Market data and private streams, through failovers, moves and the loss of their gateways."""

import asyncio
import threading
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal
from itertools import islice
from random import Random

import pytest

from quorumex.chaos.load.mixed_flow import MixedFlow
from quorumex.chaos.load.workload import api_commands
from quorumex.client import (
    AddInstrument,
    AsyncClient,
    Cancel,
    Client,
    MarketState,
    NewOrder,
    RefusedError,
    SetMarketState,
    Side,
    TimeInForce,
)
from quorumex.client.gateways import Gateways
from quorumex.client.router import Router
from quorumex.cluster.settings import Archive, Storage
from quorumex.ops.admin import shards
from quorumex.ops.config.file import Tunables
from quorumex.v1.exchange_pb2 import FollowOrdersRequest, GetBookRequest
from quorumex.v1.market_data_pb2 import SubscribeRequest
from support.clusters import (
    another_gateway,
    client_of,
    leader_of,
    running_cluster,
    symbols_on,
    token_for,
)
from support.connect import post
from support.processes import run, wait_for
from support.raw import buy, connect, failure
from support.websockets import http_status, websocket

TEN = Decimal(10)


@contextmanager
def collecting(stream):
    """Read a stream on a thread, and yield the list to which its updates are appended."""
    updates = []
    reader = threading.Thread(target=lambda: [updates.append(each) for each in stream])
    reader.start()
    try:
        yield updates
    finally:
        stream.close()
        reader.join()


def sequence_of(updates, symbol):
    return next((each.sequence for each in reversed(updates) if each.symbol == symbol), 0)


def logged_about(gateways, account, shard_count):
    """Return the (shard, sequence) of each event about the account, twice for a self-trade."""
    places = []
    for shard in range(shard_count):
        for event in gateways.events(1, gateways.next_event(shard) - 1, shard):
            body = getattr(event, event.WhichOneof("kind"))
            parties = (body.buy, body.sell) if event.HasField("trade") else (body,)
            places += [
                (shard, event.sequence) for p in parties if getattr(p, "account", "") == account
            ]
    return places


def places_in(updates):
    places = [(event.shard, event.sequence) for update in updates for event in update.events]
    return sorted(places, key=lambda place: place[0])


def test_both_feeds_and_a_private_stream_are_right_after_every_kind_of_break(tmp_path):
    symbols = [next(symbols_on(shard, 2, "M")) for shard in (0, 1)]
    flow = MixedFlow(Random(3), symbols, ["ann", "bob", "cy"], "r")
    with running_cluster(tmp_path, shards=2) as cluster, ExitStack() as stack:
        enter = stack.enter_context
        gateways = enter(closing(Gateways(cluster.access, 90)))
        router = enter(closing(Router(gateways, with_events=False)))
        router.submit(api_commands(flow.listings())).result()
        feed, feed_address, _ = enter(another_gateway(cluster, "--feed-only"))
        viewer = enter(Client(feed_address, token=token_for(cluster, "v", "viewer"), timeout_s=90))
        ann = enter(client_of(cluster, token_for(cluster, "ann"), timeout_s=90))
        streams = [viewer.watch(*symbols, conflated=choice) for choice in (False, True)]
        full, conflated = (enter(collecting(stream)) for stream in streams)
        private = enter(collecting(ann.follow("ann")))

        def trade():
            commands = [flow.next(2 * 10**18) for _ in range(400)]
            return [router.submit(api_commands(commands[n : n + 10])) for n in range(0, 400, 10)]

        def settle():
            router.submit(
                api_commands([{"set_market_state": {"symbol": s, "state": 1}} for s in symbols])
            ).result()
            for symbol in symbols:
                request = GetBookRequest(symbol=symbol)
                last = gateways.call(lambda to, _: to.exchange.GetBook(request)).feed_sequence  # noqa: B023
                for stream, updates in zip(streams, (full, conflated), strict=True):
                    wait_for(lambda: sequence_of(updates, symbol) == last, "the feed")  # noqa: B023
                    assert stream.book(symbol) == viewer.book(symbol)
            router.submit(api_commands(flow.listings())).result()

        settle()
        for shard in (0, 1):
            trade()[10].result()
            cluster.kill(victim := leader_of(cluster, shard))
            trade()[-1].result()
            cluster.start(victim)
        settle()
        router.submit(
            api_commands([{"set_market_state": {"symbol": symbols[0], "state": 1}}])
        ).result()
        shards.move(gateways, symbols[0], 1)
        router.submit(api_commands(flow.listings()))
        trade()
        settle()
        assert sum(update.is_snapshot for update in full) <= 3  # Only a move may need another.
        assert any(viewer.book(symbol).bids or viewer.book(symbol).asks for symbol in symbols)

        for process in (feed, cluster.gateway):
            trade()[10].result()
            cluster.kill(process)
            trade()
            process.start() if process is feed else cluster.start(process)
        settle()

        router.submit(api_commands([{"mass_cancel": {"account": "ann"}}])).result()
        expected = logged_about(gateways, "ann", 2)
        wait_for(lambda: len(places_in(private)) >= len(expected), "the private stream")
        assert places_in(private) == expected
        assert len(expected) > 1000


def test_the_full_feed_has_every_delta_and_nothing_private(sharded, symbol):
    token, web = token_for(sharded, "v", "feed"), sharded.file.gateway.web_listen
    with client_of(sharded) as client, ExitStack() as stack:
        client.execute(AddInstrument(symbol))
        path = f"/v1/market?feed=full&symbol={symbol}"
        receive = stack.enter_context(websocket(web, path, token, as_browser=True))
        [snapshot] = receive()["updates"]
        client.execute(NewOrder("ann", symbol, Side.SELL, 777, TEN, hidden=True))
        client.execute(NewOrder("ann", symbol, Side.SELL, 555, TEN, display_qty=5))
        client.execute(NewOrder("bob", symbol, Side.BUY, 7, TEN))
        client.execute(SetMarketState(symbol, MarketState.HALTED))
        updates = []
        while not updates or updates[-1]["state"] != "MARKET_STATE_HALTED":
            updates += receive()["updates"]
    deltas = [delta for update in updates for delta in update["deltas"]]
    assert [delta["sequence"] - snapshot["sequence"] for delta in deltas] == list(range(1, 8))
    reported = [(delta["kind"].removeprefix("DELTA_KIND_"), delta.get("qty")) for delta in deltas]
    assert reported == [
        *[("LEVEL", 5), ("LEVEL", 0), ("TRADE", 5), ("LEVEL", 5), ("LEVEL", 3), ("TRADE", 2)],
        ("STATE", None),
    ]
    assert "ann" not in str(updates).replace(symbol, "")


@pytest.mark.slow
def test_a_reader_who_stalls_is_dropped_by_the_full_feed_only(sharded, symbol):
    small = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
    with client_of(sharded) as client, connect(sharded, options=small) as raw:
        client.execute(AddInstrument(symbol))
        full, conflated = (
            raw.market_data.Subscribe(SubscribeRequest(symbols=[symbol], conflated=choice))
            for choice in (False, True)
        )
        private = raw.exchange.FollowOrders(FollowOrdersRequest(account=symbol))
        first = next(full).updates[0].sequence
        next(conflated), next(private)
        with client.watch(symbol) as fast_reader, collecting(fast_reader) as seen:
            wait_for(lambda: seen, "a snapshot")
            for number in range(30_000):
                answer = client.send(
                    NewOrder(symbol, symbol, Side.BUY, 1, Decimal(1 + number % 5000))
                )
            answer.result()
            wait_for(lambda: sequence_of(seen, symbol) == first + 30_000, "the fast reader")

        assert failure(list, full)[:2] == ("RESOURCE_EXHAUSTED", "TOO_SLOW")
        bids = {}
        for update in (update for response in conflated for update in response.updates):
            bids |= {level.price: level.qty for level in update.bids}
            if update.sequence == first + 30_000:
                break
        assert list(bids.values()) == [6] * 5000
        events = (event.sequence for response in private for event in response.events)
        sequences = list(islice(events, 30_000))
        assert sequences == list(range(sequences[0], sequences[0] + 30_000))


def test_a_restarted_bot_reconciles_from_its_open_orders_on_another_gateway(sharded, symbol):
    pair = [next(symbols_on(shard, 2, symbol)) for shard in (0, 1)]
    token = token_for(sharded, "bot")
    with client_of(sharded) as operator, client_of(sharded, token) as bot:
        for name in pair:
            operator.execute(AddInstrument(name))
            bot.execute(NewOrder("bot", name, Side.BUY, 10, TEN, id="kept"))
        listed = bot.open_orders("bot")
        operator.execute(NewOrder("ann", pair[1], Side.SELL, 4, TEN))
        operator.execute(Cancel("bot", pair[0], "kept"))

    async def catch_up(address):
        state = {order.symbol: order.open_qty for order in listed}
        async with AsyncClient(address, token=token) as bot:
            with await bot.follow("bot", listed.cursor) as stream:
                async for update in stream:
                    state |= {event.symbol: event.open_qty or 0 for event in update.events}
                    if 10 not in state.values():
                        return state

    with another_gateway(sharded) as (_, address, web):
        assert asyncio.run(catch_up(address)) == {pair[0]: 0, pair[1]: 6}
        with websocket(web, f"/v1/orders?account=bot&cursor={listed.cursor}", token) as receive:
            events = (event for message in iter(receive, None) for event in message["events"])
            assert {"cancelled", "trade"} < {key for e in islice(events, 2) for key in e}


@pytest.mark.slow
def test_a_cursor_that_cannot_be_honoured_gets_a_named_error(tmp_path):
    tunables = Tunables(storage=Storage(1 << 16), archive=Archive(max_bytes=0))
    with running_cluster(tmp_path, tunables) as cluster, client_of(cluster) as client:
        client.execute(AddInstrument("X"))
        old = client.open_orders("ann").cursor

        def outcome(cursor):
            try:
                with client.follow("ann", cursor) as stream:
                    return next(update for update in stream if update.events)
            except RefusedError as error:
                return error.reason

        assert [outcome(bad) for bad in ("?", "1-1_1-1", "2-1", "1-999999")] == [
            *("bad_request", "bad_request", "wrong_epoch", "wrong_epoch")
        ]
        for _ in range(4):
            for _ in range(2000):
                client.send(NewOrder("ann", "X", Side.BUY, 1, TEN, tif=TimeInForce.IOC))
            client.execute(Cancel("ann", "X", "?"))
            run("snapshot", "--dir", cluster.root)
        assert outcome(old) == "cursor_expired"


def test_a_feed_process_serves_nothing_private(sharded):
    token = token_for(sharded, "ann")
    with another_gateway(sharded, "--feed-only") as (_, address, web):
        assert http_status(web, "/v1/orders?account=ann", token) == 404
        assert http_status(web, "/v1/trade", token) == 404
        assert post(web, "ExchangeService/SubmitOrder", {}, token).status == 404
        assert post(web, "ExchangeService/ListInstruments", {}, token).status == 200
        with connect(sharded, address=address) as raw, pytest.raises(Exception, match="UNIMPL"):
            raw.exchange.SubmitOrder(buy("X", "1"))
