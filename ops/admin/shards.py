"""Adds a shard to a running cluster, and moves a symbol between shards. Both are idempotent."""

from contextlib import closing
from pathlib import Path

from quorumex.client.errors import RefusedError
from quorumex.client.gateways import Gateways
from quorumex.journal.directory import DirectoryLock, is_claimed
from quorumex.ops.admin.members import get_status, next_node_id
from quorumex.ops.config.file import ConfigFile
from quorumex.ops.local import layout
from quorumex.v1.admin_pb2 import AddShardRequest, MoveSymbolRequest
from quorumex.venue.schema.symbol_map import MAX_SHARDS


def add(gateways: Gateways, file: ConfigFile) -> int | None:
    """Add the first shard of the config that the cluster lacks. Return its number, or None."""
    number = gateways.symbol_map().shard_count
    if number >= len(file.shards):
        return None
    nodes = {node: str(address) for node, address in file.shards[number].addresses.items()}
    request = AddShardRequest(shard=number, nodes=nodes)
    gateways.call(lambda gateway, left_s: gateway.admin.AddShard(request, timeout=left_s))
    return number


def add_local(config_path: Path, timeout_s: float) -> int | None:
    """Add a shard to a local cluster, and return its number.

    It edits the config, which has `quorumex up` start the new nodes.
    """
    with DirectoryLock(config_path.parent / "logs", "another change of nodes is under way"):
        file = ConfigFile(config_path)
        with closing(Gateways(file.operator(), timeout_s)) as gateways:
            gateways.check_reachable()
            if gateways.symbol_map().shard_count == len(file.shards):
                if len(file.shards) == MAX_SHARDS:
                    raise RefusedError("bad_shard", f"a cluster has at most {MAX_SHARDS} shards")
                file = layout.with_shard(file, next_node_id(get_status(gateways), file))
                for files in map(file.node_files, file.shards[-1].addresses):
                    if not is_claimed(files.root):
                        files.create(founding=True)
                file.write()
            return add(gateways, file)


def move(gateways: Gateways, symbol: str, shard: int) -> None:
    request = MoveSymbolRequest(symbol=symbol, to_shard=shard)
    gateways.call(lambda gateway, left_s: gateway.admin.MoveSymbol(request, timeout=left_s))
