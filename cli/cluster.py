"""Verbs that look after a cluster: `status`, `transfer` and `verify`."""

import json
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from quorumex.cli import target
from quorumex.cli.errors import FailedError, UsageError
from quorumex.cli.terminal import note, print_table, progress

if TYPE_CHECKING:
    from quorumex.cluster.verify import Report
    from quorumex.ops.config import ConfigFile
    from quorumex.v1.admin_pb2 import NodeStatus

_STATUS_TIMEOUT_S = 5.0
_PROGRESS_FIELDS = ("term", "commit_index", "applied_index", "state_hash")


def status(
    directory: target.Dir = None, connect: target.Connect = None, as_json: target.Json = False
) -> None:
    """Show each node's role and progress."""
    if local := target.local_cluster(directory, connect):
        import asyncio

        from quorumex.gateway.status import shard_status

        # Straight from the nodes, so that it works when the gateway is down.
        shards, dirs = [asyncio.run(shard_status(local.config.shard_settings()))], local.data_dirs()
    else:
        from quorumex.client.gateways import Gateways
        from quorumex.v1.admin_pb2 import GetStatusRequest

        addresses = target.gateway_addresses(directory, connect)
        with closing(Gateways(addresses, _STATUS_TIMEOUT_S)) as gateways:
            response = gateways.call(
                lambda gateway, left_s: gateway.admin.GetStatus(GetStatusRequest(), timeout=left_s)
            )
        shards, dirs = list(response.shards), {}

    nodes = {shard.id: [_describe(n, dirs.get(n.id)) for n in shard.nodes] for shard in shards}
    if as_json:
        print(json.dumps({"shards": [{"id": shard, "nodes": nodes[shard]} for shard in nodes]}))
    else:
        columns = ("id", "role", "pid", *_PROGRESS_FIELDS)
        print_table(
            ("SHARD", "NODE", "ROLE", "PID", "TERM", "COMMIT", "APPLIED", "STATE HASH"),
            ([shard, *map(node.get, columns)] for shard in nodes for node in nodes[shard]),
        )
    for shard, members in nodes.items():
        if all(node["role"] != "leader" for node in members):
            note(f"shard {shard} has no leader")


def _describe(node: "NodeStatus", data_dir: Path | None) -> dict[str, Any]:
    is_up = node.role != "down"
    return {
        "id": node.id,
        "role": node.role,
        "pid": node.pid or None,
        "data_dir": str(data_dir or node.data_dir) or None,
        "metrics_url": None,  # Nodes serve no metrics.
        **{field: getattr(node, field) if is_up else None for field in _PROGRESS_FIELDS},
    }


def transfer(
    directory: target.Dir = None,
    connect: target.Connect = None,
    shard: Annotated[int, typer.Option(min=0, max=1 << 30)] = 0,
    to: Annotated[
        int | None,
        typer.Option(min=1, max=1 << 30, metavar="NODE", help="By default, the best follower."),
    ] = None,
    timeout: target.Timeout = 10.0,
) -> None:
    """Hand leadership to another node, and wait until it has taken over."""
    from quorumex.client.errors import RefusedError
    from quorumex.client.gateways import Gateways
    from quorumex.v1.admin_pb2 import TransferLeadershipRequest

    request = TransferLeadershipRequest(shard=shard, to_node=to or 0)
    with closing(Gateways(target.gateway_addresses(directory, connect), timeout)) as gateways:
        try:
            response = gateways.call(
                lambda gateway, left_s: gateway.admin.TransferLeadership(request, timeout=left_s)
            )
        except RefusedError as error:
            kind = FailedError if error.reason == "transfer_failed" else UsageError
            raise kind(str(error)) from None
    print(f"node {response.leader} leads shard {shard}")


def verify(
    directory: Annotated[Path | None, typer.Option("--dir", help="A local cluster.")] = None,
    config: Annotated[Path | None, typer.Option(help="A deployment's config file.")] = None,
    node_ids: Annotated[
        list[int] | None, typer.Option("--id", help="Check only this node. May be repeated.")
    ] = None,
) -> None:
    """Check a stopped cluster's data.

    It reads every record, replays the inputs, and compares the events and the replicas.
    """
    from quorumex.ops.config import ConfigFile

    file = ConfigFile(config) if config else target.local_cluster(directory, None)
    if file is None or (config and directory):
        raise UsageError("give either --dir or --config")
    report = verify_nodes(file, node_ids or list(file.data_dirs()))
    if report.replicas:
        print_table(
            ("NODE", "ENTRIES", "EVENTS", "UNFINISHED WRITE"),
            (
                (copy.node, copy.entries, copy.events, f"{copy.torn_bytes} bytes")
                for copy in report.replicas
            ),
        )
    for problem in report.problems:
        note(problem)
    if report.problems:
        in_use = any("is in use" in problem for problem in report.problems)
        raise FailedError("stop the cluster first" if in_use else "the data did not pass")

    behind = [
        str(copy.node)
        for copy in report.replicas
        if (copy.entries, copy.events) < (report.entries, report.events)
    ]
    extent = f" as far as each goes (stopped early: node {', '.join(behind)})" if behind else ""
    verdict = "the replica is intact"
    if len(report.replicas) > 1:
        verdict = f"{len(report.replicas)} replicas are identical{extent}"
    print(f"ok: {verdict}; {report.entries} entries, {report.events} events")
    print(f"hash of the whole state: {report.state_hash}")


def verify_nodes(file: "ConfigFile", nodes: list[int]) -> "Report":
    from quorumex.cluster import verify
    from quorumex.venue.venue import Venue

    settings, roots = file.config.shard_settings(), {node: file.data_dir(node) for node in nodes}
    with progress("Replaying") as advance:
        return verify.verify(settings, roots, Venue(settings.shard), advance)
