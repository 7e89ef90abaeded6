"""The ledger and the leaderboard, on SQLite and on Postgres with Redis."""

import shutil
from collections import Counter
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from random import Random

import pytest
from msgspec.structs import replace

from quorumex.chaos.harness import servers
from quorumex.engine.order import MAX_QTY
from quorumex.engine.price import MAX_PRICE
from quorumex.posttrade import fill_pages, schema
from quorumex.posttrade.batch import Batch, Checkpoint
from quorumex.posttrade.blocks import Window
from quorumex.posttrade.errors import HaltError, OutageError
from quorumex.posttrade.extras import open_redis_leaderboard
from quorumex.posttrade.ledger import Ledger
from quorumex.posttrade.partition import LedgerPartition
from quorumex.posttrade.pnl import BUY, PERIOD_NS, SELL, Fill
from quorumex.posttrade.ranker import Ranker
from quorumex.posttrade.reader import Reader
from quorumex.posttrade.settings import Fee, PostTrade
from quorumex.posttrade.sql_leaderboard import SqlLeaderboard
from support.ledger_queries import paged
from support.ledgers import BACK_ENDS, BackEnd
from support.processes import wait_for

ACCOUNTS = ["ann", "Bob", "'); DROP TABLE fills; --", "%s ? \\N", "é☃", "{x}:y"]


@pytest.fixture(scope="module", params=BACK_ENDS)
def back_end(request):
    with BackEnd(request.param) as back_end:
        yield back_end


@pytest.fixture
def settings(back_end, tmp_path):
    return back_end.new_settings(tmp_path, fees=(Fee(Decimal(1)),))


@pytest.fixture
def reader(settings):
    with closing(Reader(settings, "c")) as reader:
        yield reader


def random_trades(count):
    random = Random(1)
    return [
        (
            *random.choices(ACCOUNTS, k=2),
            random.choice("XY"),
            random.randint(1, 10**9),
            random.randint(1, 9),
        )
        for _ in range(count)
    ]


def batch(trades, start=1, end=None, **rounds):
    """Build a batch of trades. Each one's sequence number and time is its place, from 1."""
    end = end or len(trades) + 1
    made = Batch(Checkpoint({0: (1, end)}), rounds=rounds)
    for n, (buyer, seller, symbol, price, qty) in enumerate(trades[start - 1 : end - 1], start):
        for side, account in ((BUY, buyer), (SELL, seller)):
            made.fills.append(Fill("t", account, n, 0, n, side, 1, symbol, account, n, price, qty))
        if buyer != seller:
            made.sales[symbol].append((0, n, price, qty))
    return made


def naive_board(trades, start=1):
    """Compute the expected leaderboard directly from the trades."""
    marks = {symbol: price for buyer, seller, symbol, price, _ in trades if buyer != seller}
    profits = Counter()
    for buyer, seller, symbol, price, qty in trades[start - 1 :]:
        gain, fee = qty * (marks[symbol] - price), qty * price // 10_000
        profits[buyer] += gain - fee
        profits[seller] += -gain - fee
    ordered = sorted(profits.items(), key=lambda pair: (-pair[1], pair[0].encode()))
    return [(rank, *pair) for rank, pair in enumerate(ordered, 1)]


@contextmanager
def writing(settings):
    """Yield the ledger and its ranker. It retries until the last writer's lock has been freed."""

    def attempt():
        with suppress(OutageError):
            return Ledger(settings, "c")

    with closing(wait_for(attempt)) as ledger:
        board = (
            open_redis_leaderboard(settings, "c")
            if settings.redis
            else SqlLeaderboard(ledger.partitions[0])
        )
        with closing(board):
            yield ledger, Ranker(ledger, board)


def assert_right(reader, trades, start=1):
    board = naive_board(trades, start)
    assert reader.top("t", 100).standings == board
    assert [reader.standing("t", account).standings[0] for _, account, _ in board] == board
    held = [each for account in ACCOUNTS for each in reader.holdings("t", account).positions]
    assert sum(position.realised + position.unrealised(mark) for _, position, mark in held) == 0
    assert sum(len(reader.page("t", name, "", Window(1000)).value) for name in ACCOUNTS) == 2 * len(
        trades
    )


def test_redelivery_and_restarts_change_nothing(settings, reader):
    trades = random_trades(300)
    for start, end in ((1, 100), (50, 200), (1, 20), (190, 301)):
        with writing(settings) as (ledger, ranker):
            ranker.update()
            doubled = batch(trades, start, end)
            doubled.fills += doubled.fills[:3]
            ledger.apply(doubled)
            ranker.update()
    assert_right(reader, trades)
    assert not reader.top("other", 100).standings
    assert not reader.holdings("other", "ann").positions


def test_the_ledger_resumes_from_the_database_that_missed_a_batch(settings, reader, monkeypatch):
    trades = random_trades(200)
    with writing(settings) as (ledger, _):
        ledger.apply(batch(trades, 1, 101))
        monkeypatch.setattr(ledger.partitions[-1], "put_document", None)
        with pytest.raises(TypeError):
            ledger.apply(batch(trades, 101))
    with writing(settings) as (ledger, ranker):
        assert ledger.checkpoint.complete == {0: (1, 101)}
        ledger.apply(batch(trades, 101))
        ranker.update()
    assert_right(reader, trades)


def test_an_emptied_database_that_overtakes_another_costs_it_nothing(settings, reader, monkeypatch):
    trades = random_trades(200)
    with writing(settings) as (ledger, _):
        for start in range(1, 101, 10):
            ledger.apply(batch(trades, start, start + 10))
        for table in ("fills", "positions", "marks", "documents"):
            ledger.partitions[0].db.run(f"DELETE FROM {table}")
    with writing(settings) as (ledger, _):
        assert ledger.checkpoint.complete == {}
        monkeypatch.setattr(ledger.partitions[-1], "put_document", None)
        with pytest.raises(TypeError):
            ledger.apply(batch(trades))
    with writing(settings) as (ledger, ranker):
        ledger.apply(batch(trades, ledger.checkpoint.complete.get(0, (1, 1))[1]))
        ranker.update()
    assert_right(reader, trades)


def test_a_reader_follows_a_file_that_is_rebuilt(tmp_path):
    settings = PostTrade(dir=str(tmp_path / "posttrade"))
    with closing(Reader(settings, "c")) as reader:
        for trades in (random_trades(30), random_trades(20)):
            with writing(settings) as (ledger, ranker):
                ledger.apply(batch(trades))
                ranker.update()
            assert reader.top("t", 1).complete == {0: (1, len(trades) + 1)}
            shutil.rmtree(settings.dir)


def test_a_round_counts_the_trades_from_its_start_even_those_that_came_first(settings, reader):
    trades = random_trades(200)
    with writing(settings) as (ledger, ranker):
        for each in (
            batch(trades, 1, 151),
            batch(trades, 151, 181, t=120),
            batch(trades, 100, t=120),
        ):
            ledger.apply(each)
            ranker.update()
        assert_right(reader, trades, 120)
        ledger.apply(batch([], t=500))
        ranker.update()
    assert reader.top("t", 100)[1:] == (500, [], 0)
    assert not reader.standing("t", "ann").standings


def test_the_largest_trades_are_ranked_to_the_billionth(settings, reader):
    trades = [("ann", "é☃", "X", 1, MAX_QTY), ("Bob", "é☃", "X", 1, MAX_QTY)] * 3
    trades += [("Bob", "é☃", "X", MAX_PRICE - 1, 1), ("ann", "é☃", "X", MAX_PRICE, 1)]
    with writing(settings) as (ledger, ranker):
        ledger.apply(batch(trades))
        ranker.update()
    assert_right(reader, trades)


def test_a_name_may_hold_what_separates_columns(settings, reader):
    with writing(settings) as (ledger, _):
        ledger.apply(batch([("a\tb\r\n", "\\.", "X", 1, 1)]))
    assert [len(reader.page("t", name, "", Window(9)).value) for name in ("a\tb\r\n", "\\.")] == [
        1,
        1,
    ]


def test_a_board_that_is_lost_is_written_again(back_end, settings, reader):
    trades = random_trades(50)
    with writing(settings) as (ledger, ranker):
        ledger.apply(batch(trades))
        ranker.update()
        if back_end.redis:
            back_end.redis.kill()
            with pytest.raises(OutageError, match="Redis"):
                ranker.update()
            back_end.redis.start()
        else:
            ledger.partitions[0].db.run("DELETE FROM ranks")
            ledger.partitions[0].db.run("DELETE FROM documents WHERE name = 'board'")
        with pytest.raises(OutageError, match="waiting for"):
            reader.top("t", 1)
        ranker.update()
    assert_right(reader, trades)


def test_a_migration_keeps_the_data_and_an_older_release_refuses_it(settings, reader, monkeypatch):
    with writing(settings) as (ledger, _):
        ledger.apply(batch(trades := random_trades(20)))
    monkeypatch.setattr(
        schema, "MIGRATIONS", (*schema.MIGRATIONS, "ALTER TABLE fills ADD x {text}")
    )
    with writing(settings) as (_, ranker):
        ranker.update()
    assert_right(reader, trades)
    monkeypatch.undo()
    with pytest.raises(HaltError, match="schema version 3"), writing(settings):
        pass


def test_a_database_has_one_writer_one_cluster_and_one_place(settings):
    with writing(settings) as (ledger, _):
        ledger.apply(batch([]))
        with pytest.raises(OutageError, match="another ledger process"):
            Ledger(settings, "c")
    with pytest.raises(HaltError, match="ledger of cluster c, not d"):
        LedgerPartition(settings, "d", 0)
    if settings.postgres:
        with pytest.raises(HaltError, match="is database 2 of 2 of its ledger, not 1 of 1"):
            LedgerPartition(replace(settings, postgres=settings.postgres[1:]), "c", 0)


def test_a_ledger_writes_nothing_to_a_database_that_was_restored_under_it(settings, reader):
    trades, tables = random_trades(200), ("fills", "positions", "marks", "documents")
    with writing(settings) as (ledger, ranker):
        ledger.apply(batch(trades, 1, 51))
        db = ledger.partitions[-1].db
        for table in tables:
            db.run(f"CREATE TABLE old_{table} AS SELECT * FROM {table}")
        ledger.apply(batch(trades, 51, 101))
        for table in tables:
            db.run(f"DELETE FROM {table}")
            db.run(f"INSERT INTO {table} SELECT * FROM old_{table}")
        with pytest.raises(OutageError, match="has been restored"):
            ranker.update()
        with pytest.raises(OutageError, match="has been restored"):
            ledger.apply(batch(trades, 101))
    with writing(settings) as (ledger, ranker):
        assert ledger.checkpoint.complete == {0: (1, 51)}
        ledger.apply(batch(trades, 51))
        ranker.update()
    assert_right(reader, trades)


def test_a_ledger_writes_nothing_to_a_file_that_was_replaced(tmp_path):
    settings = PostTrade(dir=str(tmp_path / "posttrade"))
    with writing(settings) as (ledger, _):
        shutil.rmtree(settings.dir)
        with pytest.raises(OutageError, match="has been restored"):
            ledger.apply(batch(random_trades(1)))


@pytest.mark.outside
@pytest.mark.skipif(bool(servers.missing("pgbouncer")), reason="it needs PgBouncer and the servers")
@pytest.mark.parametrize(("sessions", "has_redis"), [(1, False), (3, True)])
def test_of_two_ledgers_behind_pgbouncer_only_the_current_one_writes(tmp_path, sessions, has_redis):
    trades = random_trades(300)
    with BackEnd("servers") as own, servers.PgBouncer(own.postgres, sessions) as pooler:
        direct = own.new_settings(tmp_path, fees=(Fee(Decimal(1)),))
        urls = tuple(url.replace(own.postgres.url, pooler.url) for url in direct.postgres)
        settings = replace(direct, postgres=urls, redis=direct.redis if has_redis else "")
        for start in (1, 101, 201):  # At first, the databases have no checkpoint.
            with writing(settings) as (first, ranker), writing(settings) as (second, other_ranker):
                for each in range(start, start + 100, 10):
                    first.apply(batch(trades, each, each + 10))
                    ranker.update()
                with pytest.raises(OutageError, match="another ledger process has written"):
                    other_ranker.update()
                with pytest.raises(OutageError, match="another ledger process has written"):
                    second.apply(batch(trades, start))
        with closing(Reader(settings, "c")) as reader:
            assert_right(reader, trades)


def test_a_symbols_fills_are_found_in_few_pages_though_time_goes_back(
    settings, reader, monkeypatch
):
    monkeypatch.setattr(fill_pages, "SCANNED_PER_PAGE", 4)
    periods = [*range(1, 300), 7, 7, 150]
    rare = {100, 250, 300, 301}  # By place. The last two are in a period that has no other.
    made = batch([("ann", "Bob", "XY"[n in rare], 1, 1) for n in range(1, len(periods) + 1)])
    for fill in made.fills:
        fill.time_ns += periods[fill.sequence - 1] * PERIOD_NS
    with writing(settings) as (ledger, _):
        ledger.apply(made)
    windows = []
    found = paged(lambda window: windows.append(window) or reader.page("t", "ann", "Y", window))
    assert [fill.sequence for _, fill in found] == [300, 301, 100, 250]
    assert len(windows) <= 4
