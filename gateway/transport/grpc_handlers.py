"""Registers a service's methods on a gRPC server, each behind the authorizer.

A unary method takes the request and the `Call`. A streaming one also takes the gRPC context, and
writes its responses to that, as messages or as encoded bytes. Trade is given its requests as bytes.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from quorumex.gateway.auth.rpc_access import ACCESS, COMMANDS, TENANT_HEADER, Authorizer
from quorumex.gateway.call import Call
from quorumex.gateway.errors import CallError, Context, Outcome

Method = Callable[..., Awaitable[Any]]


def serve(
    server: grpc.aio.Server, authorizer: Authorizer, service: Any, methods: dict[str, Method]
) -> None:
    """Register those of `methods` that the service's descriptor names."""
    handlers = {
        method.name: _handler(authorizer, method, methods[method.name])
        for method in service.methods
        if method.name in methods
    }
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service.full_name, handlers)]
    )


def methods_of(*servicers: object) -> dict[str, Method]:
    """Return the servicers' RPC methods by name. One with no access rule is left out."""
    return {name: getattr(one, name) for one in servicers for name in ACCESS if hasattr(one, name)}


def _handler(authorizer: Authorizer, method: MethodDescriptor, run: Method) -> Any:
    codec = GetMessageClass(method.input_type).FromString, _serialize
    if not method.server_streaming:
        return grpc.unary_unary_rpc_method_handler(
            partial(_unary, authorizer, method.name, run), *codec
        )
    stream = partial(_stream, authorizer, method.name, run)
    if method.client_streaming:
        parse = None if method.name == "Trade" else codec[0]
        return grpc.stream_stream_rpc_method_handler(stream, parse, _serialize)
    return grpc.unary_stream_rpc_method_handler(stream, *codec)


async def _unary(
    authorizer: Authorizer, name: str, run: Method, request: Any, context: Context
) -> Any:
    call = None
    try:
        call = await _admit(authorizer, name, context)
        return await run(request, call)
    except CallError as error:
        if call is None and name in COMMANDS:
            error.outcome = Outcome.NOT_APPLIED
        await error.end(context)


async def _stream(
    authorizer: Authorizer, name: str, run: Method, request: Any, context: Context
) -> None:
    try:
        call = await _admit(authorizer, name, context)
        async with authorizer.streaming(call):
            await run(request, call, context)
    except CallError as error:
        await error.end(context)


async def _admit(authorizer: Authorizer, name: str, context: Context) -> Call:
    headers: dict[str, Any] = dict(context.invocation_metadata() or ())
    credentials = headers.get("authorization", ""), headers.get(TENANT_HEADER, "")
    return await authorizer.admit(name, *credentials, context.time_remaining)


def _serialize(message: Any) -> bytes:
    return message if isinstance(message, bytes) else bytes(message.SerializeToString())
