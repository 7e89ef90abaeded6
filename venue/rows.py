"""The rows of a snapshot of the venue. Released shapes never change; add a new tag instead."""

import msgspec

from quorumex.venue.events import Limits, Terms


class _Record(msgspec.Struct, array_like=True, gc=False):
    pass


class Counters(_Record, tag=1):
    limits: Limits
    last_order_id: int


class InstrumentRow(_Record, tag=2):
    terms: Terms
    state: int
    day: int
    last_price: int


class AccountRow(_Record, tag=3):
    tenant: str
    name: str
    enabled: bool


class OrderRow(_Record, tag=4):
    """Finished orders come oldest first, and then open ones in the order of their queues."""

    tenant: str
    account: str
    symbol: str
    client_id: str
    order_id: int
    side: int
    price: int
    open: int
    filled: int
    status: int
    tif: int
    stp: int
    expire_ns: int
    last_day: int
    hidden: bool
    post_only: bool


class RequestRow(_Record, tag=5):
    key: tuple[str, str, str]
    order_id: int


Row = Counters | InstrumentRow | AccountRow | OrderRow | RequestRow

decode_rows = msgspec.msgpack.Decoder(list[Row]).decode
