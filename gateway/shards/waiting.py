"""Cheaper forms of `asyncio.timeout` and `asyncio.Event`, for what every order waits on."""

import asyncio
import math
from typing import Any, Final

_SWEEP_INTERVAL_S: Final = 0.005


class Deadlines:
    """Fails each future with `TimeoutError` at its deadline, with one timer for all of them."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._deadlines: dict[asyncio.Future[Any], float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._sweep_at = math.inf

    def watch(self, future: asyncio.Future[Any], deadline: float) -> None:
        """Give a future a deadline on the event loop's clock. Call `forget` after awaiting it."""
        self._deadlines[future] = deadline
        if deadline < self._sweep_at:
            self._set_timer(deadline)

    def forget(self, future: asyncio.Future[Any]) -> None:
        self._deadlines.pop(future, None)

    def _set_timer(self, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._sweep_at = self._loop.call_at(when, self._sweep), when

    def _sweep(self) -> None:
        now = max(self._loop.time(), self._sweep_at)  # A timer may fire a little early.
        self._timer, self._sweep_at = None, math.inf
        for future in [future for future, at in self._deadlines.items() if at <= now]:
            del self._deadlines[future]
            if not future.done():
                future.set_exception(TimeoutError())
        if self._deadlines:
            self._set_timer(max(min(self._deadlines.values()), now + _SWEEP_INTERVAL_S))


class WakeUp:
    """Wakes one task, which then looks again at whatever it is waiting for."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None

    def wait(self) -> asyncio.Future[None]:
        """Return a future for the next call of `wake`. Earlier calls do not count."""
        self._waiter = self._loop.create_future()
        return self._waiter

    def wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)
