"""The fields whose name in the API differs from their name in the venue's structs."""

from typing import Final

API_NAMES: Final = {
    "client_id": "client_order_id",
    "open": "open_qty",
    "filled": "filled_qty",
    "order_type": "type",
}
