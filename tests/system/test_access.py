"""Every RPC and route, with every role, with another tenant, and with every kind of bad token."""

import time
from decimal import Decimal

import grpc
import jwt
import pytest
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha import reflection_pb2

from quorumex.client import AddInstrument, Cancel, NewOrder, NotAppliedError, RefusedError, Side
from quorumex.ops.security import secret_files, signing_key
from quorumex.v1 import admin_pb2, exchange_pb2, market_data_pb2, posttrade_pb2
from quorumex.v1 import commands_pb2 as c
from support.clusters import client_of, running_cluster, token_for
from support.connect import post
from support.processes import json_lines, run
from support.raw import batch, buy, connect, failure
from support.websockets import http_status, websocket

METHODS = {
    method.name: method
    for module in (exchange_pb2, admin_pb2, market_data_pb2, posttrade_pb2, reflection_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
ROUTES = {
    "market": "/v1/market?symbol=WALK",
    "orders": "/v1/orders?account=ann",
    "trade": "/v1/trade",
}
PUBLIC = {
    "GetBook",
    "GetInstrument",
    "ListInstruments",
    "GetSymbolMap",
    "Subscribe",
    *("GetTicker", "ListCandles", "ListPublicTrades"),
    "ServerReflectionInfo",
    "market",
}
READING = {"GetOrder", "ListOpenOrders", "FollowOrders", "GetAccount", "orders"}
READING |= {"ListPositions", "ListExecutions", "GetRank"}
READING |= {"GetPortfolio", "ListFinishedOrders", "GetStatement"}
TRADING = {
    *("SubmitOrder", "SubmitMultiLeg", "CancelOrder", "AmendOrder", "ReduceOrder"),
    *("ReplaceOrder", "PauseOrder", "ResumeOrder", "MassCancel", "CancelOnDisconnect"),
}
WATCHING = {"FollowEvents", "GetLeaderboard"}
SESSIONS = {"OpenSession", "CloseSession", "Trade", "trade"}
EVERYTHING = {*METHODS, *ROUTES}


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("shared"), ledger=True) as cluster:
        yield cluster


@pytest.fixture(scope="module", autouse=True)
def listed(shared_cluster):
    with client_of(shared_cluster) as client:
        client.execute(AddInstrument("WALK"))
        client.leaderboard()  # It waits for the ledger.


def request_for(method):
    """Return a request that names ann, and a shard that does not exist, so it changes nothing."""
    request = GetMessageClass(method.input_type)()
    for name, value in {"account": "ann", "shard": 9, "to_shard": 9, "list_services": ""}.items():
        if hasattr(request, name):
            setattr(request, name, value)
    return request


def status_over_http(web, token, method):
    """Call a unary method on the web port, and return the name of its status code."""
    path = f"{method.containing_service.name}/{method.name}"
    answer = post(web, path, MessageToDict(request_for(method)), token)
    return "OK" if answer.status == 200 else answer.body["code"].upper()


def status_of(raw, method):
    """Call a method, and return the name of its status code."""
    path = f"/{method.containing_service.full_name}/{method.name}"
    data = request_for(method).SerializeToString()
    try:
        if not method.server_streaming:
            raw.signing.unary_unary(path)(data)
        elif method.client_streaming:
            next(raw.signing.stream_stream(path)(iter([data])))
        else:
            next(raw.signing.unary_stream(path)(data))
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def call_everything(cluster, token):
    """Call every RPC and WebSocket route with the token, and return their statuses by name.

    Each unary RPC is called over HTTP too, and must end as it does over gRPC.
    """
    with connect(cluster, token) as raw:
        statuses = {name: status_of(raw, method) for name, method in METHODS.items()}
    words = {101: "OK", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}
    web = cluster.file.gateway.web_listen
    unary = {name: method for name, method in METHODS.items() if not method.server_streaming}
    over_http = {name: status_over_http(web, token, method) for name, method in unary.items()}
    assert over_http == {name: statuses[name] for name in unary}
    return statuses | {name: words[http_status(web, path, token)] for name, path in ROUTES.items()}


@pytest.mark.parametrize(
    ("subject", "role", "tenant", "allowed"),
    [
        ("ann", "operator", "default", EVERYTHING),
        ("ann", "trader", "default", PUBLIC | READING | TRADING | SESSIONS | WATCHING),
        ("ann", "viewer", "default", PUBLIC | READING | WATCHING),
        ("ann", "feed", "default", PUBLIC | SESSIONS | {"SetQuote"}),
        ("bob", "trader", "default", PUBLIC | SESSIONS | WATCHING),
        ("bob", "viewer", "other", PUBLIC | WATCHING),
        ("ann", "janitor", "default", set()),
        ("ann", "operator", "", set()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_role_passes_only_where_it_should(shared_cluster, subject, role, tenant, allowed):
    statuses = call_everything(
        shared_cluster, token_for(shared_cluster, subject, role, tenant=tenant)
    )
    passed = {name for name, status in statuses.items() if status != "PERMISSION_DENIED"}
    assert passed == allowed
    assert {statuses[name] for name in passed} <= {"OK", "INVALID_ARGUMENT", "NOT_FOUND"}


@pytest.mark.parametrize("flaw", ["missing", "expired", "forged", "wrong audience"])
def test_a_bad_token_is_refused_everywhere(shared_cluster, flaw):
    good = token_for(shared_cluster, "ann", "operator")
    claims = jwt.decode(good, options={"verify_signature": False})
    key = signing_key.current(shared_cluster.file.keys_dir)
    key, claims = {
        "expired": (key, claims | {"exp": int(time.time()) - 1}),
        "wrong audience": (key, claims | {"aud": "another"}),
    }.get(flaw, (secret_files.new_key(), claims))
    token = jwt.encode(claims, key, "ES256", headers=jwt.get_unverified_header(good))
    statuses = call_everything(shared_cluster, "" if flaw == "missing" else token)
    assert statuses == dict.fromkeys(EVERYTHING, "UNAUTHENTICATED")


def test_another_tenants_account_of_the_same_name_is_another_account(shared_cluster, symbol):
    ours, theirs = (token_for(shared_cluster, "sam", tenant=name) for name in ("ours", "theirs"))
    names = {"account": "sam", "symbol": symbol, "client_order_id": "secret"}
    with (
        connect(shared_cluster) as operator,
        connect(shared_cluster, ours) as owner,
        connect(shared_cluster, theirs) as other,
    ):
        operator.list(symbol)
        stream = other.exchange.FollowOrders(exchange_pb2.FollowOrdersRequest(account="sam"))
        seen = [next(stream)]
        owner.exchange.SubmitOrder(buy(symbol, "secret", account="sam"))
        stop = {"type": "ORDER_TYPE_STOP", "price": "", "instructions": {"stop_price": "10"}}
        owner.exchange.SubmitOrder(buy(symbol, "secret stop", account="sam", **stop))

        exchange, lookup = other.exchange, exchange_pb2.GetOrderRequest(**names)
        assert failure(exchange.GetOrder, lookup)[1] == "UNKNOWN_ORDER"
        assert not exchange.ListOpenOrders(exchange_pb2.ListOpenOrdersRequest(account="sam")).orders
        assert not exchange.MassCancel(c.MassCancelRequest(account="sam")).result.events
        account = exchange.GetAccount(exchange_pb2.GetAccountRequest(account="sam"))
        assert account.shards[0].exposure == "0"
        assert failure(other.trade, batch(owner.open_session(), 1))[1] == "UNKNOWN_SESSION"

        sale = exchange.SubmitOrder(buy(symbol, "mine", account="sam", side="SIDE_SELL", qty=1))
        assert [event.WhichOneof("kind") for event in sale.result.events] == ["accepted", "trade"]
        assert sale.result.event_count > 2  # It has fired the other tenant's stop.
        everything = admin_pb2.FollowEventsRequest(limit=sale.result.first_event + 3)
        seen += [sale, next(stream), *other.admin.FollowEvents(everything)]
        assert "secret" not in str(seen)
        assert "ours" not in str(seen)
        assert exchange.CancelOrder(c.CancelOrderRequest(**names)).result.reason == "unknown_order"
        assert owner.exchange.GetOrder(lookup).order.open_qty == 9

    with connect(shared_cluster, theirs, tenant="ours") as other:
        assert failure(other.exchange.GetOrder, lookup)[0] == "PERMISSION_DENIED"
    with connect(shared_cluster, tenant="ours") as operator:
        assert operator.exchange.GetOrder(lookup).order.open_qty == 9


def test_on_a_stream_a_forbidden_command_is_rejected_in_its_turn(shared_cluster):
    commands = buy("WALK", "1", account="bob"), c.SetLimitsRequest(), c.SetQuoteRequest()
    with connect(shared_cluster, token_for(shared_cluster, "ann")) as raw:
        [response] = raw.trade(batch(raw.open_session(), 1, *commands, buy("WALK", "streamed")))
    assert [result.reason for result in response.results] == [*["forbidden"] * 3, ""]


def test_a_stream_ends_when_its_token_does(shared_cluster):
    token, web = (
        token_for(shared_cluster, "ann", lifetime_s=4),
        shared_cluster.file.gateway.web_listen,
    )
    with (
        connect(shared_cluster, token) as raw,
        websocket(web, ROUTES["market"], token, as_browser=True) as market,
        websocket(web, ROUTES["orders"], token) as orders,
        websocket(web, ROUTES["trade"], token, as_browser=True) as trade,
    ):
        streams = [
            raw.market_data.Subscribe(market_data_pb2.SubscribeRequest(symbols=["WALK"])),
            raw.exchange.FollowOrders(exchange_pb2.FollowOrdersRequest(account="ann")),
            raw.admin.FollowEvents(admin_pb2.FollowEventsRequest()),
        ]
        assert all(next(stream) is not None for stream in streams)
        with raw.idle_requests() as requests:
            streams.append(raw.exchange.Trade(requests))
            assert [failure(list, stream)[1] for stream in streams] == ["TOKEN_EXPIRED"] * 4
        for receive in (market, orders, trade):
            assert list(iter(receive, None))[-1]["error"]["reason"] == "TOKEN_EXPIRED"


def test_the_sdk_renews_a_token_that_it_can_and_says_so_if_it_cannot(shared_cluster):
    tokens = [token_for(shared_cluster, "ann", lifetime_s=-1)] * 3
    good = token_for(shared_cluster, "ann")
    with client_of(shared_cluster, tokens[0]) as client:
        with pytest.raises(NotAppliedError, match="the token has expired"):
            client.execute(Cancel("ann", "WALK", "?"))
        with pytest.raises(RefusedError, match="the token has expired"):
            client.book("WALK")
    with client_of(shared_cluster, lambda: tokens.pop() if tokens else good) as client:
        assert client.execute(Cancel("ann", "WALK", "?")).reason == "unknown_order"


def test_a_unary_call_past_its_rate_limit_is_told_when_to_retry_and_a_stream_waits(shared_cluster):
    with connect(shared_cluster, token_for(shared_cluster, "eve", tier="trader")) as raw:
        orders = (buy("WALK", f"e{number}", account="eve") for number in range(100_000))
        with pytest.raises(grpc.RpcError) as caught:
            list(map(raw.exchange.SubmitOrder, orders))
        trailers = dict(caught.value.trailing_metadata())
        assert caught.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
        assert trailers["quorumex-outcome"] == "not_applied"
        assert 0 < int(trailers["quorumex-retry-ms"]) <= 51
        assert len(raw.exchange.MassCancel(c.MassCancelRequest(account="eve")).result.events) >= 40

    with client_of(shared_cluster, token_for(shared_cluster, "zed", tier="bot")) as client:
        start = time.monotonic()
        answers = [
            client.send(NewOrder("zed", "WALK", Side.BUY, 1, Decimal(1))) for _ in range(150)
        ]
        assert not any(answer.result().rejected for answer in answers)
        assert time.monotonic() - start >= (150 - 100) / 50  # A lower bound: safe on any machine.


def test_what_operators_do_is_audited(shared_cluster, symbol):
    with connect(shared_cluster, token_for(shared_cluster, symbol, "operator")) as raw:
        raw.list(symbol)
        halt = batch(raw.open_session(), 1, c.SetMarketStateRequest(symbol=symbol, state=3))
        assert raw.trade(halt) == raw.trade(halt)
        raw.admin.TakeSnapshot(admin_pb2.TakeSnapshotRequest())
    trail = json_lines(run("actions", "--dir", shared_cluster.root, "--json").stdout)
    assert [(row["action"], row["detail"]) for row in trail if row["operator"] == symbol] == [
        ("AddInstrument", f'symbol: "{symbol}"'),
        ("SetMarketState", f'symbol: "{symbol}" state: MARKET_STATE_HALTED'),
        ("TakeSnapshot", ""),
    ]
