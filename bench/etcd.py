"""The etcd baseline: three nodes with default settings, and a client fast enough to load them.

grpcio takes about 300 us for a call, and would be the limit. So `Puts` speaks just enough HTTP/2 to
send requests that are already encoded.
"""

import json
import select
import socket
import struct
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from urllib.request import ProxyHandler, build_opener

import grpc
from harness import wait_for

from quorumex.chaos.load.runner import new_histogram, record
from quorumex.gateway.codec.protobuf_wire import Writer
from quorumex.ops.local.layout import free_base_port

MAX_BATCH = 128  # The most that a transaction may hold.
KEYS = 50_000
VALUE = b"v" * 64

DATA, HEADERS, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 4, 6, 8
ACK = END_STREAM = 1
END_HEADERS = 4


class Etcd:
    """Three local etcd processes, each identified by its client port."""

    def __init__(self, root: str) -> None:
        base = free_base_port()
        self.ports = [base, base + 1, base + 2]
        self.processes: dict[int, subprocess.Popen] = {}
        self._root = root

    def start(self, port: int) -> None:
        def url(port: int) -> str:
            return f"http://127.0.0.1:{port}"

        flags = {
            "name": port,
            "data-dir": f"{self._root}/{port}",
            "listen-client-urls": url(port),
            "advertise-client-urls": url(port),
            "listen-peer-urls": url(port + 3),
            "initial-advertise-peer-urls": url(port + 3),
            "initial-cluster": ",".join(f"{each}={url(each + 3)}" for each in self.ports),
        }
        command = ["etcd", *(f"--{flag}={value}" for flag, value in flags.items())]
        self.processes[port] = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def kill(self, port: int) -> None:
        process = self.processes.pop(port)
        process.kill()
        process.wait()

    def leader(self) -> int:
        """Wait until every node has caught up, and return the leader's port."""
        return wait_for(self._leader_if_caught_up)

    def _leader_if_caught_up(self) -> int | None:
        with suppress(OSError):
            statuses = {port: _status(port) for port in self.ports}
            applied = [int(status.get("raftAppliedIndex", 0)) for status in statuses.values()]
            for port, status in statuses.items():
                if status.get("leader") == status["header"]["member_id"]:
                    return port if max(applied) - min(applied) < 200 else None
        return None


def _status(port: int) -> dict:
    url = f"http://127.0.0.1:{port}/v3/maintenance/status"
    with build_opener(ProxyHandler({})).open(url, b"{}", timeout=2) as response:
        return json.load(response)


@contextmanager
def throwaway_etcd() -> Iterator[Etcd]:
    with tempfile.TemporaryDirectory(prefix="quorumex-bench-") as root, ExitStack() as cleanup:
        etcd = Etcd(root)
        cleanup.callback(lambda: [etcd.kill(port) for port in list(etcd.processes)])
        for port in etcd.ports:
            etcd.start(port)
        yield etcd


def _message(*fields: tuple[int, bytes]) -> bytes:
    """Encode (field number, bytes) pairs as a protobuf message."""
    out = Writer()
    for number, data in fields:
        out.message(number, data)
    return out.take()


PUTS = [_message((1, b"order-%d" % number), (2, VALUE)) for number in range(KEYS)]
PUTS_IN_TRANSACTION = [_message((2, _message((2, put)))) for put in PUTS]


def _frame(kind: int, flags: int, stream: int, body: bytes) -> bytes:
    return struct.pack(">IBI", len(body) << 8 | kind, flags, stream) + body


def _headers(method: str) -> bytes:
    fields = {":method": "POST", ":scheme": "http", ":path": f"/etcdserverpb.KV/{method}"}
    fields |= {":authority": "etcd", "content-type": "application/grpc", "te": "trailers"}
    return b"".join(
        b"\0" + bytes([len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
        for name, value in fields.items()
    )


class Puts:
    """A load generator for etcd, the counterpart of `Load`. It runs on the caller's thread."""

    def __init__(self, port: int, *, batch: int, in_flight: int, rate: float = 0.0) -> None:
        self.acknowledged = 0
        self.latency_us = new_histogram()
        self.newest_answered = 0.0  # When the newest request that has been answered was sent.
        self._batch, self._in_flight, self._rate = batch, in_flight, rate
        self._headers = _headers("Put" if batch == 1 else "Txn")
        self._puts = cycle(PUTS if batch == 1 else PUTS_IN_TRANSACTION)
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        widen = _frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30))
        self._socket.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(SETTINGS, 0, 0, b"") + widen
        )
        self._window, self._stream, self._sent = 65_535, -1, 0
        self._unsent: deque[bytes] = deque()
        self._received = bytearray()
        self._waiting: dict[int, tuple[int, float, float]] = {}  # A count, when due and when sent.
        self._started_at = time.perf_counter()

    @property
    def elapsed_s(self) -> float:
        return time.perf_counter() - self._started_at

    def run_until(self, is_over: Callable[[], bool]) -> None:
        while not is_over():
            wait_s = self._request()
            out = []
            while self._unsent and self._window >= len(self._unsent[0]):
                out.append(self._unsent.popleft())
                self._window -= len(out[-1]) - len(self._headers) - 18
            if out:
                self._socket.sendall(b"".join(out))
            if select.select([self._socket], [], [], wait_s)[0]:
                self._receive()

    def time_to_next_ack_s(self, disturb: Callable[[], None]) -> float:
        """Call `disturb`, and return the time until a put that was sent after it is acknowledged.

        etcd drops a put that it has passed to a dead leader, so a new one is sent every 10 ms.
        """
        start = time.perf_counter()
        disturb()
        disturbed_at = time.perf_counter()
        while self.newest_answered < disturbed_at:
            self._in_flight += 1
            until_s = self.elapsed_s + 0.01
            self.run_until(lambda until_s=until_s: self.elapsed_s > until_s)
        return time.perf_counter() - start

    def close(self) -> None:
        self._socket.close()

    def _request(self) -> float:
        """Queue what is due, and return how long there is until the next."""
        while len(self._waiting) < self._in_flight:
            now = due_at = time.perf_counter()
            count = self._batch
            if self._rate:
                due_at = self._started_at + self._sent / self._rate
                if due_at > now:
                    return due_at - now
                count = min(count, 1 + int((now - due_at) * self._rate))
            body = b"".join([next(self._puts) for _ in range(count)])
            self._stream += 2
            self._sent += count
            self._waiting[self._stream] = count, due_at, now
            self._unsent.append(
                _frame(HEADERS, END_HEADERS, self._stream, self._headers)
                + _frame(DATA, END_STREAM, self._stream, struct.pack(">BI", 0, len(body)) + body)
            )
        return 0.01

    def _receive(self) -> None:
        if not (data := self._socket.recv(1 << 16)):
            raise ConnectionError("etcd has closed the connection")
        buffer = self._received
        buffer += data
        while len(buffer) >= 9 and len(buffer) >= 9 + int.from_bytes(buffer[:3]):
            head, flags, stream = struct.unpack_from(">IBI", buffer)
            kind, body = head & 0xFF, bytes(buffer[9 : 9 + (head >> 8)])
            del buffer[: 9 + len(body)]
            if kind == DATA and stream in self._waiting:  # A call that fails has only headers.
                count, due_at, sent_at = self._waiting.pop(stream)
                self.acknowledged += count
                self.newest_answered = max(self.newest_answered, sent_at)
                record(self.latency_us, time.perf_counter() - due_at, count, self._rate)
            elif kind == HEADERS and flags & END_STREAM:
                self._waiting.pop(stream, None)
            elif kind == WINDOW_UPDATE and stream == 0:
                self._window += int.from_bytes(body)
            elif kind in (SETTINGS, PING) and not flags & ACK:
                self._socket.sendall(_frame(kind, ACK, 0, body if kind == PING else b""))


def put_through_grpcio_us(port: int, seconds: float) -> int:
    """Return the median latency of puts sent one at a time through grpcio, as the SDK uses it."""
    latency_us, end = new_histogram(), time.perf_counter() + seconds
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        put, puts = channel.unary_unary("/etcdserverpb.KV/Put"), cycle(PUTS)
        while (start := time.perf_counter()) < end:
            put(next(puts))
            record(latency_us, time.perf_counter() - start, 1, 0)
    return latency_us.get_value_at_percentile(50)
