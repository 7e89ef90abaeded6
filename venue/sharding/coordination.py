"""Carries out internal commands: changes to the symbol map, migrations and pending syncs.

A move is begun and ended in the map. In between, the source packs the symbol and keeps the chunks,
and the target lists the symbol when the last chunk has come. Only a map without the move lets the
source drop the chunks. So the symbol is never on two shards, and never lost.
"""

from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from quorumex.venue.orders.validation import check_name, check_range
from quorumex.venue.risk import credit_shares, kill_switch
from quorumex.venue.schema import internal_commands
from quorumex.venue.schema.commands import MARKET_CLOSED, MAX_TEXT_LENGTH, Command, MultiLeg, encode
from quorumex.venue.schema.events import SymbolMoved
from quorumex.venue.schema.reject_reasons import (
    BAD_MOVE,
    BAD_SHARD,
    FORBIDDEN,
    SUPERSEDED,
    WRONG_SHARD,
    Rejection,
)
from quorumex.venue.schema.symbol_map import MAX_SHARDS, OWNER, Move, SymbolMap
from quorumex.venue.sharding import migration, migration_chunks
from quorumex.venue.state.shard_state import ShardState

_MAX_MAP_BYTES: Final = 512 << 10  # It is copied to each shard in one log entry.
_MAX_STAMP: Final = 1 << 63  # Counting on from here never passes what 64 bits can store.


def check_reaches_all(state: ShardState, map_version: int) -> None:
    """Reject a command meant for every shard if its sender's map is too old to reach them all."""
    if map_version < max(state.map.grown_in, state.departure):
        raise Rejection(WRONG_SHARD, "a shard has been added, or a symbol has moved")


def check_has_not_left(state: ShardState, command: Command, map_version: int) -> None:
    """Reject a command that was routed before its symbol left, even if the symbol has come back.

    Its sender's earlier commands may have been rejected meanwhile, and it must not overtake them.
    """
    if isinstance(command, internal_commands.InternalCommand):
        return
    parts: Sequence[object] = command.legs if isinstance(command, MultiLeg) else [command]
    for part in parts:
        symbol: str = getattr(part, "symbol", "")
        if map_version < state.departures.get(symbol, 0):
            raise Rejection(WRONG_SHARD, f"{symbol} has moved since the command was routed")


def run(state: ShardState, command: internal_commands.InternalCommand) -> None:
    """Carry out one internal command."""
    if isinstance(command, internal_commands.Forbidden):
        raise Rejection(FORBIDDEN, command.message)
    elif isinstance(command, internal_commands.CopyKillSwitch):
        _check_stamps(command.switch.stamp, command.switch.kill_stamp)
        kill_switch.copy_switch(state, command.switch)
    elif isinstance(command, internal_commands.SplitCredit):
        credit_shares.split(state, command.credit)
    elif isinstance(command, internal_commands.TakeShare):
        _check_stamps(command.credit.stamp, command.credit.round)
        credit_shares.take_share(state, command.credit, may_grow=command.may_grow)
    elif isinstance(command, internal_commands.EndSync):
        _settle(state, command)
    elif isinstance(command, internal_commands.AdoptMap):
        _check_stamps(command.map.version)
        check_range("shards", len(command.map.shards), 1, MAX_SHARDS)
        check_range("hashed_shards", command.map.hashed_shards, 1, len(command.map.shards))
        _adopt(state, command.map)
    elif isinstance(command, internal_commands.ExportSymbol):
        _depart(state, _current(state, command.move))
    elif isinstance(command, internal_commands.ImportChunk):
        _deliver(state, _current(state, command.move), command)
    elif state.shard == OWNER:
        _adopt(state, replace(_changed_map(state, command), version=state.map.version + 1))
    else:
        raise Rejection(BAD_SHARD, f"only shard {OWNER} changes the map")


def _check_stamps(*stamps: int) -> None:
    for stamp in stamps:
        check_range("a stamp or version", stamp, 0, _MAX_STAMP)


def _changed_map(state: ShardState, command: internal_commands.InternalCommand) -> SymbolMap:
    """Return the map as a command would change it, before its version is raised."""
    old, count = state.map, len(state.map.shards)
    if isinstance(command, internal_commands.CreateMap):
        if old.version or not 0 < len(command.shards) <= MAX_SHARDS:
            raise Rejection(SUPERSEDED, "the cluster has a map")
        # A shard that has been trading with no map is the home of all that it has listed.
        return SymbolMap(0, 1 if state.instruments else len(command.shards), command.shards)
    if isinstance(command, internal_commands.AddShard):
        if command.shard < count:
            raise Rejection(SUPERSEDED, f"shard {command.shard} has been added already")
        if not old.version:
            raise Rejection(BAD_SHARD, "the cluster has no map yet")
        if command.shard > count or count == MAX_SHARDS:
            raise Rejection(BAD_SHARD, f"the next shard is {count}, and the last {MAX_SHARDS - 1}")
        return replace(old, shards=[*old.shards, command.nodes], grown_in=old.version + 1)
    if isinstance(command, internal_commands.BeginMove):
        check_name("symbol", command.symbol, MAX_TEXT_LENGTH)
        source = old.shard_of(command.symbol)
        if not 0 <= command.target < count:
            raise Rejection(BAD_SHARD, f"there is no shard {command.target}")
        if old.move is not None or source == command.target:
            raise Rejection(SUPERSEDED, "a move is under way, or the symbol is there already")
        if command.symbol not in old.placed and len(encode(old)) > _MAX_MAP_BYTES:
            raise Rejection(BAD_MOVE, "too many symbols are away from their home shards")
        return replace(old, move=Move(old.version + 1, command.symbol, source, command.target))
    if isinstance(command, internal_commands.EndMove):
        move, placed = _current(state, command.move), dict(old.placed)
        if command.has_arrived:
            placed[move.symbol] = move.target
            if move.target == old.home_of(move.symbol):
                del placed[move.symbol]
        return replace(old, placed=placed, move=None)
    raise AssertionError("every internal command is handled")


def _adopt(state: ShardState, new: SymbolMap) -> None:
    """Replace this shard's map, if `new` is newer."""
    old = state.map
    if new.version <= old.version:
        return
    state.map = new
    if new.move != old.move:
        state.migration_chunks = []
    if len(new.shards) > len(old.shards):  # The new shard has heard of no account yet.
        for account in state.accounts():
            if account.switch_stamp:
                state.pending_switches[account] = None
            credit_shares.rebalance(state, account)
            credit_shares.give_default_if_over_share(state, account)


def _current(state: ShardState, number: int) -> Move:
    """Return the move that is under way, or reject the command if it names another."""
    move = state.map.move
    if move is None or move.number != number:
        raise Rejection(SUPERSEDED, "that move is not under way")
    return move


def _depart(state: ShardState, move: Move) -> None:
    """Pack the moving symbol, or refuse if it is not listed and closed.

    The first answer stands, so that no two gateways act on different ones.
    """
    if move.source != state.shard:
        raise Rejection(BAD_SHARD, f"{move.symbol} leaves from shard {move.source}")
    if state.departure != move.number:
        state.departure, instrument = move.number, state.instruments.get(move.symbol)
        if (
            instrument is not None
            and instrument.state == MARKET_CLOSED
            and not instrument.is_delisted
        ):
            state.migration_chunks = migration.pack(state, instrument, move)
            state.events.report(SymbolMoved(move.symbol, move.source, move.target))
    if not state.migration_chunks:
        raise Rejection(BAD_MOVE, f"{move.symbol} must be listed and closed")


def _deliver(state: ShardState, move: Move, delivery: internal_commands.ImportChunk) -> None:
    """Keep a chunk if it is the next one, and unpack the symbol after the last."""
    if not migration_chunks.has_valid_checksum(
        move, state.events.rules, delivery.index, delivery.count, delivery.piece
    ):
        raise Rejection(BAD_MOVE, f"that is not piece {delivery.index} of {move.symbol}")
    is_awaited = move.target == state.shard and move.symbol not in state.instruments
    if is_awaited and delivery.index == len(state.migration_chunks):
        state.migration_chunks.append(delivery.piece)
        if len(state.migration_chunks) == delivery.count:
            chunks, state.migration_chunks = state.migration_chunks, []
            state.events.report(SymbolMoved(move.symbol, move.source, move.target))
            migration.unpack(state, move, chunks)


def _settle(state: ShardState, command: internal_commands.EndSync) -> None:
    """End a pending sync, if every shard has what is still the newest switch or split."""
    switch, credit = command.switch, command.credit
    if command.shard_count < len(state.map.shards):
        raise Rejection(SUPERSEDED, "a shard has been added")
    if switch is not None:
        account = state.find_account(switch.tenant, switch.account)
        if account is not None and account.switch_stamp == switch.stamp:
            state.pending_switches.pop(account, None)
    if credit is not None:
        account = state.find_account(credit.tenant, credit.account)
        if account is not None and account.credit == credit:
            state.pending_credits.pop(account, None)
