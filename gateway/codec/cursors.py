"""Encodes a position in every shard's event log as one text cursor, which any gateway can read."""

import re
from collections.abc import Iterable
from typing import Final

from quorumex.gateway.errors import CallError
from quorumex.v1.events_pb2 import Cursor

_POSITION: Final = r"[0-9]{1,10}-[1-9][0-9]{0,17}"
PATTERN: Final = rf"{_POSITION}(?:_{_POSITION}){{0,31}}"


def to_text(cursors: Iterable[Cursor]) -> str:
    """Return the text cursor for one `Cursor` per shard, given in shard order.

    Epoch 0 matches any epoch.
    """
    return "_".join(f"{cursor.epoch}-{cursor.sequence}" for cursor in cursors)


def from_text(text: str) -> list[Cursor]:
    """Parse a text cursor into one `Cursor` per shard. Raises `CallError` if it is malformed."""
    parts = text.split("_") if re.fullmatch(PATTERN, text) else []
    positions = [tuple(map(int, part.split("-"))) for part in parts]
    if not positions or any(epoch >> 32 for epoch, _ in positions):
        raise CallError.invalid("cursor must be a value that the exchange has returned")
    return [Cursor(shard=n, epoch=epoch, sequence=at) for n, (epoch, at) in enumerate(positions)]
