"""Merges the results of a command that went to several shards."""

from collections.abc import Sequence
from typing import Final

from quorumex.v1.commands_pb2 import Result

_REPORTED_BY_EVERY_SHARD: Final = ("account_changed", "limits_changed")


def merge_results(results: Sequence[Result]) -> Result:
    """Return one result for a command, given each shard's result for it.

    The command counts as rejected only if every shard rejected it. Otherwise the first success is
    returned, extended in place with the events of the other successes. An event that every shard
    reports alike is kept once.
    """
    if len(results) == 1:
        return results[0]
    first, *others = [result for result in results if not result.reason] or results[:1]
    for result in others:
        first.events_omitted |= result.events_omitted
        first.events.extend(
            event
            for event in result.events
            if event.WhichOneof("kind") not in _REPORTED_BY_EVERY_SHARD
        )
    return first
