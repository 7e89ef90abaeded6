"""A local cluster that is run as a user runs it: by `quorumex up`, and reached by the SDK."""

import subprocess
from contextlib import contextmanager

from quorumex.client import Client
from support.clusters import free_base_port
from support.processes import QUORUMEX, TIMEOUT_S, run


@contextmanager
def up(root, *flags):
    """Run the cluster in `root` on free ports, and yield its gateway's address."""
    port = free_base_port(shards=2)
    command = [*QUORUMEX, *map(str, ("up", "--dir", root, "--base-port", port, *flags))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
        try:
            assert launcher.stdout.readline().startswith("ready"), f"see the logs in {root}"
            yield f"127.0.0.1:{port}"
        finally:
            launcher.terminate()
            try:
                launcher.wait(TIMEOUT_S)
            finally:
                launcher.kill()


def operator_token(root):
    return run("token", "operator", "--role", "operator", "--dir", root).stdout.strip()


def operator_client(root, address):
    return Client(address, token=operator_token(root), tls=False, tenant="")
