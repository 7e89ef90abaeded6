"""Callers for awkward.py that cause a gateway much work, or send it too much."""

import gzip
import itertools
import json
import socket
from contextlib import closing, suppress
from http.client import HTTPConnection

import grpc
from awkward_stage import Act, Stage, caller, listing, order
from lean_grpc import Connection, UnaryCalls

from quorumex.cluster.settings import Address
from quorumex.v1 import exchange_pb2 as api
from quorumex.v1.admin_pb2 import FollowEventsRequest
from quorumex.v1.commands_pb2 import CancelOrderRequest
from quorumex.v1.market_data_pb2 import SubscribeRequest

DEEP = "deep"  # A symbol, and the account that has its orders.
LEVELS = 100_000
STREAMS = 250
BURST = 1000
EXCHANGE = "/quorumex.v1.ExchangeService/"
SUBSCRIBE = "/quorumex.v1.MarketDataService/Subscribe"
FOLLOW_EVENTS = "/quorumex.v1.AdminService/FollowEvents"
EMPTY_LEGS = b"\x1a\x00" * 2_000_000
WHOLE_BOOK = api.GetBookRequest(symbol=DEEP, depth=LEVELS)

_ids = itertools.count()
_prepared: set[str] = set()


def deep_book(stage: Stage) -> None:
    if DEEP not in _prepared:
        _prepared.add(DEEP)
        stage.send([listing(DEEP)])
        stage.send(order(DEEP, DEEP, n, price=str(n + 2)) for n in range(stage.size(LEVELS)))


def change_deep_book(stage: Stage) -> None:
    """Change the best bid, so that no cache has the book."""
    best = order(stage.name, DEEP, next(_ids), price=str(stage.size(LEVELS) + 1))
    stage.agent.exchange.SubmitOrder(best.submit_order)


def unary(stage: Stage, method: str, request: bytes, token: str | None = None) -> None:
    """Make a call, and leave its answer undecoded so that the caller costs little."""
    headers = [("authorization", f"Bearer {stage.token if token is None else token}")]
    stage.agent.channel.unary_unary(EXCHANGE + method)(request, timeout=30, metadata=headers)


def stream(stage: Stage, path: str, request, channel=None, token: str = ""):
    """Open a stream of undecoded responses, which is cancelled when the caller's turn ends."""
    headers = [("authorization", f"Bearer {token or stage.token}")]
    start = (channel or stage.agent.channel).unary_stream(path)
    call = start(request.SerializeToString(), metadata=headers)
    stage.cleanup.callback(call.cancel)
    return call


def stalling_channel(stage: Stage) -> grpc.Channel:
    """Return a channel that takes no more of a stream than is read."""
    options = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
    return stage.cleanup.enter_context(grpc.insecure_channel(stage.cluster.address, options))


def post(stage: Stage, method: str, body: bytes, **headers: str) -> str:
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    usual = {"Authorization": f"Bearer {stage.token}", "Content-Type": "application/json"}
    with closing(HTTPConnection(stage.web, timeout=30)) as link:
        link.request("POST", EXCHANGE + method, body, usual | headers)
        (response := link.getresponse()).read()
        return response.headers.get("Trailer-quorumex-reason", "")


def web_socket(stage: Stage, path: str) -> socket.socket:
    at = Address.parse(stage.web)
    link = socket.create_connection((at.host, at.port), 30)
    link.sendall(
        f"GET {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {stage.token}\r\n"
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
    )
    return link


# Heavy reads


@caller(threads=8)
def deep_books(stage: Stage) -> Act:
    """Reads a book of 100,000 levels that keeps changing."""
    deep_book(stage)
    return lambda: (
        change_deep_book(stage) or unary(stage, "GetBook", WHOLE_BOOK.SerializeToString())
    )


@caller(threads=8)
def deep_books_json(stage: Stage) -> Act:
    """Reads that book as JSON, over HTTP."""
    deep_book(stage)
    return lambda: post(stage, "GetBook", json.dumps({"symbol": DEEP, "depth": LEVELS}).encode())


@caller(threads=8)
def snapshots(stage: Stage) -> Act:
    """Changes that book, subscribes to it, takes the snapshot and leaves."""

    def act() -> None:
        change_deep_book(stage)
        call = stream(stage, SUBSCRIBE, SubscribeRequest(symbols=[DEEP]))
        next(call)
        call.cancel()

    deep_book(stage)
    return act


@caller(threads=8)
def snapshots_json(stage: Stage) -> Act:
    """The same over WebSocket."""

    def act() -> str:
        change_deep_book(stage)
        with web_socket(stage, f"/v1/market?symbol={DEEP}") as link:
            if not (data := link.recv(1 << 20)).startswith(b"HTTP/1.1 101"):
                return data.split()[1].decode()
            while data and b'"asks"' not in data[-100:]:
                data = data[-100:] + link.recv(1 << 20)
        return ""

    deep_book(stage)
    return act


@caller(once=True)
def unread_snapshots(stage: Stage) -> Act:
    """Subscribes to that book 250 times at once, and reads nothing."""
    deep_book(stage)
    channel, request = stalling_channel(stage), SubscribeRequest(symbols=[DEEP])
    return lambda: [stream(stage, SUBSCRIBE, request, channel) for _ in range(STREAMS)] and ""


@caller(threads=8)
def open_orders(stage: Stage) -> Act:
    """Lists full pages of an account's 100,000 open orders."""
    deep_book(stage)
    request, token = api.ListOpenOrdersRequest(account=DEEP), stage.token_for(DEEP)
    return lambda: unary(stage, "ListOpenOrders", request.SerializeToString(), token)


@caller(once=True)
def old_cursors(stage: Stage) -> Act:
    """Opens 250 private streams, at cursors spread over the whole log."""
    deep_book(stage)
    places = (1 + n * stage.operator.next_event() // STREAMS for n in range(STREAMS))
    requests = [api.FollowOrdersRequest(account=stage.name, cursor=f"0-{at}") for at in places]
    return lambda: [stream(stage, EXCHANGE + "FollowOrders", each) for each in requests] and ""


@caller(once=True)
def event_logs(stage: Stage) -> Act:
    """Follows the whole event log, on 250 streams."""
    deep_book(stage)
    return lambda: (
        [stream(stage, FOLLOW_EVENTS, FollowEventsRequest()) for _ in range(STREAMS)] and ""
    )


@caller(threads=4)
def many_streams(stage: Stage) -> Act:
    """Trades with 125 private streams and 125 full feeds open."""
    name = stage.name
    stage.send([listing(name)])
    for _ in range(STREAMS // 2):
        next(stream(stage, EXCHANGE + "FollowOrders", api.FollowOrdersRequest(account=name)))
        next(stream(stage, SUBSCRIBE, SubscribeRequest(symbols=[name])))
    submit = stage.agent.exchange.SubmitOrder
    return lambda: submit(order(name, name, next(_ids), price="1").submit_order).result.reason


@caller()
def followed_pegs(stage: Stage) -> Act:
    """Moves the 2,500 pegs of an account that has 100 private streams, while its quota lasts."""

    def act() -> str:
        name = str(next(_ids))
        best = order(stage.name, stage.name, name, price="11").submit_order
        if reason := stage.agent.exchange.SubmitOrder(best).result.reason:
            return reason
        cancel = CancelOrderRequest(account=stage.name, symbol=stage.name, client_order_id=name)
        return stage.agent.exchange.CancelOrder(cancel).result.reason

    name, peg = stage.name, {"type": "ORDER_TYPE_PEG", "instructions": {"peg": "PEG_TYPE_PRIMARY"}}
    stage.send([listing(name), order("other", name, "bid", price="10")])
    stage.send(order(name, name, f"peg-{n}", **peg) for n in range(stage.size(2500)))
    for _ in range(100):
        next(stream(stage, EXCHANGE + "FollowOrders", api.FollowOrdersRequest(account=name)))
    return act


@caller(threads=8)
def unknown_symbols(stage: Stage) -> Act:
    """Subscribes to 256 symbols that are not listed."""

    def act() -> None:
        symbols = [f"?{next(_ids)}" for _ in range(256)]
        next(stream(stage, SUBSCRIBE, SubscribeRequest(symbols=symbols)))

    return act


@caller(once=True)
def burst(stage: Stage) -> Act:
    """Starts all the 1,000 unary orders that its tier allows at once."""

    def act() -> str:
        for _ in range(BURST):
            calls.send(1, (1, 0.0, 0.0))
        ended = []
        while len(ended) < BURST:
            ended += calls.poll(1.0)
        return "" if all(has_succeeded for _, has_succeeded in ended) else "refused"

    name = stage.name
    stage.send([listing(name)])
    orders = (order(name, name, n, price="1").submit_order for n in range(BURST))
    requests = [each.SerializeToString() for each in orders]
    link = Connection(stage.cluster.address, EXCHANGE + "SubmitOrder", stage.token)
    stage.cleanup.callback(link.close)
    calls = UnaryCalls(link, lambda _: requests.pop(), lambda response, _: response is not None)
    return act


# Oversized and unfinished requests


@caller(threads=8)
def oversized_no_token(stage: Stage) -> Act:
    """Sends a multi-leg order of two million legs, with no token."""
    return lambda: unary(stage, "SubmitMultiLeg", EMPTY_LEGS, token="")


@caller(threads=8)
def oversized_legs(stage: Stage) -> Act:
    """Sends it with a token."""
    return lambda: unary(stage, "SubmitMultiLeg", EMPTY_LEGS)


@caller(threads=8)
def oversized_message(stage: Stage) -> Act:
    """Sends a message of 5 MB, which gRPC itself refuses."""
    return lambda: unary(stage, "SubmitMultiLeg", bytes(5_000_000))


@caller(threads=8)
def oversized_batch(stage: Stage) -> Act:
    """Sends a batch of two million commands on the Trade stream."""
    return lambda: next(stage.agent.trade(iter([EMPTY_LEGS]), timeout=30))


@caller(threads=8)
def oversized_gzip(stage: Stage) -> Act:
    """Posts 4 kB of gzip that holds the two million legs."""
    body, binary = gzip.compress(EMPTY_LEGS), "application/proto"
    return lambda: post(stage, "SubmitMultiLeg", body, Content_Type=binary, Content_Encoding="gzip")


@caller(threads=8)
def oversized_json(stage: Stage) -> Act:
    """Posts 99,000 legs as JSON."""
    body = json.dumps({"legs": [{}] * 99_000}).encode()
    return lambda: post(stage, "SubmitMultiLeg", body)


@caller(threads=8)
def oversized_text(stage: Stage) -> Act:
    """Sends orders whose ids have four million characters."""
    request = order(stage.name, stage.name, "x" * 4_000_000).submit_order
    return lambda: stage.agent.exchange.SubmitOrder(request).result.reason


@caller(once=True)
def unfinished_headers(stage: Stage) -> Act:
    """Sends 3 MB of headers on each of 250 connections to the web port, with no token."""

    def act() -> None:
        for _ in range(STREAMS):
            link = stage.cleanup.enter_context(socket.create_connection((at.host, at.port), 30))
            with suppress(ConnectionError):
                link.sendall(head)

    at, head = (
        Address.parse(stage.web),
        b"GET / HTTP/1.1\r\n" + b"A: %b\r\n" % (b"a" * 30_000) * 100,
    )
    return act


# This one leaves the shard with few symbols to spare


@caller(threads=8)
def instruments(stage: Stage) -> Act:
    """Lists 9,900 instruments."""
    stage.send(listing(f"S{n}") for n in range(stage.size(9900)))
    return lambda: unary(stage, "ListInstruments", b"")
