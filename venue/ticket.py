"""An order as the venue knows it: whose it is and what they call it, besides what the book needs.

Tickets are linked to each other directly, not held in dicts. With a million of them, each pointer
followed is a cache miss, and that is most of what a command costs.
"""

from typing import final

from mypy_extensions import mypyc_attr

from quorumex.engine.order import Order
from quorumex.venue.commands import encode
from quorumex.venue.instrument import Instrument


@final
class Account:
    def __init__(self, number: int, tenant: str, name: str) -> None:
        self.number = number  # Tells accounts apart inside this process. It is never stored.
        self.tenant = tenant
        self.name = name
        self.encoded_names = encode(tenant) + encode(name)
        self.enabled = True
        self.oldest: Ticket | None = None  # The ends of its list of open orders.
        self.newest: Ticket | None = None

    def link(self, ticket: "Ticket") -> None:
        newest = ticket.older = self.newest
        if newest is None:
            self.oldest = ticket
        else:
            newest.newer = ticket
        self.newest = ticket

    def unlink(self, ticket: "Ticket") -> None:
        older, newer = ticket.older, ticket.newer
        if older is None:
            self.oldest = newer
        else:
            older.newer = newer
        if newer is None:
            self.newest = older
        else:
            newer.older = older
        ticket.older, ticket.newer = None, None


@final
@mypyc_attr(acyclic=True)  # It is unlinked when it finishes, so the collector need not track it.
class Ticket(Order):
    def __init__(
        self, order_id: int, account: Account, instrument: Instrument, client_id: str, side: int
    ) -> None:
        super().__init__(account.number, side)
        self.order_id = order_id
        self.account = account
        self.instrument = instrument
        self.client_id = client_id
        self.expire_ns = 0
        self.last_day = 0  # The trading day on which it finished.
        self.post_only = False
        self.older: Ticket | None = None  # Among its account's open orders.
        self.newer: Ticket | None = None
        self.key = 0  # These two belong to the index.
        self.next_in_bucket: Ticket | None = None
