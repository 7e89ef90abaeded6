"""Makes shards' histories that end at different times consistent, by adding entries to them.

The entries hold commands that gateways send too, after a switch to the newest rules that any shard
is on, which those commands may need. They follow from the histories alone, so every host that is
given the same ones adds the same bytes. Histories that are consistent already get none.

A *placeholder* is a closed listing with no orders. It stands for a symbol in a move that a shard
missed, and its arrival raises the shard's order ids past all that the histories have issued. A move
from a shard to itself only removes or adds a listing there.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Final

from msgspec.structs import replace

from quorumex.cluster.offline.history import StoredHistory
from quorumex.journal.errors import StorageError
from quorumex.ops.admin.placement import Migration, Placement, missing_steps, place
from quorumex.ops.admin.replay import ExtendedHistory, Progress, Replay, empty_history
from quorumex.ops.admin.shard_summary import (
    AccountKey,
    ShardSummary,
    known_symbols,
    listing_problems,
    newest_map,
    summarize_venue,
)
from quorumex.venue.schema.caps import command_setting
from quorumex.venue.schema.commands import (
    MARKET_CLOSED,
    MARKET_HALTED,
    MAX_TEXT_LENGTH,
    AddInstrument,
    Command,
    SetMarketState,
    encode,
)
from quorumex.venue.schema.events import Limits
from quorumex.venue.schema.internal_commands import (
    AdoptMap,
    CopyKillSwitch,
    Credit,
    ExportSymbol,
    ImportChunk,
    KillSwitch,
    SplitCredit,
    TakeShare,
)
from quorumex.venue.schema.reject_reasons import SUPERSEDED
from quorumex.venue.schema.snapshot_rows import Counters
from quorumex.venue.schema.symbol_map import Move, Nodes, SymbolMap

_ACCOUNTS_PER_ENTRY: Final = 500


class Repair:
    """The commands that each shard needs, and `notes`, which tell an operator what they do."""

    def __init__(
        self,
        histories: Mapping[int, StoredHistory],
        summaries: Mapping[int, ShardSummary],
        nodes_of: Callable[[int], Nodes],
        *,
        keeps_map: bool = False,
    ) -> None:
        """Plan the repair. There must be a history and a summary for every shard, in order.

        With `keeps_map`, only accounts are repaired, and a move under way is left to the gateways.
        """
        self.notes: list[str] = []
        self._histories = histories
        self._summaries = summaries
        self.entries: dict[int, list[Sequence[Command]]] = {shard: [] for shard in summaries}
        self._newest = newest = newest_map(summaries)
        self._map = replace(newest, move=None)
        self._version = newest.version
        self._listed = {shard: dict(summary.listed) for shard, summary in summaries.items()}
        if not newest.version:  # No gateway has reached the cluster, so nothing spans shards.
            return
        if keeps_map:
            self._copy_accounts()
            return
        if added := range(len(newest.shards), len(summaries)):
            shards = [*newest.shards, *map(nodes_of, added)]
            self._map = replace(self._map, shards=shards, grown_in=newest.version + 1)
            self.notes += (f"shard {shard} was added to the symbol map" for shard in added)

        # Accounts go first, so that orders which arrive meet the kill switches that they missed.
        self._copy_accounts()
        placed = self._place_symbols()
        behind = [shard for shard, summary in summaries.items() if summary.map != newest]
        self.notes += (f"shard {shard} was given the newest symbol map" for shard in behind)
        if self.notes:
            first = replace(self._map, version=newest.version + 1)
            last = replace(self._map, version=self._next_version(), placed=placed)
            for entries in self.entries.values():
                entries[:] = [AdoptMap(first)], *entries, [AdoptMap(last)]

    def apply(self, progress: Progress) -> dict[int, StoredHistory]:
        """Return the repaired histories. Raises `StorageError` unless they are consistent."""
        repaired, summaries = dict(self._histories), dict(self._summaries)
        rules = max(summary.rules for summary in summaries.values())
        for shard, entries in self.entries.items():
            if entries:
                replay = Replay(shard, repaired[shard], progress=progress)
                replay.use_rules(rules)
                for commands in entries:
                    _execute(replay, commands)
                repaired[shard] = ExtendedHistory(repaired[shard], replay.added)
                summaries[shard] = summarize_venue(replay.venue)
        if problems := listing_problems(summaries):
            raise _beyond_repair(problems[0])
        first, *others = ((each.limits, each.quotas) for each in summaries.values())
        if any(other != first for other in others):  # Nothing says which are the newer.
            self.notes.append("the shards' caps or quotas differ: set them again")
        return repaired

    def _copy_accounts(self) -> None:
        """Give each shard the newest kill switches and credit limits, and an empty one the caps."""
        switches: dict[AccountKey, KillSwitch] = {}
        limits: dict[AccountKey, Credit] = {}
        pending: set[tuple[AccountKey, tuple[int, int]]] = set()  # Gateways will finish these.
        for summary in self._summaries.values():
            for key, switch in summary.switches.items():
                if key not in switches or switch.stamp > switches[key].stamp:
                    switches[key] = switch
            for key, credit in summary.credits.items():
                if key not in limits or _age_of(credit) > _age_of(limits[key]):
                    limits[key] = credit
                if key in summary.pending_credits:
                    pending.add((key, credit.version))
        caps = max(self._summaries.values(), key=lambda summary: summary.map.version)
        for shard, summary in self._summaries.items():
            differs = (summary.limits, summary.quotas) != (caps.limits, caps.quotas)
            if differs and not summary.map.version:
                self.entries[shard].append([command_setting(caps.limits, caps.quotas)])
            missed: list[Command] = [
                CopyKillSwitch(switch)
                for key, switch in switches.items()
                if key not in summary.switches or summary.switches[key].stamp < switch.stamp
            ]
            missed += (
                TakeShare(credit, may_grow=True)
                for key, credit in limits.items()
                if (key, credit.version) not in pending
                and (key not in summary.credits or summary.credits[key].version < credit.version)
            )
            # Gateways would split these again, and the other shards refuse a second split.
            missed += (
                SplitCredit(limits[key])
                for key, own in summary.credits.items()
                if own.version == limits[key].version and own != limits[key]
            )
            for start in range(0, len(missed), _ACCOUNTS_PER_ENTRY):
                self.entries[shard].append(missed[start : start + _ACCOUNTS_PER_ENTRY])
            if missed:
                what = f"the kill switches and credit limits that it had missed ({len(missed)})"
                self.notes.append(f"shard {shard} was given {what}")

    def _place_symbols(self) -> dict[str, int]:
        """List each symbol once, and return the shards of those that are away from home."""
        summaries, histories = self._summaries, self._histories
        placements, steps = {}, []
        for symbol in known_symbols(summaries.values()):
            placements[symbol] = placement = place(symbol, summaries, histories)
            steps += (own := missing_steps(symbol, summaries, histories, placement))
            self._explain(symbol, placement, has_steps=bool(own))
        for _, symbol, shard, source, target in sorted(steps, key=lambda step: step.before):
            if shard == target:
                self._arrive(self._placeholder(symbol, source, target))
            else:
                self._hand_over(symbol, shard, target)
        for symbol, placement in placements.items():
            self._list_once(symbol, placement)
        home_of = self._newest.home_of
        return {name: at.shard for name, at in placements.items() if at.shard != home_of(name)}

    def _list_once(self, symbol: str, placement: Placement) -> None:
        """Leave the newest copy of a symbol as its only listing."""
        goal = placement.shard
        for shard, listed in self._listed.items():
            if symbol in listed and shard != goal:
                self._hand_over(symbol, shard, shard)
        if placement.migration is not None:
            self._arrive(placement.migration)
        elif symbol not in self._listed[goal]:
            self._arrive(self._placeholder(symbol, goal, goal))

    def _explain(self, symbol: str, placement: Placement, *, has_steps: bool) -> None:
        goal, mapped = placement.shard, self._newest.shard_of(symbol)
        stale = [shard for shard, listed in self._listed.items() if symbol in listed]
        if placement.is_listed:
            stale.remove(goal)
        if placement.migration is not None:
            self.notes.append(
                f"{symbol} is on shard {goal}, closed, as it left shard "
                f"{placement.migration.move.source}; whatever was done in it after that is lost"
            )
        elif not placement.is_listed:
            self.notes.append(
                f"{symbol} is on shard {goal}, closed and empty: no history holds it, so all its "
                "orders and positions are lost. Add the instrument again, to set its terms"
            )
        elif goal != mapped and not self._newest.is_moving(symbol):
            self.notes.append(
                f"{symbol} is on shard {goal}, where that history ends; its move to shard "
                f"{mapped}, and whatever was done in it after that end, is lost"
            )
        elif stale or has_steps or self._newest.is_moving(symbol):
            self.notes.append(f"{symbol} is on shard {goal}, which has its newest listing")
        self.notes += (
            f"{symbol}: the older listing on shard {shard} was removed, with its copies of orders"
            for shard in stale
        )

    def _hand_over(self, symbol: str, shard: int, target: int) -> None:
        """Log a departure of a placeholder, which first replaces any listing."""
        self._arrive(self._placeholder(symbol, shard, shard))
        self._depart(symbol, shard, target)

    def _depart(self, symbol: str, shard: int, target: int) -> None:
        commands: list[Command] = []
        if self._listed[shard].pop(symbol) != MARKET_CLOSED:
            # Closing straight from an auction would uncross it.
            commands += (SetMarketState(symbol, to) for to in (MARKET_HALTED, MARKET_CLOSED))
        move = Move(self._next_version(), symbol, shard, target)
        self.entries[shard].append([*commands, self._adopt(move), ExportSymbol(move.number)])

    def _arrive(self, migration: Migration) -> None:
        """List a migration's symbol on its target, in place of any listing there."""
        move, chunks = migration
        if move.symbol in self._listed[move.target]:
            self._depart(move.symbol, move.target, move.target)
        entries = self.entries[move.target]
        entries.append([self._adopt(move)])
        entries += (
            [ImportChunk(move.number, n, len(chunks), each)] for n, each in enumerate(chunks)
        )
        self._listed[move.target][move.symbol] = MARKET_CLOSED

    def _placeholder(self, symbol: str, source: int, target: int) -> Migration:
        """Return the migration of an empty listing, packed by a venue that has nothing else."""
        move = Move(self._next_version(), symbol, source, target)
        last_order_id = max(summary.last_order_id for summary in self._summaries.values())
        own = SymbolMap(placed={symbol: source})
        scratch = Replay(source, empty_history())
        counters = Counters(Limits(max_text_length=MAX_TEXT_LENGTH), last_order_id, own, 0)
        scratch.venue.restore([encode([counters])])
        listing: list[Command] = [AddInstrument(symbol), SetMarketState(symbol, MARKET_CLOSED)]
        _execute(scratch, [*listing, self._adopt(move), ExportSymbol(move.number)])
        return Migration(move, scratch.migration_chunks())

    def _adopt(self, move: Move) -> AdoptMap:
        return AdoptMap(replace(self._map, version=self._next_version(), placed={}, move=move))

    def _next_version(self) -> int:
        """Return a new map version, after the one with which every repaired history goes on."""
        self._version = max(self._version, self._newest.version + 1) + 1
        return self._version


def _age_of(credit: Credit) -> tuple[int, int, bool]:
    """Return a key that sorts a limit after the older ones, and a split after its own limit."""
    return *credit.version, bool(credit.shares)


def _execute(replay: Replay, commands: Sequence[Command]) -> None:
    for command, result in zip(commands, replay.execute(commands), strict=True):
        # A shard that learns of an added one splits its limits afresh, which supersedes a share.
        is_share = isinstance(command, TakeShare | SplitCredit)
        if result.reason and not (is_share and result.reason == SUPERSEDED):
            raise _beyond_repair(f"{type(command).__name__} was rejected: {result.message}")


def _beyond_repair(cause: str) -> StorageError:
    return StorageError(
        f"the shards' histories cannot be made consistent: {cause}. Use another node of the shard, "
        "give the shard up with --lost-shard, or restore a backup"
    )
