"""The simulated traders' load, sent through the public SDK as a user's program would send it."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from decimal import Decimal
from functools import cache, partial
from typing import Any

from quorumex.chaos.load.runner import Load
from quorumex.chaos.load.traders import AMEND, CANCEL, Action, Traders
from quorumex.client import Amend, Cancel, Client, Command, NewOrder, Result, Side, TimeInForce
from quorumex.client.access import Access
from quorumex.client.futures import RunningFuture
from quorumex.client.gateways import Gateways
from quorumex.engine.order import BUY

_price = cache(Decimal)


class SdkLoad(Load):
    """A `Load` that calls `Client.send` for each command, and gets each result with its events.

    A batch is only a run of commands that is timed as one. The SDK decides what travels together.
    """

    def __init__(self, trader: Access, operator: Gateways, traders: Traders, **shape: Any) -> None:
        """`operator` lists the symbols first, and cancels what is left afterwards."""
        super().__init__(operator, traders, **shape)
        self._client = Client(
            trader.addresses,
            token=trader.token,
            tls=trader.tls,
            tenant=trader.tenant,
            timeout_s=operator.timeout_s,
        )

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            super().__exit__(error_type)
        finally:
            self._client.__exit__(error_type)

    def _prepare(self, count: int) -> Callable[[], Future[Sequence[Any]]]:
        return partial(self._send, count)

    def _send(self, count: int) -> Future[Sequence[Any]]:
        send, next_action = self._client.send, self._traders.next_action
        results: Future[Sequence[Any]] = RunningFuture()
        _gather([send(_command(next_action())) for _ in range(count)], results)
        return results


def _command(action: Action) -> Command:
    kind, (account, symbol, name), side, qty, price, crosses = action
    if kind == CANCEL:
        return Cancel(account, symbol, name)
    if kind == AMEND:
        return Amend(account, symbol, name, qty)
    way = Side.BUY if side == BUY else Side.SELL
    tif = TimeInForce.IOC if crosses else TimeInForce.DAY
    return NewOrder(account, symbol, way, qty, _price(price), name, tif=tif)


def _gather(futures: list[Future[Result]], results: Future[Sequence[Any]]) -> None:
    """Resolve `results` once all the futures are done: with their results, or the first error."""
    if last := next((future for future in reversed(futures) if not future.done()), None):
        last.add_done_callback(lambda _: _gather(futures, results))
        return
    try:
        results.set_result([future.result() for future in futures])
    except Exception as error:
        results.set_exception(error)
