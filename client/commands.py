"""Everything that can be executed. docs/rules.md says what each does."""

import uuid
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from quorumex.client.enums import NUMBERS, MarketState, OrderType, SelfTrade, Side, TimeInForce
from quorumex.v1 import commands_pb2


class _Command(msgspec.Struct, frozen=True):
    pass


class NewOrder(_Command, frozen=True):
    """`id` is unique per account, symbol and trading day; a repeat is rejected as a duplicate."""

    account: str
    symbol: str
    side: Side
    qty: int
    price: Decimal | None = None
    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    type: OrderType = OrderType.LIMIT
    tif: TimeInForce = TimeInForce.DAY
    stp: SelfTrade = SelfTrade.CANCEL_INCOMING
    post_only: bool = False
    hidden: bool = False
    expire_at: datetime | None = None


class Cancel(_Command, frozen=True):
    """A `request_id` is needed only to make your own retry safe, after an unknown outcome."""

    account: str
    symbol: str
    id: str
    request_id: str | None = None


class Amend(_Command, frozen=True):
    """`qty` is the new total, fills included. At the same price and no more size, it stays put."""

    account: str
    symbol: str
    id: str
    qty: int | None = None
    price: Decimal | None = None
    request_id: str | None = None


class Reduce(_Command, frozen=True):
    """Takes `qty` off the open size. The order keeps its place."""

    account: str
    symbol: str
    id: str
    qty: int
    request_id: str | None = None


class Replace(_Command, frozen=True):
    """`qty` is the new open size. The order goes to the back of its level."""

    account: str
    symbol: str
    id: str
    qty: int | None = None
    price: Decimal | None = None
    request_id: str | None = None


class MassCancel(_Command, frozen=True):
    account: str
    symbol: str | None = None
    side: Side | None = None
    request_id: str | None = None


class AddInstrument(_Command, frozen=True):
    """Lists a symbol and opens it. By default the tick is 0.01, the lot 1, and there is no band."""

    symbol: str
    tick: Decimal | None = None
    lot: int | None = None
    max_qty: int | None = None
    band_percent: Decimal | None = None
    reference_price: Decimal | None = None


class SetMarketState(_Command, frozen=True):
    symbol: str
    state: MarketState


class SetAccount(_Command, frozen=True):
    """Disabling an account cancels all its orders and refuses new ones."""

    account: str
    enabled: bool


class SetLimits(_Command, frozen=True):
    """Changes the caps that are given, and leaves the others."""

    max_accounts: int | None = None
    max_instruments: int | None = None
    max_open_orders: int | None = None
    remembered_ids: int | None = None
    max_text_length: int | None = None


Command = (
    NewOrder
    | Cancel
    | Amend
    | Reduce
    | Replace
    | MassCancel
    | AddInstrument
    | SetMarketState
    | SetAccount
    | SetLimits
)

_KINDS: dict[type, str] = {
    NewOrder: "submit_order",
    Cancel: "cancel_order",
    Amend: "amend_order",
    Reduce: "reduce_order",
    Replace: "replace_order",
    MassCancel: "mass_cancel",
    AddInstrument: "add_instrument",
    SetMarketState: "set_market_state",
    SetAccount: "set_account",
    SetLimits: "set_limits",
}
_MAX_PLAIN_EXPONENT = 40


def to_api(command: Command) -> commands_pb2.Command:
    """Raises `TypeError` or `ValueError`, naming the field, for what the API cannot carry."""
    if type(command) not in _KINDS:
        raise TypeError(f"{command!r} is not a command, such as NewOrder or Cancel")
    message = commands_pb2.Command()
    body = getattr(message, _KINDS[type(command)])
    body.SetInParent()
    for field in command.__struct_fields__:
        if (value := getattr(command, field)) is None:
            continue
        try:
            if field == "expire_at":
                body.expire_at.FromDatetime(_with_zone(value))
            else:
                convert = _CONVERTERS.get(field)
                name = "client_order_id" if field == "id" else field
                setattr(body, name, value if convert is None else convert(value))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{type(command).__name__}.{field}: {error} (got {value!r:.40})") from None
    return message


def decimal_text(number: Decimal) -> str:
    """Without an exponent, unless the number is far too large or small to be a price."""
    if not isinstance(number, Decimal | int):
        raise TypeError(f"use a Decimal, not {type(number).__name__}")
    number = Decimal(number)
    return format(number, "f" if abs(number.adjusted()) < _MAX_PLAIN_EXPONENT else "E")


def _with_zone(time: datetime) -> datetime:
    if not isinstance(time, datetime) or time.tzinfo is None:
        raise TypeError("use a datetime with a time zone")
    return time


def _choice(enum: str) -> Callable[[str], int]:
    def convert(word: str) -> int:
        if word not in NUMBERS[enum]:
            raise ValueError(f"{word!r} is not one of {', '.join(NUMBERS[enum])}")
        return NUMBERS[enum][word]

    return convert


_CONVERTERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("price", "tick", "band_percent", "reference_price"), decimal_text),
    "side": _choice("Side"),
    "type": _choice("OrderType"),
    "tif": _choice("TimeInForce"),
    "stp": _choice("SelfTradePrevention"),
    "state": _choice("MarketState"),
}
