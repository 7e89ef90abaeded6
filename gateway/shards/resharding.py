"""Adding a shard and moving a symbol, at an operator's request. Both are idempotent."""

import asyncio
from collections.abc import Iterable
from contextlib import closing
from typing import Final

import grpc

from quorumex.cluster.settings import MAX_NODE_ID, Address
from quorumex.gateway.codec.to_venue import clip
from quorumex.gateway.errors import CallError
from quorumex.gateway.shards.batcher import Batcher, OnBehalfOf
from quorumex.gateway.shards.client import Shard
from quorumex.gateway.shards.pool import RETRY_S, ShardPool
from quorumex.gateway.shards.reconciler import Reconciler
from quorumex.v1.admin_pb2 import AddShardRequest, MoveSymbolRequest
from quorumex.venue.schema import internal_commands, reads
from quorumex.venue.schema.caps import command_setting
from quorumex.venue.schema.commands import MARKET_CLOSED
from quorumex.venue.schema.symbol_map import MAX_SHARDS, OWNER, Nodes

_MAX_NODES: Final = 16
_LISTING_TIMEOUT_S: Final = 0.5


def check_ids_are_free(shards: ShardPool, for_shard: int, nodes: Iterable[int]) -> None:
    """Raise if any of these node ids belongs to a shard other than `for_shard`."""
    for shard in shards:
        if shard.id != for_shard and (taken := shard.settings.addresses.keys() & nodes):
            raise CallError.invalid(f"node {min(taken)} belongs to shard {shard.id}")


async def add_shard(shards: ShardPool, request: AddShardRequest, deadline: float) -> None:
    """Give a new, running shard the cluster's caps, and then add it to the symbol map."""
    await shards.read_newest_map(deadline)
    number, nodes = request.shard, _checked_nodes(request)
    if number < len(shards):
        known = dict(shards.map.shards[number]).keys() | shards[number].settings.addresses.keys()
        if known.isdisjoint(request.nodes):
            raise CallError.invalid(f"there is a shard {number} already, with other nodes")
        return
    if number != len(shards) or number >= MAX_SHARDS:
        raise CallError.invalid(f"the next shard is {len(shards)}, and the last {MAX_SHARDS - 1}")
    check_ids_are_free(shards, number, request.nodes)

    # It must answer before it is in the map, since no shard can be taken out again.
    caps, _ = await shards[OWNER].read(reads.GetLimits(), reads.LimitsView, deadline)
    with closing(Shard(shards.settings_for(number, nodes))) as shard:
        batcher = Batcher(shard, shards.scheduler)
        sending = asyncio.create_task(batcher.run())
        try:
            await batcher.execute(
                [command_setting(caps.limits, caps.quotas)], OnBehalfOf(), deadline
            )
            await batcher.close_session()
        except CallError as error:
            raise CallError.gave_up(str(error)) from None
        finally:
            sending.cancel()
    await shards.execute(OWNER, [internal_commands.AddShard(number, nodes)], deadline)
    await shards.read_newest_map(deadline)


async def move_symbol(
    shards: ShardPool, reconciler: Reconciler, request: MoveSymbolRequest, deadline: float
) -> None:
    """Begin moving a closed symbol once no other move is under way, and wait until it arrives."""
    symbol, loop = clip(request.symbol), asyncio.get_running_loop()
    await shards.read_newest_map(deadline)
    target = shards[request.to_shard].id
    while True:
        if (move := shards.map.move) is None:
            question = reads.GetBook(symbol, 0)
            book, cursor = await shards.read_symbol(symbol, question, reads.BookView, deadline)
            if cursor.shard == target:
                return
            if book.state != MARKET_CLOSED:
                message = f"{symbol} must be closed before it can move"
                raise CallError(grpc.StatusCode.FAILED_PRECONDITION, "NOT_CLOSED", message)
            await _check_not_listed_twice(shards, symbol, (target, cursor.shard), deadline)
            await shards.execute(OWNER, [internal_commands.BeginMove(symbol, target)], deadline)
            await shards.read_newest_map(deadline)
            reconciler.wake()
        elif loop.time() + 2 * RETRY_S >= deadline:
            down = [shard.explain_no_leader() for shard in shards if shard.leader is None]
            cause = f"{move.symbol} is still on its way to shard {move.target}, and will get there"
            raise CallError.unavailable("MOVING", ": ".join([cause, *down[:1]]))
        else:
            await asyncio.sleep(RETRY_S)


async def _check_not_listed_twice(
    shards: ShardPool, symbol: str, pair: tuple[int, int], deadline: float
) -> None:
    """Raise if both shards list the symbol, since a move would drop the orders of one.

    A shard that is down is not waited for: a move that has begun is called off for the same cause.
    """
    version = shards.map.version
    if shards[pair[0]].leader is None:
        return
    soon = min(deadline, asyncio.get_running_loop().time() + _LISTING_TIMEOUT_S)
    for shard in pair:
        try:
            view, _ = await shards[shard].read(reads.ListInstruments(), reads.Instruments, soon)
        except CallError:
            return
        if all(terms.symbol != symbol for terms, _ in view.instruments):
            return
    await shards.read_newest_map(deadline)
    if shards.map.version == version:  # Otherwise it may have moved between the two reads.
        message = (
            f"{symbol} is listed on shards {min(pair)} and {max(pair)}, so it cannot move. "
            "`quorumex backup` and `restore` make a cluster without the older listing"
        )
        raise CallError(grpc.StatusCode.FAILED_PRECONDITION, "LISTED_TWICE", message)


def _checked_nodes(request: AddShardRequest) -> Nodes:
    if not 0 < len(request.nodes) <= _MAX_NODES:
        raise CallError.invalid(f"give from 1 to {_MAX_NODES} nodes")
    if not all(0 < node <= MAX_NODE_ID for node in request.nodes):
        raise CallError.invalid(f"a node's id is from 1 to {MAX_NODE_ID}")
    try:
        return sorted((node, str(Address.parse(at[:1000]))) for node, at in request.nodes.items())
    except ValueError as error:
        raise CallError.invalid(str(error)) from None
