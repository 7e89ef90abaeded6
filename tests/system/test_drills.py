"""`quorumex chaos run` and `check`, as an SRE uses them."""

import gzip
import json
import os
import re
import signal
from contextlib import contextmanager
from decimal import Decimal
from itertools import takewhile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from quorumex.client import AddInstrument, NewOrder, SetLimits, Side
from quorumex.gateway.settings import GatewaySettings
from quorumex.ops.admin.shards import add_local
from quorumex.ops.config.file import Tunables
from quorumex.ops.local.layout import free_base_port
from support.clusters import client_of, running_cluster, token_for
from support.planting import environment_with
from support.processes import TIMEOUT_S, background, run, wait_for

GOLDEN = Path(__file__).parent / "golden-drill"
ALLOWS_DRILLS = Tunables(gateway=GatewaySettings(allow_drills=True))
KILL = '[[steps]]\nfault = "kill"\nseconds = 0\n'


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def drill(text, *flags, **options):
    Path("drill.toml").write_text(text)
    return run("chaos", "run", "drill.toml", "--json", *flags, **options)


def stored_history():
    [folder] = Path("chaos-reports").iterdir()
    return json.loads(gzip.decompress((folder / "history.json.gz").read_bytes()))


def repaired_files():
    """Return the path of each file that a node of the drill's cluster has logged as repaired."""
    logs = "".join(path.read_text() for path in Path("chaos-reports").glob("*/logs/node*"))
    return re.findall(r'"repaired \S*/(node-\S+):', logs)


def connect_to(cluster, monkeypatch):
    monkeypatch.setenv("QUORUMEX_TOKEN", token_for(cluster, "sre", "operator"))
    return "--connect", cluster.address


def failures(report):
    return [check["name"] for check in report["checks"] if check["result"] == "failed"]


@pytest.mark.slow
def test_a_drill_passes_and_its_reports_agree(tmp_path):
    text = 'description = "<b>&"\n[[steps]]\nfault = "kill_gateway"\nseconds = 0.2\n' + KILL
    report = json.loads(drill(text, "--max-failed-calls", 100).stdout)
    assert {check["result"] for check in report["checks"]} == {"passed"}
    assert report["figures"]["leader_changes"] >= 1
    assert report["config"]["timing"]["promise_ms"] == 300

    [folder] = Path("chaos-reports").iterdir()
    assert json.loads((folder / "report.json").read_text()) == report
    assert json.loads(run("chaos", "check", folder, "--json").stdout) == report
    [suite] = ElementTree.parse(folder / "junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("12", "0")
    page = (folder / "report.html").read_text()
    assert (page.count("<svg"), page.count('class="fault"')) == (2, 4)
    assert "&lt;b&gt;&amp;" in page
    assert not re.search("<b>|<script|src=|href=", page)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["chaos-reports", "drill.toml"]


@pytest.mark.slow
def test_every_fault_takes_effect():
    def step(fault, more=""):
        return f'[[steps]]\nfault = "{fault}"\nrest_seconds = 0\nseconds = 1.5\n{more}\n'

    faults = step("freeze") + step("partition", 'direction = "in"') + step("full_disk")
    faults += step("delay", "ms = 1000") + step("slow_disk", "ms = 9000") + step("wipe_disk")
    faults += step("corrupt_file") + step("flap", "ms = 1000")
    every_clock = 'node = "all"\nms = 80_000_000'  # One alone would not move log time.
    report = json.loads(drill(faults + step("clock_jump", every_clock)).stdout)
    assert min(report["figures"]["failovers_ms"][:8]) > 200  # Each took the leader away.
    assert report["leaders"][-1]["term"] > 8
    assert [path.endswith(".seg") for path in repaired_files()] == [True]

    log = stored_history()["history"]["log"]
    assert log[-1]["time"]["seconds"] - log[0]["time"]["seconds"] > 80_000


@pytest.mark.slow
def test_two_followers_with_flipped_bits_end_repaired_with_no_failed_call():
    report = json.loads(run("chaos", "run", "bit-rot", "--json").stdout)
    assert {check["result"] for check in report["checks"]} == {"passed"}
    assert report["figures"]["failed_calls"] == 0
    flipped = re.findall(r"flipped a bit in (\S+)", str(report["notes"]))
    assert len(set(flipped)) == 6
    assert sorted(repaired_files()) == sorted(flipped)


@pytest.mark.slow
def test_a_drill_catches_a_bug_in_the_real_processes(tmp_path):
    # The leader cannot hear that its entries have arrived, so the gateway sends them again.
    deaf_leader = '[[steps]]\nfault = "partition"\ndirection = "in"\n'
    done = drill(deaf_leader, status=1, env=environment_with("NO_DEDUPLICATION", tmp_path))
    assert "doubled" in failures(json.loads(done.stdout))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "moves", "hit"), [("shards", 0, "0123"), ("symbol-move", 3, "130")]
)
def test_four_shards_trade_as_one_venue_does(name, moves, hit):
    report = json.loads(run("chaos", "run", name, "--json", "--seed", 1).stdout)
    assert {check["result"] for check in report["checks"]} == {"passed"}
    flow = report["figures"]["spread"]
    assert (flow["shards"], flow["symbols"], flow["moves"]) == (4, 200, moves)
    assert flow["trades"] > 100
    faults = " ".join(fault["what"] for fault in report["faults"])
    assert re.findall(r"the leader of shard (\d)", faults) == list(hit)

    record = stored_history()
    logs = record["spread"]["logs"]
    assert sum("symbol_moved" in event for log in logs for event in log) == 2 * moves
    next(event for event in logs[3] if "trade" in event)["trade"]["qty"] += 1
    Path("history.json").write_text(json.dumps(record))
    assert failures(
        json.loads(run("chaos", "check", "history.json", "--json", status=1).stdout)
    ) == ["shards"]


@pytest.mark.slow
def test_a_soak_repeats_a_drill_on_one_cluster_until_ctrl_c():
    Path("drill.toml").write_text("""
        shards = 2
        batches_per_second = 50
        steps = [
            { fault = "move_symbol", shard = 1, to = 0, seconds = 0, rest_seconds = 0 },
            { fault = "kill", host = 1, seconds = 0, rest_seconds = 0 },
            { fault = "wipe_disk", node = "follower", seconds = 0, rest_seconds = 0 },
        ]""")
    port = free_base_port(shards=5)  # This cluster takes 18 ports.
    flags = "--soak", "1h", "--seed", 5, "--base-port", port, "--json"
    with background("chaos", "run", "drill.toml", *flags) as process:
        said = list(takewhile(lambda line: not line.startswith("round 2 "), process.stderr))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130, "".join([*said, *process.stderr])
        totals = json.loads(process.stdout.read())
    assert (totals["verdict"], totals["errors"], failures(totals)) == ("interrupted", [], [])
    assert "kill on host 1, with nodes 1, 4" in "".join(said)
    assert {"drill", "gateway 2", "node 8"} <= totals["memory_mb"].keys()

    [folder] = Path("chaos-reports").iterdir()
    rounds = list(map(json.loads, (folder / "rounds.jsonl").read_text().splitlines()))[:2]
    assert [(each["seed"], each["verdict"]) for each in rounds] == [(5, "passed"), (6, "passed")]
    assert all(each["figures"]["spread"]["trades"] for each in rounds)
    assert (folder / "logs" / "gateway-1.log").read_text().count(f"on 127.0.0.1:{port}") >= 3
    assert "PASSED" in run("chaos", "check", folder / "longest-stall").stdout


@pytest.mark.slow
def test_a_stored_history_is_judged_again_with_other_limits_or_found_spoiled(tmp_path):
    assert "kill: PASSED" in run("chaos", "check", GOLDEN).stdout
    strict = run("chaos", "check", GOLDEN, "--max-failover-ms", 100, "--out", "again", status=1)
    assert "FAILED    max_failover_ms" in strict.stdout
    assert ElementTree.parse("again/junit.xml").find(".//failure") is not None

    record = json.loads(gzip.decompress((GOLDEN / "history.json.gz").read_bytes()))
    for spoiled, status, message in [
        (record | {"history": record["history"] | {"log": []}}, 1, "FAILED    lost"),
        (record | {"history": record["history"] | {"log": [{}]}}, 2, "malformed"),
        (record | {"history": {"setup": []}}, 1, "nothing was acknowledged"),
        (record | {"format": 2}, 2, "format version 2"),
        ([], 2, "cannot be read"),
    ]:
        Path("history.json").write_text(json.dumps(spoiled))
        done = run("chaos", "check", "history.json", status=status)
        assert message in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("kill-leader kill-leeder", "did you mean kill-leader?"),
        ("kill-leader drill.toml", "there is no node 7, only 1, 2, 3"),
        ("kill-leader --shard 1", "there is no shard 1, only 0"),
        ("", "name some drills"),
        ("freeze --connect=", "--connect is empty"),
        ("freeze --commands drill.toml", "goes with --dir or --connect"),
        ("freeze mix --soak 1h", "--soak takes one drill"),
    ],
)
def test_bad_usage_breaks_nothing(arguments, message):
    Path("drill.toml").write_text(KILL + "node = 7")
    assert message in run("chaos", "run", *arguments.split(), status=2).stderr
    assert not Path("chaos-reports").exists()


@pytest.mark.slow
def test_a_cluster_must_allow_drills_and_be_able_to_heal(shared_cluster, monkeypatch):
    remote = connect_to(shared_cluster, monkeypatch)
    assert "does not allow drills" in drill(KILL, *remote, status=2).stderr
    local = "--dir", shared_cluster.root
    assert "--no-restart" in drill(KILL, *local, status=2).stderr
    assert "needs a [wipe_disk] table" in run("chaos", "run", "wiped-disk", *local, status=2).stderr
    assert "needs a throwaway cluster" in run("chaos", "run", "shards", *local, status=2).stderr


@pytest.fixture
def own_cluster(tmp_path):
    with running_cluster(tmp_path / "own", ALLOWS_DRILLS, restart=True) as cluster:
        yield cluster


@contextmanager
def other_peoples_orders(cluster):
    with client_of(cluster, timeout_s=90) as client:
        client.execute(AddInstrument("REAL"))
        client.execute(SetLimits(max_slices=3))  # The replay must allow for it.
        placed = []
        yield lambda: placed.append(client.execute(NewOrder("x", "REAL", Side.BUY, 1, Decimal(1))))
        assert [order.order_id for order in client.open_orders("x")] == [r.order_id for r in placed]
        assert client.open_orders("_drill-1") == []


@pytest.mark.slow
def test_drills_on_a_named_cluster_leave_other_orders_alone(own_cluster):
    Path("drill.toml").write_text(KILL + '[[steps]]\nfault = "kill_gateway"\nseconds = 0')
    arguments = "chaos", "run", "drill.toml", "freeze", "--dir", own_cluster.root, "--json"
    with other_peoples_orders(own_cluster) as trade, background(*arguments) as process:
        wait_for(lambda: trade() or process.poll() is not None)
        assert process.returncode == 0, process.stderr.read()
        for report in map(json.loads, process.stdout):
            assert (report["verdict"], report["cluster_kind"]) == ("passed", "local")
            assert any("needs the cluster stopped" in each for each in report["not_checked"])


@pytest.mark.slow
def test_a_drill_keeps_to_one_shard_of_a_named_cluster(tmp_path, monkeypatch):
    Path("ours.toml").write_text('[kill]\ninject = "sh -c \'kill -KILL {pid}\'"\nheal = "true"')
    with running_cluster(tmp_path / "own", ALLOWS_DRILLS, shards=2, restart=True) as cluster:
        added = add_local(cluster.file.path, TIMEOUT_S)  # No symbol's name leads to this one.
        wait_for(lambda: all(cluster.statuses(added).values()), "the new shard's nodes")
        remote = *connect_to(cluster, monkeypatch), "--commands", "ours.toml"
        for shard, flags in {1: ("--dir", cluster.root), added: remote}.items():
            before = {node: child.pid for node, child in cluster.nodes.items()}
            report = json.loads(drill(KILL, *flags, "--shard", shard).stdout)
            assert (report["verdict"], report["shard"]) == ("passed", shard)
            [killed] = (node for node, child in cluster.nodes.items() if child.pid != before[node])
            assert cluster.file.shard_of(killed).shard == shard
        listed = json.loads(run("shard", "list", "--dir", cluster.root, "--json").stdout)
        assert sorted(listed["symbols"].values()) == [1, 1, added, added]
        assert "there is no shard 3" in drill(KILL, *remote, "--shard", 3, status=2).stderr


@pytest.mark.slow
def test_an_operators_commands_heal_after_ctrl_c_and_after_a_failure(own_cluster, monkeypatch):
    def commands(inject, heal):
        Path("ours.toml").write_text(f'[freeze]\ninject = "{inject}"\nheal = "{heal}"')
        return *connect_to(own_cluster, monkeypatch), "--commands", "ours.toml"

    stop, wake = (f"sh -c 'kill -{name} {{pid}}; touch {name}'" for name in ("STOP", "CONT"))
    Path("long.toml").write_text('[[steps]]\nfault = "freeze"\nseconds = 100')
    with background("chaos", "run", "long.toml", *commands(stop, wake)) as process:
        wait_for(Path("STOP").exists)
        for _ in range(2):
            os.kill(process.pid, signal.SIGINT)
        assert process.wait() == 130
        assert "long: INTERRUPTED" in process.stdout.read()
    assert all(own_cluster.statuses().values())

    Path("ours.toml").write_text(f"""
        custom.pause = {{ inject = "{stop}", heal = "{wake}", stops_nodes = true }}
        custom.page = {{ inject = "touch paged", heal = "true" }}""")
    steps = 'steps = [{ fault = "custom.pause", host = "leader" }, { fault = "custom.page" }]'
    flags = *connect_to(own_cluster, monkeypatch), "--commands", "ours.toml"
    pause, paging = json.loads(drill(steps, *flags).stdout)["faults"]
    assert re.fullmatch(r"custom.pause on host (\d), with node \1, the leader", pause["what"])
    assert (pause["is_in_doubt"], paging["what"]) == (False, "custom.page")
    assert (paging["quorum_lost_s"], Path("paged").exists()) == (None, True)

    idle = run("chaos", "run", "freeze", *commands("true", "true"), status=1)
    assert "the leader had no effect; check its command" in idle.stdout

    done = run("chaos", "run", "long.toml", "freeze", *commands("false", "false {node}"), status=1)
    assert re.search(
        r"NOT HEALED: freeze on node (\d).*`false \1` exited with status 1", done.stdout
    )
    assert "0 of 2 drills passed" in done.stderr
    assert "freeze (seed" not in done.stderr
