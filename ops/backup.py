"""Backups: a shard's snapshots and archives in a directory, with a manifest written last."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from quorumex.client.gateways import Gateways
from quorumex.cluster.copying import CopyError
from quorumex.cluster.history import History
from quorumex.cluster.net.fetch import fetch
from quorumex.cluster.restore import Restore
from quorumex.cluster.settings import Address, ShardSettings
from quorumex.cluster.shelves import Shelves
from quorumex.journal.directory import DirectoryLock, make_directory, read_json, write_atomically
from quorumex.journal.errors import StorageError
from quorumex.journal.os_disk import OsFolder
from quorumex.ops.config import ConfigFile
from quorumex.ops.members import get_status
from quorumex.v1.admin_pb2 import TakeSnapshotRequest
from quorumex.venue.venue import Venue

FORMAT_VERSION = 1

_MANIFEST_NAME = "backup.json"
_FOLDERS = ("snapshots", "archive")

Progress = Callable[[int, int], None]


class Manifest(msgspec.Struct):
    format: int
    cluster: str
    index: int
    packs: dict[str, list[tuple[int, int]]]


def take_snapshot(gateways: Gateways, *, any_node: bool = False) -> int:
    request = TakeSnapshotRequest(any_node=any_node)
    return gateways.call(
        lambda gateway, left_s: gateway.admin.TakeSnapshot(request, timeout=left_s)
    ).index


def back_up(gateways: Gateways, destination: Path, progress: Progress) -> Manifest:
    """It holds every command that was acknowledged before the call."""
    if destination.is_dir() and any(path.name not in _FOLDERS for path in destination.iterdir()):
        raise StorageError(f"{destination} is not empty")
    if destination.is_dir() and any(destination.glob("*/*")):
        raise StorageError(f"{destination} holds an unfinished backup; delete it first")
    status, index = get_status(gateways), take_snapshot(gateways, any_node=True)
    for folder in _FOLDERS:
        make_directory(destination / folder)

    # Followers first, to spare the leader. What one lacks, the next may have.
    nodes = sorted(get_status(gateways).shards[0].nodes, key=lambda node: node.role != "follower")
    settings, trouble = ShardSettings(cluster=status.cluster, shard=0, addresses={}), ""
    with DirectoryLock(destination):
        for node in nodes:
            try:
                copy = fetch(
                    settings,
                    node.id,
                    Address.parse(node.address),
                    _shelves(destination),
                    at_least=index,
                    every_snapshot=True,
                    progress=progress,
                )
            except (CopyError, OSError) as error:
                trouble = f"node {node.id}: {error}"
                continue
            if not copy.skipped:
                packs = {shelf.kind: [*shelf.sizes] for shelf in _shelves(destination)}
                fields = {"format": FORMAT_VERSION, "cluster": status.cluster, "index": copy.index}
                write_atomically(
                    destination / _MANIFEST_NAME, msgspec.json.encode(fields | {"packs": packs})
                )
                return read_json(destination / _MANIFEST_NAME, Manifest, FORMAT_VERSION)
            trouble = f"node {node.id} has no intact copy of {copy.skipped[0]}"
    raise StorageError(f"the backup is not complete: {trouble}")


def open_backup(source: Path) -> tuple[Manifest, History]:
    if not (source / _MANIFEST_NAME).is_file():
        raise StorageError(f"{source} is not a finished backup: it has no {_MANIFEST_NAME}")
    manifest, shelves = (
        read_json(source / _MANIFEST_NAME, Manifest, FORMAT_VERSION),
        _shelves(source),
    )
    for shelf in shelves:
        for first, last in manifest.packs.get(shelf.kind, ()):
            if (first, last) not in shelf.sizes:
                raise StorageError(f"{source} has lost its {shelf.kind} pack for {first} to {last}")
    return manifest, History(shelves)


def found_from(
    history: History,
    old_cluster: str,
    index: int | None,
    file: ConfigFile,
    nodes: list[int],
    progress: Progress,
) -> Restore:
    """Prepare nodes of a new cluster that goes on from this history, in a new epoch."""
    cluster = file.config.cluster
    if cluster == old_cluster:
        raise StorageError(
            f"the new cluster needs another name than {cluster!r}, so that no node of the old one "
            "can join it"
        )
    restore = Restore(history, index, cluster, Venue())
    for node in nodes:
        file.node_files(node).create(founding=True, fill=lambda to: restore.fill(to, progress))
    return restore


def _shelves(root: Path) -> Shelves:
    return Shelves(*(OsFolder(root / folder) for folder in _FOLDERS))
