"""This shard's part in what spans shards: the symbol map, a symbol's move, and the duties.

A move is begun and ended in the map. In between, the source packs the symbol and keeps the parcel,
and the target lists the symbol when the last piece has come. Only a map without the move lets the
source drop the parcel. So the symbol is never on two shards, and never lost.
"""

from msgspec.structs import replace

from quorumex.venue import accounts, errands, parcel, shares
from quorumex.venue.commands import MARKET_CLOSED
from quorumex.venue.events import SymbolMoved
from quorumex.venue.rejection import (
    BAD_MOVE,
    BAD_SHARD,
    FORBIDDEN,
    SUPERSEDED,
    WRONG_SHARD,
    Rejection,
)
from quorumex.venue.state import State
from quorumex.venue.symbol_map import MAX_SHARDS, OWNER, Move, SymbolMap


def check_reaches_all(state: State, map_version: int) -> None:
    """For a command that its sender gives to every shard that it knows of."""
    if map_version < max(state.map.grown_in, state.departure):
        raise Rejection(WRONG_SHARD, "a shard has been added, or a symbol has moved")


def run(state: State, errand: errands.Errand) -> None:
    if isinstance(errand, errands.Forbidden):
        raise Rejection(FORBIDDEN, errand.message)
    elif isinstance(errand, errands.CopySwitch):
        accounts.copy_switch(state, errand.switch)
    elif isinstance(errand, errands.SplitCredit):
        shares.split(state, errand.credit)
    elif isinstance(errand, errands.TakeShare):
        shares.take_share(state, errand.credit, may_grow=errand.may_grow)
    elif isinstance(errand, errands.Settle):
        _settle(state, errand)
    elif isinstance(errand, errands.AdoptMap):
        _adopt(state, errand.map)
    elif isinstance(errand, errands.Depart):
        _depart(state, _current(state, errand.move))
    elif isinstance(errand, errands.Deliver):
        _deliver(state, _current(state, errand.move), errand)
    elif state.shard == OWNER:
        _adopt(state, replace(_changed_map(state, errand), version=state.map.version + 1))
    else:
        raise Rejection(BAD_SHARD, f"only shard {OWNER} changes the map")


def _changed_map(state: State, errand: errands.Errand) -> SymbolMap:
    old, count = state.map, len(state.map.shards)
    if isinstance(errand, errands.FoundMap):
        if old.version or not 0 < len(errand.shards) <= MAX_SHARDS:
            raise Rejection(SUPERSEDED, "the cluster has a map")
        # A shard that has been trading with no map is the home of all that it has listed.
        return SymbolMap(0, 1 if state.instruments else len(errand.shards), errand.shards)
    if isinstance(errand, errands.AddShard):
        if errand.shard < count:
            raise Rejection(SUPERSEDED, f"shard {errand.shard} has been added already")
        if errand.shard > count or count == MAX_SHARDS:
            raise Rejection(BAD_SHARD, f"the next shard is {count}, and the last {MAX_SHARDS - 1}")
        return replace(old, shards=[*old.shards, errand.nodes], grown_in=old.version + 1)
    if isinstance(errand, errands.BeginMove):
        source = old.shard_of(errand.symbol)
        if not 0 <= errand.target < count:
            raise Rejection(BAD_SHARD, f"there is no shard {errand.target}")
        if old.move is not None or source == errand.target:
            raise Rejection(SUPERSEDED, "a move is under way, or the symbol is there already")
        return replace(old, move=Move(old.version + 1, errand.symbol, source, errand.target))
    if isinstance(errand, errands.EndMove):
        move, placed = _current(state, errand.move), dict(old.placed)
        if errand.has_arrived:
            placed[move.symbol] = move.target
            if move.target == old.home_of(move.symbol):
                del placed[move.symbol]
        return replace(old, placed=placed, move=None)
    raise AssertionError("every errand is handled")


def _adopt(state: State, new: SymbolMap) -> None:
    old = state.map
    if new.version <= old.version or new.hashed_shards < 1:
        return
    state.map = new
    if new.move != old.move:
        state.parcel = []
    if len(new.shards) > len(old.shards):  # The new shard has heard of no account yet.
        for account in state.accounts():
            if account.switch_stamp:
                state.switch_duties[account] = None
            shares.rebalance(state, account)


def _current(state: State, number: int) -> Move:
    move = state.map.move
    if move is None or move.number != number:
        raise Rejection(SUPERSEDED, "that move is not under way")
    return move


def _depart(state: State, move: Move) -> None:
    """The first answer stands, so that no two gateways act on different ones."""
    if state.departure != move.number and move.source == state.shard:
        state.departure, instrument = move.number, state.instruments.get(move.symbol)
        if instrument is not None and instrument.state == MARKET_CLOSED:
            state.parcel = parcel.pack(state, instrument, move.number)
            state.reporter.report(SymbolMoved(move.symbol, move.source, move.target))
    if not state.parcel:
        raise Rejection(BAD_MOVE, f"{move.symbol} must be listed and closed")


def _deliver(state: State, move: Move, delivery: errands.Deliver) -> None:
    is_awaited = move.target == state.shard and move.symbol not in state.instruments
    if is_awaited and delivery.index == len(state.parcel):
        state.parcel.append(delivery.piece)
        if len(state.parcel) == delivery.count:
            pieces, state.parcel = state.parcel, []
            state.reporter.report(SymbolMoved(move.symbol, move.source, move.target))
            parcel.unpack(state, move.symbol, pieces)


def _settle(state: State, errand: errands.Settle) -> None:
    switch, credit = errand.switch, errand.credit
    if errand.shard_count < len(state.map.shards):
        raise Rejection(SUPERSEDED, "a shard has been added")
    if switch is not None:
        account = state.kept_account(switch.tenant, switch.account)
        if account.switch_stamp == switch.stamp:
            state.switch_duties.pop(account, None)
    if credit is not None:
        account = state.kept_account(credit.tenant, credit.account)
        if account.credit == credit:
            state.credit_duties.pop(account, None)
