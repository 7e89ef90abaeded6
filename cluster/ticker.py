"""The timer that wakes a node at its next deadline, so that an idle node sleeps."""

import asyncio
import math
from collections.abc import Callable
from typing import Final

from quorumex.cluster.clock import Clock

_TIMER_ERROR_S: Final = 0.001  # The event loop rounds its timers, and one may fire this early.
_NEAR_S: Final = 0.07


class Ticker:
    """Calls `tick` soon after the time that `next_deadline` gives, at most every `interval_s`."""

    def __init__(
        self,
        tick: Callable[[], None],
        next_deadline: Callable[[float], float],
        clock: Clock,
        interval_s: float,
    ) -> None:
        self._tick = tick
        self._next_deadline = next_deadline
        self._clock = clock
        self._interval_s = interval_s
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._due_at = math.inf

    def schedule(self) -> None:
        """Move the timer if need be. Call it after each tick, and each other change."""
        now = self._clock.now()
        soonest = now + self._interval_s
        if self._due_at <= soonest:
            return
        deadline = self._next_deadline(now)
        # An election timeout moves with every heartbeat, so the timer follows only at the last.
        if deadline < self._due_at or (self._due_at < deadline and self._due_at < now + _NEAR_S):
            self.close()
            self._due_at = max(deadline, soonest)
            self._timer = self._loop.call_later(self._due_at - now + _TIMER_ERROR_S, self._fire)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _fire(self) -> None:
        self._timer, self._due_at = None, math.inf
        self._tick()
