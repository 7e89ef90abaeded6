"""What the venue reports. Each event can be understood without those before it.

An old journal must replay to the same bytes, so a released shape never changes: add a new tag.
"""

import msgspec


class _Record(msgspec.Struct, array_like=True, gc=False):
    pass


class Accepted(_Record, tag=1):
    tenant: str
    account: str
    symbol: str
    client_id: str
    order_id: int
    side: int
    qty: int
    price: int
    tif: int
    hidden: bool


class Rejected(_Record, tag=2):
    tenant: str
    account: str
    symbol: str
    client_id: str
    order_id: int
    reason: str
    message: str


class Fill(_Record):
    """One side of a trade."""

    tenant: str
    account: str
    client_id: str
    order_id: int
    open: int


class Trade(_Record, tag=3):
    symbol: str
    price: int
    qty: int
    aggressor: int
    buy: Fill
    sell: Fill


class Cancelled(_Record, tag=4):
    tenant: str
    account: str
    symbol: str
    client_id: str
    order_id: int
    qty: int
    reason: str


class Amended(_Record, tag=5):
    tenant: str
    account: str
    symbol: str
    client_id: str
    order_id: int
    price: int
    open: int
    kept_place: bool


class Terms(_Record):
    """How an instrument trades. Without a band, the last four are 0."""

    symbol: str
    tick: int
    lot: int
    max_qty: int
    band_percent: int
    reference_price: int
    band_low: int
    band_high: int


class InstrumentAdded(_Record, tag=6):
    terms: Terms


class MarketStateChanged(_Record, tag=7):
    symbol: str
    state: int


class AccountChanged(_Record, tag=8):
    tenant: str
    account: str
    enabled: bool


class Limits(_Record):
    """The defaults are part of the first version of the rules."""

    max_accounts: int = 2_000_000
    max_instruments: int = 10_000
    max_open_orders: int = 2_000_000
    remembered_ids: int = 1_000_000
    max_text_length: int = 64


class LimitsChanged(_Record, tag=9):
    limits: Limits


Event = (
    Accepted
    | Rejected
    | Trade
    | Cancelled
    | Amended
    | InstrumentAdded
    | MarketStateChanged
    | AccountChanged
    | LimitsChanged
)

decode_events = msgspec.msgpack.Decoder(list[Event]).decode
