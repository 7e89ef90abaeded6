"""The OMS on real processes: through the SDK, the unary calls, order files and failovers."""

from collections import Counter
from contextlib import closing
from datetime import date, time
from decimal import Decimal

import pytest

from quorumex.client import (
    AddInstrument,
    CancelOnDisconnect,
    Leg,
    MarketState,
    MultiLeg,
    NewOrder,
    OrderStatus,
    OrderType,
    Pause,
    PegType,
    Reference,
    Resume,
    Schedule,
    SetQuote,
    SetSchedule,
    Side,
    Weekday,
)
from quorumex.client.gateways import Gateways
from quorumex.v1 import commands_pb2 as api
from support.clusters import client_of, leader_of
from support.processes import json_lines, run, wait_for
from support.raw import buy, connect

TEN = Decimal(10)


@pytest.fixture
def client(shared_cluster, symbol):
    with client_of(shared_cluster) as client:
        client.execute(AddInstrument(symbol))
        yield client


@pytest.mark.slow
def test_each_child_comes_once_though_leaders_die_as_stops_cascade_and_algos_run(cluster):
    slices, stops = 60, 6000
    with client_of(cluster, timeout_s=90) as client:
        client.execute(AddInstrument("X", tick=Decimal(1)))
        for price in range(1, stops + slices + 1):
            client.send(NewOrder("maker", "X", Side.SELL, 1, Decimal(price)))
        for number in range(stops):
            # Each slice sets off a run of a hundred stops, each of which fires the next.
            at = Decimal(1 + number + number // 100)
            client.send(NewOrder("s", "X", Side.BUY, 1, type=OrderType.STOP, stop_price=at))
        timing = {"type": OrderType.TWAP, "duration_ms": 4000, "slices": slices}
        client.execute(NewOrder("algo", "X", Side.BUY, slices, id="twap", **timing))
        for sent in (5, 30):
            wait_for(lambda sent=sent: client.order("algo", "X", "twap").slice_count >= sent)
            leader = leader_of(cluster)
            cluster.kill(leader)
            cluster.start(leader)
        wait_for(lambda: client.order("algo", "X", "twap").status is OrderStatus.FILLED)
        assert (client.book("X").asks, client.open_orders("s")) == ((), [])

    with connect(cluster) as raw:
        end = raw.admin.AddInstrument(api.AddInstrumentRequest(symbol="Y")).result.first_event
    with closing(Gateways(cluster.access, 90)) as gateways:
        events = list(gateways.events(1, end))
    assert [e.sliced.number for e in events if e.HasField("sliced")] == [*range(1, slices + 1)]
    released = Counter(e.triggered.order_id for e in events if e.HasField("triggered"))
    assert Counter(released.values()) == {1: stops}
    assert sum(e.HasField("trade") for e in events) == stops + slices


def test_pegs_icebergs_and_multi_legs_through_the_sdk(client, symbol):
    other = symbol.upper()
    client.execute(AddInstrument(other))
    client.execute(SetQuote(symbol, TEN, Decimal("10.04")))
    pegged = {"type": OrderType.PEG, "peg": PegType.MIDPOINT, "reference": Reference.EXTERNAL}
    client.execute(NewOrder("ann", symbol, Side.SELL, 50, id="p", display_qty=20, **pegged))
    client.execute(NewOrder("ann", other, Side.BUY, 5, TEN))
    assert client.book(symbol).asks == ((Decimal("10.02"), 20),)

    spread = [Leg(symbol, Side.BUY, 30, Decimal(11)), Leg(other, Side.SELL, 5, TEN)]
    client.execute(Pause("ann", symbol, "p"))
    assert client.execute(MultiLeg("bob", spread)).trades == ()
    client.execute(Resume("ann", symbol, "p"))
    assert [trade.qty for trade in client.execute(MultiLeg("bob", spread)).trades] == [20, 10, 5]


def test_a_schedule_through_the_sdk(client, symbol):
    around_today = [date.fromordinal(date.today().toordinal() + n) for n in range(-2, 3)]  # noqa: DTZ011
    hours = Schedule("Asia/Tokyo", time(0), time(23), days=list(Weekday), holidays=around_today)
    assert not client.execute(SetSchedule(symbol, hours)).rejected
    assert client.book(symbol).state is MarketState.CLOSED
    refused = client.execute(SetSchedule(symbol, Schedule("Mars/Olympus", time(9), time(16))))
    assert "time_zone" in refused.message


def test_orders_outlast_the_timeout_only_while_their_client_lives(shared_cluster, client, symbol):
    def status(account):
        return client.order(account, symbol, "1").status

    for account in ("alive", "gone"):
        client.execute(NewOrder(account, symbol, Side.BUY, 1, TEN, id="1"))
    client.execute(CancelOnDisconnect("alive", 4000))
    with client_of(shared_cluster) as other:
        other.execute(CancelOnDisconnect("gone", 4000))
    wait_for(lambda: status("gone") is OrderStatus.CANCELLED)
    assert status("alive") is OrderStatus.OPEN


def test_the_unary_calls(shared_cluster, client, symbol):
    names = {"account": "ann", "symbol": symbol, "client_order_id": "i"}
    leg = {"symbol": symbol, "side": 1, "qty": 1, "price": "1"}
    with connect(shared_cluster) as raw:
        responses = [
            raw.exchange.SubmitOrder(buy(symbol, "i", instructions={"display_qty": 2})),
            raw.exchange.PauseOrder(api.PauseOrderRequest(**names)),
            raw.exchange.ResumeOrder(api.ResumeOrderRequest(**names)),
            raw.exchange.SubmitMultiLeg(api.SubmitMultiLegRequest(account="ann", legs=[leg])),
            raw.exchange.CancelOnDisconnect(
                api.CancelOnDisconnectRequest(account="a", timeout_ms=9000)
            ),
            raw.admin.SetQuote(api.SetQuoteRequest(symbol=symbol, bid="1")),
            raw.admin.SetSchedule(api.SetScheduleRequest(symbol=symbol)),
        ]
    kinds = "accepted paused resumed rejected account_changed quote_changed schedule_changed"
    assert [each.result.events[0].WhichOneof("kind") for each in responses] == kinds.split()


@pytest.mark.slow
def test_audit_gives_the_cause_of_each_reprice_and_trigger(shared_cluster, client, symbol):
    stop = {"type": OrderType.STOP, "stop_price": TEN}
    client.execute(NewOrder("ann", symbol, Side.SELL, 10, id="s", **stop))
    client.execute(NewOrder("bob", symbol, Side.BUY, 50, TEN))
    client.execute(NewOrder("cat", symbol, Side.SELL, 5, TEN))
    client.execute(NewOrder("cat", symbol, Side.SELL, 5, Decimal(11)))
    client.execute(NewOrder("ann", symbol, Side.BUY, 1, id="p", type="peg", peg="midpoint"))

    def audit(order_id, *flags, status=0):
        where = "--account", "ann", "--dir", shared_cluster.root
        return run("audit", symbol, order_id, *where, *flags, status=status)

    accepted, triggered, trade = json_lines(audit("s", "--json").stdout)
    assert (accepted["type"], triggered["print"]["qty"], trade["qty"]) == ("stop", 5, 10)
    assert "triggered at 10 by the trade of 5 at 10" in audit("s").stdout
    assert "at 10.5 on the quote bid 10, ask 11" in audit("p").stdout
    assert "nothing about id x" in audit("x", status=1).stderr


def test_send_prints_what_timers_do_during_an_advance(shared_cluster, client, symbol):
    orders = f"""op,account,id,symbol,side,qty,price,type,duration_ms,slices,ms
        new,maker,a,{symbol},sell,2,10
        new,timed,t,{symbol},buy,2,10,twap,1000,2
        advance,,,,,,,,,,1000
    """
    events = json_lines(run("send", "-", "--dir", shared_cluster.root, stdin=orders).stdout)
    assert [(e["number"], e["line"]) for e in events if e["event"] == "slice"] == [(1, 3), (2, 4)]
