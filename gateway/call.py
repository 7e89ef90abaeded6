"""The context of one authenticated call or stream, on gRPC or WebSocket."""

import asyncio
from collections.abc import Callable
from typing import Final

from quorumex.gateway.auth.principal import Principal
from quorumex.gateway.errors import CallError

_MAX_DEADLINE_MARGIN_S: Final = 0.25
_FOREVER_S: Final = 365 * 86_400  # gRPC gives some calls without a deadline one that is far away.
_WIND_DOWN_S: Final = 2.0


class Call:
    """A call's principal and deadline and, for a stream or a command, the means to end it."""

    def __init__(
        self,
        principal: Principal,
        default_timeout_s: float,
        remaining_s: Callable[[], float | None],
    ) -> None:
        self.principal = principal
        self.end_reason: CallError | None = None  # Why it is being ended.
        self.cutoff: asyncio.Timeout | None = None  # Cancels its handler when it fires.
        # If set, `end` calls it, and gives the stream a moment to send its remaining answers.
        self.wind_down: Callable[[], object] | None = None
        self._default_timeout_s = default_timeout_s
        self._remaining_s = remaining_s
        self._loop: asyncio.AbstractEventLoop | None = None

    def time_allowed_s(self, wanted_s: float | None = None) -> float:
        """Return how long the gateway may work on this call, at most `wanted_s`.

        The time ends a little before the client's deadline, so that the client hears why its call
        failed. With neither a deadline nor `wanted_s`, it is the default timeout.
        """
        remaining_s = self._remaining_s()
        if remaining_s is None or remaining_s > _FOREVER_S:
            return wanted_s or self._default_timeout_s
        allowed_s = remaining_s - min(_MAX_DEADLINE_MARGIN_S, remaining_s / 5)
        return min(allowed_s, wanted_s or allowed_s)

    def deadline(self, wanted_s: float | None = None) -> float:
        """Return when `time_allowed_s` runs out, on the event loop's clock."""
        self._loop = self._loop or asyncio.get_running_loop()  # Asking costs a system call.
        return self._loop.time() + self.time_allowed_s(wanted_s)

    def end(self, reason: CallError) -> None:
        """End the call, even a stream that is stuck writing to a client who does not read."""
        if self.end_reason is None and self.cutoff is not None:
            self.end_reason = reason
            grace_s = 0.0 if self.wind_down is None else _WIND_DOWN_S
            self.cutoff.reschedule(asyncio.get_running_loop().time() + grace_s)
            if self.wind_down is not None:
                self.wind_down()
