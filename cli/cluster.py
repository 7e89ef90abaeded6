"""Verbs that look after a cluster: `status` and `transfer`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from quorumex.cli import target
from quorumex.cli.terminal import note, print_table

if TYPE_CHECKING:
    from quorumex.v1.admin_pb2 import NodeStatus, ShardStatus

_STATUS_TIMEOUT_S = 5.0
_PROGRESS_FIELDS = ("term", "commit_index", "applied_index", "snapshot_index", "state_hash")


def status(
    directory: target.Dir = None, connect: target.Connect = None, as_json: target.Json = False
) -> None:
    """Show each node's role and progress."""
    shards, dirs = read_status(directory, connect)
    nodes = {shard.id: [_describe(n, dirs.get(n.id)) for n in shard.nodes] for shard in shards}
    if as_json:
        print(json.dumps({"shards": [{"id": shard, "nodes": nodes[shard]} for shard in nodes]}))
    else:
        columns = ("id", "role", "pid", *_PROGRESS_FIELDS)
        print_table(
            ("SHARD", "NODE", "ROLE", "PID", "TERM", "COMMIT", "APPLIED", "SNAPSHOT", "STATE HASH"),
            ([shard, *map(node.get, columns)] for shard in nodes for node in nodes[shard]),
        )
    for shard, members in nodes.items():
        if all(node["role"] != "leader" for node in members):
            note(f"shard {shard} has no leader")


def read_status(
    directory: Path | None, connect: str | None
) -> "tuple[list[ShardStatus], dict[int, Path]]":
    """Each shard and, for a local cluster, the data directories by node id."""
    if local := target.local_cluster(directory, connect):
        import asyncio

        from quorumex.gateway.status import shard_statuses

        # Straight from the nodes, so that it works when the gateway is down.
        return asyncio.run(shard_statuses(local.shards)), local.data_dirs()

    from quorumex.ops.members import get_status

    with target.administering(directory, connect, _STATUS_TIMEOUT_S) as gateways:
        return list(get_status(gateways).shards), {}


def _describe(node: "NodeStatus", data_dir: Path | None) -> dict[str, Any]:
    is_up = node.role != "down"
    return {
        "id": node.id,
        "role": node.role,
        "address": node.address,
        "pid": node.pid or None,
        "data_dir": str(data_dir or node.data_dir) or None,
        "metrics_url": None,  # Nodes serve no metrics.
        **{
            field: getattr(node, field) if is_up else None for field in (*_PROGRESS_FIELDS, "epoch")
        },
    }


def transfer(
    directory: target.Dir = None,
    connect: target.Connect = None,
    shard: target.Shard = 0,
    to: Annotated[
        int | None,
        typer.Option(min=1, max=1 << 30, metavar="NODE", help="By default, the best follower."),
    ] = None,
    timeout: target.Timeout = 10.0,
) -> None:
    """Hand leadership to another node, and wait until it has taken over."""
    from quorumex.v1.admin_pb2 import TransferLeadershipRequest

    request = TransferLeadershipRequest(shard=shard, to_node=to or 0)
    with target.administering(directory, connect, timeout) as gateways:
        response = gateways.call(
            lambda gateway, left_s: gateway.admin.TransferLeadership(request, timeout=left_s)
        )
    print(f"node {response.leader} leads shard {shard}")
