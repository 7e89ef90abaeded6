"""A reference model of the market rules, written as plainly as possible with no thought for speed.

It shares no code with the venue. Events are tuples, and a rejection is only ("rejected",).
"""

from dataclasses import dataclass
from itertools import count

BUY, SELL = 1, 2
DAY, GTC, GTD, IOC, FOK = 1, 2, 3, 4, 5
CANCEL_INCOMING, CANCEL_RESTING, CANCEL_BOTH, ALLOW = 1, 2, 3, 4
CLOSED, OPEN, HALTED = 1, 2, 3
MARKET = 2


class Refuse(Exception):
    """The model rejects the command."""


def require(condition):
    if not condition:
        raise Refuse


@dataclass(eq=False)
class Order:
    account: str
    symbol: str
    id: str
    side: int
    price: int | None
    open: int
    tif: int
    stp: int
    hidden: bool
    post_only: bool
    expire_ns: int | None
    arrival: int = 0
    filled: int = 0


class Model:
    """A naive exchange for plain orders, with a method named after each command."""

    def __init__(self, symbols, tick, lot, max_qty, low, high):
        self.tick, self.lot, self.max_qty, self.low, self.high = tick, lot, max_qty, low, high
        self.states = dict.fromkeys(symbols, OPEN)
        self.orders = []  # Open ones, in order of entry.
        self.used_ids = set()
        self.used_requests = set()
        self.disabled = set()
        self.now = 0
        self.arrivals = count()

    def apply(self, command):
        self.events = []
        request = [getattr(command, field, "") for field in ("account", "symbol", "request_id")]
        try:
            require(tuple(request) not in self.used_requests)
            getattr(self, type(command).__name__)(command)
        except Refuse:
            return [("rejected",)]
        if request[-1]:
            self.used_requests.add(tuple(request))
        return self.events

    def advance(self, ns):
        self.events = []
        self.now += ns
        due = [order for order in self.orders if order.tif == GTD and order.expire_ns <= self.now]
        for order in sorted(due, key=lambda order: order.expire_ns):
            self.cancel(order)
        return self.events

    def book(self, symbol, side):
        levels = {}
        for order in self.queue(symbol, side):
            if not order.hidden:
                levels[order.price] = levels.get(order.price, 0) + order.open
        return list(levels.items())

    def NewOrder(self, c):
        require(self.states.get(c.symbol) == OPEN and c.account not in self.disabled)
        require((c.account, c.symbol, c.client_id) not in self.used_ids)
        self.check_qty(c.qty)
        require(c.expire_ns is None or c.expire_ns > self.now)
        require((c.tif == GTD) == (c.expire_ns is not None))
        if c.order_type == MARKET:
            require(c.price is None and not c.hidden and not c.post_only)
        else:
            self.check_price(c.price)
        order = Order(
            *(c.account, c.symbol, c.client_id, c.side, c.price, c.qty, c.tif or DAY),
            *(c.stp or CANCEL_INCOMING, c.hidden, c.post_only, c.expire_ns),
        )
        require(not (c.post_only and (c.tif in (IOC, FOK) or self.reachable(order, c.price))))
        self.used_ids.add((c.account, c.symbol, c.client_id))
        self.orders.append(order)
        self.events.append(("accepted", order.id))
        self.enter(order)

    def Cancel(self, c):
        self.cancel(self.find(c))

    def Reduce(self, c):
        order = self.find(c)
        require(self.states[c.symbol] == OPEN)
        if c.qty >= order.open:
            return self.cancel(order)
        self.check_qty(c.qty)
        order.open -= c.qty
        self.events.append(("amended", order.id, order.open))

    def Amend(self, c):
        order, price = self.find_with_price(c)
        total = order.filled + order.open if c.qty is None else c.qty
        if 0 <= total <= order.filled:
            return self.cancel(order)
        if c.qty is not None:
            self.check_qty(total)
        if price == order.price and total - order.filled <= order.open:
            order.open = total - order.filled
            self.events.append(("amended", order.id, order.open))
        else:
            self.requeue(order, price, total - order.filled)

    def Replace(self, c):
        order, price = self.find_with_price(c)
        if c.qty is not None:
            self.check_qty(c.qty)
        self.requeue(order, price, c.qty or order.open)

    def MassCancel(self, c):
        require(not c.symbol or c.symbol in self.states)
        for order in list(self.orders):
            matches = c.symbol in ("", order.symbol) and c.side in (0, order.side)
            if order.account == c.account and matches:
                self.cancel(order)

    def SetAccount(self, c):
        (self.disabled.discard if c.enabled else self.disabled.add)(c.account)
        for order in list(self.orders):
            if order.account in self.disabled:
                self.cancel(order)

    def SetMarketState(self, c):
        require(c.symbol in self.states)
        if self.states[c.symbol] == CLOSED and c.state != CLOSED:
            self.used_ids = {key for key in self.used_ids if key[1] != c.symbol}
            self.used_ids |= {(order.account, order.symbol, order.id) for order in self.orders}
        self.states[c.symbol] = c.state
        if c.state == CLOSED:
            for order in self.queue(c.symbol, BUY) + self.queue(c.symbol, SELL):
                if order.tif == DAY:
                    self.cancel(order)

    def check_qty(self, qty):
        require(0 < qty <= self.max_qty and qty % self.lot == 0)

    def check_price(self, price):
        require(price is not None and self.low <= price <= self.high and price % self.tick == 0)

    def find(self, c):
        for order in self.orders:
            if (order.account, order.symbol, order.id) == (c.account, c.symbol, c.client_id):
                return order
        raise Refuse

    def find_with_price(self, c):
        order = self.find(c)
        require(self.states[c.symbol] == OPEN and (c.qty, c.price) != (None, None))
        price = order.price if c.price is None else c.price
        self.check_price(price)
        return order, price

    def queue(self, symbol, side):
        orders = [o for o in self.orders if (o.symbol, o.side) == (symbol, side)]
        sign = -1 if side == BUY else 1
        return sorted(orders, key=lambda o: (sign * o.price, o.hidden, o.arrival))

    def reachable(self, order, price):
        """Return the resting orders that an order at this price could trade with, best first."""
        if order.side == BUY:
            return [o for o in self.queue(order.symbol, SELL) if o.price <= (price or self.high)]
        return [o for o in self.queue(order.symbol, BUY) if o.price >= (price or self.low)]

    def requeue(self, order, price, qty):
        require(not (order.post_only and self.reachable(order, price)))
        order.price, order.open = price, qty
        self.events.append(("amended", order.id, qty))
        self.enter(order)

    def enter(self, order):
        order.arrival = next(self.arrivals)
        others = self.reachable(order, order.price)
        own = [o for o in others if o.account == order.account and order.stp != ALLOW]
        if order.tif == FOK:
            stop = others.index(own[0]) if own and order.stp != CANCEL_RESTING else len(others)
            if sum(o.open for o in others[:stop] if o not in own) < order.open:
                return self.cancel(order)

        for other in others:
            if order.open == 0:
                break
            if other not in own:
                self.trade(order, other)
                continue
            if order.stp in (CANCEL_RESTING, CANCEL_BOTH):
                self.cancel(other)
            if order.stp in (CANCEL_INCOMING, CANCEL_BOTH):
                self.cancel(order)
        if order.open and (order.price is None or order.tif in (IOC, FOK)):
            self.cancel(order)

    def trade(self, incoming, resting):
        qty = min(incoming.open, resting.open)
        buy, sell = (incoming, resting) if incoming.side == BUY else (resting, incoming)
        self.events.append(("trade", resting.price, qty, buy.id, sell.id, incoming.side))
        for order in (buy, sell):
            order.open -= qty
            order.filled += qty
            if order.open == 0:
                self.orders.remove(order)

    def cancel(self, order):
        self.events.append(("cancelled", order.id, order.open))
        order.open = 0
        self.orders.remove(order)
