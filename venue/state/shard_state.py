"""Everything that one shard remembers, and the bookkeeping that keeps it bounded.

An order that is filled or cancelled leaves its account's open orders. Once any exits of its have
gone too, it is *finished*: it joins the queue of ids waiting to be forgotten.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Final, final

from quorumex.engine.book import Book
from quorumex.engine.listener import Listener
from quorumex.oms.groups import Group
from quorumex.venue.managed.trigger_index import TriggerIndex
from quorumex.venue.orders.validation import check_given, check_name
from quorumex.venue.schema.commands import MARKET_CLOSED, MARKET_OPEN, MAX_TEXT_LENGTH
from quorumex.venue.schema.events import Limits, Quotas, Terms
from quorumex.venue.schema.reject_reasons import (
    DUPLICATE,
    TOO_MANY_ACCOUNTS,
    TOO_OLD,
    UNKNOWN_SYMBOL,
    WRONG_SHARD,
    Rejection,
)
from quorumex.venue.schema.snapshot_rows import PARTLY_DONE, ForgottenRow
from quorumex.venue.schema.symbol_map import MAX_SHARDS, OWNER, SymbolMap, unique_after
from quorumex.venue.state.account import Account
from quorumex.venue.state.event_writer import EventWriter
from quorumex.venue.state.finished_orders import FinishedOrders, GroupKey
from quorumex.venue.state.forgotten_ids import ForgottenIds, raise_mark
from quorumex.venue.state.holdings import Holdings
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import VenueOrder
from quorumex.venue.state.order_index import OrderIndex, key_of
from quorumex.venue.state.timers import EXPIRY, Timers

# Each shard counts in a range of its own. Once it has been sent a symbol, its ids must pass those
# of that symbol's orders, so it goes on above all the ranges, where the shards' ids alternate.
ORDER_IDS_PER_SHARD: Final = 100_000_000_000_000
_ALTERNATING_IDS: Final = MAX_SHARDS * ORDER_IDS_PER_SHARD

RequestKey = tuple[str, str, str, str]  # Tenant, account, symbol and request id.


@final
class ShardState:
    """A shard's instruments, accounts, orders, timers and copy of the symbol map."""

    def __init__(self, shard: int, listener_for: "Callable[[ShardState], Listener]") -> None:
        self.shard = shard
        self.map = SymbolMap()
        self.migration_chunks: list[bytes] = []  # The symbol that is leaving or arriving.
        self.departure = 0  # The last move that this shard was asked to start.
        self.departures: dict[str, int] = {}  # By symbol: the last move that took it from here.
        # Pending syncs: accounts whose kill switch or credit limit other shards have yet to get.
        self.pending_switches: dict[Account, None] = {}
        self.pending_credits: dict[Account, None] = {}
        self.events = EventWriter()
        self.forgotten = ForgottenIds(self.events)
        self.set_limits(Limits())
        self.set_quotas(Quotas())
        self.instruments: dict[str, Instrument] = {}
        self.unclosed_count = 0  # How many of them are not closed.
        self.delisted_count = 0
        self.tenants: dict[str, dict[str, Account]] = {}
        self.disabled_accounts: dict[Account, None] = {}
        self.account_count = 0
        self.open_order_count = 0
        self.last_order_id = shard * ORDER_IDS_PER_SHARD
        self.index = OrderIndex(self.events)
        self.finished = FinishedOrders(self.events)
        self.requests: OrderedDict[RequestKey, int] = OrderedDict()  # Order ids. Oldest first.
        self.request_times: dict[RequestKey, int] = {}  # For those that have a first-send time.
        self.timers = Timers()
        self._accounts_by_number: list[Account] = []
        self._tenant_holdings: dict[str, Holdings] = {}
        self._groups: dict[GroupKey, Group] = {}
        self._listener_for = listener_for
        self._listings = 0

    def set_limits(self, limits: Limits) -> None:
        self.limits = limits
        # Copies of the limits that every order needs, where compiled code reads them fastest.
        self.max_open_orders: int = limits.max_open_orders
        self.max_text_length: int = limits.max_text_length
        self._remembered_ids: int = limits.remembered_ids
        self.forgotten.set_remembered_ids(limits.remembered_ids)

    def set_quotas(self, quotas: Quotas) -> None:
        self.quotas = quotas
        self.account_open_orders: int = quotas.account_open_orders
        self.tenant_open_orders: int = quotas.tenant_open_orders
        self.work_unit_ns: int = 1_000_000_000 // quotas.account_work
        self.has_default_credit: bool = quotas.default_credit_limit != ""

    def is_only_shard(self) -> bool:
        """Whether the cluster has one shard.

        A shard other than 0 knows that it does not, even before it has the map.
        """
        return self.shard == OWNER and len(self.map.shards) == 1

    def next_order_id(self) -> int:
        self.last_order_id += 1 if self.last_order_id < _ALTERNATING_IDS else MAX_SHARDS
        return self.last_order_id

    def skip_order_ids_past(self, order_id: int) -> None:
        """Make all later order ids higher than `order_id`, which another shard has issued."""
        highest = max(order_id, self.last_order_id, _ALTERNATING_IDS)
        self.last_order_id = unique_after(highest, self.shard)

    # Instruments

    def instrument(self, symbol: str) -> Instrument:
        """Return an instrument, even a delisted one, or reject the command."""
        instrument = self.instruments.get(symbol)
        if instrument is None:
            check_given("symbol", symbol)
            self.check_routed_here(symbol)
            raise Rejection(UNKNOWN_SYMBOL, f"{symbol} is not listed")
        return instrument

    def listed(self, symbol: str) -> Instrument:
        """Return a listed instrument, or reject the command."""
        instrument = self.instrument(symbol)
        instrument.check_listed()
        return instrument

    def listed_count(self) -> int:
        return len(self.instruments) - self.delisted_count

    def set_delisted(self, instrument: Instrument, *, is_delisted: bool) -> None:
        self.delisted_count += int(is_delisted) - int(instrument.is_delisted)
        instrument.is_delisted = is_delisted

    def is_routed_here(self, symbol: str) -> bool:
        """Whether commands for this symbol belong on this shard.

        A name that no symbol could have belongs on any, since any can reject it.
        """
        if symbol in self.instruments or not 0 < len(symbol) <= MAX_TEXT_LENGTH:
            return True
        return self.map.shard_of(symbol) == self.shard and not self.map.is_moving(symbol)

    def check_routed_here(self, symbol: str) -> None:
        if not self.is_routed_here(symbol):
            where = "moving" if self.map.is_moving(symbol) else f"not on shard {self.shard}"
            raise Rejection(WRONG_SHARD, f"{symbol} is {where}")

    def add_instrument(self, terms: Terms) -> Instrument:
        listener_for = self._listener_for
        book, triggers = Book(listener_for(self)), TriggerIndex(self.events.count_work)
        self._listings += 1
        instrument = Instrument(self._listings, terms, book, triggers)
        self.instruments[terms.symbol] = instrument
        return instrument

    def set_market_state(self, instrument: Instrument, target: int) -> None:
        self.unclosed_count += int(instrument.state == MARKET_CLOSED) - int(target == MARKET_CLOSED)
        instrument.state, instrument.book.is_trading = target, target == MARKET_OPEN

    # Accounts

    def find_account(self, tenant: str, name: str) -> Account | None:
        accounts = self.tenants.get(tenant)
        return None if accounts is None else accounts.get(name)

    def account(self, tenant: str, name: str) -> Account:
        """Return an account, or validate and build a new one.

        A new one is no part of the state until it is passed to `register_account`.
        """
        account = self.find_account(tenant, name)
        if account is not None:
            return account
        check_name("account", name, self.max_text_length)
        if self.account_count >= self.limits.max_accounts:
            message = f"the shard has reached its limit of {self.limits.max_accounts} accounts"
            raise Rejection(TOO_MANY_ACCOUNTS, message)
        return self.new_account(tenant, name)

    def new_account(self, tenant: str, name: str) -> Account:
        """Build an account that is yet to be registered, whatever the cap."""
        account = Account(self.account_count, tenant, name)
        account.tenant_holdings = self._tenant_holdings.get(tenant, account.tenant_holdings)
        return account

    def ensure_account(self, tenant: str, name: str) -> Account:
        """Return an account that exists on another shard or in a snapshot, adding it if need be.

        The cap on accounts does not apply.
        """
        account = self.find_account(tenant, name) or self.new_account(tenant, name)
        self.register_account(account)
        return account

    def accounts(self) -> Iterator[Account]:
        for named in self.tenants.values():
            for account in named.values():
                yield account
                self.events.count_work()

    def set_switch(self, account: Account, stamp: int, *, enabled: bool) -> None:
        """Record the setting of an account's kill switch."""
        account.enabled, account.switch_stamp = enabled, stamp
        if enabled:
            self.disabled_accounts.pop(account, None)
        else:
            self.disabled_accounts[account] = None

    def register_account(self, account: Account) -> None:
        """Add an account to the state, if it is new."""
        if account.number == self.account_count:
            self.tenants.setdefault(account.tenant, {})[account.name] = account
            self._tenant_holdings[account.tenant] = account.tenant_holdings
            self._accounts_by_number.append(account)
            self.account_count += 1

    # Request ids

    def check_request(self, key: RequestKey) -> None:
        """Reject a request id that has been used, or is not a valid name."""
        order_id = self.requests.get(key)
        if order_id is not None:
            if order_id == PARTLY_DONE:
                message = f"request {key[3]} was done on some shards, and orders have since moved"
                raise Rejection(TOO_OLD, message)
            raise Rejection(DUPLICATE, f"request {key[3]} has already been done", order_id)
        check_name("request_id", key[3], self.max_text_length)

    def remember_request(self, key: RequestKey, order_id: int, first_sent_ns: int) -> None:
        self.requests[key] = order_id
        if first_sent_ns:
            self.request_times[key] = first_sent_ns
        self.forget_excess()

    # Groups

    def find_group(self, order: VenueOrder, name: str) -> Group | None:
        return self._groups.get(_group_key(order, name))

    def remember_group(self, order: VenueOrder, name: str) -> Group:
        """Return the named group, creating it if need be, and keep it while the order is known."""
        group = self._groups.setdefault(_group_key(order, name), Group())
        group.remembered += 1
        return group

    # Orders

    def find_order(
        self, account: Account | None, instrument: Instrument, client_id: str
    ) -> VenueOrder | None:
        """Return the live order with this id, or else a copy of the last finished one, if any."""
        if account is None:
            return None
        key = key_of(account, instrument, client_id)
        live = self.index.find(key, account, instrument, client_id)
        return self.finished.find(key, account, instrument, client_id, 0) if live is None else live

    def claim_id(self, order: VenueOrder) -> None:
        """Index an order by its client id."""
        order.key = key_of(order.account, order.instrument, order.client_id)
        self.index.add(order)

    def add_open(self, order: VenueOrder) -> None:
        order.account.link(order)
        self.open_order_count += 1
        if order.expire_ns:
            self.timers.add((order.expire_ns, order.order_id, EXPIRY, order))

    def remove_open(self, order: VenueOrder) -> None:
        order.account.unlink(order)
        self.open_order_count -= 1
        if order.expire_ns:
            self.timers.remove((order.expire_ns, order.order_id, EXPIRY, order))

    def move_to_finished(self, order: VenueOrder) -> None:
        """Move an order from the index to the finished orders. Later changes to it are lost."""
        order.last_day = order.instrument.day
        self.index.discard(order)
        self.remember(order)
        self.forget_excess()

    def remember(self, finished: VenueOrder) -> None:
        self.finished.add(finished, _group_of(finished))

    def forget_excess(self) -> None:
        """Forget the oldest request ids and finished orders beyond `remembered_ids`."""
        limit = self._remembered_ids
        while len(self.requests) > limit:
            self._forget_oldest_request()
            self.events.count_work()
        while self.finished.count() > limit:
            self._forget_oldest_order()
            self.events.count_work()

    def _forget_oldest_request(self) -> None:
        key, _ = self.requests.popitem(last=False)
        sent_ns = self.request_times.pop(key, 0)
        account = self.find_account(key[0], key[1]) if sent_ns else None
        if account is not None:
            self.forgotten.add(account, ForgottenRow(*key, True, sent_ns))

    def _forget_oldest_order(self) -> None:
        finished = self.finished
        sent_ns: int = finished.oldest_first_sent_ns()
        if sent_ns:
            account = self._accounts_by_number[finished.oldest_account_number()]
            if self.forgotten.is_recent(sent_ns):
                row = finished.oldest_row()
                names = row.tenant, row.account, row.symbol, row.client_id
                self.forgotten.add(account, ForgottenRow(*names, False, sent_ns))
            else:
                raise_mark(account, sent_ns)
        self._leave_group(finished.forget_oldest())

    def forget_finished(self, finished: FinishedOrders) -> None:
        """Forget finished orders whose symbol is leaving this shard."""
        while finished.count():
            self._leave_group(finished.forget_oldest())
            self.events.count_work()

    def forget_live(self, order: VenueOrder) -> None:
        """Forget a live order whose symbol is leaving this shard."""
        self.index.discard(order)
        self._leave_group(_group_of(order))

    def _leave_group(self, key: GroupKey | None) -> None:
        if key is not None:
            group = self._groups[key]
            group.remembered -= 1
            if not group.remembered:
                del self._groups[key]


def issuer_of(order_id: int) -> int:
    """Return the shard that gave out an order id."""
    return order_id // ORDER_IDS_PER_SHARD if order_id < _ALTERNATING_IDS else order_id % MAX_SHARDS


def _group_key(order: VenueOrder, name: str) -> GroupKey:
    return order.account.number, order.instrument.number, name


def _group_of(order: VenueOrder) -> GroupKey | None:
    managed = order.managed
    if managed is None or managed.group is None:
        return None
    return _group_key(order, managed.instructions.group or "")
