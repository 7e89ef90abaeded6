"""An order as the venue knows it: whose it is and what they call it, besides what the book needs.

Tickets are linked to each other directly, not held in dicts. With a million of them, each pointer
followed is a cache miss, and that is most of what a command costs.
"""

from typing import final

from mypy_extensions import mypyc_attr

from quorumex.engine.order import NO_PRICE, Order
from quorumex.oms.groups import ENTRY
from quorumex.venue.commands import LIMIT, MARKET, encode
from quorumex.venue.instrument import Instrument
from quorumex.venue.plan import Plan
from quorumex.venue.rows import Alarm


@final
class Account:
    def __init__(self, number: int, tenant: str, name: str) -> None:
        self.number = number  # Tells accounts apart inside this process. It is never stored.
        self.tenant = tenant
        self.name = name
        self.encoded_names = encode(tenant) + encode(name)
        self.enabled = True
        self.disconnect_ms = 0
        self.alarm: Alarm | None = None  # When it counts as disconnected.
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
    def __init__(self, account: Account, instrument: Instrument, client_id: str, side: int) -> None:
        super().__init__(account.number, side)
        self.order_id = 0  # Until it is accepted.
        self.account = account
        self.instrument = instrument
        self.client_id = client_id
        self.expire_ns = 0
        self.last_day = 0  # The trading day on which it finished, exits and all. 0 until then.
        self.post_only = False
        self.plan: Plan | None = None
        self.older: Ticket | None = None  # Among its account's open orders.
        self.newer: Ticket | None = None
        self.key = 0  # These two belong to the index.
        self.next_in_bucket: Ticket | None = None

    def managed(self) -> Plan:
        """The plan of an order that is known to have one."""
        if self.plan is None:
            raise AssertionError("the OMS watches only orders that have a plan")
        return self.plan

    def names(self) -> tuple[str, str, str, str, int]:
        """The fields with which every event about it begins."""
        account = self.account
        return account.tenant, account.name, self.instrument.symbol, self.client_id, self.order_id

    def order_type(self) -> int:
        if self.plan is not None:
            return self.plan.order_type
        return MARKET if self.price == NO_PRICE else LIMIT

    def part(self) -> int:
        return ENTRY if self.plan is None else self.plan.part

    def limit(self) -> int:
        """Its owner's limit. A peg's `price` is where it is working."""
        plan = self.plan
        return self.price if plan is None or plan.peg is None else plan.peg.limit

    def stop_price(self) -> int:
        plan = self.plan
        return NO_PRICE if plan is None or plan.stop is None else plan.stop.stop_price()

    def worst_price(self) -> int:
        """How far it may trade."""
        return self.instrument.sweep_limit(self.side) if self.price == NO_PRICE else self.price
