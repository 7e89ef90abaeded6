"""An operator's controls through a cluster: the day of the docs, the SDK, and order files."""

import asyncio
from datetime import date, time
from decimal import Decimal

import pytest

from quorumex.client import (
    AddInstrument,
    Amend,
    AsyncClient,
    Band,
    CancelAllOrders,
    Delist,
    NewOrder,
    RefusedError,
    Schedule,
    SetBand,
    SetSchedule,
    Side,
    TimeInForce,
    Weekday,
)
from support.clusters import client_of, running_cluster, token_for
from support.processes import json_lines, run
from support.runbook import run_script, sh_blocks

pytestmark = pytest.mark.slow

HEADINGS = ("Before the open", "The open, and a halt", "The close", "After the close", "Later days")
ORDER_FILE = """op,account,id,symbol,side,qty,price,band_percent,reference_price
instrument,,,FILED
new,ann,1,FILED,buy,5,10
new,bob,2,FILED,buy,5,12
open_orders,,,FILED
open_orders,bob,,FILED
band,,,FILED,,,,10,10
show_band,,,FILED
cancel_all,,,FILED
show_schedule,,,FILED
delist,,,FILED
show_schedule,,,FILED
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("day"), ledger=True) as running:
        yield running


def test_the_day_of_the_docs(cluster, tmp_path):
    script = "".join(block for each in HEADINGS for block in sh_blocks("trading-day.md", each))
    printed = run_script(script, tmp_path, env={"QUORUMEX_DIR": cluster.root})
    promised = [line[3:] for line in script.splitlines() if line.startswith("#> ")]
    lines = iter(printed.splitlines())
    assert [line for line in promised if line not in lines] == [], printed
    assert any("ACME" in line and ",115," in line for line in printed.splitlines()), printed
    actions = run("actions", "--dir", cluster.root).stdout
    assert all(name in actions for name in ("SetBand", "CancelAllOrders", "Delist"))


def test_the_sdk_reads_back_what_an_operator_sets_and_a_trader_cannot_set_it(cluster):
    hours = Schedule(
        "UTC", time(18), time(17), None, time(16), (Weekday.SUNDAY,), (date(2031, 1, 5),)
    )
    entry = NewOrder(
        "ann",
        "SDK",
        Side.BUY,
        1,
        Decimal(10),
        stop_loss=Decimal(9),
        take_profit=Decimal(11),
        exit_tif=TimeInForce.GTC,
    )

    async def read():
        access = cluster.access
        async with AsyncClient(cluster.address, token=access.token, tls=access.tls) as client:
            return (
                await client.band("SDK"),
                await client.schedule("SDK"),
                await client.symbol_orders("SDK"),
            )

    with client_of(cluster) as operator, client_of(cluster, token_for(cluster, "ann")) as trader:
        operator.execute(AddInstrument("SDK"))
        assert (trader.band("SDK"), trader.schedule("SDK")) == (None, None)
        operator.execute(NewOrder("bob", "SDK", Side.SELL, 1, Decimal(10)))
        assert trader.execute(entry).filled_qty == 1
        assert not trader.execute(Amend("ann", "SDK", entry.id, take_profit=Decimal(12))).rejected
        read_back = trader.order("ann", "SDK", entry.id)
        assert (read_back.take_profit, read_back.stop_loss, read_back.exit_tif) == (12, 9, "gtc")
        for command in (SetBand("SDK", Decimal(5)), CancelAllOrders("SDK"), Delist("SDK")):
            assert trader.execute(command).reason == "forbidden"
        with pytest.raises(RefusedError, match="operator"):
            trader.symbol_orders("SDK")
        operator.execute(SetBand("SDK", Decimal(50), follows_close=True))
        operator.execute(SetSchedule("SDK", hours))
        band, schedule, orders = asyncio.run(read())
    assert (band, schedule) == (Band(*map(Decimal, (50, 10, 5, 15)), True), hours)
    assert [(order.price, order.tif) for order in orders] == [(12, "gtc"), (None, "gtc")]


def test_send_prints_what_match_does(cluster):
    def events(*verb):
        rows = json_lines(run(*verb, "-", stdin=ORDER_FILE).stdout)
        return [row | {"order_id": None} for row in rows]

    matched = events("match")
    assert events("send", "--dir", cluster.root) == matched
    assert {"order", "band", "schedule", "delisted", "rejected"} < {row["event"] for row in matched}


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("band X --percent wide", "--percent"),
        ("schedule X --open 9:00", "--time-zone"),
        ("schedule X --open 9:00 --close 24:30 --time-zone UTC", "--close"),
        ("open-orders", "--symbol"),
    ],
)
def test_a_bad_option_is_named(cluster, arguments, named):
    assert named in run(*arguments.split(), "--dir", cluster.root, status=2).stderr
