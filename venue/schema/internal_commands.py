"""The commands that only gateways send, mostly to finish work that spans several shards.

Each is harmless to repeat, and to send from several gateways at once. One that is out of date is
rejected as `superseded`, with no event. Amounts are decimal text, since they outgrow 64 bits.
"""

import msgspec

from quorumex.venue.schema.symbol_map import Nodes, SymbolMap


class KillSwitch(msgspec.Struct, array_like=True, frozen=True, forbid_unknown_fields=True):
    """An account's kill switch. The highest stamp wins."""

    tenant: str
    account: str
    stamp: int
    enabled: bool
    kill_stamp: int = 0  # The stamp of the last disabling, which cancels even if since undone.


class Credit(msgspec.Struct, array_like=True, frozen=True, forbid_unknown_fields=True):
    """An account's credit limit, and one way to split it. The highest `version` wins."""

    tenant: str
    account: str
    stamp: int  # Orders the changes to the limit.
    round: int  # Orders the splits of one limit.
    limit: str  # Empty for none.
    shares: list[str] = []  # By shard. Empty until the split has been decided.

    @property
    def version(self) -> tuple[int, int]:
        return self.stamp, self.round


class InternalCommand(msgspec.Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    """The base of the commands that clients cannot send."""


class Forbidden(InternalCommand, tag=31):
    """Stands for a command that its sender may not give."""

    message: str


class CreateMap(InternalCommand, tag=32):
    """Creates a new cluster's first symbol map, on shard 0."""

    shards: list[Nodes]


class AddShard(InternalCommand, tag=33):
    """Adds the next shard to the symbol map, on shard 0."""

    shard: int
    nodes: Nodes


class AdoptMap(InternalCommand, tag=34):
    """Gives a shard a copy of the symbol map, which it keeps if it is newer than its own."""

    map: SymbolMap


class BeginMove(InternalCommand, tag=35):
    """Records in the symbol map, on shard 0, that a symbol is moving to `target`."""

    symbol: str
    target: int


class ExportSymbol(InternalCommand, tag=36):
    """Has the source shard pack the moving symbol into migration chunks, and unlist it."""

    move: int


class ImportChunk(InternalCommand, tag=37):
    """Gives the target one migration chunk, `piece`.

    It lists the symbol once it has all `count`.
    """

    move: int
    index: int
    count: int
    piece: bytes


class EndMove(InternalCommand, tag=38):
    """Ends a move in the symbol map, on shard 0. Unless it has arrived, the symbol stays put."""

    move: int
    has_arrived: bool


class CopyKillSwitch(InternalCommand, tag=39):
    """Gives a shard the kill switch that was set on another."""

    switch: KillSwitch


class SplitCredit(InternalCommand, tag=40):
    """Logs a split of a limit on the shard that has the pending sync. The first logged stands."""

    credit: Credit


class TakeShare(InternalCommand, tag=41):
    """Has a shard take its share of a split.

    Without `may_grow` a share only shrinks. Set it once every shard has shrunk.
    """

    credit: Credit
    may_grow: bool


class EndSync(InternalCommand, tag=42):
    """Says that `shard_count` shards have a switch or a split.

    If that is all of them, the pending sync ends.
    """

    switch: KillSwitch | None
    credit: Credit | None
    shard_count: int


AnyInternalCommand = (
    Forbidden
    | CreateMap
    | AddShard
    | AdoptMap
    | BeginMove
    | ExportSymbol
    | ImportChunk
    | EndMove
    | CopyKillSwitch
    | SplitCredit
    | TakeShare
    | EndSync
)
