"""Authenticates every RPC and WebSocket route, and checks the principal's role.

`ACCESS` lists the roles that may call each method, and a method that is not listed cannot be
served. The entries for commands come from the table in api/command_table.py.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Final, TypeVar

from quorumex.api import command_table
from quorumex.gateway.auth import tokens
from quorumex.gateway.auth.jwks import KeySet
from quorumex.gateway.auth.principal import FEED, OPERATOR, ROLES, TRADER, VIEWER, Principal
from quorumex.gateway.auth.rate_limits import RateLimiter
from quorumex.gateway.call import Call
from quorumex.gateway.errors import CallError, Outcome
from quorumex.gateway.settings import OWN_ISSUER, GatewaySettings
from quorumex.venue.schema.commands import MAX_TEXT_LENGTH

TENANT_HEADER: Final = "quorumex-tenant"

_OPERATOR_ONLY: Final = (
    "TransferLeadership TakeSnapshot AddMember RemoveMember AddShard MoveSymbol GetStatus "
    "GetLimits AddMark AuditOrder AuditOperators ResetLeaderboard SetPriority Drain Undrain "
    "ListElections ListSymbolOrders"
)
_ANY_ROLE: Final = (
    "GetBook GetInstrument ListInstruments GetSymbolMap Subscribe ServerReflectionInfo"
)
_COMMAND_ROLES: Final[list[tuple[str, list[str]]]] = [
    (spec.rpc, [] if spec.role == OPERATOR else [spec.role]) for spec in command_table.COMMANDS
]

# The unary RPCs that carry a command.
COMMANDS: Final = frozenset(spec.rpc for spec in command_table.COMMANDS)
ACCESS: Final[dict[str, tuple[str, ...]]] = {
    method: (*roles, OPERATOR)
    for methods, roles in (
        *_COMMAND_ROLES,
        ("OpenSession CloseSession Trade", [TRADER, FEED]),
        ("GetOrder ListOpenOrders FollowOrders GetAccount FollowEvents", [TRADER, VIEWER]),
        ("ListPositions ListExecutions GetLeaderboard GetRank", [TRADER, VIEWER]),
        ("GetPortfolio ListFinishedOrders GetStatement", [TRADER, VIEWER]),
        ("ListCandles GetTicker ListPublicTrades", [TRADER, VIEWER, FEED]),
        (_ANY_ROLE, [TRADER, VIEWER, FEED]),
        (_OPERATOR_ONLY, []),
    )
    for method in methods.split()
}

_T = TypeVar("_T")
_EXPIRY_CHECK_S: Final = 0.25
_NO_ROLES: Final = ", and the token has none; see roles_claim in [[gateway.issuers]]"


class Authorizer:
    """Admits calls, and ends streams when their tokens stop being valid or the gateway drains."""

    def __init__(self, settings: GatewaySettings, verifier: tokens.TokenVerifier) -> None:
        self.rate_limiter = RateLimiter()
        self._settings = settings
        self._verifier = verifier
        self._streams: dict[Call, None] = {}  # An ordered set.
        self._commands: dict[Call, None] = {}  # The unary ones that are under way.
        self._stream_counts: Counter[str] = Counter()
        self._is_draining = False

    async def admit(
        self,
        method: str,
        authorization: str,
        tenant: str = "",
        remaining_s: Callable[[], float | None] = lambda: None,
    ) -> Call:
        """Check a call's token, role and rate limit, and return its `Call` or raise `CallError`.

        Only an operator may name another `tenant`, to act on that tenant's accounts.
        """
        principal = await self._verifier.principal(authorization)
        if principal.roles.isdisjoint(ACCESS[method]):
            needed = " or ".join(role for role in ROLES if role in ACCESS[method])
            is_unmapped = not principal.roles and principal.issuer != OWN_ISSUER
            advice = _NO_ROLES if is_unmapped else ""
            raise CallError.forbidden(f"{method} needs the role {needed}{advice}")
        if tenant and tenant != principal.tenant:
            if not principal.is_operator:
                raise CallError.forbidden("only an operator may act for another tenant")
            if len(tenant) > MAX_TEXT_LENGTH or not tenant.isprintable():
                raise CallError.invalid(f"{TENANT_HEADER} is not the name of a tenant")
            principal = replace(principal, tenant=tenant)
        if principal.tier is not None and method not in COMMANDS:  # Commands count by account.
            self.rate_limiter.take(
                principal.tier, {("calls", principal.tenant, principal.subject): 1}
            )
        return Call(principal, self._settings.call_timeout_ms / 1000, remaining_s)

    def confirm(self, call: Call) -> None:
        """Raise `CallError` if the token has lapsed while the call's request was arriving."""
        if error := self._lapse(call.principal, time.time()):
            raise error

    async def run_unary(self, method: str, call: Call, work: Awaitable[_T]) -> _T:
        """Await a unary call's work. A command is given up if its token is revoked meanwhile.

        Its caller chooses the deadline, so it could otherwise wait out an outage and then trade.
        """
        if method not in COMMANDS:
            return await work
        self._commands[call] = None
        try:
            async with asyncio.timeout(None) as call.cutoff:
                return await work
        except TimeoutError:
            if call.end_reason is None:
                raise
        finally:
            call.cutoff = None
            del self._commands[call]
        call.end_reason.outcome = Outcome.UNKNOWN
        raise call.end_reason

    @asynccontextmanager
    async def streaming(self, call: Call) -> AsyncIterator[None]:
        """Count a stream against its subject's limit for as long as the block runs.

        A `CallError` interrupts the block when the token expires or is revoked, or at a drain.
        """
        identity, limit = call.principal.identity, self._settings.max_streams_per_subject
        if self._is_draining:
            raise CallError.draining()
        if self._stream_counts[identity] >= limit and not call.principal.is_operator:
            message = f"the token's subject already has {limit} streams at this gateway"
            raise CallError.exhausted("TOO_MANY_STREAMS", message)
        self._streams[call] = None
        self._stream_counts[identity] += 1
        try:
            async with asyncio.timeout(None) as call.cutoff:
                yield
        except TimeoutError:
            if call.end_reason is None:
                raise
        finally:
            call.cutoff = None
            del self._streams[call]
            self._stream_counts[identity] -= 1
            if not self._stream_counts[identity]:
                del self._stream_counts[identity]
        if call.end_reason is not None:
            raise call.end_reason

    async def run(self) -> None:
        """End the calls whose tokens are revoked, and the streams whose tokens expire, for ever.

        It polls, because tokens expire by the wall clock, which a timer does not follow.
        """
        while True:
            await asyncio.sleep(_EXPIRY_CHECK_S)
            now_s = time.time()
            key_sets: dict[KeySet, None] = {}
            for call in [*self._streams, *self._commands]:
                principal, is_stream = call.principal, call in self._streams
                error = self._lapse(principal, now_s) if is_stream else self._revoked(principal)
                if error is not None:
                    call.end(error)
                elif principal.signing_key is not None:
                    key_sets[principal.signing_key.key_set] = None
            for key_set in key_sets:
                key_set.watch()

    def drain(self) -> None:
        """End every stream, and refuse new ones."""
        self._is_draining = True
        for call in list(self._streams):
            call.end(CallError.draining())

    def _lapse(self, principal: Principal, now_s: float) -> CallError | None:
        """Return why a token that was admitted is no longer valid, if it is not."""
        if principal.expires_s <= now_s:
            return tokens.expired()
        return self._revoked(principal)

    def _revoked(self, principal: Principal) -> CallError | None:
        if principal.is_key_withdrawn or self._verifier.is_revoked(principal):
            return tokens.revoked(principal)
        return None
