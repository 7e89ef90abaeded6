"""ListSymbolOrders: pages of a symbol's open orders, for an operator."""

import re
from typing import Final

import grpc

from quorumex.gateway.call import Call
from quorumex.gateway.codec import to_api
from quorumex.gateway.codec.to_venue import clip
from quorumex.gateway.errors import CallError
from quorumex.gateway.meter import Meter
from quorumex.gateway.scheduler import extend
from quorumex.gateway.shards.pool import ShardPool
from quorumex.v1.admin_pb2 import ListSymbolOrdersRequest, ListSymbolOrdersResponse
from quorumex.venue.schema import reads

# The shard, the position there of an account, and the last order id that has been listed of it.
_TOKEN: Final = re.compile(r"([0-9]{1,2})\.([0-9]{1,18})\.([0-9]{1,18})")
_MOVED: Final = "the symbol has moved to another shard; start the list again"


async def list_symbol_orders(
    shards: ShardPool, meter: Meter, request: ListSymbolOrdersRequest, call: Call
) -> ListSymbolOrdersResponse:
    if request.page_size > reads.MAX_PAGE_ORDERS:
        raise CallError.invalid(f"page_size is at most {reads.MAX_PAGE_ORDERS}")
    token = _TOKEN.fullmatch(request.page_token)
    if request.page_token and token is None:
        raise CallError.invalid("page_token must be the next_page_token of an earlier page")
    start = (0, 0) if token is None else (int(token[2]), int(token[3]))
    size = request.page_size or reads.MAX_PAGE_ORDERS
    question = reads.ListSymbolOrders(call.principal.tenant, clip(request.symbol), *start, size)
    page, cursor = await shards.read_symbol(
        question.symbol, question, reads.SymbolOrders, call.deadline()
    )
    if token is not None and int(token[1]) != cursor.shard:
        raise CallError(grpc.StatusCode.ABORTED, "MOVED", _MOVED)
    response = ListSymbolOrdersResponse()
    await meter.run(call.principal, extend(response.orders, map(to_api.order, page.orders)))
    if page.next_page is not None:
        response.next_page_token = ".".join(map(str, (cursor.shard, *page.next_page)))
    return response
