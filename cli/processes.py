"""Verbs that run the exchange: `up`, `init`, `node` and `gateway`."""

import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from quorumex.cli.errors import UsageError
from quorumex.cli.terminal import note

ConfigPath = Annotated[
    Path, typer.Option("--config", envvar="QUORUMEX_CONFIG", help="The cluster's config file.")
]
NodeId = Annotated[int, typer.Option("--id", envvar="QUORUMEX_NODE", help="This node's id.")]
Supervised = Annotated[bool, typer.Option("--supervised", hidden=True)]


def up(
    directory: Annotated[
        Path, typer.Option("--dir", envvar="QUORUMEX_DIR", help="Where the cluster keeps its data.")
    ],
    shards: Annotated[int, typer.Option(help="This release runs one.")] = 1,
    base_port: Annotated[
        int | None,
        typer.Option(
            min=1, max=65_336, help="The gateway's port; nodes use the next ones. At first, 7400."
        ),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
    restart: Annotated[bool, typer.Option(help="Restart a process that dies.")] = True,
) -> None:
    """Run a local cluster in the foreground: three nodes and a gateway.

    It resumes the cluster that the directory holds, if there is one. Stop it with Ctrl-C.
    """
    from quorumex.ops.config import Tunables, read, with_absolute_archive
    from quorumex.ops.local import LocalCluster

    if shards != 1:
        raise UsageError(f"--shards {shards}: this release runs one shard")
    tunables = with_absolute_archive(read(config, Tunables), config) if config else None
    stop_signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: stop_signals.append(received))

    with LocalCluster(directory, base_port, tunables, restart=restart, report=note) as cluster:
        if cluster.wait_until_ready(give_up=lambda: bool(stop_signals)):
            print(f"ready: gRPC on {cluster.address}, data and logs in {cluster.root}", flush=True)
        while not stop_signals:
            time.sleep(0.05)
    note("stopped")


def init(
    config: ConfigPath,
    node_id: NodeId,
    join: Annotated[
        bool, typer.Option("--join", help="For a new member of a cluster that is running.")
    ] = False,
) -> None:
    """Prepare one node's data directory, once.

    Without --join, the node is one of those that found a new cluster. Never do that for a node that
    has lost its disk: it would vote without what it has acknowledged, and orders could be lost.
    """
    from quorumex.ops.config import ConfigFile

    files = ConfigFile(config).node_files(node_id)
    files.create(founding=not join)
    note(f"{files.root} is ready for node {node_id}")


def node(config: ConfigPath, node_id: NodeId, supervised: Supervised = False) -> None:
    """Run one node of a deployment."""
    from quorumex.cluster.node import run_node
    from quorumex.ops.config import ConfigFile
    from quorumex.ops.process import serve
    from quorumex.venue.venue import Venue

    files = ConfigFile(config).node_files(node_id)
    venue = Venue(files.settings.shard)
    serve(f"node {node_id}", lambda stop: run_node(files, venue, stop), supervised=supervised)


def gateway(
    config: ConfigPath,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="In place of the config's address.")
    ] = None,
    supervised: Supervised = False,
) -> None:
    """Run one gateway of a deployment."""
    from msgspec.structs import replace

    from quorumex.gateway.server import run_gateway
    from quorumex.ops.config import ConfigFile
    from quorumex.ops.process import serve

    file = ConfigFile(config)
    try:
        settings = replace(file.config.gateway, listen=listen or file.config.gateway.listen)
    except ValueError as error:
        raise UsageError(f"--listen: {error}") from None
    serve(
        "gateway",
        lambda stop: run_gateway(settings, file.settings, stop),
        supervised=supervised,
    )
