"""Priorities, the runbook's host maintenance and a removal, on real processes under load."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal

import pytest
from msgspec.structs import replace

from quorumex.client import AddInstrument, NewOrder, Side
from quorumex.ops.config.file import ConfigFile
from quorumex.ops.local import layout
from support.clusters import client_of, running_cluster, stop_nodes, symbols_on, token_for
from support.processes import json_lines, run, wait_for
from support.runbook import follow_runbook

pytestmark = pytest.mark.slow

HOST, NODES = "localhost", (3, 6)  # The other nodes are known as 127.0.0.1.


@contextmanager
def orders_on_both_shards(cluster):
    """Send orders meanwhile. At the end no call may have failed, and each order rests once."""
    symbols, stop = [next(symbols_on(shard, 2, "M")) for shard in (0, 1)], threading.Event()

    def trade():
        sent = 0
        while not stop.wait(0.01):
            for symbol in symbols:
                assert not client.execute(NewOrder("ann", symbol, Side.BUY, 1, Decimal(1))).rejected
            sent += 1
        return sent

    with client_of(cluster) as client, ThreadPoolExecutor(1) as thread:
        for symbol in symbols:
            client.execute(AddInstrument(symbol))
        trading = thread.submit(trade)
        try:
            yield
        finally:
            stop.set()
        sent = trading.result()
        assert [client.book(symbol).bids for symbol in symbols] == [((1, sent),)] * 2


def give_nodes_a_host_of_their_own(cluster):
    config = cluster.file.config
    nodes = [
        replace(node, address=node.address.replace("127.0.0.1", HOST), listen=node.address)
        if node.id in NODES
        else node
        for node in config.nodes
    ]
    ConfigFile(cluster.file.path, replace(config, nodes=tuple(nodes))).write()
    cluster.kill(cluster.gateway)
    cluster.start(cluster.gateway)
    cluster.wait_until_ready()


def leaders(cluster):
    return cluster.leader(0), cluster.leader(1)


def test_a_preferred_host_is_drained_stopped_and_brought_back_with_no_failed_call(tmp_path):
    with running_cluster(tmp_path, shards=2) as cluster:
        give_nodes_a_host_of_their_own(cluster)
        local, children = ("--dir", tmp_path), [cluster.nodes[node] for node in NODES]
        token = token_for(cluster, "sre", "operator")
        env = {"HOST": HOST, "QUORUMEX_CONNECT": cluster.address, "QUORUMEX_TOKEN": token}
        with orders_on_both_shards(cluster):
            run("priority", HOST, 10, *local)
            wait_for(lambda: leaders(cluster) == NODES, "the preferred nodes to lead")

            stop = {"ssh": f"kill {' '.join(str(child.pid) for child in children)}"}
            printed = follow_runbook("Host maintenance", tmp_path, block=0, env=env, stand_ins=stop)
            assert "node 6 is drained, and safe to stop" in printed
            wait_for(lambda: not any(child.is_running for child in children), "the host to stop")
            assert "node 3 is down" in run("status", "--check", *local, status=1).stderr
            assert "shard 1 would have no quorum" in run("drain", 4, *local, status=1).stderr

            for child in children:
                cluster.start(child)
            follow_runbook("Host maintenance", tmp_path, block=1, env=env)
            wait_for(lambda: leaders(cluster) == NODES, "the preferred nodes to lead again")

        [refused] = (
            row for row in json_lines(run("actions", "--json", *local).stdout) if row["error"]
        )
        assert (refused["action"], refused["shard"], refused["outcome"]) == ("Drain", 1, "failed")
        cluster.kill(cluster.gateway)
        assert "the gateway at" in run("status", "--check", *local, status=1).stderr
        stop_nodes(cluster)
    history = json_lines(run("elections", "--shard", 1, "--json", *local).stdout)
    assert "node 6 was drained, and handed over" in [each["explanation"] for each in history]


def test_a_node_that_is_removed_from_afar_stops_and_is_not_restarted(tmp_path):
    reports = []
    with running_cluster(tmp_path, restart=True, report=reports.append) as cluster:
        file = layout.with_successor(cluster.file, 1, 4)
        file.node_files(4).create(founding=False)
        file.write()
        env = os.environ | {"QUORUMEX_TOKEN": token_for(cluster, "sre", "operator")}
        new = "--with", 4, "--address", file.node(4).address
        run("replace", 1, *new, "--connect", cluster.address, env=env)
        wait_for(lambda: "not restarting node 1" in reports, "the launcher to give up")
        assert any("status 3: node 1 has been removed" in line for line in reports)
        logged = json_lines(cluster.nodes[2].log.read_text())
        assert "node 1 has been removed" in [e["message"] for e in logged if "member" in e]
        status = json.loads(run("status", "--check", "--json", "--dir", tmp_path).stdout)
        assert [node["id"] for node in status["shards"][0]["nodes"]] == [2, 3, 4]
