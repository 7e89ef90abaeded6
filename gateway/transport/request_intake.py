"""Reads the requests of a subject's gRPC calls in turn with other subjects', and bounds their size.

gRPC does not say how large a request is until it has all been read. So after a subject has sent too
much, whatever it sends next must wait. Few may, since each holds what gRPC has taken of it.
"""

import asyncio
from collections.abc import Callable
from typing import Final
from weakref import WeakValueDictionary

from quorumex.gateway.auth.rate_limits import Key, RateLimiter
from quorumex.gateway.call import Call
from quorumex.gateway.errors import CallError, Context
from quorumex.gateway.meter import UNIT_BYTES
from quorumex.gateway.settings import Tier
from quorumex.gateway.transport.slow_requests import MAX_SLOW_REQUESTS, RequestReader

MAX_BYTES_PER_SECOND: Final = 16 << 20
# The rest of a burst waits, so that it is not all ahead of another subject's next call.
MAX_READING: Final = 2 * MAX_SLOW_REQUESTS
MAX_WAITING_IN_DEBT: Final = 4

_UNITS: Final = Tier(MAX_BYTES_PER_SECOND / UNIT_BYTES, MAX_BYTES_PER_SECOND // UNIT_BYTES)
_MAX_DEBT_S: Final = 1.0
_SLOW_REQUEST_BYTES: Final = 4 << 20  # What one that is ended unfinished may have held.


class _Subject:
    """One subject's calls that are being read, and how many of those wait for its debt."""

    def __init__(self) -> None:
        self.slots = asyncio.Semaphore(MAX_READING)
        self.waiting = 0

    async def wait_out(self, debt_s: float) -> None:
        if self.waiting >= MAX_WAITING_IN_DEBT:
            sent = f"over {MAX_BYTES_PER_SECOND >> 20} MiB of large requests a second"
            raise CallError.exhausted("RATE_LIMITED", f"the token has sent {sent}", debt_s)
        self.waiting += 1
        try:
            await asyncio.sleep(debt_s)
        finally:
            self.waiting -= 1


class RequestIntake:
    """Every limited subject's requests that are being read, and the bytes that it has sent."""

    def __init__(self, clock: Callable[[], float] | None = None) -> None:
        self._reader = RequestReader()
        self._buckets = RateLimiter(clock)
        self._subjects: WeakValueDictionary[Key, _Subject] = WeakValueDictionary()

    async def read(self, context: Context, call: Call) -> bytes:
        """Return the call's first message, or raise `CallError`."""
        if (principal := call.principal).tier is None:
            return await self._reader.read(context, call)
        key = "requests", principal.tenant, principal.subject
        if (subject := self._subjects.get(key)) is None:
            subject = self._subjects[key] = _Subject()
        async with subject.slots:
            if debt_s := self._buckets.debt_s(_UNITS, key):
                await subject.wait_out(debt_s)
            try:
                data = await self._reader.read(context, key)
            except CallError as error:
                if error.reason == "OVERLOADED":  # So that those behind it do not wait in memory.
                    self._charge(key, _SLOW_REQUEST_BYTES)
                raise
            self._charge(key, len(data))
        return data

    def _charge(self, key: Key, size_bytes: int) -> None:
        if size_bytes >= UNIT_BYTES:
            self._buckets.borrow(_UNITS, key, size_bytes // UNIT_BYTES, _MAX_DEBT_S)
