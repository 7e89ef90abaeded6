"""A client written from the docs and the .proto files alone trades exactly once through crashes."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.clusters import leader_of
from support.processes import TIMEOUT_S, json_lines, wait_for

EXAMPLE = Path(__file__).parents[2] / "examples" / "node"
MAX_UNANSWERED_BATCHES = 64

pytestmark = [
    pytest.mark.outside,
    pytest.mark.skipif(not shutil.which("node"), reason="node is not on PATH"),
    pytest.mark.skipif(
        not (EXAMPLE / "node_modules").is_dir(),
        reason="run `npm install --no-package-lock` in examples/node",
    ),
]


def wait_for_new_progress(client, output):
    """Wait for the answer to a batch that has not been sent yet. Those in flight prove nothing."""

    def answered():
        assert client.poll() is None, "the client stopped early"
        return output.read_text().count("\n")

    in_flight_up_to = answered() + MAX_UNANSWERED_BATCHES
    wait_for(lambda: answered() > in_flight_up_to, "the client to make progress")


def test_the_node_client_outlasts_the_leader_and_the_gateway(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("QUORUMEX_TOKEN", cluster.access.token())
    # A full pipe would stop the client, and the crashes must find it trading.
    output = tmp_path / "output.jsonl"
    command = ["node", EXAMPLE / "trade.mjs", cluster.address]
    with (
        output.open("w") as stdout,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout) as client,
    ):
        try:
            wait_for_new_progress(client, output)
            cluster.kill(leader_of(cluster))
            wait_for_new_progress(client, output)
            cluster.kill(cluster.gateway)
            cluster.start(cluster.gateway)
            wait_for_new_progress(client, output)
            client.stdin.close()
            status = client.wait(TIMEOUT_S)
        finally:
            client.kill()

    *progress, result = json_lines(output.read_text())
    # Batch 1 offers 10^12. Each later one buys 2 of that, and reduces it by 1.
    count = len(progress)
    assert [line["batch"] for line in progress] == list(range(2, count + 2))
    expected = {"filledQty": 2 * count, "openQty": 10**12 - 3 * count}
    assert result == {"ok": True, "acknowledged": expected, "found": expected}
    assert status == 0
