"""The history and the portfolio as a trader reads them: by the SDK, the command line and gRPC."""

import asyncio
import csv
import os
import re
import shlex
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import grpc
import pytest

from quorumex.client import (
    AddInstrument,
    AsyncClient,
    Cancel,
    Liquidity,
    MarketState,
    NewOrder,
    OrderStatus,
    RefusedError,
    SetMarketState,
    Side,
    TimeInForce,
)
from quorumex.client.gateways import Gateway
from quorumex.ops.config.file import Tunables
from quorumex.posttrade.fill_pages import SCANNED_PER_PAGE
from quorumex.posttrade.settings import Fee, PostTrade
from quorumex.v1 import posttrade_pb2 as api
from support.clusters import client_of, running_cluster, symbols_on, token_for
from support.processes import QUORUMEX, run
from support.runbook import DOCS, shell

pytestmark = pytest.mark.slow

FORMULA = '=1+1,"x"'


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Ann has bought 10 ACME at 100 as the taker, and sold 4 at 102 as the maker. It is closed."""
    root = tmp_path_factory.mktemp("history")
    fees = (Fee(maker_bps=Decimal(-10), taker_bps=Decimal(20)),)
    tunables = Tunables(posttrade=PostTrade(dir=str(root / "posttrade"), fees=fees))
    with running_cluster(root, tunables, shards=2, ledger=True) as cluster:
        with client_of(cluster) as client:
            for command in (
                AddInstrument("ACME"),
                NewOrder("bob", "ACME", Side.SELL, 10, Decimal(100)),
                NewOrder("ann", "ACME", Side.BUY, 10, Decimal(101), id=FORMULA),
                NewOrder("ann", "ACME", Side.SELL, 6, Decimal(102), id="rests"),
                NewOrder("bob", "ACME", Side.BUY, 4, Decimal(102)),
                Cancel("ann", "ACME", "rests"),
                SetMarketState("ACME", MarketState.CLOSED),
            ):
                assert not client.execute(command).rejected
        yield cluster


@pytest.fixture(scope="module")
def ann(cluster):
    with client_of(cluster, token_for(cluster, "ann", accounts=["ann"])) as client:
        yield client


def test_a_trader_reads_the_market_and_her_own_history(ann):
    day = ann.ticker("ACME")
    assert (day.open, day.high, day.low, day.last, day.official_close) == (100, 102, 100, 102, 102)
    assert (day.volume, day.turnover, day.trade_count, day.previous_close) == (14, 1408, 2, None)
    assert sum(candle.volume for candle in ann.candles("ACME", "1s")) == 14
    sale, purchase = ann.executions("ann", symbol="ACME")
    assert (sale.liquidity, sale.fee) == (Liquidity.MAKER, Decimal("-0.408"))
    assert (purchase.liquidity, purchase.fee) == (Liquidity.TAKER, 2)
    assert list(ann.executions("ann", end=sale.time)) == [purchase]
    assert list(ann.executions("ann", start=sale.time)) == [sale]
    assert not list(ann.executions("ann", symbol="BOLT"))
    assert [(t.trade_id, t.qty, t.aggressor) for t in ann.public_trades("ACME")] == [
        (sale.trade_id, 4, Side.BUY),
        (purchase.trade_id, 10, Side.BUY),
    ]
    assert [
        (o.id, o.status, o.qty, o.filled_qty, o.price, o.average_price)
        for o in ann.finished_orders("ann")
    ] == [
        ("rests", OrderStatus.CANCELLED, 6, 4, 102, 102),
        (FORMULA, OrderStatus.FILLED, 10, 10, 101, 100),
    ]


def test_the_async_client_gives_the_same(cluster, ann):
    today = ann.ticker("ACME").last_time.date()

    async def compare():
        async with AsyncClient(cluster.address, token=cluster.access.token) as other:
            for method, name in (
                *(("candles", "ACME"), ("public_trades", "ACME")),
                *(("finished_orders", "ann"), ("executions", "ann")),
            ):
                found = [each async for each in getattr(other, method)(name)]
                assert found == list(getattr(ann, method)(name)) != []
            assert await other.ticker("ACME") == ann.ticker("ACME")
            assert await other.statement("ann", today) == ann.statement("ann", today)
            assert (await other.portfolio("ann")).positions == ann.positions("ann")

    asyncio.run(compare())


def test_another_tenant_sees_the_market_but_not_the_account(cluster, ann):
    today = ann.ticker("ACME").last_time.date()
    with client_of(cluster, token_for(cluster, "ann", tenant="other")) as other:
        assert other.ticker("ACME") == ann.ticker("ACME")
        assert list(other.finished_orders("ann")) == other.portfolio("ann").positions == []
        assert len(other.statement("ann", today).splitlines()) == 1


def test_a_statement_is_csv_in_which_an_id_stays_text(cluster, ann):
    today = ann.ticker("ACME").last_time.date()

    def rows(text):
        columns = "record", "side", "qty", "price", "fee", "id", "realised", "unrealised"
        return [tuple(map(row.get, columns)) for row in csv.DictReader(text.splitlines())]

    assert rows(run("statement", "ann", "--date", today, "--dir", cluster.root).stdout) == [
        ("execution", "buy", "10", "100", "2", f"'{FORMULA}", "", ""),
        ("execution", "sell", "4", "102", "-0.408", "rests", "", ""),
        ("closing", "", "6", "100", "1.592", "", "8", "12"),
    ]
    assert rows(ann.statement("ann", today + timedelta(2), time_zone="Asia/Kathmandu")) == [
        ("opening", "", "6", "100", "", "", "", ""),
        ("closing", "", "6", "100", "0", "", "0", "12"),
    ]


def test_a_portfolio_and_the_events_after_its_cursor_count_each_fill_once(cluster):
    symbols, size = [next(symbols_on(shard, 2, "P")) for shard in (0, 1)], 10**6
    with client_of(cluster, tenant="bots") as client:
        for symbol in symbols:
            client.execute(AddInstrument(symbol))
            client.execute(NewOrder("bot", symbol, Side.BUY, size, Decimal(1)))
        stop = threading.Event()

        def sell(symbol):
            client.execute(NewOrder("other", symbol, Side.SELL, 1, Decimal(1), tif=TimeInForce.IOC))

        def keep_selling():
            while not stop.is_set():
                for symbol in symbols:
                    sell(symbol)

        for symbol in symbols:
            sell(symbol)
        (seller := threading.Thread(target=keep_selling)).start()
        try:
            found = [client.portfolio("bot") for _ in range(3)]
        finally:
            stop.set()
            seller.join()
        sell(symbols[0])
        final = {each.symbol: each.qty for each in client.positions("bot")}
        for portfolio in found:
            held = {each.symbol: each.qty for each in portfolio.positions}
            assert held == {each.symbol: size - each.open_qty for each in portfolio.orders}
            with closing(client.follow("bot", cursor=portfolio.cursor)) as updates:
                for fill in (event for update in updates for event in update.events):
                    held[fill.symbol] += fill.qty
                    assert held[fill.symbol] == size - fill.open_qty
                    if held == final:
                        break


PAGED = ("ListExecutions", "ListFinishedOrders", "ListCandles", "ListPublicTrades")
OF_ACCOUNTS = ("ListExecutions", "ListFinishedOrders", "GetStatement", "GetPortfolio")
BAD_FIELDS = [
    ((*PAGED, "GetStatement"), "page_size", [1001]),
    ((*PAGED, "GetStatement"), "page_token", ["x", "9" * 19 + ".0.0.0", "1:00:1.0.0.0", "1" * 999]),
    (PAGED, "start_time", [{"seconds": 1 << 60}, {"nanos": -1}, {"seconds": 1 << 36}]),
    (PAGED, "end_time", [{"seconds": -(1 << 60)}]),
    (OF_ACCOUNTS, "account", ["", "a\0"]),
    (("ListCandles", "ListPublicTrades", "GetTicker"), "symbol", ["", "\0", "x" * 129]),
    (("ListExecutions",), "symbol", ["\0", "x" * 129]),
    (("ListCandles",), "interval", ["2m", "60"]),
    (("GetStatement",), "date", ["", "2030-02-30", "20300131", "9999-12-31"]),
    (("GetStatement",), "time_zone", ["Mars/Olympus", "../UTC", "\0", "America"]),
]


def test_a_bad_field_is_refused_by_name(cluster):
    good = {"account": "ann", "symbol": "ACME", "date": "2030-01-31"}
    good["end_time"] = {"seconds": 1 << 32}
    gateway = Gateway(cluster.address, cluster.access)
    with gateway.channel:
        for methods, field, values in BAD_FIELDS:
            for method in methods:
                kind, call = getattr(api, f"{method}Request"), getattr(gateway.ledger, method)
                given = {k: v for k, v in good.items() if k in kind.DESCRIPTOR.fields_by_name}
                for value in values:
                    with pytest.raises(grpc.RpcError) as caught:
                        call(kind(**given | {field: value}), timeout=30)
                    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT, (method, value)
                    assert field in caught.value.details()


def test_the_sdk_and_the_command_line_name_a_mistake(cluster, ann):
    with pytest.raises(RefusedError, match="listed"):
        ann.ticker("NOPE")
    with pytest.raises(ValueError, match="start needs a time zone"):
        ann.candles("ACME", start=datetime.now(UTC).replace(tzinfo=None))
    with pytest.raises(TypeError, match="day must be a date"):
        ann.statement("ann", "2030-01-31")
    assert "--from" in run("tape", "ACME", "--from", "noon", "--dir", cluster.root, status=2).stderr


def test_the_examples_in_the_docs(cluster, tmp_path):
    page = (DOCS / "history.md").read_text().replace("cluster-data", str(cluster.root))
    page = page.replace("Client()", f"Client({cluster.address!r})")
    env = os.environ | {"QUORUMEX_TOKEN": token_for(cluster, "ann", accounts=["ann"])}
    [commands] = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    script = f'quorumex() {{ {shlex.join(QUORUMEX)} "$@"; }}\n{commands}'
    assert "OFFICIAL CLOSE" in shell("bash", "-ec", script, cwd=tmp_path, env=env)
    assert len((tmp_path / "trades.csv").read_text().splitlines()) == 3
    assert "closing,,ACME,,6,100" in (tmp_path / "statement.csv").read_text()
    programs = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert [shell(sys.executable, "-P", "-c", code, env=env) for code in programs] == [
        "102 14 102\nsell 4 102 maker -0.408\nbuy 10 100 taker 2\n",
        "{'ACME': 6} 0\n",
    ]


def test_an_execution_is_found_behind_more_of_other_symbols_than_a_page_scans(cluster):
    pair = [("cy", Side.BUY), ("di", Side.SELL)]
    with client_of(cluster) as client:
        for symbol, trades in (("RARE", 1), ("BUSY", SCANNED_PER_PAGE), ("RARE", 1)):
            client.execute(AddInstrument(symbol))
            orders = (NewOrder(who, symbol, side, 1, Decimal(5)) for who, side in pair * trades)
            assert not any(result.rejected for result in client.execute_many(orders))
        assert [each.symbol for each in client.executions("cy", symbol="RARE")] == ["RARE"] * 2
