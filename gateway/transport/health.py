"""The standard gRPC health service. It alone needs no token, so that probes can use it."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, Final

import grpc
from grpc_health.v1 import health, health_pb2

from quorumex.gateway.settings import ALL_SHARDS
from quorumex.gateway.shards.pool import ShardPool

_POLL_S: Final = 0.02
_POLL_WHILE_UP_S: Final = 0.25
_UNHEALTHY_AFTER_S: Final = 1.0  # Longer than a failover, which clients need not hear of.

_log = logging.getLogger(__name__)


class HealthService(health.aio.HealthServicer):
    """The health service, with `Check` only."""

    async def Watch(self, request: object, context: Any) -> None:
        """Refuse the call, which would let anybody hold streams open without a token."""
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "use Check")


async def track_health(
    shards: ShardPool, checks: HealthService, names: list[str], on_change: Callable[[bool], None]
) -> None:
    """Keep the health checks up to date, and log changes of leader, until cancelled.

    The services are healthy while any shard is, since another gateway could do no better.
    `on_change` is told whether they are.
    """
    loop, states = asyncio.get_running_loop(), health_pb2.HealthCheckResponse
    leaders: dict[int, int | None] = {}
    ready_at: dict[int, float] = {}
    reported = None
    while True:
        for shard in shards:
            if shard.is_ready:
                ready_at[shard.id] = loop.time()
                if leaders.get(shard.id) != shard.leader:
                    leaders[shard.id] = shard.leader
                    _log.info("node %s leads shard %d", shard.leader, shard.id)
            elif loop.time() > ready_at.setdefault(shard.id, loop.time()) + _UNHEALTHY_AFTER_S:
                if leaders.get(shard.id, 0) is not None:
                    _log.warning("%s", shard.explain_no_leader())
                leaders[shard.id] = None
        up = [leaders.get(shard.id) is not None for shard in shards]
        if (any(up), all(up)) != reported:
            reported = any(up), all(up)
            on_change(any(up))
            for name in ("", *names, ALL_SHARDS):
                is_serving = all(up) if name == ALL_SHARDS else any(up)
                await checks.set(name, states.SERVING if is_serving else states.NOT_SERVING)
        await asyncio.sleep(_POLL_WHILE_UP_S if all(up) else _POLL_S)
