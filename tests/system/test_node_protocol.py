"""The nodes' wire protocol: a bad frame or handshake closes that connection, and nothing else."""

import socket
import struct

import pytest

from quorumex.cluster.net.auth import LinkAuth
from quorumex.cluster.net.connection import frame
from quorumex.cluster.protocol.messages import (
    CLIENT,
    VERSION,
    Hello,
    Proof,
    Request,
    decode_challenge,
    decode_from_node,
)
from quorumex.cluster.raft.messages import Append
from quorumex.cluster.raft.records import Entry
from quorumex.cluster.state_machine.inputs import Batch, SessionId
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
    greeting, term = hello(cluster, leader), before[leader].term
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
    exchange_until_closed(cluster, follower, frame(gappy), hello(cluster, follower, sender=leader))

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
