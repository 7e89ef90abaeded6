"""The nodes' wire protocol: a bad frame or handshake closes that connection, and nothing else."""

import socket
import struct

import msgspec
import pytest

from quorumex.cluster.net.auth import LinkAuth
from quorumex.cluster.net.connection import frame, take_frame
from quorumex.cluster.protocol.messages import (
    CLIENT,
    VERSION,
    Hello,
    Open,
    Proof,
    Request,
    Status,
    decode_challenge,
    decode_from_node,
)
from quorumex.cluster.raft.messages import Append
from quorumex.cluster.raft.records import Entry
from quorumex.cluster.state_machine.inputs import Batch, SessionId
from quorumex.venue.schema.rules import RULES_VERSION
from support.processes import run
from support.raw import buy, connect


def exchange_until_closed(cluster, node, data, greeting=None):
    """Send bytes to a node, and return what it sends until it closes the connection.

    With a `greeting`, the handshake is completed first.
    """
    settings, received = cluster.file.shards[0], b""
    address = settings.addresses[node]
    with socket.create_connection((address.host, address.port), timeout=60) as link:
        if greeting is not None:
            link.sendall(frame(greeting))
            size, _ = struct.unpack("<IQ", link.recv(12, socket.MSG_WAITALL))
            challenge = decode_challenge(link.recv(size, socket.MSG_WAITALL))
            data = frame(LinkAuth(settings.security).answer(greeting, challenge)) + data
        try:
            link.sendall(data)
            while chunk := link.recv(65536):
                received += chunk
        except ConnectionError:
            pass
    return received


def hello(cluster, node, /, **changes):
    fields = {"cluster": cluster.file.config.cluster, "shard": 0, "sender": CLIENT}
    fields |= {"receiver": node, "version": VERSION, "promise_ms": 300, "durability": "disk"}
    return Hello(**fields | changes)


def test_a_bad_frame_closes_that_connection_only(shared_cluster):
    cluster, leader = shared_cluster, shared_cluster.leader()
    follower, before = leader % 3 + 1, cluster.statuses()
    greeting = with_introduction(cluster, leader, {"rules": RULES_VERSION})
    term = before[leader].term
    too_big = Batch(SessionId(1, 1), "me", 1, 0, bytes(5 << 20))
    for data in [
        b"GET / HTTP/1.1\r\nHost: example\r\n\r\n",
        struct.pack("<IQ", 2**32 - 1, 0),
        frame(greeting)[:-1] + b"\xff",
        frame("hello?"),
        frame(greeting) + frame(Proof(bytes(32))),
    ]:
        exchange_until_closed(cluster, leader, data)
    for data in [
        struct.pack("<IQ", 17 << 20, 0),
        frame([102, "not", "a", "request"]),
        frame(greeting),
        frame(Request(1, term, too_big)),
    ]:
        exchange_until_closed(cluster, leader, data, greeting)
    gappy = Append(term, 0, 0, [Entry(5, term, 0)], 0, 0.0, 0)
    as_leader = with_introduction(
        cluster, follower, {"lineage": before[leader].lineage}, sender=leader
    )
    exchange_until_closed(cluster, follower, frame(gappy), as_leader)

    assert [s.pid for s in cluster.statuses().values()] == [s.pid for s in before.values()]
    with connect(cluster) as raw:
        raw.list("X")
        assert not raw.exchange.SubmitOrder(buy("X", "1")).result.reason


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"version": 2}, "protocol version 1, not 2"),
        ({"cluster": "other"}, "not 'other'"),
        ({"shard": 4}, "shard 0, not 4"),
        ({"receiver": 2}, "node 1, not node 2"),
        ({"sender": 2, "promise_ms": 900}, "promise_ms is 300 here, not 900"),
        ({"sender": 2, "durability": "memory"}, "durability is 'disk' here"),
        ({"sender": 1}, "another node has the id 1"),
    ],
)
def test_a_mismatched_peer_is_told_why_it_is_refused(shared_cluster, changes, reason):
    received = exchange_until_closed(shared_cluster, 1, frame(hello(shared_cluster, 1, **changes)))
    assert reason in decode_from_node(received[12:]).reason


def with_introduction(cluster, node, introduction, **changes):
    return hello(cluster, node, nonce=bytes(16) + msgspec.msgpack.encode(introduction), **changes)


def messages_in(data):
    buffer = bytearray(data)
    return list(iter(lambda: take_frame(buffer, decode_from_node, len(data)), None))


def test_a_new_cluster_serves_only_under_the_newest_rules(shared_cluster):
    [leader] = (status for status in shared_cluster.statuses().values() if status.serving)
    assert leader.rules == RULES_VERSION
    shown = run("status", "--dir", shared_cluster.root).stdout
    assert f"rules version {RULES_VERSION} is in force\n" in shown


def test_a_client_that_lacks_the_rules_gets_a_status_but_not_the_service(shared_cluster):
    leader = shared_cluster.leader()
    term = shared_cluster.statuses()[leader].term
    requests = frame(Request(1, term, Open("me")))
    received = exchange_until_closed(
        shared_cluster, leader, requests, hello(shared_cluster, leader)
    )
    assert {type(message) for message in messages_in(received)[:-1]} == {Status}
    assert "has only version 1; upgrade it" in messages_in(received)[-1].reason


def test_an_introduction_from_a_later_release_is_understood(shared_cluster):
    later = {"features": ["lineage", "later"], "rules": RULES_VERSION + 1, "later": [1, 2]}
    greeting = with_introduction(shared_cluster, 1, later)
    received = exchange_until_closed(shared_cluster, 1, frame("end"), greeting)
    assert isinstance(messages_in(received)[0], Status)
    garbled = with_introduction(shared_cluster, 1, {"rules": "many"})
    assert not exchange_until_closed(shared_cluster, 1, frame("end"), garbled)
