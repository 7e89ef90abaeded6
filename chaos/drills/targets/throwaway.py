"""A drill's own cluster, which can be given every fault."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from quorumex.chaos.drills.posttrade import Books
from quorumex.chaos.drills.script import AFTER_TRADE, Script
from quorumex.chaos.drills.targets.base import Blow, DrillError, Say
from quorumex.chaos.harness.backend import LocalProcesses, Process
from quorumex.chaos.harness.cluster import PATIENCE_S, Stage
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
    """The ids that its cluster will start with, by shard."""
    nodes = first_nodes(script.shards)
    return [[node for node in nodes if nodes[node] == shard] for shard in range(script.shards)]


@contextmanager
def throwaway(script: Script, tunables: Tunables | None, logs: Path) -> Iterator["Throwaway"]:
    """At the end, its processes' logs are copied to `logs`."""
    with TemporaryDirectory(prefix="quorumex-drill-") as directory, ExitStack() as servers:
        root = Path(directory)
        backend, settings = LocalProcesses(root), tunables or SETTINGS
        shards, spares = script.shards, script.losses
        books = None if script.posttrade == "none" else Books(script.posttrade, servers)
        settings = replace(settings, posttrade=books.settings if books else PostTrade())
        try:
            with Stage(
                root, backend, settings, shards=shards, gateways=2, spare_nodes=spares
            ) as stage:
                if books:
                    books.begin(stage)
                yield Throwaway(stage, books)
        finally:
            if (root / "logs").exists():
                shutil.copytree(root / "logs", logs, dirs_exist_ok=True)


class Throwaway:
    kind = "throwaway"

    def __init__(self, stage: Stage, books: Books | None = None) -> None:
        self._books = books
        self.access = stage.access
        self._stage = stage

    def refusal(self, fault: str) -> None:
        return None

    def strike(self, blow: Blow, say: Say) -> None:
        stage, processes = self._stage, self._processes(blow)
        for fault, nodes in self._marks(blow):
            stage.board.set(fault, *nodes, ms=blow.ms or 1)
        if self._books and blow.fault in AFTER_TRADE:
            self._books.strike(blow.fault)
        if blow.fault == "corrupt_file" and blow.file == "snapshot":
            with closing(Gateways(self.access, PATIENCE_S)) as gateways:
                take_snapshot(gateways, blow.shard)
        if blow.fault in ("kill", "kill_gateway", "corrupt_file", "wipe_disk"):
            stage.kill(*processes)
        if blow.fault == "stop":
            stage.stop(*processes)
        elif blow.fault == "freeze":
            stage.freeze(*processes)
        elif blow.fault == "wipe_disk":
            shutil.rmtree(self._data_dir(blow))
        elif blow.fault == "corrupt_file":
            say(f"flipped a bit in {_flip_a_bit(self._data_dir(blow), _FILES[blow.file])}")

    def heal(self, blow: Blow, say: Say) -> None:
        stage, processes = self._stage, self._processes(blow)
        for fault, nodes in self._marks(blow):
            stage.board.take(fault, *nodes)
        if self._books and blow.fault in AFTER_TRADE:
            self._books.heal(blow.fault)
        elif blow.fault == "wipe_disk":
            stage.replace(blow.nodes[0].id, say)
        elif blow.fault == "corrupt_file":
            self._repair(blow, say)
        elif blow.fault == "full_disk":
            stage.stop(*processes)  # It has stopped by itself, or is about to.
            stage.start(*processes)
        elif blow.fault in ("kill", "kill_gateway", "stop", "freeze"):
            stage.start(*processes)

    def explain_outage(self) -> list[str]:
        processes = (*self._stage.nodes.values(), *self._stage.gateways)
        return [process.explain_exit() for process in processes if not process.is_running]

    def verify_ledger(self) -> list[str]:
        return self._books.check() if self._books else []

    def verify_files(self) -> list[str]:
        stage = self._stage
        stage.kill(*stage.gateways, *stage.nodes.values())
        problems: list[str] = []
        for shard in stage.file.shards:
            report = verify(list(map(stage.file.node_files, shard.addresses)), Venue(shard.shard))
            problems += (f"shard {shard.shard}: {problem}" for problem in report.problems)
        return problems

    def _repair(self, blow: Blow, say: Say) -> None:
        """As the manual tells an operator to."""
        stage, node = self._stage, blow.nodes[0].id
        process = stage.nodes[node]
        stage.start(process)
        stage.wait(lambda: not process.is_running or stage.statuses()[node], f"node {node}")
        if process.is_running:
            return
        say(process.explain_exit().replace(f"{stage.root}/", ""))
        if process.must_be_replaced:
            stage.replace(node, say)
        elif blow.file == "events":
            shutil.rmtree(self._data_dir(blow) / "events")
            stage.start(process)

    def _processes(self, blow: Blow) -> list[Process]:
        if blow.fault == "kill_gateway":
            return self._stage.gateways[:1]
        return [self._stage.nodes[node.id] for node in blow.nodes]

    def _marks(self, blow: Blow) -> list[tuple[str, tuple[int, ...]]]:
        """What it puts on the stage's board."""
        ids = [node.id for node in blow.nodes]
        if blow.fault in _ON_LINKS:
            links = [link for node in ids for link in self._stage.links(node, blow.direction)]
            return [(_ON_LINKS[blow.fault], link) for link in links]
        return [(blow.fault, (node,)) for node in ids if blow.fault in _ON_NODES]

    def _data_dir(self, blow: Blow) -> Path:
        return self._stage.file.data_dirs()[blow.nodes[0].id]


def _flip_a_bit(data_dir: Path, pattern: str) -> str:
    """In the middle of what the newest file holds. Segments end in zeros, which are unused."""
    for path in sorted(data_dir.glob(pattern), reverse=True):
        if data := path.read_bytes().rstrip(b"\0"):
            offset = next(at for at in range(len(data) // 2, len(data)) if data[at])
            with path.open("r+b") as file:
                file.seek(offset)
                file.write(bytes([data[offset] ^ 0x10]))
            return f"{path.relative_to(data_dir.parent)} at offset {offset}"
    raise DrillError(f"{data_dir.name} has no file like {pattern}")
