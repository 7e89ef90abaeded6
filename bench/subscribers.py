"""Minimal conflated-feed subscribers for feed.py. They share its cores, so they must be cheap."""

import asyncio
import re
import time
from collections import Counter
from datetime import datetime
from functools import lru_cache

import grpc

from quorumex.v1.market_data_pb2 import SubscribeRequest
from quorumex.v1.market_data_pb2_grpc import MarketDataServiceStub

_TIME = re.compile(rb'"time":"([^"]{20,30})"')
_HANDSHAKE = (
    "GET /v1/market?{query} HTTP/1.1\r\nHost: feed\r\nAuthorization: Bearer {token}\r\n"
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)

ages_ms: Counter[int] = Counter()
"""For each update received: the time since its oldest change was logged."""


@lru_cache(maxsize=1 << 14)
def _seconds(stamp: bytes) -> float:
    return datetime.fromisoformat(stamp.decode()).timestamp()


class WebSocket(asyncio.Protocol):
    """A WebSocket subscriber that scans the raw bytes for timestamps, and parses no frames."""

    def __init__(self, token: str, symbols: list[str], *, reads: bool = True) -> None:
        self.started = asyncio.Event()
        self.is_lost = False
        self._request = _HANDSHAKE.format(token=token, query="symbol=" + "&symbol=".join(symbols))
        self._reads = reads

    async def connect(self, port: int) -> None:
        await asyncio.get_running_loop().create_connection(lambda: self, "127.0.0.1", port)
        await self.started.wait()

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        transport.write(self._request.encode())

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost = True
        self.started.set()

    def data_received(self, data: bytes) -> None:
        now = time.time()
        for stamp in _TIME.findall(data):
            ages_ms[int((now - _seconds(stamp)) * 1000)] += 1
        if not self.started.is_set() and b"is_snapshot" in data:
            self.started.set()
            if not self._reads:
                self._transport.pause_reading()


class Grpc:
    """A gRPC subscriber with a connection of its own."""

    def __init__(self, token: str, symbols: list[str], *, reads: bool = True) -> None:
        self.is_lost = False
        self._headers = [("authorization", f"Bearer {token}")]
        self._request = SubscribeRequest(symbols=symbols, conflated=True)
        self._reads = reads

    async def connect(self, port: int) -> None:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]
        self._channel = grpc.aio.insecure_channel(f"127.0.0.1:{port}", options)
        stub = MarketDataServiceStub(self._channel)
        self._call = stub.Subscribe(self._request, metadata=self._headers)
        await self._call.read()
        if self._reads:
            self._task = asyncio.create_task(self._read())

    def close(self) -> None:
        self._call.cancel()
        self._task = asyncio.create_task(self._channel.close())

    async def _read(self) -> None:
        try:
            while response := await self._call.read():
                now = time.time()
                for stamp in (update.time for update in response.updates):
                    if stamp.seconds:
                        ages_ms[int((now - stamp.seconds - stamp.nanos / 1e9) * 1000)] += 1
        except grpc.RpcError:
            self.is_lost = True
