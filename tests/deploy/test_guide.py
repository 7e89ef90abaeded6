"""docs/deployment.md, followed as it is written. `.ci/with-docker` makes the images and wheels."""

import json
import os
import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.processes import run, wait_for
from support.runbook import sh_blocks, shell
from support.web import fetch, query

pytestmark = [pytest.mark.docker, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
HOSTS = ("host1", "host2", "host3")
# systemd needs a cgroup tree that it can write to. This one is the container's own.
BOOT = "mount -t cgroup2 none /sys/fs/cgroup && exec /lib/systemd/systemd"
RIGHTS = (
    "--cap-add=SYS_ADMIN",
    "--cap-add=NET_ADMIN",
    "--cgroupns=private",
    "--env=container=docker",
)


@pytest.fixture
def workstation(tmp_path):
    """Yields a function that runs a script in a checkout, with SSH access to three new hosts."""
    shell("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "id_ed25519")
    (tmp_path / "authorized_keys").write_text((tmp_path / "id_ed25519.pub").read_text())
    (tmp_path / "config").write_text("StrictHostKeyChecking accept-new\nLogLevel error\n")
    with ExitStack() as cleanup:
        shell("docker", "network", "create", "site")
        cleanup.callback(shell, "docker", "network", "rm", "site")
        for name in (*HOSTS, "workstation"):
            where = f"--name={name}", f"--hostname={name}", "--network=site", "--tmpfs=/run"
            shell("docker", "run", "--detach", *where, *RIGHTS, "quorumex-base", "sh", "-c", BOOT)
            cleanup.callback(shell, "docker", "rm", "--force", name)
            shell("docker", "cp", f"{tmp_path}/.", f"{name}:/root/.ssh")
        for folder in (ROOT / "examples", ROOT / "ops", ROOT / "build/docker/context/wheels"):
            shell("docker", "cp", folder, "workstation:/srv")

        def run_script(script):
            shell("docker", "exec", "--interactive", "workstation", "tee", "/script", script=script)
            return shell(
                "docker",
                "exec",
                "--workdir=/srv",
                "workstation",
                "bash",
                "-eo",
                "pipefail",
                "/script",
            )

        run_script("\n".join(f"until ssh {host} true; do sleep 0.2; done" for host in HOSTS))
        yield run_script


def test_three_hosts(workstation):
    printed = workstation("".join(sh_blocks("deployment.md", "Three hosts")))
    assert "node 4 has replaced node 3" in printed
    assert re.search(r"restored \d+ events(.|\n)*10\.25", printed), printed
    report = json.loads(workstation("cat chaos-reports/*/report.json"))
    assert report["verdict"] == "passed"
    assert workstation("ssh host1 ls /etc/quorumex/keys").count(".key") == 3
    assert "<title>Quorumex" in workstation(
        """venv/bin/python -c 'import ssl, urllib.request as r
trust = ssl.create_default_context(cafile="site/keys/ca.pem")
print(r.urlopen("https://host1:7499/", context=trust).read())'"""
    )


def test_compose():
    [script] = sh_blocks("deployment.md", "Compose")
    images = {
        "PROMETHEUS_IMAGE": "quorumex-prometheus",
        "GRAFANA_IMAGE": "quorumex-idle",
        "USER": "sre",
    }
    options = {"cwd": ROOT, "env": os.environ | images}
    try:
        token = shell("bash", "-ec", script, **options).split()[-1]
        environment = os.environ | {"QUORUMEX_TOKEN": token}
        wait_for(lambda: query("127.0.0.1:9090", "sum(quorumex_ready)") == [6], "every process")
        run("instrument", "ACME", env=environment)
        run("order", "sell", 100, "ACME", "10.25", env=environment)
        view = "127.0.0.1:7499", "/api/cluster", None, {"Authorization": f"Bearer {token}"}
        wait_for(lambda: fetch(*view)[1].count('"state":"up"') == 2, "the gateway and the ledger")
        assert fetch("127.0.0.1:7499", "/api/cluster")[0] == 401

        shell("docker", "compose", "down", **options)
        with pytest.raises(AssertionError, match="formed already"):
            shell("docker", "compose", "run", "--rm", "form", **options)
        shell("docker", "compose", "up", "--detach", "--wait", **options)
        run("order", "buy", 40, "ACME", "10.25", "--account", "bob", env=environment)
        assert "10.25" in run("positions", "bob", env=environment).stdout
    finally:
        shell("docker", "compose", "down", "--volumes", **options)
