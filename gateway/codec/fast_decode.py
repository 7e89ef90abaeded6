"""Decodes a TradeRequest's plain orders, cancels, amends and replaces straight from the bytes.

Anything else falls back to the library and to_venue.py, and the outcome is always what those two
would give. So a new command or field needs no change here.
"""

from typing import Final

from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.unknown_fields import UnknownFieldSet
from mypy_extensions import i64

from quorumex.gateway.codec import to_venue, unsupported
from quorumex.gateway.codec.protobuf_wire import (
    LENGTH_DELIMITED,
    VARINT,
    NeedsLibraryError,
    Reader,
    field_tag,
)
from quorumex.v1 import commands_pb2
from quorumex.v1.commands_pb2 import (
    AmendOrderRequest,
    CancelOrderRequest,
    ReplaceOrderRequest,
    SubmitOrderRequest,
)
from quorumex.v1.exchange_pb2 import TradeRequest
from quorumex.venue.schema.commands import (
    MAX_BATCH_COMMANDS,
    Amend,
    Cancel,
    Command,
    Conditional,
    NewOrder,
    Replace,
)

# The tags of the fields that are read here. Compiled code holds a `Final[i64]` in a C variable.
_COMMANDS: Final[i64] = field_tag("commands", TradeRequest)
_SUBMIT: Final[i64] = field_tag("submit_order", commands_pb2.Command)
_CANCEL: Final[i64] = field_tag("cancel_order", commands_pb2.Command)
_AMEND: Final[i64] = field_tag("amend_order", commands_pb2.Command)
_REPLACE: Final[i64] = field_tag("replace_order", commands_pb2.Command)

_ORDER_ACCOUNT: Final[i64] = field_tag("account", SubmitOrderRequest)
_ORDER_SYMBOL: Final[i64] = field_tag("symbol", SubmitOrderRequest)
_ORDER_CLIENT_ORDER_ID: Final[i64] = field_tag("client_order_id", SubmitOrderRequest)
_ORDER_SIDE: Final[i64] = field_tag("side", SubmitOrderRequest)
_ORDER_QTY: Final[i64] = field_tag("qty", SubmitOrderRequest)
_ORDER_PRICE: Final[i64] = field_tag("price", SubmitOrderRequest)
_ORDER_TYPE: Final[i64] = field_tag("type", SubmitOrderRequest)
_ORDER_TIF: Final[i64] = field_tag("tif", SubmitOrderRequest)
_ORDER_STP: Final[i64] = field_tag("stp", SubmitOrderRequest)
_ORDER_POST_ONLY: Final[i64] = field_tag("post_only", SubmitOrderRequest)
_ORDER_HIDDEN: Final[i64] = field_tag("hidden", SubmitOrderRequest)
_ORDER_FIRST_SENT_AT: Final[i64] = field_tag("first_sent_at", SubmitOrderRequest)
_ORDER_DEADLINE: Final[i64] = field_tag("deadline", SubmitOrderRequest)

_CHANGES: Final = (CancelOrderRequest, AmendOrderRequest, ReplaceOrderRequest)
_CHANGE_ACCOUNT: Final[i64] = field_tag("account", *_CHANGES)
_CHANGE_SYMBOL: Final[i64] = field_tag("symbol", *_CHANGES)
_CHANGE_CLIENT_ORDER_ID: Final[i64] = field_tag("client_order_id", *_CHANGES)
_CHANGE_REQUEST_ID: Final[i64] = field_tag("request_id", *_CHANGES)
_CHANGE_FIRST_SENT_AT: Final[i64] = field_tag("first_sent_at", *_CHANGES)
_CHANGE_QTY: Final[i64] = field_tag("qty", AmendOrderRequest, ReplaceOrderRequest)
_CHANGE_PRICE: Final[i64] = field_tag("price", AmendOrderRequest, ReplaceOrderRequest)

_TIME_SECONDS: Final[i64] = field_tag("seconds", Timestamp)
_TIME_NANOS: Final[i64] = field_tag("nanos", Timestamp)
_MAX_SECONDS: Final[i64] = 9_000_000_000  # In nanoseconds, it still fits in 64 bits.
_SECOND_NS: Final[i64] = 1_000_000_000

_FAST_PATH_ERRORS: Final = (NeedsLibraryError, IndexError, UnicodeDecodeError)


def read(data: bytes) -> tuple[TradeRequest, list[Command]]:
    """Decode a TradeRequest, and return it with its commands as the venue's structs.

    The returned message may lack its `commands`. The list stops one past the batch limit, so that a
    batch that is too long can be detected. Raises `DecodeError` for malformed bytes. If the request
    itself has an unknown field, that might concern any command, so each is replaced by a refusal.
    """
    try:
        request, commands = _read(data)
    except _FAST_PATH_ERRORS:
        request = TradeRequest.FromString(data)
        commands = to_venue.translate(request.commands[: MAX_BATCH_COMMANDS + 1])
    if len(UnknownFieldSet(request)):
        commands = [unsupported.UNKNOWN_FIELD for _ in commands]
    return request, commands


def command_of(given: commands_pb2.Command) -> Command:
    """Return what `to_venue.command_of` would, but sooner if the command is a plain one."""
    data = given.SerializeToString()
    command = _plain_command(Reader(data), len(data))
    return to_venue.command_of(given) if command is None else command


def _read(data: bytes) -> tuple[TradeRequest, list[Command]]:
    """Do the work of `read`, or raise one of `_FAST_PATH_ERRORS` to leave it to the library."""
    reader = Reader(data)
    other_fields: list[bytes] = []
    commands: list[Command] = []
    while reader.position < len(data):
        if len(commands) + len(other_fields) > 2 * MAX_BATCH_COMMANDS:
            raise NeedsLibraryError
        start, tag = reader.position, reader.short_varint()
        if tag == _COMMANDS:
            end = reader.field_end()
            command = _plain_command(reader, end)
            if command is None:
                command = to_venue.command_of(TradeRequest.FromString(data[start:end]).commands[0])
            commands.append(command)
            reader.position = end
            continue
        if tag & 7 == VARINT:
            reader.varint()
        elif tag & 7 == LENGTH_DELIMITED:
            reader.position = reader.field_end()
        else:
            raise NeedsLibraryError
        other_fields.append(data[start : reader.position])
    return TradeRequest.FromString(b"".join(other_fields)), commands[: MAX_BATCH_COMMANDS + 1]


def _plain_command(reader: Reader, end: i64) -> Command | None:
    """Decode the Command that stops at `end`, or return None if it needs the library."""
    command: Command | None = None
    try:
        kind = reader.short_varint()
        if kind == _SUBMIT and reader.field_end() == end:
            command = _new_order(reader, end)
        elif kind in (_CANCEL, _AMEND, _REPLACE) and reader.field_end() == end:
            command = _change(reader, end, kind)
    except _FAST_PATH_ERRORS:
        pass
    return command if reader.position == end else None


def _new_order(reader: Reader, end: i64) -> Command | None:
    """Decode a SubmitOrderRequest, or return None at a field that is not handled here."""
    account = symbol = client_id = price = ""
    side = qty = order_type = tif = stp = 0
    post_only = hidden = False
    sent_ns: int | None = None
    deadline_ns: int | None = None
    while reader.position < end:
        tag = reader.short_varint()
        if tag == _ORDER_ACCOUNT:
            account = reader.text()
        elif tag == _ORDER_SYMBOL:
            symbol = reader.text()
        elif tag == _ORDER_CLIENT_ORDER_ID:
            client_id = reader.text()
        elif tag == _ORDER_SIDE:
            side = reader.short_varint()
        elif tag == _ORDER_QTY:
            qty = reader.varint()
        elif tag == _ORDER_PRICE:
            price = reader.text()
        elif tag == _ORDER_TYPE:
            order_type = reader.short_varint()
        elif tag == _ORDER_TIF:
            tif = reader.short_varint()
        elif tag == _ORDER_STP:
            stp = reader.short_varint()
        elif tag == _ORDER_POST_ONLY:
            post_only = reader.short_varint() != 0
        elif tag == _ORDER_HIDDEN:
            hidden = reader.short_varint() != 0
        elif tag == _ORDER_FIRST_SENT_AT and sent_ns is None:  # The library merges a second.
            sent_ns = int(_time_ns(reader))
        elif tag == _ORDER_DEADLINE and deadline_ns is None:
            deadline_ns = int(_time_ns(reader))
        else:
            return None
    limit = to_venue.price_of(price)
    order = NewOrder(
        account, symbol, client_id, side, qty, limit, order_type, tif, stp, post_only, hidden
    )
    if sent_ns is None and deadline_ns is None:
        return order
    return Conditional(order, sent_ns, deadline_ns)


def _change(reader: Reader, end: i64, kind: i64) -> Command | None:
    """Decode a cancel, amend or replace, or return None at a field that is not handled here.

    The three messages give the same numbers to the fields that they share.
    """
    account = symbol = client_id = request_id = price = ""
    qty: int | None = None
    sent_ns: int | None = None
    while reader.position < end:
        tag = reader.short_varint()
        if tag == _CHANGE_ACCOUNT:
            account = reader.text()
        elif tag == _CHANGE_SYMBOL:
            symbol = reader.text()
        elif tag == _CHANGE_CLIENT_ORDER_ID:
            client_id = reader.text()
        elif tag == _CHANGE_REQUEST_ID:
            request_id = reader.text()
        elif tag == _CHANGE_FIRST_SENT_AT and sent_ns is None:
            sent_ns = int(_time_ns(reader))
        elif tag == _CHANGE_QTY and kind != _CANCEL:
            qty = int(reader.varint())
        elif tag == _CHANGE_PRICE and kind != _CANCEL:
            price = reader.text()
        else:
            return None
    change: Cancel | Amend | Replace
    if kind == _CANCEL:
        change = Cancel(account, symbol, client_id, request_id)
    else:
        struct = Amend if kind == _AMEND else Replace
        change = struct(account, symbol, client_id, qty, to_venue.price_of(price), request_id)
    return change if sent_ns is None else Conditional(change, sent_ns)


def _time_ns(reader: Reader) -> i64:
    """Decode an ordinary Timestamp into nanoseconds."""
    end = reader.field_end()
    seconds: i64 = 0
    nanos: i64 = 0
    while reader.position < end:
        tag = reader.short_varint()
        if tag == _TIME_SECONDS:
            seconds = reader.varint()
        elif tag == _TIME_NANOS:
            nanos = reader.varint()
        else:
            raise NeedsLibraryError
    if reader.position != end or seconds > _MAX_SECONDS or nanos >= _SECOND_NS:
        raise NeedsLibraryError
    return seconds * _SECOND_NS + nanos
