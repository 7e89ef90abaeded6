"""`quorumex.testing`, as its users meet it. With Docker, each test also runs in containers."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from quorumex.chaos.harness import recording_proxy
from quorumex.chaos.kit.consistency import problems
from quorumex.client import (
    AddInstrument,
    Cancel,
    Client,
    MarketState,
    MassCancel,
    NewOrder,
    NotAppliedError,
    OrderType,
    OutcomeUnknownError,
    Reduce,
    RefusedError,
    Schedule,
    SetAccount,
    SetSchedule,
    Side,
    Weekday,
)
from quorumex.client.gateways import Gateways
from quorumex.testing import Cluster
from quorumex.v1.events_pb2 import Event
from quorumex.v1.exchange_pb2 import TradeResponse
from support.processes import background, wait_for
from support.raw import batch, buy, connect, failure

MANUAL = (Path(__file__).parents[2] / "docs" / "test-kit.md").read_text()
TEN = Decimal(10)


@pytest.fixture(params=["local", pytest.param("testcontainers", marks=pytest.mark.docker)])
def backend(request):
    return request.param


# As `backend`, for a long test. One that is both `slow` and `docker` would run with no daemon.
slow_backends = pytest.mark.parametrize(
    "backend",
    [
        pytest.param("local", marks=pytest.mark.slow),
        pytest.param("testcontainers", marks=pytest.mark.docker),
    ],
)


def processes_in(folder):
    found = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True, check=True)
    return [line for line in found.stdout.splitlines() if f"{folder}/quorumex-test-" in line]


@slow_backends
def test_the_examples_in_the_manual(tmp_path, backend):
    good, naive, clock, trader = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    trader += clock
    order = re.search(r"NewOrder\(.*\)(?=\))", naive)[0]
    fixed = naive.replace(order, "order").replace("    while", f"    order = {order}\n    while")
    for name, text in {"good": good, "naive": naive, "fixed": fixed, "trader": trader}.items():
        (tmp_path / f"test_{name}.py").write_text(text)
    command = [sys.executable, "-m", "pytest", "-n", "2", "--quorumex-backend", backend]
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST", "GRPC"))}
    environment["TMPDIR"] = str(tmp_path)
    output = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    ).stdout

    assert "1 failed, 4 passed" in output
    assert "FAILED test_naive.py" in output
    assert "AssertionError: doubled: submit_order(account=bot, symbol=ACME" in output
    [kept] = tmp_path.glob("quorumex-test-*")
    assert f"logs are kept in {kept / 'logs'}" in output
    assert "listening on" in (kept / "logs" / "node-1.log").read_text()
    assert processes_in(tmp_path) == []


def test_each_fault_and_its_healing(backend):
    def order(order_id):
        return NewOrder("bot", "B", Side.BUY, 5, TEN, id=order_id)

    with Cluster(["A", AddInstrument("B", lot=5)], backend=backend) as cluster:
        client = cluster.client(timeout_s=90)
        for number, fault in enumerate((cluster.kill, cluster.freeze, cluster.partition)):
            old = fault("leader")
            assert cluster.wait_for_leader(90) != old
            assert not client.execute(order(str(number))).rejected
            cluster.restart(old) if fault == cluster.kill else cluster.heal()

        for drop, reason in (
            (cluster.drop_next_request, None),
            (cluster.drop_next_reply, "duplicate"),
        ):
            drop()
            with pytest.raises(OutcomeUnknownError, match="the test dropped"):
                client.execute(order(drop.__name__))
            assert (client.execute(order(drop.__name__)).reason or None) == reason
        with connect(cluster) as raw:
            cluster.drop_next_reply()
            outcome = failure(raw.exchange.SubmitOrder, buy("B", "unary", account="bot"))
            assert outcome == ("DEADLINE_EXCEEDED", "DROPPED", "unknown")

        cluster.kill_gateway()
        with pytest.raises(NotAppliedError):
            cluster.client(timeout_s=0.3).execute(order("nowhere"))
        cluster.assert_consistent()
        assert len(client.open_orders("bot")) == 6
        with pytest.raises(ValueError, match="there is no node 4"):
            cluster.kill(4)
    assert not cluster.logs.exists()


@slow_backends
def test_shards_gateways_and_the_ledger(backend):
    with Cluster(["A", "D"], shards=2, gateways=2, ledger=True, backend=backend) as cluster:
        assert [cluster.shard_of(symbol) for symbol in "DA"] == [0, 1]
        client = cluster.client(timeout_s=90)

        def trade(symbol, qty):
            client.execute(NewOrder("ann", symbol, Side.SELL, qty, TEN))
            assert client.execute(NewOrder("bot", symbol, Side.BUY, qty, TEN, id=str(qty))).trades

        trade("D", 1)
        cluster.kill_ledger()
        cluster.kill_gateway()
        for qty, fault in ((2, cluster.slow_disk), (3, cluster.delay)):
            old = fault("leader", ms=60_000, shard=1)
            trade("A", qty)
            assert old in (4, 5, 6)
            assert cluster.wait_for_leader(90, shard=1) != old
            cluster.heal()
        for symbol in "AD":
            client.execute(NewOrder("bot", symbol, Side.BUY, 1, TEN))
        client.execute(MassCancel("bot"))
        client.execute(SetAccount("ann", enabled=False))
        with connect(cluster) as raw:
            raw.exchange.SubmitOrder(buy("A", "unary", account="cat"))

        async def in_an_event_loop():
            cluster.advance_clock(timedelta(seconds=1))
            cluster.assert_consistent()

        cluster.drop_next_reply()
        with pytest.raises(OutcomeUnknownError):
            client.execute(NewOrder("dan", "A", Side.BUY, 1, TEN))
        assert client.portfolio("dan").orders  # Having looked, it may place a second.
        client.execute(NewOrder("dan", "A", Side.BUY, 1, TEN))
        assert list(client.finished_orders("bot"))
        asyncio.run(in_an_event_loop())
        assert [(p.symbol, p.qty) for p in client.positions("bot")] == [("A", 5), ("D", 1)]
        cluster.assert_position("ann", "A", -5)
        cluster.assert_position("ann", "A", 0, tenant="other")
        cluster.assert_position("bot", "A", iter([0, 2, 5]).__next__, timeout_s=90)
        with pytest.raises(AssertionError, match=r"counts 2 A, .* has 5(?s:.*)3 at 10, by order 3"):
            cluster.assert_position("bot", "A", lambda: 2, timeout_s=0)
        with pytest.raises(ValueError, match="B is not listed"):
            cluster.assert_position("bot", "B", 0)

        calls, log = recording_proxy.read_recording(cluster.logs.parent), cluster._log()
        for shard, symbol in enumerate("DA"):
            rest = [event for event in log if (event.shard, event.trade.symbol) != (shard, symbol)]
            assert f"submit_order(account=bot, symbol={symbol}" in problems(calls, rest)[0]


@slow_backends
def test_the_clock_moves_forward(backend):
    def order(name, side=Side.BUY, qty=4, **fields):
        return NewOrder(name, "ACME", side, qty, TEN, id="1", **fields)

    with (
        Cluster(backend=backend) as cluster,
        Client(cluster.address, token=cluster.token("own"), tls=False) as own,
    ):
        client, hour = cluster.client(), timedelta(hours=1)
        client.execute(order("maker", Side.SELL, 100))
        own.execute(order("own"))
        twap = {"type": OrderType.TWAP, "duration_ms": 4 * 3_600_000, "slices": 4}
        client.execute(order("twap", **twap))
        cluster.kill_gateway()
        later = cluster.advance_clock(hour)
        cluster.heal()
        assert later - datetime.now(UTC) > 0.9 * hour
        assert client.order("twap", "ACME", "1").filled_qty == 2
        assert not client.execute(order("soon", deadline=client.now() + hour / 2)).rejected

        cluster.advance_clock(timedelta(days=40))  # Past the life of a session, and of a token.
        cluster.assert_position("twap", "ACME", 4)
        tries = (NewOrder("own", "ACME", Side.BUY, 1, TEN, deadline=own.now() + hour) for _ in "12")
        assert "deadline_passed" not in [own.execute(each).reason for each in tries][1:]

        hours = Schedule("UTC", time(9), time(17), days=list(Weekday))
        client.execute(SetSchedule("ACME", hours))
        for at, state in ((8, MarketState.CLOSED), (9, MarketState.OPEN), (17, MarketState.CLOSED)):
            cluster.advance_clock(datetime.combine(later + timedelta(days=42), time(at), UTC))
            assert client.book("ACME").state is state
        cluster.assert_consistent()

        for wrong, message in ((later, "only forward"), (timedelta.max, "at most"), (5, "give a")):
            with pytest.raises((ValueError, TypeError), match=message):
                cluster.advance_clock(wrong)


def test_the_cluster_needs_no_pytest_and_the_plugin_loads_nothing_else():
    without = "import sys; sys.modules['pytest'] = None; from quorumex.testing import Cluster"
    light = "import sys, quorumex.testing; assert not {'grpc', 'msgspec'} & sys.modules.keys()"
    for code in (without, light):
        subprocess.run([sys.executable, "-c", code], check=True)


def test_what_the_consistency_check_catches_and_excuses():
    def order(account, price="10", **fields):
        return NewOrder(account, "ACME", Side.BUY, 9, Decimal(price), **fields)

    def lose_reply(command):
        cluster.drop_next_reply()
        with pytest.raises(OutcomeUnknownError):
            client.execute(command)

    with Cluster() as cluster:
        client = cluster.client()
        for account, recover in {
            "looks": lambda: client.order("looks", "ACME", "1"),
            "cancels": lambda: client.execute(MassCancel("cancels")),
            "retries": lambda: client.execute(order("retries", id="1")),
        }.items():
            lose_reply(order(account, id="1"))
            recover()
            client.execute(order(account))
        lose_reply(careful := Reduce("looks", "ACME", "1", 1, request_id="r"))
        client.execute(careful)
        cluster.assert_consistent()

        with closing(Gateways(cluster.access, 90)) as gateways:
            log = list(gateways.events(1, gateways.next_event() - 1))
        calls = recording_proxy.read_recording(cluster.logs.parent)
        assert "lost what it had acknowledged" in problems(calls, log[:-1])[0]
        again = [event for event in log if event.HasField("amended")]
        assert "applied a command twice" in problems(calls, log + again)[0]

        lose_reply(careless := Reduce("retries", "ACME", "1", 2))
        client.execute(careless)
        lose_reply(order("respells", id="1"))
        client.open_orders("looks")
        client.execute(order("respells", "10.00"))
        lose_reply(order("fills", "11", id="1"))
        client.execute(NewOrder("seller", "ACME", Side.SELL, 9, Decimal(11)))
        client.execute(Cancel("fills", "ACME", "1"))
        client.execute(order("fills", "11"))
        with pytest.raises(AssertionError) as caught:
            cluster.assert_consistent()
        doubled = re.findall(r"doubled: \w+\(account=(\w+)", str(caught.value))
        assert doubled == ["retries", "respells", "fills"]


def test_a_trader_has_its_own_account_and_sees_its_own_side():
    def order(account, side):
        return NewOrder(account, "ACME", side, 5, TEN)

    with Cluster() as cluster:
        ann = cluster.client(token=cluster.token("ann"))
        broker = cluster.client(token=cluster.token("desk", accounts=["bob", "cat"]))
        operator = cluster.client(token=cluster.operator_token)
        broker.execute(NewOrder("bob", "ACME", Side.SELL, 15, TEN, id="ask"))
        buyers = (ann, "ann", ""), (broker, "cat", "ask"), (operator, "dan", "ask")
        for client, account, sell_id in buyers:
            [trade] = client.execute(bid := order(account, Side.BUY)).trades
            assert (trade.buy_id, trade.sell_id) == (bid.id, sell_id)

        for command in (order("bob", Side.BUY), AddInstrument("MINE")):
            assert ann.execute(command).reason == "forbidden"
        with pytest.raises(RefusedError, match="not for account bob"):
            ann.open_orders("bob")
        with pytest.raises(RefusedError, match="there is no token"):
            cluster.client(token="").instruments()
        with pytest.raises(TypeError, match="give a list"):
            cluster.token("ann", accounts="ann")
        namesake = cluster.client(token=cluster.token("ann", tenant="other"))
        namesake.execute(order("ann", Side.BUY))
        assert (len(namesake.open_orders("ann")), ann.open_orders("ann")) == (1, [])
        cluster.assert_consistent()

        with closing(Gateways(cluster.access, 90)) as gateways:
            log = list(gateways.events(1, gateways.next_event() - 1))
        next(event for event in log if event.HasField("trade")).trade.buy.open_qty += 1
        [problem] = problems(recording_proxy.read_recording(cluster.logs.parent), log)
        assert "lost what it had acknowledged: submit_order(account=ann" in problem

        cluster.drop_next_reply()
        with pytest.raises(OutcomeUnknownError):
            ann.execute(order("ann", Side.BUY))
        ann.execute(order("ann", Side.BUY))
        with pytest.raises(AssertionError, match=r"^doubled: submit_order\(account=ann"):
            cluster.assert_consistent()


@pytest.mark.parametrize("gives_up", [True, False])
def test_a_timeout_is_a_lost_reply_only_if_the_sdk_gave_up(gives_up):
    def sent(number, *orders):
        return recording_proxy.Sent(str(number), batch("s", number, *orders).SerializeToString())

    def answered(number):
        results = [{"first_event": number, "event_count": 1}]
        return recording_proxy.Answered(
            str(number), TradeResponse(results=results).SerializeToString(), False
        )

    first, second = buy("X", "1"), buy("X", "2")
    calls = [sent(1, first), sent(1) if gives_up else sent(1, first), sent(2, second)]
    names = {"account": "ann", "symbol": "X"}
    log = [Event(sequence=n, accepted=names | {"client_order_id": str(n)}) for n in (1, 2)]
    assert len(problems([*calls, answered(1), answered(2)], log)) == gives_up


def test_no_process_outlives_a_test_run_that_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    code = "from quorumex.testing import Cluster\nwith Cluster() as c: input(f'{c.freeze()}\\n')"
    with background("-c", code, command=[sys.executable]) as process:
        process.stdout.readline()
        assert len(processes_in(tmp_path)) == 5
    wait_for(lambda: not processes_in(tmp_path), "the processes to end")


@pytest.mark.docker
def test_an_image_that_is_missing_is_never_pulled():
    with pytest.raises(Exception, match="Docker has no image nonesuch; run `docker build"):
        Cluster(backend="testcontainers", image="nonesuch").__enter__()
