"""Malformed, oversized and unfinished requests, on every port: each is refused with its cause."""

import gzip
import select
import socket
import threading
from contextlib import ExitStack, suppress

import pytest

from quorumex.client import NotAppliedError, RefusedError
from quorumex.client.commands import Cancel
from quorumex.cluster.settings import Address
from quorumex.gateway.transport.request_heads import MAX_HEAD_BYTES, MAX_TOTAL_BYTES
from quorumex.v1.exchange_pb2 import TradeRequest
from support.clusters import client_of, running_cluster, token_for
from support.connect import post
from support.processes import TIMEOUT_S
from support.raw import connect, failure
from support.web import fetch

MULTI_LEG = "/quorumex.v1.ExchangeService/SubmitMultiLeg"
EMPTY_LEGS = b"\x1a\x00" * 2_000_000
BAD_REQUEST = "INVALID_ARGUMENT", "BAD_REQUEST", "not_applied"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("refusals"), dashboard=True) as cluster:
        yield cluster
        for child in (cluster.gateway, cluster.dashboard):
            assert "Traceback" not in child.log.read_text()


def link_to(address):
    at = Address.parse(address)
    return socket.create_connection((at.host, at.port), TIMEOUT_S)


def test_a_call_with_no_token_is_refused_without_waiting_for_its_request(cluster):
    sent = threading.Event()
    with connect(cluster) as raw:
        call = raw.channel.stream_unary(MULTI_LEG)
        refusal = failure(call, iter(sent.wait, True), timeout=TIMEOUT_S)
        sent.set()
    assert refusal == ("UNAUTHENTICATED", "NO_TOKEN", "not_applied")


def test_a_request_that_cannot_be_parsed_or_would_swell_is_a_bad_request(cluster):
    token = token_for(cluster, "ann", tier="trader")
    with connect(cluster, token) as raw:
        for data in (b"\xff", b"\xff" * 9000, EMPTY_LEGS, EMPTY_LEGS):
            assert failure(raw.signing.unary_unary(MULTI_LEG), data) == BAD_REQUEST
        follow = raw.signing.unary_stream("/quorumex.v1.ExchangeService/FollowOrders")
        assert failure(next, follow(b"\xff"))[1] == "BAD_REQUEST"
        health = raw.channel.unary_unary("/grpc.health.v1.Health/Check")
        assert [failure(health, d)[1] for d in (b"\xff", EMPTY_LEGS)] == [
            "BAD_REQUEST",
            "TOO_LARGE",
        ]
        batch = TradeRequest(session=raw.open_session(), batch=1, first_attempt=True)
        batch.commands.add().submit_multi_leg.MergeFromString(EMPTY_LEGS[:100_000])
        assert failure(raw.trade, batch) == BAD_REQUEST
    web, binary = cluster.file.gateway.web_listen, {"Content-Type": "application/proto"}
    for body, headers in ((EMPTY_LEGS, binary), ({"legs": [{}] * 50_000}, {})):
        answer = post(web, "ExchangeService/SubmitMultiLeg", body, token, headers)
        assert "more than 4096 values" in answer.body["message"]


def test_the_sdk_does_not_retry_what_grpc_itself_finds_too_large(cluster):
    for size in (9000, 20_000):
        with client_of(cluster, "x" * size, timeout_s=TIMEOUT_S) as client:
            with pytest.raises(RefusedError, match="long") as caught:
                client.book("X")
            assert caught.value.reason == "bad_token"
            with pytest.raises(NotAppliedError, match="long"):
                client.execute(Cancel("ann", "X", "1"))
    with client_of(cluster, timeout_s=TIMEOUT_S) as client, pytest.raises(RefusedError) as caught:
        client.book("X" * 5_000_000)
    assert caught.value.reason == "too_large"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{}", 400, "not gzip"),
        (gzip.compress(b"{}")[:-2], 400, "one gzip stream"),
        (gzip.compress(bytes(1 << 20)), 413, "at most"),
        (gzip.compress(b"{}"), 200, "instruments"),
    ],
    ids=["plain", "cut", "bomb", "good"],
)
def test_the_dashboard_says_what_is_wrong_with_a_gzip_body(cluster, body, status, words):
    headers = {"Authorization": f"Bearer {token_for(cluster, 'ann')}", "Content-Encoding": "gzip"}
    answer = fetch(cluster.file.config.dashboard.listen, "/api/call/ListInstruments", body, headers)
    assert (answer[0], words in answer[1]) == (status, True)


def test_unfinished_headers_cannot_fill_the_web_ports_memory(cluster):
    line, web = b"A: %b\r\n" % (b"a" * 30_000), cluster.file.gateway.web_listen
    head = b"GET / HTTP/1.1\r\n" + line * (MAX_HEAD_BYTES // len(line))
    with link_to(web) as link:
        link.sendall(head + line)
        assert link.recv(12) == b"HTTP/1.1 431"
    with ExitStack() as stack:
        modest = stack.enter_context(link_to(web))
        modest.sendall(b"GET /v1/market HTTP/1.1\r\n")
        links = [stack.enter_context(link_to(web)) for _ in range(MAX_TOTAL_BYTES // len(head) + 2)]
        for link in links:
            with suppress(ConnectionError):
                link.sendall(head)
        assert select.select([modest, *links], [], [], TIMEOUT_S)[0][0] is not modest
        modest.sendall(b"Host: x\r\n\r\n")
        assert modest.recv(12) == b"HTTP/1.1 401"
