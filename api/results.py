"""Merges the results of a command that went to several shards."""

from collections.abc import Sequence
from typing import Final

from quorumex.v1.commands_pb2 import Result

_REPORTED_BY_EVERY_SHARD: Final = ("account_changed", "limits_changed")
# A shard that rejects a command for one of these has done it already, or has no order that it
# could concern.
_HARMLESS_REASONS: Final = ("duplicate", "unknown_symbol", "too_many_accounts")
_PARTLY_DONE: Final = "; other shards have carried it out"


def has_changed_nothing(result: Result) -> bool:
    """Whether a merged result is a rejection, and no shard has carried the command out."""
    return bool(result.reason) and not result.message.endswith(_PARTLY_DONE)


def merge_results(results: Sequence[Result]) -> Result:
    """Return one result for a command, given each shard's result for it.

    That is the first rejection that leaves something undone, or else the first success. It is
    extended in place with the events of the other successes. An event that every shard reports
    alike is kept once.
    """
    if len(results) == 1:
        return results[0]
    done = [result for result in results if not result.reason]
    refusals = [each for each in results if each.reason and each.reason not in _HARMLESS_REASONS]
    if refusals and done:
        refusals[0].message += _PARTLY_DONE
    first, *others = refusals[:1] + done or results[:1]
    for result in others:
        first.events_omitted |= result.events_omitted
        first.events.extend(
            event
            for event in result.events
            if event.WhichOneof("kind") not in _REPORTED_BY_EVERY_SHARD
        )
    return first
