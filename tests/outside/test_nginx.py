"""Trading as a company would set it up: its own authority, a real token issuer, and nginx."""

import json
import shutil
import signal
import socket
import ssl
import time
from contextlib import ExitStack
from decimal import Decimal
from types import SimpleNamespace
from urllib import request

import jwt
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from quorumex.client import (
    AddInstrument,
    Client,
    NewOrder,
    QuorumexError,
    RefusedError,
    Side,
    UnavailableError,
)
from quorumex.cluster.settings import Security
from quorumex.gateway.settings import GatewaySettings, Issuer
from quorumex.ops.config.file import Tunables
from quorumex.ops.security import certs
from quorumex.v1.exchange_pb2 import GetBookRequest, TradeRequest
from quorumex.v1.market_data_pb2 import SubscribeRequest
from support import issuer as issuers
from support.clusters import another_gateway, client_of, running_cluster
from support.nginx import DEFAULT_TIMEOUT_S, running_nginx
from support.processes import run, wait_for
from support.raw import batch, buy, connect, failure
from support.websockets import http_status, websocket

TEN = Decimal(10)

pytestmark = [
    pytest.mark.outside,
    pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not on PATH"),
    pytest.mark.skipif(not shutil.which("node"), reason="node is not on PATH"),
    pytest.mark.skipif(
        not (issuers.FOLDER / "node_modules").is_dir(),
        reason="run `npm install --no-package-lock` in tests/outside/issuer",
    ),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """nginx in front of two gateways and one that is down. The system trusts their authority."""
    folder = tmp_path_factory.mktemp("company")
    authority, public = folder / "ca.pem", (folder / "market.pem", folder / "market.key")
    certs.issue(folder, ["127.0.0.1"])
    for path in public:
        path.with_stem("gateway").rename(path)
    certs.issue(folder, ["market.example", "127.0.0.1"])

    with ExitStack() as held:
        held.enter_context(pytest.MonkeyPatch.context()).setenv("SSL_CERT_FILE", str(authority))
        issuer = held.enter_context(issuers.running_issuer(*public, authority))
        claims = {"tenant_claim": "organization", "default_tenant": "programs"}
        settings = GatewaySettings(
            tls_cert=str(folder / "gateway.pem"),
            tls_key=str(folder / "gateway.key"),
            issuers=(Issuer(issuer.url, issuer.metadata["jwks_uri"], **claims),),
        )
        tunables = Tunables(security=Security(tls=True), gateway=settings)
        cluster = held.enter_context(running_cluster(folder / "cluster", tunables))
        other, *addresses = held.enter_context(another_gateway(cluster))
        unused = held.enter_context(socket.socket())
        unused.bind(("127.0.0.1", 0))
        down = [f"127.0.0.1:{unused.getsockname()[1]}"] * 2
        own = cluster.address, cluster.file.gateway.web_listen
        nginx = held.enter_context(running_nginx(folder, [own, addresses, down]))
        operator = held.enter_context(client_of(cluster))
        yield SimpleNamespace(
            cluster=cluster,
            gateways=(cluster.gateway, other),
            issuer=issuer,
            nginx=nginx,
            operator=operator,
            tls=ssl.create_default_context(cafile=authority),
            client=lambda token, **more: Client(nginx.address, token=token, tls=True, **more),
            raw=lambda token: connect(cluster, token, address=nginx.address),
        )


@pytest.fixture
def symbol(site, symbol):
    site.operator.execute(AddInstrument(symbol))
    return symbol


def post(site, method, fields, token):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
    url = f"https://{site.nginx.web}/quorumex.v1.ExchangeService/{method}"
    opener = request.build_opener(request.ProxyHandler({}), request.HTTPSHandler(context=site.tls))
    with opener.open(request.Request(url, json.dumps(fields).encode(), headers)) as reply:
        return json.load(reply)


def test_a_person_trades_with_programs_of_every_algorithm(site, symbol, monkeypatch):
    algorithms = "RS256", "PS256", "ES256", "Ed25519", "EdDSA"
    tokens = [site.issuer.program_token(name) for name in algorithms]
    for name, token in zip(algorithms, tokens, strict=True):
        assert jwt.get_unverified_header(token)["alg"] == name
        with site.client(token) as program:
            assert not program.execute(NewOrder(name, symbol, Side.SELL, 2, TEN)).rejected
    tokens.append(site.issuer.sign_in("ann")["access_token"])
    with site.client(tokens[-1]) as ann:
        assert len(ann.execute(NewOrder("ann", symbol, Side.BUY, 11, TEN)).trades) == 5
    with client_of(site.cluster, tenant="acme") as operator:
        assert [order.symbol for order in operator.open_orders("ann")] == [symbol]

    monkeypatch.setenv("QUORUMEX_TOKEN", tokens[-1])
    monkeypatch.setenv("QUORUMEX_CA", "system")
    assert "is open" in run("book", symbol, "--connect", site.nginx.address).stdout
    logs = "".join(log.read_text() for log in (*site.nginx.logs, site.cluster.gateway.log))
    assert not any(token.rpartition(".")[2] in logs for token in tokens)


def test_the_issuers_other_tokens_are_refused_with_the_cause(site, symbol):
    signed_in, bound = site.issuer.sign_in("ann"), site.issuer.program_token(dpop=True)
    for token, cause in [(signed_in["id_token"], "an ID token"), (bound, "DPoP")]:
        with site.client(token) as client, pytest.raises(RefusedError, match=cause):
            client.book(symbol)
        assert http_status(site.nginx.web, "/v1/trade", token, tls=site.tls) == 401
        with site.raw(token) as raw, raw.idle_requests() as requests:
            large = buy(symbol, "x" * (1 << 20))  # It is refused while nginx is still sending it.
            refusal = "UNAUTHENTICATED", "BAD_TOKEN"
            assert failure(raw.exchange.SubmitOrder, large) == (*refusal, "not_applied")
            assert failure(list, raw.exchange.Trade(requests))[:2] == refusal


def test_a_stream_outlasts_a_mebibyte(site, symbol):
    with site.raw(site.issuer.program_token()) as raw:
        session, padded = raw.open_session(), TradeRequest(session="x" * (1 << 19))
        batches = [batch(session, n, buy(symbol, str(n), account="RS256")) for n in range(1, 7)]
        # Of two values for a field, the later counts.
        requests = (padded.SerializeToString() + each.SerializeToString() for each in batches)
        trade = raw.signing.stream_stream("/quorumex.v1.ExchangeService/Trade")
        assert len(list(trade(requests))) == 6
        assert raw.exchange.GetBook(GetBookRequest(symbol=symbol)).bids[0].qty == 60


def test_idle_streams_stay_open(site, symbol):
    token, web = site.issuer.program_token(), site.nginx.web
    page = {"tls": site.tls, "as_browser": True, "headers": {"Origin": f"https://{web}"}}
    with (
        site.raw(token) as raw,
        raw.idle_requests() as requests,
        websocket(web, f"/v1/market?symbol={symbol}", token, **page) as web_feed,
        websocket(web, "/v1/trade", token, **page) as web_trade,
    ):
        trade = raw.exchange.Trade(requests)
        feed = raw.market_data.Subscribe(SubscribeRequest(symbols=[symbol]))
        health = HealthStub(raw.channel).Watch(HealthCheckRequest())
        assert next(health).status == HealthCheckResponse.SERVING
        assert next(feed)
        assert web_feed()
        time.sleep(2 * DEFAULT_TIMEOUT_S)  # The silence is what is tested.

        raw.requests.put(batch(raw.open_session(), 1, buy(symbol, "1", account="RS256")))
        assert next(trade).results[0].order_id
        assert next(feed)
        assert web_feed()
        assert health.is_active()
        session = post(site, "OpenSession", {}, token)["session"]
        order = {"account": "RS256", "symbol": symbol, "clientOrderId": "2", "price": "9"}
        commands = [{"submitOrder": order | {"side": "SIDE_BUY", "qty": 1}}]
        web_trade.send(json.dumps({"session": session, "batch": 1, "commands": commands}))
        assert web_trade()["results"][0]["orderId"]


def test_orders_apply_once_while_tokens_expire_and_gateways_restart(site, symbol):
    tokens, sent = [], []

    def token():
        if not tokens or jwt.decode(tokens[-1], options=unchecked)["exp"] < time.time() + 1:
            tokens.append(site.issuer.program_token(lifetime_s=3))
        return tokens[-1]

    def trades():
        sent.append(client.send(NewOrder("RS256", symbol, Side.BUY, 1, TEN)))
        return True

    unchecked = {"verify_signature": False}
    with site.client(token, timeout_s=90) as client:
        for gateway, stop in zip(site.gateways, (signal.SIGKILL, signal.SIGTERM), strict=True):
            started = gateway.log.read_text().count("leads shard")
            trades()
            sent[-1].result()
            gateway.signal(stop)
            wait_for(lambda: trades() and not gateway.is_running)  # noqa: B023
            site.cluster.start(gateway)
            wait_for(lambda: trades() and gateway.log.read_text().count("leads shard") > started)  # noqa: B023
        wait_for(lambda: trades() and len(tokens) > 2)
        assert not any(future.result().rejected for future in sent)
        assert client.book(symbol).bids[0].qty == len(sent)


def test_a_client_leaves_a_frozen_gateway_although_nginx_answers_its_pings(site, symbol):
    def is_placed():
        try:
            return not client.execute(NewOrder("RS256", symbol, Side.BUY, 1, TEN)).rejected
        except QuorumexError:
            return False

    def trade_streams_ended():
        return site.nginx.logs[1].read_text().count("ExchangeService/Trade")

    with site.client(site.issuer.program_token(), timeout_s=1) as client, ExitStack() as frozen:
        wait_for(is_placed)
        for gateway in site.gateways:
            gateway.signal(signal.SIGSTOP)
            frozen.callback(gateway.signal, signal.SIGCONT)
        assert not is_placed()
        ended = trade_streams_ended()
        wait_for(lambda: not is_placed() and trade_streams_ended() > ended, "a new stream")
        frozen.close()
        wait_for(is_placed)


def test_a_misconfigured_proxy_is_named(site, tmp_path):
    token, company = site.issuer.program_token(), site.cluster.root.parent
    certs.issue(tmp_path, [])  # Not the gateways' authority.
    for name in ("market.pem", "market.key"):
        shutil.copy(company / name, tmp_path)
    gateways = [(site.cluster.address, site.cluster.file.gateway.web_listen)] * 3
    with running_nginx(tmp_path, gateways) as nginx:
        for address, cause in [(nginx.address, "answers HTTP 502"), (nginx.web, "HTTP/2")]:
            client = Client(address, token=token, tls=True, timeout_s=1)
            with client, pytest.raises(UnavailableError, match=cause):
                client.book("X")
        assert "certificate verify error" in nginx.logs[0].read_text()
