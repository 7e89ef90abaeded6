"""The private stream of one account's events."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from quorumex.client.enums import WORDS, Side
from quorumex.client.gateways import Gateway, Gateways
from quorumex.client.streams import Stream
from quorumex.v1.events_pb2 import Event
from quorumex.v1.exchange_pb2 import FollowOrdersRequest, FollowOrdersResponse


class OrderEvent(msgspec.Struct, frozen=True):
    """Something that happened to an order or its account. A field that a kind lacks is None.

    - `kind`: as in the API's Event, such as "accepted", "trade", "amended" or "cancelled".
    - `shard`, `sequence`: where the event is in the exchange's event logs.
    - `id`, `order_id`: the client order id, and the id that the exchange assigned.
    - `open_qty`: what is left of the order after a trade or an amend.
    - `reason`: a stable code, such as why the order was rejected or cancelled.
    """

    kind: str
    shard: int
    sequence: int
    time: datetime
    symbol: str | None
    id: str | None
    order_id: int | None
    side: Side | None
    price: Decimal | None
    qty: int | None
    open_qty: int | None
    reason: str | None
    trade_id: str | None


class OrderUpdate(msgspec.Struct, frozen=True):
    """An account's next events, and the cursor just after them.

    To resume after a restart, store `cursor` together with what you have made of `events`, and pass
    it to `Client.follow`.
    """

    events: tuple[OrderEvent, ...]
    cursor: str


class OrderStream(Stream[OrderUpdate]):
    """The stream of `OrderUpdate`s that `Client.follow` returns. Use `for` or `async for`.

    An update comes at once, and then at least every ten seconds, with or without events. After a
    break it resumes from its cursor, so no event is missed or repeated.
    """

    def __init__(self, gateways: Gateways, account: str, cursor: str | None) -> None:
        super().__init__(gateways)
        self._request = FollowOrdersRequest(account=account, cursor=cursor or "")
        if not cursor:  # "From now" must not mean "from when it is first read".
            self._receive()

    def _open(self, gateway: Gateway) -> Any:
        return gateway.exchange.FollowOrders(self._request)

    def _split(self, response: FollowOrdersResponse) -> Iterable[FollowOrdersResponse]:
        self._request.cursor = response.cursor
        return [response]

    def _take(self, message: FollowOrdersResponse) -> OrderUpdate:
        return OrderUpdate(
            tuple(e for event in message.events for e in _order_events(event)), message.cursor
        )


def _order_events(event: Event) -> Iterator[OrderEvent]:
    """Yield the `OrderEvent` for an API event, or two for a trade with oneself."""
    if (kind := event.WhichOneof("kind")) is None:
        return
    body = getattr(event, kind)
    parties = [(getattr(body, "side", 0), body)]
    if kind == "trade":
        parties = [
            (side, fill) for side, fill in enumerate((body.buy, body.sell), 1) if fill.account
        ]
    for side, party in parties:
        yield OrderEvent(
            kind,
            event.shard,
            event.sequence,
            event.time.ToDatetime(UTC),
            getattr(body, "symbol", None) or None,
            getattr(party, "client_order_id", None) or None,
            getattr(party, "order_id", None) or None,
            Side(WORDS["Side"][side]) if side else None,
            Decimal(body.price) if getattr(body, "price", "") else None,
            getattr(body, "qty", None),
            getattr(party, "open_qty", None),
            getattr(body, "reason", None) or None,
            getattr(body, "trade_id", None),
        )
