"""The API's enumerations. Each value is the word that order files use."""

from enum import StrEnum

from google.protobuf.descriptor import EnumDescriptor

from quorumex.v1 import types_pb2


class Side(StrEnum):
    BUY = "buy"
    SELL = "sell"


class OrderType(StrEnum):
    LIMIT = "limit"
    MARKET = "market"


class TimeInForce(StrEnum):
    DAY = "day"
    GTC = "gtc"
    GTD = "gtd"
    IOC = "ioc"
    FOK = "fok"


class SelfTrade(StrEnum):
    CANCEL_INCOMING = "cancel_incoming"
    CANCEL_RESTING = "cancel_resting"
    CANCEL_BOTH = "cancel_both"
    ALLOW = "allow"


class OrderStatus(StrEnum):
    OPEN = "open"
    FILLED = "filled"
    CANCELLED = "cancelled"


class MarketState(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALTED = "halted"


def _numbers(enum: EnumDescriptor) -> dict[str, int]:
    """{"buy": 1, "sell": 2} from SIDE_UNSPECIFIED, SIDE_BUY and SIDE_SELL."""
    unspecified, *values = enum.values
    prefix = unspecified.name.removesuffix("UNSPECIFIED")
    return {value.name.removeprefix(prefix).lower(): value.number for value in values}


NUMBERS = {name: _numbers(enum) for name, enum in types_pb2.DESCRIPTOR.enum_types_by_name.items()}
"""For each enumeration of the API, by name: its numbers by word."""

WORDS = {name: {number: word for word, number in NUMBERS[name].items()} for name in NUMBERS}
