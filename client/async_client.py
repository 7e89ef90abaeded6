"""The asyncio client."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Self

from quorumex.client import ledger
from quorumex.client.access import Tls, Token
from quorumex.client.client import DEFAULT_ADDRESS, Client
from quorumex.client.commands import Command
from quorumex.client.encoding import to_api
from quorumex.client.jobs import route_of
from quorumex.client.ledger import Execution, Position, Standing
from quorumex.client.market_data import BookStream
from quorumex.client.order_stream import OrderStream
from quorumex.client.results import Account, Book, Instrument, OpenOrders, Order, Result


class AsyncClient:
    """`Client` for asyncio, with the same methods and promises. It never blocks the event loop.

    Cancelling a task does not withdraw a command that it has sent.
    """

    def __init__(
        self,
        gateways: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        token: Token | None = None,
        tls: Tls | None = None,
        account: str | None = None,
        tenant: str | None = None,
        timeout_s: float = 30.0,
    ) -> None:
        self._client = Client(
            gateways, token=token, tls=tls, account=account, tenant=tenant, timeout_s=timeout_s
        )
        self._send_lock = asyncio.Lock()  # Keeps commands in order while they wait for room.

    async def execute(self, command: Command) -> Result:
        return await (await self.send(command))

    async def send(self, command: Command) -> asyncio.Future[Result]:
        """Hand a command over, and return a future of its result."""
        router, message = self._client._router, to_api(command)
        async with self._send_lock:
            while not router.has_room(route := route_of(message)):
                await asyncio.to_thread(router.wait_for_room, route)
            return asyncio.wrap_future(self._client._send_now(command, message))

    async def order(self, account: str, symbol: str, id: str) -> Order | None:
        return await asyncio.to_thread(self._client.order, account, symbol, id)

    async def open_orders(self, account: str, symbol: str | None = None) -> OpenOrders:
        return await asyncio.to_thread(self._client.open_orders, account, symbol)

    async def account(self, account: str) -> Account:
        return await asyncio.to_thread(self._client.account, account)

    async def follow(self, account: str, cursor: str | None = None) -> OrderStream:
        return await asyncio.to_thread(self._client.follow, account, cursor)

    async def watch(self, *symbols: str, conflated: bool = False) -> BookStream:
        return self._client.watch(*symbols, conflated=conflated)

    async def book(self, symbol: str, depth: int = 1000) -> Book:
        return await asyncio.to_thread(self._client.book, symbol, depth)

    async def instruments(self) -> list[Instrument]:
        return await asyncio.to_thread(self._client.instruments)

    async def positions(self, account: str, *, current: bool = True) -> list[Position]:
        return await asyncio.to_thread(self._client.positions, account, current=current)

    async def executions(self, account: str, *, current: bool = True) -> AsyncIterator[Execution]:
        pages = ledger.executions(self._client._gateways, account, current)
        while page := await asyncio.to_thread(lambda: next(pages, None)):
            for execution in page:
                yield execution

    async def leaderboard(self, *, current: bool = True) -> list[Standing]:
        return await asyncio.to_thread(self._client.leaderboard, current=current)

    async def rank(self, account: str, *, current: bool = True) -> Standing | None:
        return await asyncio.to_thread(self._client.rank, account, current=current)

    async def reset_leaderboard(self) -> None:
        await asyncio.to_thread(self._client.reset_leaderboard)

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        interrupted = error_type in (asyncio.CancelledError, KeyboardInterrupt)
        await asyncio.to_thread(self._client._disconnect, wait=not interrupted)
