"""Prices are integers: billionths of the currency unit.

A tick has at most eight decimals, so half a tick is always a whole number. The largest price is
small enough for the sum of any two to fit in 64 bits.

`parse_price` never fails. Text that is no price maps to a value outside the valid range, so that
it reaches the venue, and is rejected there in its turn like any other bad order.
"""

import re
from typing import Final

DECIMALS: Final = 9
ONE: Final = 1_000_000_000
MAX_PRICE: Final = 1_000_000_000_000_000_000

TOO_LARGE: Final = MAX_PRICE + 1
TOO_PRECISE: Final = MAX_PRICE + 2
MALFORMED: Final = MAX_PRICE + 3

_MAX_TEXT_LENGTH: Final = 64
_DECIMAL: Final = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?")


def parse_price(text: str) -> int:
    return _parse(text, MAX_PRICE)


def parse_amount(text: str) -> int | None:
    """A sum of money, which may be far larger than any price. None if the text is none."""
    amount = _parse(text, 0)
    return None if amount < 0 or amount in (TOO_PRECISE, MALFORMED) else amount


def _parse(text: str, largest: int) -> int:
    match = _DECIMAL.fullmatch(text) if len(text) <= _MAX_TEXT_LENGTH else None
    if match is None:
        return MALFORMED
    fraction = (match[3] or "").rstrip("0")
    if len(fraction) > DECIMALS:
        return TOO_PRECISE
    price = int(match[2] + fraction.ljust(DECIMALS, "0"))
    if largest and price > largest:
        return TOO_LARGE
    return -price if match[1] == "-" else price


def format_price(price: int) -> str:
    """The shortest exact form: no exponent, and no trailing zeros."""
    whole, fraction = divmod(abs(price), ONE)
    sign = "-" if price < 0 else ""
    digits = str(fraction).rjust(DECIMALS, "0").rstrip("0")
    return f"{sign}{whole}.{digits}" if digits else f"{sign}{whole}"
