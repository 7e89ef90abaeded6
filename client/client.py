"""The blocking client."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Self

from quorumex.client.commands import CancelOnDisconnect, Command
from quorumex.client.encoding import to_api
from quorumex.client.errors import RefusedError
from quorumex.client.gateways import Gateways
from quorumex.client.pipeline import THREAD_NAME, Pipeline
from quorumex.client.presence import Presence
from quorumex.client.results import (
    Book,
    Instrument,
    Order,
    Result,
    book_from,
    instrument_from,
    order_from,
    result_from,
)
from quorumex.v1 import commands_pb2
from quorumex.v1 import exchange_pb2 as api

DEFAULT_ADDRESS = "127.0.0.1:7400"


class Client:
    """A connection to an exchange. Threads may share one.

    Commands are applied exactly once, in the order in which they were handed over. Those that are
    waiting at the same moment travel in one batch. Each is retried, on every gateway in turn, for
    `timeout_s`; then it raises `NotAppliedError` or `OutcomeUnknownError`.
    """

    def __init__(
        self, gateways: str | Sequence[str] = DEFAULT_ADDRESS, *, timeout_s: float = 30.0
    ) -> None:
        """`gateways` is "HOST:PORT", several separated by commas, or a list. Connects on demand."""
        self._gateways = Gateways(gateways, timeout_s)
        self._pipeline = Pipeline(self._gateways, with_events=True)
        self._presence = Presence(self._pipeline)

    def execute(self, command: Command) -> Result:
        """Send a command and wait for its result."""
        if _in_callback():
            raise RuntimeError("a callback cannot wait for a command; use send()")
        return self.send(command).result()

    def send(self, command: Command) -> Future[Result]:
        """Send a command without waiting for it. Blocks only while the exchange is far behind."""
        if not _in_callback():
            self._pipeline.wait_for_room()
        return self._send_now(command)

    def order(self, account: str, symbol: str, id: str) -> Order | None:
        """The order with this id, open or finished. None if there is none, or it is forgotten."""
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

    def open_orders(self, account: str, symbol: str | None = None) -> list[Order]:
        """In order of entry."""
        request = api.ListOpenOrdersRequest(account=account, symbol=symbol or "")
        orders: list[Order] = []
        while True:
            page = self._gateways.call(
                lambda gateway, left_s: gateway.exchange.ListOpenOrders(request, timeout=left_s)
            )
            orders += map(order_from, page.orders)
            if not page.next_page_token:
                return orders
            request.page_token = page.next_page_token

    def book(self, symbol: str, depth: int = 1000) -> Book:
        request = api.GetBookRequest(symbol=symbol, depth=depth)
        return book_from(
            self._gateways.call(
                lambda gateway, left_s: gateway.exchange.GetBook(request, timeout=left_s)
            )
        )

    def instruments(self) -> list[Instrument]:
        request = api.ListInstrumentsRequest()
        response = self._gateways.call(
            lambda gateway, left_s: gateway.exchange.ListInstruments(request, timeout=left_s)
        )
        return list(map(instrument_from, response.instruments))

    def close(self) -> None:
        """Wait for the commands already sent, and disconnect. Open orders stay open."""
        self._disconnect(wait=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._disconnect(wait=error_type is not KeyboardInterrupt)

    def _send_now(self, command: Command) -> Future[Result]:
        outer: Future[Result] = Future()
        outer.set_running_or_notify_cancel()

        def settle(inner: Future[Sequence[commands_pb2.Result]]) -> None:
            try:
                outer.set_result(result_from(inner.result()[0]))
            except Exception as error:
                outer.set_exception(error)

        if isinstance(command, CancelOnDisconnect):
            self._presence.send(command).add_done_callback(settle)
        else:
            self._pipeline.submit([to_api(command)]).add_done_callback(settle)
        return outer

    def _disconnect(self, *, wait: bool) -> None:
        self._presence.close()
        try:
            if wait:
                self._pipeline.wait_until_idle()
        finally:
            self._pipeline.close()
            self._gateways.close()


def _in_callback() -> bool:
    """Callbacks run on the thread that reads the answers, which must not wait for one."""
    return threading.current_thread().name == THREAD_NAME
