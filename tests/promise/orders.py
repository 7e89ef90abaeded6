"""The symbols that the fixtures list, and orders for them."""

from decimal import Decimal

from quorumex.client import NewOrder, Side, TimeInForce

# With two shards, the first two hash to shard 0 and the third to shard 1.
SYMBOLS = ACME, ALSO_ON_0, ON_1 = "ACME", "D", "X"


def bid(order_id, symbol=ACME, qty=1, **fields):
    """Return an order of ann's to buy at 1, which outlasts a close."""
    fields = {"tif": TimeInForce.GTC} | fields
    return NewOrder("ann", symbol, Side.BUY, qty, Decimal(1), id=order_id, **fields)


def offer(qty):
    return NewOrder("bob", ACME, Side.SELL, qty, Decimal(1))


def open_ids(client):
    return [order.id for order in client.open_orders("ann")]
