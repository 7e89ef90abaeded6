"""Verbs that look after stored data: `snapshot`, `backup`, `restore`, `recover` and `verify`."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quorumex.cli import target
from quorumex.cli.errors import FailedError, UsageError
from quorumex.cli.terminal import note, print_table, progress

if TYPE_CHECKING:
    from quorumex.cluster.history import History
    from quorumex.cluster.verify import Report
    from quorumex.ops.config import ConfigFile

NewDir = Annotated[Path | None, typer.Option("--dir", help="Where to put a new local cluster.")]
NewConfig = Annotated[
    Path | None, typer.Option("--config", help="The config of a new deployment, with a new name.")
]
NodeIds = Annotated[list[int] | None, typer.Option("--id", help="Only this node. May be repeated.")]


def snapshot(
    directory: target.Dir = None, connect: target.Connect = None, timeout: target.Timeout = 300.0
) -> None:
    """Snapshot every node that is up, archive its history, and wait for both."""
    from quorumex.ops import backup

    with target.administering(directory, connect, timeout) as gateways, progress("Snapshotting"):
        index = backup.take_snapshot(gateways)
    print(f"shard 0 has a snapshot at index {index}")


def backup(
    destination: Annotated[Path, typer.Argument(help="A new or empty directory")],
    directory: target.Dir = None,
    connect: target.Connect = None,
    timeout: target.Timeout = 300.0,
) -> None:
    """Copy a running cluster's snapshots and archives. Trading goes on."""
    from quorumex.ops import backup

    with (
        target.administering(directory, connect, timeout) as gateways,
        progress("Copying") as advance,
    ):
        manifest = backup.back_up(gateways, destination, advance)
    print(f"{destination} holds shard 0 up to index {manifest.index}")


def restore(
    source: Annotated[Path, typer.Argument(help="A backup")],
    directory: NewDir = None,
    index: Annotated[int | None, typer.Option(min=1, help="Stop at this entry.")] = None,
    config: NewConfig = None,
    node_ids: NodeIds = None,
) -> None:
    """Make a new cluster from a backup. It starts a new epoch."""
    from quorumex.journal.errors import StorageError
    from quorumex.ops.backup import open_backup

    try:
        manifest, history = open_backup(source)
    except StorageError as error:
        raise UsageError(str(error)) from None
    if index is not None and index > manifest.index:
        raise UsageError(f"--index {index}: the backup ends at {manifest.index}")
    _found_from(history, manifest.cluster, index, directory, config, node_ids)


def recover(
    survivor: Annotated[Path, typer.Argument(help="The data directory of a stopped node")],
    directory: NewDir = None,
    accepted: Annotated[
        bool, typer.Option("--accept-data-loss", help="Confirm that the quorum is gone for good.")
    ] = False,
    archive: Annotated[
        Path | None, typer.Option(help="The survivor's archive.dir, if it had one.")
    ] = None,
    config: NewConfig = None,
    node_ids: NodeIds = None,
) -> None:
    """DANGER: make a new cluster from one node, when a quorum is gone for good.

    Whatever that node lacks is lost, acknowledged orders included, and whatever it holds counts,
    acknowledged or not. The old cluster must never run again. This starts a new epoch.
    """
    from quorumex.cluster.storage import NodeFiles

    if not accepted:
        raise UsageError(
            "recovery can lose acknowledged orders. Read `quorumex recover --help`, and if no "
            "majority of the nodes can be brought back, add --accept-data-loss"
        )
    files = NodeFiles.found_at(survivor, archive)
    with files.lock():
        history = files.history(with_events=False)
        _found_from(history, files.settings.cluster, None, directory, config, node_ids)


def _found_from(
    history: "History",
    old_cluster: str,
    index: int | None,
    directory: Path | None,
    config: Path | None,
    node_ids: list[int] | None,
) -> None:
    from quorumex.ops.backup import found_from
    from quorumex.ops.config import ConfigFile, Tunables
    from quorumex.ops.layout import new_cluster

    if directory and not (config or node_ids):
        file = new_cluster(directory, Tunables())
    elif config and node_ids and not directory:
        file = ConfigFile(config)
    else:
        raise UsageError("give --dir for a local cluster, or --config with --id")
    nodes = node_ids or list(file.data_dirs())
    fresh = [root for node in nodes if not (root := file.node_files(node).root).exists()]
    try:
        with progress("Replaying") as advance:
            done = found_from(history, old_cluster, index, file, nodes, advance)
        if directory:
            file.write()
    except BaseException:
        for root in fresh:  # So that the command can simply be run again.
            shutil.rmtree(root, ignore_errors=True)
        raise
    events = done.machine.next_event - 1
    print(f"restored {events} events, up to index {done.index}, as epoch {done.machine.epoch}")


def verify(
    directory: target.Dir = None, config: target.Config = None, node_ids: NodeIds = None
) -> None:
    """Check a stopped cluster's data.

    It reads every journal, snapshot and archive, replays the inputs, and compares the replicas with
    each other and with the replay.
    """
    file = target.stored_cluster(directory, config)
    report = verify_nodes(file, node_ids or list(file.data_dirs()))
    if report.replicas:
        print_table(
            ("NODE", "ENTRIES", "EVENTS", "SNAPSHOTS", "ARCHIVE", "UNPACKED", "TORN"),
            (
                (
                    *(copy.node, copy.entries, copy.events, copy.snapshots),
                    *(copy.archive_bytes, copy.archived_record_bytes, copy.torn_bytes),
                )
                for copy in report.replicas
            ),
        )
    for problem in report.problems:
        note(problem)
    if report.problems:
        in_use = any("is in use" in problem for problem in report.problems)
        raise FailedError("stop the cluster first" if in_use else "the data did not pass")

    whole = report.entries, report.events
    behind = [str(copy.node) for copy in report.replicas if (copy.entries, copy.events) < whole]
    extent = f" as far as each goes (stopped early: node {', '.join(behind)})" if behind else ""
    verdict = "the replica is intact"
    if len(report.replicas) > 1:
        verdict = f"{len(report.replicas)} replicas are identical{extent}"
    print(f"ok: {verdict}; {report.entries} entries, {report.events} events")
    start = f"snapshot {report.replayed_from}" if report.replayed_from else "the first entry"
    print(f"hash of the whole state, replayed from {start}: {report.state_hash}")


def verify_nodes(file: "ConfigFile", nodes: list[int]) -> "Report":
    from quorumex.cluster import verify
    from quorumex.venue.venue import Venue

    with progress("Replaying") as advance:
        return verify.verify(list(map(file.node_files, nodes)), Venue(file.settings.shard), advance)
