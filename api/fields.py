"""Which fields hold decimals: text in the API, and whole billionths in the venue.

A field's name decides this, in whichever message or struct it appears.
"""

from typing import Final

COMMAND_DECIMALS: Final = frozenset(
    {"price", "tick", "band_percent", "reference_price", "bid", "ask", "stop_price", "trail"}
    | {"limit_offset", "offset", "take_profit", "stop_loss", "percent"}
)
"""The fields of commands that hold one decimal."""

DECIMAL_LISTS: Final = frozenset({"profile"})
"""The fields of commands that hold a list of decimals."""

_OUTPUT_DECIMALS: Final = frozenset({"band_low", "band_high", "seen_price", "working_price"})

DECIMAL_FIELDS: Final = COMMAND_DECIMALS | DECIMAL_LISTS | _OUTPUT_DECIMALS
"""All of the above, and the decimal fields that only events and reads have."""
