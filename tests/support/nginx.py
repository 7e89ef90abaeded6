"""Runs nginx with the config that we ship, changing only its addresses and its folder."""

import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from quorumex.ops.local.layout import free_base_port
from support.processes import wait_for

SHIPPED = Path(__file__).parents[2] / "ops" / "deploy" / "nginx.conf"
DEFAULT_TIMEOUT_S = 1  # In place of nginx's 60 s, wherever the shipped file does not set its own.
_TIMEOUTS = "client_body grpc_read grpc_send proxy_read proxy_send"
_TEMPORARY = "client_body proxy fastcgi uwsgi scgi"


class Nginx(NamedTuple):
    address: str
    web: str
    logs: tuple[Path, Path]


@contextmanager
def running_nginx(folder, gateways):
    """Serve three gateways, each a gRPC and a web address. `folder` has the files for TLS."""
    port, text = free_base_port(), SHIPPED.read_text()
    changes = {"/etc/nginx/quorumex": str(folder)}
    for offset, shipped in enumerate((7400, 7500)):
        changes[f"listen {shipped}"] = f"listen 127.0.0.1:{port + offset}"
        changes |= {f"host{n}:{shipped}": each[offset] for n, each in enumerate(gateways, 1)}
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    (folder / "quorumex.conf").write_text(text)
    http = [f"{name}_timeout {DEFAULT_TIMEOUT_S}s;" for name in _TIMEOUTS.split()]
    http += [f"{name}_temp_path {name};" for name in _TEMPORARY.split()]
    http += "access_log access.log;", "include quorumex.conf;"
    main = "daemon off; master_process off; pid nginx.pid; events {}"
    (folder / "nginx.conf").write_text(f"{main} http {{ {' '.join(http)} }}")
    logs = folder / "error.log", folder / "access.log"

    def is_listening():
        assert process.poll() is None, logs[0].read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port + 1)):
            return True

    command = ["nginx", "-p", folder, "-c", folder / "nginx.conf", "-e", logs[0]]
    with subprocess.Popen(command) as process:
        try:
            wait_for(is_listening, "nginx")
            yield Nginx(f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}", logs)
        finally:
            process.kill()
