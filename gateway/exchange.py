"""ExchangeService: the calls of a trader. proto/quorumex/v1/exchange.proto documents them."""

import re
from collections.abc import AsyncIterator

from quorumex.cluster.answers import Done, Opened
from quorumex.cluster.inputs import CloseSession
from quorumex.cluster.protocol import Open
from quorumex.cluster.sessions import WINDOW_BATCHES
from quorumex.gateway import outbound
from quorumex.gateway.failure import CallError, Context, reports_errors
from quorumex.gateway.inbound import DEFAULT_TENANT, clip
from quorumex.gateway.shard import Shard
from quorumex.gateway.stream import SESSION_OWNER, TradeStream, parse_session, session_token
from quorumex.gateway.unary import UnaryCommands
from quorumex.v1 import commands_pb2 as commands
from quorumex.v1 import exchange_pb2 as api
from quorumex.v1.commands_pb2 import Command
from quorumex.v1.exchange_pb2_grpc import ExchangeServiceServicer
from quorumex.venue import views
from quorumex.venue.commands import MAX_BATCH_COMMANDS

_DEFAULT_BOOK_DEPTH = 1000
_PAGE_TOKEN = re.compile(r"[0-9]{0,18}")  # The id of the last order on the page before.


class ExchangeService(ExchangeServiceServicer):
    def __init__(self, shard: Shard, unary: UnaryCommands) -> None:
        self._shard = shard
        self._execute = unary.execute

    @reports_errors
    async def SubmitOrder(
        self, request: commands.SubmitOrderRequest, context: Context
    ) -> api.SubmitOrderResponse:
        result = await self._execute(Command(submit_order=request), context)
        return api.SubmitOrderResponse(result=result)

    @reports_errors
    async def CancelOrder(
        self, request: commands.CancelOrderRequest, context: Context
    ) -> api.CancelOrderResponse:
        result = await self._execute(Command(cancel_order=request), context)
        return api.CancelOrderResponse(result=result)

    @reports_errors
    async def AmendOrder(
        self, request: commands.AmendOrderRequest, context: Context
    ) -> api.AmendOrderResponse:
        result = await self._execute(Command(amend_order=request), context)
        return api.AmendOrderResponse(result=result)

    @reports_errors
    async def ReduceOrder(
        self, request: commands.ReduceOrderRequest, context: Context
    ) -> api.ReduceOrderResponse:
        result = await self._execute(Command(reduce_order=request), context)
        return api.ReduceOrderResponse(result=result)

    @reports_errors
    async def ReplaceOrder(
        self, request: commands.ReplaceOrderRequest, context: Context
    ) -> api.ReplaceOrderResponse:
        result = await self._execute(Command(replace_order=request), context)
        return api.ReplaceOrderResponse(result=result)

    @reports_errors
    async def MassCancel(
        self, request: commands.MassCancelRequest, context: Context
    ) -> api.MassCancelResponse:
        result = await self._execute(Command(mass_cancel=request), context)
        return api.MassCancelResponse(result=result)

    @reports_errors
    async def SubmitMultiLeg(
        self, request: commands.SubmitMultiLegRequest, context: Context
    ) -> api.SubmitMultiLegResponse:
        result = await self._execute(Command(submit_multi_leg=request), context)
        return api.SubmitMultiLegResponse(result=result)

    @reports_errors
    async def PauseOrder(
        self, request: commands.PauseOrderRequest, context: Context
    ) -> api.PauseOrderResponse:
        result = await self._execute(Command(pause_order=request), context)
        return api.PauseOrderResponse(result=result)

    @reports_errors
    async def ResumeOrder(
        self, request: commands.ResumeOrderRequest, context: Context
    ) -> api.ResumeOrderResponse:
        result = await self._execute(Command(resume_order=request), context)
        return api.ResumeOrderResponse(result=result)

    @reports_errors
    async def CancelOnDisconnect(
        self, request: commands.CancelOnDisconnectRequest, context: Context
    ) -> api.CancelOnDisconnectResponse:
        result = await self._execute(Command(cancel_on_disconnect=request), context)
        return api.CancelOnDisconnectResponse(result=result)

    @reports_errors
    async def OpenSession(
        self, request: api.OpenSessionRequest, context: Context
    ) -> api.OpenSessionResponse:
        shard = self._shard
        shard.check_id(request.shard)
        opened = await shard.request(Open(SESSION_OWNER), Opened, shard.time_allowed_s(context))
        return api.OpenSessionResponse(
            session=session_token(shard, opened.session),
            idle_timeout_ms=opened.idle_timeout_ms,
            max_unanswered_batches=WINDOW_BATCHES,
            max_batch_commands=MAX_BATCH_COMMANDS,
        )

    @reports_errors
    async def CloseSession(
        self, request: api.CloseSessionRequest, context: Context
    ) -> api.CloseSessionResponse:
        shard = self._shard
        close = CloseSession(parse_session(shard, request.session), SESSION_OWNER)
        await shard.request(close, Done, shard.time_allowed_s(context))
        return api.CloseSessionResponse()

    @reports_errors
    async def Trade(  # type: ignore[override]  # It writes its responses to the context.
        self, requests: AsyncIterator[api.TradeRequest], context: Context
    ) -> None:
        await TradeStream(self._shard, context).run(requests)

    @reports_errors
    async def GetOrder(
        self, request: api.GetOrderRequest, context: Context
    ) -> api.GetOrderResponse:
        names = map(clip, (request.account, request.symbol, request.client_order_id))
        question = views.GetOrder(DEFAULT_TENANT, *names)
        found, _ = await self._shard.read(question, views.Orders, context)
        return api.GetOrderResponse(order=outbound.order(found.orders[0]))

    @reports_errors
    async def ListOpenOrders(
        self, request: api.ListOpenOrdersRequest, context: Context
    ) -> api.ListOpenOrdersResponse:
        if not _PAGE_TOKEN.fullmatch(request.page_token):
            raise CallError.invalid("page_token must be the next_page_token of an earlier page")
        if request.page_size > views.MAX_PAGE_ORDERS:
            raise CallError.invalid(f"page_size is at most {views.MAX_PAGE_ORDERS}")
        question = views.ListOpenOrders(
            DEFAULT_TENANT,
            clip(request.account),
            clip(request.symbol),
            after=int(request.page_token or 0),
            limit=request.page_size or views.MAX_PAGE_ORDERS,
        )
        page, _ = await self._shard.read(question, views.Orders, context)
        response = api.ListOpenOrdersResponse(orders=map(outbound.order, page.orders))
        if page.more:
            response.next_page_token = str(page.orders[-1].order_id)
        return response

    @reports_errors
    async def GetBook(self, request: api.GetBookRequest, context: Context) -> api.GetBookResponse:
        if request.depth > views.MAX_BOOK_DEPTH:
            raise CallError.invalid(f"depth is at most {views.MAX_BOOK_DEPTH}")
        question = views.GetBook(clip(request.symbol), request.depth or _DEFAULT_BOOK_DEPTH)
        view, cursor = await self._shard.read(question, views.BookView, context)
        response = outbound.book(view)
        response.cursor.CopyFrom(cursor)
        return response

    @reports_errors
    async def ListInstruments(
        self, request: api.ListInstrumentsRequest, context: Context
    ) -> api.ListInstrumentsResponse:
        view, cursor = await self._shard.read(views.ListInstruments(), views.Instruments, context)
        return api.ListInstrumentsResponse(
            instruments=(outbound.instrument(terms, state) for terms, state in view.instruments),
            cursor=cursor,
        )
