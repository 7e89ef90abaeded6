"""A WebSocket client for many connections, each with one binary message in flight."""

import base64
import os
import select
import socket
from collections.abc import Iterable

from driver import Ticket
from lean_grpc import Check, Encode

BINARY = 0x82  # A frame's first byte, if it is a whole binary message.
MASK = bytes(4)  # It leaves the data as it is. The server still has to apply it.


class _Link:
    """One connection, and the request that it has in flight."""

    def __init__(self, address: str, path: str, token: str, encode: Encode) -> None:
        host, _, port = address.rpartition(":")
        self.encode = encode
        self.ticket: Ticket = (0, 0.0, 0.0)
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(
            f"GET {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n"
            "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n\r\n".encode()
        )
        answer = b""
        while b"\r\n\r\n" not in answer:
            answer += self._read()
        if not answer.startswith(b"HTTP/1.1 101"):
            raise ConnectionError(f"the handshake was refused: {answer!r}")

    def send(self, message: bytes) -> None:
        if (size := len(message)) < 126:
            self.socket.sendall(b"%c%c%b%b" % (BINARY, 0x80 | size, MASK, message))
        else:
            self.socket.sendall(b"%c\xfe%b%b%b" % (BINARY, size.to_bytes(2), MASK, message))

    def receive(self) -> bytes:
        """Return the message that has begun to arrive."""
        data = self._read()
        while len(data) < 4:
            data += self._read()
        start, size = (2, data[1]) if data[1] < 126 else (4, int.from_bytes(data[2:4]))
        if data[0] != BINARY or data[1] > 126:
            raise ConnectionError(f"this is not a short binary message: {data[:300]!r}")
        while len(data) < start + size:
            data += self._read()
        return data[start:]

    def _read(self) -> bytes:
        if not (data := self.socket.recv(4096)):
            raise ConnectionError("the server has closed the connection")
        return data


class WebSockets:
    """A `Channel` with a connection for each of `encoders`. A request takes one that is idle."""

    def __init__(
        self, address: str, path: str, token: str, encoders: Iterable[Encode], check: Check
    ) -> None:
        self._check = check
        self._idle = [_Link(address, path, token, encode) for encode in encoders]
        self._links = {link.socket.fileno(): link for link in self._idle}
        self._poller = select.epoll()
        for descriptor in self._links:
            self._poller.register(descriptor, select.EPOLLIN)

    def send(self, count: int, ticket: Ticket) -> None:
        link = self._idle.pop()
        link.ticket = ticket
        link.send(link.encode(count))

    def poll(self, wait_s: float) -> list[tuple[Ticket, bool]]:
        ready = [self._links[descriptor] for descriptor, _ in self._poller.poll(wait_s)]
        self._idle += ready
        return [(link.ticket, self._check(link.receive(), link.ticket[0])) for link in ready]

    def close(self) -> None:
        self._poller.close()
        for link in self._links.values():
            link.socket.close()
