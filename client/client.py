"""The blocking client."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from datetime import date, datetime
from functools import partial
from itertools import chain
from typing import Self

from quorumex.client import history, ledger, many, open_orders
from quorumex.client.access import Access, Tls, Token
from quorumex.client.clock import datetime_of
from quorumex.client.commands import CancelOnDisconnect, Command, Schedule
from quorumex.client.errors import QuorumexError, RefusedError
from quorumex.client.first_sends import FIRST_SENDS, record_of
from quorumex.client.futures import RunningFuture
from quorumex.client.gateways import Gateways
from quorumex.client.history import Candle, FinishedOrder, PublicTrade, Ticker
from quorumex.client.instruments import Band, band_from, details, schedule_from
from quorumex.client.ledger import Execution, Portfolio, Position, Standing
from quorumex.client.market_data import BookStream
from quorumex.client.order_stream import OrderStream
from quorumex.client.pipeline import THREAD_NAME
from quorumex.client.presence import Heartbeats
from quorumex.client.results import (
    Account,
    Book,
    Instrument,
    OpenOrders,
    Order,
    Result,
    account_from,
    book_from,
    instrument_from,
    order_from,
)
from quorumex.client.router import Router
from quorumex.client.submissions import Submission, settle_one, submission_of
from quorumex.v1 import exchange_pb2 as api

DEFAULT_ADDRESS = "127.0.0.1:7400"


class Client:
    """A blocking connection to an exchange. Threads may share one.

    Commands are applied exactly once and, on each shard, in the order in which they were sent. The
    one exception is that a cancel overtakes unrelated orders that a rate limit is holding back.
    Commands that are waiting at the same moment travel in one batch. Each is retried, on every
    gateway in turn, for `timeout_s`; then it raises `NotAppliedError` or `OutcomeUnknownError`.

    A read raises `UnavailableError` if it gets no answer in that time, and `RefusedError` if it is
    not allowed or not valid. Use the client in a `with` block, or call `close`.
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
        """Create a client. It connects when it is first used.

        - `gateways`: "HOST:PORT", several separated by commas, or a list.
        - `token`: a JWT, or a function that returns the current one. The function is called for
          every call and stream, so it should cache. The default is $QUORUMEX_TOKEN.
        - `tls`: the path of the authority's certificate, True for the system's authorities, or
          False for no TLS. The default is $QUORUMEX_CA.
        - `account`: decides which gateway is preferred. The default is the token's subject.
        - `tenant`: for an operator, the tenant to act for. The default is $QUORUMEX_TENANT.
        - `timeout_s`: how long to retry each command or read.
        """
        self._gateways = Gateways(Access.given(gateways, token, tls, tenant, account), timeout_s)
        self._router = Router(self._gateways, with_events=True, cancels_first=True)
        self._heartbeats = Heartbeats(self._router)

    def execute(self, command: Command) -> Result:
        """Send a command, wait for it, and return its result.

        A rejection is a result too: check `Result.rejected`. Raises `NotAppliedError` or
        `OutcomeUnknownError` if no result comes, and `TypeError` or `ValueError` for a field that
        cannot be sent, such as a float price. It must not be called from a future's callback.
        """
        _refuse_in_callback()
        try:
            return self.send(command).result()
        except KeyboardInterrupt:
            FIRST_SENDS.abandon(record_of(command))
            raise

    def execute_many(self, commands: Iterable[Command]) -> Iterator[Result | QuorumexError]:
        """Send many commands, and iterate over their outcomes, in the same order.

        Commands are read and sent as you iterate, at most 4,000 ahead, so there may be any number.
        An outcome is a `Result`, or else the error that `execute` would raise. A command that
        cannot be sent gets a `NotAppliedError` that says why, and the others go on. If `commands`
        itself raises, that comes after the outcomes of those that it has given.
        """
        _refuse_in_callback()
        return many.outcomes(iter(commands), self.send, self._router, many.Reminder())

    def send(self, command: Command) -> Future[Result]:
        """Send a command, and return a future of its result without waiting for it.

        It blocks only while the queue of unsent commands is full. The future fails as `execute`
        does, and cannot be cancelled. Its callbacks run on the client's own thread, so they may
        `send` but must not wait for another command.
        """
        future: RunningFuture[Result] = RunningFuture()
        submission = submission_of(command, future)
        route, is_cancel = submission.route, submission.kind.is_cancel
        if not self._router.has_room(route, is_cancel) and not _in_callback():
            self._router.wait_for_room(route, is_cancel)
        self._send_now(command, submission)
        return future

    def now(self) -> datetime:
        """Return the exchange's time, for a `deadline` or a `first_sent_at`.

        It does not depend on this host's clock. Only the first call needs a gateway.
        """
        has_clock = self._router.connect().HasField("time")
        return datetime_of(self._router.conditions.clock.now_ns() if has_clock else time.time_ns())

    def order(self, account: str, symbol: str, id: str) -> Order | None:
        """Return the order with this client order id, whether it is open or finished.

        Returns None if there is no such order, or if the exchange no longer remembers it.
        """
        request = api.GetOrderRequest(account=account, symbol=symbol, client_order_id=id)
        try:
            response = self._gateways.call(
                lambda gateway, left_s: gateway.exchange.GetOrder(request, timeout=left_s)
            )
        except RefusedError as error:
            if error.reason == "unknown_order":
                return None
            raise
        return order_from(response.order)

    def open_orders(self, account: str, symbol: str | None = None) -> OpenOrders:
        """Return an account's open orders, in one symbol or in all, held ones included.

        They come shard by shard, in order of entry. Pass the list's `cursor` to `follow` to get
        everything that has happened since.
        """
        orders, cursor = open_orders.of_account(self._gateways, account, symbol or "")
        return OpenOrders(map(order_from, orders), cursor)

    def symbol_orders(self, symbol: str) -> list[Order]:
        """Return the open orders in a symbol of all the tenant's accounts, account by account.

        It needs the operator role.
        """
        return list(map(order_from, open_orders.of_symbol(self._gateways, symbol)))

    def account(self, account: str) -> Account:
        """Return whether an account is enabled, its credit limit, and its exposure."""
        request = api.GetAccountRequest(account=account)
        return account_from(
            self._gateways.call(lambda to, left_s: to.exchange.GetAccount(request, timeout=left_s))
        )

    def follow(self, account: str, cursor: str | None = None) -> OrderStream:
        """Return a stream of every event about an account, with no gap and no repeat.

        It starts at `cursor`, which comes from `OpenOrders` or an `OrderUpdate`, or else from now.
        """
        return OrderStream(self._gateways, account, cursor)

    def watch(
        self, *symbols: str, conflated: bool = False, stale_updates: bool = False
    ) -> BookStream:
        """Subscribe to market data, and return a stream that keeps a local book for each symbol.

        By default it gets every change and every trade. With `conflated`, it gets at most ten
        updates a second for each symbol, with the trades summed. With `stale_updates`, it also
        yields an update when a book becomes stale.
        """
        return BookStream(self._gateways, symbols, conflated=conflated, stale_updates=stale_updates)

    def book(self, symbol: str, depth: int = 1000) -> Book:
        """Return a symbol's displayed book, with up to `depth` price levels on each side.

        Raises `RefusedError` if the symbol is not listed.
        """
        request = api.GetBookRequest(symbol=symbol, depth=depth)
        return book_from(
            self._gateways.call(
                lambda gateway, left_s: gateway.exchange.GetBook(request, timeout=left_s)
            )
        )

    def band(self, symbol: str) -> Band | None:
        """Return a symbol's band, if it has one. Raises `RefusedError` if it is not listed."""
        return band_from(details(self._gateways, symbol))

    def schedule(self, symbol: str) -> Schedule | None:
        """Return a symbol's schedule, if it has one. Raises `RefusedError` if it is not listed."""
        return schedule_from(details(self._gateways, symbol))

    def instruments(self) -> list[Instrument]:
        """Return every listed instrument, in order of symbol."""
        request = api.ListInstrumentsRequest()
        response = self._gateways.call(
            lambda gateway, left_s: gateway.exchange.ListInstruments(request, timeout=left_s)
        )
        return list(map(instrument_from, response.instruments))

    def positions(self, account: str, *, current: bool = True) -> list[Position]:
        """Return an account's position in each symbol that it has ever traded.

        With `current`, wait until the ledger has every earlier trade. Otherwise take what it has.
        """
        return ledger.positions(self._gateways, account, current)

    def portfolio(self, account: str) -> Portfolio:
        """Return an account's positions and open orders as of one cursor, for `follow`."""
        return ledger.portfolio(self._gateways, account)

    def executions(
        self,
        account: str,
        *,
        symbol: str | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
        current: bool = True,
    ) -> Iterator[Execution]:
        """Iterate over an account's side of each of its trades, newest first.

        It gives those from `start` on and before `end`, fetching pages as they are needed.
        `current` is as for `positions`.
        """
        pages = ledger.executions(self._gateways, account, symbol, (start, end), current)
        return chain.from_iterable(pages)

    def finished_orders(
        self,
        account: str,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        current: bool = True,
    ) -> Iterator[FinishedOrder]:
        """Iterate like `executions` over an account's filled and cancelled orders."""
        return chain.from_iterable(
            history.finished_orders(self._gateways, account, (start, end), current)
        )

    def statement(
        self, account: str, day: date, *, time_zone: str = "UTC", current: bool = True
    ) -> str:
        """Return an account's positions and executions of one day in a time zone, as CSV."""
        return "".join(history.statement(self._gateways, account, day, time_zone, current))

    def ticker(self, symbol: str, *, current: bool = True) -> Ticker:
        """Return the figures of a symbol's trading day. `current` is as for `positions`."""
        return history.ticker(self._gateways, symbol, current)

    def candles(
        self,
        symbol: str,
        interval: str = "1m",
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        current: bool = True,
    ) -> Iterator[Candle]:
        """Iterate like `executions` over a symbol's candles of 1s, 1m, 5m, 15m, 1h or 1d."""
        return chain.from_iterable(
            history.candles(self._gateways, symbol, interval, (start, end), current)
        )

    def public_trades(
        self,
        symbol: str,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        current: bool = True,
    ) -> Iterator[PublicTrade]:
        """Iterate like `executions` over all a symbol's trades."""
        return chain.from_iterable(
            history.public_trades(self._gateways, symbol, (start, end), current)
        )

    def leaderboard(self, *, current: bool = True) -> list[Standing]:
        """Return the tenant's 100 most profitable accounts in this round, best first.

        `current` is as for `positions`.
        """
        return ledger.leaderboard(self._gateways, current)

    def rank(self, account: str, *, current: bool = True) -> Standing | None:
        """Return an account's standing, or None if it has not traded in this round.

        `current` is as for `positions`.
        """
        return ledger.rank(self._gateways, account, current)

    def reset_leaderboard(self) -> None:
        """Start a new round of the tenant's leaderboard, in which only later trades count.

        Positions do not change. It needs the operator role.
        """
        ledger.reset_leaderboard(self._gateways)

    def close(self) -> None:
        """Wait for the commands already sent, and disconnect.

        Open orders stay open, unless a `CancelOnDisconnect` is in force.
        """
        self._disconnect(wait=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._disconnect(wait=error_type is not KeyboardInterrupt)

    def _send_now(self, command: Command, submission: Submission) -> None:
        """Send a command without waiting for room in the queue."""
        if isinstance(command, CancelOnDisconnect):
            answer = self._heartbeats.send(command)
            answer.add_done_callback(partial(settle_one, submission, self._router.conditions))
        else:
            encoded = submission.kind.tag + submission.body
            submission.first_send = FIRST_SENDS.begin(command, encoded)
            self._router.send(submission)

    def _disconnect(self, *, wait: bool) -> None:
        self._heartbeats.close()
        try:
            if wait:
                self._router.wait_until_idle()
        finally:
            self._router.close()
            self._gateways.close()


def _refuse_in_callback() -> None:
    if _in_callback():
        raise RuntimeError("a callback cannot wait for a command; use send()")


def _in_callback() -> bool:
    """Whether this is one of the client's own threads, which must not wait for an answer."""
    return threading.current_thread().name == THREAD_NAME
