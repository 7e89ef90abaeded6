"""Checks on single fields. Each returns quietly or raises a `Rejection` that names the field."""

from quorumex.engine.order import MAX_QTY
from quorumex.engine.price import DECIMALS, MALFORMED, MAX_PRICE, TOO_PRECISE, format_price
from quorumex.venue.schema.reject_reasons import (
    BAD_FIELD,
    BAD_PRICE,
    BAD_QTY,
    MISSING_FIELD,
    OFF_TICK,
    Rejection,
)


def check_given(field: str, text: str) -> None:
    if not text:
        raise Rejection(MISSING_FIELD, f"{field} is missing")


def check_name(field: str, text: str, max_length: int) -> None:
    """Reject a name that is empty, too long or has a control character, before it is stored."""
    check_given(field, text)
    if len(text) > max_length:
        raise Rejection(BAD_FIELD, f"{field} is longer than {max_length} characters")
    for position in range(len(text)):
        # Not `isprintable`, whose answer changes with Python's version of Unicode.
        code = ord(text[position])
        if code < 0x20 or 0x7F <= code < 0xA0:
            raise Rejection(BAD_FIELD, f"{field} has a control character")


def check_choice(field: str, value: int, highest: int) -> None:
    """Reject an enumerated value that is out of range. 0, for "not given", passes."""
    if value < 0 or value > highest:
        raise Rejection(BAD_FIELD, f"{field} has no value {value}")


def check_price(field: str, price: int) -> None:
    if 0 < price <= MAX_PRICE:
        return
    if price == MALFORMED:
        raise Rejection(BAD_PRICE, f"{field} is not a decimal number such as 101.25")
    if price == TOO_PRECISE:
        raise Rejection(OFF_TICK, f"{field} has more than {DECIMALS} decimals")
    raise Rejection(BAD_PRICE, f"{field} must be above 0 and at most {format_price(MAX_PRICE)}")


def check_range(field: str, value: int, lowest: int, highest: int) -> None:
    if value < lowest or value > highest:
        raise Rejection(BAD_FIELD, f"{field} must be from {lowest} to {highest}")


def check_qty(field: str, qty: int, max_qty: int = MAX_QTY) -> None:
    if qty < 1 or qty > max_qty:
        raise Rejection(BAD_QTY, f"{field} must be from 1 to {max_qty}")
