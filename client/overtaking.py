"""Which commands a cancel may overtake, while a rate limit is holding them back.

Only a cancel ever overtakes, and only a trader's commands that it could not affect. A *cancel* is
any command that draws on the rate limit for cancels.
"""

from typing import Final, NamedTuple

from quorumex.api.command_table import COMMANDS
from quorumex.v1.exchange_pb2 import TradeRequest

_SPECS: Final = {spec.kind: spec for spec in COMMANDS if spec.role == "trader"}


class Scope(NamedTuple):
    """The orders that one command of a trader may concern."""

    kind: str
    is_cancel: bool
    account: str
    symbols: frozenset[str]  # Empty for all.
    id: str
    side: int  # 0 for either.
    is_grouped: bool  # Any open order of its account and symbol may be in its group.

    @property
    def concerns_many(self) -> bool:
        """Whether it may concern other orders than the one with its id."""
        return self.is_grouped or self.kind == "mass_cancel"


def scope_of(request: bytes) -> Scope | None:
    """Return the scope of an encoded TradeRequest, or None unless it is one trader's command."""
    commands = TradeRequest.FromString(request).commands
    spec = _SPECS.get(commands[0].WhichOneof("kind") or "") if len(commands) == 1 else None
    if spec is None:
        return None
    body = getattr(commands[0], spec.kind)
    symbols = (getattr(part, "symbol", "") for part in getattr(body, "legs", [body]))
    terms = getattr(body, "instructions", None)
    has_exits = terms is not None and (terms.take_profit or terms.stop_loss)
    return Scope(
        spec.kind,
        spec.bucket == "cancels",
        body.account,
        frozenset(filter(None, symbols)),
        getattr(body, "client_order_id", ""),
        0 if has_exits else getattr(body, "side", 0),
        terms is not None and bool(terms.group),
    )


def may_overtake(later: Scope | None, earlier: Scope | None) -> bool:
    """Whether a command may be applied before one that was sent earlier."""
    if later is None or earlier is None or not later.is_cancel:
        return False
    if later.account != earlier.account:
        return True
    if later.kind == "cancel_on_disconnect":
        return earlier.kind != later.kind
    if later.symbols and earlier.symbols and later.symbols.isdisjoint(earlier.symbols):
        return True
    if earlier.concerns_many:
        return False
    if later.kind == "mass_cancel":
        return bool(later.side and earlier.side and later.side != earlier.side)
    return later.id != earlier.id
