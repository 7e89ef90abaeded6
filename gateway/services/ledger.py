"""The RPCs of LedgerService: positions, history and the leaderboard."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import starmap
from typing import Any, Final, TypeVar

import grpc
from google.protobuf.message import Message

from quorumex.gateway.auth import command_access
from quorumex.gateway.call import Call
from quorumex.gateway.codec import cursors
from quorumex.gateway.codec import ledger_queries as queries
from quorumex.gateway.codec import ledger_to_api as to_api
from quorumex.gateway.errors import CallError
from quorumex.gateway.meter import Meter
from quorumex.gateway.scheduler import extend
from quorumex.gateway.services import open_orders
from quorumex.gateway.services.ledger_reads import LedgerReads, places_of
from quorumex.gateway.shards.batcher import OnBehalfOf
from quorumex.gateway.shards.pool import ShardPool
from quorumex.posttrade.blocks import Key, Window
from quorumex.posttrade.merge import has_reached
from quorumex.posttrade.reader import Found, Holdings, Ranking, Reader
from quorumex.posttrade.settings import PostTrade
from quorumex.v1 import posttrade_pb2 as api
from quorumex.venue.schema.symbol_map import OWNER

_TOP: Final = 100
_TOP_FRESH_S: Final = 1.0

_T = TypeVar("_T")
_Response = TypeVar(
    "_Response",
    api.ListExecutionsResponse,
    api.ListFinishedOrdersResponse,
    api.ListCandlesResponse,
    api.ListPublicTradesResponse,
)
_ReadPage = Callable[[Reader, Window], Found[Sequence[tuple[Key, _T]] | None]]


class LedgerService:
    """Reads the ledger's databases. proto/quorumex/v1/posttrade.proto documents each method."""

    def __init__(self, shards: ShardPool, settings: PostTrade, meter: Meter) -> None:
        self._shards = shards
        self._meter = meter
        self._reads = LedgerReads(shards, settings)
        self._tops: dict[str, Ranking] = {}  # By tenant.

    async def ListPositions(self, request: api.ListPositionsRequest, call: Call) -> bytes:
        return await self._metered(self._positions, request, call)

    async def GetPortfolio(self, request: api.GetPortfolioRequest, call: Call) -> bytes:
        return await self._metered(self._portfolio, request, call)

    async def ListExecutions(self, request: api.ListExecutionsRequest, call: Call) -> bytes:
        return await self._metered(self._executions, request, call)

    async def ListFinishedOrders(self, request: api.ListFinishedOrdersRequest, call: Call) -> bytes:
        return await self._metered(self._orders, request, call)

    async def GetStatement(self, request: api.GetStatementRequest, call: Call) -> bytes:
        return await self._metered(self._statement, request, call)

    async def GetTicker(self, request: api.GetTickerRequest, call: Call) -> bytes:
        return await self._metered(self._ticker, request, call)

    async def ListCandles(self, request: api.ListCandlesRequest, call: Call) -> bytes:
        return await self._metered(self._candles, request, call)

    async def ListPublicTrades(self, request: api.ListPublicTradesRequest, call: Call) -> bytes:
        return await self._metered(self._trades, request, call)

    async def GetLeaderboard(self, request: api.GetLeaderboardRequest, call: Call) -> bytes:
        return await self._metered(self._leaderboard, request, call)

    async def GetRank(self, request: api.GetRankRequest, call: Call) -> bytes:
        return await self._metered(self._rank, request, call)

    async def ResetLeaderboard(
        self, request: api.ResetLeaderboardRequest, call: Call
    ) -> api.ResetLeaderboardResponse:
        """Start a new round by logging an audit note.

        The note is all that the ledger needs, and it survives a rebuild.
        """
        await self._shards.wait_for_map(call.deadline())
        sender = OnBehalfOf(notes=[command_access.note(call.principal, request)])
        await self._shards.execute(OWNER, [], call.deadline(), sender)
        return api.ResetLeaderboardResponse()

    async def _metered(
        self, read: Callable[[Any, Call], Awaitable[Message]], request: Any, call: Call
    ) -> bytes:
        """Answer a read as the meter allows, so that no subject can keep the threads to itself."""

        async def fetch() -> bytes:
            return (await read(request, call)).SerializeToString()

        return await self._meter.read(call, ("ledger", getattr(request, "current", True)), fetch)

    async def _positions(self, request: api.ListPositionsRequest, call: Call) -> Message:
        who = queries.holder(request.account, call)
        found = await self._reads.ask(lambda reader: reader.holdings(*who), call, request.current)
        response = api.ListPositionsResponse(lag_events=self._reads.lag(found.complete))
        await self._add_positions(response.positions, found, call)
        return response

    async def _portfolio(self, request: api.GetPortfolioRequest, call: Call) -> Message:
        """Read the positions, then the orders, and then add the fills that came in between."""
        who = queries.holder(request.account, call)
        while True:
            earlier = await self._reads.ask(lambda r: r.holdings(*who), call, current=True)
            page, starts = await open_orders.first_page(
                self._shards, self._meter, request.account, call
            )
            if has_reached(ends := places_of(starts), earlier.complete):
                break  # Otherwise a shard has been recovered meanwhile.
        found = await self._reads.ask_until(
            lambda r: r.holdings_at(*who, earlier, ends), call, ends
        )
        response = api.GetPortfolioResponse(
            orders=page.orders, next_page_token=page.next_page_token, cursor=cursors.to_text(starts)
        )
        await self._add_positions(response.positions, found, call)
        return response

    async def _add_positions(self, field: Any, found: Holdings, call: Call) -> None:
        positions = starmap(to_api.position, found.positions)
        await self._meter.run(call.principal, extend(field, positions))

    async def _executions(self, request: api.ListExecutionsRequest, call: Call) -> Message:
        who = queries.holder(request.account, call)
        symbol = request.symbol and queries.symbol(request.symbol)
        response = api.ListExecutionsResponse()
        to = response, response.executions, to_api.execution
        return await self._page(request, call, lambda r, at: r.page(*who, symbol, at), *to)

    async def _orders(self, request: api.ListFinishedOrdersRequest, call: Call) -> Message:
        who, response = queries.holder(request.account, call), api.ListFinishedOrdersResponse()
        to = response, response.orders, to_api.finished_order
        return await self._page(request, call, lambda r, at: r.orders(*who, at), *to)

    async def _candles(self, request: api.ListCandlesRequest, call: Call) -> Message:
        series = queries.symbol(request.symbol), queries.interval_s(request.interval)
        response = api.ListCandlesResponse()
        to = response, response.candles, to_api.candle
        return await self._page(request, call, lambda r, at: r.candles(*series, at), *to)

    async def _trades(self, request: api.ListPublicTradesRequest, call: Call) -> Message:
        symbol, response = queries.symbol(request.symbol), api.ListPublicTradesResponse()
        to = response, response.trades, to_api.public_trade
        return await self._page(request, call, lambda r, at: r.trades(symbol, at), *to)

    async def _page(
        self,
        request: Any,
        call: Call,
        read: _ReadPage[_T],
        response: _Response,
        field: Any,
        convert: Callable[[Key, _T], Message],
    ) -> _Response:
        """Read the page that a request asks for into a field of the response, and return that."""
        window = queries.window(request)
        found = await self._reads.ask(lambda reader: read(reader, window), call, request.current)
        entries = _of_listed_symbol(found)
        messages = starmap(convert, entries[: window.count - 1])
        await self._meter.run(call.principal, extend(field, messages))
        if len(entries) == window.count:
            response.next_page_token = queries.token_of(entries[-2][0])
        elif found.scanned_to is not None:
            response.next_page_token = queries.token_of(found.scanned_to)
        response.lag_events = self._reads.lag(found.complete)
        return response

    async def _statement(self, request: api.GetStatementRequest, call: Call) -> Message:
        wanted = queries.statement_request(request, call)
        found = await self._reads.ask(lambda r: r.statement(wanted), call, request.current)
        page, lines = found.value, [] if request.page_token else [to_api.STATEMENT_HEADER]
        await self._meter.run(call.principal, extend(lines, to_api.statement_lines(page)))
        return api.GetStatementResponse(
            csv="".join(lines),
            next_page_token=queries.token_of_bookmark(page.more) if page.more else "",
            lag_events=self._reads.lag(found.complete),
        )

    async def _ticker(self, request: api.GetTickerRequest, call: Call) -> Message:
        symbol = queries.symbol(request.symbol)
        found = await self._reads.ask(lambda reader: reader.day(symbol), call, request.current)
        ticker = to_api.ticker(symbol, _of_listed_symbol(found))
        return api.GetTickerResponse(ticker=ticker, lag_events=self._reads.lag(found.complete))

    async def _leaderboard(
        self, request: api.GetLeaderboardRequest, call: Call
    ) -> api.GetLeaderboardResponse:
        tenant = call.principal.tenant
        if request.current or (top := self._tops.get(tenant)) is None:
            top = await self._reads.ask(
                lambda reader: reader.top(tenant, _TOP), call, request.current
            )
            if tenant not in self._tops:
                asyncio.get_running_loop().call_later(_TOP_FRESH_S, self._tops.pop, tenant)
            self._tops[tenant] = top
        response = api.GetLeaderboardResponse(
            standings=map(to_api.standing, top.standings),
            ranked_accounts=top.total,
            lag_events=self._reads.lag(top.complete),
        )
        if top.round_ns:
            response.round_start.FromNanoseconds(top.round_ns)
        return response

    async def _rank(self, request: api.GetRankRequest, call: Call) -> api.GetRankResponse:
        who = queries.holder(request.account, call)
        found = await self._reads.ask(lambda reader: reader.standing(*who), call, request.current)
        standing = to_api.standing(found.standings[0]) if found.standings else None
        return api.GetRankResponse(standing=standing, lag_events=self._reads.lag(found.complete))


def _of_listed_symbol(found: Found[_T | None]) -> _T:
    if found.value is None:
        message = "symbol is not one that has been listed"
        raise CallError(grpc.StatusCode.NOT_FOUND, "UNKNOWN_SYMBOL", message)
    return found.value
