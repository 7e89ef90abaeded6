"""The gateway process: its services on gRPC and the web port, from start to graceful end."""

import asyncio
import gc
import logging
import resource
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, Final

import grpc
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection, reflection_pb2

from quorumex.cluster.net.auth import LinkAuth
from quorumex.cluster.net.server import check_free
from quorumex.cluster.settings import Address, ShardSettings
from quorumex.cluster.telemetry.probes import Probes
from quorumex.gateway import metrics
from quorumex.gateway.auth.rpc_access import Authorizer
from quorumex.gateway.auth.tokens import TokenVerifier
from quorumex.gateway.call import Call
from quorumex.gateway.errors import Context
from quorumex.gateway.gauges import sample_gauges
from quorumex.gateway.meter import Meter
from quorumex.gateway.services import unary_commands
from quorumex.gateway.services.admin import AdminService
from quorumex.gateway.services.exchange import ExchangeService
from quorumex.gateway.services.ledger import LedgerService
from quorumex.gateway.services.market_data import MarketDataService
from quorumex.gateway.services.order_streams import OrderStreams
from quorumex.gateway.services.public_reads import PublicReads
from quorumex.gateway.settings import MAX_IDLE_S, MAX_MESSAGE_BYTES, GatewaySettings
from quorumex.gateway.shards.outage_watch import OutageWatch
from quorumex.gateway.shards.pool import ShardPool
from quorumex.gateway.shards.reconciler import Reconciler
from quorumex.gateway.transport import grpc_handlers
from quorumex.gateway.transport.health import HealthService, track_health
from quorumex.gateway.transport.tls import Tls
from quorumex.posttrade.settings import PostTrade
from quorumex.v1 import market_data_pb2, posttrade_pb2

_CALLS_PER_CONNECTION: Final = 4
_MIN_CALLS: Final = 20_000
_MAX_METADATA_BYTES: Final = 16 << 10
_SERVICES: Final = (
    *unary_commands.SERVICES,
    market_data_pb2.DESCRIPTOR.services_by_name["MarketDataService"],
    posttrade_pb2.DESCRIPTOR.services_by_name["LedgerService"],
    reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"],
)
_OPTIONS: Final = (
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # With a lower soft limit, gRPC would refuse an oversized token at random, before we can.
    ("grpc.max_metadata_size", _MAX_METADATA_BYTES),
    ("grpc.absolute_max_metadata_size", _MAX_METADATA_BYTES),
    # What a caller may send before it is read. Left to itself, gRPC would take 4 MiB on each call.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 256 << 10),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.server_handshake_timeout_ms", 5000),
    ("grpc.max_connection_idle_ms", MAX_IDLE_S * 1000),
    # Beyond these, gRPC cancels calls that the loop has yet to pick up, as when all reconnect.
    ("grpc.server.max_pending_requests", _MIN_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", _MIN_CALLS),
)

_log = logging.getLogger(__name__)


async def run_gateway(
    settings: GatewaySettings,
    configured: Sequence[ShardSettings],
    posttrade: PostTrade,
    stop: asyncio.Event,
    probes: Probes,
    *,
    feed_only: bool = False,
) -> None:
    """Serve until `stop` is set, and then drain. With `feed_only`, serve only public data."""
    # With thousands of streams a full collection takes longer than a frame of the feed.
    gc.set_threshold(20_000, 10, 100)
    sys.setswitchinterval(0.0005)  # So that no order waits long for a thread that reads the ledger.
    security = configured[0].security
    LinkAuth(security)  # Say what is missing before anything starts.
    verifier = TokenVerifier(settings, Path(security.keys_dir))
    authorizer, tls = (
        Authorizer(settings, verifier),
        Tls(settings, security) if security.tls else None,
    )
    server = _listen(settings, tls)

    async with asyncio.TaskGroup() as tasks:  # If one of these fails, so does the process.
        shards = ShardPool(configured, tasks)
        reconciler = Reconciler(shards, read_only=feed_only)
        outages, meter = OutageWatch(shards), Meter(scheduler=shards.scheduler)
        market, orders, trading = MarketDataService(shards, outages, meter), None, None
        methods = grpc_handlers.methods_of(market, PublicReads(shards, meter), _Reflection())
        if not feed_only:
            orders = OrderStreams(shards, outages, meter)
            trading = ExchangeService(shards, authorizer.rate_limiter, meter, orders)
            methods |= grpc_handlers.methods_of(
                trading,
                AdminService(settings, shards, reconciler, meter),
                LedgerService(shards, posttrade, meter),
            )
            methods |= unary_commands.UnaryCommands(
                shards, reconciler, authorizer.rate_limiter
            ).methods()
        handlers = grpc_handlers.GrpcHandlers(authorizer, meter)
        for service in _SERVICES:
            handlers.serve(server, service, methods)
        checks = HealthService(server)

        shards.start()
        shards.spawn(verifier.run())
        shards.spawn(authorizer.run())
        web = None
        if settings.web_listen:
            from quorumex.gateway.transport.web_server import WebServer  # It is slow to import.

            web = WebServer(settings, authorizer, meter)
            web.add_unary_calls(_SERVICES, methods)
            web.add_market_data(market)
            if orders is not None and trading is not None:
                web.add_order_streams(orders)
                web.add_trade_stream(trading)
            await web.start(tls.context if tls else None)
        await server.start()

        def set_readiness(is_up: bool) -> None:
            cause = "" if is_up else "it is in touch with no shard's leader"
            probes.check_ready = lambda: "it is draining" if stop.is_set() else cause

        names = [service.full_name for service in _SERVICES]
        shards.spawn(track_health(shards, checks, names, set_readiness))
        shards.spawn(sample_gauges(shards, market.feed, orders))
        probes.collectors.append(metrics.REGISTRY)
        _log.info(
            "listening on %s", ", ".join(filter(None, (settings.listen, settings.web_listen)))
        )

        await stop.wait()
        checks.drain()
        authorizer.drain()
        await asyncio.gather(server.stop(settings.drain_ms / 1000), *([web.stop()] if web else ()))
        await shards.close()


class _Reflection:
    """gRPC server reflection, adapted so that it needs a token like any other stream."""

    def __init__(self) -> None:
        names = [*(service.full_name for service in _SERVICES), health.SERVICE_NAME]
        self._servicer: Any = reflection.aio.ReflectionServicer(names)

    async def ServerReflectionInfo(
        self, requests: AsyncIterator[Any], call: Call, context: Context
    ) -> None:
        async for response in self._servicer.ServerReflectionInfo(requests, context):
            await context.write(response)


def _listen(settings: GatewaySettings, tls: Tls | None) -> grpc.aio.Server:
    """Return a gRPC server that is bound but not started, and raise the limit on open files."""
    for address in filter(None, (settings.listen, settings.web_listen)):
        check_free(Address.parse(address))  # gRPC would not say why it cannot listen.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    server = grpc.aio.server(
        options=(*_OPTIONS, ("grpc.max_allowed_incoming_connections", settings.max_connections)),
        maximum_concurrent_rpcs=max(_MIN_CALLS, _CALLS_PER_CONNECTION * settings.max_connections),
    )
    if tls is None:
        server.add_insecure_port(str(Address.parse(settings.listen)))
    else:
        server.add_secure_port(str(Address.parse(settings.listen)), tls.credentials)
    return server
