"""Order entry on the web port: unary calls over HTTP, and the Trade stream over WebSocket."""

import gzip
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection

import pytest
from google.protobuf.json_format import MessageToJson, ParseDict

from quorumex.gateway.settings import MAX_MESSAGE_BYTES, GatewaySettings
from quorumex.ops.config.file import Tunables
from quorumex.v1.exchange_pb2 import SubmitOrderResponse, TradeResponse
from support.clusters import another_gateway, leader_of, running_cluster, token_for
from support.connect import Answer, post
from support.processes import wait_for
from support.raw import batch, buy, connect
from support.web import metric
from support.websockets import http_status, websocket

SUBMIT = "ExchangeService/SubmitOrder"
PAGE, ELSEWHERE = "https://app.example", "https://other.example"
BAD_REQUEST = 400, "invalid_argument", "BAD_REQUEST", "not_applied"
TOO_LARGE = 429, "resource_exhausted", "TOO_LARGE", "not_applied"
GZIP, PROTO = {"Content-Encoding": "gzip"}, {"Content-Type": "application/proto"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    tunables = Tunables(gateway=GatewaySettings(allowed_origins=(PAGE,), max_streams_per_subject=4))
    with running_cluster(tmp_path_factory.mktemp("web"), tunables) as cluster:
        yield cluster
        assert "Traceback" not in cluster.gateway.log.read_text()


@pytest.fixture(scope="module")
def web(cluster):
    with connect(cluster) as operator:
        operator.list("WEB")
    return cluster.file.gateway.web_listen


@pytest.fixture
def token(cluster, symbol):
    """A token for ann, with a subject of this test's own."""
    return token_for(cluster, symbol, accounts=["ann"])


@pytest.fixture
def session(web, token):
    return post(web, "ExchangeService/OpenSession", {}, token).body["session"]


def order(order_id, **fields):
    return json.loads(MessageToJson(buy("WEB", order_id))) | fields


def as_json(*batch_arguments, **fields):
    return MessageToJson(batch(*batch_arguments, **fields))


def as_bytes(*batch_arguments, **fields):
    return batch(*batch_arguments, **fields).SerializeToString()


def last_error(link):
    """Return the reason, outcome and batch of the error that ends a stream, and its close code."""
    [message] = iter(link, None)
    return *map(message["error"].get, ("reason", "outcome", "batch")), link.close_code


def gauge(cluster, name, **labels):
    return metric(cluster.file.gateway.metrics_listen, f"quorumex_gateway_{name}", **labels)


@contextmanager
def frozen_followers(cluster):
    """Let the leader log what it is sent, but not commit it."""
    followers = set(cluster.nodes.values()) - {leader_of(cluster)}
    for node in followers:
        node.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for node in followers:
            node.signal(signal.SIGCONT)


# Unary calls


def test_an_order_is_placed_once_and_read_back(web, token):
    placed = post(web, SUBMIT, order("once"), token).body["result"]
    assert (placed["status"], placed["openQty"]) == ("ORDER_STATUS_OPEN", "10")
    assert "accepted" in placed["events"][0]
    again = post(web, SUBMIT, order("once"), token)
    assert (again.status, again.body["result"]["reason"]) == (200, "duplicate")
    names = {"account": "ann", "symbol": "WEB", "client_order_id": "once"}
    found = post(web, "ExchangeService/GetOrder", names, token).body
    assert found["order"]["orderId"] == placed["orderId"]
    missing = post(web, "ExchangeService/GetOrder", names | {"client_order_id": "no"}, token)
    assert missing.failure == (404, "not_found", "UNKNOWN_ORDER", None)


def test_each_form_of_body_places_its_order(web, token):
    def text(order_id):
        return json.dumps(order(order_id)).encode()

    for body, headers in [
        (text("charset"), {"Content-Type": "Application/JSON; charset=UTF-8"}),
        (text("headers"), {"Connect-Protocol-Version": "1", "Connect-Timeout-Ms": "9999999999"}),
        (b"\xef\xbb\xbf" + text("bom"), {}),
        (gzip.compress(text("gzip")), GZIP),
        (iter([text("chunked")[:9], text("chunked")[9:]]), {}),
        (text("largest").ljust(MAX_MESSAGE_BYTES), {}),
    ]:
        assert post(web, SUBMIT, body, token, headers).body["result"]["openQty"] == "10"
    binary = post(web, SUBMIT, buy("WEB", "binary").SerializeToString(), token, PROTO)
    assert binary.headers["Content-Type"] == "application/proto"
    assert SubmitOrderResponse.FromString(binary.body).result.open_qty == 10
    assert post(web, "ExchangeService/GetSymbolMap", b"", token, PROTO | GZIP).status == 200


def unimplemented(status):
    return status, "unimplemented", "BAD_REQUEST", "not_applied"


@pytest.mark.parametrize(
    ("body", "headers", "failure", "words"),
    [
        (b"", {}, BAD_REQUEST, "{}"),
        (b'{"account": "\xff"}', {}, BAD_REQUEST, "UTF-8"),
        (b"[" * 100_000, {}, BAD_REQUEST, "nested"),
        (b'{"qty": 1, "qty": 2}', {}, BAD_REQUEST, "twice"),
        (b'{"price": 10.25}', {}, BAD_REQUEST, "price must be a string"),
        (b'{"quantity": 1}', {}, BAD_REQUEST, '"quantity"'),
        (b'{"tif": "FOREVER"}', {}, BAD_REQUEST, '"FOREVER"'),
        (b"\xff", PROTO, BAD_REQUEST, "not a SubmitOrderRequest"),
        (b"{}", GZIP, BAD_REQUEST, "gzip"),
        (gzip.compress(b"{}")[:-2], GZIP, BAD_REQUEST, "gzip"),
        (gzip.compress(b"{}") * 2, GZIP, BAD_REQUEST, "gzip"),
        (gzip.compress(bytes(2 * MAX_MESSAGE_BYTES), 1), GZIP, TOO_LARGE, "bytes"),
        (bytes(MAX_MESSAGE_BYTES + 1), {}, TOO_LARGE, "bytes"),
        ([bytes(MAX_MESSAGE_BYTES + 1)], {}, TOO_LARGE, "bytes"),
        (b"{}", {"Content-Encoding": "br"}, unimplemented(501), "gzip or identity"),
        (b"{}", {"Content-Type": "application/x-www-form-urlencoded"}, unimplemented(415), "json"),
        (b"{}", {"Content-Type": "application/json; charset=latin1"}, unimplemented(415), "UTF-8"),
        (b"{}", {"Content-Type": 'é/;;="'}, unimplemented(415), "json"),
        (b"{}", {"Content-Type": None}, unimplemented(415), "json"),
        (b"{}", {"Connect-Protocol-Version": "2"}, BAD_REQUEST, "Connect-Protocol-Version"),
        (b"{}", {"Connect-Timeout-Ms": "5s"}, BAD_REQUEST, "Connect-Timeout-Ms"),
        (b"{}", {"Connect-Timeout-Ms": "0"}, BAD_REQUEST, "Connect-Timeout-Ms"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(cluster, web, body, headers, failure, words):
    answer = post(web, SUBMIT, body, token_for(cluster, "ann"), headers)
    assert answer.failure == failure
    assert words in answer.body["message"]


def test_only_a_post_to_a_unary_method_is_a_call(web, token):
    for method in ("ExchangeService/Buy", "ExchangeService/Trade", "AdminService/GetBook", "%ff"):
        answer = post(web, method, {}, token)
        assert answer.failure == (404, "unimplemented", "BAD_REQUEST", None)
    answer = post(web, SUBMIT, None, token, verb="GET")
    assert (answer.failure, answer.headers["Allow"]) == (unimplemented(405), "POST, OPTIONS")


@pytest.mark.parametrize(
    ("credentials", "failure"),
    [
        (lambda _: "é", (401, "unauthenticated", "BAD_TOKEN", "not_applied")),
        (lambda token: token, (503, "unavailable", "TIMED_OUT", "not_applied")),
    ],
    ids=["refused", "admitted"],
)
def test_only_a_valid_token_makes_it_wait_for_the_body(cluster, web, credentials, failure):
    headers = {"Content-Type": "application/json", "Content-Length": "100"}
    headers["Authorization"] = f"Bearer {credentials(token_for(cluster, 'ann'))}"
    with closing(HTTPConnection(web, timeout=90)) as link:
        link.request("POST", f"/quorumex.v1.{SUBMIT}", None, headers | {"Connect-Timeout-Ms": "50"})
        assert Answer.of(link.getresponse()).failure == failure


def test_a_call_past_its_rate_limit_is_told_when_to_retry_and_is_counted(cluster, web):
    token = token_for(cluster, "eve", tier="trader")
    answers = (post(web, SUBMIT, order(f"e{n}", account="eve"), token) for n in range(100_000))
    refused = next(answer for answer in answers if answer.status != 200)
    assert refused.failure == (429, "resource_exhausted", "RATE_LIMITED", "not_applied")
    assert 0 < int(refused.headers["Trailer-quorumex-retry-ms"]) <= 51
    assert refused.body["details"][1]["type"] == "google.rpc.RetryInfo"
    assert gauge(cluster, "failed_calls_total", reason="RATE_LIMITED") == 1


def test_an_operator_may_act_for_a_tenant(cluster, web):
    operator, tenant = token_for(cluster, "op", "operator"), {"quorumex-tenant": "acme"}
    assert post(web, SUBMIT, order("theirs"), operator, tenant).status == 200
    theirs = token_for(cluster, "ann", tenant="acme")
    listed = post(web, "ExchangeService/ListOpenOrders", {"account": "ann"}, theirs).body
    assert [each["clientOrderId"] for each in listed["orders"]] == ["theirs"]


# Origins


def test_a_page_of_an_allowed_origin_may_call_and_read_errors(web, token):
    asking = {"Origin": PAGE, "Access-Control-Request-Method": "POST", "Content-Type": None}
    preflight = post(web, SUBMIT, None, None, asking, verb="OPTIONS")
    assert (preflight.status, preflight.headers["Access-Control-Allow-Methods"]) == (204, "POST")
    assert "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    placed, refused = (post(web, SUBMIT, order("page"), t, {"Origin": PAGE}) for t in (token, None))
    assert (placed.status, refused.status) == (200, 401)
    for answer in (preflight, placed, refused):
        assert answer.headers["Access-Control-Allow-Origin"] == PAGE
        assert answer.headers["Vary"] == "Origin"
        assert "Access-Control-Allow-Credentials" not in answer.headers
    for origin in (PAGE, f"http://{web}"):
        assert http_status(web, "/v1/trade", token, headers={"Origin": origin}) == 101


@pytest.mark.parametrize("origin", [ELSEWHERE, f"{PAGE}.other.example", "null"])
def test_another_origin_cannot_trade_even_with_a_token_but_keeps_the_feeds(web, token, origin):
    headers = {"Origin": origin}
    for verb in ("OPTIONS", "POST"):
        answer = post(web, SUBMIT, order("elsewhere"), token, headers, verb)
        assert answer.failure == (403, "permission_denied", "FORBIDDEN", "not_applied")
        assert "Access-Control-Allow-Origin" not in answer.headers
    assert http_status(web, "/v1/trade", token, headers=headers) == 403
    assert http_status(web, "/v1/market?symbol=WEB", token, headers=headers) == 101


# The Trade stream


def test_each_message_is_answered_in_order_and_in_its_form(web, token, session):
    forms = [as_bytes, as_json] * 30  # More than the gateway reads ahead.
    with websocket(web, "/v1/trade", token, as_browser=True) as link:
        for n, form in enumerate(forms, 1):
            link.send(form(session, n, buy("WEB", f"f{n}"), with_events=True))
        link.stop_sending()
        answers = list(iter(link, None))
    assert list(map(type, answers)) == [bytes, dict] * 30
    responses = [
        TradeResponse.FromString(each) if type(each) is bytes else ParseDict(each, TradeResponse())
        for each in answers
    ]
    assert [response.batch for response in responses] == list(range(1, 61))
    assert all(response.results[0].events[0].HasField("accepted") for response in responses)


def test_a_session_is_the_same_on_both_transports(cluster, web, token, session):
    request = batch(session, 1, *(buy("WEB", f"both{n}") for n in range(1000)))
    with websocket(web, "/v1/trade?shard=0", token) as link, connect(cluster, token) as raw:
        link.send(MessageToJson(request))
        first = ParseDict(link(), TradeResponse())
        assert raw.trade(request) == [first]
    assert [result.reason for result in first.results] == [""] * 1000


def test_a_bad_message_ends_the_stream_after_the_answers_before_it(web, token, session):
    misspelt = {"session": session, "batch": 2, "commands": [{"submitOrder": {"quantity": 1}}]}
    for message, error in [
        (b"\xff", ("BAD_REQUEST", "unknown", None)),
        ("{", ("BAD_REQUEST", "unknown", None)),
        ('{"batch": "two", "firstAttempt": true}', ("BAD_REQUEST", "unknown", None)),
        (json.dumps(misspelt), ("BAD_REQUEST", "unknown", 2)),
        (json.dumps(misspelt | {"firstAttempt": True}), ("BAD_REQUEST", "not_applied", 2)),
        (as_bytes(session, 3), ("OUT_OF_ORDER", "not_applied", 3)),
    ]:
        with websocket(web, "/v1/trade", token) as link:
            link.send(as_json(session, 1), message)
            assert link() == {"batch": "1"}
            assert last_error(link) == (*error, 1008)


def test_a_message_may_be_as_large_as_on_grpc(web, token, session):
    with websocket(web, "/v1/trade", token) as link:
        link.send(as_json(session, 1).ljust(MAX_MESSAGE_BYTES))
        assert link() == {"batch": "1"}
        with suppress(ConnectionError):
            link.send(as_json(session, 2).ljust(MAX_MESSAGE_BYTES + 1))
        assert link() is None


def test_the_handshake_checks_the_shard_and_the_subjects_streams(web, token):
    assert http_status(web, "/v1/trade?shard=one", token) == 400
    assert http_status(web, "/v1/trade", token, headers={"quorumex-shard": "9"}) == 400
    with ExitStack() as held:
        for _ in range(4):
            held.enter_context(websocket(web, "/v1/trade", token))
        assert http_status(web, "/v1/trade", token) == 429
    wait_for(lambda: http_status(web, "/v1/trade", token) == 101, "the closed streams to be let go")


# Outages


def test_an_order_that_may_be_logged_is_never_called_unapplied(cluster, web, token, session):
    request = batch(session, 1, buy("WEB", "streamed"), timeout_ms=1000)
    with websocket(web, "/v1/trade", token) as link, ThreadPoolExecutor() as threads:
        post(web, SUBMIT, order("warm"), token)  # It opens the gateway's own session.
        with frozen_followers(cluster):
            unary = threads.submit(
                post, web, SUBMIT, order("unary"), token, {"Connect-Timeout-Ms": "1000"}
            )
            link.send(request.SerializeToString())
            _, streamed, number, close_code = last_error(link)
            status, _, _, called = unary.result().failure
    assert (number, close_code) == (1, 1013)
    assert (status, called) in {(504, "unknown"), (503, "not_applied")}
    for order_id, outcome in (("streamed", streamed), ("unary", called)):
        reason = post(web, SUBMIT, order(order_id), token).body["result"].get("reason")
        assert reason in {"unknown": (None, "duplicate"), "not_applied": (None,)}[outcome]


@pytest.mark.slow
def test_a_drain_answers_what_it_has_and_takes_no_more(cluster, token, session):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
    body, path = json.dumps(order("drained")), f"/quorumex.v1.{SUBMIT}"
    with (
        another_gateway(cluster) as (gateway, _, web),
        closing(HTTPConnection(web, timeout=90)) as begun,
        closing(HTTPConnection(web, timeout=90)) as idle,
        websocket(web, "/v1/trade", token) as link,
    ):
        for connection in (begun, idle):
            connection.request("POST", path, "{}", headers)
            connection.getresponse().read()
        begun.request("POST", path, None, headers | {"Content-Length": str(len(body))})
        link.send(as_json(session, 1))
        assert link() == {"batch": "1"}
        gateway.ask_to_stop()
        assert last_error(link) == ("DRAINING", None, None, 1013)
        idle.request("POST", path, body, headers)
        assert Answer.of(idle.getresponse()).failure[2:] == ("DRAINING", "not_applied")
        begun.send(body.encode())
        assert Answer.of(begun.getresponse()).body["result"]["openQty"] == "10"
        gateway.wait()
        assert not gateway.has_failed
