"""The node process: a `Replica` joined to real sockets, disks and clocks.

Any failure of its own (a disk error, a broken invariant) stops it at once and for good, so that it
never acknowledges anything afterwards.
"""

import asyncio
import gc
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import ParamSpec

from msgspec.structs import replace

from quorumex.cluster.clock import SystemClock
from quorumex.cluster.errors import PeerError
from quorumex.cluster.net.link import Link
from quorumex.cluster.net.server import Server
from quorumex.cluster.protocol import STATUS_INTERVAL_S, Request, Status
from quorumex.cluster.raft.messages import Message
from quorumex.cluster.replica import Replica, Tuning
from quorumex.cluster.service import Service
from quorumex.cluster.settings import ShardSettings
from quorumex.cluster.storage import Storage, open_directory
from quorumex.cluster.writer import Writer

_TICKS_PER_HEARTBEAT = 5
_DRAIN_TIMEOUT_S = 2.0

_log = logging.getLogger(__name__)
_P = ParamSpec("_P")


async def run_node(
    settings: ShardSettings, me: int, root: Path, service: Service, stop: asyncio.Event
) -> None:
    """Run until `stop` is set, or raise what made going on unsafe."""
    # A full collection would walk millions of orders, for longer than a lease. They are freed by
    # their reference counts; young cycles are still collected.
    gc.set_threshold(20_000, 5, 2**31 - 1)
    sys.setswitchinterval(0.0005)  # The writer threads need the interpreter, briefly but soon.
    with open_directory(settings, me, root) as directory:
        await _Node(settings, me, root, Storage(directory), service, stop).run()


class _Node:
    def __init__(
        self,
        settings: ShardSettings,
        me: int,
        root: Path,
        storage: Storage,
        service: Service,
        stop: asyncio.Event,
    ) -> None:
        self._settings = settings
        self._me = me
        self._data_dir = str(root)
        self._stop = stop
        self._loop = asyncio.get_running_loop()
        self._replica = Replica(
            me, settings, service, storage.log, storage.events, SystemClock(), Random(), Tuning()
        )
        self._server = Server(settings, me, self, self._replica.congested)
        self._links: dict[int, Link] = {}
        self._input_writer = Writer(
            storage.input_journal, self._input(self._replica.log_wrote), self._fail
        )
        self._event_writer = Writer(
            storage.event_journal, self._input(storage.events.wrote), self._fail
        )
        self._on_message = self._input(self._replica.receive)
        self._on_request = self._input(self._replica.request)
        self._failure: Exception | None = None
        self._round_is_due = False
        self._told = (False, 0)  # Serving, and term.
        self._tell_at = 0.0

    async def run(self) -> None:
        settings, replica = self._settings, self._replica
        await self._server.listen()
        self._links = {
            node: Link(settings, self._me, node) for node in settings.addresses if node != self._me
        }
        _log.info(
            "listening on %s with %d entries, in term %d",
            *(settings.addresses[self._me], replica.log.last, replica.log.term),
        )
        tick = self._input(replica.tick)
        while not self._stop.is_set():
            tick()
            await asyncio.sleep(settings.timing.heartbeat_s / _TICKS_PER_HEARTBEAT)

        self._server.close()
        for link in self._links.values():
            link.close()
        await self._drain()
        if self._failure is not None:
            raise self._failure
        _log.info("stopped at index %d", replica.machine.applied)

    def on_message(self, peer: int, message: Message) -> None:
        self._on_message(peer, message)

    def on_request(self, client: int, request: Request) -> None:
        self._on_request(client, request)

    def status(self) -> Status:
        return replace(self._replica.status(), pid=os.getpid(), data_dir=self._data_dir)

    def _input(self, feed: Callable[_P, None]) -> Callable[_P, None]:
        """Wrap an input of the replica. One round follows all that arrive together."""

        def guarded(*args: _P.args, **kwargs: _P.kwargs) -> None:
            if self._failure is None:
                try:
                    feed(*args, **kwargs)
                except PeerError:
                    raise
                except Exception as error:
                    self._fail(error)
                self._request_round()

        return guarded

    def _request_round(self) -> None:
        if not self._round_is_due:
            self._round_is_due = True
            self._loop.call_soon(self._round)

    def _round(self) -> None:
        self._round_is_due = False
        if self._failure is not None:
            return
        try:
            self._replicate()
            if not self._stop.is_set():
                self._serve()
        except Exception as error:
            self._fail(error)

    def _replicate(self) -> None:
        replica = self._replica
        replica.propose()
        for peer, message in replica.raft.outbox:
            if link := self._links.get(peer):
                link.send(message)
        replica.raft.outbox.clear()
        self._input_writer.write(replica.log.take_writes())
        self._event_writer.write(replica.events.take_writes())
        while replica.raft.role_changes:
            _log.info("now %s in term %d: %s", *replica.raft.role_changes.popleft())

    def _serve(self) -> None:
        replica = self._replica
        had_work = replica.has_work
        replica.work()
        for client, response in replica.responses:
            self._server.send(client, response)
        replica.responses.clear()
        self._server.read_clients(not replica.is_full)

        standing, now = (replica.is_serving, replica.log.term), self._loop.time()
        if standing != self._told or now >= self._tell_at:
            self._told, self._tell_at = standing, now + STATUS_INTERVAL_S
            self._server.tell_clients(self.status())
        if had_work or replica.has_work:  # What was applied may also have made room to propose.
            self._request_round()

    async def _drain(self) -> None:
        """Store what is in memory. Safety never needs this, but it spares the next start work."""
        replica, deadline = self._replica, self._loop.time() + _DRAIN_TIMEOUT_S
        replica.close()
        while self._failure is None and self._loop.time() < deadline:
            self._input(replica.write_everything)()
            if not replica.log.is_writing and not replica.events.is_writing:
                self._input_writer.close(_DRAIN_TIMEOUT_S)
                self._event_writer.close(_DRAIN_TIMEOUT_S)
                return
            await asyncio.sleep(0.005)

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._server.close()
        self._stop.set()
