"""The example market maker, and its tutorial."""

import re
import shlex
import signal
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager
from pathlib import Path
from random import Random

import pytest

from quorumex.client import AddInstrument, NewOrder, OrderType, Side
from support.clusters import client_of, leader_of, running_cluster, token_for
from support.processes import QUORUMEX, wait_for
from support.runbook import sh_blocks

ROOT = Path(__file__).parents[2]


def test_the_tutorial_shows_the_code_of_the_example():
    source = (ROOT / "examples" / "market_maker.py").read_text("utf-8")
    page = (ROOT / "docs" / "market-maker.md").read_text("utf-8")
    excerpts = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert excerpts
    for excerpt in excerpts:
        assert any(textwrap.indent(excerpt, "    " * depth) in source for depth in range(4))


@contextmanager
def market_maker(cluster):
    """Start it with the tutorial's commands, and yield its process once it has its position."""
    [script] = sh_blocks("market-maker.md", "Run it")
    for old, new in (
        ("quorumex ", f"{shlex.join(QUORUMEX)} "),
        ("\npython ", f"\nexec {shlex.quote(sys.executable)} "),
        ("cluster-data", shlex.quote(str(cluster.root))),
        ("127.0.0.1:7400", cluster.address),
    ):
        script = script.replace(old, new)
    command = ["bash", "-ec", script]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("starting with ")
            yield process
        finally:
            process.kill()


@contextmanager
def taking(client, rng):
    """Send small market orders at the token's full rate, and yield the list of their trades."""
    trades, is_done = [], threading.Event()

    def take():
        while not is_done.is_set():
            side, qty = rng.choice(list(Side)), rng.randint(1, 4)
            trades.extend(
                client.execute(NewOrder("taker", "ACME", side, qty, type=OrderType.MARKET)).trades
            )

    thread = threading.Thread(target=take)
    thread.start()
    try:
        yield trades
    finally:
        is_done.set()
        thread.join()


@pytest.mark.slow
def test_it_ends_with_the_ledgers_position_whatever_is_killed(tmp_path):
    rng = Random(1)
    with (
        running_cluster(tmp_path, ledger=True) as cluster,
        client_of(cluster, timeout_s=90) as operator,
        client_of(cluster, token_for(cluster, "taker", tier="bot"), timeout_s=90) as taker,
    ):
        operator.execute(AddInstrument("ACME"))

        def trade_a_while():
            enough = len(trades) + rng.randint(5, 25)
            wait_for(lambda: len(trades) >= enough, "trades with the market maker")

        def restart(child):
            cluster.kill(child)
            cluster.start(child)

        with taking(taker, Random(rng.random())) as trades:
            with market_maker(cluster):
                trade_a_while()
                restart(rng.choice([leader_of(cluster), cluster.gateway]))
            with market_maker(cluster) as maker:
                for victim in rng.sample([lambda: cluster.gateway, lambda: leader_of(cluster)], 2):
                    trade_a_while()
                    restart(victim())
                trade_a_while()
                maker.send_signal(signal.SIGINT)
                last_words = maker.stdout.read()
                assert maker.wait() == 0
            [position] = operator.positions("mm")
            assert last_words == f"ending with {position.qty} ACME\n"
            assert operator.open_orders("mm") == []
