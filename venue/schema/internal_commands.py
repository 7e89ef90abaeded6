"""The commands that only gateways send, mostly to finish what spans several shards.

Each is harmless to repeat, and to send from several gateways at once. One that has been overtaken
is rejected as `superseded`, with no event. Amounts are decimal text, since they outgrow 64 bits.
"""

import msgspec

from quorumex.venue.schema.symbol_map import Nodes, SymbolMap


class Switch(msgspec.Struct, array_like=True, frozen=True):
    """An account's kill switch. The highest stamp wins."""

    tenant: str
    account: str
    stamp: int
    enabled: bool
    kill_stamp: int = 0  # Of the last disabling, which cancels orders even if it has been undone.


class Credit(msgspec.Struct, array_like=True, frozen=True):
    """An account's credit limit, and one way to split it. The highest `version` wins."""

    tenant: str
    account: str
    stamp: int  # Of the limit.
    round: int  # Of the split.
    limit: str  # Empty for none.
    shares: list[str] = []  # By shard. Empty until the split has been decided.

    @property
    def version(self) -> tuple[int, int]:
        return self.stamp, self.round


class InternalCommand(msgspec.Struct, array_like=True, gc=False):
    pass


class Forbidden(InternalCommand, tag=31):
    """Stands for a command that its sender may not give."""

    message: str


class FoundMap(InternalCommand, tag=32):
    shards: list[Nodes]


class AddShard(InternalCommand, tag=33):
    shard: int
    nodes: Nodes


class AdoptMap(InternalCommand, tag=34):
    map: SymbolMap


class BeginMove(InternalCommand, tag=35):
    symbol: str
    target: int


class Depart(InternalCommand, tag=36):
    """The source packs the symbol into a parcel, and stops trading it."""

    move: int


class Deliver(InternalCommand, tag=37):
    """The target lists the symbol once it has all `count` pieces of the parcel."""

    move: int
    index: int
    count: int
    piece: bytes


class EndMove(InternalCommand, tag=38):
    move: int
    has_arrived: bool


class CopySwitch(InternalCommand, tag=39):
    switch: Switch


class SplitCredit(InternalCommand, tag=40):
    """For the shard that has the duty. The first split to be logged stands."""

    credit: Credit


class TakeShare(InternalCommand, tag=41):
    """Without `may_grow` a share only shrinks. Set it once every shard has done that."""

    credit: Credit
    may_grow: bool


class Settle(InternalCommand, tag=42):
    """This many shards have it, which ends the duty if that is all of them."""

    switch: Switch | None
    credit: Credit | None
    shard_count: int


AnyInternalCommand = (
    Forbidden
    | FoundMap
    | AddShard
    | AdoptMap
    | BeginMove
    | Depart
    | Deliver
    | EndMove
    | CopySwitch
    | SplitCredit
    | TakeShare
    | Settle
)
