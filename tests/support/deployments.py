"""A deployment whose processes a test starts one by one, each from a chosen release.

It uses only what is public, so the test's own process may run any release too.
"""

import io
import json
import os
import signal
import socket
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from quorumex.client import Client
from support.processes import TIMEOUT_S, run, wait_for

RELEASED_COMMIT = "47c2f2b"
ROOT = Path(__file__).parents[2]
CLOCK_AN_HOUR_FAST = """
import time
time.time_ns = lambda right=time.time_ns: right() + 3600 * 10**9
"""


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
    """The config and keys of a cluster with three nodes in each shard, and room for two gateways.

    `env` chooses a release; by default it is this one.
    """

    def __init__(self, root, env=None, *, shards=1):
        super().__init__()
        self.root, self.processes = root, {}
        self.nodes = {node: f"node {node}" for node in range(1, 3 * shards + 1)}
        self.gateways = [self._reserve_address(), self._reserve_address()]
        self.config = root / "cluster.toml"
        text = f'cluster = "{root.name}"\n[gateway]\nlisten = "{self.gateways[0]}"\n'
        for node in self.nodes:
            text += f'[[nodes]]\nid = {node}\naddress = "{self._reserve_address()}"\n'
            text += f'shard = {(node - 1) // 3}\ndata_dir = "node-{node}"\n'
        root.mkdir(exist_ok=True)
        self.config.write_text(text)
        self.run("keys", env=env)
        self.token = self.run("token", "test", "--role", "operator", env=env).stdout.strip()
        self.metadata = [("authorization", f"Bearer {self.token}")]

    def _reserve_address(self):
        """Return an address whose port is bound, without listening, until the deployment ends."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def run(self, *arguments, **options):
        return run(*arguments, "--config", self.config, **options)

    def call(self, *arguments, **options):
        """Run a verb that goes through the first gateway."""
        return run(*arguments, "--dir", self.root, **options)

    def client(self, address=None, **options):
        """Return an SDK client, by default an operator's on the first gateway."""
        options = {"token": self.token, "timeout_s": TIMEOUT_S} | options
        return self.enter_context(Client(address or self.gateways[0], **options))

    def form(self):
        """Initialise the nodes as a new cluster."""
        for node in self.nodes:
            self.run("init", "--id", node, "--new-cluster")

    def start_all(self):
        """Start the nodes and the first gateway."""
        for name in (*self.nodes.values(), "gateway 1"):
            self.start(name)

    def start(self, name, env=None, *, prelude=""):
        """Start or restart "node N", "gateway N", "publisher", "ledger" or "ledger N".

        `prelude` is Python code that the process runs first, to give it a faulty machine.
        """
        self.stop(name)
        verb, _, number = name.partition(" ")
        arguments = [verb, "--config", self.config, "--supervised"]
        if verb == "node":
            arguments += "--id", number
        elif verb == "gateway":
            arguments += "--listen", self.gateways[int(number) - 1]
        code = f"{prelude}\nimport runpy\nrunpy.run_module('quorumex', run_name='__main__')"
        command = [sys.executable, "-P", "-c", code, *arguments]
        with (self.root / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                command, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        self.processes[name] = self.enter_context(process)
        self.callback(process.kill)

    def kill(self, *names):
        for name in names:
            self.processes[name].kill()
            self.exit_status(name)

    def freeze(self, *names):
        for name in names:
            self.processes[name].send_signal(signal.SIGSTOP)

    def has_ended(self, name):
        return self.processes[name].poll() is not None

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

    def shards(self, env=None):
        """Return the shards as `quorumex status --json` shows them."""
        return json.loads(self.run("status", "--json", env=env).stdout)["shards"]

    def status(self, env=None):
        return self.shards(env)[0]

    def wait_for_status(self, condition, what):
        return wait_for(lambda: condition(shard := self.status()) and shard, what)

    def wait_until_healthy(self):
        return self.wait_for_status(lambda shard: shard["health"] == "healthy", "a healthy shard")
