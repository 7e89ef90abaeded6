"""Finds the messages of a LOBSTER file, in the columns that its header names, if it has one."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from typing import Final, NamedTuple

from quorumex.cli.orderfile import values
from quorumex.cli.orderfile.rows import DELIMITERS, read_cells
from quorumex.cli.orderfile.source import Source

_SPELLINGS: Final = {  # Of each column, in LOBSTER's order, with everything but letters left out.
    "time": ("time", "timestamp", "seconds", "timesec"),
    "type": ("type", "eventtype", "event", "messagetype", "msgtype", "ordertype"),
    "order id": ("orderid", "id", "order", "ordernumber", "reference"),
    "size": ("size", "qty", "quantity", "shares", "volume"),
    "price": ("price",),
    "direction": ("direction", "tradedirection", "dir", "side"),
}
_COLUMNS: Final = tuple(_SPELLINGS)
_COLUMN_OF: Final = {word: column for column, words in _SPELLINGS.items() for word in words}
_STARTS_WITH_NUMBER: Final = re.compile(rf'\s*"?-?[0-9][0-9.,]*"?\s*[{DELIMITERS}]')
_CELLS_PER_BOOK_LEVEL: Final = 4
_MAX_TITLE_LINES: Final = 20
_MAX_TYPE: Final = 9
_EXPECTED: Final = f"expected LOBSTER messages: {', '.join(_COLUMNS)}"
_IS_ORDER_BOOK: Final = "this is a LOBSTER order book; give the file with `message` in its name"


class Message(NamedTuple):
    """One row of a message file, without its time."""

    kind: int
    order_id: int
    size: int
    price: int
    direction: int


def read_messages(source: Source) -> Iterator[Message | None]:
    """Yield each message, and None for a blank row or a pause in the input."""
    lines = source.lines()
    start = _first_row(source, lines)
    if start is None:
        return
    places: list[int] | None = None  # Of the columns, once there has been a header.
    for cells in read_cells(source, chain([start], lines), _delimiter(start)):
        filled = [text for cell in cells if (text := cell.strip())]
        if not filled:
            yield None
        elif _is_header(filled):
            places = _places(source, cells)
        elif places is None:
            yield _message(source, _in_usual_order(source, filled))
        else:
            yield _message(source, [cells[n].strip() if n < len(cells) else "" for n in places])


def _first_row(source: Source, lines: Iterator[str]) -> str | None:
    """Skip any titles, and return the line of the header or the first message."""
    titles = 0
    for line in lines:
        cells = next(csv.reader([line], delimiter=_delimiter(line)), [])
        if _STARTS_WITH_NUMBER.match(line) or _is_header(cells):
            return line
        if sum(bool(re.match(r"(ask|bid)(price|size)", _letters(cell))) for cell in cells) > 1:
            raise source.error(_IS_ORDER_BOOK)
        titles += bool(line.strip())
        if titles > _MAX_TITLE_LINES:
            break
    if titles:
        raise source.error(_EXPECTED, 1)
    return None


def _delimiter(line: str) -> str:
    return max(DELIMITERS, key=line.count)


def _letters(name: str) -> str:
    """Return a column's name in lower case, without its unit or anything but letters."""
    return re.sub(r"[^a-z]", "", name.lower().partition("(")[0])


def _is_header(cells: list[str]) -> bool:
    if len(cells) < len(_COLUMNS) - 1 or cells[0][:1].isdigit():
        return False
    return sum(_letters(cell) in _COLUMN_OF for cell in cells) > 1


def _places(source: Source, header: list[str]) -> list[int]:
    """Return the place of each of LOBSTER's columns in a header.

    A column with an unknown name is taken for the one that is usually there, if all are in order.
    """
    named = [_COLUMN_OF.get(_letters(cell)) for cell in header]
    if len(named) >= len(_COLUMNS) and all(
        name == usual or (name is None and usual not in named)
        for name, usual in zip(named, _COLUMNS, strict=False)
    ):
        return list(range(len(_COLUMNS)))
    for column in _COLUMNS:
        if (count := named.count(column)) != 1:
            raise source.error(f"the header has {count or 'no'} columns for {column}; {_EXPECTED}")
    return [named.index(column) for column in _COLUMNS]


def _in_usual_order(source: Source, cells: list[str]) -> list[str]:
    """Return the cells of a row that has no header, unless they cannot be a message."""
    if len(cells) % _CELLS_PER_BOOK_LEVEL == 0 and all(c.lstrip("-").isdigit() for c in cells):
        raise source.error(_IS_ORDER_BOOK)
    if len(cells) < len(_COLUMNS):
        raise source.error(f"expected {', '.join(_COLUMNS)}, but there are {len(cells)} cells")
    return cells


def _message(source: Source, cells: list[str]) -> Message:
    numbers = []
    for column, text in zip(_COLUMNS[1:], cells[1:], strict=False):
        try:
            numbers.append(values.whole_number(text))
        except ValueError as error:
            raise source.error(f"{column} {text[:40]!r} {error}") from None
    if not 0 <= numbers[0] <= _MAX_TYPE:
        raise source.error(f"{numbers[0]} is not a type of message; {_EXPECTED}")
    return Message(*numbers)
