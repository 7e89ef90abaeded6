"""Verbs that run the exchange: `up`, `init`, `node`, `gateway` and `dashboard`."""

import os
import signal
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from quorumex.cli import connection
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
    """Run a local cluster in the foreground: nodes, a gateway, the dashboard and the ledger.

    It resumes the cluster that the directory holds, if there is one. Stop it with Ctrl-C.
    """
    from quorumex.ops.config.file import Tunables, read, with_absolute_paths
    from quorumex.ops.local.launcher import LocalCluster

    tunables = read(config, Tunables) if config else None
    if config and tunables:  # The default paths of keys and ledger stay in the cluster's folder.
        tunables = with_absolute_paths(tunables, config, defaults=False)
    stop_signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: stop_signals.append(received))

    local = LocalCluster(
        directory,
        base_port,
        tunables,
        shards=shards,
        restart=restart,
        dashboard=True,
        ledger=True,
        report=note,
    )
    with local as cluster:
        if cluster.wait_until_ready(give_up=lambda: bool(stop_signals)):
            ports = f"gRPC on {cluster.address}, WebSocket on {cluster.file.gateway.web_listen}"
            ports += f", dashboard on {cluster.file.dashboard_url()}"
            print(f"ready: {ports} (data and logs in {cluster.root})", flush=True)
        while not stop_signals:
            time.sleep(0.2)
    note("stopped")


def init(
    config: ConfigPath,
    node_id: NodeId,
    new_cluster: Annotated[
        bool, typer.Option("--new-cluster", help="For a founder of a cluster that has never run.")
    ] = False,
    join: Annotated[
        bool, typer.Option("--join", help="For a new member of a cluster that is running.")
    ] = False,
) -> None:
    """Prepare one node's data directory, once.

    Never give --new-cluster for a node that has lost its disk: its peers refuse it, since it has
    forgotten what it acknowledged. Use `quorumex replace`.
    """
    from quorumex.ops.config.file import ConfigFile

    files = ConfigFile(config).node_files(node_id)
    if new_cluster == join:
        raise UsageError("give --new-cluster to form a cluster, or --join to join one that has run")
    files.create(founding=new_cluster)
    note(f"{files.root} is ready for node {node_id}")


def node(
    config: ConfigPath,
    node_id: NodeId,
    plaintext: Plaintext = False,
    supervised: Supervised = False,
) -> None:
    """Run one node of a deployment."""
    from quorumex.cluster.node import run_node
    from quorumex.ops.config.file import ConfigFile
    from quorumex.ops.process.main import serve
    from quorumex.ops.process.venue_gauges import VenueGauges
    from quorumex.venue.service import Venue

    file = ConfigFile(config)
    files, own = file.node_files(node_id), file.node(node_id)
    if not (plaintext or files.settings.security.tls):
        _check_loopback(str(files.settings.listen_address(node_id)))
    venue = Venue(files.settings.shard)
    serve(
        f"node {node_id}",
        lambda stop, probes: run_node(files, venue, stop, probes, VenueGauges(venue, probes)),
        supervised=supervised,
        metrics_listen=own.metrics_listen,
        metrics_url=own.metrics_url,
    )


def gateway(
    config: ConfigPath,
    listen: Listen = None,
    web_listen: Listen = None,
    metrics_listen: Listen = None,
    feed_only: Annotated[
        bool, typer.Option("--feed-only", help="Serve public market data, and nothing else.")
    ] = False,
    plaintext: Plaintext = False,
    supervised: Supervised = False,
) -> None:
    """Run one gateway of a deployment. With --listen, it has only the ports that flags give it."""
    from msgspec.structs import replace

    from quorumex.gateway.server import run_gateway
    from quorumex.ops.config.file import ConfigFile
    from quorumex.ops.process.main import serve

    file = ConfigFile(config)
    try:
        settings = file.gateway
        if listen:
            settings = replace(settings, listen=listen, web_listen="", metrics_listen="")
        web, metrics = web_listen or settings.web_listen, metrics_listen or settings.metrics_listen
        settings = replace(settings, web_listen=web, metrics_listen=metrics)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if not (plaintext or file.config.security.tls):
        _check_loopback(settings.listen, settings.web_listen or settings.listen)
    serve(
        "feed" if feed_only else "gateway",
        partial(run_gateway, settings, file.shards, file.posttrade, feed_only=feed_only),
        supervised=supervised,
        metrics_listen=settings.metrics_listen,
    )


def dashboard(
    directory: connection.Dir = None,
    config: Annotated[
        Path | None, typer.Option(envvar="QUORUMEX_CONFIG", help="A deployment's config file.")
    ] = None,
    listen: Listen = None,
    metrics_listen: Listen = None,
    plaintext: Plaintext = False,
    supervised: Supervised = False,
) -> None:
    """Serve the web dashboard. With --listen, it has only the ports that flags give it."""
    from msgspec.structs import replace

    from quorumex.ops.dashboard.server import run_dashboard
    from quorumex.ops.process.main import serve

    is_inherited = config == Path(os.environ.get("QUORUMEX_CONFIG", ""))
    file = connection.stored_cluster(directory, None if directory and is_inherited else config)
    settings = file.config.dashboard
    try:
        metrics = metrics_listen or ("" if listen else settings.metrics_listen)
        settings = replace(settings, listen=listen or settings.listen, metrics_listen=metrics)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if not (plaintext or file.config.security.tls):
        _check_loopback(settings.listen)
    main = partial(run_dashboard, file, settings)
    serve("dashboard", main, supervised=supervised, metrics_listen=metrics)


def _check_loopback(*addresses: str) -> None:
    """Raise `UsageError` if any of these plaintext listening addresses is not on loopback."""
    from quorumex.cluster.settings import Address

    for address in addresses:
        if not Address.parse(address).is_loopback:
            raise UsageError(
                f"{address} is beyond loopback, and TLS is off. Run `quorumex certs` and set "
                "tls = true under [security], or give --allow-plaintext"
            )
