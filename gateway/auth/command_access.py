"""Which commands a caller may give, what they cost it, and which are audited."""

from collections.abc import Iterable
from typing import Any, Final

from google.protobuf import text_format
from google.protobuf.message import Message

from quorumex.gateway.auth.principal import FEED, TRADER, Principal
from quorumex.gateway.auth.rate_limits import Demand
from quorumex.v1 import commands_pb2 as api
from quorumex.venue.schema import commands
from quorumex.venue.schema.commands import Command, Note
from quorumex.venue.schema.internal_commands import Forbidden

_MAX_DETAIL: Final = 500
_CANCELS: Final = frozenset((commands.Cancel, commands.MassCancel, commands.CancelOnDisconnect))
_AUDITED: Final = frozenset(
    (
        commands.AddInstrument,
        commands.SetMarketState,
        commands.SetSchedule,
        commands.SetAccount,
        commands.SetLimits,
    )
)


def screen(principal: Principal, batch: list[Command]) -> Demand:
    """Replace what the caller may not do with `Forbidden`, and return the cost of the batch."""
    demand: Demand = {}
    if principal.is_operator:
        return demand
    tenant, accounts, roles = principal.tenant, principal.accounts, principal.roles
    is_trader, is_limited = TRADER in roles, principal.tier is not None
    for place, command in enumerate(batch):
        kind, refusal = type(command), ""
        account: str | None = getattr(command, "account", None)
        if kind in _AUDITED:
            refusal = "only an operator may do that"
        elif kind is commands.SetQuote:
            refusal = "" if FEED in roles else "only a feed or an operator may give a quote"
        elif account is not None and not is_trader:
            refusal = "only a trader or an operator may do that"
        elif account is not None and accounts is not None and account not in accounts:
            refusal = f"the token is not for account {account[:64]}"
        if refusal:
            batch[place] = Forbidden(refusal)
        if is_limited:
            payer = principal.subject if refusal or account is None else account
            key = "cancels" if kind in _CANCELS and not refusal else "commands", tenant, payer
            demand[key] = demand.get(key, 0) + 1
    return demand


def notes(principal: Principal, given: Iterable[api.Command], batch: list[Command]) -> list[Note]:
    """For the batch's commands that only an operator may give. `given` is what it was made from."""
    places = [place for place, command in enumerate(batch) if type(command) in _AUDITED]
    requests: list[Any] = list(given) if places else []
    return [note(principal, requests[place].ListFields()[0][1]) for place in places]


def note(principal: Principal, request: Message) -> Note:
    action = request.DESCRIPTOR.name.removesuffix("Request")
    detail = text_format.MessageToString(request, as_one_line=True, print_unknown_fields=False)
    return Note(principal.tenant, principal.subject, action, detail[:_MAX_DETAIL])
