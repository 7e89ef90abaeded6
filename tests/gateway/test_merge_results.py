"""Merging the results of a command that went to several shards."""

import pytest

from quorumex.api.results import merge_results
from quorumex.v1.commands_pb2 import Result


@pytest.mark.parametrize("other", ["", "duplicate"])
@pytest.mark.parametrize("step", [1, -1])
def test_one_shards_refusal_is_not_hidden(other, step):
    merged = merge_results([Result(reason=other), Result(reason="too_old")][::step])
    assert merged.reason == "too_old"
    assert ("other shards have carried it out" in merged.message) == (not other)


def test_a_duplicate_on_some_shards_is_no_refusal():
    assert merge_results([Result(reason="duplicate"), Result(order_id=1)]) == Result(order_id=1)
    assert merge_results([Result(reason="duplicate")] * 2) == Result(reason="duplicate")
    assert merge_results([Result(reason="first"), Result(reason="second")]).reason == "first"


def test_an_event_that_every_shard_reports_is_kept_once():
    shared = [{"account_changed": {}}, {"limits_changed": {}}]
    own = [{"cancelled": {"symbol": symbol}} for symbol in "XY"]
    merged = merge_results([Result(events=[*shared, event]) for event in own])
    assert merged == Result(events=[*shared, *own])
