"""ListOpenOrders: pages of an account's open orders, shard after shard.

The last page has a cursor from which FollowOrders gives every later event.
"""

import re
from dataclasses import dataclass, field
from typing import Final

import grpc

from quorumex.gateway.call import Call
from quorumex.gateway.codec import cursors, to_api
from quorumex.gateway.codec.to_venue import clip
from quorumex.gateway.errors import CallError
from quorumex.gateway.meter import Meter
from quorumex.gateway.scheduler import extend
from quorumex.gateway.shards.pool import ShardPool
from quorumex.v1.events_pb2 import Cursor
from quorumex.v1.exchange_pb2 import ListOpenOrdersRequest, ListOpenOrdersResponse
from quorumex.venue.schema import reads

_TOKEN: Final = re.compile(
    rf"([0-9]{{1,18}})\.([0-9]{{1,2}})\.([0-9]{{1,18}})\.({cursors.PATTERN})"
)
_MOVED: Final = "some of the account's orders have moved to another shard; start the list again"


@dataclass
class _PagePosition:
    """How far a listing has got. It travels to the client and back as the page token."""

    map_version: int  # When the list began.
    shard: int = 0
    after: int = 0  # An order id.
    starts: list[Cursor] = field(default_factory=list)  # Of each shard that has been read.

    def token(self) -> str:
        return f"{self.map_version}.{self.shard}.{self.after}.{cursors.to_text(self.starts)}"


async def list_open_orders(
    shards: ShardPool, meter: Meter, request: ListOpenOrdersRequest, call: Call
) -> ListOpenOrdersResponse:
    """Return one page. If orders move between shards, a first page retries and others fail."""
    if request.page_size > reads.MAX_PAGE_ORDERS:
        raise CallError.invalid(f"page_size is at most {reads.MAX_PAGE_ORDERS}")
    token = _TOKEN.fullmatch(request.page_token)
    if request.page_token and token is None:
        raise CallError.invalid("page_token must be the next_page_token of an earlier page")
    deadline = call.deadline()
    await shards.wait_for_map(deadline)
    while True:
        position = _PagePosition(shards.map.version)
        if token is not None:
            numbers = int(token[1]), int(token[2]), int(token[3])
            position = _PagePosition(*numbers, cursors.from_text(token[4]))
            if position.map_version > shards.map.version:  # It may have more shards than ours.
                await shards.read_newest_map(deadline)
        if page := await (_page_of_symbol if request.symbol else _page_of_all_symbols)(
            shards, meter, request, call, position
        ):
            return page
        if token is not None:
            raise CallError(grpc.StatusCode.ABORTED, "MOVED", _MOVED)
        await shards.await_new_route(deadline, "some of the account's orders are moving", None)


async def first_page(
    shards: ShardPool, meter: Meter, account: str, call: Call
) -> tuple[ListOpenOrdersResponse, list[Cursor]]:
    """Return the first page for all symbols, and the cursors that the last page will have."""
    page = await list_open_orders(shards, meter, ListOpenOrdersRequest(account=account), call)
    if not (token := _TOKEN.fullmatch(page.next_page_token)):
        return page, cursors.from_text(page.cursor)
    starts = cursors.from_text(token[4])
    for shard in list(shards)[len(starts) :]:
        starts.append(await shard.end_of_events(call.deadline()))
    numbers = int(token[1]), int(token[2]), int(token[3])
    page.next_page_token = _PagePosition(*numbers, starts).token()
    return page, starts


async def _page_of_symbol(
    shards: ShardPool,
    meter: Meter,
    request: ListOpenOrdersRequest,
    call: Call,
    position: _PagePosition,
) -> ListOpenOrdersResponse | None:
    starts = position.starts or [shard.last_seen for shard in shards]
    question = _question(request, call, position.after, 0)
    page, cursor = await shards.read_symbol(
        question.symbol, question, reads.Orders, call.deadline()
    )
    if not position.starts and cursor.shard < len(starts):
        starts[cursor.shard] = cursor
    response = ListOpenOrdersResponse()
    await meter.run(call.principal, extend(response.orders, map(to_api.order, page.orders)))
    position.starts = starts
    return _finish_page(response, position, more=page.more)


async def _page_of_all_symbols(
    shards: ShardPool,
    meter: Meter,
    request: ListOpenOrdersRequest,
    call: Call,
    position: _PagePosition,
) -> ListOpenOrdersResponse | None:
    """Return a page of orders, going on to the next shard while there is room.

    Returns None if a move may have taken orders from an unread shard to one that has been read.
    """
    response = ListOpenOrdersResponse()
    while position.shard < len(shards):
        question = _question(request, call, position.after, len(response.orders))
        page, cursor = await shards[position.shard].read(question, reads.Orders, call.deadline())
        if page.last_move >= position.map_version:
            return None
        if len(position.starts) == position.shard:
            position.starts.append(cursor)
        await meter.run(call.principal, extend(response.orders, map(to_api.order, page.orders)))
        if page.more:
            position.after = page.orders[-1].order_id if page.orders else position.after
            response.next_page_token = position.token()
            return response
        position.shard, position.after = position.shard + 1, 0
    return _finish_page(response, position, more=False)


def _question(
    request: ListOpenOrdersRequest, call: Call, after: int, so_far: int
) -> reads.ListOpenOrders:
    names = call.principal.tenant, clip(request.account), clip(request.symbol)
    return reads.ListOpenOrders(
        *names, after, (request.page_size or reads.MAX_PAGE_ORDERS) - so_far
    )


def _finish_page(
    response: ListOpenOrdersResponse, position: _PagePosition, *, more: bool
) -> ListOpenOrdersResponse:
    """Give the response a page token if there is `more`, and otherwise the stream cursor."""
    if more:
        position.after = response.orders[-1].order_id
        response.next_page_token = position.token()
    else:
        response.cursor = cursors.to_text(position.starts)
    return response
