"""A listed symbol: its terms, its market state and its book."""

from typing import Final, final

from quorumex.engine.book import Book
from quorumex.engine.order import BUY, MAX_QTY
from quorumex.engine.price import MAX_PRICE, ONE, format_price
from quorumex.venue import rejection
from quorumex.venue.checks import check_price, check_qty
from quorumex.venue.commands import MARKET_CLOSED, MARKET_HALTED, AddInstrument, encode
from quorumex.venue.events import Terms
from quorumex.venue.rejection import Rejection

_DEFAULT_TICK: Final = 10_000_000  # 0.01
_TICK_STEP: Final = 10  # Keeps half a tick a whole number.


@final
class Instrument:
    def __init__(self, number: int, terms: Terms, book: Book) -> None:
        self.number = number  # Tells instruments apart inside this process. It is never stored.
        self.symbol = terms.symbol
        self.encoded_symbol = encode(terms.symbol)
        self.book = book
        self.state = MARKET_CLOSED
        self.day = 0  # Counts trading days. A new one starts on leaving the closed state.
        self.terms = terms
        # The terms again, where compiled code reads them fastest.
        self._tick = self._lot = self._max_qty = self._lowest = self._highest = 0
        self.set_terms(terms)

    def set_terms(self, terms: Terms) -> None:
        self.terms = terms
        self._tick, self._lot, self._max_qty = terms.tick, terms.lot, terms.max_qty
        self._lowest = terms.band_low or terms.tick
        self._highest = terms.band_high or MAX_PRICE

    def sweep_limit(self, side: int) -> int:
        """How far a market order may go."""
        return self._highest if side == BUY else self._lowest

    def check_open(self) -> None:
        if self.state == MARKET_CLOSED:
            raise Rejection(rejection.MARKET_CLOSED, f"{self.symbol} is closed")
        if self.state == MARKET_HALTED:
            message = f"{self.symbol} is halted, and takes only cancels"
            raise Rejection(rejection.MARKET_HALTED, message)

    def check_price(self, price: int) -> None:
        check_price("price", price)
        if price % self._tick:
            message = f"price {format_price(price)} is not a multiple of the tick"
            raise Rejection(rejection.OFF_TICK, f"{message}, {format_price(self._tick)}")
        if price < self._lowest or price > self._highest:
            band = f"{format_price(self._lowest)} to {format_price(self._highest)}"
            message = f"price {format_price(price)} is outside the band, {band}"
            raise Rejection(rejection.OUTSIDE_BAND, message)

    def check_qty(self, qty: int) -> None:
        check_qty("qty", qty, self._max_qty)
        self.check_lot(qty)

    def check_lot(self, qty: int) -> None:
        if qty % self._lot:
            message = f"qty {qty} is not a multiple of the lot, {self._lot}"
            raise Rejection(rejection.OFF_LOT, message)

    def check_room(self, side: int, price: int, added_qty: int) -> None:
        if self.book.ladder(side).qty_at(price) + added_qty > MAX_QTY:
            message = f"the total at {format_price(price)} would be more than {MAX_QTY}"
            raise Rejection(rejection.LEVEL_FULL, message)

    def check_post_only(self, side: int, price: int) -> None:
        if self.book.would_cross(side, price):
            message = f"a post-only order at {format_price(price)} would trade"
            raise Rejection(rejection.WOULD_TRADE, message)


def terms_of(command: AddInstrument) -> Terms:
    """Validate a listing, and fill in its defaults."""
    tick = _DEFAULT_TICK if command.tick is None else command.tick
    lot = 1 if command.lot is None else command.lot
    max_qty = MAX_QTY if command.max_qty is None else command.max_qty
    check_price("tick", tick)
    if tick % _TICK_STEP:
        raise Rejection(rejection.BAD_PRICE, "tick has more than 8 decimals")
    check_qty("lot", lot)
    check_qty("max_qty", max_qty)
    if max_qty < lot:
        raise Rejection(rejection.BAD_QTY, "max_qty is less than one lot")

    percent, reference = command.band_percent, command.reference_price
    if percent is None and reference is None:
        return Terms(command.symbol, tick, lot, max_qty, 0, 0, 0, 0)
    if percent is None or reference is None:
        raise Rejection(rejection.MISSING_FIELD, "a band needs band_percent and reference_price")
    check_price("band_percent", percent)
    check_price("reference_price", reference)
    reach = reference * percent // (100 * ONE)
    low = max(tick, -((reach - reference) // tick) * tick)
    high = min(MAX_PRICE, reference + reach) // tick * tick
    if low > high:
        raise Rejection(rejection.BAD_FIELD, "the band holds no multiple of the tick")
    return Terms(command.symbol, tick, lot, max_qty, percent, reference, low, high)
