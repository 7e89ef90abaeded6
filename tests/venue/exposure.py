"""Works out accounts' exposures from scratch, from the trades and the views of open orders."""

from collections import defaultdict

from quorumex.engine.order import AT_OPEN, SELL
from quorumex.engine.price import ONE
from quorumex.venue.schema import commands as c
from quorumex.venue.schema import events as e

_ABOVE_ALL_PRICES = 120 * ONE


class Exposures:
    """An independent calculation to check the venue's credit exposures against."""

    def __init__(self):
        self._positions = defaultdict(lambda: (0, 0))  # Quantity and cost.
        self._may_have_waited = set()  # Orders that were open while their book did not trade.

    def follow(self, events):
        for event in events:
            if isinstance(event, e.Trade):
                self._fill((event.buy.account, event.symbol), event.qty, event.price)
                self._fill((event.sell.account, event.symbol), -event.qty, event.price)

    def bounds(self, account, orders, books):
        """Return the least and the most that an account's exposure can be.

        They differ only by what the views do not show: a past price, or the lack of one.
        """
        least = most = sum(
            cost for (name, _), (_, cost) in self._positions.items() if name == account
        )
        for order in orders:
            book = books[order.symbol]
            if order.tif >= AT_OPEN or book.state != c.MARKET_OPEN:
                self._may_have_waited.add(order.order_id)
            stop_price = 0 if order.order_type == c.TRAILING_STOP else order.stop_price
            price = max(order.price, order.working_price) or stop_price or book.last_price
            has_waited = order.side == SELL and order.order_id in self._may_have_waited
            least += order.open * price
            most += order.open * (_ABOVE_ALL_PRICES if has_waited or not price else price)
        return least, most

    def _fill(self, key, qty, price):
        held, cost = self._positions[key]
        if held * qty >= 0:
            cost += abs(qty) * price
        elif abs(qty) <= abs(held):
            cost -= cost * abs(qty) // abs(held)
        else:
            cost = abs(held + qty) * price
        self._positions[key] = held + qty, cost
