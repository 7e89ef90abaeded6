"""Who is calling, as a token says."""

import json
from dataclasses import dataclass
from typing import Final

from quorumex.gateway.errors import CallError
from quorumex.gateway.settings import Tier

TRADER: Final = "trader"
VIEWER: Final = "viewer"
OPERATOR: Final = "operator"
FEED: Final = "feed"
ROLES: Final = (TRADER, VIEWER, OPERATOR, FEED)
ANY_ACCOUNT: Final = "*"


@dataclass(frozen=True, slots=True)
class Principal:
    subject: str
    tenant: str
    roles: frozenset[str]
    accounts: frozenset[str] | None  # Within its tenant. None for all of them.
    tier: Tier | None
    expires_s: float  # Since the Unix epoch.
    issuer: str = ""

    @property
    def is_operator(self) -> bool:
        return OPERATOR in self.roles

    @property
    def operator(self) -> str:
        """The name under which its commands are logged: none, unless it is an operator."""
        return self.subject if self.is_operator else ""

    @property
    def identity(self) -> str:
        """It outlasts any one token, and owns sessions."""
        return json.dumps([self.issuer, self.tenant, self.subject])

    def check_account(self, account: str) -> None:
        if self.accounts is not None and account not in self.accounts:
            raise CallError.forbidden(f"the token is not for account {account[:64]}")
