"""Chooses symbols for a drill's clients that are on the shard under test."""

from itertools import chain
from typing import Final

from quorumex.chaos.load.workload import SYMBOLS
from quorumex.client.gateways import Gateways
from quorumex.client.jobs import shard_of
from quorumex.ops.admin.shards import move
from quorumex.v1.commands_pb2 import AddInstrumentRequest, SetMarketStateRequest
from quorumex.v1.types_pb2 import MARKET_STATE_CLOSED

_MAX_SUFFIX: Final = 10_000


def symbols_on(gateways: Gateways, shard: int) -> list[str]:
    """Return the workload's symbols, each with the first suffix that puts it on `shard`."""
    known, found = gateways.symbol_map(), []
    for stem in SYMBOLS:
        names = chain([stem], (f"{stem}{number}" for number in range(1, _MAX_SUFFIX)))
        there = next((name for name in names if shard_of(known, name) == shard), None)
        found.append(there or _list_and_move(gateways, f"{stem}-{shard}", shard))
    return found


def _list_and_move(gateways: Gateways, symbol: str, shard: int) -> str:
    """List a symbol and move it to `shard`. No name hashes to a shard that was added later."""
    listing = AddInstrumentRequest(symbol=symbol, tick="1")
    closing = SetMarketStateRequest(symbol=symbol, state=MARKET_STATE_CLOSED)
    gateways.call(lambda to, left_s: to.admin.AddInstrument(listing, timeout=left_s))
    gateways.call(lambda to, left_s: to.admin.SetMarketState(closing, timeout=left_s))
    move(gateways, symbol, shard)
    return symbol
