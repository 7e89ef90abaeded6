"""Keys, certificates and the lease change on three hosts under load, and no call fails."""

import asyncio
import json
import shutil
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal
from http.client import HTTPSConnection
from itertools import count

import pytest
from cryptography import x509
from msgspec.structs import replace

from quorumex.client import AddInstrument, Client, NewOrder, Side
from quorumex.cluster.net.auth import LinkAuth
from quorumex.cluster.net.link import dial, hello
from quorumex.cluster.net.probe import probe
from quorumex.cluster.protocol.messages import CLIENT
from quorumex.cluster.settings import Address, Security
from quorumex.ops.security import certs, keys
from quorumex.v1.exchange_pb2 import FollowOrdersRequest
from quorumex.v1.market_data_pb2 import SubscribeRequest
from support.clusters import token_for
from support.processes import TIMEOUT_S, run, wait_for
from support.raw import buy, connect, failure
from support.runbook import follow_runbook
from support.three_hosts import SSH, ThreeHosts
from support.web import metric
from support.websockets import http_status, websocket

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

EXPIRY = "quorumex_certificate_expiry_timestamp_seconds"
FAILING = "quorumex_credentials_reload_failing"
PAUSE_S = 0.1  # Between rounds of the load.
ORDER_IDS = count()


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with ThreeHosts(tmp_path_factory.mktemp("hosts")) as hosts:
        hosts.start()
        hosts.wait_until_ready()
        with sdk(hosts, hosts.gateways) as client:
            client.execute(AddInstrument("X"))
        yield hosts


def sdk(hosts, gateways):
    return Client(gateways, token=hosts.access.token, tls=hosts.access.tls, timeout_s=TIMEOUT_S)


def trusting(hosts):
    return ssl.create_default_context(cafile=hosts.access.tls)


@contextmanager
def https(hosts, address, path, token, body=None):
    """Yield the response to a request on a new connection."""
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with closing(HTTPSConnection(address, timeout=TIMEOUT_S, context=trusting(hosts))) as link:
        link.request("GET" if body is None else "POST", path, body, headers)
        yield link.getresponse()


@contextmanager
def load(hosts):
    """Place orders until the block ends, and require that each is acknowledged and rests once.

    Only the SDK retries. The other calls are each made once, on a new connection.
    """
    account, stop, placed = f"load-{next(ORDER_IDS)}", threading.Event(), []

    def trade(client):
        while not stop.wait(PAUSE_S):
            turn = len(placed) % 2
            ids = [str(next(ORDER_IDS)) for _ in range(3)]
            order = NewOrder(account, "X", Side.BUY, 1, Decimal(1), id=ids[0])
            assert not client.execute(order).rejected
            fresh = [("grpc.use_local_subchannel_pool", 1)]
            with connect(hosts, address=hosts.gateways[turn], options=fresh) as raw:
                assert not raw.exchange.SubmitOrder(buy("X", ids[1], account=account)).result.reason
            fields = {"account": account, "symbol": "X", "client_order_id": ids[2]}
            fields |= {"side": "SIDE_BUY", "qty": 1, "price": "1"}
            address, path, body = [
                (hosts.web[1], "/quorumex.v1.ExchangeService/SubmitOrder", fields),
                (hosts.dashboard, "/api/call/SubmitOrder", {"request": fields}),
            ][turn]
            with https(hosts, address, path, hosts.access.token(), json.dumps(body)) as response:
                assert response.status == 200, response.read()
            placed.extend(ids)

    def keep_trading():
        target = len(placed) + 6
        wait_for(lambda: len(placed) >= target or (trading.done() and trading.result()), "orders")

    with sdk(hosts, hosts.gateways) as client, ThreadPoolExecutor() as threads:
        trading = threads.submit(trade, client)
        try:
            keep_trading()
            yield keep_trading
            keep_trading()
        finally:
            stop.set()
        trading.result()
        assert sorted(order.id for order in client.open_orders(account)) == sorted(placed)


def shown_expiries(hosts):
    """Return when the certificates that the gRPC, web and dashboard ports show expire."""
    found = set()
    for at in map(Address.parse, (*hosts.gateways, *hosts.web, hosts.dashboard)):
        context = trusting(hosts)
        context.set_alpn_protocols(["h2", "http/1.1"])
        with (
            socket.create_connection((at.host, at.port), TIMEOUT_S) as plain,
            context.wrap_socket(plain, server_hostname=at.host) as link,
        ):
            shown = x509.load_der_x509_certificate(link.getpeercert(binary_form=True))
        found.add(shown.not_valid_after_utc.timestamp())
    return found


def wait_for_metric(hosts, names, name, value, **labels):
    addresses = [hosts.metrics[each] for each in names]
    wait_for(lambda: all(metric(at, name, **labels) == value for at in addresses), name)


def test_certificates_are_renewed_and_a_half_written_one_is_not_used(hosts):
    [before], pids = shown_expiries(hosts), [child.pid for child in hosts.children.values()]
    with load(hosts) as keep_trading:
        for name in ("gateway.pem", "link-tls.key", "link.key"):
            path = hosts.keys_of(1) / name
            path.write_bytes(path.read_bytes()[:40])
        wait_for_metric(hosts, ["node 1", "gateway 1"], FAILING, 1)
        wait_for(lambda: "gateway.pem is not a whole" in hosts.log("gateway 1"), "the complaint")
        keep_trading()
        assert shown_expiries(hosts) == {before}
        assert all(hosts.statuses().values())

        shutil.copy(hosts.file.keys_dir / "link.key", hosts.keys_of(1))
        follow_runbook("An expired certificate", hosts.root, stand_ins={"ssh": SSH})
        [after] = shown_expiries(hosts)
        assert after > before
        wait_for_metric(hosts, hosts.children, FAILING, 0)
        wait_for_metric(hosts, ["gateway 2", "dashboard 3"], EXPIRY, after, certificate="gateway")
    assert [child.pid for child in hosts.children.values()] == pids


def open_streams(hosts, held, token):
    """Open a stream of each kind, and return a function that awaits and checks their ends."""
    calls, sockets = [], []
    for gateway, web in zip(hosts.gateways, hosts.web, strict=True):
        raw = held.enter_context(connect(hosts, token, address=gateway))
        calls += (
            raw.market_data.Subscribe(SubscribeRequest(symbols=["X"]), timeout=TIMEOUT_S),
            raw.exchange.FollowOrders(FollowOrdersRequest(account="idle"), timeout=TIMEOUT_S),
        )
        for path in ("/v1/market?symbol=X", "/v1/orders?account=idle", "/v1/trade"):
            sockets.append(held.enter_context(websocket(web, path, token, tls=trusting(hosts))))
    feed = held.enter_context(https(hosts, hosts.dashboard, "/api/feed?symbol=X", token))
    assert feed.readline()
    for call in calls:
        next(call)

    def check_ended():
        for call in calls:
            assert failure(list, call)[1] == "BAD_TOKEN"
            assert "it has been revoked" in call.details()
        for receive in sockets:
            assert [*iter(receive, None)][-1]["error"]["reason"] == "BAD_TOKEN"
        assert b"it has been revoked" in feed.read().splitlines()[-1]

    return check_ended


def test_one_token_and_one_subject_are_revoked_on_every_gateway_and_transport(hosts):
    leaked, spared, mallorys = (
        token_for(hosts, subject, accounts=["idle"]) for subject in ("ann", "ann", "mallory")
    )
    (hosts.root / "leaked-token").write_text(leaked)
    with load(hosts), ExitStack() as held:
        endings = [open_streams(hosts, held, token) for token in (leaked, mallorys)]
        follow_leak_runbook(hosts, 1)
        for check_ended in endings:
            check_ended()
        tokens = leaked, mallorys, spared, token_for(hosts, "mallory")
        for web in hosts.web:
            statuses = [http_status(web, "/v1/trade", t, tls=trusting(hosts)) for t in tokens]
            assert statuses == [401, 401, 101, 101]
    assert not any(leaked.split(".")[2] in hosts.log(name) for name in hosts.children)


def follow_leak_runbook(hosts, block):
    follow_runbook("A leaked credential", hosts.root, block=(0, block), stand_ins={"ssh": SSH})


def test_a_leaked_signing_key_is_replaced(hosts, tmp_path):
    stolen = shutil.copytree(hosts.file.keys_dir, tmp_path / "stolen")
    forged = keys.issue(stolen, "thief", ["operator"], lifetime_s=600)
    with load(hosts):
        follow_leak_runbook(hosts, 2)
        for web in hosts.web:
            wait_for(lambda: http_status(web, "/v1/trade", forged, tls=trusting(hosts)) == 401)  # noqa: B023


@pytest.mark.parametrize("block", [3, 4], ids=["link key", "authority"])
def test_a_leaked_link_key_or_authority_is_replaced_and_its_holder_is_cut_off(
    hosts, tmp_path, block
):
    stolen = shutil.copytree(hosts.file.keys_dir, tmp_path / "stolen")
    settings = replace(hosts.file.shards[0], security=Security(str(stolen), tls=True))

    async def stay_connected_through_the_change():
        auth, greeting = LinkAuth(settings.security), hello(settings, CLIENT, 1)
        connection = await dial(auth, greeting, settings.addresses[1], lambda _: None)
        assert not connection.ended.is_set()
        await asyncio.to_thread(follow_leak_runbook, hosts, block)
        await asyncio.wait_for(connection.ended.wait(), TIMEOUT_S)
        shutil.copy(hosts.access.tls, stolen)  # It is no secret.
        assert not any((await probe(settings)).values())

    with sdk(hosts, hosts.gateways[0]) as long_running:
        long_running.book("X")
        with load(hosts):
            asyncio.run(stay_connected_through_the_change())
        if block == 4:  # It and the dashboard began by trusting only the old authority.
            hosts.start("gateway 1")
            long_running.book("X")
            path, token = "/api/call/ListInstruments", hosts.access.token()

            def is_relayed():
                with https(hosts, hosts.dashboard, path, token, "{}") as response:
                    return response.status == 200

            wait_for(is_relayed, "the dashboard to reconnect")
    hosts.wait_until_ready()


def test_the_lease_is_changed_one_node_at_a_time(hosts):
    with load(hosts) as keep_trading:
        for node in (1, 2, 3):
            with hosts.config_of(node).open("a") as config:
                config.write("[timing]\nheartbeat_ms = 100\npromise_ms = 1500\n")
            hosts.start(f"node {node}")
            hosts.wait_until_ready()
            keep_trading()
        lease = "quorumex_node_lease_remaining_seconds"
        wait_for(lambda: any(metric(at, lease) > 1 for at in hosts.metrics.values()), lease)


def test_an_expired_certificate_is_named_by_its_holder_and_its_peers(hosts, tmp_path):
    short = shutil.copytree(hosts.file.keys_dir, tmp_path / "short")

    def is_about_to_expire():
        """Give host 3 a certificate that lasts three seconds, and return whether it took it."""
        certs.issue(short, [], days=3 / 86_400)
        for name in ("link-tls.pem", "link-tls.key"):
            shutil.copy(short / name, hosts.keys_of(3))
        hosts.statuses()  # A node looks at its files for each new connection.
        return metric(hosts.metrics["node 3"], EXPIRY, certificate="link") < time.time() + 4

    wait_for(is_about_to_expire, "the reload")
    wait_for(lambda: "host3/keys/link-tls.pem expired on" in hosts.log("node 3"), "the expiry")
    said = run("status", "--config", hosts.file.path).stderr
    assert f"node 3 at {hosts.file.node(3).address}: its certificate has expired" in said
    hosts.start("node 1")
    for complaint in ("refused us: the node's", "refusing a process that dials us: its"):
        wait_for(lambda: f"{complaint} certificate has expired" in hosts.log("node 1"))  # noqa: B023
    check = run("config", "check", "--config", hosts.config_of(3), "--id", 3, status=2)
    assert "host3/keys/link-tls.pem expired on" in check.stderr

    follow_runbook("An expired certificate", hosts.root, stand_ins={"ssh": SSH})
    hosts.wait_until_ready()
