"""What the venue can be told to do, as it is stored in the log, and what it replies.

Commands arrive unchecked: the venue validates them, so a bad one is rejected in its turn. A zero
in an enumerated field means "not given". Prices are those of `quorumex.engine.price`.

Once released, a tag keeps its meaning and its fields keep their places.
"""

from typing import Final

import msgspec

LIMIT: Final = 1
MARKET: Final = 2

MARKET_CLOSED: Final = 1
MARKET_OPEN: Final = 2
MARKET_HALTED: Final = 3

MAX_BATCH_COMMANDS: Final = 1000
MAX_TEXT_LENGTH: Final = 128  # The most that `Limits.max_text_length` can be set to.
FIRST_MAP_VERSION: Final = 1


class _Record(msgspec.Struct, array_like=True, gc=False):
    pass


class NewOrder(_Record, tag=1):
    account: str
    symbol: str
    client_id: str
    side: int
    qty: int
    price: int | None = None
    order_type: int = 0
    tif: int = 0
    stp: int = 0
    post_only: bool = False
    hidden: bool = False
    expire_ns: int | None = None


class Cancel(_Record, tag=2):
    account: str
    symbol: str
    client_id: str
    request_id: str = ""


class Amend(_Record, tag=3):
    """`qty` is the new total, fills included."""

    account: str
    symbol: str
    client_id: str
    qty: int | None = None
    price: int | None = None
    request_id: str = ""


class Reduce(_Record, tag=4):
    """`qty` comes off the open size."""

    account: str
    symbol: str
    client_id: str
    qty: int
    request_id: str = ""


class Replace(_Record, tag=5):
    """`qty` is the new open size."""

    account: str
    symbol: str
    client_id: str
    qty: int | None = None
    price: int | None = None
    request_id: str = ""


class MassCancel(_Record, tag=6):
    account: str
    symbol: str = ""
    side: int = 0
    request_id: str = ""


class AddInstrument(_Record, tag=7):
    symbol: str
    tick: int | None = None
    lot: int | None = None
    max_qty: int | None = None
    band_percent: int | None = None  # In the same billionths as a price.
    reference_price: int | None = None


class SetMarketState(_Record, tag=8):
    symbol: str
    state: int


class SetAccount(_Record, tag=9):
    account: str
    enabled: bool | None = None


class SetLimits(_Record, tag=10):
    max_accounts: int | None = None
    max_instruments: int | None = None
    max_open_orders: int | None = None
    remembered_ids: int | None = None
    max_text_length: int | None = None


class Unknown(_Record, tag=11):
    """Stands for a command that the gateway could not identify."""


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
    | Unknown
)


class CommandBatch(_Record):
    """Accounts are named within `tenant`. The rest says how the sender routed the batch."""

    shard: int
    map_version: int
    tenant: str
    commands: list[Command]


class Result(_Record):
    """How one command ended. The reply to a batch is a list of these."""

    event_count: int
    order_id: int = 0
    status: int = 0
    filled: int = 0
    open: int = 0
    reason: str = ""  # Set if it was rejected.
    message: str = ""


encode = msgspec.msgpack.Encoder().encode
decode_batch = msgspec.msgpack.Decoder(CommandBatch).decode
decode_results = msgspec.msgpack.Decoder(list[Result]).decode
