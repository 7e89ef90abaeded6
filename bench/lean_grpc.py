"""A gRPC client that speaks just enough HTTP/2 to send messages that are already encoded.

grpcio takes about 300 us for a call, and would be the limit.
"""

import select
import socket
import struct
from collections import deque
from collections.abc import Callable

from driver import Ticket

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
ACK = END_STREAM = 1
END_HEADERS = 4
INITIAL_WINDOW_SIZE = 4

DEFAULT_WINDOW = 65_535
OUR_WINDOW = 1 << 30
MAX_FRAME = 16_384
FRAME_HEAD, MESSAGE_HEAD = struct.Struct(">IBI"), struct.Struct(">BI")

Encode = Callable[[int], bytes]  # Returns the next request, for that many operations.
Check = Callable[[bytes | None, int], bool]  # Whether a response succeeded. None is a failed call.


class Connection:
    """An HTTP/2 connection for the calls of one method. It does not decode the server's headers."""

    def __init__(self, address: str, path: str, token: str) -> None:
        host, _, port = address.rpartition(":")
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": address}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        fields |= {"authorization": f"Bearer {token}"} if token else {}
        self._headers = b"".join(b"\0" + _literal(k) + _literal(v) for k, v in fields.items())
        self._socket = socket.create_connection((host, int(port)))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._out = [
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
            _frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, OUR_WINDOW)),
            _frame(WINDOW_UPDATE, 0, 0, OUR_WINDOW.to_bytes(4)),
        ]
        self._window = self._stream_window = DEFAULT_WINDOW
        self._credits: dict[int, int] = {}  # By open stream: its window, less `_stream_window`.
        self._bodies: dict[int, bytes] = {}  # By open stream: a message that is not whole yet.
        self._unsent: deque[tuple[int, int, bytes]] = deque()  # A stream, flags and data.
        self._last_stream, self._consumed, self._received = -1, 0, b""

    def open(self) -> int:
        """Start a call, and return its stream."""
        stream = self._last_stream = self._last_stream + 2
        self._credits[stream], self._bodies[stream] = 0, b""
        self._out.append(_frame(HEADERS, END_HEADERS, stream, self._headers))
        return stream

    def send(self, stream: int, message: bytes, flags: int = 0) -> None:
        self._unsent.append((stream, flags, MESSAGE_HEAD.pack(0, len(message)) + message))
        self._frame_unsent()

    def poll(self, wait_s: float) -> list[tuple[int, bytes | None]]:
        """Write, and return each message that has come, with its stream. None ends a stream."""
        if self._out:
            self._socket.sendall(b"".join(self._out))
            self._out.clear()
        if not select.select([self._socket], [], [], wait_s)[0]:
            return []
        if not (data := self._socket.recv(1 << 16)):
            raise ConnectionError("the server has closed the connection")
        data, start, messages = self._received + data, 0, []
        while len(data) - start >= FRAME_HEAD.size:
            head, flags, stream = FRAME_HEAD.unpack_from(data, start)
            if (end := start + FRAME_HEAD.size + (head >> 8)) > len(data):
                break
            kind, body, start = head & 0xFF, data[start + FRAME_HEAD.size : end], end
            if kind == DATA:
                messages += self._take(stream, body)
            elif kind != HEADERS:
                self._control(kind, flags, stream, body)
            ends = kind == RST_STREAM or (kind == HEADERS and flags & END_STREAM)
            if ends and self._credits.pop(stream, None) is not None:
                del self._bodies[stream]
                messages.append((stream, None))
        self._received = data[start:]
        return messages

    def close(self) -> None:
        self._socket.close()

    def _frame_unsent(self) -> None:
        """Frame as much of the queued messages as flow control allows."""
        while self._unsent:
            stream, flags, data = self._unsent.popleft()
            if stream not in self._credits:
                continue
            size = min(self._window, self._stream_window + self._credits[stream], MAX_FRAME)
            if size < len(data):
                size = max(size, 0)
                self._unsent.appendleft((stream, flags, data[size:]))
                flags, data = 0, data[:size]
            if not data:
                return
            self._out.append(_frame(DATA, flags, stream, data))
            self._window -= len(data)
            self._credits[stream] -= len(data)

    def _take(self, stream: int, data: bytes) -> list[tuple[int, bytes]]:
        """Return the messages that a DATA frame completes."""
        self._consumed += len(data)
        if self._consumed > OUR_WINDOW // 2:  # Only a lone stream lives to receive that much.
            more, self._consumed = self._consumed.to_bytes(4), 0
            self._out += (_frame(WINDOW_UPDATE, 0, each, more) for each in (0, stream))
        data, messages = self._bodies[stream] + data, []
        while len(data) >= (end := MESSAGE_HEAD.size + int.from_bytes(data[1:5])):
            messages.append((stream, data[MESSAGE_HEAD.size : end]))
            data = data[end:]
        self._bodies[stream] = data
        return messages

    def _control(self, kind: int, flags: int, stream: int, body: bytes) -> None:
        if kind == GOAWAY:
            raise ConnectionError(f"the server is going away: {body[8:]!r}")
        if kind == WINDOW_UPDATE and stream == 0:
            self._window += int.from_bytes(body)
        elif kind == WINDOW_UPDATE and stream in self._credits:
            self._credits[stream] += int.from_bytes(body)
        elif kind == PING and not flags & ACK:
            self._out.append(_frame(PING, ACK, 0, body))
        elif kind == SETTINGS and not flags & ACK:
            settings = dict(struct.iter_unpack(">HI", body))
            self._stream_window = settings.get(INITIAL_WINDOW_SIZE, self._stream_window)
            self._out.append(_frame(SETTINGS, ACK, 0, b""))
        self._frame_unsent()


class UnaryCalls:
    """A `Channel` that makes a call of each request."""

    def __init__(self, connection: Connection, encode: Encode, check: Check) -> None:
        self._connection, self._encode, self._check = connection, encode, check
        self._tickets: dict[int, Ticket] = {}
        self._responses: dict[int, bytes] = {}  # Of the calls whose trailers have yet to come.

    def send(self, count: int, ticket: Ticket) -> None:
        self._tickets[stream := self._connection.open()] = ticket
        self._connection.send(stream, self._encode(count), END_STREAM)

    def poll(self, wait_s: float) -> list[tuple[Ticket, bool]]:
        ended = []
        for stream, message in self._connection.poll(wait_s):
            if message is not None:
                self._responses[stream] = message
            else:
                ticket = self._tickets.pop(stream)
                ended.append((ticket, self._check(self._responses.pop(stream, None), ticket[0])))
        return ended


class StreamingCall:
    """A `Channel` that sends every request on one stream, which answers them in order."""

    def __init__(self, connection: Connection, encode: Encode, check: Check) -> None:
        self._connection, self._encode, self._check = connection, encode, check
        self._stream = connection.open()
        self._tickets: deque[Ticket] = deque()

    def send(self, count: int, ticket: Ticket) -> None:
        self._tickets.append(ticket)
        self._connection.send(self._stream, self._encode(count))

    def poll(self, wait_s: float) -> list[tuple[Ticket, bool]]:
        ended = []
        for _, message in self._connection.poll(wait_s):
            if message is None:
                raise ConnectionError("the server has ended the stream")
            ticket = self._tickets.popleft()
            ended.append((ticket, self._check(message, ticket[0])))
        return ended


def _frame(kind: int, flags: int, stream: int, body: bytes) -> bytes:
    return FRAME_HEAD.pack(len(body) << 8 | kind, flags, stream) + body


def _literal(text: str) -> bytes:
    """Encode a string as HPACK does without Huffman coding (RFC 7541, section 5.2)."""
    size, rest = [min(len(text), 127)], len(text) - 127
    while rest >= 128:
        size.append(rest & 127 | 128)
        rest >>= 7
    return bytes(size + [rest] * (rest >= 0)) + text.encode()
