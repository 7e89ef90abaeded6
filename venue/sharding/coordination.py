"""This shard's part in what spans shards: the symbol map, a symbol's move, and the duties.

A move is begun and ended in the map. In between, the source packs the symbol and keeps the parcel,
and the target lists the symbol when the last piece has come. Only a map without the move lets the
source drop the parcel. So the symbol is never on two shards, and never lost.
"""

from typing import Final

from msgspec.structs import replace

from quorumex.venue.orders import mass_cancel
from quorumex.venue.orders.validation import check_name, check_range
from quorumex.venue.risk import credit_shares
from quorumex.venue.schema import internal_commands
from quorumex.venue.schema.commands import MARKET_CLOSED, MAX_TEXT_LENGTH, encode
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
from quorumex.venue.state.shard_state import State

_MAX_MAP_BYTES: Final = 512 << 10  # It is copied to each shard in one log entry.
_MAX_STAMP: Final = 1 << 63  # Counting on from here never passes what 64 bits can store.


def check_reaches_all(state: State, map_version: int) -> None:
    """For a command that its sender gives to every shard that it knows of."""
    if map_version < max(state.map.grown_in, state.departure):
        raise Rejection(WRONG_SHARD, "a shard has been added, or a symbol has moved")


def run(state: State, errand: internal_commands.Errand) -> None:
    if isinstance(errand, internal_commands.Forbidden):
        raise Rejection(FORBIDDEN, errand.message)
    elif isinstance(errand, internal_commands.CopySwitch):
        _check_stamps(errand.switch.stamp, errand.switch.kill_stamp)
        mass_cancel.copy_switch(state, errand.switch)
    elif isinstance(errand, internal_commands.SplitCredit):
        credit_shares.split(state, errand.credit)
    elif isinstance(errand, internal_commands.TakeShare):
        _check_stamps(errand.credit.stamp, errand.credit.round)
        credit_shares.take_share(state, errand.credit, may_grow=errand.may_grow)
    elif isinstance(errand, internal_commands.Settle):
        _settle(state, errand)
    elif isinstance(errand, internal_commands.AdoptMap):
        _check_stamps(errand.map.version)
        check_range("shards", len(errand.map.shards), 1, MAX_SHARDS)
        check_range("hashed_shards", errand.map.hashed_shards, 1, len(errand.map.shards))
        _adopt(state, errand.map)
    elif isinstance(errand, internal_commands.Depart):
        _depart(state, _current(state, errand.move))
    elif isinstance(errand, internal_commands.Deliver):
        _deliver(state, _current(state, errand.move), errand)
    elif state.shard == OWNER:
        _adopt(state, replace(_changed_map(state, errand), version=state.map.version + 1))
    else:
        raise Rejection(BAD_SHARD, f"only shard {OWNER} changes the map")


def _check_stamps(*stamps: int) -> None:
    for stamp in stamps:
        check_range("a stamp or version", stamp, 0, _MAX_STAMP)


def _changed_map(state: State, errand: internal_commands.Errand) -> SymbolMap:
    old, count = state.map, len(state.map.shards)
    if isinstance(errand, internal_commands.FoundMap):
        if old.version or not 0 < len(errand.shards) <= MAX_SHARDS:
            raise Rejection(SUPERSEDED, "the cluster has a map")
        # A shard that has been trading with no map is the home of all that it has listed.
        return SymbolMap(0, 1 if state.instruments else len(errand.shards), errand.shards)
    if isinstance(errand, internal_commands.AddShard):
        if errand.shard < count:
            raise Rejection(SUPERSEDED, f"shard {errand.shard} has been added already")
        if not old.version:
            raise Rejection(BAD_SHARD, "the cluster has no map yet")
        if errand.shard > count or count == MAX_SHARDS:
            raise Rejection(BAD_SHARD, f"the next shard is {count}, and the last {MAX_SHARDS - 1}")
        return replace(old, shards=[*old.shards, errand.nodes], grown_in=old.version + 1)
    if isinstance(errand, internal_commands.BeginMove):
        check_name("symbol", errand.symbol, MAX_TEXT_LENGTH)
        source = old.shard_of(errand.symbol)
        if not 0 <= errand.target < count:
            raise Rejection(BAD_SHARD, f"there is no shard {errand.target}")
        if old.move is not None or source == errand.target:
            raise Rejection(SUPERSEDED, "a move is under way, or the symbol is there already")
        if errand.symbol not in old.placed and len(encode(old)) > _MAX_MAP_BYTES:
            raise Rejection(BAD_MOVE, "too many symbols are away from their home shards")
        return replace(old, move=Move(old.version + 1, errand.symbol, source, errand.target))
    if isinstance(errand, internal_commands.EndMove):
        move, placed = _current(state, errand.move), dict(old.placed)
        if errand.has_arrived:
            placed[move.symbol] = move.target
            if move.target == old.home_of(move.symbol):
                del placed[move.symbol]
        return replace(old, placed=placed, move=None)
    raise AssertionError("every errand is handled")


def _adopt(state: State, new: SymbolMap) -> None:
    old = state.map
    if new.version <= old.version:
        return
    state.map = new
    if new.move != old.move:
        state.parcel = []
    if len(new.shards) > len(old.shards):  # The new shard has heard of no account yet.
        for account in state.accounts():
            if account.switch_stamp:
                state.switch_duties[account] = None
            credit_shares.rebalance(state, account)


def _current(state: State, number: int) -> Move:
    move = state.map.move
    if move is None or move.number != number:
        raise Rejection(SUPERSEDED, "that move is not under way")
    return move


def _depart(state: State, move: Move) -> None:
    """The first answer stands, so that no two gateways act on different ones."""
    if move.source != state.shard:
        raise Rejection(BAD_SHARD, f"{move.symbol} leaves from shard {move.source}")
    if state.departure != move.number:
        state.departure, instrument = move.number, state.instruments.get(move.symbol)
        if instrument is not None and instrument.state == MARKET_CLOSED:
            state.parcel = migration.pack(state, instrument, move)
            state.reporter.report(SymbolMoved(move.symbol, move.source, move.target))
    if not state.parcel:
        raise Rejection(BAD_MOVE, f"{move.symbol} must be listed and closed")


def _deliver(state: State, move: Move, delivery: internal_commands.Deliver) -> None:
    if not migration_chunks.is_sealed(move, delivery.index, delivery.count, delivery.piece):
        raise Rejection(BAD_MOVE, f"that is not piece {delivery.index} of {move.symbol}")
    is_awaited = move.target == state.shard and move.symbol not in state.instruments
    if is_awaited and delivery.index == len(state.parcel):
        state.parcel.append(delivery.piece)
        if len(state.parcel) == delivery.count:
            pieces, state.parcel = state.parcel, []
            state.reporter.report(SymbolMoved(move.symbol, move.source, move.target))
            migration.unpack(state, move, pieces)


def _settle(state: State, errand: internal_commands.Settle) -> None:
    switch, credit = errand.switch, errand.credit
    if errand.shard_count < len(state.map.shards):
        raise Rejection(SUPERSEDED, "a shard has been added")
    if switch is not None:
        account = state.find_account(switch.tenant, switch.account)
        if account is not None and account.switch_stamp == switch.stamp:
            state.switch_duties.pop(account, None)
    if credit is not None:
        account = state.find_account(credit.tenant, credit.account)
        if account is not None and account.credit == credit:
            state.credit_duties.pop(account, None)
