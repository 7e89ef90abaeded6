"""Loads for each public way to trade, with a trader's token, and results with their events.

A load of single orders has every second one trade. Batches hold the usual mix of commands.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from decimal import Decimal
from itertools import count, cycle

import grpc
from driver import Driver, Load, Trial, measure
from lean_grpc import Connection, Encode, StreamingCall, UnaryCalls
from lean_websocket import WebSockets
from quorumex_trials import default_cluster, term_of, traders

from quorumex.chaos.load.runner import new_histogram
from quorumex.client import AddInstrument, AsyncClient, Client, NewOrder, Side
from quorumex.ops.local.launcher import LocalCluster
from quorumex.ops.security import keys
from quorumex.v1.commands_pb2 import Command, Result, SubmitOrderRequest
from quorumex.v1.exchange_pb2 import (
    OpenSessionRequest,
    SubmitOrderResponse,
    TradeRequest,
    TradeResponse,
)
from quorumex.v1.exchange_pb2_grpc import ExchangeServiceStub

SERVICE = "/quorumex.v1.ExchangeService"
SYMBOL, PRICE = "ACME", Decimal(100)
SIDES = ("ann", Side.BUY), ("bob", Side.SELL)
TOO_LATE = ("order_finished", "unknown_order")  # A cancel or an amend of an order that has filled.


def trial(load_of: Callable[..., AbstractContextManager[Load]], seconds: float, **shape) -> Trial:
    """Measure one of this module's loads on a new cluster. `shape` holds its options."""
    with default_cluster() as (cluster, _):
        with Client(cluster.address, token=cluster.access.token) as operator:
            for listing in [operator.send(AddInstrument(s)) for s in (SYMBOL, *traders().symbols)]:
                listing.result()
        claims = {"lifetime_s": 86_400, "accounts": ["*"], "tier": "unlimited"}
        token = keys.issue(cluster.file.keys_dir, "bot", ["trader"], **claims)
        term, servers = term_of(cluster), servers_of(cluster)
        with load_of(cluster, token, **shape) as load:
            measured = measure(load, servers, seconds)
        snapshots = len(cluster.file.node_files(1).packs().inputs.sizes)
        return measured._replace(snapshots=snapshots, elections=term_of(cluster) - term)


def servers_of(cluster: LocalCluster) -> dict[str, list[int]]:
    """Return the cluster's process ids, by role."""
    leaders = [cluster.leader(shard.shard) for shard in cluster.file.shards]
    return {
        "gateway": [cluster.gateway.pid],
        "leader": [node.pid for number, node in cluster.nodes.items() if number in leaders],
        "followers": [node.pid for number, node in cluster.nodes.items() if number not in leaders],
        "ledger": [cluster.ledger.pid],
        "dashboard": [cluster.dashboard.pid],
    }


class _SdkLoad:
    """Sends an order through the SDK whenever the oldest of `in_flight` has its result."""

    def __init__(self, in_flight: int) -> None:
        self.acknowledged = 0
        self.latency_us = new_histogram()  # It stays empty: timing each order would slow the SDK.
        self._in_flight, self._futures, self._sides = in_flight, deque(), cycle(SIDES)

    def _orders_for(self, seconds: float) -> Iterator[NewOrder]:
        """Yield orders for that long, and at least until `in_flight` have been sent."""
        end = time.perf_counter() + seconds
        for account, side in self._sides:
            yield NewOrder(account, SYMBOL, side, 1, PRICE)
            if time.perf_counter() > end and self.acknowledged:
                return

    def _count(self, result) -> None:
        if result.rejected or len(result.trades) != self.acknowledged % 2:
            raise RuntimeError(f"an order was rejected, or came without its trade: {result}")
        self.acknowledged += 1


class _ClientLoad(_SdkLoad):
    def __init__(self, client: Client, in_flight: int) -> None:
        super().__init__(in_flight)
        self._client = client

    def run_for(self, seconds: float) -> None:
        for order in self._orders_for(seconds):
            self._futures.append(self._client.send(order))
            if len(self._futures) >= self._in_flight:
                self._count(self._futures.popleft().result())


class _AsyncClientLoad(_SdkLoad):
    def __init__(self, runner: asyncio.Runner, client: AsyncClient, in_flight: int) -> None:
        super().__init__(in_flight)
        self._runner, self._client = runner, client

    def run_for(self, seconds: float) -> None:
        self._runner.run(self._send_for(seconds))

    async def _send_for(self, seconds: float) -> None:
        for order in self._orders_for(seconds):
            self._futures.append(await self._client.send(order))
            if len(self._futures) >= self._in_flight:
                self._count(await self._futures.popleft())


@contextmanager
def sdk(cluster: LocalCluster, token: str, *, in_flight: int) -> Iterator[Load]:
    with Client(cluster.address, token=token) as client:
        yield _ClientLoad(client, in_flight)


@contextmanager
def async_sdk(cluster: LocalCluster, token: str, *, in_flight: int) -> Iterator[Load]:
    async def connect() -> AsyncClient:
        return AsyncClient(cluster.address, token=token)

    with asyncio.Runner() as runner:
        client = runner.run(connect())
        try:
            yield _AsyncClientLoad(runner, client, in_flight)
        finally:
            runner.run(client.close())


@contextmanager
def unary(cluster: LocalCluster, token: str, *, in_flight: int) -> Iterator[Load]:
    def check(response: bytes | None, _: int) -> bool:
        if response is None:
            raise RuntimeError("a call of SubmitOrder failed")
        return _check_result(SubmitOrderResponse.FromString(response).result)

    with closing(Connection(cluster.address, f"{SERVICE}/SubmitOrder", token)) as connection:
        calls = UnaryCalls(connection, _single_orders(lambda order: order), check)
        yield Driver(calls, batch=1, in_flight=in_flight)


@contextmanager
def websockets(cluster: LocalCluster, token: str, *, in_flight: int) -> Iterator[Load]:
    orders = _single_orders(lambda order: TradeRequest(commands=[Command(submit_order=order)]))
    encoders = [_batches(session, orders, 1) for session in _sessions(cluster, token, in_flight)]
    address = cluster.file.gateway.web_listen
    with closing(WebSockets(address, "/v1/trade", token, encoders, _check_batch)) as links:
        yield Driver(links, batch=1, in_flight=in_flight)


@contextmanager
def trade_stream(cluster: LocalCluster, token: str, **shape) -> Iterator[Load]:
    [session] = _sessions(cluster, token, 1)
    encode = _batches(session, traders().next_commands, shape["in_flight"])
    with closing(Connection(cluster.address, f"{SERVICE}/Trade", token)) as connection:
        yield Driver(StreamingCall(connection, encode, _check_batch), **shape)


def _sessions(cluster: LocalCluster, token: str, how_many: int) -> list[str]:
    metadata = [("authorization", f"Bearer {token}")]
    with grpc.insecure_channel(cluster.address, [("grpc.enable_http_proxy", 0)]) as channel:
        open_session = ExchangeServiceStub(channel).OpenSession.future
        calls = [open_session(OpenSessionRequest(), metadata=metadata) for _ in range(how_many)]
        return [call.result().session for call in calls]


def _single_orders(wrap: Callable) -> Encode:
    """Return an encoder of one new order at a time, in the message that `wrap` puts it in."""
    fields = {"symbol": SYMBOL, "client_order_id": "?" * 12, "qty": 1, "price": str(PRICE)}
    orders = (SubmitOrderRequest(account=a, side=f"SIDE_{s.name}", **fields) for a, s in SIDES)
    templates = cycle([wrap(order).SerializeToString().split(b"?" * 12) for order in orders])
    ids = count()
    return lambda _: (b"%012d" % next(ids)).join(next(templates))


def _batches(session: str, commands: Encode, in_flight: int) -> Encode:
    """Return an encoder of a session's numbered batches. Each confirms those that are answered."""
    request = TradeRequest(session=session, with_events=True, first_attempt=True)

    def encode(size: int) -> bytes:
        request.batch += 1
        request.confirmed = max(0, request.batch - in_flight)
        return request.SerializeToString() + commands(size)

    return encode


def _check_batch(response: bytes, size: int) -> bool:
    results = TradeResponse.FromString(response).results
    if len(results) != size:
        raise RuntimeError(f"a batch of {size} has {len(results)} results")
    return results[0].reason in TOO_LATE or _check_result(results[0])


def _check_result(result: Result) -> bool:
    if result.reason or len(result.events) < min(1, result.event_count):
        raise RuntimeError(f"a command was rejected, or came without its events: {result}")
    return True
