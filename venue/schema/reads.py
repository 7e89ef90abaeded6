"""The questions that the venue answers, and the shapes of its answers."""

from typing import Final

import msgspec

from quorumex.venue.schema.commands import Instructions
from quorumex.venue.schema.events import Limits, Terms
from quorumex.venue.schema.internal_commands import Credit, Switch
from quorumex.venue.schema.symbol_map import SymbolMap

MAX_BOOK_DEPTH: Final = 100_000
MAX_PAGE_ORDERS: Final = 1000
MAX_PAGE_PENDING_SYNC: Final = 100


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


class GetPendingSync(_Record, tag=6):
    """The map comes too, if it is newer than `map_version`."""

    map_version: int
    skip: int = 0


class GetMigrationChunks(_Record, tag=7):
    first: int
    max_bytes: int


class GetAccounts(_Record, tag=8):
    names: list[tuple[str, str]]  # Each after its tenant.


class ListManaged(_Record, tag=9):
    """Pegs, algos and held orders, of every tenant. An empty filter passes all."""

    symbol: str
    account: str
    most_of_each: int


Question = (
    GetOrder
    | ListOpenOrders
    | GetBook
    | ListInstruments
    | GetLimits
    | GetPendingSync
    | GetMigrationChunks
    | GetAccounts
    | ListManaged
)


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
    last_move: int = 0  # That took open orders of the account from this shard.


class BookView(_Record, tag=2):
    """Prices with their displayed quantities, best first."""

    bids: list[tuple[int, int]]
    asks: list[tuple[int, int]]
    state: int
    last_price: int
    indicative_price: int
    feed_sequence: int


class Instruments(_Record, tag=3):
    instruments: list[tuple[Terms, int]]  # Each with its market state.


class LimitsView(_Record, tag=4):
    limits: Limits


class NotFound(_Record, tag=5):
    reason: str
    message: str


class PendingSync(_Record, tag=6):
    map_version: int
    map: SymbolMap | None
    switches: list[Switch]
    credits: list[Credit]


class MigrationChunks(_Record, tag=7):
    """Some of what a shard holds of the symbol that is moving."""

    move: int
    is_listed: bool
    count: int
    pieces: list[bytes]


class AccountView(_Record):
    enabled: bool
    credit_limit: str
    credit_share: str
    exposure: str
    is_sync_pending: bool


class Accounts(_Record, tag=8):
    accounts: list[AccountView]


class Managed(_Record, tag=9):
    kinds: dict[str, list[tuple[str, OrderView]]]  # Each order after its tenant.
    counts: dict[str, int]


View = (
    Orders
    | BookView
    | Instruments
    | LimitsView
    | NotFound
    | PendingSync
    | MigrationChunks
    | Accounts
    | Managed
)

decode_question = msgspec.msgpack.Decoder(Question).decode
decode_view = msgspec.msgpack.Decoder(View).decode
