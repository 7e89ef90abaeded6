"""A new cluster from shards' histories that end at different times."""

from collections import deque
from random import Random

import pytest

from quorumex.client import MarketState, SetMarketState
from quorumex.cluster.offline.history import StoredHistory
from quorumex.journal.errors import StorageError
from quorumex.ops.admin import shard_recovery
from quorumex.ops.admin.recovered_shard import packs_in
from quorumex.ops.admin.repair import Repair
from quorumex.ops.admin.replay import ExtendedHistory, Replay, all_chunks, no_progress
from quorumex.ops.admin.restore import restore_cluster
from quorumex.ops.admin.shard_summary import listing_problems, summarize_history, summarize_venue
from quorumex.ops.config.file import ConfigError
from quorumex.posttrade import merge
from quorumex.venue.schema import commands, internal_commands, reads
from quorumex.venue.schema.events import Trade, decode_events
from support.clusters import client_of, running_cluster, symbols_on
from support.histories import Shards, config_at, order
from support.processes import run

X, OTHER = (next(symbols_on(0, 2, prefix)) for prefix in "XY")


def open_orders(replay, symbol=""):
    question = commands.encode(reads.ListOpenOrders("", "ann", symbol, 0, 1000))
    return reads.decode_view(replay.venue.query(question, lambda: None)).orders


def repaired(histories):
    """Repair the histories, and return them, and each shard's replay and events."""
    summaries = {shard: summarize_history(shard, each) for shard, each in histories.items()}
    histories = Repair(histories, summaries, lambda _: []).apply(lambda *_: None)
    events = {shard: deque() for shard in histories}
    replays = {s: Replay(s, each, on_chunk=events[s].append) for s, each in histories.items()}
    return histories, replays, events


@pytest.fixture
def moved():
    """X moves to shard 1, where one order is cancelled and one placed. Shard 0 has missed it."""
    shards = Shards(2)
    shards.run(0, commands.AddInstrument(X), commands.AddInstrument(OTHER))
    shards.on(X, order(X, "cancelled"))
    stale = shards.ends()[0]
    shards.on(X, order(X, "kept"))
    shards.move(X, 1)
    shards.on(X, commands.Cancel("ann", X, "cancelled"), order(X, "later"))
    return shards, [stale, shards.ends()[1]]


@pytest.mark.parametrize("seed", range(60))
def test_any_cut_is_repaired_to_the_newest_copy_of_each_symbol(seed):
    random, shards = Random(seed), Shards(2)
    # By symbol, oldest first: a shard, how much of its log holds a copy, and the orders in that.
    copies = {X: [], OTHER: []}
    held = {symbol: [] for symbol in copies}

    def note(symbol, shard, end):
        copies[symbol].append((shard, end, list(held[symbol])))

    for symbol in copies:
        shards.run(0, commands.AddInstrument(symbol))
        note(symbol, 0, shards.ends()[0])
    for step in range(20):
        symbol, kind = random.choice(list(copies)), random.random()
        at = shards.map.shard_of(symbol)
        if kind < 0.1 and len(shards.logs) < 4:
            shards.add_shard()
        elif kind < 0.5:
            target = random.choice([n for n in range(len(shards.logs)) if n != at])
            for shard, end in shards.move(symbol, target):
                note(symbol, shard, end)
        else:
            if kind < 0.7 and held[symbol]:
                shards.run(at, commands.Cancel("ann", symbol, held[symbol].pop(0)))
            else:
                held[symbol].append(str(step))
                shards.run(at, order(symbol, str(step)))
            note(symbol, at, shards.ends()[at])
    ends = [random.choice([0, end, *random.choices(range(end), k=4)]) for end in shards.ends()]

    histories, replays, events = repaired({s: shards.history(s, e) for s, e in enumerate(ends)})
    summaries = {shard: summarize_venue(replay.venue) for shard, replay in replays.items()}
    assert all(summary.map == summaries[0].map for summary in summaries.values())
    for symbol, known in copies.items():
        listing = [shard for shard, summary in summaries.items() if symbol in summary.listed]
        if newest := [orders for shard, end, orders in known if end <= ends[shard]]:
            assert listing == [summaries[0].map.shard_of(symbol)]
            assert [o.client_id for o in open_orders(replays[listing[0]], symbol)] == newest[-1]
    assert not listing_problems(summaries)

    cut = merge.Cut()
    while [run for shard, chunks in events.items() for run in merge.take(cut, shard, 1, chunks)]:
        pass
    assert not any(events.values()), "the ledger would wait for ever"
    assert repaired(histories)[0] == histories, "there is nothing more to repair"


class Running:
    """Stands for the other shards, which have all of these histories."""

    def __init__(self, histories):
        self.ids, self._histories = list(histories), histories

    def histories(self, **_):
        return self._histories

    def send(self, entries, _map_version):
        for shard, batches in entries.items():
            replay = Replay(shard, self._histories[shard])
            for batch in batches:
                replay.execute(batch)
            if batches:
                self._histories[shard] = ExtendedHistory(self._histories[shard], replay.added)


@pytest.mark.parametrize("seed", range(12))
def test_one_shard_is_made_to_agree_with_the_others_wherever_it_ends(seed, tmp_path, monkeypatch):
    random, shards = Random(seed), Shards(3)
    moments, run_one = [], shards.run  # The ends of all the logs after each entry.
    shards.run = lambda *batch: (run_one(*batch), moments.append(shards.ends()))
    symbols = [next(symbols_on(shard, 3, "X")) for shard in range(3)]
    for symbol in symbols:
        shards.on(symbol, commands.AddInstrument(symbol), order(symbol, "a"))
    for symbol in random.choices(symbols, k=4):
        shards.move(symbol, (shards.map.shard_of(symbol) + random.choice((1, 2))) % 3)
    lost, now = random.randrange(3), random.randrange(3, len(moments))
    then = moments[max(2, now - random.choice((0, 1, 2, 4, 8, 99)))]
    others = Running({n: shards.history(n, end) for n, end in enumerate(moments[now]) if n != lost})
    monkeypatch.setattr(shard_recovery, "LiveShards", lambda *_: others)
    file, out = config_at(tmp_path, 3, "old"), tmp_path / "out"
    try:
        shard_recovery.recover_shard(
            file, lost, shards.history(lost, then[lost]), 0, out, no_progress
        )
    except StorageError as error:
        move = summarize_history(0, shards.history(0, moments[now][0])).map.move
        assert f"{move.symbol} is moving" in str(error)  # noqa: PT017
        assert lost not in (move.source, move.target)
        return

    histories = others.histories() | {lost: StoredHistory(packs_in(out))}
    summaries = {shard: summarize_history(shard, each) for shard, each in histories.items()}
    assert not listing_problems(summaries)
    for shard, history in histories.items():
        held = open_orders(Replay(shard, history))
        assert sorted(each.symbol for each in held) == sorted(summaries[shard].listed)
    events = {shard: deque(all_chunks(shard, each, 1)) for shard, each in histories.items()}
    cut = merge.Cut()
    while [run for shard, chunks in events.items() for run in merge.take(cut, shard, 1, chunks)]:
        pass
    assert not any(events.values()), "the ledger would wait for ever"


def test_a_stale_listing_goes_without_a_trade_and_its_shard_repeats_no_order_id():
    shards = Shards(2)
    shards.run(0, commands.AddInstrument(X), commands.AddInstrument(OTHER))
    shards.on(X, commands.SetMarketState(X, commands.MARKET_AUCTION), order(X, "a"))
    shards.on(X, commands.NewOrder("bob", X, "b", 2, 1, 10**9))
    stale = shards.ends()[0]
    shards.on(X, commands.Cancel("bob", X, "b"), order(X, "c"))
    shards.move(X, 1)
    _, replays, events = repaired({0: shards.history(0, stale), 1: shards.history(1, None)})
    assert Trade not in {type(e) for chunk in events[0] for e in decode_events(chunk.payload)}
    [result] = replays[0].execute([order(OTHER, "d")])
    assert result.order_id > max(each.order_id for each in open_orders(replays[1]))


def test_a_shard_is_given_the_kill_switch_and_the_credit_limit_that_it_missed(moved):
    shards, _ = moved
    shards.on(OTHER, order(OTHER, "open"))
    stale = shards.ends()[0]
    shards.run(1, commands.SetAccount("ann", enabled=False, credit_limit="10"))
    limit = summarize_venue(shards.logs[1].venue).credits["", "ann"]
    split = internal_commands.Credit("", "ann", limit.stamp, limit.round, "10", ["4", "6"])
    shards.run(1, internal_commands.SplitCredit(split), internal_commands.EndSync(None, split, 2))
    _, replays, _ = repaired({0: shards.history(0, stale), 1: shards.history(1, None)})
    assert not open_orders(replays[0])
    assert summarize_venue(replays[0].venue).credits["", "ann"] == split


def test_a_shard_is_given_the_split_of_its_own_limit_that_it_missed():
    shards = Shards(2)
    shards.run(0, commands.SetAccount("ann", credit_limit="10"))
    stale = shards.ends()[0]
    limit = summarize_venue(shards.logs[0].venue).credits["", "ann"]
    split = internal_commands.Credit("", "ann", limit.stamp, limit.round, "10", ["1", "9"])
    shards.run(0, internal_commands.SplitCredit(split))
    shards.run(1, internal_commands.TakeShare(split, may_grow=True))
    _, replays, _ = repaired({0: shards.history(0, stale), 1: shards.history(1, None)})
    assert summarize_venue(replays[0].venue).credits["", "ann"] == split


def test_a_lost_shard_is_given_the_rules_the_quotas_and_the_symbol_that_had_moved_to_it():
    shards = Shards(2)
    for shard, log in enumerate(shards.logs):
        log.use_rules(2)
        shards.run(shard, commands.Conditional(commands.SetQuotas(default_credit_limit="5")))
    shards.run(0, commands.AddInstrument(X))
    shards.on(X, order(X, "kept"))
    shards.move(X, 1)
    _, replays, _ = repaired({0: shards.history(0, None), 1: shards.history(1, 0)})
    assert [each.client_id for each in open_orders(replays[1])] == ["kept"]
    assert summarize_venue(replays[1].venue).quotas.default_credit_limit == "5"


def test_an_operator_is_told_of_a_shard_that_has_missed_new_caps():
    shards = Shards(2)
    shards.run(0, commands.SetLimits(max_pegs=5))
    histories = {shard: shards.history(shard, None) for shard in (0, 1)}
    summaries = {shard: summarize_history(shard, each) for shard, each in histories.items()}
    (repair := Repair(histories, summaries, lambda _: [])).apply(no_progress)
    assert repair.notes == ["the shards' caps or quotas differ: set them again"]


def test_each_host_arrives_at_the_same_bytes_and_needs_every_shard(moved, tmp_path):
    shards, ends = moved
    histories = {shard: shards.history(shard, end) for shard, end in enumerate(ends)}
    file, stored = config_at(tmp_path, 2, "new"), []
    for node in (1, 2):
        restore_cluster(
            dict(sorted(histories.items(), reverse=node == 1)), "old", None, file, [node]
        )
        packs = (tmp_path / f"node-{node}").glob("*/*-*")
        stored.append({path.name: path.read_bytes() for path in packs})
    assert stored[0] == stored[1] != {}
    for given, node, missing in ((0, 3, 1), (1, 4, 0)):
        with pytest.raises(ConfigError, match=f"no data for shard {missing}"):
            restore_cluster({given: histories[given]}, "old", None, file, [node])
    with pytest.raises(StorageError, match="another name"):
        restore_cluster(histories, "new", None, file, [5])


@pytest.mark.slow
def test_a_shard_with_no_survivor_starts_empty_only_on_request(moved, tmp_path):
    shards, _ = moved
    shards.write(tmp_path / "old", shards.ends())
    recover = "recover", tmp_path / "old/node-1", "--dir", tmp_path / "new", "--accept-data-loss"
    assert "--lost-shard 1" in run(*recover, status=2).stderr
    assert "is a node of that shard" in run(*recover, "--lost-shard", 0, status=2).stderr
    said = run(*recover, "--lost-shard", 1).stdout
    assert "shard 1 starts empty" in said
    assert f"{X} is on shard 1, closed, as it left shard 0" in said
    run("verify", "--dir", tmp_path / "new")


@pytest.mark.slow
def test_a_symbol_that_is_listed_twice_is_found_stays_put_and_is_repaired(moved, tmp_path):
    shards, ends = moved
    old, new = tmp_path / "old", tmp_path / "new"
    shards.write(old, ends)
    assert f"{X} is listed on shards 0 and 1" in run("verify", "--dir", old, status=1).stderr
    with running_cluster(old, shards=2) as cluster, client_of(cluster) as client:
        assert not client.execute(SetMarketState(X, MarketState.CLOSED)).rejected
        assert (
            "listed on shards 0 and 1" in run("move", X, "--to", 0, "--dir", old, status=1).stderr
        )
        survivors = [old / f"node-{cluster.leader(shard)}" for shard in (0, 1)]

    said = run("recover", *survivors, "--dir", new, "--accept-data-loss").stdout
    assert f"{X}: the older listing on shard 0 was removed" in said
    with running_cluster(new, shards=2, ledger=True) as cluster:
        run("move", X, "--to", 0, "--dir", new)
        run("reconcile", "--dir", new)
        leader = cluster.file.node_files(cluster.leader(0))
    run("verify", "--dir", new)
    held = open_orders(Replay(0, leader.history(with_events=False)))
    assert [each.client_id for each in held] == ["kept", "later"]
