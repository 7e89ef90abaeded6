"""The read-only queries that the venue answers (`Question`), and its answers (`View`)."""

from typing import Final

import msgspec

from quorumex.venue.schema.commands import Instructions, Schedule
from quorumex.venue.schema.events import Limits, Quotas, Terms
from quorumex.venue.schema.internal_commands import Credit, KillSwitch
from quorumex.venue.schema.symbol_map import SymbolMap

MAX_BOOK_DEPTH: Final = 100_000
MAX_PAGE_ORDERS: Final = 1000
MAX_PAGE_PENDING_SYNC: Final = 100


class _Record(msgspec.Struct, array_like=True, gc=False):
    pass


class GetOrder(_Record, tag=1):
    """Asks for one order by its client id. The answer is `Orders`."""

    tenant: str
    account: str
    symbol: str
    client_id: str


class ListOpenOrders(_Record, tag=2):
    """Asks for a page of an account's open orders, in order of entry, after the id `after`."""

    tenant: str
    account: str
    symbol: str
    after: int
    limit: int


class GetBook(_Record, tag=3):
    """Asks for the best `depth` levels on each side of a book."""

    symbol: str
    depth: int


class ListInstruments(_Record, tag=4):
    """Asks for every symbol listed on the shard."""


class GetLimits(_Record, tag=5):
    """Asks for the shard's caps."""


class GetPendingSync(_Record, tag=6):
    """Asks for a page of the kill switches and credit limits that other shards have yet to get.

    The symbol map comes too, if it is newer than `map_version`.
    """

    map_version: int
    skip: int = 0


class GetMigrationChunks(_Record, tag=7):
    """Asks for about `max_bytes` of the moving symbol's chunks, from the index `first`."""

    first: int
    max_bytes: int


class GetAccounts(_Record, tag=8):
    """Asks for accounts' settings and exposures on this shard."""

    names: list[tuple[str, str]]  # (tenant, account) pairs.


class ListManaged(_Record, tag=9):
    """Asks for the pegs, algos and held stops of every tenant. An empty filter passes all."""

    symbol: str
    account: str
    most_of_each: int


class GetLevels(_Record, tag=10):
    """Asks for a page of a book: the best `depth` bids below a price, and asks above another.

    A price of 0 starts at the best. The answer is a `BookView` with no indicative price.
    """

    symbol: str
    below: int
    above: int
    depth: int


class FindAccounts(_Record, tag=11):
    """Asks for every tenant's account of this name or, with no name, for the disabled accounts."""

    name: str
    most: int


class GetInstrument(_Record, tag=12):
    """Asks for one symbol's terms and schedule."""

    symbol: str


class ListSymbolOrders(_Record, tag=13):
    """Asks for a page of a tenant's open orders in one symbol, account by account.

    It starts at the tenant's account in this `position`, after the order id `after`.
    """

    tenant: str
    symbol: str
    position: int
    after: int
    limit: int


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
    | GetLevels
    | GetInstrument
    | ListSymbolOrders
    | FindAccounts
)


class OrderView(_Record):
    """An order as it stands. `price` is its limit, and `working_price` its price in the book."""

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
    take_profit: int = 0  # These three are those of a live bracket, on its entry.
    stop_loss: int = 0
    exit_tif: int = 0


class Orders(_Record, tag=1):
    """One order, or a page of an account's open orders."""

    orders: list[OrderView]
    more: bool = False
    last_move: int = 0  # The last move that took or brought some of the account's open orders.


class BookView(_Record, tag=2):
    """A book's displayed levels, as (price, quantity) pairs with the best first."""

    bids: list[tuple[int, int]]
    asks: list[tuple[int, int]]
    state: int
    last_price: int
    indicative_price: int
    feed_sequence: int


class Instruments(_Record, tag=3):
    """The listed symbols, in no particular order."""

    instruments: list[tuple[Terms, int]]  # Each with its market state.


class LimitsView(_Record, tag=4):
    """The shard's caps and quotas. A node of release 0.1.0 gives no quotas."""

    limits: Limits
    quotas: Quotas | None = None


class NotFound(_Record, tag=5):
    """The answer to a query that was rejected."""

    reason: str
    message: str


class PendingSync(_Record, tag=6):
    """A page of the kill switches and credit limits that other shards have yet to get."""

    map_version: int
    map: SymbolMap | None
    switches: list[KillSwitch]
    credits: list[Credit]


class MigrationChunks(_Record, tag=7):
    """Some of the `count` chunks that a shard holds of the symbol that is moving."""

    move: int
    is_listed: bool
    count: int
    chunks: list[bytes]


class AccountView(_Record):
    """An account on one shard. Amounts are decimal text; no limit is an empty one."""

    enabled: bool
    credit_limit: str
    credit_share: str
    exposure: str
    is_sync_pending: bool
    stamp: int = 0  # That of the last change to its kill switch or its credit limit.


class Accounts(_Record, tag=8):
    """The accounts asked for, in the same order."""

    accounts: list[AccountView]


class Managed(_Record, tag=9):
    """The first few pegs, stops and algos, and how many there are of each."""

    kinds: dict[str, list[tuple[str, OrderView]]]  # (tenant, order) pairs.
    counts: dict[str, int]


class FoundAccount(_Record):
    """An account, and the number of its open orders on one shard."""

    tenant: str
    name: str
    enabled: bool
    open_orders: int


class FoundAccounts(_Record, tag=10):
    """The first few of the `count` accounts that match, and the first few of all tenants."""

    accounts: list[FoundAccount]
    count: int
    tenants: list[str]


class InstrumentView(_Record, tag=11):
    """One listed symbol."""

    terms: Terms
    state: int
    band_follows_close: bool
    schedule: Schedule | None


class SymbolOrders(_Record, tag=12):
    """A page of a symbol's open orders and, unless it is the last, where the next starts."""

    orders: list[OrderView]
    next_page: tuple[int, int] | None = None  # The `position` and `after` to ask for.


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
    | InstrumentView
    | SymbolOrders
    | FoundAccounts
)

decode_question = msgspec.msgpack.Decoder(Question).decode
decode_view = msgspec.msgpack.Decoder(View).decode
