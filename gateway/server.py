"""The gateway process: the two services, with standard gRPC health and reflection."""

import asyncio
import logging
from contextlib import closing, suppress

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from quorumex.cluster.net.server import check_free
from quorumex.cluster.net.shard_client import ShardClient
from quorumex.cluster.settings import Address, ShardSettings
from quorumex.gateway.admin import AdminService
from quorumex.gateway.exchange import ExchangeService
from quorumex.gateway.settings import GatewaySettings
from quorumex.gateway.shard import Shard
from quorumex.gateway.unary import UnaryCommands
from quorumex.v1 import admin_pb2_grpc, exchange_pb2_grpc

MAX_MESSAGE_BYTES = 4 << 20
_MAX_CALLS = 20_000
_STOP_GRACE_S = 0.5
_UNHEALTHY_AFTER_S = 1.0  # Longer than a failover, which clients need not hear of.
_SERVICES = ("quorumex.v1.ExchangeService", "quorumex.v1.AdminService")
_OPTIONS = (
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_ping_strikes", 0),
)

_log = logging.getLogger(__name__)


async def run_gateway(
    settings: GatewaySettings, shard_settings: ShardSettings, stop: asyncio.Event
) -> None:
    address = Address.parse(settings.listen)
    check_free(address)  # gRPC would not say why it cannot listen.
    server = grpc.aio.server(options=_OPTIONS, maximum_concurrent_rpcs=_MAX_CALLS)
    server.add_insecure_port(str(address))

    # Event readers get connections of their own, so that orders never queue behind their answers.
    with (
        closing(Shard(shard_settings, settings)) as shard,
        closing(ShardClient(shard_settings)) as bulk,
    ):
        unary, checks = UnaryCommands(shard), health.aio.HealthServicer()
        exchange_pb2_grpc.add_ExchangeServiceServicer_to_server(
            ExchangeService(shard, unary), server
        )
        admin_pb2_grpc.add_AdminServiceServicer_to_server(AdminService(shard, bulk, unary), server)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        names = (*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, server)

        await _set_health(checks, serving=False)
        await server.start()
        _log.info("listening on %s", address)
        async with asyncio.TaskGroup() as group:  # If one of these fails, so does the process.
            tasks = group.create_task(unary.run()), group.create_task(_track_leader(shard, checks))
            await stop.wait()
            await checks.enter_graceful_shutdown()
            await server.stop(_STOP_GRACE_S)
            for task in tasks:
                task.cancel()
        await unary.close_session()


async def _track_leader(shard: Shard, checks: health.aio.HealthServicer) -> None:
    leader = None
    while True:
        await shard.until(lambda: shard.leader != leader)  # noqa: B023
        with suppress(TimeoutError):
            async with asyncio.timeout(_UNHEALTHY_AFTER_S):
                await shard.until(lambda: shard.leader is not None)
        leader = shard.leader
        if leader is None:
            _log.warning("%s", shard.explain_no_leader())
        else:
            _log.info("node %d leads shard %d", leader, shard.id)
        await _set_health(checks, serving=leader is not None)


async def _set_health(checks: health.aio.HealthServicer, *, serving: bool) -> None:
    states = health_pb2.HealthCheckResponse
    for service in ("", *_SERVICES):
        await checks.set(service, states.SERVING if serving else states.NOT_SERVING)
