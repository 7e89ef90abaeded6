"""A whole cluster on one machine, kept in one directory.

cluster.toml    its config, the same as a real deployment's
node-1/ ...     each node's data
logs/           each process's log
"""

import asyncio
import random
import secrets
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import grpc
import msgspec
from grpc_health.v1 import health_pb2, health_pb2_grpc

from quorumex.client.gateways import Gateway
from quorumex.cluster.net.probe import probe
from quorumex.cluster.net.server import check_free
from quorumex.cluster.protocol import Status
from quorumex.cluster.settings import Address
from quorumex.cluster.storage import found
from quorumex.journal.directory import DirectoryLock, make_directory, write_atomically
from quorumex.journal.errors import StorageError
from quorumex.ops.child import Child
from quorumex.ops.config import LOCAL_CONFIG_NAME, Config, ConfigFile, NodeConfig, Tunables

_NODES = (1, 2, 3)
_HOST = "127.0.0.1"
_POLL_S = 0.02
_FIRST_RESTART_S = 0.25
_SLOWEST_RESTART_S = 8.0


class LaunchError(Exception):
    """The cluster could not be brought up."""


def free_base_port() -> int:
    """Ports below those that the system hands out, so that no outgoing connection takes one."""
    for _ in range(100):
        base = random.SystemRandom().randrange(10_000, 32_000, 8)
        try:
            for port in range(base, base + len(_NODES) + 1):
                check_free(Address(_HOST, port))
        except OSError:
            continue
        return base
    raise LaunchError("found no free ports on this machine")


class LocalCluster:
    """Entering it starts the processes, and leaving it stops them."""

    def __init__(
        self,
        root: Path,
        base_port: int | None = None,
        tunables: Tunables | None = None,
        *,
        restart: bool = True,
        report: Callable[[str], None] = lambda _: None,
    ) -> None:
        """A cluster that is being resumed keeps its ports and settings, unless they are given."""
        self.root = root.absolute()
        self._restart = restart
        self._report = report
        self._cleanup = ExitStack()
        self._stopping = threading.Event()
        self._children_lock = threading.Lock()
        self._dead: dict[Child, float] = {}  # When each is to be restarted.
        self._restart_delays: dict[Child, float] = {}
        self._last_exits: dict[Child, str] = {}

        make_directory(self.root)
        self._cleanup.enter_context(DirectoryLock(self.root))
        try:
            self.file = _prepare(self.root, base_port, tunables)
        except BaseException:
            self._cleanup.close()
            raise
        self.address = self.file.config.gateway.listen
        self.gateway = self._child("gateway", "gateway")
        self.nodes = {
            node: self._child(f"node {node}", "node", "--id", str(node))
            for node in self.file.data_dirs()
        }

    def __enter__(self) -> Self:
        with self._cleanup as cleanup:
            cleanup.callback(self._stop_children)
            for child in (*self.nodes.values(), self.gateway):
                child.start()
            supervisor = threading.Thread(target=self._supervise, name="supervisor", daemon=True)
            supervisor.start()
            cleanup.callback(supervisor.join)
            cleanup.callback(self._stopping.set)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def statuses(self) -> dict[int, Status | None]:
        return asyncio.run(probe(self.file.config.shard_settings()))

    def leader(self) -> int | None:
        serving = {node: s.term for node, s in self.statuses().items() if s and s.serving}
        return max(serving, key=serving.__getitem__, default=None)

    def wait_until_ready(self, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Wait until orders are taken, and every node either answers or has failed to start."""
        gateway = Gateway(self.address)
        with gateway.channel:
            while not give_up():
                failed = dict(self._last_exits)
                if self.gateway in failed or 2 * len(failed) > len(self.nodes):
                    raise LaunchError(f"the cluster did not start: {list(failed.values())[-1]}")
                if _is_serving(gateway) and all(
                    status or self.nodes[node] in failed for node, status in self.statuses().items()
                ):
                    return True
                time.sleep(_POLL_S)
        return False

    def kill(self, *children: Child) -> None:
        """SIGKILL them all, and return once they are gone."""
        with self._children_lock:
            for child in children:
                child.signal(signal.SIGKILL)
            while any(child.is_running for child in children):
                time.sleep(0.001)

    def start(self, child: Child) -> None:
        with self._children_lock:
            if not child.is_running:
                child.start()
            self._dead.pop(child, None)
            self._last_exits.pop(child, None)

    def _child(self, name: str, *arguments: str) -> Child:
        log = self.root / "logs" / f"{name.replace(' ', '-')}.log"
        make_directory(log.parent)
        return Child(name, [*arguments, "--config", str(self.file.path)], log)

    def _supervise(self) -> None:
        while not self._stopping.wait(_POLL_S):
            for child in (*self.nodes.values(), self.gateway):
                with self._children_lock:
                    self._look_after(child, time.monotonic())

    def _look_after(self, child: Child, now: float) -> None:
        if child.is_running:
            return
        if child not in self._dead:
            self._last_exits[child] = child.explain_exit()
            self._report(self._last_exits[child])
            # One that keeps failing soon after it starts is restarted less and less often.
            delay = _FIRST_RESTART_S
            if child.has_failed and now - child.started_at < _SLOWEST_RESTART_S:
                delay = min(2 * self._restart_delays.get(child, delay), _SLOWEST_RESTART_S)
            self._restart_delays[child], self._dead[child] = delay, now + delay
        elif self._restart and now >= self._dead[child]:
            self._report(f"restarting {child.name}")
            try:
                child.start()
                del self._dead[child]
            except OSError as error:
                self._report(f"cannot restart {child.name}: {error}")
                self._dead[child] = now + _SLOWEST_RESTART_S

    def _stop_children(self) -> None:
        # The gateway goes first, while the shard can still answer what it has in flight.
        for group in ([self.gateway], list(self.nodes.values())):
            for child in group:
                child.ask_to_stop()
            for child in group:
                child.wait()


def _is_serving(gateway: Gateway) -> bool:
    try:
        stub: Any = health_pb2_grpc.HealthStub(gateway.channel)
        answer = stub.Check(health_pb2.HealthCheckRequest(), timeout=1)
    except grpc.RpcError:
        return False
    return bool(answer.status == health_pb2.HealthCheckResponse.SERVING)


def _prepare(root: Path, base_port: int | None, tunables: Tunables | None) -> ConfigFile:
    """Write the config and, for a new cluster only, found the nodes."""
    path = root / LOCAL_CONFIG_NAME
    old = ConfigFile(path).config if path.exists() else None
    tunables = tunables or old or Tunables()
    if base_port is None:
        base_port = Address.parse((old or tunables).gateway.listen).port
    nodes = old.nodes if old else tuple(NodeConfig(n, f"{_HOST}:1", f"node-{n}") for n in _NODES)
    config = Config(
        cluster=old.cluster if old else f"local-{secrets.token_hex(4)}",
        nodes=tuple(
            msgspec.structs.replace(node, address=f"{_HOST}:{base_port + offset}")
            for offset, node in enumerate(nodes, 1)
        ),
        gateway=msgspec.structs.replace(tunables.gateway, listen=f"{_HOST}:{base_port}"),
        timing=tunables.timing,
        sessions=tunables.sessions,
        storage=tunables.storage,
    )
    settings = config.shard_settings()
    for address in (Address(_HOST, base_port), *settings.addresses.values()):
        try:
            check_free(address)
        except OSError as error:
            raise LaunchError(f"{error}; choose other ports with --base-port") from None

    if old is None:
        if taken := [node.data_dir for node in nodes if (root / node.data_dir).exists()]:
            raise StorageError(f"{root} has {taken[0]} but no {path.name}; use another directory")
        for node in nodes:
            found(settings, node.id, root / node.data_dir)
    if config != old:
        write_atomically(path, msgspec.toml.encode(config))
    return ConfigFile(path)
