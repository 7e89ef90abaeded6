"""Average-cost accounting of a position, shared by the credit check and the ledger."""


def cost_after_fill(position_qty: int, cost: int, fill_qty: int, price: int) -> int:
    """Return a position's total cost after a fill.

    A short position and a sale have negative quantities; a cost is never negative. The part of the
    fill that closes the position releases its share of the cost, rounded down. The rest adds to
    the cost at the fill's price.
    """
    held, traded = abs(position_qty), abs(fill_qty)
    closed = min(held, traded) if (position_qty < 0) != (fill_qty < 0) else 0
    if closed:
        cost -= cost * closed // held
    return cost + (traded - closed) * price
