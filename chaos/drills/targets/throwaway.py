"""A drill's own cluster, which can be given every fault."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from quorumex.chaos.drills.script import POSTTRADE_FAULTS, Script
from quorumex.chaos.drills.targets.base import DrillError, Injection, Say
from quorumex.chaos.drills.targets.ledger_stack import LedgerStack
from quorumex.chaos.harness.backend import LocalProcesses, Process
from quorumex.chaos.harness.cluster import TIMEOUT_S, HarnessCluster
from quorumex.chaos.harness.fault_flags import CUT, DELAY
from quorumex.client.gateways import Gateways
from quorumex.cluster.offline.verify import verify
from quorumex.cluster.settings import Snapshots, Storage
from quorumex.ops.admin.backup import take_snapshot
from quorumex.ops.config.file import Tunables
from quorumex.ops.local.layout import first_nodes
from quorumex.posttrade.settings import PostTrade
from quorumex.venue.service import Venue

# Small, so that a drill of a few seconds also meets snapshots, new segments and archiving.
SETTINGS = Tunables(storage=Storage(1 << 20), snapshots=Snapshots(input_bytes=400_000))

_ON_LINKS = {"partition": CUT, "delay": DELAY}
_ON_NODES = ("slow_disk", "full_disk", "clock_jump")
_FILES = {"inputs": "inputs/*.seg", "events": "events/*.seg", "snapshot": "snapshots/*.lz4"}


def nodes_for(script: Script) -> list[list[int]]:
    """Return the node ids that a script's throwaway cluster starts with, by shard."""
    nodes = first_nodes(script.shards)
    return [[node for node in nodes if nodes[node] == shard] for shard in range(script.shards)]


@contextmanager
def throwaway(
    script: Script, tunables: Tunables | None, logs: Path
) -> Iterator["ThrowawayCluster"]:
    """Run a cluster for one drill. At the end, its processes' logs are copied to `logs`."""
    with TemporaryDirectory(prefix="quorumex-drill-") as directory, ExitStack() as servers:
        root = Path(directory)
        backend, settings = LocalProcesses(root), tunables or SETTINGS
        shards, spares = script.shards, script.losses
        ledger = None if script.posttrade == "none" else LedgerStack(script.posttrade, servers)
        settings = replace(settings, posttrade=ledger.settings if ledger else PostTrade())
        try:
            with HarnessCluster(
                root, backend, settings, shards=shards, gateways=2, spare_nodes=spares
            ) as harness:
                if ledger:
                    ledger.begin(harness)
                yield ThrowawayCluster(harness, ledger)
        finally:
            if (root / "logs").exists():
                shutil.copytree(root / "logs", logs, dirs_exist_ok=True)


class ThrowawayCluster:
    """The `Target` that injects faults through the harness."""

    kind = "throwaway"

    def __init__(self, harness: HarnessCluster, ledger: LedgerStack | None = None) -> None:
        self._ledger = ledger
        self.access = harness.access
        self._harness = harness

    def refusal(self, fault: str) -> None:
        return None

    def inject(self, injection: Injection, say: Say) -> None:
        harness, processes = self._harness, self._processes(injection)
        for fault, nodes in self._flags_for(injection):
            harness.fault_flags.set(fault, *nodes, ms=injection.ms or 1)
        if self._ledger and injection.fault in POSTTRADE_FAULTS:
            self._ledger.inject(injection.fault)
        if injection.fault == "corrupt_file" and injection.file == "snapshot":
            with closing(Gateways(self.access, TIMEOUT_S)) as gateways:
                take_snapshot(gateways, injection.shard)
        if injection.fault in ("kill", "kill_gateway", "corrupt_file", "wipe_disk"):
            harness.kill(*processes)
        if injection.fault == "stop":
            harness.stop(*processes)
        elif injection.fault == "freeze":
            harness.freeze(*processes)
        elif injection.fault == "wipe_disk":
            shutil.rmtree(self._data_dir(injection))
        elif injection.fault == "corrupt_file":
            say(
                f"flipped a bit in {_flip_a_bit(self._data_dir(injection), _FILES[injection.file])}"
            )

    def heal(self, injection: Injection, say: Say) -> None:
        harness, processes = self._harness, self._processes(injection)
        for fault, nodes in self._flags_for(injection):
            harness.fault_flags.take(fault, *nodes)
        if self._ledger and injection.fault in POSTTRADE_FAULTS:
            self._ledger.heal(injection.fault)
        elif injection.fault == "wipe_disk":
            harness.replace(injection.nodes[0].id, say)
        elif injection.fault == "corrupt_file":
            self._repair(injection, say)
        elif injection.fault == "full_disk":
            harness.stop(*processes)  # It has stopped by itself, or is about to.
            harness.start(*processes)
        elif injection.fault in ("kill", "kill_gateway", "stop", "freeze"):
            harness.start(*processes)

    def explain_outage(self) -> list[str]:
        processes = (*self._harness.nodes.values(), *self._harness.gateways)
        return [process.explain_exit() for process in processes if not process.is_running]

    def verify_ledger(self) -> list[str]:
        return self._ledger.check() if self._ledger else []

    def verify_files(self) -> list[str]:
        harness = self._harness
        harness.kill(*harness.gateways, *harness.nodes.values())
        problems: list[str] = []
        for shard in harness.file.shards:
            report = verify(list(map(harness.file.node_files, shard.addresses)), Venue(shard.shard))
            problems += (f"shard {shard.shard}: {problem}" for problem in report.problems)
        return problems

    def _repair(self, injection: Injection, say: Say) -> None:
        """Restart a node with a corrupt file and, if it refuses, repair it as the manual says."""
        harness, node = self._harness, injection.nodes[0].id
        process = harness.nodes[node]
        harness.start(process)
        harness.wait(lambda: not process.is_running or harness.statuses()[node], f"node {node}")
        if process.is_running:
            return
        say(process.explain_exit().replace(f"{harness.root}/", ""))
        if process.must_be_replaced:
            harness.replace(node, say)
        elif injection.file == "events":
            shutil.rmtree(self._data_dir(injection) / "events")
            harness.start(process)

    def _processes(self, injection: Injection) -> list[Process]:
        if injection.fault == "kill_gateway":
            return self._harness.gateways[:1]
        return [self._harness.nodes[node.id] for node in injection.nodes]

    def _flags_for(self, injection: Injection) -> list[tuple[str, tuple[int, ...]]]:
        """Return the fault flags that an injection sets, each with its node or link."""
        ids = [node.id for node in injection.nodes]
        if injection.fault in _ON_LINKS:
            links = [
                link for node in ids for link in self._harness.links(node, injection.direction)
            ]
            return [(_ON_LINKS[injection.fault], link) for link in links]
        return [(injection.fault, (node,)) for node in ids if injection.fault in _ON_NODES]

    def _data_dir(self, injection: Injection) -> Path:
        return self._harness.file.data_dirs()[injection.nodes[0].id]


def _flip_a_bit(data_dir: Path, pattern: str) -> str:
    """Flip a bit in the middle of the newest matching file's data, and say where.

    Segments end in zeros, which are unused.
    """
    for path in sorted(data_dir.glob(pattern), reverse=True):
        if data := path.read_bytes().rstrip(b"\0"):
            offset = next(at for at in range(len(data) // 2, len(data)) if data[at])
            with path.open("r+b") as file:
                file.seek(offset)
                file.write(bytes([data[offset] ^ 0x10]))
            return f"{path.relative_to(data_dir.parent)} at offset {offset}"
    raise DrillError(f"{data_dir.name} has no file like {pattern}")
