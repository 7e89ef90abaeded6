"""The etcd baseline: three nodes with default settings, and a load of puts."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import cycle, islice
from urllib.request import ProxyHandler, build_opener

from driver import Driver, Trial, measure
from harness import wait_for
from lean_grpc import Connection, UnaryCalls

from quorumex.gateway.codec.protobuf_wire import Writer
from quorumex.ops.local.layout import free_base_port

MAX_BATCH = 128  # The most that a transaction may hold.
KEYS = 50_000
VALUE = b"v" * 64


class Etcd:
    """Three local etcd processes, each identified by its client port."""

    def __init__(self, root: str) -> None:
        base = free_base_port()
        self.ports = [base, base + 1, base + 2]
        self.processes: dict[int, subprocess.Popen] = {}
        self._root = root

    def start(self, port: int) -> None:
        def url(port: int) -> str:
            return f"http://127.0.0.1:{port}"

        flags = {
            "name": port,
            "data-dir": f"{self._root}/{port}",
            "listen-client-urls": url(port),
            "advertise-client-urls": url(port),
            "listen-peer-urls": url(port + 3),
            "initial-advertise-peer-urls": url(port + 3),
            "initial-cluster": ",".join(f"{each}={url(each + 3)}" for each in self.ports),
        }
        command = ["etcd", *(f"--{flag}={value}" for flag, value in flags.items())]
        self.processes[port] = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def kill(self, port: int) -> None:
        process = self.processes.pop(port)
        process.kill()
        process.wait()

    def leader(self) -> int:
        """Wait until every node has caught up, and return the leader's port."""
        return wait_for(self._leader_if_caught_up)

    def servers(self) -> dict[str, list[int]]:
        """Return the nodes' process ids, by role."""
        pids = {port: process.pid for port, process in self.processes.items()}
        return {"leader": [pids.pop(self.leader())], "followers": list(pids.values())}

    def _leader_if_caught_up(self) -> int | None:
        with suppress(OSError):
            statuses = {port: _status(port) for port in self.ports}
            applied = [int(status.get("raftAppliedIndex", 0)) for status in statuses.values()]
            for port, status in statuses.items():
                if status.get("leader") == status["header"]["member_id"]:
                    return port if max(applied) - min(applied) < 200 else None
        return None


def _status(port: int) -> dict:
    url = f"http://127.0.0.1:{port}/v3/maintenance/status"
    with build_opener(ProxyHandler({})).open(url, b"{}", timeout=2) as response:
        return json.load(response)


@contextmanager
def throwaway_etcd() -> Iterator[Etcd]:
    with tempfile.TemporaryDirectory(prefix="quorumex-bench-") as root, ExitStack() as cleanup:
        etcd = Etcd(root)
        cleanup.callback(lambda: [etcd.kill(port) for port in list(etcd.processes)])
        for port in etcd.ports:
            etcd.start(port)
        yield etcd


def _message(*fields: tuple[int, bytes]) -> bytes:
    """Encode (field number, bytes) pairs as a protobuf message."""
    out = Writer()
    for number, data in fields:
        out.message(number, data)
    return out.take()


PUTS = [_message((1, b"order-%d" % number), (2, VALUE)) for number in range(KEYS)]
PUTS_IN_TRANSACTION = [_message((2, _message((2, put)))) for put in PUTS]


@contextmanager
def puts(port: int, *, batch: int, in_flight: int, rate: float = 0.0) -> Iterator[Driver]:
    """Yield a load of puts: single ones, or up to `batch` to a transaction."""
    method, encoded = ("Put", cycle(PUTS)) if batch == 1 else ("Txn", cycle(PUTS_IN_TRANSACTION))
    with closing(Connection(f"127.0.0.1:{port}", f"/etcdserverpb.KV/{method}", "")) as connection:
        calls = UnaryCalls(
            connection,
            lambda count: b"".join(islice(encoded, count)),
            lambda response, _: response is not None,
        )
        yield Driver(calls, batch=batch, in_flight=in_flight, rate=rate)


def trial(seconds: float, **shape) -> Trial:
    """Measure puts on a new cluster. `shape` holds the options of `puts`."""
    with throwaway_etcd() as etcd:
        servers = etcd.servers()
        with puts(etcd.leader(), **shape) as load:
            return measure(load, servers, seconds)


def failovers_s(count: int, rate: float) -> list[float]:
    """Kill the leader `count` times, and return each time to the next acknowledgement.

    The client is connected to a follower, and never waits for a put that has been lost.
    """
    times = []
    with throwaway_etcd() as etcd:
        for _ in range(count):
            leader = etcd.leader()
            follower = next(port for port in etcd.ports if port != leader)
            with puts(follower, batch=MAX_BATCH, in_flight=8, rate=rate) as load:
                load.run_for(0.5)
                times.append(load.time_to_next_ack_s(partial(etcd.kill, leader)))
            etcd.start(leader)
    return times
