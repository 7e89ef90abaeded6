"""Events as JSON lines. `match` and `send` both print through this, so they cannot differ."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO, Final

import msgspec

from quorumex.client.enums import WORDS
from quorumex.v1.commands_pb2 import Result
from quorumex.v1.events_pb2 import Event, Trade
from quorumex.v1.exchange_pb2 import GetBookResponse

_SIDES: Final = WORDS["Side"]
_encode_lines: Final = msgspec.json.Encoder().encode_lines


class Printer:
    def __init__(
        self,
        out: BinaryIO,
        on_trade: Callable[[int, Trade], None],
        on_progress: Callable[[int], None],
    ) -> None:
        self.command_count = 0
        self.counts: Counter[str] = Counter()  # By kind of event.
        self._out = out
        self._on_trade = on_trade
        self._on_progress = on_progress

    def results(self, lines: Sequence[int], results: Iterable[Result]) -> None:
        pairs = zip(lines, results, strict=True)
        self._print([self._row(line, event) for line, result in pairs for event in result.events])
        self.command_count += len(lines)
        self._on_progress(self.command_count)

    def events(self, line: int, events: Iterable[Event]) -> None:
        self._print([self._row(line, event) for event in events])

    def book(self, line: int, symbol: str, book: GetBookResponse) -> None:
        row: dict[str, Any] = {"event": "book", "line": line, "symbol": symbol}
        row["bids"] = [(level.price, level.qty) for level in book.bids]
        row["asks"] = [(level.price, level.qty) for level in book.asks]
        self._print([row])

    def no_book(self, line: int, symbol: str, reason: str, message: str) -> None:
        row = {"event": "rejected", "line": line, "id": None, "symbol": symbol}
        self._print([row | {"reason": reason, "message": message}])

    def _print(self, rows: list[dict[str, Any]]) -> None:
        self.counts.update([row["event"] for row in rows])
        self._out.write(_encode_lines(rows))
        self._out.flush()

    def _row(self, line: int, event: Event) -> dict[str, Any]:
        kind: str = event.WhichOneof("kind") or ""
        body: Any = getattr(event, kind) if kind else None
        row: dict[str, Any] = {"event": kind, "line": line}
        if kind == "trade":
            self._on_trade(line, body)
            row.update(symbol=body.symbol, price=body.price, qty=body.qty)
            row.update(buy=body.buy.client_order_id, sell=body.sell.client_order_id)
            row["aggressor"] = _SIDES.get(body.aggressor)
        elif kind in ("accepted", "cancelled", "amended", "rejected"):
            row["id"] = body.client_order_id or None
            row["account"], row["symbol"] = body.account or None, body.symbol or None
            _add_order_details(row, kind, body)
        elif kind == "instrument_added":
            row.update(event="instrument", symbol=body.symbol, tick=body.tick, lot=body.lot)
            if body.band_low:
                row.update(band_low=body.band_low, band_high=body.band_high)
        elif kind == "market_state_changed":
            row.update(event="session", symbol=body.symbol, state=WORDS["MarketState"][body.state])
        elif kind == "account_changed":
            row.update(event="account", account=body.account, enabled=body.enabled)
        elif kind == "limits_changed":
            row["event"] = "limits"
            row.update({field.name: value for field, value in body.ListFields()})
        else:
            row["event"] = "unknown"  # From a later release of the exchange.
        return row


def _add_order_details(row: dict[str, Any], kind: str, body: Any) -> None:
    if kind == "accepted":
        row["side"], row["qty"], row["price"] = _SIDES[body.side], body.qty, body.price or None
    elif kind == "cancelled":
        row["qty"], row["reason"] = body.qty, body.reason
    elif kind == "amended":
        row["qty"], row["price"] = body.open_qty, body.price
    else:
        row["reason"], row["message"] = body.reason, body.message
    if kind == "accepted" or (kind == "rejected" and body.order_id):
        row["order_id"] = body.order_id
