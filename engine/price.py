"""Parses and formats prices, which are integers: billionths of the currency unit.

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
    """Convert decimal text to billionths, or to MALFORMED, TOO_PRECISE or TOO_LARGE."""
    match = _match(text)
    if match is None:
        return MALFORMED
    price = _billionths(match)
    if price is None:
        return TOO_PRECISE
    if price > MAX_PRICE:
        return TOO_LARGE
    return -price if match[1] == "-" else price


def parse_amount(text: str) -> int | None:
    """Convert a sum of money, which may be far larger than any price, to billionths.

    Returns None if the text is malformed, negative or too precise.
    """
    match = _match(text)
    return None if match is None or match[1] == "-" else _billionths(match)


def _match(text: str) -> re.Match[str] | None:
    return _DECIMAL.fullmatch(text) if len(text) <= _MAX_TEXT_LENGTH else None


def _billionths(match: re.Match[str]) -> int | None:
    fraction = (match[3] or "").rstrip("0")
    return None if len(fraction) > DECIMALS else int(match[2] + fraction.ljust(DECIMALS, "0"))


def format_price(price: int) -> str:
    """Return the shortest exact text for a price: no exponent, and no trailing zeros."""
    whole, fraction = divmod(abs(price), ONE)
    sign = "-" if price < 0 else ""
    digits = str(fraction).rjust(DECIMALS, "0").rstrip("0")
    return f"{sign}{whole}.{digits}" if digits else f"{sign}{whole}"
