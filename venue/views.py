"""The questions that the venue answers, and the shapes of its answers."""

from typing import Final

import msgspec

from quorumex.venue.commands import Instructions
from quorumex.venue.events import Limits, Terms

MAX_BOOK_DEPTH: Final = 100_000
MAX_PAGE_ORDERS: Final = 1000


class _Record(msgspec.Struct, array_like=True, gc=False):
    pass


class GetOrder(_Record, tag=1):
    tenant: str
    account: str
    symbol: str
    client_id: str


class ListOpenOrders(_Record, tag=2):
    """In order of entry, starting after the order id `after`."""

    tenant: str
    account: str
    symbol: str
    after: int
    limit: int


class GetBook(_Record, tag=3):
    symbol: str
    depth: int


class ListInstruments(_Record, tag=4):
    pass


class GetLimits(_Record, tag=5):
    pass


Question = GetOrder | ListOpenOrders | GetBook | ListInstruments | GetLimits


class OrderView(_Record):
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
    hidden: bool
    post_only: bool
    order_type: int
    instructions: Instructions | None
    exit: int
    held: bool
    paused: bool
    working_price: int
    stop_price: int
    slice_count: int


class Orders(_Record, tag=1):
    orders: list[OrderView]
    more: bool = False


class BookView(_Record, tag=2):
    """Prices with their displayed quantities, best first."""

    bids: list[tuple[int, int]]
    asks: list[tuple[int, int]]
    state: int
    last_price: int
    indicative_price: int


class Instruments(_Record, tag=3):
    instruments: list[tuple[Terms, int]]  # Each with its market state.


class LimitsView(_Record, tag=4):
    limits: Limits


class NotFound(_Record, tag=5):
    reason: str
    message: str


View = Orders | BookView | Instruments | LimitsView | NotFound

decode_question = msgspec.msgpack.Decoder(Question).decode
decode_view = msgspec.msgpack.Decoder(View).decode
