"""A node's round: it carries out the sends, writes and work that its latest inputs have caused."""

import logging
from collections.abc import Callable
from typing import Final

from quorumex.cluster.net.peers import Peers
from quorumex.cluster.net.server import Server
from quorumex.cluster.protocol.messages import Status
from quorumex.cluster.raft.records import Members
from quorumex.cluster.replica import Replica
from quorumex.cluster.storage.journal_writer import JournalWriter
from quorumex.cluster.telemetry.observer import Observer
from quorumex.cluster.ticker import Ticker

_log: Final = logging.getLogger(__name__)


class Rounds:
    """Passes a replica's outputs to its peers, clients and journals.

    It is compiled and they are not, so it calls each only when it has something for it.
    """

    def __init__(
        self,
        replica: Replica,
        peers: Peers,
        server: Server,
        writers: tuple[JournalWriter, ...],
        observer: Observer,
        ticker: Ticker,
        status: Callable[[], Status],
    ) -> None:
        self._replica = replica
        self._peers = peers
        self._server = server
        self._input_writer, self._event_writer = writers
        self._observer = observer
        self._ticker = ticker
        self._status = status
        self._members: Members | None = None
        self._rules = replica.machine.rules
        self._is_reading = True
        self._announced = False, 0, 0, 0.0  # What the last status to clients was sent for.
        server.require_rules(self._rules)

    def run(self) -> bool:
        """Send, write, then apply and answer. Return whether another round should follow."""
        replica = self._replica
        self._send()
        self.write()
        had_work = replica.work()
        self._answer()
        self._observer.after_round()
        self._announce()
        self._ticker.schedule()
        return had_work or replica.has_work  # What was applied may have made room to propose.

    def write(self) -> None:
        """Start the writes that are due. It is all that a round does once the node has halted."""
        replica = self._replica
        if records := replica.log.take_writes():
            self._input_writer.write(records)
        if records := replica.events.take_writes():
            self._event_writer.write(records)
        while replica.store.warnings:
            _log.warning("%s", replica.store.warnings.pop(0))

    def _send(self) -> None:
        replica = self._replica
        replica.propose()
        if replica.log.members is not self._members:
            self._members = replica.log.members
            self._peers.follow(self._members)
        for peer, message in replica.take_messages():
            self._peers.send(peer, message)

    def _answer(self) -> None:
        replica, server = self._replica, self._server
        if replica.machine.rules != self._rules:  # Before any answer under new ones.
            self._rules = replica.machine.rules
            server.require_rules(self._rules)
        if replica.responses:
            server.send(replica.responses)
            replica.responses.clear()
        if self._is_reading == replica.is_full:
            self._is_reading = not replica.is_full
            server.read_clients(self._is_reading)

    def _announce(self) -> None:
        """Send clients the node's status, after each change of role and each periodic report."""
        replica = self._replica
        state = replica.is_serving, replica.log.term, replica.machine.rules, replica.reported_at
        if state != self._announced:
            self._announced = state
            self._server.broadcast_status(self._status())
