"""Downloads a snapshot and the archive from another node, to bootstrap a node or to back up.

It uses a connection of its own, so that heartbeats never queue behind it. It blocks, so a node runs
it on a thread.
"""

import socket
import time
from collections.abc import Callable
from typing import Any, Self

from quorumex.cluster.errors import PeerError
from quorumex.cluster.net.auth import LinkAuth
from quorumex.cluster.net.connection import MAX_FRAME_BYTES, frame, take_frame
from quorumex.cluster.net.link import hello
from quorumex.cluster.protocol.messages import (
    CLIENT,
    Body,
    Goodbye,
    Request,
    Response,
    decode_challenge,
    decode_from_node,
)
from quorumex.cluster.protocol.replies import Answer
from quorumex.cluster.settings import Address, ShardSettings
from quorumex.cluster.storage.archive import NodePacks
from quorumex.cluster.storage.snapshot_transfer import SnapshotTransfer, TransferError

_TIMEOUT_S = 10.0


def fetch(
    settings: ShardSettings,
    node: int,
    address: Address,
    target: NodePacks,
    *,
    at_least: int,
    every_snapshot: bool = False,
    progress: Callable[[int, int], None] = lambda _done, _total: None,
) -> SnapshotTransfer:
    """Copy a snapshot at index `at_least` or later, and the archive, from a node to `target`.

    The rate is limited by the `bootstrap` settings. Raises `TransferError` or `OSError`; calling it
    again resumes from what has arrived.
    """
    with _Source(settings, node, address) as source:
        copy, done = SnapshotTransfer(source.ask, target), 0
        due = time.monotonic()
        for size in copy.steps(at_least=at_least, every_snapshot=every_snapshot):
            done += size
            progress(done, copy.total_bytes)
            now = time.monotonic()
            due = max(due + size / settings.bootstrap.bytes_per_second, now)
            time.sleep(due - now)
    return copy


class _Source:
    """A blocking, authenticated connection to the node that is being copied from."""

    def __init__(self, settings: ShardSettings, node: int, address: Address) -> None:
        auth, greeting = LinkAuth(settings.security), hello(settings, CLIENT, node)
        self._socket = socket.create_connection((address.host, address.port), _TIMEOUT_S)
        self._buffer = bytearray()
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if auth.client_tls is not None:
                self._socket = auth.client_tls.wrap_socket(self._socket)
            self._socket.sendall(frame(greeting))
            self._socket.sendall(frame(auth.answer(greeting, self._receive(decode_challenge))))
        except (TransferError, PeerError, OSError) as error:
            self._socket.close()
            raise TransferError(str(error)) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def ask(self, body: Body) -> Answer:
        self._socket.sendall(frame(Request(0, 0, body)))
        while not isinstance(message := self._receive(decode_from_node), Response):
            pass
        return message.answer

    def _receive(self, decode: Callable[[bytearray], Any]) -> Any:
        try:
            while (message := take_frame(self._buffer, decode, MAX_FRAME_BYTES)) is None:
                if not (data := self._socket.recv(1 << 20)):
                    raise TransferError("the connection was closed")
                self._buffer += data
        except PeerError as error:
            raise TransferError(str(error)) from None
        if isinstance(message, Goodbye):
            raise TransferError(message.reason)
        return message
