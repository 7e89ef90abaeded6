"""The curl script of docs/web.md, and examples/web in Chromium, through the loss of processes."""

import json
import os
import re
import shutil
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

from quorumex.gateway.settings import GatewaySettings
from quorumex.ops.config.file import Tunables, read
from quorumex.v1.admin_pb2 import FollowEventsRequest
from quorumex.v1.exchange_pb2 import GetBookRequest
from support.browser import CHROMIUM, browser_page
from support.clusters import leader_of, running_cluster, token_for
from support.processes import wait_for
from support.raw import connect

pytestmark = pytest.mark.outside

ROOT = Path(__file__).parents[2]


def accepted_ids(cluster):
    """Return the id of each order in the event log, in order."""
    with connect(cluster) as raw:
        end = raw.exchange.GetBook(GetBookRequest(symbol="ACME")).cursor.sequence
        responses = raw.admin.FollowEvents(FollowEventsRequest(limit=end - 1))
        events = [event for response in responses for event in response.events]
    return [event.accepted.client_order_id for event in events if event.HasField("accepted")]


def restart_gateway(cluster):
    cluster.kill(cluster.gateway)
    cluster.start(cluster.gateway)


@contextmanager
def serving(folder):
    """Serve a folder's files on loopback, and yield their origin."""
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_curl_script_places_each_order_once(cluster):
    text = (ROOT / "docs" / "web.md").read_text()
    script = re.search(r"```sh\n(call.*?)```", text, re.DOTALL)[1]
    script = script.replace("127.0.0.1:7500", cluster.file.gateway.web_listen)
    environment = {"PATH": os.environ["PATH"], "QUORUMEX_TOKEN": cluster.access.token()}
    faults = {10: partial(cluster.kill, leader_of(cluster)), 30: partial(restart_gateway, cluster)}
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(["sh", "-ec", script], env=environment, text=True, **pipes) as shell:
        for number, line in enumerate(shell.stdout):
            result = json.loads(line[line.index('{"result"') :])["result"]  # After any errors.
            assert result.get("reason") in (None, "duplicate")
            if number in faults:
                faults[number]()
        assert "curl: " in shell.stderr.read()  # So it was still running at the second fault.
    assert shell.returncode == 0
    assert accepted_ids(cluster) == [f"a{n}" for n in range(1, 101)]


@pytest.mark.skipif(
    not (CHROMIUM and find_spec("playwright")), reason="needs Chromium and Playwright"
)
@pytest.mark.parametrize("transport", ["fetch", "WebSocket"])
def test_the_page_places_each_order_once(tmp_path, transport):
    folder, count = ROOT / "examples" / "web", 120  # At the default tier's rate, it takes 4 s.
    assert read(folder / "settings.toml", Tunables).gateway.allowed_origins
    with (
        serving(folder) as origin,
        running_cluster(
            tmp_path, Tunables(gateway=GatewaySettings(allowed_origins=(origin,)))
        ) as cluster,
        browser_page(origin) as page,
    ):
        with connect(cluster) as operator:
            operator.list("ACME")
        leader, lines = leader_of(cluster), page.locator("li")
        page.get_by_label("Gateway").fill(f"http://{cluster.file.gateway.web_listen}")
        page.get_by_label("Token").fill(token_for(cluster, "alice", tier="trader"))
        page.get_by_label("Orders").fill(str(count))
        page.get_by_label("Send by").select_option(transport)
        page.get_by_role("button").click()

        wait_for(lines.count, "the first order")
        cluster.kill(leader)
        placed = lines.count()
        wait_for(lambda: lines.count() > placed + 1, "an order after the kill")
        restart_gateway(cluster)
        assert lines.count() < count
        wait_for(lambda: page.locator("output").inner_text() != "Sending", "the last order")

        assert page.locator("output").inner_text() == "Done"
        shown = [re.fullmatch(r"(\S+) placed as order \d+", s)[1] for s in lines.all_inner_texts()]
        assert len(set(shown)) == count
        assert accepted_ids(cluster) == shown
