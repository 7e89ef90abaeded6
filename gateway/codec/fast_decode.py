"""Reads a TradeRequest, and its plain orders, cancels and amends, straight from the bytes.

The outcome is always that of the library and inbound.py, which get whatever else there is.
"""

from typing import Final

from mypy_extensions import i64

from quorumex.gateway.codec import to_venue
from quorumex.gateway.codec.protobuf_wire import NUMBER, SIZED, Reader, UnusualError
from quorumex.v1.exchange_pb2 import TradeRequest
from quorumex.venue.schema.commands import (
    MAX_BATCH_COMMANDS,
    Amend,
    Cancel,
    Command,
    NewOrder,
    Replace,
)

_COMMANDS: Final = 3 << 3 | SIZED
_SUBMIT: Final = 1 << 3 | SIZED
_CANCEL: Final = 2 << 3 | SIZED
_AMEND: Final = 3 << 3 | SIZED
_REPLACE: Final = 5 << 3 | SIZED

_NOT_PLAIN: Final = (UnusualError, IndexError, UnicodeDecodeError)


def read(data: bytes) -> tuple[TradeRequest, list[Command]]:
    """Its other fields, and its commands up to one past the limit. It may raise `DecodeError`."""
    try:
        return _read(data)
    except _NOT_PLAIN:
        request = TradeRequest.FromString(data)
        return request, to_venue.translate(request.commands[: MAX_BATCH_COMMANDS + 1])


def _read(data: bytes) -> tuple[TradeRequest, list[Command]]:
    reader = Reader(data)
    others: list[bytes] = []
    commands: list[Command] = []
    while reader.at < len(data):
        if len(commands) + len(others) > 2 * MAX_BATCH_COMMANDS:
            raise UnusualError
        start, tag = reader.at, reader.small()
        if tag == _COMMANDS:
            end = reader.end()
            command = _plain_command(reader, end)
            if command is None:
                command = to_venue.command_of(TradeRequest.FromString(data[start:end]).commands[0])
            commands.append(command)
            reader.at = end
            continue
        if tag & 7 == NUMBER:
            reader.number()
        elif tag & 7 == SIZED:
            reader.at = reader.end()
        else:
            raise UnusualError
        others.append(data[start : reader.at])
    return TradeRequest.FromString(b"".join(others)), commands[: MAX_BATCH_COMMANDS + 1]


def _plain_command(reader: Reader, end: i64) -> Command | None:
    command: Command | None = None
    try:
        kind = reader.small()
        if kind == _SUBMIT and reader.end() == end:
            command = _new_order(reader, end)
        elif kind in (_CANCEL, _AMEND, _REPLACE) and reader.end() == end:
            command = _change(reader, end, kind)
    except _NOT_PLAIN:
        pass
    return command if reader.at == end else None


def _new_order(reader: Reader, end: i64) -> Command | None:
    account = symbol = client_id = price = ""
    side = qty = order_type = tif = stp = 0
    post_only = hidden = False
    while reader.at < end:
        tag = reader.small()
        if tag == 1 << 3 | SIZED:
            account = reader.text()
        elif tag == 2 << 3 | SIZED:
            symbol = reader.text()
        elif tag == 3 << 3 | SIZED:
            client_id = reader.text()
        elif tag == 4 << 3 | NUMBER:
            side = reader.small()
        elif tag == 5 << 3 | NUMBER:
            qty = reader.number()
        elif tag == 6 << 3 | SIZED:
            price = reader.text()
        elif tag == 7 << 3 | NUMBER:
            order_type = reader.small()
        elif tag == 8 << 3 | NUMBER:
            tif = reader.small()
        elif tag == 9 << 3 | NUMBER:
            stp = reader.small()
        elif tag == 10 << 3 | NUMBER:
            post_only = reader.small() != 0
        elif tag == 11 << 3 | NUMBER:
            hidden = reader.small() != 0
        else:
            return None
    limit = to_venue.price_of(price)
    return NewOrder(
        account, symbol, client_id, side, qty, limit, order_type, tif, stp, post_only, hidden
    )


def _change(reader: Reader, end: i64, kind: i64) -> Command | None:
    """A cancel's fields are the first four of an amend's, and a replace has an amend's."""
    account = symbol = client_id = request_id = price = ""
    qty: int | None = None
    while reader.at < end:
        tag = reader.small()
        if tag == 1 << 3 | SIZED:
            account = reader.text()
        elif tag == 2 << 3 | SIZED:
            symbol = reader.text()
        elif tag == 3 << 3 | SIZED:
            client_id = reader.text()
        elif tag == 4 << 3 | SIZED:
            request_id = reader.text()
        elif tag == 5 << 3 | NUMBER:
            qty = int(reader.number())
        elif tag == 6 << 3 | SIZED:
            price = reader.text()
        else:
            return None
    if kind == _CANCEL:
        return Cancel(account, symbol, client_id, request_id)
    shape = Amend if kind == _AMEND else Replace
    return shape(account, symbol, client_id, qty, to_venue.price_of(price), request_id)
