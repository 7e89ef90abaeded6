"""Registers a service's methods on a gRPC server, each behind the authorizer.

A unary method takes the request and the `Call`. A streaming one also takes the gRPC context, and
writes its responses to that, as messages or as encoded bytes. Trade is given its requests as bytes.

gRPC reads and parses a unary method's request before it calls the handler. So every method is
registered as taking a stream of bytes, which is the same on the wire, and the token comes first.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, Final

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from quorumex.gateway.auth.rpc_access import ACCESS, COMMANDS, TENANT_HEADER, Authorizer
from quorumex.gateway.call import Call
from quorumex.gateway.codec import large_requests
from quorumex.gateway.errors import CallError, Context, Outcome
from quorumex.gateway.meter import Meter
from quorumex.gateway.transport.request_intake import RequestIntake

_WRITES_PER_REQUEST: Final = 10  # What a request for reflection costs.
# gRPC hands over new calls in order, so the work of a burst of streams must wait until all are in.
_WRITES_PER_OPENING: Final = 16

Method = Callable[..., Awaitable[Any]]


def methods_of(*servicers: object) -> dict[str, Method]:
    """Return the servicers' RPC methods by name. One with no access rule is left out."""
    return {name: getattr(one, name) for one in servicers for name in ACCESS if hasattr(one, name)}


class _Requests(AsyncIterator[bytes]):
    """A call's messages.

    gRPC's own iterator holds the last one after the call has ended, until the collector runs.
    """

    def __init__(self, context: Context) -> None:
        self._context = context

    async def __anext__(self) -> bytes:
        if isinstance(data := await self._context.read(), bytes):
            return data
        raise StopAsyncIteration


class GrpcHandlers:
    """Admits each call, decodes its requests, runs its method, and reports any error."""

    def __init__(self, authorizer: Authorizer, meter: Meter) -> None:
        self._authorizer = authorizer
        self._meter = meter
        self._intake = RequestIntake()

    def serve(self, server: grpc.aio.Server, service: Any, methods: dict[str, Method]) -> None:
        """Register those of `methods` that the service's descriptor names."""
        handlers = {
            method.name: self._handler(method, methods[method.name])
            for method in service.methods
            if method.name in methods
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )

    def _handler(self, method: MethodDescriptor, run: Method) -> Any:
        kind = GetMessageClass(method.input_type)
        if method.server_streaming:
            stream = partial(self._stream, method, kind, run)
            return grpc.stream_stream_rpc_method_handler(stream, None, _serialize)
        unary = partial(self._unary, method.name, kind, run)
        return grpc.stream_unary_rpc_method_handler(unary, None, _serialize)

    async def _unary(
        self, name: str, kind: type[Message], run: Method, _: object, context: Context
    ) -> Any:
        request = None
        try:
            call = await self._admit(name, context)
            request = await self._only_request(kind, call, context)
            return await self._authorizer.run_unary(name, call, run(request, call))
        except CallError as error:
            if request is None and name in COMMANDS:
                error.outcome = Outcome.NOT_APPLIED
            del request  # gRPC keeps this frame, in a cycle.
            await error.end(context)

    async def _stream(
        self,
        method: MethodDescriptor,
        kind: type[Message],
        run: Method,
        _: object,
        context: Context,
    ) -> None:
        requests = _Requests(context)
        try:
            call = await self._admit(method.name, context)
            async with self._authorizer.streaming(call):
                if method.name == "Trade":
                    await run(requests, call, context)
                elif method.client_streaming:
                    await run(self._each_request(kind, call, requests), call, context)
                else:
                    await self._meter.pace(call.principal, _WRITES_PER_OPENING)
                    await run(await self._only_request(kind, call, context), call, context)
        except CallError as error:
            await error.end(context)

    async def _admit(self, name: str, context: Context) -> Call:
        headers: dict[str, Any] = dict(context.invocation_metadata() or ())
        credentials = headers.get("authorization", ""), headers.get(TENANT_HEADER, "")
        return await self._authorizer.admit(name, *credentials, context.time_remaining)

    async def _only_request(self, kind: type[Message], call: Call, context: Context) -> Message:
        data = await self._intake.read(context, call)
        self._authorizer.confirm(call)
        return await self._decode(kind, call, data)

    async def _each_request(
        self, kind: type[Message], call: Call, requests: AsyncIterator[bytes]
    ) -> AsyncIterator[Message]:
        async for data in requests:
            yield await self._decode(kind, call, data)
            await self._meter.pace(call.principal, _WRITES_PER_REQUEST)

    async def _decode(self, kind: type[Message], call: Call, data: bytes) -> Message:
        try:
            if len(data) <= large_requests.SMALL_BYTES:
                return kind.FromString(data)
            self._meter.hold_request(call.principal, len(data))
            request = await self._meter.run(call.principal, large_requests.parse(kind, data))
        except DecodeError:
            raise CallError.invalid(f"the message is not a {kind.DESCRIPTOR.name}") from None
        self._meter.charge_request(call.principal, len(data))
        return request


def _serialize(message: Any) -> bytes:
    return message if isinstance(message, bytes) else bytes(message.SerializeToString())
