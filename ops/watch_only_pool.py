"""Connections to the shards, for the processes that only read from them."""

import asyncio

from quorumex.gateway.shards.pool import ShardPool
from quorumex.gateway.shards.reconciler import Reconciler
from quorumex.ops.config.file import ConfigFile


def watch_only_pool(file: ConfigFile, tasks: asyncio.TaskGroup) -> ShardPool:
    """Return a pool that follows the symbol map, and so finds new shards, but changes nothing.

    The caller starts it and closes it.
    """
    shards = ShardPool(file.shards, tasks, carries_orders=False)
    Reconciler(shards, read_only=True)  # It attaches itself to the pool.
    return shards
