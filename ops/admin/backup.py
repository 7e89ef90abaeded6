"""Writes and opens backups. One is each shard's snapshots and archives, then a manifest.

The manifest is written last. The shards are copied one after another, so no symbol may move
meanwhile.
"""

import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace

from quorumex.client.gateways import Gateways
from quorumex.cluster.net.auth import LinkAuth
from quorumex.cluster.net.fetch import fetch
from quorumex.cluster.offline.history import StoredHistory
from quorumex.cluster.settings import Address, Security, ShardSettings
from quorumex.cluster.storage.archive import NodePacks
from quorumex.cluster.storage.snapshot_transfer import TransferError
from quorumex.journal.directory import DirectoryLock, make_directory, read_json, write_atomically
from quorumex.journal.errors import StorageError
from quorumex.journal.os_disk import OsFolder
from quorumex.ops.admin.members import get_status
from quorumex.ops.admin.replay import Progress
from quorumex.v1.admin_pb2 import ShardStatus, TakeSnapshotRequest

FORMAT_VERSION = 1

_MANIFEST_NAME = "backup.json"
_FOLDERS = ("snapshots", "archive")


class ShardCopy(msgspec.Struct):
    """One shard in a backup: its snapshot's log index, and each pack's range, by kind of pack."""

    index: int
    packs: dict[str, list[tuple[int, int]]]


class Manifest(msgspec.Struct):
    """The contents of backup.json, whose presence marks a backup as finished."""

    format: int
    cluster: str
    shards: list[ShardCopy]


def take_snapshot(gateways: Gateways, shard: int = 0, *, any_node: bool = False) -> int:
    """Have a shard take a snapshot, and return its log index."""
    request = TakeSnapshotRequest(shard=shard, any_node=any_node)
    return gateways.call(
        lambda gateway, left_s: gateway.admin.TakeSnapshot(request, timeout=left_s)
    ).index


def back_up(
    gateways: Gateways, security: Security, destination: Path, progress: Progress
) -> Manifest:
    """Write a backup that holds every command that was acknowledged before the call."""
    LinkAuth(security)  # Say what is missing before anything is written.
    if destination.is_dir() and any(not p.name.startswith("shard-") for p in destination.iterdir()):
        raise StorageError(f"{destination} is not empty")
    if destination.is_dir() and any(destination.glob("*/*/*")):
        raise StorageError(f"{destination} holds an unfinished backup; delete it first")
    before = gateways.symbol_map(sys.maxsize)
    if before.moving:
        raise StorageError(f"{before.moving} is moving to another shard; try again afterwards")
    shards = range(before.shard_count)
    indexes = [take_snapshot(gateways, shard, any_node=True) for shard in shards]
    status = get_status(gateways)
    make_directory(destination)
    with DirectoryLock(destination):
        any_shard = ShardSettings(cluster=status.cluster, shard=0, addresses={}, security=security)
        copies = [
            _copy(any_shard, status.shards[shard], indexes[shard], destination, progress)
            for shard in shards
        ]
        if gateways.symbol_map(sys.maxsize).version != before.version:
            raise StorageError(f"the symbol map changed; delete {destination}, and try again")
        manifest = Manifest(FORMAT_VERSION, status.cluster, copies)
        write_atomically(destination / _MANIFEST_NAME, msgspec.json.encode(manifest))
    return manifest


def _copy(
    settings: ShardSettings, shard: ShardStatus, index: int, root: Path, progress: Progress
) -> ShardCopy:
    """Copy one shard's packs, up to at least `index`, from whichever nodes have them intact."""
    settings, last_error = replace(settings, shard=shard.id), ""
    for folder in _FOLDERS:
        make_directory(root / f"shard-{shard.id}" / folder)
    # Followers first, to spare the leader. What one lacks, the next may have.
    sources = (node for node in shard.nodes if node.agreement != "differs")
    for node in sorted(sources, key=lambda node: node.role != "follower"):
        try:
            copy = fetch(
                settings,
                node.id,
                Address.parse(node.address),
                _packs(root, shard.id),
                at_least=index,
                every_snapshot=True,
                progress=progress,
            )
        except (TransferError, OSError) as error:
            last_error = f"node {node.id}: {error}"
            continue
        if not copy.skipped:
            packs = _packs(root, shard.id)
            return ShardCopy(copy.index, {s.kind: [(*span,) for span in s.sizes] for s in packs})
        last_error = f"node {node.id} has no intact copy of {copy.skipped[0]}"
    raise StorageError(f"the backup is not complete: {last_error}")


def open_backup(source: Path) -> tuple[Manifest, list[StoredHistory]]:
    """Return a backup's manifest and each shard's history. Raise if any pack is missing."""
    if not (source / _MANIFEST_NAME).is_file():
        raise StorageError(f"{source} is not a finished backup: it has no {_MANIFEST_NAME}")
    manifest, histories = read_json(source / _MANIFEST_NAME, Manifest, FORMAT_VERSION), []
    for shard, copy in enumerate(manifest.shards):
        for pack_store in (packs := _packs(source, shard)):
            for first, last in copy.packs.get(pack_store.kind, ()):
                if (first, last) not in pack_store.sizes:
                    lost = f"its {pack_store.kind} pack for {first} to {last}"
                    raise StorageError(f"{source} has lost {lost}, of shard {shard}")
        histories.append(StoredHistory(packs))
    return manifest, histories


def _packs(root: Path, shard: int) -> NodePacks:
    return NodePacks(*(OsFolder(root / f"shard-{shard}" / folder) for folder in _FOLDERS))
