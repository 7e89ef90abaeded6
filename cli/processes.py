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
Plaintext = Annotated[
    bool,
    typer.Option(
        "--allow-plaintext",
        envvar="QUORUMEX_ALLOW_PLAINTEXT",
        help="Listen beyond loopback even without TLS.",
    ),
]
Listen = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="In place of the config's address.")
]
Supervised = Annotated[bool, typer.Option("--supervised", hidden=True)]


def up(
    directory: Annotated[
        Path, typer.Option("--dir", envvar="QUORUMEX_DIR", help="Where the cluster keeps its data.")
    ],
    shards: Annotated[
        int | None, typer.Option(min=1, max=32, help="For a new cluster. By default, one.")
    ] = None,
    base_port: Annotated[
        int | None,
        typer.Option(
            min=1, max=65_336, help="The gateway's port; nodes use the next ones. At first, 7400."
        ),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
    restart: Annotated[bool, typer.Option(help="Restart a process that dies.")] = True,
) -> None:
    """Run a local cluster in the foreground: three nodes for each shard, and a gateway.

    It resumes the cluster that the directory holds, if there is one. Stop it with Ctrl-C.
    """
    from quorumex.ops.config import Tunables, read, with_absolute_paths
    from quorumex.ops.local import LocalCluster

    tunables = read(config, Tunables) if config else None
    if config and tunables:  # The keys stay in the cluster's directory, unless it names others.
        tunables = with_absolute_paths(tunables, config, keys=tunables.security.keys_dir != "keys")
    stop_signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: stop_signals.append(received))

    local = LocalCluster(
        directory, base_port, tunables, shards=shards, restart=restart, report=note
    )
    with local as cluster:
        if cluster.wait_until_ready(give_up=lambda: bool(stop_signals)):
            ports = f"gRPC on {cluster.address}, WebSocket on {cluster.file.gateway.web_listen}"
            print(f"ready: {ports}, data and logs in {cluster.root}", flush=True)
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


def node(
    config: ConfigPath,
    node_id: NodeId,
    plaintext: Plaintext = False,
    supervised: Supervised = False,
) -> None:
    """Run one node of a deployment."""
    from quorumex.cluster.node import run_node
    from quorumex.ops.config import ConfigFile
    from quorumex.ops.process import serve
    from quorumex.venue.venue import Venue

    files = ConfigFile(config).node_files(node_id)
    if not (plaintext or files.settings.security.tls):
        _check_loopback(str(files.settings.listen_address(node_id)))
    venue = Venue(files.settings.shard)
    serve(f"node {node_id}", lambda stop: run_node(files, venue, stop), supervised=supervised)


def gateway(
    config: ConfigPath,
    listen: Listen = None,
    web_listen: Listen = None,
    feed_only: Annotated[
        bool, typer.Option("--feed-only", help="Serve public market data, and nothing else.")
    ] = False,
    plaintext: Plaintext = False,
    supervised: Supervised = False,
) -> None:
    """Run one gateway of a deployment. With --listen, it has WebSocket only with --web-listen."""
    from msgspec.structs import replace

    from quorumex.gateway.server import run_gateway
    from quorumex.ops.config import ConfigFile
    from quorumex.ops.process import serve

    file = ConfigFile(config)
    try:
        web = web_listen or ("" if listen else file.gateway.web_listen)
        settings = replace(file.gateway, listen=listen or file.gateway.listen, web_listen=web)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if not (plaintext or file.config.security.tls):
        _check_loopback(settings.listen, settings.web_listen or settings.listen)
    serve(
        "feed" if feed_only else "gateway",
        lambda stop: run_gateway(settings, file.shards, stop, feed_only=feed_only),
        supervised=supervised,
    )


def _check_loopback(*addresses: str) -> None:
    from quorumex.cluster.settings import Address

    for address in addresses:
        if not Address.parse(address).is_loopback:
            raise UsageError(
                f"{address} is beyond loopback, and TLS is off. Run `quorumex certs` and set "
                "tls = true under [security], or give --allow-plaintext"
            )
