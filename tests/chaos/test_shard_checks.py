"""The checks of a drill look at every shard, and each of them can fail."""

import time
from contextlib import closing
from copy import deepcopy
from pathlib import Path
from random import Random

import pytest

from quorumex.chaos.check.history import History, Write
from quorumex.chaos.check.replay import Replay
from quorumex.chaos.drills import observer, record
from quorumex.chaos.drills.report import formats
from quorumex.chaos.drills.report.html import page
from quorumex.chaos.drills.report.verdict import judge
from quorumex.chaos.drills.script import Limits, Script, Step
from quorumex.chaos.drills.sharded_history import ShardedHistory, check
from quorumex.chaos.drills.targets.base import Injection
from quorumex.chaos.drills.targets.throwaway import throwaway
from quorumex.client.access import Access
from quorumex.client.gateways import Gateways
from quorumex.ops.admin.members import get_status
from quorumex.v1.admin_pb2 import GetStatusResponse
from support.processes import TIMEOUT_S, wait_for

GOLDEN = Path(__file__).parents[1] / "system" / "golden-drill"


@pytest.fixture(scope="module")
def true_history():
    """A valid history of two shards.

    D stays on shard 0. A starts on shard 1, goes to shard 0, and comes back.
    """
    random, venue, shard_of = Random(1), Replay(History([])), {"A": 1, "D": 0}
    sharded = ShardedHistory(logs=[[], []], listed=[["D"], ["A"]])

    def write(commands):
        sharded.writes.append(Write("", -1, 0, commands, outcome="acknowledged"))
        for event in (event for event in venue.apply(commands)[1] if "trade" in event):
            sharded.logs[shard_of[event["trade"]["symbol"]]].append(event)

    def order(name):
        names = {"account": name, "client_order_id": name, "symbol": random.choice("AD")}
        side, qty = random.choice(("SIDE_BUY", "SIDE_SELL")), random.randint(1, 9)
        return {"submit_order": names | {"side": side, "qty": qty, "price": "10"}}

    write([{"add_instrument": {"symbol": symbol}} for symbol in shard_of])
    for turn, target in enumerate((0, 1, None)):
        write([order(f"{turn}-{number}") for number in range(40)])
        if target is not None:
            sharded.moves.append(("A", target))
            shard_of["A"] = target
            for log in sharded.logs:
                log.append({"sequence": 1, "symbol_moved": {"symbol": "A", "to_shard": target}})
    return sharded


def lose_the_last_trade(sharded):
    sharded.logs[1].pop()


def repeat_the_last_trade(sharded):
    sharded.logs[1].append(sharded.logs[1][-1])


def swap_two_trades(sharded):
    sharded.logs[1][:2] = sharded.logs[1][1::-1]


def fill_another_order(sharded):
    sharded.logs[1][0]["trade"]["buy"]["client_order_id"] = "another"


def trade_on_the_shard_that_it_has_left(sharded):
    sharded.logs[0].append(sharded.logs[1][-1])


def list_it_twice(sharded):
    sharded.listed[0].append("A")


def list_it_nowhere(sharded):
    sharded.listed[1].clear()


def ignore_a_move(sharded):
    sharded.moves.append(("D", 1))


SPOILERS = {
    lose_the_last_trade: "of A is nothing; one venue gives {",
    repeat_the_last_trade: "one venue gives nothing",
    swap_two_trades: "trade 1 of A is",
    fill_another_order: "'client_order_id': 'another'",
    trade_on_the_shard_that_it_has_left: "shard 0 did not have A",
    list_it_twice: "A belongs on shard 1, and the shards that list it are [0, 1]",
    list_it_nowhere: "the shards that list it are []",
    ignore_a_move: "D belongs on shard 1",
}


@pytest.mark.parametrize("spoil", SPOILERS)
def test_a_spoiled_sharded_history_fails(true_history, spoil):
    sharded = deepcopy(true_history)
    spoil(sharded)
    [finding] = check(sharded)
    assert SPOILERS[spoil] in finding.message


def test_the_check_is_in_every_form_of_the_report(true_history):
    def judged(sharded):
        observed.sharded = sharded
        report = judge(observed, Limits())
        return report, {check.name: check.result for check in report.checks}.get("shards")

    observed, spoiled = record.load(GOLDEN), deepcopy(true_history)
    assert judged(None)[1] is None
    assert judged(ShardedHistory())[1] == "not_checked"
    assert judged(true_history)[1] == "passed"
    list_it_twice(spoiled)
    report, _ = judged(spoiled)
    assert (report.verdict, report.shows_harm) == ("failed", True)
    forms = "\n".join(formats.summary(report)), formats.junit(report), page(report, History([]))
    assert all(SPOILERS[list_it_twice] in form for form in forms)


def test_the_replicas_of_every_shard_are_compared(monkeypatch):
    def shard(first, hashes):
        alike = {"role": "follower", "member": "voter", "applied_index": 7}
        return {"nodes": [alike | {"id": n, "state_hash": h} for n, h in enumerate(hashes, first)]}

    status = GetStatusResponse(shards=[shard(1, "aaa"), shard(4, "bbc")])
    monkeypatch.setattr(observer, "get_status", lambda _: status)
    with observer.ClusterObserver(Access(["127.0.0.1:1"]), time.monotonic) as cluster_observer:
        wait_for(cluster_observer.shards)
        assert cluster_observer.disagreements == {1: "nodes 4 and 6 differ at index 7"}
        assert cluster_observer.has_compared_all(0)
        status.shards[1].nodes[0].applied_index = 6
        since_s = time.monotonic()
        wait_for(lambda: cluster_observer.shards(since_s))
        assert not cluster_observer.has_compared_all(since_s)


@pytest.mark.slow
def test_the_files_of_every_shard_are_verified(tmp_path):
    with throwaway(Script((Step("kill"),), shards=2), None, tmp_path) as cluster:
        with closing(Gateways(cluster.access, TIMEOUT_S)) as gateways:
            node = get_status(gateways).shards[1].nodes[0]
        assert cluster.verify_files() == []
        cluster.inject(Injection("corrupt_file", (node,), shard=1), print)
        assert cluster.verify_files()[0].startswith("shard 1: ")
