"""Encodes commands as bytes, and does so for plain orders and cancels without making a message.

Anything else, and any bad value, is left to encoding.py, and the outcome is always what that would
give. It relies on protobuf's rule that the fields of a message may be joined in any order.
"""

from functools import lru_cache
from typing import Any, Final, NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp
from msgspec.structs import astuple

from quorumex.api.command_table import COMMANDS
from quorumex.client import commands
from quorumex.client.commands import Cancel, Command, NewOrder
from quorumex.client.encoding import decimal_text, to_api
from quorumex.client.jobs import route_of, route_to
from quorumex.v1 import commands_pb2
from quorumex.v1.commands_pb2 import CancelOrderRequest, SubmitOrderRequest
from quorumex.v1.exchange_pb2 import TradeRequest

_LENGTH_DELIMITED: Final = 2
_ONE_BYTE: Final = 0x80  # A varint below this has one byte.


class Kind(NamedTuple):
    """One kind of command, and the tags with which it is written."""

    name: str
    is_cancel: bool
    tag: bytes  # In a Command.
    time_tag: bytes  # Of its `first_sent_at`, if it has one.


def encode(command: Command) -> tuple[Kind, bytes, str]:
    """Return a command's kind, its encoded message of that kind, and its route.

    Raises `TypeError` or `ValueError`, naming the field, for a value that the API cannot carry.
    """
    try:
        if type(command) is NewOrder and (body := _plain_order(command)):
            return _KINDS[NewOrder], body, route_to(command.symbol)
        if type(command) is Cancel and (body := _plain_cancel(command)):
            return _KINDS[Cancel], body, route_to(command.symbol)
    except (OverflowError, TypeError, ValueError):
        pass
    message = to_api(command)
    kind = _KINDS[type(command)]
    return kind, getattr(message, kind.name).SerializeToString(), route_of(message)


def request_of(kind: Kind, body: bytes, first_sent_ns: int | None = None) -> bytes:
    """Return an encoded TradeRequest that holds only this command."""
    if first_sent_ns is not None:
        seconds, nanos = divmod(first_sent_ns, 1_000_000_000)
        time = Timestamp(seconds=seconds, nanos=nanos).SerializeToString()
        body = b"%b%b%c%b" % (body, kind.time_tag, len(time), time)
    return _prefix(kind.tag, len(body)) + body


def _plain_order(order: NewOrder) -> bytes | None:
    fields = astuple(order)
    if fields[_FIRST_RARE_FIELD:] != _NO_RARE_FIELDS:
        return None
    account, symbol = str.encode(order.account), str.encode(order.symbol)
    name = str.encode(order.id)
    price = b"" if order.price is None else decimal_text(order.price).encode()
    body = _ORDER % (len(account), account, len(symbol), symbol, len(name), name, len(price), price)
    if len(body) >= _ONE_BYTE:
        return None
    return body + _terms(order.side, order.qty, *fields[_FIRST_CHOICE:_FIRST_RARE_FIELD])


@lru_cache(maxsize=4096, typed=True)
def _terms(side: Any, qty: Any, *choices: Any) -> bytes:
    """Return the encoded fields of a plain order that are not text."""
    order = NewOrder("", "", side, qty, None, "", *choices)
    return to_api(order).submit_order.SerializeToString()


def _plain_cancel(cancel: Cancel) -> bytes | None:
    if cancel.request_id is not None or cancel.first_sent_at is not None:
        return None
    account, symbol = str.encode(cancel.account), str.encode(cancel.symbol)
    name = str.encode(cancel.id)
    body = _CANCEL % (len(account), account, len(symbol), symbol, len(name), name)
    return body if len(body) < _ONE_BYTE else None


@lru_cache(maxsize=4096)
def _prefix(kind_tag: bytes, size: int) -> bytes:
    """Return what precedes a command's message of this size in a TradeRequest."""
    inner = kind_tag + _varint(size)
    return _COMMANDS_TAG + _varint(len(inner) + size) + inner


def _varint(number: int) -> bytes:
    if number < _ONE_BYTE:
        return bytes([number])
    return bytes([number % _ONE_BYTE + _ONE_BYTE]) + _varint(number // _ONE_BYTE)


def _tag(message: Any, name: str) -> bytes:
    """Return the tag of a length-delimited field, or nothing if the descriptor lacks the field."""
    field = message.fields_by_name.get(name)
    return _varint(field.number << 3 | _LENGTH_DELIMITED) if field else b""


def _template(message: Any, *names: str) -> bytes:
    """Return a format that takes a length and the bytes for each of these text fields."""
    return b"".join(_tag(message.DESCRIPTOR, name) + b"%c%b" for name in names)


_COMMANDS_TAG: Final = _tag(TradeRequest.DESCRIPTOR, "commands")
_ORDER: Final = _template(SubmitOrderRequest, "account", "symbol", "client_order_id", "price")
_CANCEL: Final = _template(CancelOrderRequest, "account", "symbol", "client_order_id")
_FIRST_CHOICE: Final = NewOrder.__struct_fields__.index("type")
_FIRST_RARE_FIELD: Final = NewOrder.__struct_fields__.index("expire_at")
_NO_RARE_FIELDS: Final = (None,) * len(NewOrder.__struct_fields__[_FIRST_RARE_FIELD:])
_KINDS: Final[dict[type, Kind]] = {
    getattr(commands, spec.class_name): Kind(
        spec.kind,
        spec.bucket == "cancels",
        _tag(commands_pb2.Command.DESCRIPTOR, spec.kind),
        _tag(spec.request, "first_sent_at"),
    )
    for spec in COMMANDS
}
