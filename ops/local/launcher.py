"""Runs a whole cluster on one machine, and keeps its processes alive."""

import asyncio
import math
import signal
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import grpc
import msgspec
from grpc_health.v1 import health_pb2, health_pb2_grpc

from quorumex.client.errors import QuorumexError
from quorumex.client.gateways import Gateway
from quorumex.cluster.net.probe import probe
from quorumex.cluster.protocol.messages import Status
from quorumex.cluster.settings import Address
from quorumex.gateway.settings import ALL_SHARDS
from quorumex.journal.directory import DirectoryLock, make_directory, write_atomically
from quorumex.journal.errors import StorageError
from quorumex.ops.admin.members import replace_local
from quorumex.ops.config.file import ConfigError, ConfigFile, Tunables
from quorumex.ops.local.child import Child, log_path
from quorumex.ops.local.halts import HaltedConsumer
from quorumex.ops.local.layout import LaunchError, prepare

_POLL_S = 0.02
_POLL_WHILE_UP_S = 0.2
_REPLACE_TIMEOUT_S = 3600.0
_FIRST_RESTART_S = 0.25
_SLOWEST_RESTART_S = 8.0
_HALTED_POLL_S = 2.0
_CONSUMERS = ("ledger", "publisher")  # When the cores are full, these catch up later.
_LAUNCHER_NAME = "logs/launcher.json"


class LauncherInfo(msgspec.Struct, frozen=True):
    """What a drill needs to know of the process that runs a local cluster."""

    restarts: bool
    gateway_pid: int

    @classmethod
    def of(cls, root: Path) -> "LauncherInfo | None":
        """Return the record of the launcher that is running in `root`, or None if none is."""
        try:
            with DirectoryLock(root):
                return None
        except StorageError:
            return msgspec.json.decode((root / _LAUNCHER_NAME).read_bytes(), type=cls)


class LocalCluster:
    """A supervised cluster on this machine. As a context manager, it starts and stops it."""

    def __init__(
        self,
        root: Path,
        base_port: int | None = None,
        tunables: Tunables | None = None,
        *,
        shards: int | None = None,
        restart: bool = True,
        dashboard: bool = False,
        ledger: bool = False,
        report: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Lock and prepare the directory.

        A cluster that is being resumed keeps its ports and settings, unless they are given.
        """
        self.root = root.absolute()
        self._restart = restart
        self._report = report
        self._cleanup = ExitStack()
        self._stopping = threading.Event()
        self._children_lock = threading.Lock()
        self._dead: dict[Child, float] = {}  # When each is to be restarted.
        self._restart_delays: dict[Child, float] = {}
        self._last_exits: dict[Child, str] = {}
        self._halted: dict[Child, HaltedConsumer] = {}

        make_directory(self.root)
        self._cleanup.enter_context(DirectoryLock(self.root))
        try:
            self.file = prepare(self.root, base_port, tunables, shards)
        except BaseException:
            self._cleanup.close()
            raise
        self.address = self.file.config.gateway.listen
        self.access = self.file.operator()
        self.gateway = self._child("gateway", "gateway")
        self.dashboard = self._child("dashboard", "dashboard") if dashboard else None
        self.ledger = self._child("ledger", "ledger") if ledger else None
        publishes = ledger and self.file.posttrade.kafka.brokers
        self.publisher = self._child("publisher", "publisher") if publishes else None
        self.backup = self._child("backup", "backup") if self.file.backup.to else None
        self.nodes = {node: self._node(node) for node in self.file.data_dirs()}
        self._config_mtime: int | None = self._read_config_mtime()
        self._replacing: threading.Thread | None = None

    def __enter__(self) -> Self:
        with self._cleanup as cleanup:
            cleanup.callback(self._stop_children)
            for child in self._children():
                child.start()
            supervisor = threading.Thread(target=self._supervise, name="supervisor", daemon=True)
            supervisor.start()
            cleanup.callback(supervisor.join)
            cleanup.callback(self._stopping.set)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def statuses(self, shard: int = 0) -> dict[int, Status | None]:
        """Ask each node of a shard for its status, which is None if it does not answer."""
        with ThreadPoolExecutor(1) as thread:  # The caller's thread may have an event loop.
            return thread.submit(asyncio.run, probe(self.file.shards[shard])).result()

    def leader(self, shard: int = 0) -> int | None:
        serving = {node: s.term for node, s in self.statuses(shard).items() if s and s.serving}
        return max(serving, key=serving.__getitem__, default=None)

    def wait_until_ready(self, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Wait until orders are taken, and every node either answers or has failed to start."""
        gateway = Gateway(self.address, self.access)
        with gateway.channel:
            while not give_up():
                exits, shards = dict(self._last_exits), self.file.shards
                failed = {node for node, child in self.nodes.items() if child in exits}
                lost = [s for s in shards if 2 * len(failed & set(s.addresses)) > len(s.addresses)]
                if self.gateway in exits or lost:
                    raise LaunchError(f"the cluster did not start: {list(exits.values())[-1]}")
                if (
                    self._is_serving(gateway)
                    and self._dashboard_has_started(exits)
                    and all(
                        status or node in failed or node not in self.nodes
                        for shard in shards
                        for node, status in self.statuses(shard.shard).items()
                    )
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
            self._halted.pop(child, None)

    @property
    def _is_in_memory(self) -> bool:
        return self.file.config.durability == "memory"

    @property
    def _has_restarts_due(self) -> bool:
        due = (at for child, at in list(self._dead.items()) if child not in self._halted)
        return min(due, default=math.inf) < math.inf

    def _children(self) -> list[Child]:
        extras = filter(None, (self.dashboard, self.ledger, self.publisher, self.backup))
        return [*self.nodes.values(), self.gateway, *extras]

    def _is_serving(self, gateway: Gateway) -> bool:
        """Whether the gateway takes orders. Raises `LaunchError` if TLS to it cannot work."""
        try:
            return check_health(gateway)
        except grpc.RpcError as error:
            if cause := self.access.explain_tls(gateway.address, error):
                raise LaunchError(cause) from None
            return False

    def _dashboard_has_started(self, exits: dict[Child, str]) -> bool:
        """Whether there is no need to wait for the dashboard: it is up, absent, or has failed."""
        if self.dashboard is None or self.dashboard in exits:
            return True
        at = Address.parse(self.file.config.dashboard.listen)
        with suppress(OSError), socket.create_connection((at.host, at.port), 1):
            return True
        return False

    def _node(self, node: int) -> Child:
        return self._child(f"node {node}", "node", "--id", str(node))

    def _child(self, name: str, *arguments: str) -> Child:
        log = log_path(self.root, name)
        make_directory(log.parent)
        command = [*arguments, "--config", str(self.file.path)]
        return Child(name, command, log, is_background=name in _CONSUMERS)

    def _supervise(self) -> None:
        published = None
        while not self._stopping.wait(_POLL_S if self._has_restarts_due else _POLL_WHILE_UP_S):
            if (launcher := LauncherInfo(self._restart, self.gateway.pid)) != published:
                with suppress(OSError):
                    write_atomically(self.root / _LAUNCHER_NAME, msgspec.json.encode(launcher))
                    published = launcher
            try:
                if (mtime := self._read_config_mtime()) != self._config_mtime:
                    self._config_mtime = mtime
                    self._follow_config()
            except (ConfigError, OSError) as error:
                if self._config_mtime is not None:
                    self._report(f"ignoring a change of the config: {error}")
                self._config_mtime = None
            for child in self._children():
                with self._children_lock:
                    self._restart_if_due(child, time.monotonic())

    def _read_config_mtime(self) -> int:
        return self.file.path.stat().st_mtime_ns

    def _follow_config(self) -> None:
        """Start and stop nodes to match the config, which `replace` and `shard add` edit."""
        file, old = ConfigFile(self.file.path), self.nodes
        nodes = {node: old.get(node) or self._node(node) for node in file.data_dirs()}
        for node in nodes.keys() - old:
            self._report(f"starting node {node}")
            nodes[node].start()
        self.file, self.nodes = file, nodes
        for node in old.keys() - nodes:
            self._report(f"node {node} has been removed")
            self._last_exits.pop(old[node], None)
            self._dead.pop(old[node], None)
            old[node].ask_to_stop()
            old[node].wait()

    def _replace_in_background(self, child: Child) -> None:
        """Start replacing a node on a thread, unless a replacement is under way."""

        def is_lost(node: int) -> bool:
            return node in self.nodes and self.nodes[node].must_be_replaced

        def run(node: int) -> None:
            try:
                replace_local(self.file.path, node, _REPLACE_TIMEOUT_S, self._report, is_lost)
            except (QuorumexError, StorageError, LaunchError, ConfigError, OSError) as error:
                self._report(f"could not replace node {node}: {error}")

        [node] = (node for node in self.file.config.nodes if self.nodes[node.id] is child)
        if not node.replaces and not (self._replacing and self._replacing.is_alive()):
            self._replacing = threading.Thread(target=run, args=(node.id,), daemon=True)
            self._replacing.start()

    def _restart_if_due(self, child: Child, now: float) -> None:
        """Report a child that has died and, once its back-off has passed, restart or replace it."""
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
        elif not self._restart or now < self._dead[child]:
            return
        elif child in self.nodes.values() and child.must_be_replaced:
            [node] = (node for node, each in self.nodes.items() if each is child)
            if self._is_in_memory and not self.file.node_files(node).is_removed():
                # With durability "memory", any crash costs a node its vote, so it must be replaced.
                self._dead[child] = now + _SLOWEST_RESTART_S
                self._replace_in_background(child)
            else:
                self._dead[child] = math.inf  # It would only stop again.
                self._report(f"not restarting {child.name}")
        elif not self._stays_halted(child, now):
            self._report(f"restarting {child.name}")
            try:
                child.start()
                del self._dead[child]
            except OSError as error:
                self._report(f"cannot restart {child.name}: {error}")
                self._dead[child] = now + _SLOWEST_RESTART_S

    def _stays_halted(self, child: Child, now: float) -> bool:
        """Whether a child has halted for an operator, and nothing has changed that may help."""
        if not child.must_be_replaced:
            self._halted.pop(child, None)
            return False
        self._dead[child], halted = now + _HALTED_POLL_S, self._halted.get(child)
        with suppress(OSError):
            if halted is not None and halted.is_worth_retrying(now):
                return False
            if halted is None or halted.was_retried:
                self._halted[child] = HaltedConsumer(self.file)
                changes = "the config, its files or the archives change"
                self._report(f"not restarting {child.name} until {changes}")
        return True

    def _stop_children(self) -> None:
        # The gateway goes first, while the shard can still answer what it has in flight.
        for group in (self._children()[len(self.nodes) :], list(self.nodes.values())):
            for child in group:
                child.ask_to_stop()
            for child in group:
                child.wait()


def check_health(gateway: Gateway) -> bool:
    """Return whether a gateway takes orders for every shard. Raises `grpc.RpcError`."""
    stub: Any = health_pb2_grpc.HealthStub(gateway.channel)
    answer = stub.Check(health_pb2.HealthCheckRequest(service=ALL_SHARDS), timeout=1)
    return bool(answer.status == health_pb2.HealthCheckResponse.SERVING)


def is_serving(gateway: Gateway) -> bool:
    """Whether a gateway answers, and takes orders for every shard."""
    try:
        return check_health(gateway)
    except grpc.RpcError:
        return False
