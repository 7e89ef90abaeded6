"""What the venue can be told to do, as it is stored in the log, and what it replies.

Commands arrive unchecked: the venue validates them, so a bad one is rejected in its turn. A zero
in an enumerated field means "not given". Prices are those of `quorumex.engine.price`.

Once released, a tag keeps its meaning and its fields keep their places.
"""

from typing import Final

import msgspec

from quorumex.venue.schema.internal_commands import AnyInternalCommand

LIMIT: Final = 1
MARKET: Final = 2
STOP: Final = 3
STOP_LIMIT: Final = 4
TRAILING_STOP: Final = 5
PEG: Final = 6
TWAP: Final = 7
VWAP: Final = 8
POV: Final = 9

ON_LAST: Final = 1
ON_BID: Final = 2
ON_ASK: Final = 3

OWN_BOOK: Final = 1
EXTERNAL: Final = 2

WHOLE_TICKS: Final = 1
HALF_TICKS: Final = 2

MARKET_CLOSED: Final = 1
MARKET_OPEN: Final = 2
MARKET_HALTED: Final = 3
MARKET_AUCTION: Final = 4

MAX_BATCH_COMMANDS: Final = 1000
MAX_TEXT_LENGTH: Final = 128  # The most that `Limits.max_text_length` can be set to.
MAX_LEGS: Final = 16
MAX_PROFILE_WEIGHTS: Final = 1000
MAX_HOLIDAYS: Final = 1000
UNLIMITED: Final = "unlimited"  # As a credit limit.

UNREADABLE: Final = -1  # In a schedule: the gateway could not read this time or date.


class _Record(msgspec.Struct, array_like=True, gc=False):
    pass


class Instructions(_Record):
    """What an order asks of the OMS. A plain limit or market order has none."""

    display_qty: int | None = None
    stop_price: int | None = None
    trigger: int | None = None
    trail: int | None = None
    limit_offset: int | None = None
    peg: int | None = None
    offset: int | None = None
    reference: int | None = None
    group: str | None = None
    take_profit: int | None = None
    stop_loss: int | None = None
    duration_ms: int | None = None
    slices: int | None = None
    profile: list[int] | None = None  # These two are in the same billionths as a price.
    percent: int | None = None
    interval_ms: int | None = None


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
    instructions: Instructions | None = None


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
    stop_price: int | None = None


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
    stop_price: int | None = None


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
    midpoint_grid: int = 0


class SetMarketState(_Record, tag=8):
    symbol: str
    state: int


class SetAccount(_Record, tag=9):
    account: str
    enabled: bool | None = None
    credit_limit: str = ""


class SetLimits(_Record, tag=10):
    max_accounts: int | None = None
    max_instruments: int | None = None
    max_open_orders: int | None = None
    remembered_ids: int | None = None
    max_text_length: int | None = None
    max_pegs: int | None = None
    max_slices: int | None = None


class Unknown(_Record, tag=11):
    """Stands for a command that the gateway could not identify."""


class Pause(_Record, tag=12):
    account: str
    symbol: str
    client_id: str
    request_id: str = ""


class Resume(_Record, tag=13):
    account: str
    symbol: str
    client_id: str
    request_id: str = ""


class Leg(_Record):
    symbol: str
    side: int
    qty: int
    price: int | None = None


class MultiLeg(_Record, tag=14):
    account: str
    client_id: str
    legs: list[Leg]
    stp: int = 0


class CancelOnDisconnect(_Record, tag=15):
    """Each one is also a sign of life. A timeout of 0 switches it off."""

    account: str
    timeout_ms: int | None = None


class SetQuote(_Record, tag=16):
    symbol: str
    bid: int | None = None
    ask: int | None = None


class Schedule(_Record):
    """Times are seconds of the local day, Monday is 1, and holidays are days since 1970."""

    time_zone: str
    opening_auction: int | None
    open: int | None
    closing_auction: int | None
    close: int | None
    days: list[int]
    holidays: list[int]


class SetSchedule(_Record, tag=17):
    """`offsets` is the time zone, as `quorumex.oms.hours` takes it. It is empty if unknown."""

    symbol: str
    schedule: Schedule | None = None
    offsets: list[tuple[int, int]] = []


class ActAs(_Record, tag=18):
    """The commands after this one are another caller's, as if the batch's header said so."""

    map_version: int
    tenant: str
    operator: str


class Note(_Record, tag=19):
    """For the audit trail. Like `ActAs` it has no result, so it must follow all that have one."""

    tenant: str
    operator: str
    action: str
    detail: str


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
    | Pause
    | Resume
    | MultiLeg
    | CancelOnDisconnect
    | SetQuote
    | SetSchedule
    | ActAs
    | Note
    | AnyInternalCommand
)


class CommandBatch(_Record):
    """Accounts are named within `tenant`. The rest says how the sender routed the batch."""

    shard: int
    map_version: int
    tenant: str
    commands: list[Command]
    operator: str = ""  # Who sent it, if an operator did.


class PackedBatch(_Record):
    """A `CommandBatch` whose commands have not been decoded yet."""

    shard: int
    map_version: int
    tenant: str
    commands: list[msgspec.Raw]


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
# A whole batch as objects does not fit a core's cache, so the venue decodes one command at a time.
split_batch = msgspec.msgpack.Decoder(PackedBatch).decode
decode_command = msgspec.msgpack.Decoder(Command).decode
decode_results = msgspec.msgpack.Decoder(list[Result]).decode
