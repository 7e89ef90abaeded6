"""Checksummed frames over one TCP connection.

A frame is a length, a checksum and one message. Whatever is wrong with one (too long, garbled,
out of place) closes this connection and nothing else. So does a reader that falls far behind.
"""

import asyncio
import logging
import socket
import struct
from collections.abc import Callable
from typing import Any, cast

import msgspec
from xxhash import xxh3_64_intdigest

from quorumex.cluster.errors import PeerError

MAX_FRAME_BYTES = 16 << 20
_MAX_UNSENT_BYTES = 64 << 20
_CONGESTED_BYTES = 2 << 20
_DEAD_LINK_MS = 2000
_HEADER = struct.Struct("<IQ")

_encode = msgspec.msgpack.Encoder().encode
_log = logging.getLogger(__name__)


def frame(message: object) -> bytes:
    """Encode a message, with its length and checksum in front."""
    body = _encode(message)
    return _HEADER.pack(len(body), xxh3_64_intdigest(body)) + body


def take_frame(buffer: bytearray, decode: Callable[[bytearray], Any], limit: int) -> object | None:
    """Remove the first frame and return its message, or None if it has not all arrived."""
    if len(buffer) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack_from(buffer)
    if length > limit:
        raise PeerError(f"a frame of {length} bytes is past the limit of {limit}")
    if len(buffer) < _HEADER.size + length:
        return None
    body = buffer[_HEADER.size : _HEADER.size + length]
    del buffer[: _HEADER.size + length]
    if xxh3_64_intdigest(body) != checksum:
        raise PeerError("a frame fails its checksum")
    try:
        return cast(object, decode(body))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise PeerError(f"a frame cannot be decoded: {error}") from None


class Connection(asyncio.Protocol):
    """A framed connection. Its owner calls `expect` to say what may come next."""

    def __init__(self) -> None:
        self.remote = "?"
        self._transport: asyncio.Transport | None = None
        self._buffer = bytearray()
        self._queued: list[bytes] = []
        self._decode: Callable[[bytearray], Any] = _nothing_expected
        self._handle: Callable[[Any], None] = _nothing_expected
        self._max_frame_bytes = 0

    def expect(
        self,
        decode: Callable[[bytearray], Any],
        handle: Callable[[Any], None],
        max_frame_bytes: int = MAX_FRAME_BYTES,
    ) -> None:
        """Set the decoder, the handler and the size limit for the frames that follow."""
        self._decode, self._handle, self._max_frame_bytes = decode, handle, max_frame_bytes

    def send(self, message: object) -> None:
        self._queued.append(frame(message))
        self.flush()

    def queue(self, framed: bytes) -> bool:
        """Keep a frame for the next `flush`, and return whether it is the first.

        A write costs more than all else that is done for a small message, so many should share one.
        """
        self._queued.append(framed)
        return len(self._queued) == 1

    def flush(self) -> None:
        """Send what is queued, unless the connection has closed. Close it if too much is unsent."""
        frames = b"".join(self._queued)
        self._queued.clear()
        transport = self._transport
        if not frames or transport is None or transport.is_closing():
            return
        transport.write(frames)
        if transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            self.drop("it has stopped reading")

    def set_reading(self, reading: bool) -> None:
        if self._transport is not None and not self._transport.is_closing():
            (self._transport.resume_reading if reading else self._transport.pause_reading)()

    def close(self) -> None:
        """End the connection at once, without sending what is still buffered."""
        if self._transport is not None:
            self._transport.abort()

    def drop(self, cause: str) -> None:
        """Log the cause, and close the connection."""
        _log.warning("closing the connection with %s: %s", self.remote, cause)
        self.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if address := transport.get_extra_info("peername"):
            self.remote = f"{address[0]}:{address[1]}"
        self._transport.set_write_buffer_limits(high=_CONGESTED_BYTES)
        link = transport.get_extra_info("socket")
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # After a partition, redial rather than wait out TCP's growing back-off.
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _DEAD_LINK_MS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self.expect(_nothing_expected, _nothing_expected)  # The handler often refers back to us.

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        try:
            while self._buffer and self._transport is not None and not self._transport.is_closing():
                message = take_frame(self._buffer, self._decode, self._max_frame_bytes)
                if message is None:
                    return
                self._handle(message)
        except PeerError as error:
            self.drop(str(error))


def _nothing_expected(_: object) -> None:
    raise PeerError("it sent a message out of turn")
