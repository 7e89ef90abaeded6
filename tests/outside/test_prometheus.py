"""A real Prometheus and promtool accept the metrics, the alerts and Grafana's queries."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from quorumex.cluster.settings import Security
from quorumex.ops.backup.settings import BackupSettings
from quorumex.ops.config.file import Tunables
from quorumex.ops.local.layout import free_base_port
from support.clusters import running_cluster
from support.processes import background, run, wait_for
from support.web import fetch, query

pytestmark = [
    pytest.mark.outside,
    pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH"),
]

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "ops" / "deploy"
VARIABLES = {"$job": "quorumex", "$shard": ".*", "$__rate_interval": "5m"}


def promtool(*arguments, stdin=None):
    done = subprocess.run(
        ["promtool", *arguments], input=stdin, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


def filled(expression):
    return re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], expression)


def test_each_alert_is_tested_and_has_a_runbook_entry():
    promtool("test", "rules", DEPLOY / "alerts-test.yml")
    rules, runbook = (DEPLOY / "alerts.yml").read_text(), (ROOT / "docs/runbook.md").read_text()
    entries = {
        part.partition("\n")[0].lower().replace(" ", "-"): part for part in runbook.split("\n## ")
    }
    for name, anchor in re.findall(r"alert: (\w+).*?runbook.md#(\S+)", rules, re.DOTALL):
        assert name in entries[anchor]
        assert name in (DEPLOY / "alerts-test.yml").read_text()


def test_every_query_has_data_after_a_drill_and_an_outage_fires_its_alert(tmp_path):
    tunables = Tunables(backup=BackupSettings("backup"), security=Security(tls=True))
    with running_cluster(
        tmp_path / "cluster", tunables, restart=True, dashboard=True, ledger=True
    ) as cluster:
        config, address = cluster.file.config, f"127.0.0.1:{free_base_port()}"
        others = config.gateway, config.dashboard, config.posttrade, config.backup
        targets = [each.metrics_listen for each in (*config.nodes, *others)]
        scraping = {"job_name": "quorumex", "static_configs": [{"targets": targets}]}
        settings = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}}
        settings |= {"rule_files": [str(DEPLOY / "alerts.yml")], "scrape_configs": [scraping]}
        (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
        flags = f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"
        with background(*flags, f"--web.listen-address={address}", command=["prometheus"]):
            wait_for(lambda: query(address, "sum(up)") == [7], "the first scrapes")
            run("chaos", "run", "kill-leader", "--dir", cluster.root, "--out", tmp_path / "reports")
            run("snapshot", "--dir", cluster.root)
            run("book", "nonesuch", "--dir", cluster.root, status=1)

            dashboard = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
            queries = [
                each["expr"] for panel in dashboard["panels"] for each in panel.get("targets", ())
            ]
            queries += (each["expr"] for each in dashboard["annotations"]["list"])
            queries += re.findall(
                r"label_values\((.*), \w+\)",
                "\n".join(each["query"] for each in dashboard["templating"]["list"]),
            )
            assert len(queries) > 30
            for expression in sorted(queries, key=lambda text: "marks" not in text):
                wait_for(lambda: query(address, filled(expression)), expression)  # noqa: B023
            assert query(
                address, 'sum(quorumex_node_leader_changes_total{cause="leader_lost"})'
            ) >= [1]
            for target in targets:
                promtool("check", "metrics", stdin=fetch(target, "/metrics")[1])
            used = set(re.findall(r"quorumex_\w+", (DEPLOY / "alerts.yml").read_text()))
            assert [name for name in used if not query(address, name)] == []

            assert not query(address, 'ALERTS{alertname="QuorumexNoLeader", alertstate="firing"}')
            for child in cluster.nodes.values():
                child.signal(signal.SIGSTOP)
            wait_for(
                lambda: query(address, 'ALERTS{alertname="QuorumexNoLeader", alertstate="firing"}')
            )
