"""Everything that the venue remembers, and the bookkeeping that keeps it bounded.

The state listens to the books: each fill and cancellation becomes an event here, and an order that
has finished moves from its trader's live orders to the remembered ids.
"""

from collections import OrderedDict, deque
from typing import Final, final

from sortedcontainers import SortedList

from quorumex.engine.book import Listener
from quorumex.engine.order import BUY, FILLED, GTD, Order, Trader
from quorumex.venue.checks import check_given, check_name
from quorumex.venue.events import Cancelled, Fill, Limits, Trade
from quorumex.venue.instrument import Instrument
from quorumex.venue.rejection import DUPLICATE, TOO_MANY_ACCOUNTS, UNKNOWN_SYMBOL, Rejection
from quorumex.venue.reporter import Reporter

ORDER_IDS_PER_SHARD: Final = 100_000_000_000_000  # So that no two shards issue the same id.


@final
class Account:
    def __init__(self, tenant: str, name: str) -> None:
        self.tenant = tenant
        self.name = name
        self.enabled = True
        self.traders: dict[str, Trader] = {}  # By symbol, while they hold any order.

    def trader(self, symbol: str) -> Trader:
        trader = self.traders.get(symbol)
        if trader is None:
            trader = self.traders[symbol] = Trader(self.tenant, self.name, symbol)
        return trader


@final
class State(Listener):
    def __init__(self, shard: int) -> None:
        self.reporter = Reporter()
        self.instruments: dict[str, Instrument] = {}
        self.tenants: dict[str, dict[str, Account]] = {}
        self.account_count = 0
        self.open_order_count = 0
        self.last_order_id = shard * ORDER_IDS_PER_SHARD
        self.finished: deque[Order] = deque()  # Oldest first.
        # Order ids by tenant, account and request id. Oldest first.
        self.requests: OrderedDict[tuple[str, str, str], int] = OrderedDict()
        self.expiries: SortedList[tuple[int, int, Order]] = SortedList()  # Time, then order id.
        self.limits = Limits()

    # Lookups

    def instrument(self, symbol: str) -> Instrument:
        instrument = self.instruments.get(symbol)
        if instrument is None:
            check_given("symbol", symbol)
            raise Rejection(UNKNOWN_SYMBOL, f"{symbol} is not listed")
        return instrument

    def find_account(self, tenant: str, name: str) -> Account | None:
        accounts = self.tenants.get(tenant)
        return None if accounts is None else accounts.get(name)

    def find_order(self, account: Account | None, symbol: str, client_id: str) -> Order | None:
        """The live order with this id, or else the last finished one that is remembered."""
        trader = None if account is None else account.traders.get(symbol)
        if trader is None:
            return None
        order = trader.live.get(client_id)
        return trader.finished.get(client_id) if order is None else order

    # Accounts

    def check_new_account(self, name: str) -> None:
        check_name("account", name, self.limits.max_text_length)
        if self.account_count >= self.limits.max_accounts:
            message = f"the shard has reached its limit of {self.limits.max_accounts} accounts"
            raise Rejection(TOO_MANY_ACCOUNTS, message)

    def add_account(self, tenant: str, name: str) -> Account:
        account = self.tenants.setdefault(tenant, {})[name] = Account(tenant, name)
        self.account_count += 1
        return account

    # Request ids

    def check_request(self, tenant: str, account: str, request_id: str) -> None:
        if request_id:
            order_id = self.requests.get((tenant, account, request_id))
            if order_id is not None:
                raise Rejection(DUPLICATE, f"request {request_id} has already been done", order_id)
            check_name("request_id", request_id, self.limits.max_text_length)

    def remember_request(self, tenant: str, account: str, request_id: str, order_id: int) -> None:
        if request_id:
            self.requests[tenant, account, request_id] = order_id
            self.forget_excess()

    # Orders

    def add_live(self, order: Order) -> None:
        order.trader.live[order.client_id] = order
        self.open_order_count += 1
        if order.tif == GTD:
            self.expiries.add((order.expire_ns, order.order_id, order))

    def add_finished(self, order: Order) -> None:
        order.trader.finished[order.client_id] = order
        self.finished.append(order)

    def forget_excess(self) -> None:
        limit = self.limits.remembered_ids
        while len(self.requests) > limit:
            self.requests.popitem(last=False)
            self.reporter.worked()
        while len(self.finished) > limit:
            order = self.finished.popleft()
            trader = order.trader
            if trader.finished.get(order.client_id) is order:  # A later day may have reused the id.
                del trader.finished[order.client_id]
                if not trader.finished and not trader.live:
                    del self.tenants[trader.tenant][trader.account].traders[trader.symbol]
            self.reporter.worked()

    def _finish(self, order: Order) -> None:
        del order.trader.live[order.client_id]
        self.open_order_count -= 1
        if order.tif == GTD:
            self.expiries.remove((order.expire_ns, order.order_id, order))
        order.last_day = self.instruments[order.trader.symbol].day
        self.add_finished(order)
        if len(self.finished) > self.limits.remembered_ids:
            self.forget_excess()

    # Listening to the books

    def traded(self, resting: Order, incoming: Order, qty: int) -> None:
        buy, sell = (incoming, resting) if incoming.side == BUY else (resting, incoming)
        symbol = resting.trader.symbol
        self.reporter.report(
            Trade(symbol, resting.price, qty, incoming.side, _fill(buy), _fill(sell))
        )
        if resting.status == FILLED:
            self._finish(resting)
        if incoming.status == FILLED:
            self._finish(incoming)

    def cancelled(self, order: Order, qty: int, reason: str) -> None:
        who = order.trader
        self.reporter.report(
            Cancelled(
                who.tenant, who.account, who.symbol, order.client_id, order.order_id, qty, reason
            )
        )
        self._finish(order)

    def worked(self) -> None:
        self.reporter.worked()


def _fill(order: Order) -> Fill:
    who = order.trader
    return Fill(who.tenant, who.account, order.client_id, order.order_id, order.open)
