"""A one-shard deployment whose processes a test starts one by one, each from a chosen release."""

import io
import json
import os
import subprocess
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from quorumex.ops.config.file import ConfigFile
from quorumex.ops.local.layout import free_base_port
from support.processes import QUORUMEX, TIMEOUT_S, run, wait_for

RELEASED_COMMIT = "47c2f2b"
ROOT = Path(__file__).parents[2]


def check_out_release(folder):
    """Unpack the released commit, and return an environment in which `quorumex` runs it."""
    command = "git", "-C", ROOT, "archive", RELEASED_COMMIT
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"the git history does not have {RELEASED_COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    return os.environ | {"PYTHONPATH": str(folder / "src")}


class Deployment(ExitStack):
    """Three nodes' config and keys. `env` chooses a release; by default it is this one."""

    def __init__(self, root, env=None):
        super().__init__()
        self.root, self.processes, port = root, {}, free_base_port()
        self.gateways = [f"127.0.0.1:{port}", f"127.0.0.1:{port + 4}"]
        self.config = root / "cluster.toml"
        text = f'cluster = "deployed"\n[gateway]\nlisten = "{self.gateways[0]}"\n'
        for node in (1, 2, 3):
            text += f'[[nodes]]\nid = {node}\naddress = "127.0.0.1:{port + node}"\n'
            text += f'data_dir = "node-{node}"\n'
        root.mkdir(exist_ok=True)
        self.config.write_text(text)
        self.run("keys", env=env)
        self.file = ConfigFile(self.config)
        self.access = self.file.operator(self.gateways)

    def run(self, *arguments, **options):
        return run(*arguments, "--config", self.config, **options)

    def call(self, *arguments, **options):
        """Run a verb that goes through the first gateway."""
        return run(*arguments, "--dir", self.root, **options)

    def start(self, name, env=None):
        """Start "node N", "gateway N" or "ledger". If it is running, stop it first."""
        self.stop(name)
        verb, _, number = name.partition(" ")
        arguments = [verb, "--config", self.config, "--supervised"]
        if verb == "node":
            arguments += "--id", number
        elif verb == "gateway":
            arguments += "--listen", self.gateways[int(number) - 1]
        with (self.root / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                [*QUORUMEX, *arguments], env=env, stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        self.processes[name] = self.enter_context(process)
        self.callback(process.kill)

    def stop(self, *names):
        for name in names:
            if name in self.processes:
                self.processes[name].terminate()
                assert self.exit_status(name) == 0, self.log(name)

    def exit_status(self, name):
        """Wait for a process to end, and return its exit status."""
        return self.processes.pop(name).wait(TIMEOUT_S)

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def status(self, env=None):
        """Return the shard as `quorumex status --json` shows it."""
        return json.loads(self.run("status", "--json", env=env).stdout)["shards"][0]

    def wait_for_status(self, condition, what):
        return wait_for(lambda: condition(shard := self.status()) and shard, what)

    def wait_until_healthy(self):
        return self.wait_for_status(lambda shard: shard["health"] == "healthy", "a healthy shard")
