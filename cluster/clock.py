"""The monotonic and wall clocks, behind an interface so that the simulator can supply its own."""

import time
from typing import Protocol

# A lease must also run out while the machine is suspended. Linux's CLOCK_MONOTONIC would stop.
_STEADY_CLOCK: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock(Protocol):
    """A node's source of time."""

    def now(self) -> float:
        """Return seconds on a monotonic clock. Leases and timeouts use this."""

    def wall_ns(self) -> int:
        """Return nanoseconds since the Unix epoch, for timestamps. This clock may jump."""


class SystemClock:
    """The operating system's clocks."""

    def now(self) -> float:
        return time.clock_gettime(_STEADY_CLOCK)

    def wall_ns(self) -> int:
        return time.time_ns()
