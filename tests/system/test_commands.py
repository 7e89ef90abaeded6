"""The `quorumex` command, used as a person or a script would."""

import json
import os
import signal
import socket
from pathlib import Path

import pytest

from quorumex.ops.local.layout import free_base_port
from support.clusters import leader_of
from support.marks import slow
from support.processes import background, json_lines, run, wait_for

RULES = Path(__file__).parents[1] / "venue" / "rules"


def nodes_of(root):
    [shard] = json.loads(run("status", "--dir", root, "--json").stdout)["shards"]
    return {node["id"]: node for node in shard["nodes"]}


def test_demo(tmp_path):
    done = run("demo", "--seconds", 2, env=os.environ | {"TMPDIR": str(tmp_path)})
    for line in ("orders lost     0", "orders doubled  0", "replicas agree  yes", "failover"):
        assert line in done.stdout
    assert "SIGKILL" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_up_restarts_a_dead_node_stops_cleanly_and_resumes(tmp_path):
    port = free_base_port()
    with background("up", "--dir", tmp_path, "--base-port", port) as up:
        assert up.stdout.readline().startswith("ready")
        assert "in use" in run("up", "--dir", tmp_path, status=1).stderr
        listing = "instrument", "ACME", "--connect", f"127.0.0.1:{port}"
        assert "QUORUMEX_TOKEN" in run(*listing, status=1).stderr
        token = run("token", "sre", "--role", "operator", "--dir", tmp_path).stdout
        run(*listing, env=os.environ | {"QUORUMEX_TOKEN": token})
        run("order", "sell", 100, "ACME", "10.25", "--id", "s1", "--dir", tmp_path)

        old = nodes_of(tmp_path)[1]
        assert old["data_dir"] == str(tmp_path / "node-1")
        os.kill(old["pid"], signal.SIGKILL)
        wait_for(lambda: nodes_of(tmp_path)[1]["pid"] not in (None, old["pid"]))
        up.send_signal(signal.SIGINT)
        assert up.wait() == 0
        assert "node 1 was killed by SIGKILL" in up.stderr.read()
    assert {node["role"] for node in nodes_of(tmp_path).values()} == {"down"}

    with background("up", "--dir", tmp_path) as up:
        assert f"127.0.0.1:{port}" in up.stdout.readline()
        assert "10.25  100" in run("book", "ACME", "--dir", tmp_path).stdout
    # That was SIGKILL, and still no process outlives `up`.
    wait_for(lambda: {node["role"] for node in nodes_of(tmp_path).values()} == {"down"})


def test_up_names_a_port_that_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run("up", "--dir", tmp_path, "--base-port", port, status=1)
    assert f"cannot listen on 127.0.0.1:{port}" in done.stderr


def test_one_line_trading(shared_cluster):
    def ask(*arguments):
        return run(*arguments, env=os.environ | {"QUORUMEX_DIR": str(shared_cluster.root)}).stdout

    assert "rejected (unknown_symbol)" in ask("order", "buy", 1, "ONE", 1)
    ask("instrument", "ONE", "--tick", "0.05")
    ask("order", "sell", 100, "ONE", "10.25", "--id", "s1")
    assert "traded 40 at 10.25" in ask("order", "BUY", 40, "ONE", "market", "--account", "bob")
    assert json.loads(ask("book", "ONE", "--json"))["asks"] == [["10.25", 60]]
    assert "cancelled 60 of order s1" in ask("cancel", "ONE", "s1")
    assert "ONE is halted" in ask("session", "ONE", "halted")
    assert "disabled; credit limit: 500" in ask(
        "account", "bob", "--disable", "--credit-limit", 500
    )
    assert json.loads(ask("account", "bob", "--json"))["exposures"] == ["410"]
    assert json.loads(ask("shard", "list", "--json"))["symbols"]["ONE"] == 0
    with background("watch", "ONE", "--dir", shared_cluster.root) as watch:
        assert "halted  bid -  ask -" in watch.stdout.readline()
        watch.send_signal(signal.SIGINT)
        assert watch.wait() == 130
    assert "\\x1b[2J" in ask("cancel", "ONE", "\x1b[2J")


def test_status_through_a_gateway(shared_cluster, monkeypatch):
    monkeypatch.setenv("QUORUMEX_TOKEN", shared_cluster.access.token())
    table = run("status", "--connect", shared_cluster.address).stdout
    assert sorted(row.split()[2] for row in table.splitlines()[1:4]) == ["follower"] * 2 + [
        "leader"
    ]


@pytest.mark.parametrize(("rate", "path"), [(0, []), (200, []), (0, ["--raw"])])
def test_bench_counts_what_was_acknowledged(shared_cluster, rate, path):
    flags = "--seconds", 1, "--rate", rate, "--json", *path
    figures = json.loads(run("bench", "--dir", shared_cluster.root, *flags).stdout)
    assert 0 < figures["commands_per_second"] < (2 * rate or float("inf"))
    assert 0 < figures["p50_us"] <= figures["p99_us"]


@pytest.mark.parametrize("name", ["terms", *slow("accounts_and_caps", "pegs_outside", "auctions")])
def test_send_prints_what_match_does(cluster, name):
    file = RULES / f"{name}.csv"
    assert run("send", file, "--dir", cluster.root).stdout == run("match", file).stdout


def test_send_goes_on_through_a_leader_kill(cluster):
    header = "op,account,id,symbol,side,qty,price\ninstrument,,,X\nnew,a,big,X,buy,100000,1\n"
    half = "reduce,a,big,X,,1\n" * 1500
    with background("send", "-", "--dir", cluster.root) as send:
        print(header + half, end="", file=send.stdin, flush=True)
        first = send.stdout.readline()
        cluster.kill(leader_of(cluster))
        print(half + "book,,,X", file=send.stdin)
        send.stdin.close()
        output = first + send.stdout.read()
        assert send.wait() == 0
    assert output == run("match", "-", stdin=header + half * 2 + "book,,,X").stdout
    assert json_lines(output)[-1]["bids"] == [["1", 97_000]]


@pytest.mark.slow
def test_send_says_how_far_it_got(cluster):
    with background("send", "-", "--dir", cluster.root, "--timeout", 3) as send:
        print('{"op": "instrument", "symbol": "X"}', file=send.stdin, flush=True)
        assert "instrument" in send.stdout.readline()
        for node in cluster.nodes.values():
            node.signal(signal.SIGSTOP)
        print('{"op": "instrument", "symbol": "Y"}', file=send.stdin, flush=True)
        assert send.wait() == 1
        assert "lines up to 1 were applied; " in send.stderr.read()


def test_send_with_no_cluster_says_so():
    nobody = f"127.0.0.1:{free_base_port()}"
    done = run("send", RULES / "terms.csv", "--connect", nobody, "--timeout", 1, status=1)
    assert f"no line was applied\nerror: no gateway answers at {nobody}" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("status --dir nowhere", 2, "holds no cluster"),
        ("status --connect nonsense", 2, "HOST:PORT"),
        ("status --frobnicate", 2, "No such option"),
        ("up --dir d --shards 33", 2, "--shards"),
        ("token ann", 2, "--dir or --config"),
        ("shard add", 2, "or --config"),
        ("backup b --connect 127.0.0.1:1", 2, "keys"),
        ("up --dir d --config none.toml", 2, "none.toml: No such file"),
        ("order long 1 X 1", 2, "neither buy nor sell"),
        ("order buy 1 X ten", 2, "is not a number"),
        ("demo --seconds nan", 2, "more than 0"),
        ("match - --format lobster", 2, "--symbol"),
        ("verify", 2, "--dir or --config"),
        ("restore nowhere --dir d", 2, "not a finished backup"),
        ("recover node-1 --dir d", 2, "--accept-data-loss"),
        ("replace 2", 2, "--with and --address"),
    ],
)
def test_bad_usage(tmp_path, arguments, status, message):
    assert message in run(*arguments.split(), status=status, cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == []
