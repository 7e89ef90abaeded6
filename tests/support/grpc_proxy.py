"""A gRPC proxy in front of a gateway, which fails a call and delivers its request later."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc

from support.processes import TIMEOUT_S

_UNLIMITED = [("grpc.max_receive_message_length", -1)]


class GrpcProxy(grpc.GenericRpcHandler):
    """Passes every call on, as bytes. `refused` is a set of method names that it does not."""

    def __init__(self, gateway):
        self.refused = set()
        self._to_hold, self._held, self._lock = {}, [], threading.Lock()
        self._channel = grpc.insecure_channel(gateway, _UNLIMITED)
        self._server = grpc.server(ThreadPoolExecutor(16), [self], options=_UNLIMITED)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._channel.close()
        self._server.stop(None).wait()

    def hold(self, method, on_held=lambda: None):
        """Keep a method's next request, and fail its call. None passes while `on_held` runs."""
        self._to_hold[method] = on_held

    def deliver(self):
        """Pass on the request that is held, and wait until the gateway has dealt with it."""
        path, metadata, request = self._held.pop()
        call = self._channel.stream_stream(path)
        with suppress(grpc.RpcError):
            list(call(iter([request]), metadata=metadata, timeout=TIMEOUT_S))

    def service(self, details):
        metadata = [pair for pair in details.invocation_metadata if pair[0] != "user-agent"]
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, context: self._pass_on(details.method, metadata, requests, context)
        )

    def _pass_on(self, path, metadata, requests, context):
        method = path.rpartition("/")[2]
        if method in self.refused:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "the proxy refuses this method")

        def passed():
            for request in requests:
                with self._lock:
                    if on_held := self._to_hold.pop(method, None):
                        self._held.append((path, metadata, request))
                        on_held()
                        context.cancel()
                        return
                yield request

        call = self._channel.stream_stream(path)(passed(), metadata=metadata)
        context.add_callback(call.cancel)
        context.send_initial_metadata(call.initial_metadata())
        with suppress(grpc.RpcError):
            yield from call
        context.set_trailing_metadata(call.trailing_metadata() or ())
        context.set_code(call.code())
        context.set_details(call.details())
