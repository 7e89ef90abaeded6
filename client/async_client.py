"""The asyncio client."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from datetime import date, datetime
from typing import Self, TypeVar

from quorumex.client import history, ledger, many
from quorumex.client.access import Tls, Token
from quorumex.client.client import DEFAULT_ADDRESS, Client
from quorumex.client.commands import Command, Schedule
from quorumex.client.errors import QuorumexError
from quorumex.client.fast_encode import request_of
from quorumex.client.first_sends import FIRST_SENDS, record_of
from quorumex.client.history import Candle, FinishedOrder, PublicTrade, Ticker
from quorumex.client.instruments import Band
from quorumex.client.ledger import Execution, Portfolio, Position, Standing
from quorumex.client.market_data import BookStream
from quorumex.client.order_stream import OrderStream
from quorumex.client.overtaking import Scope, may_overtake, scope_of
from quorumex.client.results import Account, Book, Instrument, OpenOrders, Order, Result
from quorumex.client.submissions import Submission, submission_of

_T = TypeVar("_T")


class AsyncClient:
    """`Client` for asyncio, with the same methods and guarantees. It never blocks the event loop.

    Cancelling a task does not withdraw a command that it has sent, whose outcome is then unknown.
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
        """Create a client, which connects when it is first used. The arguments are `Client`'s."""
        self._client = Client(
            gateways, token=token, tls=tls, account=account, tenant=tenant, timeout_s=timeout_s
        )
        self._send_lock = asyncio.Lock()  # Keeps commands in order while they wait for room.
        self._waiting: dict[object, Scope | None] = {}  # Those commands, by their futures.

    async def execute(self, command: Command) -> Result:
        """Send a command, wait for it, and return its result.

        A rejection is a result too: check `Result.rejected`. Raises `NotAppliedError` or
        `OutcomeUnknownError` if no result comes, and `TypeError` or `ValueError` for a field that
        cannot be sent, such as a float price.
        """
        future = await self.send(command)
        try:
            return await future
        except asyncio.CancelledError:  # It can come after the result, which is then lost.
            FIRST_SENDS.abandon(record_of(command))
            raise

    def execute_many(
        self, commands: Iterable[Command] | AsyncIterable[Command]
    ) -> AsyncIterator[Result | QuorumexError]:
        """Send many commands, and iterate over their outcomes with `async for`, in the same order.

        It is as `Client.execute_many`, and also takes an asynchronous iterable.
        """
        commands = aiter(commands) if isinstance(commands, AsyncIterable) else iter(commands)
        return many.async_outcomes(commands, self.send, self._client._router, many.Reminder())

    async def send(self, command: Command) -> asyncio.Future[Result]:
        """Send a command, and return a future of its result.

        It waits only while the queue of unsent commands is full. The future fails as `execute`
        does.
        """
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        submission = submission_of(command, future)
        if self._waiting or not self._client._router.has_room(
            submission.route, submission.kind.is_cancel
        ):
            await self._wait_for_room(submission)
        self._client._send_now(command, submission)
        return future

    async def now(self) -> datetime:
        """Return the exchange's time, for a `deadline` or a `first_sent_at`."""
        return await asyncio.to_thread(self._client.now)

    async def order(self, account: str, symbol: str, id: str) -> Order | None:
        """Return the order with this client order id, or None if it is unknown or forgotten."""
        return await asyncio.to_thread(self._client.order, account, symbol, id)

    async def open_orders(self, account: str, symbol: str | None = None) -> OpenOrders:
        """Return an account's open orders, in one symbol or all, with a `cursor` for `follow`."""
        return await asyncio.to_thread(self._client.open_orders, account, symbol)

    async def symbol_orders(self, symbol: str) -> list[Order]:
        """Return the open orders in a symbol of all the tenant's accounts. For operators."""
        return await asyncio.to_thread(self._client.symbol_orders, symbol)

    async def account(self, account: str) -> Account:
        """Return whether an account is enabled, its credit limit, and its exposure."""
        return await asyncio.to_thread(self._client.account, account)

    async def follow(self, account: str, cursor: str | None = None) -> OrderStream:
        """Return a stream of every event about an account, from `cursor` or else from now."""
        return await asyncio.to_thread(self._client.follow, account, cursor)

    async def watch(
        self, *symbols: str, conflated: bool = False, stale_updates: bool = False
    ) -> BookStream:
        """Subscribe to market data, and return a stream that keeps a local book for each symbol.

        With `conflated`, it gets at most ten updates a second for each, instead of every change.
        With `stale_updates`, it also yields an update when a book becomes stale.
        """
        return self._client.watch(*symbols, conflated=conflated, stale_updates=stale_updates)

    async def book(self, symbol: str, depth: int = 1000) -> Book:
        """Return a symbol's displayed book, with up to `depth` price levels on each side."""
        return await asyncio.to_thread(self._client.book, symbol, depth)

    async def band(self, symbol: str) -> Band | None:
        """Return a symbol's price band, if it has one."""
        return await asyncio.to_thread(self._client.band, symbol)

    async def schedule(self, symbol: str) -> Schedule | None:
        """Return a symbol's schedule, if it has one."""
        return await asyncio.to_thread(self._client.schedule, symbol)

    async def instruments(self) -> list[Instrument]:
        """Return every listed instrument, in order of symbol."""
        return await asyncio.to_thread(self._client.instruments)

    async def positions(self, account: str, *, current: bool = True) -> list[Position]:
        """Return an account's position in each symbol that it has ever traded.

        With `current`, wait until the ledger has every earlier trade. Otherwise take what it has.
        """
        return await asyncio.to_thread(self._client.positions, account, current=current)

    async def portfolio(self, account: str) -> Portfolio:
        """Return an account's positions and open orders as of one cursor, for `follow`."""
        return await asyncio.to_thread(self._client.portfolio, account)

    async def executions(
        self,
        account: str,
        *,
        symbol: str | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
        current: bool = True,
    ) -> AsyncIterator[Execution]:
        """Yield an account's side of each trade from `start` on and before `end`, newest first."""
        pages = ledger.executions(self._client._gateways, account, symbol, (start, end), current)
        async for execution in _items_of(pages):
            yield execution

    async def finished_orders(
        self,
        account: str,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        current: bool = True,
    ) -> AsyncIterator[FinishedOrder]:
        """Yield an account's filled and cancelled orders, as `executions` does its trades."""
        pages = history.finished_orders(self._client._gateways, account, (start, end), current)
        async for order in _items_of(pages):
            yield order

    async def statement(
        self, account: str, day: date, *, time_zone: str = "UTC", current: bool = True
    ) -> str:
        """Return an account's positions and executions of one day in a time zone, as CSV."""
        return await asyncio.to_thread(
            self._client.statement, account, day, time_zone=time_zone, current=current
        )

    async def ticker(self, symbol: str, *, current: bool = True) -> Ticker:
        """Return the figures of a symbol's trading day. `current` is as for `positions`."""
        return await asyncio.to_thread(self._client.ticker, symbol, current=current)

    async def candles(
        self,
        symbol: str,
        interval: str = "1m",
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        current: bool = True,
    ) -> AsyncIterator[Candle]:
        """Yield a symbol's candles of 1s, 1m, 5m, 15m, 1h or 1d, newest first."""
        pages = history.candles(self._client._gateways, symbol, interval, (start, end), current)
        async for candle in _items_of(pages):
            yield candle

    async def public_trades(
        self,
        symbol: str,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        current: bool = True,
    ) -> AsyncIterator[PublicTrade]:
        """Yield all a symbol's trades from `start` on and before `end`, newest first."""
        pages = history.public_trades(self._client._gateways, symbol, (start, end), current)
        async for trade in _items_of(pages):
            yield trade

    async def leaderboard(self, *, current: bool = True) -> list[Standing]:
        """Return the tenant's best 100 accounts in this round. `current` is as for `positions`."""
        return await asyncio.to_thread(self._client.leaderboard, current=current)

    async def rank(self, account: str, *, current: bool = True) -> Standing | None:
        """Return an account's standing, or None if it has not traded in this round.

        `current` is as for `positions`.
        """
        return await asyncio.to_thread(self._client.rank, account, current=current)

    async def reset_leaderboard(self) -> None:
        """Start a new round of the tenant's leaderboard. It needs the operator role."""
        await asyncio.to_thread(self._client.reset_leaderboard)

    async def close(self) -> None:
        """Wait for the commands already sent, and disconnect.

        Open orders stay open, unless a `CancelOnDisconnect` is in force.
        """
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        interrupted = error_type in (asyncio.CancelledError, KeyboardInterrupt)
        await asyncio.to_thread(self._client._disconnect, wait=not interrupted)

    async def _wait_for_room(self, submission: Submission) -> None:
        """Wait until the queue has room for a command, and for those that it must follow."""
        router, route, kind = self._client._router, submission.route, submission.kind
        scope = scope_of(request_of(kind, submission.body)) if router.pace else None
        overtakes = all(may_overtake(scope, earlier) for earlier in self._waiting.values())
        if overtakes and router.has_room(route, kind.is_cancel):
            return
        self._waiting[submission.future] = scope
        try:
            async with self._send_lock:
                while not router.has_room(route, kind.is_cancel):
                    await asyncio.to_thread(router.wait_for_room, route, kind.is_cancel)
        finally:
            del self._waiting[submission.future]


async def _items_of(pages: Iterator[list[_T]]) -> AsyncIterator[_T]:
    """Yield the items of pages that are fetched on a thread."""
    while (page := await asyncio.to_thread(lambda: next(pages, None))) is not None:
        for item in page:
            yield item
