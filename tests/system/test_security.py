"""Keys, TLS, and the limits that a gateway puts on its callers."""

import asyncio
import os
import select
import shutil
import socket
import ssl
from contextlib import ExitStack
from decimal import Decimal

import grpc
import pytest
from msgspec.structs import replace

from quorumex.client import AddInstrument, Client, NewOrder, Side, UnavailableError
from quorumex.cluster.net.probe import probe
from quorumex.cluster.settings import Address, Security
from quorumex.gateway.settings import GatewaySettings, Tier
from quorumex.ops.config.file import Tunables
from quorumex.ops.security import certs, signing_key
from quorumex.v1.admin_pb2 import FollowEventsRequest
from quorumex.v1.exchange_pb2 import FollowOrdersRequest, ListInstrumentsRequest
from quorumex.v1.market_data_pb2 import SubscribeRequest
from support.clusters import another_gateway, client_of, running_cluster, token_for
from support.processes import run, wait_for
from support.raw import batch, buy, connect, failure
from support.websockets import http_status, websocket

EXAMPLE = os.path.join(os.path.dirname(__file__), "../../examples/cluster.toml")


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    tunables = Tunables(security=Security(tls=True))
    with running_cluster(tmp_path_factory.mktemp("secure"), tunables) as cluster:
        with client_of(cluster) as client:
            client.execute(AddInstrument("X"))
        yield cluster


def test_only_the_owner_can_read_the_keys(secure):
    files = [secure.file.keys_dir, *secure.file.keys_dir.iterdir()]
    assert len(files) == 10
    assert not any(path.stat().st_mode & 0o077 for path in files)


def test_clients_need_tls_and_check_the_gateway(secure, tmp_path):
    token, authority = token_for(secure, "ann"), secure.access.tls
    with Client(secure.address, token=token, tls=authority) as client:
        assert not client.execute(NewOrder("ann", "X", Side.BUY, 1, Decimal(1))).rejected
    trusting = ssl.create_default_context(cafile=authority)
    web = secure.file.gateway.web_listen
    assert http_status(web, "/v1/market?symbol=X", token, tls=trusting) == 101
    own_page = {"Origin": f"https://{web}"}
    assert http_status(web, "/v1/trade", token, tls=trusting, headers=own_page) == 101

    certs.issue(tmp_path, ["127.0.0.1"])
    for tls, advice in [(False, "QUORUMEX_CA"), (tmp_path / "ca.pem", "TLS to .* failed")]:
        client = Client(secure.address, token=token, tls=tls, timeout_s=1)
        with client, pytest.raises(UnavailableError, match=advice):
            client.book("X")

    signed = run("token", "bob", "--dir", secure.root).stdout
    environment = os.environ | {"QUORUMEX_TOKEN": signed, "QUORUMEX_CA": str(authority)}
    assert "X is open" in run("book", "X", "--connect", secure.address, env=environment).stdout
    assert (
        "operator" in run("status", "--connect", secure.address, env=environment, status=1).stderr
    )
    assert "holds shard 0" in run("backup", tmp_path / "backup", "--dir", secure.root).stdout


@pytest.mark.parametrize("lacking", ["nothing", "the key", "the certificate", "tls"])
def test_nodes_answer_only_to_the_clusters_key_and_certificate(secure, tmp_path, lacking):
    folder = shutil.copytree(secure.file.keys_dir, tmp_path / "keys")
    if lacking == "the key":
        (folder / "link.key").write_text("0" * 64)
    if lacking == "the certificate":  # It trusts the nodes, but they do not trust it.
        certs.issue(tmp_path, [])
        for name in ("link-tls.pem", "link-tls.key"):
            shutil.copy(tmp_path / name, folder)
    settings = replace(secure.file.shards[0], security=Security(str(folder), lacking != "tls"))
    answered = [status is not None for status in asyncio.run(probe(settings)).values()]
    assert answered == [lacking == "nothing"] * 3


@pytest.mark.slow
def test_a_deployment_says_what_it_lacks(tmp_path):
    config = tmp_path / "cluster.toml"
    shutil.copy(EXAMPLE, config)
    assert "`quorumex keys`" in run("gateway", "--config", config, status=1).stderr
    run("keys", "--config", config)
    exposed = "--config", config, "--listen", "0.0.0.0:7400"
    assert "--allow-plaintext" in run("gateway", *exposed, status=2).stderr

    config.write_text(config.read_text().replace("127.0.0.1:7401", "192.0.2.1:7401"))
    assert "--allow-plaintext" in run("node", "--config", config, "--id", 1, status=2).stderr
    config.write_text(config.read_text() + "[security]\ntls = true\n")
    assert "`quorumex certs`" in run("gateway", "--config", config, status=1).stderr
    assert "192.0.2.1" in run("certs", "--config", config, "--host", "market.example").stderr
    (tmp_path / "keys/link.key").chmod(0o644)
    assert "chmod 600" in run("gateway", "--config", config, status=1).stderr


def test_streams_symbols_and_connections_are_limited(tmp_path):
    gateway = GatewaySettings(max_streams_per_subject=2, max_connections=6)
    with running_cluster(tmp_path, Tunables(gateway=gateway)) as cluster, ExitStack() as held:
        raw = held.enter_context(connect(cluster, token := token_for(cluster, "ann")))
        operator, web = held.enter_context(connect(cluster)), cluster.file.gateway.web_listen
        operator.list("X")

        def subscribe(*symbols):
            next(stream := raw.market_data.Subscribe(SubscribeRequest(symbols=symbols)))
            return stream

        assert failure(subscribe, *["X"] * 257)[0] == "INVALID_ARGUMENT"
        assert failure(subscribe, "X", "?")[1] == "UNKNOWN_SYMBOL"
        assert http_status(web, "/v1/market?symbol=Y", token) == 404
        streams = [subscribe("X"), held.enter_context(websocket(web, "/v1/market?symbol=X", token))]
        assert failure(subscribe, "X")[1] == "TOO_MANY_STREAMS"
        assert http_status(web, "/v1/market?symbol=X", token) == 429
        streams[0].cancel()
        wait_for(lambda: http_status(web, "/v1/market?symbol=X", token) == 101, "a free place")

        for address in map(Address.parse, (cluster.address, web)):
            links = [socket.create_connection((address.host, address.port)) for _ in range(7)]
            for link in links:
                held.enter_context(link)
        late = held.enter_context(connect(cluster, options=[("grpc.use_local_subchannel_pool", 1)]))
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            late.exchange.ListInstruments(ListInstrumentsRequest())
        # Which of them are refused depends on how soon earlier connections have closed.
        refused, _, _ = select.select(links, [], [], 60)
        assert refused[0].recv(100).startswith(b"HTTP/1.1 503")
        assert operator.exchange.ListInstruments(ListInstrumentsRequest()).instruments


def test_a_draining_gateway_answers_what_it_has_taken_and_sends_the_rest_elsewhere(secure):
    with (
        another_gateway(secure) as (process, address, _),
        connect(secure, address=address) as raw,
        raw.idle_requests() as requests,
    ):
        session, stream = raw.open_session(), raw.exchange.Trade(requests)
        feed = raw.market_data.Subscribe(SubscribeRequest(symbols=["X"]))
        next(feed)
        for number in range(1, 41):
            orders = [buy("X", f"{number}-{n}", account="dan") for n in range(100)]
            raw.requests.put(batch(session, number, *orders))
        answered = [next(stream)]
        process.ask_to_stop()
        assert failure(answered.extend, stream)[:2] == ("UNAVAILABLE", "DRAINING")
        assert failure(list, feed)[1] == "DRAINING"
        wait_for(lambda: not process.is_running, "the gateway to end")
        assert not process.has_failed
    with client_of(secure) as client:
        assert len(client.open_orders("dan")) == 100 * len(answered)


def test_revoking_a_key_ends_its_streams_and_the_sdk_changes_to_the_new_one(tmp_path):
    gateway = GatewaySettings(tiers={"slow": Tier(0.1, 3)})
    with running_cluster(tmp_path, Tunables(gateway=gateway)) as cluster, ExitStack() as held:
        tokens, web = [token_for(cluster, "ann", "operator")], cluster.file.gateway.web_listen
        client = held.enter_context(client_of(cluster, lambda: tokens[-1]))
        client.execute(AddInstrument("X"))
        updates = held.enter_context(client.follow("bob"))
        next(updates)

        raw = held.enter_context(connect(cluster, tokens[0]))
        streams = [
            raw.market_data.Subscribe(SubscribeRequest(symbols=["X"]), timeout=20),
            raw.exchange.FollowOrders(FollowOrdersRequest(account="ann"), timeout=20),
            raw.admin.FollowEvents(FollowEventsRequest(), timeout=20),
        ]
        paths = "/v1/market?symbol=X", "/v1/orders?account=ann", "/v1/trade"
        sockets = [held.enter_context(websocket(web, path, tokens[0])) for path in paths]
        slow = held.enter_context(connect(cluster, token_for(cluster, "dan", tier="slow")))
        streams.append(slow.exchange.Trade(held.enter_context(slow.idle_requests()), timeout=20))
        session = slow.open_session()
        for number, count in ((1, 1), (2, 10)):  # The second has to wait for its rate limit.
            orders = [buy("X", f"{number}-{n}", account="dan") for n in range(count)]
            slow.requests.put(batch(session, number, *orders))
        for stream in streams:
            next(stream)

        signing_key.create(cluster.file.keys_dir, keep_old=False)
        for stream in streams:
            assert failure(list, stream)[:2] == ("UNAUTHENTICATED", "BAD_TOKEN")
            assert "withdrawn" in stream.details()
        for receive in sockets:
            assert [*iter(receive, None)][-1]["error"]["reason"] == "BAD_TOKEN"

        placed = client.send(NewOrder("bob", "X", Side.BUY, 1, Decimal(1)))
        tokens.append(token_for(cluster, "ann", "operator"))
        assert not placed.result().rejected
        assert next(update for update in updates if update.events)
        assert len(client.open_orders("dan")) == 1


def test_stray_bytes_and_tokens_stay_out_of_the_log(shared_cluster):
    web, token = (
        Address.parse(shared_cluster.file.gateway.web_listen),
        token_for(shared_cluster, "a"),
    )
    upgrade = "GET /v1/orders?account=a HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\n"
    upgrade += (
        f"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nAuthorization: Bearer {token}\r\n"
    )
    for request, status in [
        ("\x16\x03\x01 \r\n\r\n", b"400"),
        (f"GET /{'x' * 40_000} HTTP/1.1\r\n\r\n", b"400"),
        (f"{upgrade}Sec-WebSocket-Key: é\r\n\r\n", b"400"),
        (
            f"{upgrade}Sec-WebSocket-Key: {'A' * 22}==\r\nSec-WebSocket-Protocol: {token}\r\n\r\n",
            b"101",
        ),
    ]:
        with socket.create_connection((web.host, web.port), timeout=60) as link:
            link.sendall(request.encode())
            assert link.recv(100).split()[1] == status
    log = shared_cluster.gateway.log.read_text()
    assert "Traceback" not in log
    assert token not in log
