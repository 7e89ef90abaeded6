"""Copies one shard's caps and quotas to another."""

from msgspec.structs import astuple

from quorumex.venue.schema.commands import Conditional, SetLimits, SetQuotas
from quorumex.venue.schema.events import Limits, Quotas


def command_setting(limits: Limits, quotas: Quotas | None) -> SetLimits | Conditional:
    """Return the command that gives a new shard these. Only quotas need version 2 of the rules."""
    if quotas is None or quotas == Quotas():
        return SetLimits(*astuple(limits))
    return Conditional(SetQuotas(*astuple(limits), *astuple(quotas)))
