"""Reads a competition's roster: a CSV file with a row for each participant."""

import csv
from collections.abc import Iterator
from pathlib import Path

from quorumex.cli.errors import UsageError
from quorumex.cli.orderfile.rows import DELIMITERS, field_name, read_cells
from quorumex.cli.orderfile.source import Source
from quorumex.venue.schema.commands import MAX_TEXT_LENGTH

_MAX_TITLE_LINES = 10
_MAX_ROWS = 1_000_000


def read_roster(path: Path) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """Return the roster's header, and an (account, cells) pair for each participant."""
    source = Source(path)
    lines = source.lines()
    header, delimiter = _header(source, lines)
    names = list(map(field_name, header))
    if names.count("account") > 1 or "token" in names:
        raise source.error("the header needs one column named account, and none named token")
    rows: list[tuple[str, list[str]]] = []
    seen: dict[str, int] = {}
    for given in read_cells(source, lines, delimiter):
        cells = [cell.strip() for cell in given]
        if (
            not any(cells)
            or cells[0].startswith(("# ", "```"))
            or list(map(field_name, cells[: len(names)])) == names
        ):
            continue
        if any(cells[len(header) :]):
            raise source.error("the row has more cells than the header")
        cells = (cells + [""] * len(header))[: len(header)]
        account = cells[names.index("account")]
        if not 0 < len(account) <= MAX_TEXT_LENGTH or not account.isprintable():
            raise source.error(f"the account must be a name of 1 to {MAX_TEXT_LENGTH} characters")
        if seen.setdefault(account, source.line) != source.line:
            raise source.error(f"{account} is also on line {seen[account]}")
        if len(rows) == _MAX_ROWS:
            raise source.error(f"a roster has at most {_MAX_ROWS} rows")
        rows.append((account, cells))
    if not rows:
        raise UsageError(f"{source.name} names nobody")
    return header, rows


def _header(source: Source, lines: Iterator[str]) -> tuple[list[str], str]:
    """Skip any title lines, and return the header's cells and the delimiter that it uses."""
    for line in lines:
        choices = [
            (
                [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])],
                delimiter,
            )
            for delimiter in DELIMITERS
        ]
        for header, delimiter in choices:
            if "account" in map(field_name, header):
                while not header[-1]:
                    header.pop()
                return header, delimiter
        if source.line > _MAX_TITLE_LINES:
            break
    raise UsageError(f"{source.name}: expected a CSV header with a column named account")
