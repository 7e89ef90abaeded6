"""TCP sockets on the simulated network: asyncio's transports, and blocking sockets."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

from quorumex.chaos.sim.runtime.network import Address, Endpoint
from quorumex.chaos.sim.runtime.process import current_process
from quorumex.chaos.sim.runtime.threads import SimpleQueue


class Socket:
    """A socket that is bound to an address, and has options that mean nothing here."""

    def __init__(self, address: Address, **_: object) -> None:
        self.address = address

    def setsockopt(self, *_: object) -> None:
        """Options do not change a simulated connection."""

    def close(self) -> None:
        """Binding reserves nothing."""


class BlockingSocket(Socket):
    """What `socket.create_connection` returns."""

    def __init__(self, address: Address, timeout_s: float) -> None:
        super().__init__(address)
        process = current_process()
        self._timeout_s = timeout_s
        self._received: SimpleQueue[bytes] = SimpleQueue()
        self._endpoint = endpoint = process.network.connect(process, address)
        endpoint.on_message, endpoint.on_close = self._received.put, lambda: self._received.put(b"")

    def sendall(self, data: bytes) -> None:
        self._endpoint.send(data)

    def recv(self, _size: int) -> bytes:
        return self._received.get(self._timeout_s)

    def close(self) -> None:
        self._endpoint.close()


class Transport(asyncio.Transport):
    """Joins an asyncio protocol to one end of a connection."""

    def __init__(
        self, call_soon: Callable[..., object], endpoint: Endpoint, protocol: asyncio.Protocol
    ) -> None:
        super().__init__()
        self._call_soon = call_soon
        self._endpoint = endpoint
        self._protocol = protocol
        self._unread: deque[bytes | None] = deque()  # None is the end of the stream.
        self._is_reading = True
        self._is_closing = False
        endpoint.on_message, endpoint.on_close = self._arrive, lambda: self._arrive(None)
        call_soon(protocol.connection_made, self)

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        peer = self._endpoint.peer.process.name, 0
        return {"peername": peer, "socket": Socket(peer)}.get(name, default)

    def write(self, data: Any) -> None:
        self._endpoint.send(bytes(data))

    def get_write_buffer_size(self) -> int:
        return 0

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        """The simulated network takes whatever it is given."""

    def pause_reading(self) -> None:
        self._is_reading = False

    def resume_reading(self) -> None:
        self._is_reading = True
        self._call_soon(self._read)

    def is_closing(self) -> bool:
        return self._is_closing

    def abort(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            self._endpoint.close()
            self._call_soon(self._protocol.connection_lost, None)

    close = abort

    def _arrive(self, data: bytes | None) -> None:
        self._unread.append(data)
        self._call_soon(self._read)

    def _read(self) -> None:
        while self._unread and self._is_reading and not self._is_closing:
            if (data := self._unread.popleft()) is None:
                self.abort()
            else:
                self._protocol.data_received(data)
