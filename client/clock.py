"""The exchange's time as a client knows it. It never reads the host's wall clock."""

import time
from datetime import UTC, datetime, timedelta


class ExchangeClock:
    """A monotonic clock, set by the gateways' clocks or, once one has proved wrong, by log time."""

    def __init__(self) -> None:
        self._offset_ns = 0
        self._trusts_gateways = True

    def now_ns(self) -> int:
        """Return the time in nanoseconds since the Unix epoch, to the microsecond."""
        return (_monotonic_ns() + self._offset_ns) // 1000 * 1000

    def set_by_gateway(self, time_ns: int) -> None:
        if self._trusts_gateways:
            self._offset_ns = time_ns - _monotonic_ns()

    def set_by_log(self, time_ns: int) -> None:
        self._offset_ns, self._trusts_gateways = time_ns - _monotonic_ns(), False


def datetime_of(time_ns: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time_ns // 1000)


def _monotonic_ns() -> int:
    return int(time.monotonic() * 1e9)
