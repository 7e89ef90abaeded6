"""Limits what one token subject may cost a gateway in data, memory and time.

The rate limits count calls, and one call can cost a thousand times as much as another. A token with
no rate limit is not limited here either, though its long work is sliced like anybody's.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Final, TypeVar
from weakref import WeakValueDictionary

from quorumex.gateway.auth.principal import Principal
from quorumex.gateway.auth.rate_limits import Key, RateLimiter
from quorumex.gateway.call import Call
from quorumex.gateway.errors import CallError
from quorumex.gateway.scheduler import Scheduler, Steps
from quorumex.gateway.settings import Tier

UNIT_BYTES: Final = 16 << 10  # A tier allows as many of these as it does calls.
MAX_HELD_BYTES: Final = 32 << 20
MAX_READS: Final = 4  # Of one subject, from one source, at a time.

_MAX_DEBT_S: Final = 5.0
_WRITES: Final = Tier(3000, 64)  # To all of a subject's streams together.
_RETRY_S: Final = 0.1

_T = TypeVar("_T")


class Meter:
    """Every subject's data allowance, held bytes and reads in progress."""

    def __init__(
        self, clock: Callable[[], float] | None = None, scheduler: Scheduler | None = None
    ) -> None:
        self.scheduler = scheduler or Scheduler()
        self._buckets = RateLimiter(clock)
        self._held_bytes: Counter[Key] = Counter()
        self._slots: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    def run(self, principal: Principal, steps: Steps[_T]) -> Awaitable[_T]:
        """Run a long computation in slices, taking turns with those of other subjects."""
        return self.scheduler.run(_key(principal), steps)

    def check(self, principal: Principal) -> None:
        """Raise `CallError` if the subject is past its data allowance, or has too much held."""
        self._check_allowance(principal)
        self._check_room(principal)

    def charge(self, principal: Principal, size_bytes: int) -> None:
        """Draw on the subject's data allowance, into debt if need be. Under a unit is free."""
        if principal.tier is not None and (units := size_bytes // UNIT_BYTES):
            self._buckets.borrow(principal.tier, _key(principal), units, _MAX_DEBT_S)

    def charge_request(self, principal: Principal, size_bytes: int) -> None:
        """Charge for a large request, or raise `CallError` if the subject is in debt."""
        if size_bytes >= UNIT_BYTES:
            self._check_allowance(principal)
            self.charge(principal, size_bytes)

    def hold_request(self, principal: Principal, size_bytes: int) -> None:
        """Do what `hold` does, but raise `CallError` if the subject has too much held already."""
        self._check_room(principal)
        self.hold(principal, size_bytes)

    def hold(self, principal: Principal, size_bytes: int) -> None:
        """Count bytes against the subject until this task ends. A call's ends with its answer."""
        if principal.tier is not None and (task := asyncio.current_task()):
            self._count(principal, size_bytes)
            task.add_done_callback(lambda _: self._count(principal, -size_bytes))

    @contextmanager
    def holding(self, principal: Principal, size_bytes: int) -> Iterator[None]:
        """Count bytes against the subject within the block. Raise if it has too many already."""
        self._check_room(principal)
        self._count(principal, size_bytes)
        try:
            yield
        finally:
            self._count(principal, -size_bytes)

    @asynccontextmanager
    async def sending(self, principal: Principal, size_bytes: int) -> AsyncIterator[None]:
        """Do what `holding` does for a stream's large message, but wait for room."""
        if size_bytes < UNIT_BYTES:
            yield
            return
        while not self._has_room(principal):
            await asyncio.sleep(_RETRY_S)
        with self.holding(principal, size_bytes):
            yield

    async def pace(self, principal: Principal, writes: int = 1) -> None:
        """Wait for a stream's turn to write. What gathers meanwhile goes out in one message."""
        if principal.tier is not None:
            await self._buckets.wait_for(_WRITES, {_key(principal, "writes"): writes})

    @asynccontextmanager
    async def slot(
        self, principal: Principal, source: Hashable, deadline: float | None = None
    ) -> AsyncIterator[None]:
        """Wait until the subject has few enough reads from `source`, and count the block as one.

        Each source has slots of its own, so one that is down holds up no read from another.
        """
        if principal.tier is None:
            yield
            return
        slots = self._slots.setdefault((_key(principal), source), asyncio.Semaphore(MAX_READS))
        try:
            async with asyncio.timeout_at(deadline):
                await slots.acquire()
        except TimeoutError:
            message = "the earlier reads of the token's subject did not end in time"
            raise CallError.unavailable("TIMED_OUT", message) from None
        try:
            yield
        finally:
            slots.release()

    async def read(
        self, call: Call, source: Hashable, fetch: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        """Return the encoded answer of a unary read that may be large, and charge for it."""
        principal = call.principal
        async with self.slot(principal, source, call.deadline()):
            self.check(principal)
            answer = await fetch()
            self.charge(principal, len(answer))
            self.hold(principal, len(answer))
        return answer

    def _check_allowance(self, principal: Principal) -> None:
        if (tier := principal.tier) and (wait_s := self._buckets.debt_s(tier, _key(principal))):
            limit = f"{tier.per_second * UNIT_BYTES / 1024:g} KiB a second"
            message = f"the token's tier allows large reads and requests of {limit}"
            raise CallError.exhausted("RATE_LIMITED", message, wait_s)

    def _has_room(self, principal: Principal) -> bool:
        return principal.tier is None or self._held_bytes[_key(principal)] < MAX_HELD_BYTES

    def _check_room(self, principal: Principal) -> None:
        if not self._has_room(principal):
            held = f"{MAX_HELD_BYTES >> 20} MiB of requests and unread answers"
            message = f"this gateway already holds {held} for the token's subject"
            raise CallError.exhausted("OVERLOADED", message, _RETRY_S)

    def _count(self, principal: Principal, size_bytes: int) -> None:
        self._held_bytes[key := _key(principal)] += size_bytes
        if not self._held_bytes[key]:
            del self._held_bytes[key]


def _key(principal: Principal, counted: str = "data") -> Key:
    return counted, principal.tenant, principal.subject
