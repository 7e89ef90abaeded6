"""The two kinds of time, as a parameter, so that a simulator can supply its own."""

import time
from typing import Protocol

# A lease must also run out while the machine is suspended. Linux's CLOCK_MONOTONIC would stop.
_STEADY_CLOCK: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock(Protocol):
    def now(self) -> float:
        """Seconds on a clock that never jumps. Leases and timeouts use this."""

    def wall_ns(self) -> int:
        """Nanoseconds since the Unix epoch. Only a leader's stamp on an entry uses this."""


class SystemClock:
    def now(self) -> float:
        return time.clock_gettime(_STEADY_CLOCK)

    def wall_ns(self) -> int:
        return time.time_ns()
