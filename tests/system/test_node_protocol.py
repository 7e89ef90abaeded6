"""A bad frame or a stranger costs one connection, and nothing else."""

import socket
import struct

import pytest

from quorumex.cluster.inputs import Batch, SessionId
from quorumex.cluster.net.connection import frame
from quorumex.cluster.protocol import CLIENT, VERSION, Hello, Request, decode_from_node
from quorumex.cluster.raft.messages import Append
from quorumex.cluster.raft.records import Entry
from support.raw import buy, connect


def exchange_until_closed(cluster, node, data):
    address = cluster.file.shards[0].addresses[node]
    received = b""
    with socket.create_connection((address.host, address.port), timeout=60) as link:
        try:
            link.sendall(data)
            while chunk := link.recv(65536):
                received += chunk
        except ConnectionError:
            pass
    return received


def hello(cluster, node, /, **changes):
    fields = {
        "cluster": cluster.file.config.cluster,
        "shard": 0,
        "sender": CLIENT,
        "receiver": node,
    }
    return frame(
        Hello(**{"version": VERSION, "promise_ms": 300, "durability": "disk"} | fields | changes)
    )


def test_a_bad_frame_closes_that_connection_only(shared_cluster):
    cluster, leader = shared_cluster, shared_cluster.leader()
    follower, before = leader % 3 + 1, cluster.statuses()
    greeting, term = hello(cluster, leader), before[leader].term
    too_big = Batch(SessionId(1, 1), "me", 1, 0, bytes(5 << 20))
    for data in [
        b"GET / HTTP/1.1\r\nHost: example\r\n\r\n",
        struct.pack("<IQ", 2**32 - 1, 0),
        greeting[:-1] + b"\xff",
        frame("hello?"),
        greeting + struct.pack("<IQ", 17 << 20, 0),
        greeting + frame([102, "not", "a", "request"]),
        greeting + greeting,
        greeting + frame(Request(1, term, too_big)),
    ]:
        exchange_until_closed(cluster, leader, data)
    gappy = Append(term, 0, 0, [Entry(5, term, 0)], 0, 0.0, 0)
    exchange_until_closed(cluster, follower, hello(cluster, follower, sender=leader) + frame(gappy))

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
def test_a_stranger_is_told_why_it_is_refused(shared_cluster, changes, reason):
    received = exchange_until_closed(shared_cluster, 1, hello(shared_cluster, 1, **changes))
    assert reason in decode_from_node(received[12:]).reason
