"""Keeps one session within its rate limit, so that no cancel waits behind orders at a gateway.

Orders are held back here, where they are in no batch yet and a cancel can still overtake them. Once
a command is in a batch its place is fixed, so no failover or unknown outcome can change the order.

An account may have as many commands unanswered as the last response said it had left. That grows
with time only while it has none unanswered, since another client may be using the same limit. If a
gateway reports nothing, the account may have a burst unanswered. It does no I/O.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Final

from quorumex.client.overtaking import Scope, may_overtake
from quorumex.v1.exchange_pb2 import Allowance

_MAX_ACCOUNTS: Final = 100_000


class Throttle:
    """One session's share of each account's rate limit. The shards have equal shares."""

    def __init__(self, burst: int, shard_count: int) -> None:
        """`burst` is this session's share already."""
        self.retry_at = math.inf  # When a held command may go, unless it must wait for an answer.
        self._burst = burst
        self._shard_count = shard_count
        self._per_second = math.inf
        self._allowances: dict[str, tuple[float, float]] = {}  # By account: how much, and when.

    def learn(self, answered: Iterable[Scope | None], reported: Allowance, now: float) -> None:
        """Take the allowances from the response to a batch of these commands."""
        if reported.per_second:
            self._per_second = reported.per_second / self._shard_count
        for account in _charges(answered):
            self._allowances.pop(account, None)
            if account in reported.remaining:
                self._allowances[account] = reported.remaining[account] / self._shard_count, now
        while len(self._allowances) > _MAX_ACCOUNTS:
            del self._allowances[next(iter(self._allowances))]

    def admit(
        self, queued: Iterable[Scope | None], unanswered: Iterable[Scope | None], now: float
    ) -> Iterator[int]:
        """Yield the positions of the queued commands that may be sent now, in their order."""
        spent = _charges(unanswered)
        held: list[Scope] = []
        # By id, or "" for any id: the likeliest to hold up a cancel, so that few search all `held`.
        likeliest: dict[str, Scope] = {}
        self.retry_at = math.inf
        for position, scope in enumerate(queued):
            if scope is None:
                if held:
                    return
                yield position
                continue
            if scope.is_cancel:
                ahead = chain(filter(None, map(likeliest.get, (scope.id, ""))), reversed(held))
                may_go = all(may_overtake(scope, earlier) for earlier in ahead)
            else:
                may_go = not held and self._spend(scope.account, spent, now)
            if may_go:
                yield position
            else:
                held.append(scope)
                likeliest["" if scope.concerns_many else scope.id] = scope

    def _spend(self, account: str, spent: Counter[str], now: float) -> bool:
        """Count one more command as sent, if the account has the allowance. Return whether so."""
        allowance, since = self._allowances.get(account, (self._burst, now))
        if not spent[account] and since < now:
            allowance = min(self._burst, allowance + (now - since) * self._per_second)
            self._allowances[account] = allowance, now
        if allowance - spent[account] >= 1 - 1e-6:
            spent[account] += 1
            return True
        if not spent[account]:
            self.retry_at = now + (1 - allowance) / self._per_second
        return False


def _charges(scopes: Iterable[Scope | None]) -> Counter[str]:
    """Return how many of these commands count against each account's limit."""
    return Counter(scope.account for scope in scopes if scope and not scope.is_cancel)
