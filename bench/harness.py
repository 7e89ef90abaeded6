"""What the benchmarks share: a throwaway cluster, and measures of its processes and files."""

import os
import re
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

from quorumex.client.gateways import Gateways
from quorumex.gateway.codec import fast_decode
from quorumex.ops.local.launcher import LocalCluster
from quorumex.ops.local.layout import free_base_port
from quorumex.venue.schema.commands import CommandBatch, encode
from quorumex.venue.schema.rules import RULES_VERSION

MIB = 1 << 20
RESTING, SYMBOLS, ACCOUNTS = 10_000, 50, 1000  # The usual market.


@contextmanager
def throwaway_cluster(**options) -> Iterator[tuple[LocalCluster, Gateways]]:
    with (
        tempfile.TemporaryDirectory(prefix="quorumex-bench-") as root,
        LocalCluster(Path(root), free_base_port(), restart=False, **options) as cluster,
        closing(Gateways(cluster.access, timeout_s=120)) as gateways,
    ):
        cluster.wait_until_ready()
        yield cluster, gateways


def wait_for(find: Callable[[], Any], timeout_s: float = 120.0) -> Any:
    """Poll `find`, and return its first true value."""
    deadline = time.monotonic() + timeout_s
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{find} did not come true in {timeout_s} s")
        time.sleep(0.1)
    return found


def metric(address: str, name: str) -> float:
    """Return the sum of a metric's samples, or 0 if the process does not answer yet."""
    try:
        text = build_opener(ProxyHandler({})).open(f"http://{address}/metrics").read().decode()
    except OSError:
        return 0
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return sum(each.value for each in samples if each.name == name)


def cpu_s(pid: int) -> float:
    """Return the CPU time of a process, including that of its children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid: int, *, with_child: bool = True) -> int:
    """Return the resident memory of a node and its snapshot child. Shared pages count twice."""
    pages = 0
    with suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for each in (pid, *children) if with_child else (pid,):
            pages += int(Path(f"/proc/{each}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") // MIB


def peak_mib(pid: int) -> int:
    """Return the most memory that a process has had since it was last asked."""
    peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return int(peak_kib) >> 10


def folder_mib(*folders: Path) -> int:
    size = 0
    for folder in folders:
        for path in folder.iterdir():
            with suppress(FileNotFoundError):
                size += path.stat().st_size
    return size // MIB


class Step:
    """A stub of the cluster's `Step`, for running a venue in this process."""

    time_ns = next_event = 1
    rules = RULES_VERSION

    def __init__(self, *, keeps: bool = False) -> None:
        self.payloads: deque[bytes] = deque(maxlen=None if keeps else 0)

    def emit(self, count: int, payload: bytes) -> None:
        self.next_event += count
        self.payloads.append(payload)

    def breathe(self) -> None:
        pass


def logged(request: bytes) -> bytes:
    """Convert an encoded TradeRequest to the command batch that the log gives a venue."""
    return encode(CommandBatch(0, 1, "", fast_decode.read(request)[1]))
