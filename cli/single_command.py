"""For verbs that send one command: parses its arguments, executes it and prints its result."""

from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from quorumex.cli import connection
from quorumex.cli.errors import UsageError
from quorumex.cli.terminal import note, printable

if TYPE_CHECKING:
    from quorumex.client import Command, Result

_T = TypeVar("_T")


def execute(
    command: "Command", directory: Path | None, connect: str | None, timeout_s: float
) -> "Result":
    with connection.client(directory, connect, timeout_s) as client:
        try:
            return client.execute(command)
        except ValueError as error:
            raise UsageError(str(error)) from None


def show_result(result: "Result", summary: str, *, as_json: bool, **extra: object) -> None:
    """Print a command's result: as JSON, as its rejection, or as its effects and then `summary`."""
    if result.events_omitted:
        note("its trades and cancellations could not be fetched, and are not shown")
        result = msgspec.structs.replace(result, trades=(), cancelled=())
        extra["events_omitted"] = True
    if as_json:
        print(msgspec.json.encode(extra | msgspec.to_builtins(result)).decode())
    elif result.rejected:
        print(printable(f"rejected ({result.reason}): {result.message}"))
    else:
        for trade in result.trades:
            print(f"traded {trade.qty} at {trade.price}")
        for gone in result.cancelled:
            print(printable(f"cancelled {gone.qty} of order {gone.id} ({gone.reason})"))
        if summary:
            print(printable(summary))


def price_argument(name: str, text: str) -> Decimal:
    from quorumex.cli.orderfile.values import Prices

    return Decimal(parsed_argument(name, text, Prices().read))


def parsed_argument(name: str, text: str, parse: Callable[[str], _T], complaint: str = "") -> _T:
    """Return `parse(text)`, or raise a `UsageError` that names the argument."""
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{name} {text!r} {complaint or error}") from None
