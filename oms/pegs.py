"""Pegged orders. `target_price` prices one from a quote, and `Peg.decide` picks the action.

A peg that cannot be priced is *on hold*: it is open, but out of the book.

| State | On a price | On the same price | On a hold |
|---|---|---|---|
| `ON_HOLD` | `SUBMIT`, and is `PENDING` | | `NOTHING` |
| `EXECUTING` | `REPLACE`, and is `MODIFYING` | `NOTHING` | `WITHDRAW`, and is `ON_HOLD` |

`PENDING` and `MODIFYING` last until the order is put in the book, later in the same step. A price
beyond the limit gives `CONVERT` in either state, and the peg is then `CANCELLED`: its order goes
on as a plain one.
"""

from typing import Final, final

from mypy_extensions import mypyc_attr

from quorumex.engine.order import BUY, NO_PRICE

# These numbers are stored, and the kinds and actions equal those of the public API.
PRIMARY: Final = 1
MARKET: Final = 2
MIDPOINT: Final = 3
DARK: Final = 4

NOTHING: Final = 0
SUBMIT: Final = 1
REPLACE: Final = 2
WITHDRAW: Final = 3
CONVERT: Final = 4

ON_HOLD: Final = 1
PENDING: Final = 2
EXECUTING: Final = 3
MODIFYING: Final = 4
CANCELLED: Final = 5

# Why a peg is on hold.
NOT_OPEN: Final = "not_open"
ONE_SIDED: Final = "one_sided"
LOCKED_OR_CROSSED: Final = "locked_or_crossed"
HALF_TICK: Final = "half_tick"
OUTSIDE_BAND: Final = "outside_band"


@final
class Quote:
    """The best bid and ask that pegs follow, and whether the market is open."""

    def __init__(self, bid: int, ask: int, is_open: bool) -> None:
        self.bid = bid
        self.ask = ask
        self.is_open = is_open

    def equals(self, bid: int, ask: int, is_open: bool) -> bool:
        return self.bid == bid and self.ask == ask and self.is_open == is_open


@final
class Grid:
    """The prices at which an instrument lets an order rest."""

    def __init__(self, tick: int, lowest: int, highest: int, has_half_ticks: bool) -> None:
        self.tick = tick
        self.lowest = lowest
        self.highest = highest
        self.has_half_ticks = has_half_ticks  # For midpoint pegs only.


@final
@mypyc_attr(acyclic=True)
class Peg:
    """The state machine of one pegged order."""

    def __init__(self, kind: int, side: int, offset: int, limit: int) -> None:
        self.kind = kind
        self.side = side
        self.offset = offset
        self.limit = limit  # Or NO_PRICE.
        self.state = ON_HOLD
        self.price = NO_PRICE  # Its latest. A market peg never retreats from it, even after a hold.
        self.hold_reason = ""  # Why its last decision was to hold, or "".

    def decide(self, quote: Quote, grid: Grid) -> int:
        """Reprice the peg from a quote, and return the action to take on its order."""
        price, self.hold_reason, converts = target_price(self, quote, grid)
        was_working = self.state == EXECUTING
        if self.hold_reason:
            self.state = ON_HOLD
            return WITHDRAW if was_working else NOTHING
        if converts:
            self.state, self.price = CANCELLED, price
            return CONVERT
        if was_working and price == self.price:
            return NOTHING
        self.state, self.price = MODIFYING if was_working else PENDING, price
        return REPLACE if was_working else SUBMIT

    def placed(self) -> None:
        """Record that the order has been put in the book at the price that was decided."""
        if self.state in (PENDING, MODIFYING):
            self.state = EXECUTING

    def pulled(self) -> None:
        """Record that its owner has taken the order out of the book, to pause or change it."""
        self.state = ON_HOLD


def target_price(peg: Peg, quote: Quote, grid: Grid) -> tuple[int, str, bool]:
    """Return (price, reason to hold, whether the peg becomes a plain limit order).

    If there is a reason to hold, the price is NO_PRICE. Otherwise the reason is empty.
    """
    bid, ask, buys = quote.bid, quote.ask, peg.side == BUY
    if not quote.is_open:
        return NO_PRICE, NOT_OPEN, False
    if NO_PRICE in (bid, ask):
        return NO_PRICE, ONE_SIDED, False
    if bid >= ask:
        return NO_PRICE, LOCKED_OR_CROSSED, False

    if peg.kind == PRIMARY:
        price = bid + peg.offset if buys else ask - peg.offset
    elif peg.kind == MARKET:
        price = ask + peg.offset if buys else bid - peg.offset
        if peg.price != NO_PRICE:
            price = max(price, peg.price) if buys else min(price, peg.price)
    elif grid.has_half_ticks or (bid + ask) % (2 * grid.tick) == 0:
        price = (bid + ask) // 2 + peg.offset
    else:
        return NO_PRICE, HALF_TICK, False

    if peg.limit != NO_PRICE and (price > peg.limit if buys else price < peg.limit):
        return peg.limit, "", True
    if price < grid.lowest or price > grid.highest:
        return NO_PRICE, OUTSIDE_BAND, False
    return price, "", False
