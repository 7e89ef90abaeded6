"""Merging the results of a command that went to several shards."""

from quorumex.api.results import merge_results
from quorumex.v1.commands_pb2 import Result


def test_a_command_is_rejected_only_if_every_shard_rejects_it():
    assert merge_results([Result(reason="duplicate"), Result(order_id=1)]) == Result(order_id=1)
    assert merge_results([Result(reason="first"), Result(reason="second")]).reason == "first"


def test_an_event_that_every_shard_reports_is_kept_once():
    shared = [{"account_changed": {}}, {"limits_changed": {}}]
    own = [{"cancelled": {"symbol": symbol}} for symbol in "XY"]
    merged = merge_results([Result(events=[*shared, event]) for event in own])
    assert merged == Result(events=[*shared, *own])
