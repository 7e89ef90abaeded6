"""Serves market data and private order streams over WebSocket, as JSON.

docs/market-data.md describes the routes. There are no cookies, so another site cannot borrow a
browser's identity. Clients send nothing.
"""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Final

import grpc
import msgspec
from aiohttp import WSCloseCode, WSMsgType, web
from aiohttp.http import HttpProcessingError
from google.protobuf.json_format import MessageToDict

from quorumex.cluster.settings import Address
from quorumex.gateway.auth.rpc_access import TENANT_HEADER, Authorizer
from quorumex.gateway.call import Call
from quorumex.gateway.errors import CallError
from quorumex.gateway.metrics import FAILED_CALLS
from quorumex.gateway.services.market_data import MarketDataService
from quorumex.gateway.services.order_streams import OrderStreams
from quorumex.gateway.transport.web_listener import WebListener
from quorumex.marketdata.update import Update, as_json
from quorumex.v1.exchange_pb2 import FollowOrdersRequest, FollowOrdersResponse

_PROTOCOL: Final = "bearer"  # A browser can set no header, so it offers this and its token.
_MAX_MESSAGE_BYTES: Final = 1024
_MAX_LINE_BYTES: Final = 32 << 10  # Enough for the most symbols, with the longest names.
_UNCHECKED_BYTES: Final = 4096  # Written before looking whether the client has fallen behind.
_CLOSE_TIMEOUT_S: Final = 30.0
HTTP_STATUSES: Final = {
    grpc.StatusCode.UNAUTHENTICATED: 401,
    grpc.StatusCode.PERMISSION_DENIED: 403,
    grpc.StatusCode.NOT_FOUND: 404,
    grpc.StatusCode.RESOURCE_EXHAUSTED: 429,
    grpc.StatusCode.UNAVAILABLE: 503,
}

_Send = Callable[[bytes], Awaitable[None]]
_Feed = Callable[[_Send], Coroutine[Any, Any, None]]
_Route = Callable[[web.Request, Call], Awaitable[_Feed]]


class WebSocketServer:
    """The gateway's web port. Each route has the access rule of the RPC that it mirrors."""

    def __init__(
        self,
        authorizer: Authorizer,
        market: MarketDataService,
        orders: OrderStreams | None,
        max_connections: int,
    ) -> None:
        self._authorizer = authorizer
        self._max_connections = max_connections
        self._listener: WebListener | None = None
        self.app = web.Application(client_max_size=_MAX_MESSAGE_BYTES)
        self._add("/v1/market", "Subscribe", partial(_market, market))
        if orders is not None:
            self._add("/v1/orders", "FollowOrders", partial(_orders, orders))
        self._runner = runner_for(self.app)

    async def start(self, address: Address, tls: ssl.SSLContext | None) -> None:
        await self._runner.setup()
        if self._runner.server is not None:
            self._listener = WebListener(self._runner.server, address, tls, self._max_connections)

    async def stop(self) -> None:
        if self._listener is not None:
            self._listener.close()
            await self._runner.cleanup()

    def _add(self, path: str, method: str, route: _Route) -> None:
        self.app.router.add_get(path, partial(self._serve, method, route), allow_head=False)

    async def _serve(self, method: str, route: _Route, request: web.Request) -> web.StreamResponse:
        link = web.WebSocketResponse(
            protocols=(_PROTOCOL,),
            compress=False,
            max_msg_size=_MAX_MESSAGE_BYTES,
            timeout=1,
            writer_limit=_UNCHECKED_BYTES,
        )
        try:
            tenant = request.headers.get(TENANT_HEADER, "")
            call = await self._authorizer.admit(method, _authorization(request), tenant)
            if self._listener is not None:
                self._listener.mark_authenticated(request.protocol)
            async with self._authorizer.streaming(call):
                feed = await route(request, call)
                if not _is_handshake(request, link):
                    raise CallError.invalid("this is a WebSocket route")
                await link.prepare(request)
                await _until_closed(link, feed(partial(link.send_frame, opcode=WSMsgType.TEXT)))
        except CallError as error:
            FAILED_CALLS.labels(error.reason).inc()
            body = error.as_json()
            if not link.prepared:
                status = HTTP_STATUSES.get(error.code, 400)
                refusal = web.Response(body=body, status=status, content_type="application/json")
                refusal.force_close()
                return refusal
            await _close_with_error(request, link, error, body)
        except ConnectionError:
            pass
        return link if link.prepared else web.Response(status=400)


async def _market(market: MarketDataService, request: web.Request, call: Call) -> _Feed:
    """Check a request for /v1/market, and return the function that streams to it."""
    symbols = request.query.getall("symbol", [])
    feed = request.query.get("feed", "conflated")
    if feed not in ("conflated", "full"):
        raise CallError.invalid("feed is conflated or full")
    await market.check(symbols, call)

    async def run(send: _Send) -> None:
        def write(updates: list[Update]) -> Awaitable[None]:
            return send(as_json(updates))

        direct_writer = None if request.transport is None else _DirectWriter(request.transport)
        await market.stream(
            symbols, call, write, conflated=feed == "conflated", direct_writer=direct_writer
        )

    return run


class _DirectWriter:
    """Writes updates straight to the transport, as text frames (RFC 6455, section 5.2)."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def is_clear(self) -> bool:
        return not (self._transport.is_closing() or self._transport.get_write_buffer_size())

    def write(self, updates: list[Update]) -> None:
        size = len(text := as_json(updates))
        if size < 126:
            self._transport.write(b"\x81%c%b" % (size, text))
        elif size < 1 << 16:
            self._transport.write(b"\x81\x7e%b%b" % (size.to_bytes(2), text))
        else:
            self._transport.write(b"\x81\x7f%b%b" % (size.to_bytes(8), text))


async def _orders(orders: OrderStreams, request: web.Request, call: Call) -> _Feed:
    """Check a request for /v1/orders, and return the function that streams to it."""
    account, cursor = (request.query.get(name, "") for name in ("account", "cursor"))
    call.principal.check_account(account)

    async def run(send: _Send) -> None:
        def write(response: FollowOrdersResponse) -> Awaitable[None]:
            fields = MessageToDict(response, preserving_proto_field_name=True)
            return send(msgspec.json.encode({"events": []} | fields))

        await orders.follow(FollowOrdersRequest(account=account, cursor=cursor), call, write)

    return run


def runner_for(app: web.Application, **options: Any) -> web.AppRunner:
    """Return an aiohttp runner that logs neither tokens nor malformed requests."""
    # aiohttp logs tokens that are offered as protocols, and a traceback for any stray bytes.
    logging.getLogger("aiohttp.websocket").disabled = True
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    options |= {"max_line_size": _MAX_LINE_BYTES, "max_field_size": _MAX_LINE_BYTES}
    return web.AppRunner(app, access_log=None, shutdown_timeout=0.5, **options)


def _is_our_fault(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _is_handshake(request: web.Request, link: web.WebSocketResponse) -> bool:
    return request.headers.get("Sec-WebSocket-Key", "").isascii() and link.can_prepare(request).ok


def _authorization(request: web.Request) -> str:
    """Return the bearer token from the offered subprotocols, or else from the header."""
    offered = [
        each.strip() for each in request.headers.get("Sec-WebSocket-Protocol", "").split(",")
    ]
    if len(offered) == 2 and offered[0] == _PROTOCOL:
        return " ".join(offered)
    return request.headers.get("Authorization", "")


async def _until_closed(link: web.WebSocketResponse, feed: Coroutine[Any, Any, None]) -> None:
    """Run the feed until it ends, or until the client leaves or sends any message."""
    tasks = asyncio.create_task(feed), asyncio.create_task(link.receive())
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()


async def _close_with_error(
    request: web.Request, link: web.WebSocketResponse, error: CallError, body: bytes
) -> None:
    """Send the error and close. A client that does not read it in time is cut off."""
    is_transient = error.code is grpc.StatusCode.UNAVAILABLE
    code = WSCloseCode.TRY_AGAIN_LATER if is_transient else WSCloseCode.POLICY_VIOLATION
    with suppress(ConnectionError, TimeoutError):
        async with asyncio.timeout(_CLOSE_TIMEOUT_S):
            await link.send_frame(body, WSMsgType.TEXT)
            await link.close(code=code, message=error.reason.encode())
            return
    if request.transport is not None:
        request.transport.abort()
