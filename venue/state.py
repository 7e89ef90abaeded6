"""Everything that the venue remembers, and the bookkeeping that keeps it bounded.

The state listens to the books: each fill and cancellation becomes an event here, and an order that
has finished leaves its account's open orders, and joins the queue of ids waiting to be forgotten.
"""

from collections import OrderedDict, deque
from typing import Final, cast, final

from sortedcontainers import SortedList

from quorumex.engine.book import Book, Listener
from quorumex.engine.order import FILLED, GTD, Order
from quorumex.venue.checks import check_given, check_name
from quorumex.venue.events import Limits, Terms
from quorumex.venue.index import TicketIndex
from quorumex.venue.instrument import Instrument
from quorumex.venue.rejection import DUPLICATE, TOO_MANY_ACCOUNTS, UNKNOWN_SYMBOL, Rejection
from quorumex.venue.reporter import Reporter
from quorumex.venue.ticket import Account, Ticket

ORDER_IDS_PER_SHARD: Final = 100_000_000_000_000  # So that no two shards issue the same id.


@final
class State(Listener):
    def __init__(self, shard: int) -> None:
        self.reporter = Reporter()
        self.limits = Limits()
        self.instruments: dict[str, Instrument] = {}
        self.tenants: dict[str, dict[str, Account]] = {}
        self.account_count = 0
        self.open_order_count = 0
        self.last_order_id = shard * ORDER_IDS_PER_SHARD
        self.index = TicketIndex(self.reporter)  # For each id, the ticket that last had it.
        self.finished: deque[Ticket] = deque()  # Oldest first.
        # Order ids by tenant, account and request id. Oldest first.
        self.requests: OrderedDict[tuple[str, str, str], int] = OrderedDict()
        self.expiries: SortedList[tuple[int, int, Ticket]] = SortedList()  # Time, then order id.

    # Instruments

    def instrument(self, symbol: str) -> Instrument:
        instrument = self.instruments.get(symbol)
        if instrument is None:
            check_given("symbol", symbol)
            raise Rejection(UNKNOWN_SYMBOL, f"{symbol} is not listed")
        return instrument

    def add_instrument(self, terms: Terms) -> Instrument:
        instrument = Instrument(len(self.instruments), terms, Book(self))
        self.instruments[terms.symbol] = instrument
        return instrument

    # Accounts

    def find_account(self, tenant: str, name: str) -> Account | None:
        accounts = self.tenants.get(tenant)
        return None if accounts is None else accounts.get(name)

    def check_new_account(self, name: str) -> None:
        check_name("account", name, self.limits.max_text_length)
        if self.account_count >= self.limits.max_accounts:
            message = f"the shard has reached its limit of {self.limits.max_accounts} accounts"
            raise Rejection(TOO_MANY_ACCOUNTS, message)

    def add_account(self, tenant: str, name: str) -> Account:
        account = Account(self.account_count, tenant, name)
        self.tenants.setdefault(tenant, {})[name] = account
        self.account_count += 1
        return account

    # Request ids

    def check_request(self, tenant: str, account: str, request_id: str) -> None:
        order_id = self.requests.get((tenant, account, request_id))
        if order_id is not None:
            raise Rejection(DUPLICATE, f"request {request_id} has already been done", order_id)
        check_name("request_id", request_id, self.limits.max_text_length)

    def remember_request(self, tenant: str, account: str, request_id: str, order_id: int) -> None:
        self.requests[tenant, account, request_id] = order_id
        self.forget_excess()

    # Orders

    def find_ticket(
        self, account: Account | None, instrument: Instrument, client_id: str
    ) -> Ticket | None:
        """The open order with this id, or else the last finished one that is remembered."""
        return None if account is None else self.index.find(account, instrument, client_id)

    def claim_id(self, ticket: Ticket, earlier: Ticket | None) -> None:
        """`earlier` is the finished order that has the id now, if there is one."""
        if earlier is not None:
            self.index.discard(earlier)
        self.index.add(ticket)

    def add_open(self, ticket: Ticket) -> None:
        ticket.account.link(ticket)
        self.open_order_count += 1
        if ticket.tif == GTD:
            self.expiries.add((ticket.expire_ns, ticket.order_id, ticket))

    def forget_excess(self) -> None:
        limit = self.limits.remembered_ids
        while len(self.requests) > limit:
            self.requests.popitem(last=False)
            self.reporter.worked()
        while len(self.finished) > limit:
            self.index.discard(self.finished.popleft())
            self.reporter.worked()

    def _finish(self, ticket: Ticket) -> None:
        ticket.account.unlink(ticket)
        self.open_order_count -= 1
        if ticket.tif == GTD:
            self.expiries.remove((ticket.expire_ns, ticket.order_id, ticket))
        ticket.last_day = ticket.instrument.day
        self.finished.append(ticket)
        self.forget_excess()

    # Listening to the books, which hold nothing but tickets

    def traded(self, resting: Order, incoming: Order, qty: int) -> None:
        maker, taker = cast(Ticket, resting), cast(Ticket, incoming)
        self.reporter.traded(maker, taker, qty)
        if maker.status == FILLED:
            self._finish(maker)
        if taker.status == FILLED:
            self._finish(taker)

    def cancelled(self, order: Order, qty: int, reason: str) -> None:
        ticket = cast(Ticket, order)
        self.reporter.cancelled(ticket, qty, reason)
        self._finish(ticket)

    def worked(self) -> None:
        self.reporter.worked()
