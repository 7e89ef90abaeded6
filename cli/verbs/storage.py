"""Verbs for stored data: `snapshot`, `backup`, `restore`, `recover` and `verify`."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quorumex.cli import connection
from quorumex.cli.errors import FailedError, UsageError
from quorumex.cli.terminal import note, print_table, progress
from quorumex.venue.schema.symbol_map import MAX_SHARDS

if TYPE_CHECKING:
    from quorumex.cluster.offline.history import StoredHistory
    from quorumex.cluster.offline.verify import ShardReport
    from quorumex.ops.config.file import ConfigFile

NewDir = Annotated[Path | None, typer.Option("--dir", help="Where to put a new local cluster.")]
NewConfig = Annotated[
    Path | None, typer.Option("--config", help="The config of a new deployment, with a new name.")
]
NodeIds = Annotated[list[int] | None, typer.Option("--id", help="Only this node. May be repeated.")]


def snapshot(
    directory: connection.Dir = None,
    connect: connection.Connect = None,
    timeout: connection.Timeout = 300.0,
) -> None:
    """Snapshot every node that is up, archive its history, and wait for both."""
    from quorumex.ops.admin import backup

    with (
        connection.admin_gateways(directory, connect, timeout) as gateways,
        progress("Snapshotting"),
    ):
        for shard in range(gateways.symbol_map().shard_count):
            index = backup.take_snapshot(gateways, shard)
            print(f"shard {shard} has a snapshot at index {index}", flush=True)


def backup(
    destination: Annotated[Path, typer.Argument(help="A new or empty directory")],
    directory: connection.Dir = None,
    connect: connection.Connect = None,
    config: Annotated[
        Path | None, typer.Option(help="With --connect: a config that names the cluster's keys.")
    ] = None,
    timeout: connection.Timeout = 300.0,
) -> None:
    """Copy a running cluster's snapshots and archives, straight from its nodes. Trading goes on."""
    from quorumex.ops.admin import backup
    from quorumex.ops.config.file import ConfigFile

    file = ConfigFile(config) if config else connection.local_cluster(directory, connect)
    if file is None:
        raise UsageError("nodes answer only to the cluster's keys: give --dir, or add --config")
    with (
        connection.admin_gateways(directory, connect, timeout) as gateways,
        progress("Copying") as advance,
    ):
        manifest = backup.back_up(gateways, file.shards[0].security, destination, advance)
    for shard, copy in enumerate(manifest.shards):
        print(f"{destination} holds shard {shard} up to index {copy.index}")


def restore(
    source: Annotated[Path, typer.Argument(help="A backup")],
    directory: NewDir = None,
    index: Annotated[int | None, typer.Option(min=1, help="Stop at this entry.")] = None,
    config: NewConfig = None,
    node_ids: NodeIds = None,
) -> None:
    """Make a new cluster from a backup. It starts a new epoch."""
    from quorumex.journal.errors import StorageError
    from quorumex.ops.admin.backup import open_backup

    try:
        manifest, histories = open_backup(source)
    except StorageError as error:
        raise UsageError(str(error)) from None
    if index is not None and len(histories) == 1 and index > manifest.shards[0].index:
        raise UsageError(f"--index {index}: the backup ends at {manifest.shards[0].index}")
    _create_cluster_from(
        dict(enumerate(histories)), manifest.cluster, index, directory, config, node_ids
    )


def recover(
    survivors: Annotated[
        list[Path], typer.Argument(help="For each shard, the data directory of a stopped node")
    ],
    directory: NewDir = None,
    accepted: Annotated[
        bool, typer.Option("--accept-data-loss", help="Confirm that the quorum is gone for good.")
    ] = False,
    archive: Annotated[
        Path | None, typer.Option(help="The survivors' archive.dir, if any.")
    ] = None,
    config: NewConfig = None,
    node_ids: NodeIds = None,
    lost: Annotated[
        list[int] | None,
        typer.Option(
            "--lost-shard",
            min=0,
            max=MAX_SHARDS - 1,
            help="A shard of which no node is left. It starts empty. May be repeated.",
        ),
    ] = None,
) -> None:
    """DANGER: make a new cluster from one node of each shard, when a quorum is gone for good.

    Whatever that node lacks is lost, acknowledged orders included, and whatever it holds counts,
    acknowledged or not. The old cluster must never run again. This starts a new epoch. Shards that
    disagree on where a symbol is are repaired, so give every host the same nodes of all shards.
    """
    from quorumex.cluster.storage.data_dir import NodeFiles

    if not accepted:
        raise UsageError(
            "recovery can lose acknowledged orders. Read `quorumex recover --help`, and if no "
            "majority of the nodes can be brought back, add --accept-data-loss"
        )
    found = [NodeFiles.found_at(survivor, archive) for survivor in survivors]
    clusters = {files.settings.cluster for files in found}
    if len(clusters) > 1 or len({files.settings.shard for files in found}) < len(found):
        raise UsageError("give one node for each shard, all of one cluster")
    histories: dict[int, StoredHistory | None] = dict.fromkeys(lost or ())
    with ExitStack() as locks:
        for files in found:
            if (shard := files.settings.shard) in histories:
                raise UsageError(f"--lost-shard {shard}: {files.root} is a node of that shard")
            locks.enter_context(files.lock())
            histories[shard] = files.history(with_events=False)
        _create_cluster_from(histories, clusters.pop(), None, directory, config, node_ids)


def _create_cluster_from(
    histories: "dict[int, StoredHistory | None]",
    old_cluster: str,
    index: int | None,
    directory: Path | None,
    config: Path | None,
    node_ids: list[int] | None,
) -> None:
    """Write a new cluster's data directories from each shard's history, up to `index` if given.

    If that fails, the directories that it has created are removed.
    """
    from quorumex.ops.admin.restore import restore_cluster
    from quorumex.ops.config.file import ConfigFile, Tunables
    from quorumex.ops.local.layout import make_secrets, new_cluster

    if directory and not (config or node_ids):
        file = new_cluster(directory, Tunables(), max(histories) + 1)
    elif config and node_ids and not directory:
        file = ConfigFile(config)
    else:
        raise UsageError("give --dir for a local cluster, or --config with --id")
    roots = [file.node_files(node).root for node in node_ids or file.data_dirs()]
    fresh = [root for root in roots if not root.exists()]
    try:
        with progress("Replaying") as advance:
            done = restore_cluster(histories, old_cluster, index, file, node_ids, advance)
        if directory:
            make_secrets(file)
            file.write()
    except BaseException:
        for root in fresh:  # So that the command can simply be run again.
            shutil.rmtree(root, ignore_errors=True)
        raise
    for shard, (events, last, epoch) in done.shards.items():
        extent = f"{events} events, up to index {last}, as epoch {epoch}"
        print(f"{_heading(file, shard)}restored {extent}")
    for line in done.notes:
        print(line)


def _heading(file: "ConfigFile", shard: int) -> str:
    return f"shard {shard}: " if len(file.shards) > 1 else ""


def verify(
    directory: connection.Dir = None, config: connection.Config = None, node_ids: NodeIds = None
) -> None:
    """Check a stopped cluster's data.

    It reads every journal, snapshot and archive, replays the inputs, and compares the replicas with
    each other and with the replay. Then it checks that each symbol is listed once, on the shard
    that the symbol map gives.
    """
    from quorumex.ops.admin.cross_check import cross_check
    from quorumex.ops.admin.restore import by_shard

    file = connection.stored_cluster(directory, config)
    problems: list[str] = []
    shards = by_shard(file, node_ids)
    for shard, nodes in shards.items():
        report = verify_nodes(file, nodes)
        problems += report.problems
        _show(report, _heading(file, shard))
    if problems:
        in_use = any("is in use" in problem for problem in problems)
        raise FailedError("stop the cluster first" if in_use else "the data did not pass")
    files = {shard: list(map(file.node_files, nodes)) for shard, nodes in shards.items()}
    # A deployment's config may be older than a shard, but a local cluster's has them all.
    if problems := cross_check(files, None if config else len(file.shards)):
        for problem in problems:
            note(problem)
        raise FailedError("the shards disagree; `quorumex recover` repairs that, in a new cluster")


def _show(report: "ShardReport", heading: str) -> None:
    """Print what `verify` found in one shard."""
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
        note(f"{heading}{problem}")
    if report.problems:
        return

    whole = report.entries, report.events
    behind = [str(copy.node) for copy in report.replicas if (copy.entries, copy.events) < whole]
    extent = f" as far as each goes (stopped early: node {', '.join(behind)})" if behind else ""
    verdict = "the replica is intact"
    if len(report.replicas) > 1:
        verdict = f"{len(report.replicas)} replicas are identical{extent}"
    print(f"ok: {heading}{verdict}; {report.entries} entries, {report.events} events")
    start = f"snapshot {report.replayed_from}" if report.replayed_from else "the first entry"
    print(f"hash of the whole state, replayed from {start}: {report.state_hash}")


def verify_nodes(file: "ConfigFile", nodes: list[int]) -> "ShardReport":
    """Verify the stored data of these nodes, which must be stopped and of one shard."""
    from quorumex.cluster.offline import verify
    from quorumex.venue.service import Venue

    with progress("Replaying") as advance:
        venue = Venue(file.shard_of(nodes[0]).shard)
        return verify.verify(list(map(file.node_files, nodes)), venue, advance)
