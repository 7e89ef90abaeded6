"""The `journal dump` verb, which prints a node's stored inputs or events."""

import enum
import sys
from itertools import takewhile
from typing import Annotated

import typer

from quorumex.cli import connection
from quorumex.cli.errors import UsageError

app = typer.Typer(help="Read a node's history.", no_args_is_help=True, rich_markup_mode=None)


class Log(enum.StrEnum):
    """Which of a node's two journals to print."""

    INPUTS = "inputs"
    EVENTS = "events"


@app.command()
def dump(
    log: Log,
    directory: connection.Dir = None,
    config: connection.Config = None,
    node_id: Annotated[int | None, typer.Option("--id", help="By default, the first.")] = None,
    first: Annotated[int, typer.Option("--from", min=1, help="An index, or an event number.")] = 1,
    last: Annotated[int, typer.Option("--to", min=1, show_default=False)] = sys.maxsize,
) -> None:
    """Print committed inputs, or events, as JSON lines. Archived ones are included."""
    from quorumex.ops.admin import dump

    if last < first:
        raise UsageError("--to is before --from")
    file = connection.stored_cluster(directory, config)
    files = file.node_files(node_id or min(file.data_dirs()))
    history = files.history(with_events=log is Log.EVENTS)
    if log is Log.INPUTS:
        last = min(last, history.commit)
        entries = takewhile(lambda entry: entry.index <= last, history.entries(first))
        sys.stdout.buffer.writelines(map(dump.entry_line, entries))
    else:
        for chunk in takewhile(lambda chunk: chunk.first <= last, history.chunks(first)):
            sys.stdout.buffer.writelines(dump.event_lines(chunk, first, last))
