"""The asyncio client."""

import asyncio
from collections.abc import Sequence
from typing import Self

from quorumex.client.client import DEFAULT_ADDRESS, Client
from quorumex.client.commands import Command
from quorumex.client.results import Book, Instrument, Order, Result


class AsyncClient:
    """`Client` for asyncio, with the same methods and promises. It never blocks the event loop.

    Cancelling a task does not withdraw a command that it has sent.
    """

    def __init__(
        self, gateways: str | Sequence[str] = DEFAULT_ADDRESS, *, timeout_s: float = 30.0
    ) -> None:
        self._client = Client(gateways, timeout_s=timeout_s)
        self._turn = asyncio.Lock()  # Keeps commands in order while they wait for room.

    async def execute(self, command: Command) -> Result:
        return await (await self.send(command))

    async def send(self, command: Command) -> asyncio.Future[Result]:
        """Hand a command over, and return a future of its result."""
        pipeline = self._client._pipeline
        async with self._turn:
            while not pipeline.has_room:
                await asyncio.to_thread(pipeline.wait_for_room)
            return asyncio.wrap_future(self._client._send_now(command))

    async def order(self, account: str, symbol: str, id: str) -> Order | None:
        return await asyncio.to_thread(self._client.order, account, symbol, id)

    async def open_orders(self, account: str, symbol: str | None = None) -> list[Order]:
        return await asyncio.to_thread(self._client.open_orders, account, symbol)

    async def book(self, symbol: str, depth: int = 1000) -> Book:
        return await asyncio.to_thread(self._client.book, symbol, depth)

    async def instruments(self) -> list[Instrument]:
        return await asyncio.to_thread(self._client.instruments)

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        interrupted = error_type in (asyncio.CancelledError, KeyboardInterrupt)
        await asyncio.to_thread(self._client._disconnect, wait=not interrupted)
