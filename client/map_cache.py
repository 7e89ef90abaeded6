"""The symbol map as a client knows it, and when it has to be fetched again."""

import threading
import time
from contextlib import suppress
from typing import Final

from quorumex.client.conditions import Conditions, has_conditions
from quorumex.client.gateways import Gateways
from quorumex.client.jobs import BY_GATEWAY, EVERY_SYMBOL, Job
from quorumex.v1.exchange_pb2 import GetSymbolMapResponse

_FRESH_S: Final = 1.0
_REFRESH_TIMEOUT_S: Final = 1.0


class MapCache:
    """The map by which commands are routed. It notifies `changed` when it wants a fetch.

    Call the methods that fetch without that condition's lock, and the others with it.
    """

    def __init__(self, gateways: Gateways, changed: threading.Condition) -> None:
        self.known: GetSymbolMapResponse | None = None
        self.conditions = Conditions()
        self.may_be_stale = False  # Nothing more is routed until it has been fetched again.
        self.wants_rules = False  # It is time to fetch them again, though nothing waits for that.
        self._gateways = gateways
        self._changed = changed
        self._adopted_at = 0.0

    @property
    def pace(self) -> int:
        """The most commands that one batch should have under a rate limit, or 0 with no limit."""
        known = self.known
        return max(1, known.burst // known.shard_count) if known and known.burst else 0

    def fetch(self, stale_version: int, timeout_s: float | None) -> GetSymbolMapResponse:
        """Return a gateway's map, and take the rules and the time from it."""
        fetched = self._gateways.symbol_map(stale_version, timeout_s)
        self.conditions.learn(fetched)
        return fetched

    def fetch_rules_if_wanted(self) -> None:
        if self.wants_rules:
            self.wants_rules = False
            with suppress(Exception):  # A later command will ask for another try.
                self.fetch(0, _REFRESH_TIMEOUT_S)

    def adopt(self, known: GetSymbolMapResponse) -> None:
        self.known, self.may_be_stale, self._adopted_at = known, False, time.monotonic()

    def mark_stale(self) -> None:
        self.may_be_stale = True
        self._changed.notify_all()

    def refresh_if_due(self) -> None:
        if self.conditions.start_refresh():
            self.wants_rules = True
            self._changed.notify_all()

    def check_for(self, job: Job) -> None:
        """Have the map fetched again if it is time to, or first if the job depends on it."""
        has_old_rules = not self.conditions.are_everywhere
        if has_old_rules:
            job.has_conditions = has_conditions(job.commands)
        if self.known is None:
            return
        if has_old_rules and self._is_too_old_for(self.known, job):
            self.mark_stale()
        else:
            self.refresh_if_due()

    def _is_too_old_for(self, known: GetSymbolMapResponse, job: Job) -> bool:
        """Whether a job must wait for a new map, while some shard is thought to be on old rules."""
        if job.has_conditions or (job.first_send is not None and job.first_send.is_resent):
            return True
        if job.routes == [BY_GATEWAY]:
            return known.shard_count > 1
        # Under an old map a mass cancel would be resent, and those rules spare no later order.
        return EVERY_SYMBOL in job.routes and time.monotonic() > self._adopted_at + _FRESH_S
