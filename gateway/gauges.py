"""Copies the gateway's state into its gauges, since a scraper's thread must not read that state."""

import asyncio
from typing import Final

from quorumex.gateway import metrics
from quorumex.gateway.services.order_streams import OrderStreams
from quorumex.gateway.shards.pool import ShardPool
from quorumex.marketdata.feed import Feed

_INTERVAL_S: Final = 0.5


async def sample_gauges(shards: ShardPool, feed: Feed, orders: OrderStreams | None) -> None:
    """Update the gauges twice a second, until cancelled."""
    while True:
        counts = feed.subscriber_counts | {"orders": len(orders.streams) if orders else 0}
        for name, count in counts.items():
            metrics.SUBSCRIBERS.labels(name).set(count)
        for shard in shards:
            metrics.HAS_LEADER.labels(shard.id).set(shard.leader is not None)
            metrics.PENDING.labels(shard.id).set(shard.pending_count)
            end = shard.next_event
            positions = feed.next_event(shard.id), orders.next_event(shard.id) if orders else 0
            for name, position in zip(("market_data", "orders"), positions, strict=True):
                metrics.CONSUMER_LAG.labels(shard.id, name).set(position and max(0, end - position))
        await asyncio.sleep(_INTERVAL_S)
