"""The API's enumerations. Each value is the word that order files use."""

from enum import StrEnum

from google.protobuf.descriptor import EnumDescriptor

from quorumex.v1 import events_pb2, types_pb2


class Side(StrEnum):
    BUY = "buy"
    SELL = "sell"


class OrderType(StrEnum):
    LIMIT = "limit"
    MARKET = "market"
    STOP = "stop"
    STOP_LIMIT = "stop_limit"
    TRAILING_STOP = "trailing_stop"
    PEG = "peg"
    TWAP = "twap"
    VWAP = "vwap"
    POV = "pov"


class TimeInForce(StrEnum):
    DAY = "day"
    GTC = "gtc"
    GTD = "gtd"
    IOC = "ioc"
    FOK = "fok"
    OPEN = "open"
    CLOSE = "close"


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
    AUCTION = "auction"


class Trigger(StrEnum):
    LAST = "last"
    BID = "bid"
    ASK = "ask"


class Reference(StrEnum):
    BOOK = "book"
    EXTERNAL = "external"


class PegType(StrEnum):
    PRIMARY = "primary"
    MARKET = "market"
    MIDPOINT = "midpoint"
    DARK = "dark"


class MidpointGrid(StrEnum):
    TICK = "tick"
    HALF_TICK = "half_tick"


class Exit(StrEnum):
    TAKE_PROFIT = "take_profit"
    STOP_LOSS = "stop_loss"


class Weekday(StrEnum):
    MONDAY = "monday"
    TUESDAY = "tuesday"
    WEDNESDAY = "wednesday"
    THURSDAY = "thursday"
    FRIDAY = "friday"
    SATURDAY = "saturday"
    SUNDAY = "sunday"


def _numbers(enum: EnumDescriptor) -> dict[str, int]:
    """{"buy": 1, "sell": 2} from SIDE_UNSPECIFIED, SIDE_BUY and SIDE_SELL."""
    unspecified, *values = enum.values
    prefix = unspecified.name.removesuffix("UNSPECIFIED")
    return {value.name.removeprefix(prefix).lower(): value.number for value in values}


NUMBERS = {
    name: _numbers(enum)
    for file in (types_pb2, events_pb2)
    for name, enum in file.DESCRIPTOR.enum_types_by_name.items()
}
"""For each enumeration of the API, by name: its numbers by word."""

WORDS = {name: {number: word for word, number in NUMBERS[name].items()} for name in NUMBERS}
