"""One `BookUpdate`, encoded at most once for each transport however many subscribers get it."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any, Final

import msgspec
from google.protobuf.timestamp_pb2 import Timestamp

from quorumex.engine.price import format_price
from quorumex.v1.market_data_pb2 import BookUpdate, SubscribeResponse
from quorumex.v1.types_pb2 import MarketState, Side
from quorumex.venue.schema.events import ASK, PRINT, STATE, Tick

Fields = dict[str, Any]

price_text: Final = lru_cache(maxsize=1 << 14)(format_price)
STATES: Final[dict[int, str]] = {number: name for name, number in MarketState.items()}
_SIDES: Final[dict[int, str]] = {number: name for name, number in Side.items()}


class Update:
    """The fields of a `BookUpdate`, with its cached encodings."""

    def __init__(self, fields: Fields, time_ns: int = 0) -> None:
        self.fields = fields
        self._time: Timestamp | None = None
        if time_ns:
            self._time = Timestamp(seconds=time_ns // 10**9, nanos=time_ns % 10**9)

    @cached_property
    def protobuf(self) -> bytes:
        """The update as an encoded `SubscribeResponse`. Several, concatenated, are one too."""
        update = BookUpdate(**self.fields, time=self._time)
        return SubscribeResponse(updates=[update]).SerializeToString()

    @cached_property
    def json(self) -> bytes:
        time = {} if self._time is None else {"time": self._time.ToJsonString()}
        return msgspec.json.encode(self.fields | time)


def as_protobuf(updates: Iterable[Update]) -> bytes:
    return b"".join([update.protobuf for update in updates])


def as_json(updates: Iterable[Update]) -> bytes:
    return b'{"updates":[%b]}' % b",".join([update.json for update in updates])


def levels(pairs: Iterable[tuple[int, int]]) -> list[Fields]:
    """Return the fields of a price level for each (price, quantity) pair."""
    return [{"price": price_text(price), "qty": qty} for price, qty in pairs]


def delta(tick: Tick) -> Fields:
    """Return the fields of the full feed's delta for a tick."""
    if tick.kind == STATE:
        return {"sequence": tick.sequence, "kind": "DELTA_KIND_STATE", "state": STATES[tick.qty]}
    is_level = tick.kind <= ASK
    return {
        "sequence": tick.sequence,
        "kind": "DELTA_KIND_LEVEL" if is_level else "DELTA_KIND_TRADE",
        "side": _SIDES[tick.kind if is_level else tick.kind - PRINT],
        "price": price_text(tick.price),
        "qty": tick.qty,
    }
