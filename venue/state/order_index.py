"""Finds a live ticket by account, instrument and client id.

This is a chained hash table that keeps its links in the tickets. It takes fewer cache misses and
less memory than nested dicts, and it can grow without a pause that would cost a leader its lease.
Its hashes differ between processes, but nothing iterates over it, so no replica can tell.
"""

from typing import Final, final

from mypy_extensions import i64

from quorumex.venue.state.event_writer import Reporter
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import Account, Ticket

_FIRST_SIZE: Final = 1 << 8
_KEY_MASK: Final = (1 << 40) - 1


@final
class TicketIndex:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._buckets: list[Ticket | None] = [None] * _FIRST_SIZE
        self._count = 0

    def find(
        self, key: i64, account: Account, instrument: Instrument, client_id: str
    ) -> Ticket | None:
        ticket = self._buckets[key & (len(self._buckets) - 1)]
        while ticket is not None:
            if (
                ticket.key == key
                and ticket.account is account
                and ticket.instrument is instrument
                and ticket.client_id == client_id
            ):
                return ticket
            ticket = ticket.next_in_bucket
        return None

    def add(self, ticket: Ticket) -> None:
        """It must have its `key`, and no other ticket with its id may be in the index."""
        if 2 * self._count >= len(self._buckets):
            self._grow()
        self._push(ticket)
        self._count += 1

    def discard(self, ticket: Ticket) -> None:
        slot = ticket.key & (len(self._buckets) - 1)
        before: Ticket | None = None
        current = self._buckets[slot]
        while current is not None and current is not ticket:
            before, current = current, current.next_in_bucket
        if current is None:
            return
        if before is None:
            self._buckets[slot] = ticket.next_in_bucket
        else:
            before.next_in_bucket = ticket.next_in_bucket
        ticket.next_in_bucket = None
        self._count -= 1

    def _push(self, ticket: Ticket) -> None:
        slot = ticket.key & (len(self._buckets) - 1)
        ticket.next_in_bucket = self._buckets[slot]
        self._buckets[slot] = ticket

    def _grow(self) -> None:
        old = self._buckets
        self._buckets = [None] * (2 * len(old))
        for slot in range(len(old)):
            ticket, old[slot] = old[slot], None
            while ticket is not None:
                following = ticket.next_in_bucket
                self._push(ticket)
                self._reporter.worked()
                ticket = following


def key_of(account: Account, instrument: Instrument, client_id: str) -> i64:
    # Many accounts use the same ids on many symbols. Large odd factors spread those out.
    spread = i64(account.number) * 805_306_457 + i64(instrument.number) * 402_653_189
    text_hash: i64 = hash(client_id)
    return ((text_hash & _KEY_MASK) + spread) & _KEY_MASK
