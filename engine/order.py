"""An order, and the places where it can be found.

The numbers below are stored in journals and equal those of the public API. They never change.
"""

from typing import Final, final

BUY: Final = 1
SELL: Final = 2

DAY: Final = 1
GTC: Final = 2
GTD: Final = 3
IOC: Final = 4
FOK: Final = 5

CANCEL_INCOMING: Final = 1
CANCEL_RESTING: Final = 2
CANCEL_BOTH: Final = 3
ALLOW: Final = 4

OPEN: Final = 1
FILLED: Final = 2
CANCELLED: Final = 3

NO_PRICE: Final = 0  # Of a market order.

MAX_QTY: Final = 1_000_000_000_000_000
"""Of an order, fills included, and of a price level. A double holds it exactly."""


@final
class Trader:
    """One account's presence in one book. Orders of the same trader would self-trade."""

    def __init__(self, tenant: str, account: str, symbol: str) -> None:
        self.tenant = tenant
        self.account = account
        self.symbol = symbol
        self.live: dict[str, Order] = {}  # By client id, in order of entry.
        self.finished: dict[str, Order] = {}  # By client id, while the id is remembered.


@final
class Order:
    def __init__(
        self, order_id: int, trader: Trader, client_id: str, side: int, price: int, qty: int
    ) -> None:
        self.order_id = order_id
        self.trader = trader
        self.client_id = client_id
        self.side = side
        self.price = price
        self.open = qty
        self.filled = 0
        self.status = OPEN
        self.tif = DAY
        self.stp = CANCEL_INCOMING
        self.expire_ns = 0
        self.last_day = 0  # The trading day on which it finished.
        self.hidden = False
        self.post_only = False
        # Its place in a queue, while it rests.
        self.level: Level | None = None
        self.ahead: Order | None = None
        self.behind: Order | None = None


@final
class Level:
    """The queue at one price: displayed orders by time, then hidden ones by time."""

    def __init__(self, price: int, rank: int) -> None:
        self.price = price
        self.rank = rank  # Higher is better, on either side.
        self.qty = 0
        self.displayed_qty = 0
        self.first: Order | None = None
        self.last: Order | None = None
        self.last_displayed: Order | None = None

    def join(self, order: Order) -> None:
        ahead = self.last if order.hidden else self.last_displayed
        behind = self.first if ahead is None else ahead.behind
        order.level, order.ahead, order.behind = self, ahead, behind
        if ahead is None:
            self.first = order
        else:
            ahead.behind = order
        if behind is None:
            self.last = order
        else:
            behind.ahead = order
        self.qty += order.open
        if not order.hidden:
            self.last_displayed = order
            self.displayed_qty += order.open

    def leave(self, order: Order) -> None:
        ahead, behind = order.ahead, order.behind
        if ahead is None:
            self.first = behind
        else:
            ahead.behind = behind
        if behind is None:
            self.last = ahead
        else:
            behind.ahead = ahead
        if self.last_displayed is order:
            self.last_displayed = ahead
        self.qty -= order.open
        if not order.hidden:
            self.displayed_qty -= order.open
        order.level, order.ahead, order.behind = None, None, None

    def shrink(self, order: Order, qty: int) -> None:
        order.open -= qty
        self.qty -= qty
        if not order.hidden:
            self.displayed_qty -= qty
