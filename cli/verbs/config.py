"""The `config check` verb, which validates a config file."""

from pathlib import Path
from typing import Annotated

import typer

from quorumex.cli.errors import UsageError
from quorumex.cli.terminal import note

app = typer.Typer(help="Work with a config file.", no_args_is_help=True)


@app.command()
def check(
    path: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Or give --config.")] = None,
    config: Annotated[Path | None, typer.Option(envvar="QUORUMEX_CONFIG", help="The file.")] = None,
    node_ids: Annotated[
        list[int] | None, typer.Option("--id", help="Also check this host's files for that node.")
    ] = None,
    gateway: Annotated[
        bool, typer.Option("--gateway", help="Also check them for a gateway or a dashboard.")
    ] = False,
) -> None:
    """Check a config file. It starts nothing, and changes nothing."""
    from quorumex.ops.config import lint
    from quorumex.ops.config.file import Config, ConfigFile, Tunables, read

    if (path := path or config) is None:
        raise UsageError("give the config file to check")
    given = read(path, dict[str, object]).keys()
    if given and given.isdisjoint(("cluster", "nodes")) and not (node_ids or gateway):
        read(path, Tunables)
        print("ok: settings for `quorumex up --config`")
        return
    file = ConfigFile(path, read(path, Config))
    errors, warnings = list(lint.errors(file)), list(lint.warnings(file))
    if node_ids or gateway:
        errors += lint.host_errors(file, node_ids or [], gateway=gateway)
        warnings += lint.host_warnings(file, gateway=gateway)
    for line in (*(f"warning: {each}" for each in warnings), *(f"error: {e}" for e in errors)):
        note(line)
    if errors:
        raise typer.Exit(2)
    shards = f"{len(file.shards)} shard{'s' * (len(file.shards) > 1)}"
    print(f"ok: cluster {file.config.cluster} has {len(file.config.nodes)} nodes in {shards}")
