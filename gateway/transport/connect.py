"""Serves each unary RPC as an HTTP POST, by the unary rules of the Connect protocol.

docs/web.md describes the routes, and https://connectrpc.com/docs/protocol the protocol.
"""

import asyncio
import base64
import re
from collections.abc import Iterable
from functools import partial
from typing import Any, Final

import grpc
import msgspec
from aiohttp import web
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from quorumex.gateway.auth.rpc_access import COMMANDS, TENANT_HEADER
from quorumex.gateway.call import Call
from quorumex.gateway.codec import large_requests
from quorumex.gateway.errors import CallError, Outcome
from quorumex.gateway.meter import Meter
from quorumex.gateway.scheduler import Steps, finish
from quorumex.gateway.settings import MAX_MESSAGE_BYTES
from quorumex.gateway.transport import http_body, proto_json
from quorumex.gateway.transport.grpc_handlers import Method
from quorumex.gateway.transport.web_guard import WebGuard

PATHS: Final = r"/quorumex.v1.{procedure:.*}"

_JSON: Final = "application/json"
_PROTO: Final = "application/proto"
_JSON_GROWTH: Final = 2  # What JSON adds to the size of protobuf, roughly.
_TIMEOUT_MS: Final = re.compile(r"(?!0+$)[0-9]{1,10}")
_HTTP_STATUSES: Final = {
    grpc.StatusCode.INVALID_ARGUMENT: 400,
    grpc.StatusCode.FAILED_PRECONDITION: 400,
    grpc.StatusCode.OUT_OF_RANGE: 400,
    grpc.StatusCode.UNAUTHENTICATED: 401,
    grpc.StatusCode.PERMISSION_DENIED: 403,
    grpc.StatusCode.NOT_FOUND: 404,
    grpc.StatusCode.ALREADY_EXISTS: 409,
    grpc.StatusCode.ABORTED: 409,
    grpc.StatusCode.RESOURCE_EXHAUSTED: 429,
    grpc.StatusCode.UNIMPLEMENTED: 501,
    grpc.StatusCode.UNAVAILABLE: 503,
    grpc.StatusCode.DEADLINE_EXCEEDED: 504,
}
_HEADERS_BY_STATUS: Final = {
    401: {"WWW-Authenticate": "Bearer"},
    405: {"Allow": "POST, OPTIONS"},
    415: {"Accept-Post": f"{_JSON}, {_PROTO}"},
    501: {"Accept-Encoding": "gzip"},
}
_PREFLIGHT_HEADERS: Final = {
    "Access-Control-Allow-Methods": "POST",
    "Access-Control-Allow-Headers": (
        "Authorization, Content-Type, Content-Encoding, Connect-Protocol-Version, "
        f"Connect-Timeout-Ms, X-User-Agent, {TENANT_HEADER}"
    ),
    "Access-Control-Max-Age": "7200",
}


def unary_methods(services: Iterable[Any]) -> dict[str, MethodDescriptor]:
    """Return the services' unary methods, by the path that each has in gRPC and in Connect."""
    return {
        f"/{service.full_name}/{method.name}": method
        for service in services
        for method in service.methods
        if not (method.client_streaming or method.server_streaming)
    }


class _HttpError(CallError):
    """A request that is no call, and has an HTTP status other than that of its code."""

    def __init__(self, http_status: int, message: str) -> None:
        super().__init__(grpc.StatusCode.UNIMPLEMENTED, "BAD_REQUEST", message)
        self.http_status = http_status


class ConnectRoutes:
    """Serves those unary methods of `services` that have a handler in `handlers`."""

    def __init__(
        self, guard: WebGuard, services: Iterable[Any], handlers: dict[str, Method]
    ) -> None:
        self._guard = guard
        self._handlers = handlers
        self._methods = {p: m for p, m in unary_methods(services).items() if m.name in handlers}

    async def serve(self, request: web.Request) -> web.Response:
        origin, has_started = None, False
        try:
            origin = self._guard.allowed_origin(request)
            if request.method == "OPTIONS":
                response = web.Response(status=204, headers=_PREFLIGHT_HEADERS)
            else:
                method = self._method_of(request)
                call = await self._admit(method, request)
                meter = self._guard.meter
                message = await _read(request, GetMessageClass(method.input_type), call, meter)
                self._guard.authorizer.confirm(call)
                has_started = True
                work = self._handlers[method.name](message, call)
                answer = await self._guard.authorizer.run_unary(method.name, call, work)
                response = await _respond(request, method, answer, call, meter)
        except CallError as error:
            if not has_started and request.path.rpartition("/")[2] in COMMANDS:
                error.outcome = Outcome.NOT_APPLIED
            response = _error_response(error)
        response.headers["Vary"] = "Origin"
        if origin is not None:
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = "*"
        return response

    def _method_of(self, request: web.Request) -> MethodDescriptor:
        """Return the method that a request calls, or raise if it is not a unary Connect call."""
        if (method := self._methods.get(request.path)) is None:
            raise _HttpError(404, f"{request.path[:100]!a} is not a unary method of this gateway")
        if request.method != "POST":
            raise _HttpError(405, f"{method.name} takes a POST")
        charset = (request.charset or "utf-8").lower()
        if request.content_type not in (_JSON, _PROTO) or charset not in ("utf-8", "utf8"):
            given = request.headers.get("Content-Type", "")[:100]
            raise _HttpError(415, f"Content-Type is {_JSON} in UTF-8, or {_PROTO}, not {given!a}")
        if request.headers.get("Connect-Protocol-Version", "1") != "1":
            raise CallError.invalid("Connect-Protocol-Version must be 1")
        return method

    async def _admit(self, method: MethodDescriptor, request: web.Request) -> Call:
        timeout_ms = request.headers.get("Connect-Timeout-Ms")
        if timeout_ms is not None and not _TIMEOUT_MS.fullmatch(timeout_ms):
            raise CallError.invalid("Connect-Timeout-Ms is a positive number of up to 10 digits")
        now = asyncio.get_running_loop().time
        deadline = None if timeout_ms is None else now() + int(timeout_ms) / 1000

        def remaining_s() -> float | None:
            return None if deadline is None else max(0.0, deadline - now())

        self._guard.delay_drain()
        authorization = request.headers.get("Authorization", "")
        return await self._guard.admit(method.name, request, authorization, remaining_s)


async def _read(request: web.Request, kind: type[Message], call: Call, meter: Meter) -> Message:
    """Read, decompress and parse a request's body."""
    is_gzip, deadline = http_body.is_gzip(request), call.deadline(http_body.TIMEOUT_S)
    hold = partial(meter.hold_request, call.principal)
    body = await http_body.receive(request, MAX_MESSAGE_BYTES, deadline, hold)
    steps = _decode(kind, body, is_gzip=is_gzip, is_json=request.content_type == _JSON)
    if len(body) <= large_requests.SMALL_BYTES and not is_gzip:
        return finish(steps)[0]
    decoded, size_bytes = await meter.run(call.principal, steps)
    meter.charge_request(call.principal, size_bytes)
    return decoded


def _decode(
    kind: type[Message], body: bytes, *, is_gzip: bool, is_json: bool
) -> Steps[tuple[Message, int]]:
    """Return a body's message, and its size once decompressed."""
    if is_gzip:
        body = http_body.gunzip(body, MAX_MESSAGE_BYTES)
        yield
    if is_json:
        return (yield from proto_json.to_message_in_steps(proto_json.load(body), kind)), len(body)
    try:
        return (yield from large_requests.parse(kind, body)), len(body)
    except DecodeError:
        raise CallError.invalid(f"the body is not a {kind.DESCRIPTOR.name}") from None


async def _respond(
    request: web.Request, method: MethodDescriptor, answer: Any, call: Call, meter: Meter
) -> web.Response:
    """Return the response for a handler's answer: a message, or one that is already encoded."""
    if request.content_type == _PROTO:
        body = answer if isinstance(answer, bytes) else answer.SerializeToString()
    elif not isinstance(answer, bytes) and answer.ByteSize() <= large_requests.SMALL_BYTES:
        body = proto_json.dump(answer)
    else:
        if isinstance(answer, bytes):  # A read that has been charged for, and now grows.
            meter.charge(call.principal, _JSON_GROWTH * len(answer))
            meter.hold(call.principal, _JSON_GROWTH * len(answer))
        body = await meter.run(call.principal, _to_json(method, answer))
    return web.Response(body=body, content_type=request.content_type)


def _to_json(method: MethodDescriptor, answer: Any) -> Steps[bytes]:
    if isinstance(answer, bytes):
        answer = GetMessageClass(method.output_type).FromString(answer)
    return (yield from proto_json.dump_in_steps(answer))


def _error_response(error: CallError) -> web.Response:
    """Return an error as Connect reports it, and count the failure."""
    error.note_reported()
    status = error.status()
    details = list(map(_detail, status.details))
    body = {"code": error.code.name.lower(), "message": status.message, "details": details}
    http_status = (
        error.http_status if isinstance(error, _HttpError) else _HTTP_STATUSES.get(error.code, 500)
    )
    headers = {f"Trailer-{name}": value for name, value in error.trailers().items()}
    headers |= _HEADERS_BY_STATUS.get(http_status, {})
    return web.Response(
        body=msgspec.json.encode(body), status=http_status, headers=headers, content_type=_JSON
    )


def _detail(packed: Any) -> dict[str, Any]:
    """Return one of a status's details: encoded, and as JSON for people."""
    pool: Any = descriptor_pool.Default()
    kind = GetMessageClass(pool.FindMessageTypeByName(packed.TypeName()))
    return {
        "type": packed.TypeName(),
        "value": base64.b64encode(packed.value).rstrip(b"=").decode(),
        "debug": MessageToDict(kind.FromString(packed.value)),
    }
