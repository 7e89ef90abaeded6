"""Several shards: routing, what spans them, moves, and the failure of one."""

import json
import signal
from collections import defaultdict
from contextlib import closing, suppress
from decimal import Decimal
from itertools import islice
from random import Random

import pytest

from quorumex.client import (
    AddInstrument,
    Cancel,
    CancelOnDisconnect,
    Leg,
    MarketState,
    MassCancel,
    MultiLeg,
    NewOrder,
    NotAppliedError,
    OutcomeUnknownError,
    Reduce,
    SetAccount,
    SetLimits,
    SetMarketState,
    Side,
    TimeInForce,
    map_cache,
)
from quorumex.client.gateways import Gateways
from quorumex.ops.admin import shards
from quorumex.v1 import admin_pb2, exchange_pb2
from quorumex.v1 import commands_pb2 as c
from quorumex.v1.market_data_pb2 import SubscribeRequest
from support.clusters import (
    client_of,
    leader_of,
    running_cluster,
    start_all,
    stop_nodes,
    symbols_on,
)
from support.processes import background, json_lines, run, wait_for
from support.raw import batch, buy, connect, failure

TEN = Decimal(10)


def bid(account, symbol, qty=10, **fields):
    return NewOrder(account, symbol, Side.BUY, qty, TEN, tif=TimeInForce.GTC, **fields)


def list_pair(client, prefix):
    """List a symbol on shard 0 and one on shard 1, and return their names."""
    pair = [next(symbols_on(shard, 2, prefix)) for shard in (0, 1)]
    assert not any(client.execute(AddInstrument(symbol)).rejected for symbol in pair)
    return pair


def move(cluster, symbol, shard):
    with closing(Gateways(cluster.access, 90)) as gateways:
        shards.move(gateways, symbol, shard)


def nodes_of(cluster, shard):
    return [cluster.nodes[node] for node in cluster.file.shards[shard].addresses]


def order_file(path, symbols, lines):
    """Write an order file of seeded random commands, and return its path."""
    random, names = Random(5), [f"S{number}" for number in range(symbols)]
    rows, ids = [{"op": "instrument", "symbol": name} for name in names], []
    for number in range(lines):
        account, choice = f"a{random.randrange(20)}", random.random()
        if number % 500 in (400, 499):
            rows.append({"op": "account", "account": "a1", "enabled": number % 500 == 499})
        elif choice < 0.004:
            rows.append({"op": "mass_cancel", "account": account})
        elif choice < 0.3 and ids:
            rows.append({"op": "reduce", "qty": 1} | random.choice(ids[-500:]))
        else:
            ids.append({"account": account, "symbol": random.choice(names), "id": str(number)})
            terms = {"side": random.choice(["buy", "sell"]), "price": random.randint(98, 102)}
            rows.append({"op": "new", "qty": random.randint(1, 9)} | ids[-1] | terms)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def by_symbol(text):
    """Group printed events by symbol, without their order ids, which depend on the shard."""
    found = defaultdict(list)
    for event in json_lines(text):
        event.pop("order_id", None)
        found[event.get("symbol")].append(event)
    return found


@pytest.fixture
def client(sharded):
    with client_of(sharded) as client:
        yield client


def test_send_prints_for_each_symbol_what_match_does(sharded, tmp_path):
    path = order_file(tmp_path / "orders.jsonl", 20, 4000)
    expected = by_symbol(run("match", path).stdout)
    assert by_symbol(run("send", path, "--dir", sharded.root).stdout) == expected
    assert {"account_disabled", "mass_cancel"} < {
        event.get("reason") for events in expected.values() for event in events
    }


def test_send_prints_a_kill_switch_whose_events_are_too_many_for_its_reply(sharded, tmp_path):
    path = tmp_path / "orders.csv"
    lines = ["op,account,id,symbol,side,qty,price,enabled", "instrument,,,MANY"]
    lines += (f"new,many,{number:064},MANY,buy,1,1" for number in range(9000))
    path.write_text("\n".join([*lines, "account,many,,,,,,false"]))
    expected = by_symbol(run("match", path).stdout)
    assert by_symbol(run("send", path, "--dir", sharded.root).stdout) == expected


def test_heartbeats_go_on_while_any_shard_has_taken_them(sharded, client, symbol):
    first, second = (next(symbols_on(shard, 2, symbol)) for shard in (0, 1))
    with client_of(sharded, tenant=symbol) as other:
        for name, account in ((first, "ann"), (second, "bob")):
            client.execute(AddInstrument(name))
            other.execute(bid(account, name))
        with connect(sharded) as raw:
            quota = raw.admin.GetLimits(admin_pb2.GetLimitsRequest()).limits.quotas.tenant_accounts
        client.execute(SetLimits(tenant_accounts=1))
        result = other.execute(CancelOnDisconnect("ann", 60_000))
        client.execute(SetLimits(tenant_accounts=quota))
        assert result.reason == "quota_exceeded"
        assert "other shards have carried it out" in result.message
        assert list(other._heartbeats._armed) == ["ann"]


def test_account_wide_commands_reach_every_shard(sharded, client, symbol):
    pair = list_pair(client, symbol)
    assert [each.shard for each in client.instruments() if each.symbol in pair] in ([0, 1], [1, 0])
    legs = [Leg(name, Side.BUY, 1, TEN) for name in pair]
    assert client.execute(MultiLeg(symbol, legs)).reason == "legs_on_several_shards"

    def place():
        return [client.execute(bid(symbol, name)).reason for name in pair]

    place()
    assert {gone.symbol for gone in client.execute(MassCancel(symbol)).cancelled} == set(pair)
    place()
    with connect(sharded) as raw:
        assert len(raw.exchange.MassCancel(c.MassCancelRequest(account=symbol)).result.events) == 2
        place()
        raw.exchange.CancelOnDisconnect(
            c.CancelOnDisconnectRequest(account=symbol, timeout_ms=2000)
        )
        wait_for(lambda: not client.open_orders(symbol), "the disconnection")
        misrouted = batch(
            raw.open_session(1), 1, buy(pair[0], "1"), c.AddInstrumentRequest(symbol=pair[0])
        )
        assert [result.reason for result in raw.trade(misrouted)[0].results] == ["wrong_shard"] * 2
    place()
    client.send(SetAccount(symbol, enabled=False))
    assert place() == ["account_disabled"] * 2
    assert not client.open_orders(symbol)


def test_credit_is_split_by_what_each_shard_uses(client, symbol):
    here, there = list_pair(client, symbol)
    client.execute(bid(symbol, here, 60))
    client.execute(SetAccount(symbol, credit_limit=Decimal(1000)))
    assert client.account(symbol).shares == (800, 200)
    assert client.execute(bid(symbol, there, 21)).reason == "credit_limit"
    assert not client.execute(bid(symbol, there, 20)).rejected
    client.execute(SetAccount(symbol, credit_limit=Decimal(400)))
    assert client.account(symbol).shares == (300, 100)
    client.execute(SetAccount(symbol, credit_limit=Decimal("Infinity")))
    assert client.account(symbol).shares == (None, None)


def test_open_orders_are_paged_across_shards(sharded, client, symbol):
    pair = list_pair(client, symbol)
    placed = [client.execute(bid(symbol, name)).order_id for name in pair for _ in range(3)]
    with connect(sharded) as raw:
        for size in (1, 2, 3, 6):
            request, listed = exchange_pb2.ListOpenOrdersRequest(account=symbol, page_size=size), []
            while (page := raw.exchange.ListOpenOrders(request)).next_page_token:
                listed, request.page_token = [*listed, *page.orders], page.next_page_token
            assert [order.order_id for order in (*listed, *page.orders)] == placed
            assert page.cursor


def test_a_symbol_moves_with_its_state_and_clients_follow_it_in_order(sharded, client, symbol):
    name, _ = list_pair(client, symbol)
    first = client.execute(bid(symbol, name, 500, id="kept"))
    client.execute(NewOrder("seller", name, Side.SELL, 1, TEN, id="used"))
    client.execute(reduce := Reduce(symbol, name, "kept", 1, request_id="once"))
    assert "must be closed" in run("move", name, "--to", 1, "--dir", sharded.root, status=1).stderr
    client.execute(SetMarketState(name, MarketState.CLOSED))
    before = client.book(name)
    move(sharded, name, 1)
    assert client.book(name) == before

    # This client still has the old map.
    client.send(SetMarketState(name, MarketState.OPEN))
    answers = [client.send(Reduce(symbol, name, "kept", 1)) for _ in range(400)]
    assert [answer.result().open_qty for answer in answers] == list(range(497, 97, -1))
    assert client.execute(reduce).reason == "duplicate"
    assert client.execute(bid(symbol, name, id="kept")).order_id == first.order_id
    assert client.account(symbol).exposures == (0, 990)
    history = run(
        "audit", name, "kept", "--account", symbol, "--dir", sharded.root, "--json"
    ).stdout
    assert [event["event"] for event in json_lines(history)][:3] == ["accepted", "trade", "amended"]
    assert history.count('"amended"') == 401


def test_a_mass_cancel_under_an_old_map_spares_later_orders(sharded, client, symbol, monkeypatch):
    monkeypatch.setattr(map_cache, "_FRESH_S", 0)
    moved, staying = islice(symbols_on(0, 2, symbol), 2)
    for command in (AddInstrument(moved), AddInstrument(staying), bid(symbol, moved)):
        client.execute(command)
    client.execute(SetMarketState(moved, MarketState.CLOSED))
    move(sharded, moved, 1)
    cancelling = client.send(MassCancel(symbol))
    client.execute(bid(symbol, staying))
    assert len(cancelling.result().cancelled) == 1
    assert [order.symbol for order in client.open_orders(symbol)] == [staying]


def test_a_mass_cancel_that_is_sent_again_keeps_its_id(sharded, client, symbol, monkeypatch):
    monkeypatch.setattr(map_cache, "_FRESH_S", 3600)
    name, other = list_pair(client, symbol)
    for command in (bid(symbol, name), SetMarketState(name, MarketState.CLOSED)):
        client.execute(command)
    move(sharded, name, 1)
    assert len(client.execute(once := MassCancel(symbol, request_id="once")).cancelled) == 1
    client.execute(bid(symbol, other))
    assert client.execute(once).reason == "duplicate"
    assert len(client.open_orders(symbol)) == 1


@pytest.mark.slow
def test_an_outage_is_not_mistaken_for_a_quiet_market_or_a_symbols_home(tmp_path):
    with running_cluster(tmp_path, shards=2) as cluster, client_of(cluster, timeout_s=3) as client:
        moved, _ = list_pair(client, "S")
        client.execute(SetMarketState(moved, MarketState.CLOSED))
        move(cluster, moved, 1)
        with connect(cluster) as raw:
            next(
                private := raw.exchange.FollowOrders(exchange_pb2.FollowOrdersRequest(account="a"))
            )
            cluster.kill(*nodes_of(cluster, 0))
            assert failure(list, private)[:2] == ("UNAVAILABLE", "NO_LEADER")

            with suppress(NotAppliedError, OutcomeUnknownError):
                client.execute(SetMarketState(moved, MarketState.OPEN))
            assert not client.execute(SetMarketState(moved, MarketState.OPEN)).rejected

            unlisted = SubscribeRequest(symbols=[moved, next(symbols_on(0, 2, "U"))])
            next(feed := raw.market_data.Subscribe(unlisted))
            start_all(cluster)
            assert failure(list, feed)[1] == "UNKNOWN_SYMBOL"


@pytest.mark.slow
def test_a_shard_that_is_down_holds_up_nothing_else_and_catches_up(tmp_path):
    with running_cluster(tmp_path, shards=2) as cluster, client_of(cluster, timeout_s=90) as client:
        down, up = list_pair(client, "S")
        for command in (bid("ann", down), bid("ann", up), bid("bob", up)):
            client.execute(command)
        client.execute(CancelOnDisconnect("bob", 600_000))
        cluster.kill(*nodes_of(cluster, 0), cluster.gateway)  # Even the owner of the map.
        cluster.start(cluster.gateway)
        stuck = client.send(Cancel("ann", down, "?"))
        assert not client.execute(bid("bob", up)).rejected
        with (
            client_of(cluster, timeout_s=2) as other,
            pytest.raises(NotAppliedError, match="shard 0"),
        ):
            other.execute(bid("ann", down))

        with connect(cluster) as raw:
            disable = c.SetAccountRequest(account="ann", enabled=False, credit_limit="1000")
            assert failure(raw.admin.SetAccount, disable, timeout=2)[1:] == ("NOT_DONE", "unknown")
        assert not client.open_orders("ann", up)
        cluster.kill(cluster.gateway)  # The gateway that took the SetAccount.
        start_all(cluster)
        assert stuck.result().reason == "unknown_order"
        wait_for(lambda: client.account("ann").shares == (500, 500), "the credit to be split")
        assert not client.open_orders("ann")


@pytest.mark.slow
def test_shards_are_added_and_a_move_outlives_whoever_began_it(tmp_path):
    root = tmp_path / "cluster"
    with running_cluster(root) as cluster, client_of(cluster, timeout_s=90) as client:
        client.execute(AddInstrument("HOT"))
        answers = [client.send(bid("ann", "HOT", 1)) for _ in range(20_000)]
        client.execute(SetAccount("banned", enabled=False))
        client.execute(SetMarketState("HOT", MarketState.CLOSED))
        assert run("shard", "add", "--dir", root).stdout == "added shard 1\n"

        wait_for(lambda: len(cluster.file.shards) == 2, "the launcher to see the shard")
        for node in nodes_of(cluster, 1):
            node.signal(signal.SIGSTOP)
        with connect(cluster) as raw:
            request = admin_pb2.MoveSymbolRequest(symbol="HOT", to_shard=1)
            assert failure(raw.admin.MoveSymbol, request, timeout=3)[1] == "MOVING"
        cluster.kill(cluster.gateway, leader_of(cluster), *nodes_of(cluster, 1))
        start_all(cluster)
        wait_for(lambda: [each.shard for each in client.instruments()] == [1], "the move")

        ids = [answer.result().order_id for answer in answers]
        assert [order.order_id for order in client.open_orders("ann")] == ids
        client.execute(SetMarketState("HOT", MarketState.OPEN))
        assert client.execute(bid("banned", "HOT")).reason == "account_disabled"
        assert "node 7 has replaced" in run("replace", 5, "--dir", root).stdout
        run("backup", tmp_path / "backup", "--dir", root)
    assert "count of 2" in run("up", "--dir", root, "--shards", 3, status=2).stderr
    assert run("verify", "--dir", root).stdout.count("3 replicas are identical") == 2

    run("restore", tmp_path / "backup", "--dir", tmp_path / "restored")
    run(
        "recover",
        root / "node-1",
        root / "node-4",
        "--dir",
        tmp_path / "saved",
        "--accept-data-loss",
    )
    for name in ("restored", "saved"):
        with running_cluster(tmp_path / name, shards=2) as cluster, client_of(cluster) as client:
            assert len(client.execute(MassCancel("ann")).cancelled) == len(ids)


@pytest.mark.slow
def test_200_symbols_on_4_shards_equal_match_while_leaders_and_the_gateway_die(tmp_path):
    path = order_file(tmp_path / "orders.jsonl", 200, 60_000)
    expected, lines = run("match", path).stdout, []
    with running_cluster(tmp_path / "cluster", shards=4) as cluster:
        with background("send", path, "--dir", cluster.root, "--timeout", 120) as send:
            for shard in (0, 1, None, 2, 3):
                lines += [send.stdout.readline() for _ in range(10_000)]
                victim = cluster.gateway if shard is None else leader_of(cluster, shard)
                cluster.kill(victim)
                cluster.start(victim)
            lines += send.stdout
            assert send.wait() == 0, send.stderr.read()
        stop_nodes(cluster)
    assert by_symbol("".join(lines)) == by_symbol(expected)
    assert run("verify", "--dir", cluster.root).stdout.count("3 replicas are identical") == 4
